"""Card features, invariant to suit permutation.

Each `write_*` function writes to `output` from `offset`, and returns the offset after its last feature.
"""

import numpy as np

from kibitz.arrays import Bytes
from kibitz.games.holdem.kernels.cards import (
    ACE,
    RANK_COUNT,
    TWOS_MASK,
    count_bits,
    find_highest_bit,
    find_longest_suit,
    find_lowest_bit,
    get_rank_mask,
)
from kibitz.games.holdem.kernels.hands import HAND_CLASS_SHIFT, rank_hand
from kibitz.games.holdem.kernels.strength import count_outs, get_preflop_percentile, is_suited
from kibitz.kernel import jit_only_kernel

FEATURE_SCALE = 64  # the byte value of 1.0, so a feature ranges from 0 to 4
BOARD_FEATURE_COUNT, HAND_FEATURE_COUNT, OWN_HAND_FEATURE_COUNT = 16, 14, 46


@jit_only_kernel
def write_feature(output: Bytes, offset: int, feature: float) -> int:
    output[offset] = int(min(max(feature * FEATURE_SCALE + 0.5, 0), 255))
    return offset + 1


@jit_only_kernel
def write_thermometer_code(output: Bytes, offset: int, value: float, step_count: int) -> int:
    """Write `value` as a thermometer code of `step_count` features."""
    for step in range(step_count):
        write_feature(output, offset + step, min(value - step, 1))
    return offset + step_count


@jit_only_kernel
def _count_straight_windows(ranks: int, min_rank_count: int) -> int:
    """Return how many of the ten straights contain at least `min_rank_count` of `ranks`."""
    ranks, window_count = ranks << 1 | ranks >> ACE, 0
    for low in range(10):
        window_count += count_bits(ranks >> low & 31) >= min_rank_count
    return window_count


@jit_only_kernel
def write_board_features(output: Bytes, offset: int, board: int, previous_board: int) -> int:
    """Write the texture of `board`, and how it changed from `previous_board`."""
    if not board:
        return offset + BOARD_FEATURE_COUNT
    ranks = get_rank_mask(board)
    suit = find_longest_suit(board)
    new_cards = board ^ previous_board if previous_board else 0
    offset = write_thermometer_code(output, offset, count_bits(board & suit) - 1, 3)
    offset = write_thermometer_code(output, offset, count_bits(board) - count_bits(ranks), 2)
    for feature in (
        np.float64(ranks >> ACE),
        find_highest_bit(ranks) / ACE,
        max(find_highest_bit(ranks ^ 1 << find_highest_bit(ranks)), 0) / ACE,
        find_lowest_bit(ranks) / ACE,
        count_bits(ranks >> 8) / 2,
        _count_straight_windows(ranks, 3) / 2,
        np.float64(_count_straight_windows(ranks, 4)),
        np.float64(get_rank_mask(new_cards) & get_rank_mask(previous_board) != 0),
        np.float64(get_rank_mask(new_cards) > get_rank_mask(previous_board)),
        np.float64(new_cards & suit != 0 and count_bits(board & suit) >= 3),
        (_count_straight_windows(ranks, 3) - _count_straight_windows(get_rank_mask(previous_board), 3)) / 2
        if new_cards
        else 0.0,
    ):
        offset = write_feature(output, offset, feature)
    return offset


@jit_only_kernel
def write_hand_features(
    output: Bytes, offset: int, hole: int, board: int, strength: tuple[float, float, float]
) -> int:
    """Write the strength and draws of `hole`. `strength` is the result of `compute_hand_strength`."""
    better_fraction, tied_fraction, better_in_range_fraction = strength
    flush_outs, straight_outs = count_outs(hole, board)
    ranks = get_rank_mask(hole)
    for feature in (
        2 * better_fraction,
        -np.log(better_fraction + 0.002) / 2,
        4 * tied_fraction,
        2 * better_in_range_fraction,
        -np.log(better_in_range_fraction + 0.01) / 2,
        flush_outs / 9,
        straight_outs / 6,
        2 * get_preflop_percentile(hole),
        find_highest_bit(ranks) / 8,
        find_lowest_bit(ranks) / 8,
        np.float64(count_bits(ranks) == 1),
        np.float64(is_suited(hole)),
        count_bits(ranks >> find_highest_bit(get_rank_mask(board)) + 1) / 2 if board else 0.0,
        np.float64((rank_hand(hole | board) >> HAND_CLASS_SHIFT) - (rank_hand(board) >> HAND_CLASS_SHIFT))
        / 2,
    ):
        offset = write_feature(output, offset, feature)
    return offset


@jit_only_kernel
def write_own_hand_features(output: Bytes, offset: int, hole: int, board: int, better_fraction: float) -> int:
    """Write the detailed features of the current seat's hand, which only the policy network reads."""
    cards, ranks = hole | board, get_rank_mask(hole)
    high, low = find_highest_bit(ranks), find_lowest_bit(ranks)
    offset = write_thermometer_code(output, offset, -np.log2(better_fraction + 0.002), 8)
    offset = write_thermometer_code(output, offset, 8 * better_fraction - 4, 3)
    offset = write_thermometer_code(output, offset, high - 4, 8)
    offset = write_thermometer_code(output, offset, low / 2, 6)
    offset = write_thermometer_code(output, offset, 5 - (high - low) if high > low else 0, 4)
    offset = write_feature(output, offset, high == ACE and low < 4)
    if not board:
        return offset + 16
    offset = write_thermometer_code(output, offset, rank_hand(cards) >> HAND_CLASS_SHIFT, 6)
    suit, board_suit, board_ranks = find_longest_suit(cards), find_longest_suit(board), get_rank_mask(board)
    paired_ranks = ranks & board_ranks if high > low else ranks
    for feature in (
        np.float64(count_bits(cards & suit) == 3 and hole & suit != 0 and count_bits(board) == 3),
        count_bits(hole & suit) / 2 if count_bits(cards & suit) >= 3 else 0.0,
        _get_flush_card_strength(hole, board, suit) if count_bits(cards & suit) >= 3 else 0.0,
        _get_flush_card_strength(hole, board, board_suit) if count_bits(board & board_suit) >= 3 else 0.0,
        (_count_straight_windows(ranks | board_ranks, 3) - _count_straight_windows(board_ranks, 3)) / 3,
        np.float64(_count_straight_windows(ranks | board_ranks, 4) - _count_straight_windows(board_ranks, 4))
        / 2,
        np.float64(count_bits(ranks & board_ranks)),
        2 / (1 + count_bits(board_ranks >> find_highest_bit(paired_ranks) + 1)) if paired_ranks else 0.0,
        (find_highest_bit(ranks & ~board_ranks) + 1) / RANK_COUNT,
        count_bits(cards & TWOS_MASK << find_highest_bit(board_ranks) & hole) * 1.0,
    ):
        offset = write_feature(output, offset, feature)
    return offset


@jit_only_kernel
def _get_flush_card_strength(hole: int, board: int, suit: int) -> float:
    """Return 2 if `hole` has the best card of `suit` off the board, less for lower cards, or 0 for none."""
    if not hole & suit:
        return 0.0
    return 2 / (1 + count_bits((suit & ~board) >> find_highest_bit(hole & suit) + 1))
