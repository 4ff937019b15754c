"""Network features that estimate the plays needed to empty a hand, minimized over all ways to extract runs.

`opponent_cards` and `other_opponent_cards` are card sets that an opponent may hold, and `max_opponent_size`
is the size of the largest opponent hand.
"""

from kibitz.games.doudizhu.kernels.cards import (
    ALL_RANKS,
    JOKERS,
    MAX_RUN_LENGTH,
    count_bombs,
    count_cards,
    find_run_start_ranks,
    get_lowest_rank,
    get_ranks_above,
    get_ranks_below,
    get_ranks_below_highest,
    get_ranks_with_count,
    get_ranks_with_min_count,
    make_card,
    make_run,
)
from kibitz.games.doudizhu.kernels.moves import MIN_BODY_LENGTH, MOVE_KIND_PROPERTIES, STRAIGHT
from kibitz.kernel import jit_only_kernel, kernel


@jit_only_kernel
def get_beatable_flags(opponent_cards: int, other_opponent_cards: int, max_opponent_size: int) -> int:
    """Return four bits per rank. Flags 1, 2 and 4 say that an opponent can beat its single, pair and trio."""
    flags = 0
    for copies in range(1, min(max_opponent_size, 3) + 1):
        ranks = get_ranks_with_min_count(opponent_cards, copies) | get_ranks_with_min_count(
            other_opponent_cards, copies
        )
        flags |= get_ranks_below_highest(ranks) << copies - 1
    return flags


@jit_only_kernel
def count_beatable_sets(hand: int, beatable_flags: int) -> tuple[int, int, int]:
    """Return the numbers of beatable singles, pairs and trios. The rocket does not count as two singles."""
    solo_ranks = get_ranks_with_count(hand, 1) & ~(JOKERS if hand & JOKERS == JOKERS else 0)
    return (
        count_cards(solo_ranks & beatable_flags),
        count_cards(get_ranks_with_count(hand, 2) & beatable_flags >> 1),
        count_cards(get_ranks_with_count(hand, 3) & beatable_flags >> 2),
    )


@kernel
def _search_run_decompositions(
    hand: int,
    min_start_rank: int,
    kicker_slots: int,
    beatable_flags: int,
    opponent_cards: int,
    other_opponent_cards: int,
    max_opponent_size: int,
) -> tuple[int, int, int]:
    """`kicker_slots` is the number of kickers that the airplanes extracted so far can take."""
    solos, pairs, trios = count_beatable_sets(hand, 7 * ALL_RANKS)
    beatable_solos, beatable_pairs, beatable_trios = count_beatable_sets(hand, beatable_flags)
    play_count = count_bombs(hand) + trios + max(0, solos + pairs - trios - kicker_slots)
    beatable_count = beatable_trios + max(0, beatable_solos + beatable_pairs - trios - kicker_slots)
    lead_deficit = 2 * beatable_count - play_count
    for copies in range(1, 4):
        for length in range(MOVE_KIND_PROPERTIES[STRAIGHT + copies - 1, MIN_BODY_LENGTH], MAX_RUN_LENGTH + 1):
            start_ranks = find_run_start_ranks(hand, copies, length) & ~get_ranks_below(min_start_rank)
            if not start_ranks:
                break
            opponent_start_ranks = find_run_start_ranks(opponent_cards, copies, length)
            opponent_start_ranks |= find_run_start_ranks(other_opponent_cards, copies, length)
            while start_ranks:
                start_rank = get_lowest_rank(start_ranks)
                start_ranks -= make_card(start_rank)
                remainder = _search_run_decompositions(
                    hand - copies * make_run(start_rank, length),
                    start_rank,
                    kicker_slots + length * (copies == 3),
                    beatable_flags,
                    opponent_cards,
                    other_opponent_cards,
                    max_opponent_size,
                )
                has_higher_run = opponent_start_ranks & get_ranks_above(start_rank) != 0
                is_beatable = has_higher_run and copies * length <= max_opponent_size
                play_count = min(play_count, remainder[0] + 1)
                beatable_count = min(beatable_count, remainder[1] + is_beatable)
                lead_deficit = min(lead_deficit, remainder[2] + is_beatable)
    return play_count, beatable_count, lead_deficit


@jit_only_kernel
def compute_min_play_counts(
    hand: int, beatable_flags: int, opponent_cards: int, other_opponent_cards: int, max_opponent_size: int
) -> tuple[int, int, int]:
    """Return the minimum play count, beatable play count and lead deficit, each minimized separately.

    The lead deficit is the number of beatable plays minus that of the unbeatable sets, which regain the lead.
    All three are estimates: any single or pair counts as a kicker, and bombs are not split.
    """
    return _search_run_decompositions(
        hand, 0, 0, beatable_flags, opponent_cards, other_opponent_cards, max_opponent_size
    )
