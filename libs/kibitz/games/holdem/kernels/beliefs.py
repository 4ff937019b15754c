"""The policy's belief (hidden-card prediction) head.

It outputs a distribution over hand strength buckets for the first MAIN_OPPONENT_COUNT opponents in the order
of `order_live_seats`.
"""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.holdem.kernels.cards import HOLE_COMBOS
from kibitz.games.holdem.kernels.features import MAIN_OPPONENT_COUNT, order_live_seats
from kibitz.games.holdem.kernels.hands import rank_hands
from kibitz.games.holdem.kernels.rules import (
    BOARD,
    CURRENT_SEAT,
    HOLE_CARDS,
    MAX_SEATS,
    STREET,
    deal_unknown_cards,
)
from kibitz.games.holdem.kernels.strength import compute_hand_strength, get_preflop_percentile
from kibitz.kernel import kernel

# Hand strength is the fraction of all two-card hands that beat the opponent's.
STRENGTH_BUCKET_EDGES = np.array([0.012, 0.035, 0.08, 0.16, 0.3, 0.5, 0.75])
BUCKET_COUNT = len(STRENGTH_BUCKET_EDGES) + 1
BELIEF_LOGIT_COUNT = MAIN_OPPONENT_COUNT * BUCKET_COUNT


@kernel
def compute_belief_loss(states: Ints, logits: Floats) -> tuple[float, Floats]:
    """Return the mean cross-entropy of `logits` (states, BELIEF_LOGIT_COUNT), and each state's gradient."""
    loss, gradient, seat_order = 0.0, np.zeros_like(logits), np.empty(MAX_SEATS, np.int64)
    for index in range(len(states)):
        row = states[index]
        for opponent in range(min(order_live_seats(row, seat_order) - 1, MAIN_OPPONENT_COUNT)):
            hole = row[HOLE_CARDS + seat_order[1 + opponent]]
            better_fraction = compute_hand_strength(hole, row[BOARD + row[STREET]])[0]
            start, total = opponent * BUCKET_COUNT, 0.0
            true_bucket = start + np.searchsorted(STRENGTH_BUCKET_EDGES, better_fraction)
            max_logit = logits[index, start : start + BUCKET_COUNT].max()
            for bucket in range(start, start + BUCKET_COUNT):
                gradient[index, bucket] = np.exp(logits[index, bucket] - max_logit)
                total += gradient[index, bucket]
            for bucket in range(start, start + BUCKET_COUNT):
                gradient[index, bucket] = gradient[index, bucket] / total - (bucket == true_bucket)
            loss += np.log(total) + max_logit - logits[index, true_bucket]
    return loss / len(states), gradient


@kernel
def _get_preflop_percentiles(hole_masks: Ints) -> Floats:
    percentiles = np.empty(len(hole_masks), np.float32)
    for index, hole in enumerate(hole_masks):
        percentiles[index] = get_preflop_percentile(hole)
    return percentiles


@kernel
def _deal_hidden_cards(view: Ints, candidate_hole_masks: Ints, seeds: Ints) -> Ints:
    """Deal the hidden cards of `view` once per seed.

    `candidate_hole_masks` is (states, opponents, attempts): an opponent gets its first pair that is not
    yet dealt.
    """
    states, seat_order = np.empty((len(seeds), len(view)), np.int64), np.empty(MAX_SEATS, np.int64)
    opponent_count = min(order_live_seats(view, seat_order) - 1, candidate_hole_masks.shape[1])
    for index in range(len(states)):
        row = states[index]
        row[:], dealt_cards = view, 0
        for opponent in range(opponent_count):
            for hole in candidate_hole_masks[index, opponent]:
                if not hole & dealt_cards:
                    row[HOLE_CARDS + seat_order[1 + opponent]], dealt_cards = hole, dealt_cards | hole
                    break
        deal_unknown_cards(row, seeds[index])
    return states


def sample_states(view: Ints, beliefs: Floats | None, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` states consistent with the row `view`, sampled by the `beliefs` logits or uniformly."""
    candidates = np.zeros((count, 0 if beliefs is None else MAIN_OPPONENT_COUNT, 4), np.int64)
    if beliefs is not None:
        board = view[BOARD + view[STREET]]
        hole_masks = HOLE_COMBOS[HOLE_COMBOS & (board | view[HOLE_CARDS + view[CURRENT_SEAT]]) == 0]
        if board:
            ranks = rank_hands(hole_masks | board)
            beaten_or_tied_counts = np.sort(ranks).searchsorted(ranks, "right")
            better_fractions = (1 - beaten_or_tied_counts / len(ranks)).astype(np.float32)
        else:
            better_fractions = _get_preflop_percentiles(hole_masks)
        buckets = STRENGTH_BUCKET_EDGES.searchsorted(better_fractions)
        opponent_logits = beliefs.reshape(MAIN_OPPONENT_COUNT, BUCKET_COUNT).astype(np.float64)
        for opponent, logits in enumerate(opponent_logits):
            sampling_weights = np.exp(logits[buckets] - logits[buckets].max()) / np.bincount(buckets)[buckets]
            candidates[:, opponent] = rng.choice(
                hole_masks, candidates[:, opponent].shape, p=sampling_weights / sampling_weights.sum()
            )
    return _deal_hidden_cards(view, candidates, rng.integers(1 << 63, size=count))
