"""The baselines' action spaces: 309 main actions and 28 kickers, or 27,472 complete moves.

A move's main action is its kind and its body. The kickers are 15 singles followed by 13 pairs.
"""

import functools

import numpy as np

from kibitz.arrays import Bytes, Ints
from kibitz.games.doudizhu.kernels.cards import (
    BLACK_JOKER,
    DECK,
    JOKERS,
    MAX_HAND_SIZE,
    MAX_RUN_LENGTH,
    RANK_COUNT,
    count_rank,
    make_card,
    make_run,
)
from kibitz.games.doudizhu.kernels.moves import (
    CARDS_PER_BODY_RANK,
    CARDS_PER_KICKER,
    KICKERS_PER_BODY_RANK,
    MOVE_KIND_PROPERTIES,
    PASS,
    ROCKET,
    SOLO,
    get_body_length,
    get_cards,
    get_kind,
    get_rank,
    make_move,
    write_plays,
)
from kibitz.kernel import jit_only_kernel, kernel

KICKER_ACTION_COUNT, ACTION_COUNT = 2 * RANK_COUNT - 2, 27_472


def _list_main_actions() -> list[tuple[int, int, int]]:
    actions = [(PASS, 0, 0), (ROCKET, 1, BLACK_JOKER)]
    for kind in range(SOLO, ROCKET):
        copies, min_length, kickers_per_rank, kicker_copies = MOVE_KIND_PROPERTIES[kind].tolist()
        cards_per_rank = copies + kickers_per_rank * kicker_copies
        max_length = 1 if min_length == 1 else min(MAX_RUN_LENGTH, MAX_HAND_SIZE // cards_per_rank)
        for length in range(min_length, max_length + 1):
            start_count = (
                RANK_COUNT if kind == SOLO else BLACK_JOKER if length == 1 else MAX_RUN_LENGTH + 1 - length
            )
            actions += [(kind, length, rank) for rank in range(start_count)]
    return actions


MAIN_ACTIONS = np.array(_list_main_actions())
"""Shape (309, 3): the kind, body length and lowest rank of each main action."""
_MAIN_ACTION_INDICES = np.zeros((ROCKET + 1, MAX_RUN_LENGTH + 1, RANK_COUNT), np.int64)
_MAIN_ACTION_INDICES[tuple(MAIN_ACTIONS.T)] = np.arange(len(MAIN_ACTIONS))


@kernel
def get_body_ranks(move: int) -> int:
    """Return the rank set of the body of a play, or 0 for a pass."""
    if move == PASS:
        return 0
    return JOKERS if get_kind(move) == ROCKET else make_run(get_rank(move), get_body_length(move))


@jit_only_kernel
def get_kicker_cards(move: int) -> int:
    kind = get_kind(move)
    return (
        int(get_cards(move) - MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK] * get_body_ranks(move))
        if MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK]
        else 0
    )


@kernel
def split_mains_and_kickers(moves: Ints) -> tuple[Ints, Bytes]:
    """Return each move's index in MAIN_ACTIONS, and its kicker counts: (moves, KICKER_ACTION_COUNT)."""
    main_indices = np.zeros(len(moves), np.int64)
    kicker_counts = np.zeros((len(moves), KICKER_ACTION_COUNT), np.uint8)
    for index, move in enumerate(moves):
        cards, copies = get_kicker_cards(move), MOVE_KIND_PROPERTIES[get_kind(move), CARDS_PER_KICKER]
        if move != PASS:
            main_indices[index] = _MAIN_ACTION_INDICES[get_kind(move), get_body_length(move), get_rank(move)]
        if cards:
            for rank in range(RANK_COUNT - 2 * (copies - 1)):  # jokers cannot form a pair
                kicker_counts[index, (copies - 1) * RANK_COUNT + rank] = count_rank(cards, rank) // copies
    return main_indices, kicker_counts


@functools.cache
def get_all_moves() -> Ints:
    """Return the ACTION_COUNT moves of the standard rules, sorted by their integer encoding."""
    moves, end = np.empty(ACTION_COUNT, np.int64), 2
    moves[:end] = PASS, make_move(ROCKET, BLACK_JOKER, JOKERS)
    for kind, length, rank in MAIN_ACTIONS[end:].tolist():
        end = write_plays(DECK, kind, length, make_card(rank), 0, moves, end)
    return np.sort(moves)


def get_action_indices(moves: Ints) -> Ints:
    """Return each move's index in `get_all_moves()`. A non-standard move maps to an adjacent standard one."""
    return np.searchsorted(get_all_moves(), moves).clip(max=ACTION_COUNT - 1)
