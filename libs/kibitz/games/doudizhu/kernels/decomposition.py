"""Greedily decomposes a hand into plays under several priority orders, and selects the best decomposition."""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.cards import (
    BLACK_JOKER,
    JOKERS,
    MAX_RUN_LENGTH,
    RANK_COUNT,
    count_cards,
    count_rank,
    find_run_start_ranks,
    get_lowest_rank,
    get_ranks_with_count,
    get_ranks_with_min_count,
    make_card,
    make_run,
)
from kibitz.games.doudizhu.kernels.moves import (
    AIRPLANE,
    AIRPLANE_PAIRS,
    AIRPLANE_SOLOS,
    BOMB,
    CARDS_PER_BODY_RANK,
    MIN_BODY_LENGTH,
    MOVE_KIND_PROPERTIES,
    PAIR,
    PAIR_RUN,
    ROCKET,
    SOLO,
    STRAIGHT,
    TRIO,
    TRIO_PAIR,
    TRIO_SOLO,
    get_body_length,
    get_cards,
    get_kind,
    get_rank,
    make_move,
)
from kibitz.kernel import allocation_free_kernel, jit_only_kernel

MAX_PLAYS_PER_HAND = 20

# The order in which kinds are extracted. The rocket always comes first, and pairs and singles last.
PRIORITY_ORDERS = np.array(
    [
        (STRAIGHT, BOMB, AIRPLANE, TRIO, PAIR_RUN),  # base order 0, which favors straights
        (BOMB, AIRPLANE, TRIO, STRAIGHT, PAIR_RUN),  # base order 1, which favors bombs
        (BOMB, STRAIGHT, AIRPLANE, TRIO, PAIR_RUN),  # order 0 with bombs first
        (AIRPLANE, TRIO, STRAIGHT, BOMB, PAIR_RUN),  # order 0 with trios first
        (PAIR_RUN, STRAIGHT, BOMB, AIRPLANE, TRIO),  # order 0 with pair runs first
        (PAIR_RUN, BOMB, AIRPLANE, TRIO, STRAIGHT),  # order 1 with pair runs first
    ]
)

# Indexed by kind: single 1, pair 2, trio 3, straight 4, pair run 5, airplane 6, bomb 7, rocket 8.
KIND_SCORES = np.array([0, 1, 2, 3, 4, 5, 6, 3, 3, 6, 6, 0, 0, 7, 8])


@jit_only_kernel
def _estimate_play_count(cards: int, copies: int, min_length: int) -> int:
    """Estimate the number of plays in `cards`: one for all runs together, and one per remaining rank."""
    start_ranks, run_ranks = find_run_start_ranks(cards, copies, min_length), 0
    for offset in range(min_length):
        run_ranks |= start_ranks << 4 * offset
    return count_cards(get_ranks_with_min_count(cards - copies * run_ranks, 1)) + (start_ranks != 0)


@jit_only_kernel
def _find_next_play(hand: int, kind: int) -> int:
    """Return the lowest play of `kind` or, for a run, the one that leaves the fewest plays; 0 if none."""
    copies, min_length = (
        MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK],
        MOVE_KIND_PROPERTIES[kind, MIN_BODY_LENGTH],
    )
    if min_length == 1:
        ranks = get_ranks_with_min_count(hand, copies)
        rank = get_lowest_rank(ranks)
        return make_move(kind, rank, copies * make_card(rank)) if ranks else 0
    best_play, min_play_count = 0, RANK_COUNT + 1
    for length in range(min_length, MAX_RUN_LENGTH + 1):
        start_ranks = find_run_start_ranks(hand, copies, length)
        if not start_ranks:
            break
        while start_ranks:
            cards = copies * make_run(get_lowest_rank(start_ranks), length)
            play_count = _estimate_play_count(hand - cards, copies, min_length)
            if play_count < min_play_count:
                best_play, min_play_count = make_move(kind, get_lowest_rank(start_ranks), cards), play_count
            start_ranks &= start_ranks - 1
    return best_play


@jit_only_kernel
def _add_lowest_kickers(play: int, pool: int) -> int:
    """Return a trio or airplane with the lowest singles of `pool`, else its lowest pairs, else unchanged."""
    length = get_body_length(play)
    for copies in range(1, 3):
        ranks = get_ranks_with_count(pool, copies) & ~get_ranks_with_min_count(get_cards(play), 1)
        if count_cards(ranks) >= length:
            cards = get_cards(play)
            for _ in range(length):
                cards += copies * make_card(get_lowest_rank(ranks))
                ranks &= ranks - 1
            if length == 1:
                return make_move(TRIO_SOLO if copies == 1 else TRIO_PAIR, get_rank(play), cards)
            return make_move(AIRPLANE_SOLOS if copies == 1 else AIRPLANE_PAIRS, get_rank(play), cards)
    return play


@allocation_free_kernel
def decompose_hand(hand: int, order_index: int, plays: Ints) -> int:
    """Write the plays of `hand` under `PRIORITY_ORDERS[order_index]` to `plays`, and return their count."""
    play_count = 0
    if hand & JOKERS == JOKERS:
        plays[0], hand, play_count = make_move(ROCKET, BLACK_JOKER, JOKERS), hand - JOKERS, 1
    for priority in range(PRIORITY_ORDERS.shape[1]):
        while True:
            play = _find_next_play(hand, PRIORITY_ORDERS[order_index, priority])
            if not play:
                break
            plays[play_count], hand, play_count = play, hand - get_cards(play), play_count + 1
    for index in range(play_count):
        body = plays[index]
        if get_kind(body) == TRIO or get_kind(body) == AIRPLANE:
            plays[index] = _add_lowest_kickers(body, hand)
            hand -= get_cards(plays[index]) - get_cards(body)
    while hand:
        rank = get_lowest_rank(get_ranks_with_min_count(hand, 1))
        cards = count_rank(hand, rank) * make_card(rank)
        plays[play_count] = make_move(SOLO if cards == make_card(rank) else PAIR, rank, cards)
        hand, play_count = hand - cards, play_count + 1
    return play_count


@allocation_free_kernel
def score_decomposition(plays: Ints, play_count: int) -> int:
    """Return the sum of KIND_SCORES over `plays[:play_count]`."""
    score = 0
    for index in range(play_count):
        score += KIND_SCORES[get_kind(plays[index])]
    return score


@allocation_free_kernel
def find_best_decomposition(hand: int, plays: Ints) -> int:
    """Write the decomposition with the fewest plays to `plays`, and return their count.

    The score only breaks ties, because it rewards splitting runs.
    """
    best_order_index, min_play_count, best_score = 0, MAX_PLAYS_PER_HAND + 1, 0
    for order_index in range(len(PRIORITY_ORDERS)):
        play_count = decompose_hand(hand, order_index, plays)
        score = score_decomposition(plays, play_count)
        if play_count < min_play_count or (play_count == min_play_count and score > best_score):
            best_order_index, min_play_count, best_score = order_index, play_count, score
    return decompose_hand(hand, best_order_index, plays)
