"""The belief distribution over the deals that are consistent with a view.

The policy network outputs a logit for each rank and each count of that rank in the next seat's hand. A deal's
weight is its probability under a uniform shuffle times the exponential of the sum of its logits, so zero
logits give the uniform shuffle.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kibitz.arrays import Floats, Ints
from kibitz.games.doudizhu.kernels.cards import MAX_HAND_SIZE, RANK_COUNT, count_rank, make_card
from kibitz.games.doudizhu.kernels.layout import (
    BIDDING,
    BOTTOM,
    BOTTOM_SIZE,
    HAND,
    LANDLORD,
    PHASE,
    SEAT_COUNT,
    TURN,
    get_hand_size,
    get_unseen_cards,
)
from kibitz.kernel import jit_only_kernel, kernel

Float64s = NDArray[np.float64]

LOGITS_PER_RANK = 5  # a hand holds 0 to 4 cards of a rank
BELIEF_LOGIT_COUNT = RANK_COUNT * LOGITS_PER_RANK
LOSS_BUFFER_SHAPE = (3, RANK_COUNT + 1, MAX_HAND_SIZE + 1)
MAX_LOGIT = 12.0  # clipping keeps the weight of every possible deal above zero
BINOMIALS = np.array([(1, 0, 0, 0, 0), (1, 1, 0, 0, 0), (1, 2, 1, 0, 0), (1, 3, 3, 1, 0), (1, 4, 6, 4, 1)])


@jit_only_kernel
def _get_clipped_logit(logits: Floats, rank: int, copies: int) -> float:
    logit: float = min(max(logits[rank * LOGITS_PER_RANK + copies], -MAX_LOGIT), MAX_LOGIT)
    return logit


@kernel
def compute_belief_log_ratios(states: Ints, logits: Floats) -> Float64s:
    """Return each state's log-likelihood ratio of `logits` to a uniform shuffle, up to a constant."""
    log_ratios = np.zeros(len(states))
    for index in range(len(states)):
        row = states[index]
        next_hand = row[HAND + (row[TURN] + 1) % SEAT_COUNT]
        for rank in range(RANK_COUNT):
            log_ratios[index] += _get_clipped_logit(logits, rank, count_rank(next_hand, rank))
    return log_ratios


@jit_only_kernel
def _write_hand_weights(
    pool: int, known_cards: int, hand_size: int, logits: Floats, weights: Float64s, suffix_weights: Float64s
) -> None:
    """Run the backward pass for a hand that holds `known_cards` and draws the rest from `pool`.

    Fills two zeroed arrays: `weights[rank, n]`, the weight of holding n cards of `rank`, and
    `suffix_weights[rank, n]`, the total weight of all ways to hold n cards of `rank` or higher.
    """
    suffix_weights[RANK_COUNT, 0] = 1
    for rank in range(RANK_COUNT - 1, -1, -1):
        for drawn_count in range(count_rank(pool, rank) + 1):
            copies = count_rank(known_cards, rank) + drawn_count
            logit = _get_clipped_logit(logits, rank, copies)
            weights[rank, copies] = weight = BINOMIALS[count_rank(pool, rank), drawn_count] * math.exp(logit)
            for higher_count in range(hand_size - copies + 1):
                suffix_weights[rank, higher_count + copies] += weight * suffix_weights[rank + 1, higher_count]


@kernel
def _compute_hand_weights(
    pool: int, known_cards: int, hand_size: int, logits: Floats
) -> tuple[Float64s, Float64s]:
    weights = np.zeros((RANK_COUNT, LOGITS_PER_RANK))
    suffix_weights = np.zeros((RANK_COUNT + 1, hand_size + 1))
    _write_hand_weights(pool, known_cards, hand_size, logits, weights, suffix_weights)
    return weights, suffix_weights


@jit_only_kernel
def _get_next_hand_constraints(row: Ints) -> tuple[int, int, int]:
    """Return the `pool`, `known_cards` and `hand_size` of the next seat's hand."""
    next_seat = (row[TURN] + 1) % SEAT_COUNT
    revealed_cards = 0 if row[LANDLORD] == row[TURN] or row[PHASE] == BIDDING else row[BOTTOM]
    known_cards = revealed_cards if row[LANDLORD] == next_seat else 0
    return get_unseen_cards(row) - revealed_cards, known_cards, get_hand_size(row, next_seat)


@kernel
def _compute_next_hand_weights(row: Ints, logits: Floats) -> tuple[Float64s, Float64s]:
    pool, known_cards, hand_size = _get_next_hand_constraints(row)
    return _compute_hand_weights(pool, known_cards, hand_size, logits)


@jit_only_kernel
def _sample_hand(weights: Float64s, suffix_weights: Float64s, uniforms: Float64s) -> int:
    hand, remaining_count = 0, suffix_weights.shape[1] - 1
    for rank in range(RANK_COUNT):
        threshold, sampled_copies = uniforms[rank] * suffix_weights[rank, remaining_count], 0
        for copies in range(min(LOGITS_PER_RANK - 1, remaining_count) + 1):
            weight = weights[rank, copies] * suffix_weights[rank + 1, remaining_count - copies]
            if weight > 0 and threshold >= 0:
                sampled_copies, threshold = copies, threshold - weight
        hand += sampled_copies * make_card(rank)
        remaining_count -= sampled_copies
    return hand


@kernel
def sample_states(view: Ints, logits: Floats, uniforms: Float64s) -> Ints:
    """Sample states that are consistent with the row `view`. `uniforms` is (states, 2, 15), in [0, 1)."""
    states = np.empty((len(uniforms), len(view)), np.int64)
    weights, suffix_weights = _compute_next_hand_weights(view, logits)
    for index in range(len(states)):
        row = states[index]
        for column in range(len(view)):
            row[column] = view[column]
        next_hand = _sample_hand(weights, suffix_weights, uniforms[index, 0])
        remaining_cards = get_unseen_cards(view) - next_hand
        if view[PHASE] == BIDDING:
            bottom_weights, bottom_suffix_weights = _compute_hand_weights(
                remaining_cards, 0, BOTTOM_SIZE, np.zeros_like(logits)
            )
            row[BOTTOM] = _sample_hand(bottom_weights, bottom_suffix_weights, uniforms[index, 1])
            remaining_cards -= row[BOTTOM]
        row[HAND + (view[TURN] + 1) % SEAT_COUNT] = next_hand
        row[HAND + (view[TURN] + 2) % SEAT_COUNT] = remaining_cards
    return states


@jit_only_kernel
def write_belief_gradient(row: Ints, logits: Floats, gradient: Floats, buffers: Float64s) -> float:
    """Return the negative log-likelihood of the deal in `row`, and fill the zeroed `gradient` in `logits`.

    `buffers` is a zeroed array of LOSS_BUFFER_SHAPE.
    """
    weights, suffix_weights, prefix_weights = buffers[0], buffers[1], buffers[2]
    pool, known_cards, hand_size = _get_next_hand_constraints(row)
    _write_hand_weights(pool, known_cards, hand_size, logits, weights, suffix_weights)
    true_hand = row[HAND + (row[TURN] + 1) % SEAT_COUNT]
    # Forward pass: prefix_weights[rank, n] is the normalized weight of reaching `rank` with n cards left.
    prefix_weights[0, hand_size] = likelihood = 1 / suffix_weights[0, hand_size]
    for rank in range(RANK_COUNT):
        for copies in range(LOGITS_PER_RANK):
            weight = weights[rank, copies]
            if weight > 0:
                marginal = 0.0
                for higher_count in range(hand_size - copies + 1):
                    path_weight = weight * prefix_weights[rank, higher_count + copies]
                    prefix_weights[rank + 1, higher_count] += path_weight
                    marginal += path_weight * suffix_weights[rank + 1, higher_count]
                is_target = copies == count_rank(true_hand, rank)
                gradient[rank * LOGITS_PER_RANK + copies] = marginal - is_target
        likelihood *= weights[rank, count_rank(true_hand, rank)]
    return -math.log(likelihood)


@kernel
def compute_belief_loss(states: Ints, logits: Floats) -> tuple[float, Floats]:
    """Return the mean negative log-likelihood of the true deals, and each deal's gradient in `logits`."""
    loss, gradient = 0.0, np.zeros_like(logits)
    for index in range(len(states)):
        loss += write_belief_gradient(
            states[index], logits[index], gradient[index], np.zeros(LOSS_BUFFER_SHAPE)
        )
    return loss / len(states), gradient
