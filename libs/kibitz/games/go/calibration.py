"""Calibration positions for int8 quantization of Go networks, and the accuracy check on the result."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kibitz.arrays import sample_index_per_row
from kibitz.games.contract import States, Views
from kibitz.games.go.game import GO, create_random_opening
from kibitz.models.card_model import Model

MAX_TOTAL_VARIATION, MAX_VALUE_ERROR = 0.08, 0.05


class QuantizationMetrics(NamedTuple):
    """The difference between a quantized model and the original, averaged over positions."""

    total_variation: float
    """The total variation distance between the policies."""
    value_error: float
    """The absolute difference between the expected outcomes."""

    @property
    def is_acceptable(self) -> bool:
        return self.total_variation <= MAX_TOTAL_VARIATION and self.value_error <= MAX_VALUE_ERROR


def generate_positions(model: Model, game_counts_by_size: dict[int, int]) -> Iterator[States]:
    """For each board size, yield every third position of games sampled from the policy of `model`."""
    rng = np.random.default_rng(0)
    for size, game_count in game_counts_by_size.items():
        states_by_ply = [
            States(np.concatenate([create_random_opening(size, rng) for _ in range(game_count)]))
        ]
        for _ in range(size**2 * 3 // 4):
            policy_output = model.score_moves(Views(states_by_ply[-1]))
            move_indices = sample_index_per_row(
                policy_output.offsets, policy_output.scores, rng.random(game_count)
            )
            states_by_ply.append(GO.apply_moves(states_by_ply[-1], policy_output.moves[move_indices]))
        yield States(np.concatenate(states_by_ply[::3]))


def measure_quantization_error(
    float_model: Model, quantized_model: Model, views: Views
) -> QuantizationMetrics:
    """Compare the two models on `views`, which should not include the calibration positions."""
    expected, actual = float_model.score_moves(views), quantized_model.score_moves(views)
    assert expected.values is not None
    assert actual.values is not None
    total_variation = np.abs(expected.scores - actual.scores).sum() / 2 / len(views)
    value_error = np.abs(expected.values - actual.values)[:, 0].mean()
    return QuantizationMetrics(float(total_variation), float(value_error))
