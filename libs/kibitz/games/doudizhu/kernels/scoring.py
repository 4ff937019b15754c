"""Payoffs, and their encoding as value network outputs.

The multiplier is the stake, doubled for each bomb or rocket played, and once more for a spring (no peasant
played a card) or an anti-spring (the landlord played only once), up to the table's maximum. Each peasant wins
that amount from the landlord or loses it. It is doubled if that peasant doubled, and again if the landlord
doubled.
"""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.doudizhu.kernels.bidding import DOUBLE, has_bid_flag
from kibitz.games.doudizhu.kernels.layout import (
    BOMB_COUNT,
    FINISHED,
    LANDLORD,
    LAST_PLAYER,
    MAX_MULTIPLIER,
    PHASE,
    PLAYING,
    SEAT_COUNT,
    STAKE,
    TURN,
    get_spring_flags,
)
from kibitz.kernel import allocation_free_kernel, inlined_kernel, jit_only_kernel, kernel

# Components of an outcome. The first three are from the landlord's perspective, in units of the stake, and
# sum to what one peasant pays. They are undefined before the play phase, so each seat's points follow.
WIN_INDEX, BOMB_BONUS_INDEX, SPRING_BONUS_INDEX, POINTS_INDEX = range(4)
OUTCOME_WIDTH = POINTS_INDEX + SEAT_COUNT
STAKES_PER_OUTPUT_UNIT = 4  # scales the points to about the magnitude of the network's other outputs


@allocation_free_kernel
def get_multiplier(row: Ints, doubling_count: int) -> int:
    """Return the stake doubled `doubling_count` times, up to the table's maximum multiplier."""
    uncapped = max(row[STAKE], 1) << doubling_count
    return int(min(uncapped, row[MAX_MULTIPLIER]) if row[MAX_MULTIPLIER] else uncapped)


@allocation_free_kernel
def get_bomb_factor(row: Ints) -> float:
    """Return the factor by which the bombs played so far have multiplied the stake."""
    return get_multiplier(row, row[BOMB_COUNT]) / get_multiplier(row, 0)


@jit_only_kernel
def is_multiplier_capped(row: Ints, extra_doublings: int) -> bool:
    """Return whether the multiplier is at the table's maximum after `extra_doublings` more doublings."""
    max_multiplier = row[MAX_MULTIPLIER]
    return bool(max_multiplier and get_multiplier(row, row[BOMB_COUNT] + extra_doublings) == max_multiplier)


@allocation_free_kernel
def write_seat_points(row: Ints, outcome: Floats) -> None:
    """Set `outcome[POINTS_INDEX:]` from the first three components of `outcome`."""
    landlord = row[LANDLORD]
    payment = get_multiplier(row, 0) * (
        outcome[WIN_INDEX] + outcome[BOMB_BONUS_INDEX] + outcome[SPRING_BONUS_INDEX]
    )
    outcome[POINTS_INDEX + landlord] = 0
    for relative_seat in range(1, SEAT_COUNT):
        seat = (landlord + relative_seat) % SEAT_COUNT
        outcome[POINTS_INDEX + seat] = (
            -payment * (1 + has_bid_flag(row, seat, DOUBLE)) * (1 + has_bid_flag(row, landlord, DOUBLE))
        )
        outcome[POINTS_INDEX + landlord] -= outcome[POINTS_INDEX + seat]


@inlined_kernel
def write_outcome(row: Ints, outcome: Floats) -> None:
    """Fill the zeroed `outcome`, unless `row` is a void deal or is not terminal."""
    if row[PHASE] == FINISHED and row[STAKE]:
        is_landlord_win = row[LAST_PLAYER] == row[LANDLORD]
        is_spring, is_anti_spring = get_spring_flags(row)
        sign, bomb_factor = 1 if is_landlord_win else -1, get_bomb_factor(row)
        doubling_count = row[BOMB_COUNT] + (is_spring if is_landlord_win else is_anti_spring)
        total_factor = get_multiplier(row, doubling_count) / get_multiplier(row, 0)
        outcome[WIN_INDEX] = sign
        outcome[BOMB_BONUS_INDEX] = sign * (bomb_factor - 1)
        outcome[SPRING_BONUS_INDEX] = sign * (total_factor - bomb_factor)
        write_seat_points(row, outcome)


@kernel
def get_outcomes(states: Ints) -> Floats:
    """Return (states, OUTCOME_WIDTH), with zeros for a void deal or a non-terminal state."""
    outcomes = np.zeros((len(states), OUTCOME_WIDTH), np.float32)
    for index in range(len(states)):
        write_outcome(states[index], outcomes[index])
    return outcomes


@inlined_kernel
def write_decoded_value(row: Ints, output: Floats, outcome: Floats) -> None:
    """Convert the value network's `output` for `row` into the zeroed `outcome`.

    The output is from the perspective of the current player's side, and includes only future doublings.
    """
    if row[PHASE] < PLAYING:
        scale = STAKES_PER_OUTPUT_UNIT * get_multiplier(row, 0)
        for relative_seat in range(SEAT_COUNT):
            seat = (row[TURN] + relative_seat) % SEAT_COUNT
            outcome[POINTS_INDEX + seat] = scale * output[POINTS_INDEX + relative_seat]
        return
    sign, bomb_factor = 1 if row[TURN] == row[LANDLORD] else -1, get_bomb_factor(row)
    bonus_scale = 0.0 if is_multiplier_capped(row, 0) else sign * bomb_factor
    outcome[WIN_INDEX] = sign * output[WIN_INDEX]
    past_bomb_bonus = outcome[WIN_INDEX] * (bomb_factor - 1)
    outcome[BOMB_BONUS_INDEX] = past_bomb_bonus + bonus_scale * output[BOMB_BONUS_INDEX]
    outcome[SPRING_BONUS_INDEX] = bonus_scale * output[SPRING_BONUS_INDEX]
    write_seat_points(row, outcome)


@kernel
def decode_values(states: Ints, outputs: Floats) -> Floats:
    """Convert value network `outputs` to outcomes; both are (states, OUTCOME_WIDTH)."""
    outcomes = np.zeros((len(states), OUTCOME_WIDTH), np.float32)
    for index in range(len(states)):
        write_decoded_value(states[index], outputs[index], outcomes[index])
    return outcomes


@inlined_kernel
def write_value_target(row: Ints, outcome: Floats, target: Floats) -> None:
    """The inverse of `write_decoded_value`. `target` must be zeroed."""
    if row[PHASE] < PLAYING:
        scale = STAKES_PER_OUTPUT_UNIT * get_multiplier(row, 0)
        for relative_seat in range(SEAT_COUNT):
            seat = (row[TURN] + relative_seat) % SEAT_COUNT
            target[POINTS_INDEX + relative_seat] = outcome[POINTS_INDEX + seat] / scale
        return
    sign, bomb_factor = 1 if row[TURN] == row[LANDLORD] else -1, get_bomb_factor(row)
    past_bomb_bonus = outcome[WIN_INDEX] * (bomb_factor - 1)
    target[WIN_INDEX] = sign * outcome[WIN_INDEX]
    target[BOMB_BONUS_INDEX] = sign * (outcome[BOMB_BONUS_INDEX] - past_bomb_bonus) / bomb_factor
    target[SPRING_BONUS_INDEX] = sign * outcome[SPRING_BONUS_INDEX] / bomb_factor


@kernel
def compute_value_targets(states: Ints, outcomes: Floats) -> Floats:
    """Convert `outcomes` to value network outputs: the inverse of `decode_values`."""
    targets = np.zeros((len(states), OUTCOME_WIDTH), np.float32)
    for index in range(len(states)):
        write_value_target(states[index], outcomes[index], targets[index])
    return targets


@inlined_kernel
def write_reward_weights(row: Ints, win_weight: float, weights: Floats) -> None:
    """Fill the zeroed `weights` with one row of `compute_reward_weights`."""
    if row[PHASE] < PLAYING:
        weights[POINTS_INDEX + row[TURN]] = 1 / (STAKES_PER_OUTPUT_UNIT * get_multiplier(row, 0))
    else:
        signed_scale = (1 if row[TURN] == row[LANDLORD] else -1) / get_bomb_factor(row)
        weights[WIN_INDEX] = signed_scale * win_weight
        weights[BOMB_BONUS_INDEX] = weights[SPRING_BONUS_INDEX] = signed_scale


@kernel
def compute_reward_weights(states: Ints, win_weight: float) -> Floats:
    """Return each outcome component's weight in the current player's reward, per unit of current stake."""
    weights = np.zeros((len(states), OUTCOME_WIDTH), np.float32)
    for index in range(len(states)):
        write_reward_weights(states[index], win_weight, weights[index])
    return weights
