"""Decision latency for each game, level and API, from one sequential client."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from callers import ClientAdapter, create_http_adapter, create_python_adapter
from kibitz import Advisor, Client, Level, Request
from local_cluster import run_cluster
from timing import (
    ADMIN_KEY,
    get_unforced_views,
    iterate_holdem_tables,
    play_doudizhu_games,
    play_go_views,
    print_table,
    run_server,
    time_calls,
)

GAME_COUNT, GO_GAME_COUNT, SEARCH_EFFORT, BUDGET_MS = 200, 32, 16, 10_000


class Workload(NamedTuple):
    single_call_count: int  # the number of unbatched calls
    batch_size: int  # requests per batch
    batch_count: int


CARD_GAME_WORKLOAD, GO_WORKLOAD = Workload(150, 256, 3), Workload(32, 32, 2)
CARD_GAME_SEARCH_WORKLOAD, GO_SEARCH_WORKLOAD = Workload(40, 32, 2), Workload(8, 8, 1)


def _create_positions(seed: int) -> dict[tuple[str, str], list[Any]]:
    doudizhu_views, go_views = (
        get_unforced_views(play_doudizhu_games(GAME_COUNT, seed)),
        play_go_views(19, GO_GAME_COUNT, seed),
    )
    holdem_views = [
        table.view() for table in iterate_holdem_tables(2 * GAME_COUNT, seed) if not table.finished
    ]
    return {
        ("DouDizhu", "early"): [view for view in doudizhu_views if len(view.plays) < 10],
        ("DouDizhu", "late"): [view for view in doudizhu_views if len(view.plays) > 30],
        ("Hold'em", "early"): [view for view in holdem_views if not view.board],
        ("Hold'em", "late"): [view for view in holdem_views if len(view.board) == 10],
        ("Go 19x19", "early"): [view for view in go_views if 10 < len(view.moves) < 60],
        ("Go 19x19", "late"): [view for view in go_views if len(view.moves) > 150],
    }


def _measure_latencies(adapter: ClientAdapter, requests: Iterator[Request], load: Workload) -> str:
    def time_batches(count: int, size: int) -> np.ndarray:
        calls = [adapter.prepare(list(itertools.islice(requests, size))) for _ in range(count)]
        return time_calls(adapter.send, calls)

    single_seconds, batch_seconds = (
        np.median(time_batches(load.single_call_count, 1)),
        np.median(time_batches(load.batch_count, load.batch_size)),
    )
    return f"{1000 * single_seconds:.3g} / {1000 * batch_seconds / load.batch_size:.2g}"


def _generate_rows(adapters: list[ClientAdapter], seed: int) -> Iterator[Sequence[str]]:
    for (game, stage), views in _create_positions(seed).items():
        # No Go position repeats, so the evaluation cache never answers.
        shuffled_views, is_go = (
            itertools.cycle(random.Random(seed).sample(views, len(views))),
            game.startswith("Go"),
        )
        for level in Level:
            uses_search = level == Level.EXPERT and game != "Hold'em"
            load = (
                (GO_SEARCH_WORKLOAD if is_go else CARD_GAME_SEARCH_WORKLOAD)
                if uses_search
                else GO_WORKLOAD
                if is_go
                else CARD_GAME_WORKLOAD
            )
            requests = (
                Request(view, level=level, effort=SEARCH_EFFORT, budget_ms=BUDGET_MS)
                for view in shuffled_views
            )
            yield (
                f"{game}, {stage}",
                level.name.lower(),
                *(_measure_latencies(adapter, requests, load) for adapter in adapters),
            )


def print_report(seed: int) -> None:
    with (
        run_cluster() as cluster,
        run_server() as server,
        Client(server.grpc, api_key=ADMIN_KEY) as server_client,
        Client(cluster.gateway.address) as cluster_client,
    ):
        adapters = [
            create_python_adapter(Advisor()),
            create_python_adapter(server_client),
            create_http_adapter(server.http),
            create_python_adapter(cluster_client),
        ]
        header = ("Positions", "Level", "Library", "gRPC", "HTTP", "Cluster")
        print_table("Milliseconds a decision: alone / in a batch", header, _generate_rows(adapters, seed))
