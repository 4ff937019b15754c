"""Shared by the benchmarks: input positions, timers, a server and Markdown output."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kibitz import (
    Advisor,
    DoudizhuRecord,
    DoudizhuTable,
    DoudizhuView,
    GoTable,
    GoView,
    HoldemTable,
    Level,
    Request,
)
from kibitz.games.contract import Game, States

REPETITION_COUNT = 5
ADMIN_KEY = secrets.token_hex(16)
KIBITZ_EXECUTABLE = str(Path(sys.executable).with_name("kibitz"))


class Turn(NamedTuple):
    view: DoudizhuView
    hands: list[str]
    is_forced: bool
    move: str


def play_doudizhu_games(count: int, seed: int) -> list[list[Turn]]:
    """Return the turns after the bidding in each of `count` self-play games."""
    advisor, games = Advisor(games=["doudizhu"]), []
    for index in range(count):
        table, turns = DoudizhuTable(seed * 1_000_000 + index), []
        while not table.finished:
            move = advisor.decide(Request(table.view(), level=Level.STRONG, seed=0, effort=1)).move
            if table.landlord is not None:
                hands = [table.hand(seat) for seat in range(3)]
                turns.append(Turn(table.view(), hands, len(table.legal_moves()) == 1, move))
            table.play(move)
        games.append(turns)
    return games


def play_doudizhu_records(count: int, seed: int) -> list[DoudizhuRecord]:
    advisor, records = Advisor(games=["doudizhu"]), []
    for index in range(count):
        table = DoudizhuTable(seed * 1_000_000 + index)
        while not table.finished:
            table.play(advisor.decide(Request(table.view(), level=Level.STRONG, seed=0, effort=1)).move)
        records.append(table.record())
    return records


def iterate_holdem_tables(hands: int, seed: int) -> Iterator[HoldemTable]:
    """Yield the table at each turn and at the end of `hands` self-play hands, at every table size."""
    advisor = Advisor(games=["holdem"])
    for index in range(hands):
        table = HoldemTable(seed * 1_000_000 + index, [10_000] * (2 + index % 9))
        while not table.finished:
            yield table
            table.play(advisor.decide(Request(table.view(), seed=0, effort=1)).move)
        yield table


def play_go_views(size: int, games: int, seed: int) -> list[GoView]:
    """Return every view of `games` self-play games, whose openings are sampled so that they differ."""
    advisor, views = Advisor(games=["go"]), []
    for _ in range(games):
        table = GoTable(size)
        while not table.finished:
            views.append(table.view())
            level = Level.CASUAL if table.move_count < 12 else Level.STRONG
            table.play(advisor.decide(Request(views[-1], level=level, seed=seed + len(views), effort=1)).move)
    return views


def time_random_games(game: Game, create_states: Callable[[], States], rng: np.random.Generator) -> float:
    """Return the seconds per game, from the deal to the score, through the `Game` protocol."""
    started_at, game_count = time.perf_counter(), 0
    for _ in range(20):
        states = create_states()
        game_count += len(states)
        while len(states):
            offsets, moves = game.get_legal_moves(states)
            move_indices = offsets[:-1] + (rng.random(len(states)) * np.diff(offsets)).astype(np.int64)
            states = game.apply_moves(states, moves[move_indices], skip_forced=True)
            is_terminal = game.is_terminal(states)
            if is_terminal.any():
                terminal_states, states = states[is_terminal], states[~is_terminal]
                game.compute_returns(terminal_states, game.get_outcomes(terminal_states))
    return (time.perf_counter() - started_at) / game_count


def get_unforced_views(games: Iterable[list[Turn]]) -> list[DoudizhuView]:
    """Return the views with more than one legal move; a forced move needs no inference."""
    return [turn.view for turns in games for turn in turns if not turn.is_forced]


def time_calls[T](function: Callable[[T], object], items: Iterable[T]) -> np.ndarray:
    durations = []
    for item in items:
        started_at = time.perf_counter()
        function(item)
        durations.append(time.perf_counter() - started_at)
    return np.array(durations)


@contextlib.contextmanager
def pin_to_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def read_memory_bytes(pid: int | str = "self", field: str = "VmHWM") -> int:
    """Return `field` of /proc/`pid`/status, by default the peak resident size. It is 0 for a zombie."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


class Server(NamedTuple):
    """A running `kibitz serve`. `grpc` and `http` are its addresses, as host:port."""

    pid: int
    grpc: str
    http: str
    data_dir: Path


@contextlib.contextmanager
def run_server(**environment: str) -> Iterator[Server]:
    command = [KIBITZ_EXECUTABLE, "serve", "--grpc-port", "0", "--http-port", "0"]
    environment = {"KIBITZ_ADMIN_KEY": ADMIN_KEY} | environment
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [*command, "--data-dir", directory],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | environment,
        ) as process,
    ):
        # Discards the log after "ready", as the server would block on a full pipe.
        drain_thread = threading.Thread(target=deque, args=(process.stderr, 0), daemon=True)
        try:
            ready_records = (
                record for record in map(json.loads, process.stderr) if record["message"] == "ready"
            )
            *_, ready = (next(ready_records) for _ in range(int(environment.get("KIBITZ_WORKERS", 1))))
            drain_thread.start()
            yield Server(process.pid, ready["grpc"], ready["http"].removeprefix("http://"), Path(directory))
        finally:
            process.terminate()
            if drain_thread.is_alive():
                drain_thread.join()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, flushing each row."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_comparisons(
    title: str, comparisons: dict[str, tuple[str, Callable[[], float], Callable[[], float]]]
) -> None:
    """Alternate each entry's (peer name, Kibitz timer, peer timer) on one core, and print the medians."""

    def generate_rows() -> Iterator[Sequence[str]]:
        for name, (peer, time_kibitz, time_peer) in comparisons.items():
            kibitz_seconds, peer_seconds = np.median(
                [(time_kibitz(), time_peer()) for _ in range(REPETITION_COUNT + 1)][1:], axis=0
            )
            yield (
                name,
                f"{kibitz_seconds * 1e6:.4g}",
                f"{peer} {peer_seconds * 1e6:.4g}",
                f"{peer_seconds / kibitz_seconds:.1f}",
            )

    with pin_to_one_core():
        print_table(title, ("", "Kibitz µs", "Peer µs", "Speed-up"), generate_rows())
