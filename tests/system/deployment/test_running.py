"""Runs the Dockerfile's images as the chart would, with mTLS, SASL, tracing and Prometheus."""

import functools
import itertools
import json
import os
import secrets
import ssl
import subprocess
from types import SimpleNamespace

import grpc
import httpx
import pytest
import yaml
from google.protobuf.json_format import MessageToDict

from kibitz import Client, GoView, Level, RemoteError, Source
from kibitz.adapters.grpc_channels import Endpoint
from kibitz.adapters.triton import TritonClient
from kibitz.errors import UnavailableError
from kibitz.wire.dataset import encode_record
from tests.support import images
from tests.support.doudizhu_positions import EXAMPLE_VIEW_FIELDS, make_example_view
from tests.support.factories import make_doudizhu_record
from tests.support.inference import make_deterministic_request
from tests.support.pods import Pod
from tests.support.processes import KAFKA_PASSWORD, run_command, run_kibitz
from tests.support.traces import TraceReceiver
from tests.support.waiting import wait_until
from tools.local_cluster.process import allocate_port, create_shared_directory
from tools.local_cluster.servers import Prometheus
from tools.local_cluster.services import run_processes
from tools.manifests.dashboards import build_dashboards
from tools.manifests.files import CHART_DIRECTORY, make_profile_option, render_chart

ADMIN_KEY, DATABASE_PASSWORD = secrets.token_hex(16), secrets.token_hex(16)
SHORT_CYCLE = {"new_games": 8, "rounds": 1, "games_per_round": 4, "self_play": False, "arena_deals": 30}
PRINT_CACHE_HITS_SCRIPT = """
from kibitz.kernel import kernel

@kernel
def increment(number):
    return number + 1

print(increment(1), increment.stats.cache_hits.total())
"""


@pytest.fixture(scope="module")
def built_stages():
    """The built stages: their root directory, the two images by name, and which stages have torch."""
    with create_shared_directory() as root:
        stages, has_torch = {}, {}
        for name, image in images.build_images(root):
            stages[name], has_torch[name] = image, images.has_torch(root)
        run_command("chmod", "-R", "a-w", root / "opt/kibitz/kernels")
        images_by_name = {"kibitz": stages["serving"], "kibitz-trainer": stages["trainer"]}
        yield SimpleNamespace(root=root, images=images_by_name, has_torch=has_torch)


def make_secrets(authority, database_url, internal_certificate):
    """Return the values of each Secret that the `mtls` profile needs."""

    def read_files(paths):
        return {path.name: path.read_text() for path in paths}

    return {
        "kibitz": {"admin-key": f"{ADMIN_KEY}\n", "database-url": database_url},
        "kibitz-kafka": {"username": "kibitz", "password": KAFKA_PASSWORD},
        "kibitz-kafka-ca": read_files([authority.ca]),
        "kibitz-callers-ca": read_files([authority.ca]),
        "kibitz-public-tls": read_files(authority.issue_certificate("127.0.0.1")),
        "kibitz-internal-tls": read_files(internal_certificate),
    }


def render_workloads(kafka_address, tracing_endpoint):
    values = {
        "kafka": {"brokers": kafka_address, "prefix": "released"},
        "tracing": {"endpoint": tracing_endpoint},
        "trainer": {"games": ["doudizhu"], "env": {"KIBITZ_TRAINER": json.dumps(SHORT_CYCLE)}},
        "triton": {"resources": {"requests": {"cpu": "1"}}},
        "logLevel": "DEBUG",
        "drainSeconds": 0,
    }
    manifests = render_chart(*map(make_profile_option, ("cpu", "mtls")), f"--set-json={json.dumps(values)}")
    resources = yaml.safe_load_all(manifests)
    return [resource for resource in resources if resource["kind"] in ("Deployment", "Job")]


@pytest.fixture(scope="module")
def release(built_stages, authority, postgresql, kafka):
    """The chart's containers as running processes, after the migration Job, with Prometheus and tracing."""
    database_url = postgresql.create_database("released").replace("@", f":{DATABASE_PASSWORD}@")
    internal_certificate = authority.issue_certificate("kibitz-internal")
    secret_values = make_secrets(authority, database_url, internal_certificate)
    with create_shared_directory() as directory, TraceReceiver() as trace_receiver:
        workloads = render_workloads(kafka.sasl_address, trace_receiver.endpoint)
        pods = {pod.name: pod for pod in (Pod(workload, directory, secret_values) for workload in workloads)}
        processes = {}
        for pod in pods.values():
            processes |= pod.create_processes(built_stages.images, pods)
        job = processes.pop("migrations")
        job.start()
        wait_until(lambda: not job.is_running)
        assert (job.stop(), job.log_path.read_text()) == (0, "The schema is up to date.\n")

        ops_ports = [pod.get_host_port("ops") for name, pod in pods.items() if name != "migrations"]
        prometheus = Prometheus(directory, allocate_port(), ops_ports, CHART_DIRECTORY / "files/alerts.yaml")
        with run_processes(*processes.values()), run_processes(prometheus):
            yield SimpleNamespace(
                pods=pods,
                processes=processes,
                prometheus=prometheus,
                trace_receiver=trace_receiver,
                internal_certificate=internal_certificate,
                client_certificate=authority.issue_certificate("a-platform"),
                grpc_target=f"127.0.0.1:{pods['gateway'].get_host_port('grpc')}",
            )


@pytest.fixture(scope="module")
def client(release, authority):
    credentials = authority.create_channel_credentials(release.client_certificate)
    with Client(release.grpc_target, api_key=ADMIN_KEY, credentials=credentials) as client:
        yield client


@pytest.fixture
def http(release, authority):
    ssl_context = ssl.create_default_context(cafile=authority.ca)
    ssl_context.load_cert_chain(release.client_certificate.cert, release.client_certificate.key)
    with httpx.Client(
        base_url=f"https://127.0.0.1:{release.pods['gateway'].get_host_port('http')}",
        headers={"Authorization": f"Bearer {ADMIN_KEY}"},
        verify=ssl_context,
        trust_env=False,
        timeout=None,
    ) as http_client:
        yield http_client


def test_only_the_trainer_image_has_torch(built_stages):
    assert (built_stages.has_torch["build"], built_stages.has_torch["build-trainer"]) == (False, True)


def test_images_run_as_a_user_without_write_access(built_stages):
    (user,) = {image.user for image in built_stages.images.values()}
    assert user > 0
    if images.IS_ROOT:
        command = ["find", built_stages.root / "opt/kibitz", "-writable"]
        assert run_command(*command, user=user, group=user, extra_groups=(), cwd="/") == ""


def test_image_loads_a_kernel_that_it_compiled_for_its_target_cpu(built_stages, tmp_path):
    """The other tests replace the image's CPU settings with those of the seed caches."""
    script_path, env = tmp_path / "example.py", built_stages.images["kibitz"].env
    script_path.write_text(PRINT_CACHE_HITS_SCRIPT)
    prebuilt_directory, cache_directory = str(tmp_path / "seed"), str(tmp_path / "cache")
    assert run_command("python", script_path, env=env | {"NUMBA_CACHE_DIR": prebuilt_directory}) == "2 0\n"
    seeded_env = env | {"NUMBA_CACHE_DIR": cache_directory, "KIBITZ_KERNELS": prebuilt_directory}
    assert run_command("python", script_path, env=seeded_env) == "2 1\n"


def test_serving_image_exits_without_an_admin_key(built_stages):
    image = built_stages.images["kibitz"]
    command, user = [*image.entrypoint, *image.cmd], image.user if images.IS_ROOT else None
    with create_shared_directory() as cache_directory:
        os.chmod(cache_directory, 0o777)
        env = images.apply_test_numba_settings(image.env) | {"NUMBA_CACHE_DIR": str(cache_directory)}
        process = subprocess.run(command, env=env, user=user, cwd="/", capture_output=True, text=True)
    assert (process.returncode, "KIBITZ_ADMIN_KEY" in process.stderr) == (1, True), process.stderr


def test_release_decides_over_mtls_and_records_over_sasl(client):
    request = make_deterministic_request(make_example_view())
    wait_until(lambda: client.decide(request).source == Source.SEARCH, 0.1)
    client.record_game(make_doudizhu_record("released"))
    wait_until(lambda: client.list_games().games, 0.1)


def test_search_and_triton_reject_clients_without_a_certificate(release, authority):
    def get_search_rpc_status(credentials):
        address = f"127.0.0.1:{release.pods['search'].get_host_port('grpc')}"
        endpoint = Endpoint(address, credentials, "kibitz-internal")
        with endpoint.open_channel([], grpc) as channel, pytest.raises(grpc.RpcError) as error:
            channel.unary_unary("/kibitz.internal.v1.SearchService/Think")(b"", timeout=60)
        return error.value.code().name

    def list_triton_models(credentials):
        endpoint = Endpoint(release.processes["triton"].address, credentials, "kibitz-internal")
        return TritonClient(endpoint).list_loaded_models()

    for credentials in (None, authority.create_channel_credentials()):
        assert get_search_rpc_status(credentials) == "UNAVAILABLE"
        with pytest.raises(UnavailableError):
            list_triton_models(credentials)
    internal_credentials = authority.create_channel_credentials(release.internal_certificate)
    assert get_search_rpc_status(internal_credentials) == "UNAUTHENTICATED"
    assert list_triton_models(internal_credentials)


def test_trace_context_propagates_to_inference_and_through_kafka(release, http):
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
    decide_request = {"effort": 4, "budgetMs": 10_000, "doudizhu": EXAMPLE_VIEW_FIELDS}
    http.post("/v1/decide", json=decide_request, headers=headers)
    http.post("/v1/games", json=MessageToDict(encode_record(make_doudizhu_record("traced"))), headers=headers)
    search_path = ("gateway: Decide", "gateway: ask search", "search: think")
    expected_paths = {
        (*search_path, "search: network policy"),
        (*search_path, "search: network value"),
        ("gateway: RecordGame", "collector: store games"),
    }
    wait_until(lambda: release.trace_receiver.get_span_paths(trace_id) >= expected_paths, 0.2)


def test_every_dashboard_query_has_data_after_kibitz_simulate(release):
    certificate = release.client_certificate
    env = {
        f"KIBITZ_CLIENT_TLS__{name.upper()}": str(getattr(certificate, name))
        for name in ("ca", "cert", "key")
    }
    env["KIBITZ_API_KEY"] = ADMIN_KEY

    def simulate_games():
        for options in ("--batch 4 --games 12", "--level expert --games 1 --budget-ms 100"):
            process = run_kibitz("simulate", "--server", release.grpc_target, *options.split(), env=env)
            assert process.returncode == 0, process.stderr

    def query_or_simulate(query):
        # A counter has a rate only if it increases after its first scrape, whose time is unknown.
        if not (series := release.prometheus.query(query)):
            simulate_games()
        return series

    panels = [panel for dashboard in build_dashboards().values() for panel in dashboard["panels"]]
    queries = [
        panel["targets"][0]["expr"].replace("$namespace", "local").replace("$__rate_interval", "10m")
        for panel in panels
        if "targets" in panel
    ]
    assert len(queries) > 30
    simulate_games()
    wait_until(lambda: release.prometheus.query("kibitz_arena_gain"), 0.5)
    for query in queries:
        wait_until(functools.partial(query_or_simulate, query))
    assert "simulated-" not in str(release.prometheus.query('{job="kibitz"}'))


def test_killing_triton_fires_an_alert_while_search_answers_from_local_networks(release, client):
    # Many positions, because a repeated one comes from the cache.
    row_pairs = itertools.cycle(itertools.product(range(1, 20), repeat=2))
    views = (GoView(size=19, moves=[f"A{row}", f"T{other_row}"]) for row, other_row in row_pairs)

    def decide_and_query_alert():
        answer = client.decide(make_deterministic_request(next(views), level=Level.STRONG))
        assert answer.source == Source.NETWORK
        return release.prometheus.query('ALERTS{alertname="KibitzLocalFallbacks"}')

    def decide_on_triton():
        decide_and_query_alert()
        return release.prometheus.query('kibitz_triton_calls_total{result="ok"} > 0')

    wait_until(decide_on_triton, 0.2)
    assert not decide_and_query_alert()
    release.processes["triton"].kill()
    wait_until(decide_and_query_alert, 0.2)
    for name in ("gateway", "search", "collector"):
        assert release.pods[name].passes_probes("readiness", "liveness")
    assert not release.pods["triton"].passes_probes("readiness")


def test_logs_show_no_compilation_and_telemetry_leaks_no_secret_or_hand(release, client, http):
    """This stops the services, so it is the module's last test."""
    hand = EXAMPLE_VIEW_FIELDS["hand"]
    with pytest.raises(RemoteError) as error:
        client.get_game("no such game")
    http.post("/v1/decide", json={"doudizhu": EXAMPLE_VIEW_FIELDS | {"hand": hand + "3"}})
    services = {name: process for name, process in release.processes.items() if name != "triton"}
    assert {name: service.stop() for name, service in services.items()} == dict.fromkeys(services, 0)
    assert [name for name, service in services.items() if "compiling" in service.log_path.read_text()] == []
    log_text = "".join(process.log_path.read_text() for process in release.processes.values())
    assert '"invalid request"' in log_text
    exposed_text = log_text + str(release.trace_receiver.spans) + str(error.value)
    for secret in (ADMIN_KEY, DATABASE_PASSWORD, KAFKA_PASSWORD, hand, "PRIVATE KEY"):
        assert secret not in exposed_text
