"""How long the commands take to start, and the server's memory."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence

import httpx
import numpy as np

from kibitz import Request
from kibitz.wire.advisor import encode_request
from kibitz.wire.proto_json import to_json
from timing import (
    ADMIN_KEY,
    KIBITZ_EXECUTABLE,
    get_unforced_views,
    play_doudizhu_games,
    print_table,
    read_memory_bytes,
    run_server,
    time_calls,
)


def _format_peak_memory(pid: int) -> str:
    return f"{read_memory_bytes(pid) / 1e6:.0f}"


def _time_command(*arguments: str) -> str:
    command, environment = [KIBITZ_EXECUTABLE, *arguments], os.environ | {"KIBITZ_API_KEY": ADMIN_KEY}
    seconds = time_calls(
        lambda _: subprocess.run(command, env=environment, check=True, capture_output=True), range(5)
    )
    return f"{np.median(seconds):.2f}"


def measure_time_to_first_move(request: str) -> float:
    """Seconds from the start of `kibitz serve`, with an empty kernel cache, until it answers `request`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [
            KIBITZ_EXECUTABLE,
            "serve",
            "--grpc-port",
            "0",
            "--http-port",
            "0",
            "--data-dir",
            directory,
        ]
        environment, started_at = os.environ | {"NUMBA_CACHE_DIR": directory}, time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
        ) as process:
            try:
                url = next(record["http"] for record in map(json.loads, process.stderr) if "http" in record)
                while (response := httpx.post(f"{url}/v1/decide", content=request)).status_code == 503:
                    time.sleep(0.5)
                response.raise_for_status()
                return time.perf_counter() - started_at
            finally:
                process.terminate()


def _generate_rows(seed: int) -> Iterator[Sequence[str]]:
    request = to_json(encode_request(Request(get_unforced_views(play_doudizhu_games(1, seed))[0])))
    yield (
        "`kibitz serve` until DouDizhu's first move, first start",
        f"{measure_time_to_first_move(request):.1f}",
        "",
    )
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first start", "kernels cached"):
            started_at = time.perf_counter()
            with run_server(NUMBA_CACHE_DIR=cache) as server:
                seconds = time.perf_counter() - started_at
                yield f"`kibitz serve` until ready, {name}", f"{seconds:.1f}", _format_peak_memory(server.pid)
    yield "`kibitz --help`", _time_command("--help"), ""
    yield "`kibitz decide`", _time_command("decide", request), ""
    with run_server() as server:
        yield "`kibitz decide --server`", _time_command("decide", request, "--server", server.grpc), ""


def print_report(seed: int) -> None:
    print_table("Start-up", ("Command", "Seconds", "Peak MB"), _generate_rows(seed))
