"""Card sets and rank sets, each packed in one integer.

A card set is 15 four-bit counts, with the threes in the lowest bits. Sets add and subtract as integers.
A rank set is a card set whose counts are 0 or 1.
"""

import numpy as np

from kibitz.kernel import jit_only_kernel, kernel

RANKS = "3456789TJQKA2BR"
RANK_COUNT = len(RANKS)
ACE, TWO, BLACK_JOKER, RED_JOKER = 11, 12, 13, 14
MAX_RUN_LENGTH = 12
MAX_HAND_SIZE = 20

ALL_RANKS = 0x111_1111_1111_1111
RUN_RANKS = 0x000_1111_1111_1111  # runs stop at the ace
JOKERS = 0x110_0000_0000_0000
DECK = 0x114_4444_4444_4444
GUARD_BITS = 8 * ALL_RANKS  # no count reaches 8, so the top bit of each count can absorb a borrow


@kernel
def make_card(rank: int) -> int:
    """Return the card set that holds one card of `rank`."""
    return 1 << 4 * rank


@kernel
def count_rank(cards: int, rank: int) -> int:
    """Return the number of cards of `rank` in `cards`."""
    return cards >> 4 * rank & 15


@kernel
def count_cards(cards: int) -> int:
    """Return the number of cards in a card set, or of ranks in a rank set."""
    byte_sums = (cards & 0x0F0F_0F0F_0F0F_0F0F) + (cards >> 4 & 0x0F0F_0F0F_0F0F_0F0F)
    # The product is unsigned because the compiler assumes that a signed product never overflows.
    return int(np.int64(np.uint64(byte_sums) * np.uint64(0x0101_0101_0101_0101) >> np.uint64(56)))


@jit_only_kernel
def get_ranks_with_min_count(cards: int, copies: int) -> int:
    """Return the set of ranks of which `cards` has at least `copies` cards."""
    return (cards + (8 - copies) * ALL_RANKS) >> 3 & ALL_RANKS


@jit_only_kernel
def get_ranks_with_count(cards: int, copies: int) -> int:
    """Return the set of ranks of which `cards` has exactly `copies` cards."""
    return get_ranks_with_min_count(cards, copies) - get_ranks_with_min_count(cards, copies + 1)


@kernel
def subtract_cards(cards: int, removed: int) -> int:
    """Return the multiset difference `cards - removed`, with each count saturating at 0."""
    difference = (cards | GUARD_BITS) - removed
    return difference & (difference >> 3 & ALL_RANKS) * 7


@jit_only_kernel
def intersect_cards(cards: int, other_cards: int) -> int:
    """Return the multiset intersection: the smaller count of each rank."""
    return cards - subtract_cards(cards, other_cards)


@jit_only_kernel
def get_ranks_below(rank: int) -> int:
    return ALL_RANKS & make_card(rank) - 1


@jit_only_kernel
def get_ranks_above(rank: int) -> int:
    return ALL_RANKS - get_ranks_below(rank + 1)


@jit_only_kernel
def get_lowest_rank(ranks: int) -> int:
    """Return the lowest rank of a rank set, or 15 if the set is empty."""
    return count_cards((ranks & -ranks) - 1 & ALL_RANKS)


@jit_only_kernel
def get_ranks_below_highest(ranks: int) -> int:
    """Return the set of all ranks below the highest rank in `ranks`."""
    ranks >>= 4
    for shift in (4, 8, 16, 32):
        ranks |= ranks >> shift
    return ranks


@jit_only_kernel
def make_run(start_rank: int, length: int) -> int:
    """Return the set of `length` consecutive ranks that begins at `start_rank`."""
    return get_ranks_below(length) << 4 * start_rank


@jit_only_kernel
def find_run_start_ranks(cards: int, copies: int, length: int) -> int:
    """Return the set of ranks that begin `length` consecutive ranks with at least `copies` cards each."""
    start_ranks = get_ranks_with_min_count(cards, copies)
    if length > 1:
        start_ranks &= RUN_RANKS
    for _ in range(length - 1):
        start_ranks &= start_ranks >> 4
    return start_ranks


@kernel
def count_bombs(cards: int) -> int:
    """Return the number of bombs in `cards`, including the rocket."""
    return count_cards(get_ranks_with_min_count(cards, 4)) + (cards & JOKERS == JOKERS)
