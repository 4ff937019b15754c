"""The cluster under load, with its servers, its services and the callers all on this machine."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import uvloop

from callers import cycle_for_seconds, run_closed_loop_clients
from kibitz import GameRecord, Level, Request
from kibitz.v1 import advisor_pb2 as pb
from kibitz.v1.dataset_pb2 import RecordGameRequest
from kibitz.wire.advisor import encode_request
from kibitz.wire.dataset import encode_record
from local_cluster import Cluster, run_cluster
from timing import (
    get_unforced_views,
    iterate_holdem_tables,
    play_doudizhu_games,
    play_doudizhu_records,
    play_go_views,
    print_table,
)

DURATION_SECONDS, GAME_COUNT, RECORD_COUNT = 4, 200, 6000


class Workload(NamedTuple):
    level: Level
    batch_size: int  # requests per call
    callers: int  # the number of concurrent clients
    budget_ms: int
    has_game_ids: bool = False  # whether requests have game ids, which enables decision logging
    game: str = "DouDizhu"


WORKLOADS = [
    *(Workload(Level.STRONG, 1, 32, 50, has_game_ids) for has_game_ids in (False, True)),
    *(Workload(Level.STRONG, 128, 3, 200, has_game_ids) for has_game_ids in (False, True)),
    Workload(Level.NOVICE, 128, 3, 200),
    Workload(Level.EXPERT, 1, 1, 20),
    Workload(Level.EXPERT, 1, 4, 50),
    Workload(Level.EXPERT, 16, 1, 200),
    Workload(Level.STRONG, 1, 32, 50, True, "Hold'em"),
    Workload(Level.STRONG, 128, 3, 200, True, "Hold'em"),
    Workload(Level.STRONG, 1, 16, 500, True, "Go 19x19"),
    Workload(Level.EXPERT, 1, 2, 500, True, "Go 19x19"),
]


def _run_load(
    target: str, load: Workload, views: list[Any], seconds: float
) -> tuple[Counter[int], list[float]]:
    options = {"level": load.level, "budget_ms": load.budget_ms}
    requests = [
        encode_request(Request(view, game_id=f"table {index // 20}" * load.has_game_ids, **options))
        for index, view in enumerate(views)
    ]
    sources: Counter[int] = Counter()
    if load.batch_size == 1:
        method, messages = "Decide", requests

        def count_sources(reply: bytes) -> None:
            sources[pb.DecideResponse.FromString(reply).source] += 1
    else:
        starts = range(0, len(requests) - load.batch_size, load.batch_size)
        method = "BatchDecide"
        messages = [
            pb.BatchDecideRequest(requests=requests[start : start + load.batch_size]) for start in starts
        ]

        def count_sources(reply: bytes) -> None:
            sources.update(
                result.answer.source for result in pb.BatchDecideResponse.FromString(reply).results
            )

    stream = cycle_for_seconds([message.SerializeToString() for message in messages], seconds)
    return sources, uvloop.run(
        run_closed_loop_clients(target, f"AdvisorService/{method}", stream, load.callers, count_sources)
    )


def _format_cpu_costs(cluster: Cluster, initial_cpu_seconds: dict[str, float], count: int) -> str:
    """Format each process's CPU microseconds per item, omitting those under 5% of the total."""
    cpu_seconds = {
        name: seconds - initial_cpu_seconds[name] for name, seconds in cluster.get_cpu_seconds().items()
    }
    significant_seconds = {
        name: seconds for name, seconds in cpu_seconds.items() if 20 * seconds > sum(cpu_seconds.values())
    }
    return ", ".join(f"{name} {1e6 * seconds / count:,.0f}" for name, seconds in significant_seconds.items())


def _wait_for_logs(cluster: Cluster) -> None:
    """Wait until every log is stored, so that a load's CPU costs include its logs."""
    gateway, dataset, _ = cluster
    while gateway.get_metric("kibitz_decision_log_queue") or dataset.count_decisions() < gateway.get_metric(
        "kibitz_decision_logs_total", fate="written"
    ):
        time.sleep(0.2)


def _generate_decision_rows(cluster: Cluster, seed: int) -> Iterator[Sequence[str]]:
    views = {
        "DouDizhu": get_unforced_views(play_doudizhu_games(GAME_COUNT, seed)),
        "Hold'em": [table.view() for table in iterate_holdem_tables(GAME_COUNT, seed) if not table.finished],
        "Go 19x19": play_go_views(19, 40, seed),  # no position repeats, so the cache never answers
    }
    random.Random(seed).shuffle(views["Go 19x19"])
    for load in WORKLOADS:
        _run_load(cluster.gateway.address, load, views[load.game][::-1], 1)
        _wait_for_logs(cluster)
        initial_cpu_seconds = cluster.get_cpu_seconds()
        sources, durations = _run_load(cluster.gateway.address, load, views[load.game], DURATION_SECONDS)
        stopped_at = time.perf_counter()
        _wait_for_logs(cluster)
        assert not cluster.gateway.get_metric("kibitz_decision_logs_total", fate="dropped")
        log_lag_seconds = time.perf_counter() - stopped_at
        non_fallback_count = sources[pb.SOURCE_SEARCH if load.level == Level.EXPERT else pb.SOURCE_NETWORK]
        yield (
            f"{load.game}, {load.level.name}" + ", with game ids" * load.has_game_ids,
            f"{load.callers} x {load.batch_size}",
            str(load.budget_ms),
            f"{non_fallback_count * load.callers / sum(durations):,.0f}",
            f"{1 - non_fallback_count / sources.total():.1%}",
            f"{1000 * np.percentile(durations, 99):.0f}",
            _format_cpu_costs(cluster, initial_cpu_seconds, sources.total()),
            f"{log_lag_seconds:.1f}" * load.has_game_ids,
        )


def _measure_recording(cluster: Cluster, seed: int) -> Sequence[str]:
    records = [encode_record(GameRecord("", play)) for play in play_doudizhu_records(GAME_COUNT, seed)]
    messages = []
    for index, record in zip(range(RECORD_COUNT), itertools.cycle(records)):
        record.game_id = f"game {index}"
        messages.append(RecordGameRequest(record=record).SerializeToString())
    initial_cpu_seconds, started_at, target = (
        cluster.get_cpu_seconds(),
        time.perf_counter(),
        cluster.gateway.address,
    )
    durations = uvloop.run(
        run_closed_loop_clients(target, "DatasetService/RecordGame", iter(messages), 64, len)
    )
    while cluster.dataset.get_total_game_count("doudizhu") < RECORD_COUNT:
        time.sleep(0.05)
    rate = RECORD_COUNT / (time.perf_counter() - started_at)
    return (
        f"{rate:,.0f}",
        f"{1000 * np.percentile(durations, 99):.0f}",
        _format_cpu_costs(cluster, initial_cpu_seconds, RECORD_COUNT),
    )


def print_report(seed: int) -> None:
    with run_cluster() as cluster:
        print_table(
            "Decisions through the cluster; the rate leaves fallbacks out",
            (
                "Load",
                "Callers x batch",
                "Budget ms",
                "Per second",
                "Fallbacks",
                "p99 ms",
                "CPU µs each",
                "Log lag s",
            ),
            _generate_decision_rows(cluster, seed),
        )
        print_table(
            "From RecordGame, through Kafka, into PostgreSQL",
            ("Games a second", "p99 ms to the acknowledgement", "CPU µs each"),
            [_measure_recording(cluster, seed)],
        )
