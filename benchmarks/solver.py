"""The CPU time in which `kibitz solve` reaches an exploitability, on one core.

    python benchmarks/solver.py SPOT.json... [--exploitability PERCENT] [--peer COMMAND]

The peer is another solver. It runs as `COMMAND SPOT.json --exploitability PERCENT --json`, in alternating
rounds with Kibitz, and must print `iterations` and `cpuSeconds` as `kibitz solve` does.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timing import REPETITION_COUNT, pin_to_one_core, print_table

KIBITZ_COMMAND = (sys.executable, "-m", "kibitz_services", "solve")


def time_solvers(commands: list[Sequence[str]], spot_path: Path, options: argparse.Namespace) -> list[str]:
    """Return a table row: each solver's iterations and median seconds, then the ratio of the medians."""
    arguments = [str(spot_path), "--exploitability", str(options.exploitability), "--json"]
    rounds = [
        [json.loads(subprocess.check_output([*command, *arguments])) for command in commands]
        for _ in range(options.rounds)
    ]
    row, medians = [spot_path.stem], []
    for results in zip(*rounds, strict=True):
        seconds = [result["cpuSeconds"] for result in results]
        medians.append(statistics.median(seconds))
        row += [
            str(results[0]["iterations"]),
            f"{medians[-1]:.3g} ({min(seconds):.3g} to {max(seconds):.3g})",
        ]
    return row + [f"{median / medians[0]:.1f}" for median in medians[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spot_paths", nargs="+", type=Path)
    parser.add_argument("--exploitability", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=REPETITION_COUNT)
    parser.add_argument("--peer", type=shlex.split)
    options = parser.parse_args()
    commands, header = [KIBITZ_COMMAND], ["Spot", "Iterations", "CPU seconds"]
    if options.peer:
        commands.append(options.peer)
        header += ["Peer's iterations", "Peer's CPU seconds", "Speed-up"]
    with pin_to_one_core():
        rows = (time_solvers(commands, spot_path, options) for spot_path in options.spot_paths)
        print_table(f"To {options.exploitability:g}% of the pot", header, rows)


if __name__ == "__main__":
    main()
