"""The cost of one policy call in process and on a CPU Triton, for the bundled models or those given."""

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1]))  # for `tools`

import numpy as np

from kibitz.adapters.grpc_channels import Endpoint
from kibitz.adapters.onnx_runtime import open_model
from kibitz.adapters.triton import TritonClient, TritonRuntime
from kibitz.advisor.pipelining import start_in_background
from kibitz.games.registry import GAMES
from kibitz.models.manifest import MANIFEST_FILE, Manifest, ModelFiles
from kibitz_services.inference.layout import list_triton_models
from kibitz_services.runtime.settings import Settings
from timing import print_table
from tools.local_cluster.process import allocate_port, create_shared_directory
from tools.local_cluster.servers import Triton
from tools.local_cluster.services import run_processes

SECONDS_PER_MEASUREMENT, ROW_COUNTS = 0.4, (1, 16, 256)


def _measure_call(function: Callable[[], object]) -> tuple[str, str]:
    """Return the mean latency, and the mean CPU time of this process, in milliseconds."""
    function()
    started_at, initial_cpu_seconds, call_count = time.perf_counter(), time.process_time(), 0
    while (seconds := time.perf_counter() - started_at) < SECONDS_PER_MEASUREMENT:
        function()
        call_count += 1
    cpu_seconds = time.process_time() - initial_cpu_seconds
    return f"{1000 * seconds / call_count:.2f}", f"{1000 * cpu_seconds / call_count:.2f}"


def _capture_policy_call(files: ModelFiles, row_count: int) -> tuple[str, dict[str, np.ndarray]]:
    """Return the network and the inputs with which the model scores `row_count` positions of a game."""
    game, calls = GAMES[files.manifest.game], []
    model, states = open_model(game, files), game.parse_record(game.example_record).states
    views = game.get_views(states[~game.is_terminal(states)])
    runtime = SimpleNamespace(run=lambda *call: calls.append(call) or model.runtime.run(*call))
    replace(model, runtime=runtime).score_moves(views[np.arange(row_count) % len(views)])
    return calls[0]


def _measure_model(triton: Triton, files: ModelFiles) -> Iterator[Sequence[str]]:
    game, client = GAMES[files.manifest.game], TritonClient(Endpoint(triton.address))
    triton_model = list_triton_models(game, files.manifest, Settings())[0]
    (directory := triton.repository / triton_model.name / "1").mkdir(parents=True)
    (directory / "model.onnx").write_bytes(content := files.networks[triton_model.file_key])
    (directory.parent / "config.pbtxt").write_text(triton_model.config)
    client.load_model(triton_model.name)
    local_runtime, triton_runtime = open_model(game, files).runtime, TritonRuntime(client, files.manifest)
    for row_count in ROW_COUNTS:
        call = _capture_policy_call(files, row_count)
        run_on_triton = functools.partial(triton_runtime.run, *call)
        local_ms, _ = _measure_call(functools.partial(local_runtime.run, *call))
        triton_ms = _measure_call(lambda: start_in_background(run_on_triton).result())  # noqa: B023
        yield game.name, f"{len(content) / 1e6:.1f}", str(row_count), local_ms, *triton_ms


def _read_model(directory: Path) -> ModelFiles:
    manifest = Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    return ModelFiles.read(GAMES[manifest.game], directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directories", nargs="*", type=Path)
    models = list(map(_read_model, parser.parse_args().model_directories))
    with create_shared_directory() as directory, run_processes(triton := Triton(directory, allocate_port())):
        print_table(
            "One call of the policy network",
            ("Game", "MB", "Rows", "In process, ms", "On Triton, ms", "Caller's CPU for that, ms"),
            (
                row
                for files in models or map(ModelFiles.read, GAMES.values())
                for row in _measure_model(triton, files)
            ),
        )


if __name__ == "__main__":
    main()
