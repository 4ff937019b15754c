"""`kibitz serve` under many callers: RPC overhead, scaling with workers, and deadline compliance."""

import asyncio
import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import uvloop

from callers import CALLERS_BY_RPC, DecideFunction, measure_throughput, open_callers
from kibitz import Advisor, Level, Request
from kibitz.agents.tree_search import FIRST_ROUND_DEALS
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.advisor import encode_request
from timing import Server, get_unforced_views, play_doudizhu_games, print_table, run_server
from tools.local_cluster.process import read_cpu_seconds

DURATION_SECONDS, OPEN_LOOP_SECONDS, ROUND_COUNT = 1.5, 8, 3
CALLER_COUNT, TABLE_COUNT, REQUEST_INTERVAL_SECONDS = 64, 1000, 3


def _encode_requests(views: list[Any], **options: Any) -> list[pb.DecideRequest]:
    return [encode_request(Request(view, **options)) for view in views]


def _compare_with_echo(target: str, views: list[Any]) -> Iterator[Sequence[str]]:
    messages = _encode_requests(views, level=Level.STRONG, budget_ms=200)
    command = [sys.executable, Path(__file__).with_name("echo.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as echo:
        try:
            calls = [(target, "Decide"), (target, "StreamDecide"), (echo.stdout.readline().strip(), "Decide")]
            for caller_count in (1, CALLER_COUNT):
                rounds = [
                    [uvloop.run(measure_throughput(*call, messages, 1, caller_count)) for call in calls]
                    for _ in range(ROUND_COUNT)
                ]
                yield str(caller_count), *(f"{rate:,.0f}" for rate in np.median(rounds, axis=0))
        finally:
            echo.terminate()


def _measure_server(server: Server, messages: list[pb.DecideRequest]) -> tuple[float, float, float]:
    """Return the searches a second, and the cores that the server and the callers use."""
    initial_seconds = np.array([read_cpu_seconds(server.pid), time.process_time(), time.perf_counter()])
    rate = uvloop.run(
        measure_throughput(server.grpc, "StreamDecide", messages, DURATION_SECONDS, CALLER_COUNT, 16)
    )
    seconds = [read_cpu_seconds(server.pid), time.process_time(), time.perf_counter()] - initial_seconds
    return rate, seconds[0] / seconds[2], seconds[1] / seconds[2]


def _count_library_searches(advisor: Advisor, views: list[Any], rates: Any) -> None:
    requests = itertools.cycle([Request(view, effort=FIRST_ROUND_DEALS) for view in views])
    started_at, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started_at) < DURATION_SECONDS:
        count += len(advisor.batch_decide(list(itertools.islice(requests, 32))))
    rates.put(count / seconds)


def _measure_library(advisor: Advisor, views: list[Any], process_count: int) -> tuple[float, float, float]:
    """Search in processes that share nothing, which gives this machine's limit on scaling."""
    context = multiprocessing.get_context("fork")
    rates = context.SimpleQueue()
    for _ in range(process_count):
        context.Process(target=_count_library_searches, args=(advisor, views, rates)).start()
    return sum(rates.get() for _ in range(process_count)), process_count, 0


def _compare_worker_counts(servers: dict[int, Server], views: list[Any]) -> Iterator[Sequence[str]]:
    messages, advisor = _encode_requests(views, effort=FIRST_ROUND_DEALS), Advisor(games=["doudizhu"])
    rounds = [
        [_measure_server(server, messages) for server in servers.values()]
        + [_measure_library(advisor, views, count) for count in servers]
        for _ in range(ROUND_COUNT)
    ]
    names = itertools.product(("`kibitz serve`", "Library"), servers)
    for (name, count), (rate, server_cores, caller_cores) in zip(
        names, np.median(rounds, axis=0), strict=True
    ):
        yield name, str(count), f"{rate:,.0f}", f"{server_cores:.2f}", f"{caller_cores:.2f}"


async def _run_open_loop(
    target: str, rpc: str, messages: list[pb.DecideRequest], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Send the tables' requests as Poisson arrivals, and return each one's seconds and source."""

    async def send_request(decide: DecideFunction, message: pb.DecideRequest) -> None:
        started_at = time.perf_counter()
        source = (await decide(message)).source
        results.append((time.perf_counter() - started_at, source))

    rate, results = TABLE_COUNT / REQUEST_INTERVAL_SECONDS, []
    intervals = np.random.default_rng(seed).exponential(1 / rate, round(rate * OPEN_LOOP_SECONDS))
    async with open_callers(target, rpc, CALLER_COUNT) as callers, asyncio.TaskGroup() as group:
        times = time.perf_counter() + intervals.cumsum()
        for send_at, decide, message in zip(times, itertools.cycle(callers), itertools.cycle(messages)):
            await asyncio.sleep(send_at - time.perf_counter())
            group.create_task(send_request(decide, message))
    return tuple(np.array(results).T)


def _measure_deadline_compliance(target: str, views: list[Any], seed: int) -> Iterator[Sequence[str]]:
    for budget_ms, rpc in itertools.product((20, 100), CALLERS_BY_RPC):
        messages = _encode_requests(views, budget_ms=budget_ms)
        seconds, sources = uvloop.run(_run_open_loop(target, rpc, messages, seed))
        is_in_time = (1000 * seconds <= budget_ms) & (sources != pb.SOURCE_UNSPECIFIED)
        fractions = np.mean(is_in_time), np.mean(sources == pb.SOURCE_SEARCH)
        yield (
            f"`{rpc}`",
            str(budget_ms),
            *(f"{fraction:.2%}" for fraction in fractions),
            f"{1000 * np.percentile(seconds, 99.9):.1f}",
        )


def print_report(seed: int) -> None:
    games, cores = play_doudizhu_games(200, seed), len(os.sched_getaffinity(0))
    views = np.random.default_rng(seed).permutation(np.array(get_unforced_views(games), object)).tolist()
    with (
        run_server() as server,
        run_server(KIBITZ_WORKERS=str(cores), KIBITZ_OPS_PORT="0") as multi_worker_server,
    ):
        gc.freeze()  # a collection in the callers would count as the server's latency
        header = ("RPC", "Budget ms", "Within budget", "Searched", "p99.9 ms")
        rows = _measure_deadline_compliance(multi_worker_server.grpc, views, seed)
        print_table(f"{TABLE_COUNT:,} tables at LEVEL_EXPERT, on {cores} workers", header, rows)
        header = ("Callers", "`Decide`", "`StreamDecide`", "An empty unary call")
        print_table("Calls a second at LEVEL_STRONG", header, _compare_with_echo(server.grpc, views))
        header = ("", "Processes", "Per second", "Cores used", "Callers' cores")
        rows = _compare_worker_counts({1: server, cores: multi_worker_server}, views)
        print_table("Capacity, in the shortest searches", header, rows)
