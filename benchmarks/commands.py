"""Times import, export and review at two input sizes, RecordGame, and each training method."""

import itertools
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kibitz import Client, GameRecord, GoRecord
from kibitz.wire.dataset import encode_record
from kibitz.wire.proto_json import to_json
from timing import (
    ADMIN_KEY,
    KIBITZ_EXECUTABLE,
    iterate_holdem_tables,
    play_doudizhu_records,
    play_go_views,
    print_table,
    read_memory_bytes,
    run_server,
    time_calls,
)

# For each game: the number of games imported, the number reviewed, and the export file name.
FILE_WORKLOADS = {"doudizhu": (2000, 2, "a.parquet"), "holdem": (2000, 20, "a.phhs"), "go": (100, 1, "a.sgf")}
TRAINING_METHODS_BY_GAME = {
    "doudizhu": ("self-play", "imitation", "split-dqn"),
    "holdem": ("self-play", "maddpg", "stats"),
    "go": ("self-play", "records", "mixture", "gate"),
}


def _create_sample_games(seed: int) -> dict[str, list[Any]]:
    views = play_go_views(9, 20, seed)
    final_views = [view for view, next_view in itertools.pairwise(views) if not next_view.moves]
    return {
        "doudizhu": play_doudizhu_records(200, seed),
        "holdem": [table.record() for table in iterate_holdem_tables(200, seed) if table.finished],
        "go": [GoRecord(size=9, komi=7.5, moves=[*view.moves, "resign"]) for view in final_views],
    }


def _create_records(game: str, plays: list[Any], count: int) -> Iterator[GameRecord]:
    return (GameRecord(f"{game} {index}", play) for index, play in zip(range(count), itertools.cycle(plays)))


def _measure_command(*arguments: object) -> str:
    started_at = time.perf_counter()
    process = subprocess.Popen([KIBITZ_EXECUTABLE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:  # rusage would report the parent's peak from before the exec
        peak_bytes = read_memory_bytes(process.pid) or peak_bytes
        time.sleep(0.02)
    assert process.returncode == 0
    return f"{time.perf_counter() - started_at:.1f} s, {peak_bytes / 1e6:.0f} MB"


def _measure_file_commands(game: str, plays: list[Any], directory: Path, scale: int) -> list[str]:
    stored_count, reviewed_count, export_name = FILE_WORKLOADS[game]
    directory.mkdir()
    for name, count in (("all", stored_count), ("some", reviewed_count)):
        lines = (
            to_json(encode_record(record)) + "\n" for record in _create_records(game, plays, scale * count)
        )
        (directory / f"{name}.jsonl").write_text("".join(lines))
    return [
        _measure_command("dataset", "import", directory / "all.jsonl", "--data-dir", directory),
        _measure_command("dataset", "export", directory / export_name, "--data-dir", directory),
        _measure_command("review", directory / "some.jsonl"),
    ]


def _generate_file_rows(plays: dict[str, list[Any]], directory: Path) -> Iterator[Sequence[str]]:
    for game, (stored_count, reviewed_count, export_name) in FILE_WORKLOADS.items():
        names = (
            f"Import {stored_count:,}",
            f"Export them as {Path(export_name).suffix}",
            f"Review {reviewed_count}",
        )
        costs = (
            _measure_file_commands(game, plays[game], directory / f"{game}{scale}", scale)
            for scale in (1, 10)
        )
        yield from zip([game] * 3, names, *costs, strict=True)


def _generate_recording_rows(plays: dict[str, list[Any]]) -> Iterator[Sequence[str]]:
    with run_server() as server, Client(server.grpc, api_key=ADMIN_KEY) as client:
        for game in FILE_WORKLOADS:
            seconds = time_calls(client.record_game, _create_records(game, plays[game], 200))
            yield game, *(f"{1000 * percentile:.1f}" for percentile in np.percentile(seconds, [50, 99]))


def _generate_learner_rows(directory: Path) -> Iterator[Sequence[str]]:
    for game, methods in TRAINING_METHODS_BY_GAME.items():
        for method in methods:
            command = [
                KIBITZ_EXECUTABLE,
                "train",
                game,
                "--method",
                method,
                "--minutes",
                "0.15",
                "--arena-deals",
                "2",
            ]
            environment = os.environ | {"KIBITZ_DATA_DIR": str(directory / f"{game}10"), "COLUMNS": "200"}
            run = subprocess.run(command, env=environment, cwd=directory, capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
            yield game, method, re.findall(r"([\d,]+)/s", run.stderr)[-1]


def print_report(seed: int) -> None:
    plays = _create_sample_games(seed)
    with tempfile.TemporaryDirectory() as directory:
        header = ("Game", "Command", "1x", "10x")
        print_table("Files, with the command's start", header, _generate_file_rows(plays, Path(directory)))
        print_table("RecordGame into SQLite", ("Game", "p50 ms", "p99 ms"), _generate_recording_rows(plays))
        print_table(
            "Learners on one core",
            ("Game", "Method", "Decisions a second"),
            _generate_learner_rows(Path(directory)),
        )
