"""Flags that summarize what a seat's moves reveal about its hand, updated incrementally after each move.

Each of the two integers holds four flags for each of 15 ranks or kinds, packed like the counts of a card set.
"""

from kibitz.games.doudizhu.kernels.cards import (
    get_ranks_above,
    get_ranks_below,
    get_ranks_with_count,
    make_card,
)
from kibitz.games.doudizhu.kernels.moves import (
    CARDS_PER_KICKER,
    MOVE_KIND_PROPERTIES,
    PAIR,
    PASS,
    SOLO,
    get_cards,
    get_kind,
    get_rank,
)
from kibitz.kernel import jit_only_kernel

# PLAYED_OR_SKIPPED_FLAGS: ranks played as a single or a pair; ranks between one and the play that beat it.
PLAYED_SOLO, PLAYED_PAIR, SKIPPED_SOLO, SKIPPED_PAIR = 1, 2, 4, 8
# PASSED_OR_LED_FLAGS: ranks that would have beaten an opponent's single or pair; kinds passed on; kinds led.
DECLINED_SOLO, DECLINED_PAIR, PASSED_KIND, LED_KIND = 1, 2, 4, 8


@jit_only_kernel
def update_history_flags(
    played_flags: int, passed_flags: int, move: int, move_to_beat: int, is_against_opponent: bool
) -> tuple[int, int]:
    """Return a seat's two flag integers after it responds to `move_to_beat` with `move`."""
    kind, kind_to_beat = get_kind(move), get_kind(move_to_beat)
    if kind == SOLO or MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER] == 1:
        played_flags |= PLAYED_SOLO * get_ranks_with_count(get_cards(move), 1)
    if kind == PAIR or MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER] == 2:
        played_flags |= PLAYED_PAIR * get_ranks_with_count(get_cards(move), 2)
    if kind_to_beat == PASS:
        return played_flags, passed_flags | LED_KIND * make_card(kind)
    if kind == PASS and is_against_opponent:
        passed_flags |= PASSED_KIND * make_card(kind_to_beat)
    if kind_to_beat <= PAIR:
        higher_ranks = get_ranks_above(get_rank(move_to_beat))
        if kind == kind_to_beat:
            skipped_ranks = higher_ranks & get_ranks_below(get_rank(move))
            played_flags |= (SKIPPED_SOLO if kind == SOLO else SKIPPED_PAIR) * skipped_ranks
        elif is_against_opponent:
            passed_flags |= (DECLINED_SOLO if kind_to_beat == SOLO else DECLINED_PAIR) * higher_ranks
    return played_flags, passed_flags
