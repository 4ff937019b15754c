import numpy as np
import torch

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.training.ppo.ragged import build_ragged_index, sample_index_per_row
from kibitz.training.ppo.tensor_game import Positions, TensorGame
from tests.support.inference import make_random_states


def test_sample_rows_follows_probabilities_and_skips_zeros():
    row_count, row = 1000, torch.tensor([0, 0.25, 0, 0.75, 0])
    offsets, _ = build_ragged_index(torch.full((row_count,), len(row)))
    indices = sample_index_per_row(offsets, row.repeat(row_count), torch.arange(row_count) / row_count)
    assert (indices - offsets[:-1]).bincount(minlength=len(row)).tolist() == [0, 250, 0, 750, 0]


def test_selected_and_concatenated_positions_equal_those_encoded_directly():
    game, states = TensorGame(DOUDIZHU), torch.from_numpy(make_random_states(DOUDIZHU, 40, 6))
    indices = torch.from_numpy(np.random.default_rng(0).integers(len(states), size=25))
    positions = Positions.concatenate([game.encode_positions(part) for part in states.split(15)])
    selection, move_indices = positions.select_rows(indices)
    torch.testing.assert_close(selection, game.encode_positions(states[indices]))
    assert positions.moves[move_indices].equal(selection.moves)
