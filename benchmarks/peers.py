"""Kibitz compared with OpenSpiel and DouZero, on one core."""

import random
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pyspiel
import torch
from douzero.env.game import GameEnv
from douzero.evaluation.deep_agent import DeepAgent

from callers import ClientAdapter, create_grpc_stub_adapter, create_http_adapter
from kibitz import Advisor, Level, Request
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.cards import RANKS
from kibitz.games.doudizhu.kernels.layout import FINISHED, PHASE
from kibitz.games.doudizhu.kernels.moves import MAX_LEGAL_MOVES
from kibitz.games.doudizhu.kernels.rules import apply_move, write_legal_moves
from timing import (
    Turn,
    get_unforced_views,
    pin_to_one_core,
    play_doudizhu_games,
    print_comparisons,
    run_server,
    time_calls,
    time_random_games,
)

GAME_COUNT, TABLE_COUNT, BATCH_SIZE = 100, 1024, 256
DOUZERO_STRIDE = 4  # it decides every fourth position, which keeps a round short
DOUZERO_SEATS = ("landlord", "landlord_down", "landlord_up")
DOUZERO_CARDS = dict(zip(RANKS, [*range(3, 15), 17, 20, 30], strict=True))


@numba.njit
def _play_random_games(states: np.ndarray, seed: int) -> None:
    np.random.seed(seed)
    moves = np.empty(MAX_LEGAL_MOVES, np.int64)
    for row in states:
        while row[PHASE] != FINISHED:
            count = write_legal_moves(row, moves, 0)
            apply_move(row, moves[int(np.random.random() * count)])


def time_kibitz_compiled_games(rng: np.random.Generator) -> float:
    """Return the seconds per game, with the loop compiled too."""
    started_at = time.perf_counter()
    for _ in range(20):
        states = DOUDIZHU.create_initial_states(TABLE_COUNT, rng, full_game=True)
        _play_random_games(states, int(rng.integers(2**31)))
        DOUDIZHU.compute_returns(states, DOUDIZHU.get_outcomes(states))
    return (time.perf_counter() - started_at) / (20 * TABLE_COUNT)


def time_openspiel_python_games(seed: int, count: int = 1000) -> float:
    """Return the seconds per game, through its Python API."""
    game, choose = pyspiel.load_game("dou_dizhu"), random.Random(seed).choice

    def play(_: int) -> None:
        state = game.new_initial_state()
        while not state.is_terminal():
            state.apply_action(choose(state.legal_actions()))
        state.returns()

    return time_calls(play, range(count)).mean()


def time_openspiel_compiled_games(seed: int, count: int = 2000) -> float:
    """Return the seconds per game, with the loop in C++."""
    game, bots = pyspiel.load_game("dou_dizhu"), [pyspiel.make_uniform_random_bot(n, seed) for n in range(3)]
    deals = range(seed, seed + count)
    return time_calls(lambda deal: pyspiel.evaluate_bots(game.new_initial_state(), bots, deal), deals).mean()


def _encode_douzero_cards(text: str) -> list[int]:
    return [] if text == "pass" else [DOUZERO_CARDS[letter] for letter in text]


def build_douzero_infosets(turns: list[Turn]) -> list[Any]:
    """Return the positions of `get_unforced_views`, as DouZero's environment encodes them."""
    infosets, remaining_turns = [], iter(turns)

    class ReplayAgent:
        def act(self, infoset: Any) -> list[int]:
            turn = next(remaining_turns)
            if not turn.is_forced:
                infosets.append(infoset)
            return _encode_douzero_cards(turn.move)

    view, hands = turns[0].view, turns[0].hands
    table = GameEnv(dict.fromkeys(DOUZERO_SEATS, ReplayAgent()))
    deal = {
        name: _encode_douzero_cards(hands[(view.seat + offset) % 3])
        for offset, name in enumerate(DOUZERO_SEATS)
    }
    table.card_play_init(deal | {"three_landlord_cards": _encode_douzero_cards(view.bottom)})
    while not table.game_over:
        table.step()
    return infosets


def create_douzero_agent() -> Callable[[Any], object]:
    """Return DouZero's agent with untrained weights, which cost as much to run as trained ones."""
    torch.set_num_threads(1)
    with tempfile.NamedTemporaryFile() as empty_checkpoint:
        torch.save({}, empty_checkpoint.name)
        agents = {name: DeepAgent(name, empty_checkpoint.name) for name in DOUZERO_SEATS}
    return torch.inference_mode()(lambda infoset: agents[infoset.player_position].act(infoset))


def _create_batch_timer(adapter: ClientAdapter, views: list[Any]) -> Callable[[], float]:
    requests = [Request(view, level=Level.STRONG, budget_ms=1000) for view in views]
    calls = [
        adapter.prepare(requests[start : start + BATCH_SIZE]) for start in range(0, len(views), BATCH_SIZE)
    ]
    return lambda: time_calls(adapter.send, calls).sum() / len(views)


def print_report(seed: int) -> None:
    games, rng = play_doudizhu_games(GAME_COUNT, seed), np.random.default_rng(seed)
    views, infosets = (
        get_unforced_views(games),
        [infoset for turns in games for infoset in build_douzero_infosets(turns)][::DOUZERO_STRIDE],
    )
    advisor, douzero = Advisor(), create_douzero_agent()
    comparisons = {
        "A random game, looping in Python": (
            "OpenSpiel",
            lambda: time_random_games(
                DOUDIZHU, lambda: DOUDIZHU.create_initial_states(TABLE_COUNT, rng, full_game=True), rng
            ),
            lambda: time_openspiel_python_games(seed),
        ),
        "A random game, in a compiled loop": (
            "OpenSpiel",
            lambda: time_kibitz_compiled_games(rng),
            lambda: time_openspiel_compiled_games(seed),
        ),
        "A LEVEL_STRONG decision": (
            "DouZero",
            lambda: time_calls(lambda view: advisor.decide(Request(view, level=Level.STRONG)), views).mean(),
            lambda: time_calls(douzero, infosets).mean(),
        ),
    }
    with pin_to_one_core(), run_server() as server:
        for name, adapter in (
            ("gRPC", create_grpc_stub_adapter(server.grpc)),
            ("HTTP", create_http_adapter(server.http)),
        ):
            comparisons[f"The same in batches over {name}"] = (
                "DouZero",
                _create_batch_timer(adapter, views),
                lambda: time_calls(douzero, infosets).mean(),
            )
        print_comparisons(f"DouDizhu on one core, with {len(views):,} positions", comparisons)
