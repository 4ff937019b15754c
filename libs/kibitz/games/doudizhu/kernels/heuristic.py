"""The heuristic, which scores plays and bids without a model. It is the fallback for the network."""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.doudizhu.kernels.bidding import CALL, MAX_BID
from kibitz.games.doudizhu.kernels.cards import (
    ACE,
    BLACK_JOKER,
    RED_JOKER,
    TWO,
    count_bombs,
    count_cards,
    count_rank,
    get_ranks_above,
    get_ranks_below,
    get_ranks_with_count,
)
from kibitz.games.doudizhu.kernels.decomposition import MAX_PLAYS_PER_HAND, find_best_decomposition
from kibitz.games.doudizhu.kernels.layout import (
    HAND,
    LANDLORD,
    LAST_PLAYER,
    MOVE_TO_BEAT,
    PHASE,
    PLAYING,
    SEAT_COUNT,
    TURN,
    are_opponents,
    get_hand_size,
    get_opponent_hand_sizes,
)
from kibitz.games.doudizhu.kernels.moves import PAIR, PASS, SOLO, get_cards, get_kind, get_rank, is_bomb
from kibitz.games.doudizhu.kernels.scoring import (
    BOMB_BONUS_INDEX,
    OUTCOME_WIDTH,
    WIN_INDEX,
    get_bomb_factor,
    write_seat_points,
)
from kibitz.kernel import jit_only_kernel, kernel

SCORE_PER_PLAY = 12.0  # the gain from needing one play fewer; tactical terms use the same scale
BASE_SCORE = 10 * SCORE_PER_PLAY  # keeps every score positive
CRITICAL_HAND_SIZE = 4  # an opponent with at most this many cards may finish in one play


@kernel
def score_play_count(play_count: int) -> float:
    """Score a move that is the first of `play_count` plays that empty the hand: 0 for 10, and 60 for 5."""
    return max(0.0, SCORE_PER_PLAY * (10 - play_count))


@jit_only_kernel
def _has_cheaper_response(hand: int, move: int, move_to_beat: int) -> bool:
    """Return whether `move` responds with 2s or a joker, while `hand` has a sufficient set below the aces."""
    kind = get_kind(move)
    if kind != get_kind(move_to_beat) or kind > PAIR or get_rank(move) < TWO:
        return False
    set_ranks = get_ranks_with_count(hand, count_cards(get_cards(move)))
    return set_ranks & get_ranks_above(get_rank(move_to_beat)) & get_ranks_below(ACE) != 0


@jit_only_kernel
def _score_tactics(row: Ints, move: int, remaining_play_count: int) -> float:
    """Return the terms for saving high cards and bombs, helping a partner and blocking an opponent."""
    player, hand, cards = row[TURN], row[HAND + row[TURN]], get_cards(move)
    min_opponent_size, next_seat = get_opponent_hand_sizes(row, player)[0], (player + 1) % SEAT_COUNT
    is_against_partner = row[MOVE_TO_BEAT] != PASS and not are_opponents(row, player, row[LAST_PLAYER])
    if move == PASS:
        if is_against_partner:
            return 0.0
        return -3 * SCORE_PER_PLAY if min_opponent_size <= CRITICAL_HAND_SIZE else -SCORE_PER_PLAY / 2
    if remaining_play_count == 0:
        return 10 * SCORE_PER_PLAY
    score = -0.4 * get_rank(move)
    for rank in range(ACE, RED_JOKER + 1):
        score -= 0.5 * (rank - ACE + 1) * count_rank(cards, rank)
    remaining_bombs = count_bombs(hand - cards)
    is_urgent = min_opponent_size <= CRITICAL_HAND_SIZE or remaining_play_count - remaining_bombs <= 1
    if not is_urgent and _has_cheaper_response(hand, move, row[MOVE_TO_BEAT]):
        score -= 3 * SCORE_PER_PLAY
    if is_bomb(move):
        score += SCORE_PER_PLAY if remaining_play_count - remaining_bombs <= 1 else -2.5 * SCORE_PER_PLAY
    else:
        score -= 3 * SCORE_PER_PLAY * (count_bombs(hand) - remaining_bombs)
    if is_against_partner and (
        get_rank(move) >= ACE or is_bomb(move) or get_hand_size(row, row[LAST_PLAYER]) <= 2
    ):
        score -= 2 * SCORE_PER_PLAY
    if get_kind(move) == SOLO:
        if not are_opponents(row, player, next_seat) and get_hand_size(row, next_seat) == 1:
            score += 3 * SCORE_PER_PLAY - 2 * get_rank(move)
        elif min_opponent_size == 1:
            score += 2.5 * get_rank(move) - 3 * SCORE_PER_PLAY * (
                row[MOVE_TO_BEAT] == PASS or is_against_partner
            )
    return score


@jit_only_kernel
def _get_target_bid(hand: int) -> int:
    """Return the bid that the high cards and bombs of `hand` justify, or 0 for a pass."""
    joker_strength = 4 * count_rank(hand, RED_JOKER) + 3 * count_rank(hand, BLACK_JOKER)
    strength = joker_strength + 2 * count_rank(hand, TWO) + count_rank(hand, ACE) // 2 + 3 * count_bombs(hand)
    return min(max(strength - 6, 0), MAX_BID)


@jit_only_kernel
def _get_bid_penalty(move: int, target_bid: int) -> float:
    """A call requires a `target_bid` of at least 1, a rob at least 2, and a double 3."""
    if move == PASS:
        return 0.5
    bid_code = get_rank(move)
    return abs(bid_code - target_bid) if bid_code < CALL else max(bid_code - MAX_BID - target_bid, 0)


@kernel
def score_moves(views: Ints, offsets: Ints, moves: Ints) -> Floats:
    """Return a positive score for each of `moves`; higher is better."""
    scores = np.empty(len(moves), np.float32)
    plays, scratch_plays = np.empty(MAX_PLAYS_PER_HAND, np.int64), np.empty(MAX_PLAYS_PER_HAND, np.int64)
    for index in range(len(views)):
        row = views[index]
        hand = row[HAND + row[TURN]]
        play_count = find_best_decomposition(hand, plays)
        for move_index in range(offsets[index], offsets[index + 1]):
            move = moves[move_index]
            if row[PHASE] < PLAYING:
                penalty = _get_bid_penalty(move, _get_target_bid(hand))
                scores[move_index] = BASE_SCORE - SCORE_PER_PLAY * penalty
                continue
            is_in_decomposition = False
            for play_index in range(play_count):
                is_in_decomposition |= plays[play_index] == move
            if is_in_decomposition:
                remaining_play_count = play_count - 1
            else:
                remaining_play_count = find_best_decomposition(hand - get_cards(move), scratch_plays)
            score = (
                score_play_count(remaining_play_count + 1)
                + is_in_decomposition * SCORE_PER_PLAY / 3
                + _score_tactics(row, move, remaining_play_count)
            )
            scores[move_index] = max(BASE_SCORE + score, 1.0)
    return scores


@kernel
def estimate_outcomes(states: Ints) -> Floats:
    """Estimate outcomes from the difference in play count between the landlord and the better peasant."""
    estimates, plays = (
        np.zeros((len(states), OUTCOME_WIDTH), np.float32),
        np.empty(MAX_PLAYS_PER_HAND, np.int64),
    )
    for index in range(len(states)):
        row = states[index]
        landlord_play_count = peasant_play_count = float(MAX_PLAYS_PER_HAND)
        for seat in range(SEAT_COUNT):
            hand = row[HAND + seat]
            # Having the lead, or a card that regains it, reduces the effective play count.
            top_card_count = (
                count_rank(hand, TWO) + count_rank(hand, BLACK_JOKER) + count_rank(hand, RED_JOKER)
            )
            has_lead = seat == (row[TURN] if row[MOVE_TO_BEAT] == PASS else row[LAST_PLAYER])
            effective_play_count = (
                find_best_decomposition(hand, plays)
                - top_card_count
                - 2.0 * count_bombs(hand)
                - 0.5 * has_lead
            )
            if seat == row[LANDLORD]:
                landlord_play_count = effective_play_count
            else:
                peasant_play_count = min(peasant_play_count, effective_play_count)
        estimates[index, WIN_INDEX] = 0.9 * np.tanh((peasant_play_count - landlord_play_count) / 3)
        estimates[index, BOMB_BONUS_INDEX] = estimates[index, WIN_INDEX] * (get_bomb_factor(row) - 1)
        write_seat_points(row, estimates[index])
    return estimates
