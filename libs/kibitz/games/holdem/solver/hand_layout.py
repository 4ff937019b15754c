"""Converts two ranges and a board to the kernels' `HandLayout`."""

from collections import Counter

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.holdem.kernels.cards import HOLE_COMBOS
from kibitz.games.holdem.kernels.hands import rank_hands
from kibitz.games.holdem.solver.isomorphism import find_symmetries, map_river_cards
from kibitz.games.holdem.solver.kernels.layout import CARD_COUNT, HAND_DTYPE, SENTINEL_RANK, HandLayout
from kibitz.games.holdem.solver.kernels.vectors import LANE_COUNT, round_up_to_lanes
from kibitz.games.holdem.solver.ranges import HAND_CARDS
from kibitz.games.holdem.solver.spot import IP, OOP
from kibitz.games.holdem.solver.validation import ParsedSpot

_RIVER_OUTCOME_COUNT = CARD_COUNT - 4 - 2 * 2  # the turn's board and both players' hands are known
# Neighbors in this order share no card, so their updates of the cards' sums do not wait for each other.
_HAND_ORDER = np.argsort(HAND_CARDS.sum(axis=1) % CARD_COUNT, kind="stable")


class HandLayoutBuilder:
    """Assigns each hand of a range its column, and each river card its board."""

    def __init__(self, spot: ParsedSpot) -> None:
        self._spot, self._symmetries = spot, find_symmetries(spot)
        self.hand_indices: list[Ints] = [_HAND_ORDER[weights[_HAND_ORDER] > 0] for weights in spot.weights]
        """[player, column]: indices in HOLE_COMBOS."""
        self.hand_counts = list(map(len, self.hand_indices))
        self.row_length = round_up_to_lanes(max(self.hand_counts))
        self.columns = np.full((2, len(HOLE_COMBOS)), self.row_length)
        """[player, hand]: the inverse of `hand_indices`, or `row_length` for a hand outside the range."""
        for player, indices in enumerate(self.hand_indices):
            self.columns[player, indices] = np.arange(len(indices))
        self._river_cards = map_river_cards(spot, self._symmetries)
        self._multiplicities = Counter(image for image, _ in self._river_cards.values())
        self.board_count = len(self._multiplicities)

    def find_board(self, river_card: int, player: int, hands: Ints) -> tuple[int, Ints]:
        """Return the index of the board that represents `river_card`, and the columns of `hands` on it."""
        image, symmetry = self._river_cards[river_card]
        return list(self._multiplicities).index(image), self.columns[player, symmetry.hands[hands]]

    def build_layout(self) -> HandLayout:
        length, river_cards = self.row_length, np.array(list(self._multiplicities))[:, None]
        outcome_count = _RIVER_OUTCOME_COUNT if self._spot.is_turn else 1
        layout = HandLayout(
            hand_counts=np.array(self.hand_counts),
            weights=np.zeros((2, length), np.float32),
            sorted_hands=np.zeros((self.board_count, 2, length + 1), HAND_DTYPE),
            is_live=np.zeros((self.board_count, 2, length), np.float32),
            board_probabilities=np.array(
                [count / outcome_count for count in self._multiplicities.values()], np.float32
            ),
            orbits=np.tile(np.arange(length), (2, 1)),
            orbit_sizes=np.ones((2, length), np.float32),
        )
        layout.sorted_hands["rank"] = SENTINEL_RANK
        for player in (OOP, IP):
            hands, count = self.hand_indices[player], self.hand_counts[player]
            layout.weights[player, :count] = self._spot.weights[player, hands]
            layout.is_live[:, player, :count] = HOLE_COMBOS[hands] & river_cards == 0
            card_masks = HOLE_COMBOS[hands] | river_cards | self._spot.board
            ranks = rank_hands(card_masks.ravel()).reshape(card_masks.shape)
            order, sorted_hands = ranks.argsort(kind="stable"), layout.sorted_hands[:, player, :count]
            sorted_hands["rank"], sorted_hands["offset"] = np.sort(ranks), order * LANE_COUNT
            sorted_hands["same_hand"] = self.columns[1 - player, hands][order] * LANE_COUNT
            sorted_hands["low_card"] = HAND_CARDS[hands, 0][order] * LANE_COUNT
            sorted_hands["high_card"] = HAND_CARDS[hands, 1][order] * LANE_COUNT
            orbits = self.columns[player, [symmetry.hands[hands] for symmetry in self._symmetries]].min(
                axis=0
            )
            layout.orbits[player, :count] = orbits
            layout.orbit_sizes[player, :count] = np.bincount(orbits)[orbits]
        return layout
