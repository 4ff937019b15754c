"""Peak memory of the processes that load one Go model from the registry, on SQLite and PostgreSQL."""

import argparse
import contextlib
import multiprocessing
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # for `tools`

from kibitz.adapters.triton import get_triton_model_names
from kibitz.games.go.game import GO
from kibitz.models.manifest import Manifest, ModelFiles
from kibitz.storage.database import Database
from kibitz.storage.registry import ModelRegistry
from kibitz_services.console.beliefs import BeliefPredictor
from timing import print_table, read_memory_bytes
from tools.local_cluster.process import HOST, START_TIMEOUT_SECONDS, allocate_port, create_shared_directory
from tools.local_cluster.servers import PostgreSQL
from tools.local_cluster.services import Service, run_processes

BELIEFS_REQUEST = {"record": {"go": {"size": 19, "moves": ["Q16", "resign"]}}, "ply": 1}


def _measure_sidecar(url: str, manifest: Manifest, device: str) -> int:
    """Return the peak MiB of `kibitz service inference`, which writes Triton's model repository."""
    with create_shared_directory() as directory:
        environment = {
            "KIBITZ_DATABASE_URL": url,
            "KIBITZ_TRITON": f"{HOST}:{allocate_port()}",
            "KIBITZ_TRITON_DEVICE": device,
            "KIBITZ_TRITON_REPOSITORY": str(directory),
        }
        configs = [directory / name / "config.pbtxt" for name in get_triton_model_names(manifest).values()]
        with run_processes(sidecar := Service("inference", directory, environment)):
            timeout_at = time.monotonic() + START_TIMEOUT_SECONDS
            while not all(path.exists() for path in configs):
                if time.monotonic() > timeout_at:
                    raise TimeoutError(sidecar.log_path.read_text())
                time.sleep(0.1)
            return read_memory_bytes(sidecar._process.pid) >> 20


def _measure_gateway_call(url: str, model_name: str, call_name: str) -> int:
    """Return the peak MiB of this process, which must be newly spawned, after the call `call_name`."""
    registry = ModelRegistry(Database(url))
    if call_name == "beliefs":
        BeliefPredictor(registry).predict_beliefs(BELIEFS_REQUEST)
    else:
        registry.promote_model(model_name)
    return read_memory_bytes() >> 20


def _measure_registry_clients(url: str, files: ModelFiles) -> Iterator[int]:
    with contextlib.closing(Database(url)) as database:
        registry = ModelRegistry(database)
        manifest = registry.get_manifest(registry.add_model(files, pin=True))
    for device in ("cpu", "gpu"):
        yield _measure_sidecar(url, manifest, device)
    for call_name in ("beliefs", "promote"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(_measure_gateway_call, (url, manifest.name, call_name))


def _measure_databases(files: ModelFiles) -> Iterator[Sequence[str]]:
    with (
        create_shared_directory() as directory,
        run_processes(postgresql := PostgreSQL(directory, allocate_port())),
    ):
        urls = {
            "SQLite": f"sqlite:///{directory}/kibitz.sqlite",
            "PostgreSQL": postgresql.create_database("kibitz"),
        }
        for database_name, url in urls.items():
            yield database_name, *map(str, _measure_registry_clients(url, files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory", type=Path, help="as `kibitz models export` writes it")
    files = ModelFiles.read(GO, parser.parse_args().model_directory)
    columns = ("Database", "Sidecar, cpu", "Sidecar, gpu", "Beliefs", "Promote")
    print_table("Peak resident memory in MiB", columns, _measure_databases(files))


if __name__ == "__main__":
    main()
