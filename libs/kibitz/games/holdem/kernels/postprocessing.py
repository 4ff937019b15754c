"""Post-processing of the policy: thresholding, temperature and blunder removal."""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.strength import compute_hand_strength, estimate_equity
from kibitz.kernel import jit_only_kernel, kernel

PRUNING_THRESHOLD = 0.1  # relative to the most probable move kind, or to the most probable raise size
MIN_PROBABILITY = 1e-12  # scales a pruned move, which thus keeps its order among the candidates
MIN_BREAK_EVEN_EQUITY_FRACTION = 0.75  # an expensive call needs this fraction of its break-even equity


@jit_only_kernel
def _find_blunder(row: Ints) -> int:
    """Return the move to exclude: FOLD with the nuts, CALL for half the stack with low equity, or else 0."""
    hole, board = row[rules.HOLE_CARDS + row[rules.CURRENT_SEAT]], row[rules.BOARD + row[rules.STREET]]
    call_amount = rules.get_call_amount(row)
    if not call_amount:
        return 0
    if compute_hand_strength(hole, board)[0] == 0:
        return rules.FOLD
    is_expensive = 2 * call_amount >= row[rules.STACK + row[rules.CURRENT_SEAT]]
    pot = 0
    for seat in range(row[rules.SEAT_COUNT]):
        pot += (
            min(row[rules.COMMITTED + seat], row[rules.COMMITTED + row[rules.CURRENT_SEAT]] + call_amount)
            + row[rules.DEAD_MONEY + seat]
        )
    min_equity = MIN_BREAK_EVEN_EQUITY_FRACTION * call_amount / (pot + call_amount)
    return rules.CALL if is_expensive and estimate_equity(hole, board) < min_equity else 0


@kernel
def postprocess_policy(
    views: Ints, offsets: Ints, moves: Ints, policy: Floats, temperature: float, call_multiplier: float
) -> Floats:
    """Return the probability with which each move is played, given the ragged `policy`.

    A `temperature` above 1 flattens the distribution over move kinds, but not over raise sizes.
    `call_multiplier` scales the weight of a check or a call.
    """
    probabilities, kind_probabilities = np.empty_like(policy), np.empty(3)
    for index in range(len(views)):
        row = views[index]
        start = offsets[index]
        stop = offsets[index + 1]
        blunder = _find_blunder(row) if stop - start > 1 else 0  # the only allowed move is never excluded
        max_raise_probability = 0.0
        kind_probabilities[:] = 0
        for move_index in range(start, stop):
            probabilities[move_index] = policy[move_index] + MIN_PROBABILITY
            kind_probabilities[rules.get_move_kind(moves[move_index])] += probabilities[move_index]
            max_raise_probability = max(
                max_raise_probability, probabilities[move_index] * (moves[move_index] > 0)
            )
        exponent = 1 / temperature
        if blunder:  # move its probability between fold and call, if both are allowed
            blunder_kind = rules.get_move_kind(blunder)
            replacement_kind = rules.get_move_kind(rules.FOLD + rules.CALL - blunder)
            if kind_probabilities[replacement_kind] > 0:
                kind_probabilities[replacement_kind] += kind_probabilities[blunder_kind]
            kind_probabilities[blunder_kind] = 0
            exponent = 1.0
        min_raise_probability = PRUNING_THRESHOLD * max_raise_probability
        max_kind_probability = max(kind_probabilities[0], kind_probabilities[1], kind_probabilities[2])
        kept_raise_probability, total = 1e-30, 0.0
        for move_index in range(start, stop):
            if moves[move_index] > 0 and probabilities[move_index] >= min_raise_probability:
                kept_raise_probability += probabilities[move_index]
        for move_index in range(start, stop):
            kind = rules.get_move_kind(moves[move_index])
            weight = (kind_probabilities[kind] / max_kind_probability) ** exponent
            is_pruned = weight < PRUNING_THRESHOLD
            if moves[move_index] > 0:  # renormalize over the sizes that are kept
                is_pruned |= probabilities[move_index] < min_raise_probability
                weight *= probabilities[move_index] / kept_raise_probability
            if kind == rules.CALL_KIND:
                weight *= call_multiplier
            probabilities[move_index] = weight * (MIN_PROBABILITY if is_pruned else 1)
            total += probabilities[move_index]
        for move_index in range(start, stop):
            probabilities[move_index] /= total
    return probabilities
