"""Hand strength, outs and equity."""

import numpy as np

from kibitz.arrays import Floats
from kibitz.games.holdem.kernels.cards import (
    DECK_MASK,
    HOLE_COMBOS,
    RANK_COUNT,
    TWOS_MASK,
    count_bits,
    draw_cards,
    find_highest_bit,
    find_longest_suit,
    find_lowest_bit,
    get_rank_mask,
)
from kibitz.games.holdem.kernels.hands import FLUSH, HAND_CLASS_SHIFT, STRAIGHT, find_straights, rank_hand
from kibitz.kernel import jit_only_kernel, kernel

SAMPLED_BOARD_COUNT = 64
STRONG_RANGE_FRACTION = 0.3  # the fraction of starting hands that form the strong range


def _compute_preflop_percentiles() -> Floats:
    """Return the fraction of better starting hands, at [high, low] if suited and otherwise at [low, high]."""
    first, second = np.indices((RANK_COUNT, RANK_COUNT))
    high, low = np.maximum(first, second), np.minimum(first, second)
    # Roughly the percentage of showdowns won against a random hand.
    unpaired_scores = 29.5 + 2 * high + 0.9 * low + 3.3 * (first > second) + np.maximum(4 - high + low, 0) / 2
    scores = np.where(first == second, 53 + 2.7 * high, unpaired_scores)
    combo_counts = np.select([first == second, first > second], [6, 4], 12)
    better_counts = (combo_counts * (scores > scores[..., None, None])).sum(axis=(2, 3))
    percentiles: Floats = better_counts / combo_counts.sum()
    return percentiles.astype(np.float32)


PREFLOP_PERCENTILES = _compute_preflop_percentiles()


@jit_only_kernel
def is_suited(hole: int) -> bool:
    return find_highest_bit(hole) >> 4 == find_lowest_bit(hole) >> 4


@kernel
def get_preflop_percentile(hole: int) -> float:
    """Return the fraction of starting hands that are better than `hole`."""
    high, low = find_highest_bit(get_rank_mask(hole)), find_lowest_bit(get_rank_mask(hole))
    percentile: float = PREFLOP_PERCENTILES[high, low] if is_suited(hole) else PREFLOP_PERCENTILES[low, high]
    return percentile


@kernel
def compute_hand_strength(hole: int, board: int) -> tuple[float, float, float]:
    """Return three fractions of opponent hands: ahead of `hole`, tied, and ahead within the strong range."""
    if not board:
        percentile = get_preflop_percentile(hole)
        return percentile, 0.0, min(percentile / STRONG_RANGE_FRACTION, 1.0)
    own_rank, unseen_cards = rank_hand(hole | board), DECK_MASK ^ hole ^ board
    flush_suit = find_longest_suit(board) if count_bits(board & find_longest_suit(board)) >= 3 else 0
    better_count = tied_count = strong_range_count = better_in_range_count = 0
    # Cards of one rank are equivalent unless they can make a flush, so one represents each class.
    for first_card_class in range(2 * RANK_COUNT if flush_suit else RANK_COUNT):
        first_suits = flush_suit if first_card_class >= RANK_COUNT else ~flush_suit
        first_cards = unseen_cards & first_suits & TWOS_MASK << first_card_class % RANK_COUNT
        card = first_cards & -first_cards
        for second_card_class in range(first_card_class + 1 if card else 0):
            second_suits = flush_suit if second_card_class >= RANK_COUNT else ~flush_suit
            second_cards = unseen_cards & ~card & second_suits & TWOS_MASK << second_card_class % RANK_COUNT
            if second_cards:
                is_same_class = first_card_class == second_card_class
                combo_count = count_bits(first_cards) * count_bits(second_cards) >> is_same_class
                opponent_rank = rank_hand(board | card | second_cards & -second_cards)
                is_strong = (
                    PREFLOP_PERCENTILES[first_card_class % RANK_COUNT, second_card_class % RANK_COUNT]
                    < STRONG_RANGE_FRACTION
                )
                better_count += combo_count * (opponent_rank > own_rank)
                tied_count += combo_count * (opponent_rank == own_rank)
                strong_range_count += combo_count * is_strong
                better_in_range_count += combo_count * is_strong * (opponent_rank > own_rank)
    hand_count = count_bits(unseen_cards) * (count_bits(unseen_cards) - 1) / 2
    return better_count / hand_count, tied_count / hand_count, better_in_range_count / strong_range_count


@kernel
def count_outs(hole: int, board: int) -> tuple[int, int]:
    """Return the number of flush outs, and of other outs to a straight that uses `hole`."""
    cards = hole | board
    if not 3 <= count_bits(board) < 5 or rank_hand(cards) >> HAND_CLASS_SHIFT >= FLUSH:
        return 0, 0
    suit = find_longest_suit(cards)
    flush_outs = suit & ~cards if count_bits(cards & suit) == 4 and hole & suit else 0
    straight_outs = 0
    if rank_hand(cards) >> HAND_CLASS_SHIFT < STRAIGHT:
        for rank in range(RANK_COUNT):
            own_straight = find_highest_bit(find_straights(get_rank_mask(cards) | 1 << rank))
            if own_straight > find_highest_bit(find_straights(get_rank_mask(board) | 1 << rank)):
                straight_outs |= TWOS_MASK << rank
    return count_bits(flush_outs), count_bits(straight_outs & ~flush_outs)


@kernel
def compute_equities(hole: int, board: int, seed: int) -> Floats:
    """Return the equity of `hole` against each of HOLE_COMBOS: exact from the turn, and sampled before it."""
    half_pots_won = np.zeros(len(HOLE_COMBOS), np.float32)
    half_pots_played = np.full(len(HOLE_COMBOS), 1e-9, np.float32)
    deck, missing_card_count = DECK_MASK ^ hole ^ board, 5 - count_bits(board)
    for _ in range(
        SAMPLED_BOARD_COUNT if missing_card_count > 1 else count_bits(deck) if missing_card_count else 1
    ):
        cards, seed = draw_cards(missing_card_count, deck, seed)
        deck ^= cards if missing_card_count == 1 else 0
        own_rank = rank_hand(hole | board | cards)
        for index, opponent_hole in enumerate(HOLE_COMBOS):
            if not opponent_hole & (hole | board | cards):
                opponent_rank = rank_hand(opponent_hole | board | cards)
                half_pots_won[index] += (own_rank > opponent_rank) + (own_rank >= opponent_rank)
                half_pots_played[index] += 2
    return half_pots_won / half_pots_played


@jit_only_kernel
def estimate_equity(hole: int, board: int) -> float:
    """Return the approximate equity of `hole` against one random hand."""
    better_fraction, tied_fraction, _ = compute_hand_strength(hole, board)
    if not board:
        return 0.33 + 0.3 * (1 - better_fraction) + 0.22 * (1 - better_fraction) ** 30
    flush_outs, straight_outs = count_outs(hole, board)
    missing_card_count = 5 - count_bits(board)
    current_equity = 1 - better_fraction - tied_fraction / 2
    # Any hand can still make a pair (the 4 extra outs), and any lead can still be lost.
    return (
        current_equity * (1 - 0.04 * missing_card_count)
        + (1 - current_equity) * (flush_outs + straight_outs + 4) * missing_card_count / 50
    )
