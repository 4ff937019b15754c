"""Compiles the kernels in child processes, because a process never releases the compiler's memory."""

import asyncio
import contextlib
import inspect
import logging
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import numpy as np

from kibitz.adapters.onnx_runtime import load_model
from kibitz.advisor.routing import warm_up_game
from kibitz.agents.registry import create_agent
from kibitz.agents.types import AgentContext
from kibitz.api.local import Advisor
from kibitz.games.contract import Game
from kibitz.games.registry import GAMES
from kibitz.kernel import get_cache_directory
from kibitz.levels import Level
from kibitz.search.evaluator import HeuristicEvaluator
from kibitz.search.inference import run_coroutines
from kibitz.settings import PlaySettings

RULES_ONLY_OPTION = "--rules-only"

log = logging.getLogger(__name__)


def _get_marker_path(game_name: str, module_name: str) -> Path:
    """Return the file that records a compilation. It is a hint: an uncached kernel still compiles on use."""
    source_directory = Path(inspect.getfile(type(GAMES[game_name]))).parent
    if (source_directory / "kernels").is_dir():
        source_directory /= "kernels"
    return Path(get_cache_directory(source_directory), "compiled", game_name, module_name)


async def _run_module(*arguments: str) -> str:
    """Run `python -m` with `arguments`. Returns the end of its error output if it fails, or else ''."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", *arguments),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, error_output = await process.communicate()
    except asyncio.CancelledError:
        process.kill()
        await process.wait()
        raise
    if not process.returncode:
        return ""
    return error_output.decode(errors="replace")[-1000:] or f"exit status {process.returncode}"


async def _compile_game(game_name: str, module_name: str, permits: asyncio.Semaphore) -> str:
    """Run `python -m module_name game_name`, unless it has succeeded before. Returns its error, or ''."""
    marker_path = _get_marker_path(game_name, module_name)
    if marker_path.exists():
        return ""
    async with permits:
        log.info("compiling the kernels of %s; later starts load them from the cache", game_name)
        error = await _run_module(module_name, game_name)
    if error:
        return f"the kernels of {game_name} did not compile: {error}"
    marker_path.parent.mkdir(parents=True, exist_ok=True)
    marker_path.touch()
    return ""


async def _assist_compilation(game_name: str, permits: asyncio.Semaphore) -> None:
    """Compile a game's rules while its own process compiles its networks, and then finds these cached."""
    if not _get_marker_path(game_name, __name__).exists() and not permits.locked():
        async with permits:
            await _run_module(__name__, game_name, RULES_ONLY_OPTION)


@contextlib.asynccontextmanager
async def start_compiling(module_name: str = __name__) -> AsyncIterator[dict[str, asyncio.Task[str]]]:
    """Compile the games in the registry's order, one process per core, until the context exits.

    The first game gets two cores, so that a server answers it sooner.
    Yields a task for each game's name, whose result is an error message or ''.
    """
    permits = asyncio.Semaphore(os.process_cpu_count() or 1)
    tasks: dict[str, asyncio.Task[str]] = {}
    assisting_tasks: list[asyncio.Task[None]] = []
    for name in GAMES:
        tasks[name] = asyncio.create_task(_compile_game(name, module_name, permits))
        if len(tasks) == 1 and module_name == __name__:
            assisting_tasks.append(asyncio.create_task(_assist_compilation(name, permits)))
    try:
        yield tasks
    finally:
        all_tasks: list[asyncio.Task[Any]] = [*tasks.values(), *assisting_tasks]
        for task in all_tasks:
            task.cancel()
        await asyncio.wait(all_tasks)


async def compile_all_games(module_name: str = __name__) -> list[str]:
    """Compile every game, and return the error message of each that failed."""
    async with start_compiling(module_name) as tasks:
        return list(filter(None, await asyncio.gather(*tasks.values())))


def _compile_rules(game: Game) -> None:
    """Compile the kernels that need no network."""
    warm_up_game(game)
    agent = create_agent(game.name, HeuristicEvaluator(game), PlaySettings())
    for level in (Level.NOVICE, Level.STRONG):
        context = AgentContext(game.parse_view(game.example_views[-1]).view, level)
        list(run_coroutines([agent(context)]))


def _compile_all_kernels(game: Game) -> None:
    """Compile the networks' kernels first, in case another process is running `_compile_rules`."""
    model = load_model(game)
    model.run_smoke_test(game.create_initial_states(1, np.random.default_rng(0)))
    Advisor({game.name: model}, games=[game.name])


if __name__ == "__main__":
    (_compile_rules if RULES_ONLY_OPTION in sys.argv else _compile_all_kernels)(GAMES[sys.argv[1]])
