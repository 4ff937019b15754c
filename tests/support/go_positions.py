"""Go test positions, from diagrams or random play, and a GNU Go client."""

import contextlib
import itertools
import random
import shutil
import subprocess

from kibitz import GoTable, GoView
from kibitz.games.go.notation import COLUMN_LETTERS
from kibitz.games.go.view import get_history_fields
from tests.support.waiting import skip_or_fail

SETTLED_DIAGRAM = """
    . . . X O . . . .
    O X . X O . . O X
    . X . X O O . O .
    . X X X X O O O .
    . . . . X O . . .
    . . . . X O . . .
    . . . . X O . . .
    . . . . X O . . .
    . . . . X O . . .
"""
"""A finished game. A8 and J8 are dead, so Black has 42 points and White 39."""


def parse_diagram(diagram, **view_fields):
    """Return a GoView with the stones of `diagram`, in which X is Black and O is White."""
    stones = {"X": [], "O": []}
    lines = diagram.strip().splitlines()
    for row, line in enumerate(reversed(lines), 1):
        for column, symbol in enumerate(line.split()):
            if symbol in stones:
                stones[symbol].append(f"{COLUMN_LETTERS[column]}{row}")
    return GoView(size=len(lines), black_stones=stones["X"], white_stones=stones["O"], **view_fields)


def create_table(view):
    return GoTable(**get_history_fields(view))


def create_random_table(seed, size=7, max_moves=200, **view_fields):
    """Return a GoTable after `max_moves` uniformly random moves, or fewer if the game ends."""
    table, rng = GoTable(size, **view_fields), random.Random(seed)
    while not table.finished and table.move_count < max_moves:
        table.play(rng.choice(table.legal_moves()))
    return table


@contextlib.contextmanager
def start_gnugo(*options):
    """Run GNU Go, and yield a function that sends it a GTP command and returns the result."""
    executable = (
        shutil.which("gnugo") or shutil.which("/usr/games/gnugo") or skip_or_fail("gnugo is not installed")
    )
    command = [executable, "--mode", "gtp", "--chinese-rules", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def send_command(line):
            print(line, file=process.stdin, flush=True)
            response = "".join(itertools.takewhile(lambda text: text != "\n", process.stdout))
            assert response.startswith("="), (line, response)
            return response[1:].strip()

        try:
            yield send_command
        finally:
            process.kill()
