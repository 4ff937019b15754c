"""Player statistics (VPIP, PFR and postflop actions): counted from hands, and packed for the networks."""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.holdem.kernels.rules import (
    ACTION_HISTORY,
    CALL_COUNT_SHIFT,
    CHECKED_BIT,
    FLOP,
    FOLDED_BIT,
    MAX_SEATS,
    RAISE_COUNT_SHIFT,
    RIVER,
    SEAT_COUNT,
)
from kibitz.kernel import kernel

HANDS, VPIP, PFR, FOLDS, CHECKS, CALLS, RAISES = range(7)  # in the order of `PlayerStats`
COUNTER_COUNT, STAT_COUNT = 7, 6  # the counters above, and the frequencies that `pack_stats` derives
PRIOR_HAND_COUNT, PRIOR_ACTION_COUNT = 20, 10  # pseudo-counts that shrink small samples towards zero


@kernel
def count_actions(states: Ints) -> Ints:
    """Return the counters of each finished hand, with shape (states, MAX_SEATS, COUNTER_COUNT)."""
    counts = np.zeros((len(states), MAX_SEATS, COUNTER_COUNT), np.int64)
    for index in range(len(states)):
        row = states[index]
        for seat in range(row[SEAT_COUNT]):
            history, seat_counts = row[ACTION_HISTORY + seat], counts[index, seat]
            seat_counts[HANDS] = history != 0  # a hand in which the seat never acted does not count
            seat_counts[PFR] = history >> RAISE_COUNT_SHIFT & 7 > 0
            seat_counts[VPIP] = seat_counts[PFR] or history >> CALL_COUNT_SHIFT & 7 > 0
            for street in range(FLOP, RIVER + 1):
                street_actions = history >> 16 * street
                seat_counts[FOLDS] += street_actions & FOLDED_BIT > 0
                seat_counts[CHECKS] += street_actions & CHECKED_BIT > 0
                seat_counts[CALLS] += street_actions >> CALL_COUNT_SHIFT & 7
                seat_counts[RAISES] += street_actions >> RAISE_COUNT_SHIFT & 7
    return counts


@kernel
def pack_stats(counts: Ints) -> Ints:
    """Pack each row of `counts` into one integer, with a byte for each of the STAT_COUNT frequencies.

    A small sample gives small values, and an empty one gives 0.
    """
    packed = np.zeros(len(counts), np.int64)
    for index, player_counts in enumerate(counts):
        hands = player_counts[HANDS] + PRIOR_HAND_COUNT
        faced_bet_count = player_counts[FOLDS] + player_counts[CALLS] + PRIOR_ACTION_COUNT
        actions = faced_bet_count + player_counts[CHECKS] + player_counts[RAISES]
        stats = (
            player_counts[HANDS] / hands,
            player_counts[VPIP] / hands,
            player_counts[PFR] / hands,
            player_counts[RAISES] / actions,
            player_counts[FOLDS] / faced_bet_count,
            player_counts[CALLS] / faced_bet_count,
        )
        for stat_index, stat in enumerate(stats):
            packed[index] |= int(255 * stat) << 8 * stat_index
    return packed
