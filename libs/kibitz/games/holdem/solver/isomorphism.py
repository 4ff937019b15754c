"""Suit isomorphism: river cards that differ only by a symmetry of the board and both ranges."""

import itertools
from typing import NamedTuple

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.holdem.kernels.cards import CARDS
from kibitz.games.holdem.solver.ranges import HAND_CARDS
from kibitz.games.holdem.solver.validation import ParsedSpot


class Symmetry(NamedTuple):
    """A permutation of the suits, as the image of each card index and of each hand index."""

    cards: Ints
    hands: Ints


def _list_suit_permutations() -> list[Symmetry]:
    """The identity comes first."""
    hand_indices = np.zeros((len(CARDS), len(CARDS)), np.int64)
    hand_indices[*HAND_CARDS.T] = np.arange(len(HAND_CARDS))
    hand_indices += hand_indices.T
    ranks, suits = np.divmod(np.arange(len(CARDS)), 4)
    card_images = (4 * ranks + np.array(order)[suits] for order in itertools.permutations(range(4)))
    return [Symmetry(cards, hand_indices[*cards[HAND_CARDS].T]) for cards in card_images]


_IDENTITY, *_PERMUTATIONS = _list_suit_permutations()


def find_symmetries(spot: ParsedSpot) -> list[Symmetry]:
    """Return the suit permutations that preserve a turn spot. A river spot needs only the identity."""
    if not spot.is_turn:
        return [_IDENTITY]
    board_cards = np.flatnonzero(CARDS & spot.board)
    return [_IDENTITY] + [
        symmetry
        for symmetry in _PERMUTATIONS
        if CARDS[symmetry.cards[board_cards]].sum() == spot.board
        and np.array_equal(spot.weights[:, symmetry.hands], spot.weights)
    ]


def map_river_cards(spot: ParsedSpot, symmetries: list[Symmetry]) -> dict[int, tuple[int, Symmetry]]:
    """Return, by each river card's mask, its lowest isomorphic card's mask and the symmetry that gives it.

    A river spot has the one empty mask.
    """
    if not spot.is_turn:
        return {0: (0, symmetries[0])}
    images = np.array([symmetry.cards for symmetry in symmetries])
    return {
        card: (image, symmetries[index])
        for card, image, index in zip(
            CARDS.tolist(), CARDS[images.min(axis=0)].tolist(), images.argmin(axis=0).tolist(), strict=True
        )
        if not card & spot.board
    }
