import gc
import importlib
import os

from tests.support.kernel_cache import TRAINING_CACHE_DIRECTORY

# Set before numba is imported, so that an out-of-bounds access in a kernel fails its test.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ["KIBITZ_KERNELS"] = str(TRAINING_CACHE_DIRECTORY)
# The workers already use every core, and idle OpenMP and BLAS threads spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The tests fork only to exec another program, which needs none of gRPC's fork handlers.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import pytest
from hypothesis import HealthCheck, settings

from kibitz import Advisor
from kibitz.adapters.onnx_runtime import load_model
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz_services.runtime.garbage_collection import relax_garbage_collection
from tests.support.certificates import CertificateAuthority
from tests.support.processes import KAFKA_PASSWORD, Server
from tests.support.waiting import TEST_TIMEOUT_SECONDS, skip_or_fail
from tools.local_cluster import fetch, servers
from tools.local_cluster.process import allocate_port, create_shared_directory
from tools.local_cluster.services import run_processes

# xdist starts with the paths that match these, in this order, so that the run ends with short tests.
SLOW_PATH_PATTERNS = (
    "system/cluster/",
    "test_running",
    "tests/system/",
    "tests/releases/",
    "training",
    "test_baselines",
    "tests/services/",
    "test_fuzz",
    "/storage/",
)
# The modules that use Kafka or Triton form two groups, so that only two workers start those servers.
# These modules use much CPU. The others mostly wait for timeouts and restarts.
CPU_BOUND_CLUSTER_MODULES = ("test_learning", "test_running", "test_serving")
SLOW_TEST_TIMEOUT_FACTOR = 4

relax_garbage_collection()
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """rlcard extracts its data files on first import, so concurrent workers could read a truncated one."""
    importlib.import_module("rlcard.games.doudizhu.utils")


def _get_scheduling_rank(item):
    """Return the index of the first of SLOW_PATH_PATTERNS in the test's path, or their count."""
    path = item.nodeid.partition("::")[0]
    indices = (index for index, pattern in enumerate(SLOW_PATH_PATTERNS) if pattern in path)
    return next(indices, len(SLOW_PATH_PATTERNS))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give each test a timeout and an xdist group, and under xdist put the slow modules first."""
    cluster_paths = {item.path for item in items if {"kafka", "triton"} & set(item.fixturenames)}
    for item in items:
        if config.getoption("timeout") is None and not item.get_closest_marker("timeout"):
            is_slow = _get_scheduling_rank(item) < len(SLOW_PATH_PATTERNS)
            factor = SLOW_TEST_TIMEOUT_FACTOR if is_slow else 1
            item.add_marker(pytest.mark.timeout(factor * TEST_TIMEOUT_SECONDS))
        group = item.nodeid.partition("::")[0]
        if item.path in cluster_paths:
            group = "cluster_cpu" if item.path.stem in CPU_BOUND_CLUSTER_MODULES else "cluster_waiting"
        item.add_marker(pytest.mark.xdist_group(group))
    if hasattr(config, "workerinput"):
        items.sort(key=_get_scheduling_rank)


def pytest_collection_finish():
    """Exempt the imported modules from garbage collection, whose pauses would delay a test's timed calls."""
    gc.freeze()


def _skip_on_missing_dependency():
    try:
        return (yield)
    except fetch.MissingDependencyError as error:
        skip_or_fail(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_on_missing_dependency())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_on_missing_dependency())


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """Remove the user's KIBITZ_* settings, so that no test reaches their data or servers."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith("KIBITZ_") and name != "KIBITZ_KERNELS"]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("KIBITZ_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def model():
    return load_model(DOUDIZHU)


@pytest.fixture(scope="session")
def advisor(model):
    return Advisor({"doudizhu": model})


@pytest.fixture(scope="session")
def server(advisor):
    """A ready `kibitz serve`. It depends on `advisor`, which fills the kernel cache."""
    with Server() as server:
        yield server.wait_until_ready()


@pytest.fixture(scope="session")
def authority():
    with create_shared_directory() as directory:
        yield CertificateAuthority(directory)


def _run_server(server_type, *arguments, **options):
    with create_shared_directory() as directory:
        process = server_type(directory, allocate_port(), *arguments, **options)
        with run_processes(process):
            yield process
            process.kill()  # faster than a clean shutdown, and the data is discarded


@pytest.fixture(scope="session")
def postgresql():
    yield from _run_server(servers.PostgreSQL, fsync=False)


@pytest.fixture(scope="session")
def kafka(authority):
    yield from _run_server(servers.Kafka, authority.issue_certificate("127.0.0.1").keystore, KAFKA_PASSWORD)


@pytest.fixture(scope="session")
def triton():
    yield from _run_server(servers.Triton)
