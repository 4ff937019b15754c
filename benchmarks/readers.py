"""Each file reader's CPU time and peak memory at two sizes, on ordinary and on hostile input."""

import argparse
import io
import json
import os
import tarfile
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kibitz.errors import InvalidRequestError, KibitzError
from kibitz.storage.exports import GAME_SCHEMA
from kibitz.storage.imports import read_games
from timing import print_table, read_memory_bytes

SIZE_MULTIPLIERS = (1, 10)
MOVE_COORDINATES = [(column, row) for row in range(0, 18, 2) for column in range(19)]
SAMPLE_SGF = b"(;GM[1]KM[6.5]RE[B+R]%s)\n" % b"".join(
    b";%c[%c%c]" % (b"BW"[ply % 2], ord("a") + column, ord("a") + row)
    for ply, (column, row) in enumerate(MOVE_COORDINATES)
)
SAMPLE_GIB = b"\\[GAMEINFOMAIN=GRLT:3,GONGJE:65\\]\nINI 0 1 0\n" + b"".join(
    b"STO 0 %d %d %d %d\n" % (ply + 2, ply % 2 + 1, *point) for ply, point in enumerate(MOVE_COORDINATES)
)
SAMPLE_NGF = b"Title\n19\nwhite\nblack\n\n0\n0\n6\n20240101\n5\nBlack wins by resign!\n\n" + b"".join(
    b"PMAA%c%c%c\n" % (b"BW"[ply % 2], ord("B") + column, ord("B") + row)
    for ply, (column, row) in enumerate(MOVE_COORDINATES)
)
SAMPLE_JSON = json.dumps({"gameId": "g", "go": {"size": 9, "komi": 7.5, "moves": ["E5", "resign"]}}).encode()
SAMPLE_PHH = b"""[1]
variant = 'NT'
antes = [0, 0]
blinds_or_straddles = [1, 2]
min_bet = 2
starting_stacks = [200, 200]
actions = ['d dh p1 ????', 'd dh p2 ????', 'p2 cbr 6', 'p1 f']
"""
SAMPLE_POKERSTARS = b"""PokerStars Hand #1:  Hold'em No Limit ($1/$2 USD) - 2025/01/01 12:00:00 ET
Table 'A' 6-max Seat #1 is the button
Seat 1: ann ($200 in chips)
Seat 2: bob ($200 in chips)
ann: posts small blind $1
bob: posts big blind $2
*** HOLE CARDS ***
ann: folds
Uncalled bet ($1) returned to bob
bob collected $2 from pot
*** SUMMARY ***
Total pot $2 | Rake $0

"""

ContentFactory = Callable[[int], bytes]
"""Maps a size multiplier to a file's content."""


def repeat_bytes(unit: bytes, count: int, prefix: bytes = b"", suffix: bytes = b"") -> ContentFactory:
    return lambda scale: prefix + unit * (count * scale) + suffix


def pack_zip(name: str, generate: ContentFactory, member_count: int = 0) -> ContentFactory:
    """The scale applies to the number of members if `member_count` is set, and otherwise to the only one."""

    def generate_zip(scale: int) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for index in range(member_count * scale or 1):
                archive.writestr(f"{index}{name}", generate(1 if member_count else scale))
        return buffer.getvalue()

    return generate_zip


def pack_tar(name: str, content: bytes, member_count: int) -> ContentFactory:
    def generate_tar(scale: int) -> bytes:
        buffer, member = io.BytesIO(), tarfile.TarInfo(name)
        member.size = len(content)
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for _ in range(member_count * scale):
                archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    return generate_tar


def pack_parquet(record: bytes, row_count: int) -> ContentFactory:
    def generate_parquet(scale: int) -> bytes:
        buffer = io.BytesIO()
        row = pa.Table.from_pylist([{"tenant": "t", "record": record.decode()}], GAME_SCHEMA)
        pq.write_table(pa.concat_tables([row] * (row_count * scale)), buffer, compression="zstd")
        return buffer.getvalue()

    return generate_parquet


CASES: list[tuple[str, str, ContentFactory]] = [
    (".sgf", "games", repeat_bytes(SAMPLE_SGF, 100)),
    (".sgf", "unclosed value", repeat_bytes(b"\n(;GM[", 15_000, b"(;C[")),
    (".sgf", "unclosed games", repeat_bytes(b"(;PB[a];B[aa]", 5000)),
    (".sgf", "unclosed games, a line each", repeat_bytes(b"(;GM[1];B[aa]\n", 5000)),
    (".sgf", "nested variations", repeat_bytes(b"(;", 45_000)),
    (".sgf", "variations", repeat_bytes(b"(;B[aa])", 50_000, b"(;SZ[9]", b")")),
    (".sgf", "unescaped brackets", repeat_bytes(b"] ", 45_000, b"(;C[", b"a])")),
    (".sgf", "brackets and delimiters", repeat_bytes(b"];;;)", 20_000, b"(;C[")),
    (".sgf", "stray moves", repeat_bytes(b";B[aa])", 15_000, b"(;)")),
    (".sgf", "unclosed properties", repeat_bytes(b"A[ ", 30_000)),
    (".sgf", "comments", repeat_bytes(b";C[a]", 4000, b"(", b")")),
    (".sgf", "setup rectangles", repeat_bytes(b"[aa:ss]", 9000, b"(;AB", b")")),
    (".gib", "unclosed headers", repeat_bytes(b"\\[A=a\n", 100_000)),
    (".gib", "empty lines", repeat_bytes(b" \n", 300_000)),
    (".ngf", "empty lines", repeat_bytes(b"\n", 600_000, SAMPLE_NGF)),
    (".phhs", "hands", repeat_bytes(SAMPLE_PHH, 200)),
    (".phhs", "one line", repeat_bytes(b"a", 4_000_000)),
    (".phhs", "empty lines", repeat_bytes(b"\n", 100_000)),
    (".txt", "hands", repeat_bytes(SAMPLE_POKERSTARS, 200)),
    (".txt", "one hand", repeat_bytes(b"ann: checks\n", 50_000, SAMPLE_POKERSTARS)),
    (".txt", "one line", repeat_bytes(b"PokerStars Hand #", 200_000)),
    (".jsonl", "games", repeat_bytes(SAMPLE_JSON + b"\n", 200)),
    (".jsonl", "one line", repeat_bytes(b"[],", 1_000_000, b"[")),
    (".json", "games", repeat_bytes(SAMPLE_JSON + b",", 200, b"[", SAMPLE_JSON + b"]")),
    (".json", "one game of empty lists", repeat_bytes(b"[],", 1_000_000, b"[[", b"[]]]")),
    (".parquet", "games", pack_parquet(SAMPLE_JSON, 200)),
    (".parquet", "one large value, repeated", pack_parquet(b" " * 2_000_000, 50)),
    (".zip", "SGF files", pack_zip(".sgf", repeat_bytes(SAMPLE_SGF, 1), 100)),
    (".zip", "GIB files", pack_zip(".gib", repeat_bytes(SAMPLE_GIB, 1), 100)),
    (".zip", "NGF files", pack_zip(".ngf", repeat_bytes(SAMPLE_NGF, 1), 100)),
    (".zip", "empty SGF nodes", pack_zip(".sgf", repeat_bytes(b";", 4_000_000, b"(", b")"))),
    (".tar.gz", "SGF files", pack_tar("a.sgf", SAMPLE_SGF, 100)),
    (".tar.gz", "empty files", pack_tar("a.png", b"", 3000)),
]


def read_file(path: Path) -> str:
    accepted_count = rejected_count = 0
    try:
        for _, game in read_games(path):
            is_rejected = isinstance(game, InvalidRequestError)
            accepted_count, rejected_count = accepted_count + (not is_rejected), rejected_count + is_rejected
    except KibitzError:
        return "file rejected"
    return f"{accepted_count:,} read, {rejected_count:,} rejected"


def run_in_child(function: Callable[[], object]) -> str:
    """Return `function`'s result as text, from a fork, so that no case reuses memory that another freed."""
    read_descriptor, write_descriptor = os.pipe()
    if not (process_id := os.fork()):
        try:
            os.write(write_descriptor, str(function()).encode())
        finally:
            os._exit(0)
    os.close(write_descriptor)
    with open(read_descriptor) as pipe:
        output = pipe.read()
    os.waitpid(process_id, 0)
    if not output:
        raise RuntimeError("the measuring process failed")
    return output


def measure_read(path: Path) -> str:
    initial_bytes, started_at = read_memory_bytes(field="VmRSS"), time.process_time()
    outcome = read_file(path)
    cpu_seconds = time.process_time() - started_at
    return f"{cpu_seconds:.3f} s, {(read_memory_bytes() - initial_bytes) / 1e6:.0f} MB|{outcome}"


def measure_case(path: Path, generate: ContentFactory) -> Iterator[str]:
    """Yield the file size and the cost at each scale, and the outcome at the last."""
    for scale in SIZE_MULTIPLIERS:
        size = int(run_in_child(lambda scale=scale: path.write_bytes(generate(scale))))
        cost, outcome = run_in_child(lambda: measure_read(path)).split("|")
        yield f"{size / 1000:,.0f} kB: {cost}"
    yield outcome


def measure_cases(directory: Path, suffixes: Sequence[str]) -> Iterator[Sequence[str]]:
    for suffix, content in ((".sgf", SAMPLE_SGF), (".phhs", SAMPLE_PHH)):  # loads the kernels before any fork
        (path := directory / f"warmup{suffix}").write_bytes(content)
        read_file(path)
    for suffix, description, generate in CASES:
        if suffix in suffixes or not suffixes:
            yield f"`{suffix}`", description, *measure_case(directory / f"case{suffix}", generate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suffixes", nargs="*", help="only these formats, such as .sgf")
    warnings.filterwarnings("ignore", ".*use of fork")  # the libraries' other threads are idle
    headings = [
        "Format",
        "Content",
        *(f"{scale}x: CPU, added memory" for scale in SIZE_MULTIPLIERS),
        "Outcome",
    ]
    with tempfile.TemporaryDirectory() as directory:
        print_table("File readers", headings, measure_cases(Path(directory), parser.parse_args().suffixes))


if __name__ == "__main__":
    main()
