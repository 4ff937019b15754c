"""Shuffles and deals new games."""

import numpy as np

from kibitz.arrays import Bools, Ints
from kibitz.games.contract import States
from kibitz.games.doudizhu.kernels.bidding import assign_landlord, start_bidding
from kibitz.games.doudizhu.kernels.cards import DECK, RANK_COUNT, make_card
from kibitz.games.doudizhu.kernels.layout import (
    BOTTOM,
    DEALT_HAND_SIZE,
    HAND,
    MAX_MULTIPLIER,
    NO_SHUFFLE,
    ROW_WIDTH,
    RULE_FLAGS,
    SEAT_COUNT,
)
from kibitz.kernel import kernel

_COPIES_PER_RANK = DECK >> 4 * np.arange(RANK_COUNT) & 15  # unpacks the four-bit count of each rank in DECK
_DECK_RANKS = np.repeat(np.arange(RANK_COUNT), _COPIES_PER_RANK)  # the rank of each of the 54 cards
SHUFFLED_FRACTION_RANGE = (0.05, 0.4)  # of the cards in a deck, under the NO_SHUFFLE rule


def _make_no_shuffle_decks(count: int, rng: np.random.Generator) -> Ints:
    """Return decks in which the cards of each rank are adjacent, except for a randomly shuffled fraction."""
    shape = (count, len(_DECK_RANKS))
    is_shuffled = rng.random(shape) < rng.uniform(*SHUFFLED_FRACTION_RANGE, (count, 1))
    sort_keys = np.where(is_shuffled, rng.random(shape), rng.random((count, RANK_COUNT))[:, _DECK_RANKS])
    decks: Ints = _DECK_RANKS[sort_keys.argsort(axis=1)]
    return decks


@kernel
def _deal_decks(decks: Ints, first_seats: Ints, with_bidding: Bools, states: Ints) -> None:
    for index in range(len(states)):
        row = states[index]
        for card_index, rank in enumerate(decks[index]):
            column = (
                HAND + card_index // DEALT_HAND_SIZE if card_index < SEAT_COUNT * DEALT_HAND_SIZE else BOTTOM
            )
            row[column] += make_card(rank)
        if with_bidding[index]:
            start_bidding(row, first_seats[index])
        else:
            assign_landlord(row, first_seats[index], 1)


def deal_states(
    count: int,
    rng: np.random.Generator,
    with_bidding: Bools | bool,
    rule_flags: Ints | int = 0,
    max_multiplier: Ints | int = 0,
) -> States:
    """Return `count` initial states. Without bidding, a random seat is the landlord at a stake of 1.

    `with_bidding`, `rule_flags` and `max_multiplier` are scalars, or arrays with one element per state.
    """
    states = np.zeros((count, ROW_WIDTH), np.int64)
    states[:, RULE_FLAGS], states[:, MAX_MULTIPLIER] = rule_flags, max_multiplier
    decks = rng.permuted(np.tile(_DECK_RANKS, (count, 1)), axis=1)
    if (is_no_shuffle := states[:, RULE_FLAGS] & NO_SHUFFLE != 0).any():
        decks[is_no_shuffle] = _make_no_shuffle_decks(int(is_no_shuffle.sum()), rng)
    _deal_decks(decks, rng.integers(SEAT_COUNT, size=count), np.full(count, with_bidding), states)
    return States(states)
