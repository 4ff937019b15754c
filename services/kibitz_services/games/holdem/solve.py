"""The `kibitz solve` command."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import kibitz
from kibitz.errors import InvalidRequestError
from kibitz.games.holdem.solver.spot import (
    DEFAULT_EXPLOITABILITY_PERCENT,
    DEFAULT_MAX_ITERATIONS,
    MAX_ITERATIONS,
    PLAYER_NAMES,
    HoldemSolution,
    HoldemStrategy,
)
from kibitz_services.cli.common import JsonOption, create_progress_bar, enable_library_logging


def _solve_with_progress_bar(
    solver: kibitz.HoldemSolver, target: float, max_iterations: int
) -> HoldemSolution:
    with create_progress_bar() as progress:
        task = progress.add_task("Solving", total=1, note="")

        def update_progress(iteration_count: int, exploitability: float) -> None:
            # Exploitability falls roughly as 1 / iterations ** 1.4.
            estimated_fraction = (target / exploitability) ** 0.7 if exploitability > target else 1
            progress.update(
                task,
                completed=max(estimated_fraction, iteration_count / max_iterations),
                note=f"iteration {iteration_count:,}: {exploitability:.3g}% of the pot",
            )

        return solver.solve(target, max_iterations, update_progress)


def _encode_solution(solution: HoldemSolution, is_converged: bool) -> dict[str, Any]:
    return {
        "oopValue": solution.oop_value,
        "ipValue": solution.ip_value,
        "exploitabilityPercent": solution.exploitability_percent,
        "iterations": solution.iterations,
        "cpuSeconds": solution.cpu_seconds,
        "converged": is_converged,
    }


def _encode_strategy(strategy: HoldemStrategy) -> dict[str, Any]:
    rows = zip(strategy.hands, strategy.reaches.tolist(), strategy.probabilities.tolist(), strict=True)
    return {
        "player": PLAYER_NAMES[strategy.player],
        "actions": strategy.actions,
        "hands": {
            hand: {"reach": round(reach, 6), "probabilities": [round(value, 6) for value in probabilities]}
            for hand, reach, probabilities in rows
        },
    }


def solve_spot(
    spot_path: Annotated[Path, typer.Argument(metavar="SPOT.json", help="The board, ranges and bet sizes.")],
    exploitability: Annotated[
        float, typer.Option(metavar="PERCENT", min=0, max=100, help="Stop at this percentage of the pot.")
    ] = DEFAULT_EXPLOITABILITY_PERCENT,
    max_iterations: Annotated[
        int, typer.Option(min=1, max=MAX_ITERATIONS, help="Stop after this many iterations in any case.")
    ] = DEFAULT_MAX_ITERATIONS,
    node: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The decision to show, such as /x/b100/c/Ks.", show_default="the first"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Solve a heads-up Hold'em spot on the turn or the river, and print its value and strategy."""
    if math.isnan(exploitability):
        raise typer.BadParameter("must be a number", param_hint="--exploitability")
    enable_library_logging()
    solver = kibitz.HoldemSolver(kibitz.read_spot(spot_path))
    try:
        solver.get_strategy(node or "")  # rejects an invalid path before the time is spent
    except InvalidRequestError as error:
        raise typer.BadParameter(error.reason, param_hint="--node") from None
    solution = _solve_with_progress_bar(solver, exploitability, max_iterations)
    if not (is_converged := solution.exploitability_percent <= exploitability):
        typer.echo(f"Stopped at --max-iterations {max_iterations}, above {exploitability:g}%.", err=True)
    strategy = solver.get_strategy(node or "")
    if as_json:
        strategy_field = {} if node is None else {"strategy": _encode_strategy(strategy)}
        typer.echo(json.dumps(_encode_solution(solution, is_converged) | strategy_field))
        return
    # This imports numba, which would slow down `kibitz --help`.
    from kibitz_services.games.holdem.strategy_chart import print_strategy_chart

    print_strategy_chart(strategy, node or "")
    typer.echo(
        f"\nOOP {solution.oop_value:,.2f} chips, IP {solution.ip_value:,.2f}. "
        f"Exploitability {solution.exploitability_percent:.3g}% of the pot "
        f"after {solution.iterations:,} iterations ({solution.cpu_seconds:.2f} CPU seconds)."
    )
