"""The 15 kinds of move, and legal move generation.

A move is one integer: its card set, its kind in the top four bits, and a marker in the guard bit of the
lowest rank of its body. The body is the part that determines what beats the move; other cards are kickers.
"""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.cards import (
    ALL_RANKS,
    BLACK_JOKER,
    GUARD_BITS,
    JOKERS,
    MAX_RUN_LENGTH,
    RUN_RANKS,
    count_cards,
    count_rank,
    find_run_start_ranks,
    get_lowest_rank,
    get_ranks_above,
    get_ranks_with_min_count,
    intersect_cards,
    make_card,
    make_run,
)
from kibitz.kernel import allocation_free_kernel, jit_only_kernel, kernel

# PASS is both a kind and the only move of that kind. A bid has no cards, and stores its bid flag as its rank.
PASS, SOLO, PAIR, TRIO, STRAIGHT, PAIR_RUN, AIRPLANE, TRIO_SOLO = range(8)
TRIO_PAIR, AIRPLANE_SOLOS, AIRPLANE_PAIRS, FOUR_SOLOS, FOUR_PAIRS, BOMB, ROCKET, BID = range(8, 16)

# The columns of MOVE_KIND_PROPERTIES. MIN_BODY_LENGTH is that of the body, in ranks.
CARDS_PER_BODY_RANK, MIN_BODY_LENGTH, KICKERS_PER_BODY_RANK, CARDS_PER_KICKER = range(4)
MOVE_KIND_PROPERTIES = np.array(
    [
        (0, 0, 0, 0),  # PASS
        (1, 1, 0, 0),  # SOLO
        (2, 1, 0, 0),  # PAIR
        (3, 1, 0, 0),  # TRIO
        (1, 5, 0, 0),  # STRAIGHT
        (2, 3, 0, 0),  # PAIR_RUN
        (3, 2, 0, 0),  # AIRPLANE
        (3, 1, 1, 1),  # TRIO_SOLO
        (3, 1, 1, 2),  # TRIO_PAIR
        (3, 2, 1, 1),  # AIRPLANE_SOLOS
        (3, 2, 1, 2),  # AIRPLANE_PAIRS
        (4, 1, 2, 1),  # FOUR_SOLOS
        (4, 1, 2, 2),  # FOUR_PAIRS
        (4, 1, 0, 0),  # BOMB
        (2, 1, 0, 0),  # ROCKET
    ]
)

# Bits of `rule_flags`. Each changes the standard kicker rules, as documented in `view.DoudizhuRules`.
ROCKET_KICKERS, BOMB_KICKERS, ADJACENT_TRIO_KICKERS, BODY_RANK_KICKERS, DISTINCT_KICKERS = 1, 2, 4, 8, 16

MAX_LEGAL_MOVES = 1024  # upper bound on the legal moves of a 20-card hand, under any `rule_flags`


@kernel
def make_move(kind: int, rank: int, cards: int) -> int:
    """Pack a move. `rank` is the lowest rank of its body."""
    return int(np.int64(kind) << 60 | 8 * make_card(rank) | cards)  # a kind above 7 sets the sign bit


@kernel
def get_kind(move: int) -> int:
    return move >> 60 & 15


@kernel
def get_rank(move: int) -> int:
    """Return the lowest rank of the body of `move`."""
    return get_lowest_rank((move & GUARD_BITS) >> 3)


@kernel
def get_cards(move: int) -> int:
    return move & 7 * ALL_RANKS


@jit_only_kernel
def get_body_length(move: int) -> int:
    """Return the number of ranks in the body of a play."""
    kind = get_kind(move)
    cards_per_rank = (
        MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK]
        + MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK] * MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER]
    )
    return int(count_cards(get_cards(move)) // cards_per_rank)


@jit_only_kernel
def is_bomb(move: int) -> bool:
    """Return whether `move` is a bomb or the rocket, which double the stake."""
    return get_kind(move) == BOMB or get_kind(move) == ROCKET


@jit_only_kernel
def find_higher_body_ranks(cards: int, move: int) -> int:
    """Return the set of ranks at which `cards` has a higher body of the same shape as that of `move`."""
    start_ranks = find_run_start_ranks(
        cards, MOVE_KIND_PROPERTIES[get_kind(move), CARDS_PER_BODY_RANK], get_body_length(move)
    )
    return start_ranks & get_ranks_above(get_rank(move))


@jit_only_kernel
def get_kicker_pool(hand: int, kind: int, body_ranks: int, rule_flags: int) -> int:
    """Return the cards of `hand` that may be kickers for a body of `body_ranks`."""
    max_copies = 4 if rule_flags & BOMB_KICKERS else 3
    if rule_flags & DISTINCT_KICKERS:
        max_copies = MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER]
    allowed_cards = max_copies * (ALL_RANKS - body_ranks)
    if kind == AIRPLANE_SOLOS:
        if rule_flags & BODY_RANK_KICKERS:
            allowed_cards += body_ranks
        if not rule_flags & ADJACENT_TRIO_KICKERS:
            adjacent_ranks = (body_ranks << 4 | body_ranks >> 4) & RUN_RANKS & ~body_ranks
            allowed_cards = intersect_cards(allowed_cards, 4 * ALL_RANKS - 2 * adjacent_ranks)
    return intersect_cards(hand - MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK] * body_ranks, allowed_cards)


@allocation_free_kernel
def _write_kicker_combinations(
    move: int, pool: int, kicker_count: int, copies: int, rule_flags: int, out: Ints, end: int
) -> int:
    """Write `move` with each choice of `kicker_count` kickers at `out[end:]`, and return the new end."""
    ranks = get_ranks_with_min_count(pool, copies)
    while ranks:
        rank = get_lowest_rank(ranks)
        extended_move = move + copies * make_card(rank)
        if kicker_count > 1:
            remaining_pool = pool - copies * make_card(rank)
            end = _write_kicker_combinations(
                extended_move, remaining_pool, kicker_count - 1, copies, rule_flags, out, end
            )
        elif extended_move & JOKERS != JOKERS or rule_flags & ROCKET_KICKERS:
            out[end] = extended_move
            end += 1
        pool -= count_rank(pool, rank) * make_card(rank)
        ranks -= make_card(rank)
    return end


@allocation_free_kernel
def write_plays(
    hand: int, kind: int, length: int, start_ranks: int, rule_flags: int, out: Ints, end: int
) -> int:
    """Write at `out[end:]` every play of `kind` and `length` whose body begins at one of `start_ranks`.

    Returns the new end index.
    """
    while start_ranks:
        rank = get_lowest_rank(start_ranks)
        start_ranks -= make_card(rank)
        move = make_move(kind, rank, MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK] * make_run(rank, length))
        if MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK]:
            pool = get_kicker_pool(hand, kind, make_run(rank, length), rule_flags)
            kicker_count = MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK] * length
            end = _write_kicker_combinations(
                move, pool, kicker_count, MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER], rule_flags, out, end
            )
        else:
            out[end] = move
            end += 1
    return end


@jit_only_kernel
def _deduplicate_plays(out: Ints, start: int, end: int) -> int:
    """Of the plays in `out[start:end]` with equal cards, keep the first kind at its highest rank.

    Returns the new end index.
    """
    unique_end = start
    for index in range(start, end):
        move, match_index = out[index], start
        while match_index < unique_end and get_cards(out[match_index]) != get_cards(move):
            match_index += 1
        if match_index == unique_end:
            unique_end += 1
            out[match_index] = move
        elif get_kind(out[match_index]) == get_kind(move):
            out[match_index] = move
    return unique_end


@allocation_free_kernel
def write_legal_plays(hand: int, move_to_beat: int, rule_flags: int, out: Ints, start: int) -> int:
    """Write the legal moves at `out[start:]`; return their end index. To lead, `move_to_beat` is PASS."""
    end, kind_to_beat, bomb_ranks = start, get_kind(move_to_beat), get_ranks_with_min_count(hand, 4)
    if kind_to_beat == PASS:
        for kind in range(SOLO, BOMB):
            min_length = MOVE_KIND_PROPERTIES[kind, MIN_BODY_LENGTH]
            for length in range(min_length, (1 if min_length == 1 else MAX_RUN_LENGTH) + 1):
                start_ranks = find_run_start_ranks(
                    hand, MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK], length
                )
                if not start_ranks:
                    break
                end = write_plays(hand, kind, length, start_ranks, rule_flags, out, end)
    else:
        out[end] = PASS
        end += 1
        if kind_to_beat == ROCKET:
            return end
        if kind_to_beat == BOMB:
            bomb_ranks &= get_ranks_above(get_rank(move_to_beat))
        else:
            start_ranks = find_higher_body_ranks(hand, move_to_beat)
            end = write_plays(
                hand, kind_to_beat, get_body_length(move_to_beat), start_ranks, rule_flags, out, end
            )
    while bomb_ranks:
        out[end] = make_move(BOMB, get_lowest_rank(bomb_ranks), 4 * make_card(get_lowest_rank(bomb_ranks)))
        bomb_ranks &= bomb_ranks - 1
        end += 1
    if hand & JOKERS == JOKERS:
        out[end] = make_move(ROCKET, BLACK_JOKER, JOKERS)
        end += 1
    if rule_flags & (BOMB_KICKERS | ADJACENT_TRIO_KICKERS | BODY_RANK_KICKERS):
        return _deduplicate_plays(out, start, end)
    return end


@kernel
def classify_play(cards: int, move_to_beat: int, rule_flags: int) -> int:
    """Return the legal play that consists of exactly `cards` (at most 20), or PASS if there is none."""
    plays = np.empty(MAX_LEGAL_MOVES, np.int64)
    for index in range(write_legal_plays(cards, move_to_beat, rule_flags, plays, 0)):
        if get_cards(plays[index]) == cards:
            return int(plays[index])
    return PASS
