"""The self-play environment. It samples every rule but the kicker options, and weakens some seats."""

from typing import Any

import numpy as np

from kibitz.arrays import EPSILON, Bools, Floats, Ints, compute_row_indices, softmax
from kibitz.games.contract import States
from kibitz.games.doudizhu.kernels.deals import deal_states
from kibitz.games.doudizhu.kernels.layout import (
    CALL_AND_ROB,
    HIGH_TEMPERATURE_SEAT_MASK,
    NO_SHUFFLE,
    PHASE,
    PLAYING,
    SEAT_COUNT,
    TURN,
    WITH_DOUBLING,
)

BIDDING_FRACTION, DOUBLING_FRACTION, NO_SHUFFLE_FRACTION = 0.4, 0.2, 0.07
CALL_AND_ROB_FRACTION = 0.5  # of the games with bidding
MAX_MULTIPLIER_PROBABILITIES = {0: 0.76, 1: 0.18, 4: 0.02, 8: 0.02, 16: 0.02}  # at 1, only wins count
NO_SHUFFLE_MAX_MULTIPLIER = 64  # without a limit, a few very large payoffs would dominate the gradient
HIGH_TEMPERATURE_SEAT_FRACTION, HIGH_TEMPERATURE = 0.05, 5.0


def deal_training_states(count: int, rng: np.random.Generator) -> States:
    """Return `count` new games, with random rules and high-temperature seats."""

    def sample_mask(probability: float) -> Bools:
        return rng.random(count) < probability

    has_bidding, is_no_shuffle = sample_mask(BIDDING_FRACTION), sample_mask(NO_SHUFFLE_FRACTION)
    rule_flags = (
        has_bidding * CALL_AND_ROB * sample_mask(CALL_AND_ROB_FRACTION)
        | WITH_DOUBLING * sample_mask(DOUBLING_FRACTION)
        | NO_SHUFFLE * is_no_shuffle
    )
    max_multipliers = rng.choice(
        list(MAX_MULTIPLIER_PROBABILITIES), count, p=list(MAX_MULTIPLIER_PROBABILITIES.values())
    )
    max_multipliers = np.where(max_multipliers, max_multipliers, NO_SHUFFLE_MAX_MULTIPLIER * is_no_shuffle)
    states = deal_states(count, rng, has_bidding, rule_flags, max_multipliers)
    states[:, HIGH_TEMPERATURE_SEAT_MASK] = sum(
        sample_mask(HIGH_TEMPERATURE_SEAT_FRACTION) << seat for seat in range(SEAT_COUNT)
    )
    return states


def is_high_temperature_turn(states: Any) -> Any:
    """Return the mask of the `states`, an array or a tensor, whose move is sampled at HIGH_TEMPERATURE."""
    return (states[:, HIGH_TEMPERATURE_SEAT_MASK] >> states[:, TURN] & 1 == 1) & (states[:, PHASE] == PLAYING)


class DoudizhuEnvironment:
    """A `SelfPlayEnvironment` in which a random subset of the seats sample plays at HIGH_TEMPERATURE."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.states = deal_training_states(count, rng)

    def apply_behavior_policy(
        self, offsets: Ints, moves: Ints, probabilities: Floats
    ) -> tuple[Floats, Bools]:
        is_high_temperature = is_high_temperature_turn(self.states)
        tempered_probabilities = softmax(
            offsets, np.divide(np.log(probabilities + EPSILON), HIGH_TEMPERATURE)
        )
        return np.where(
            is_high_temperature[compute_row_indices(offsets)], tempered_probabilities, probabilities
        ), ~is_high_temperature

    def update_and_reset(self, states: States, terminal_mask: Bools, rng: np.random.Generator) -> None:
        states[terminal_mask] = deal_training_states(int(terminal_mask.sum()), rng)
        self.states = states
