import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kibitz.adapters.onnx_runtime import open_model
from kibitz.arrays import compute_row_indices, softmax
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.training.methods import TENSOR_GAME
from kibitz.training.evaluation import arena, players
from kibitz.training.ppo.async_learner import AsyncPPOLearner
from kibitz.training.ppo.learner import SelfPlayPPOLearner
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.settings import PPOSettings
from tests.support.factories import SMALL_ARCHITECTURE, make_model_files, make_untrained_model
from tests.support.inference import make_random_states

FAST_SETTINGS = PPOSettings(
    environment_count=256, batch_size=1024, initial_learning_rate=4e-3, warmup_iterations=1
)
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def create_learner(learner_type, settings, device):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    networks = PolicyValueNetworks(DOUDIZHU.encoder, SMALL_ARCHITECTURE)
    return learner_type(TENSOR_GAME, networks, settings, torch.device(device), seed=0)


def run_iterations(learner, iteration_count, thread_count):
    with ThreadPoolExecutor(thread_count) as executor:
        return [learner.run_iteration(index / iteration_count, executor) for index in range(iteration_count)]


def train_by_self_play(device, iteration_count, thread_count):
    learner = create_learner(SelfPlayPPOLearner, FAST_SETTINGS, device)
    run_iterations(learner, iteration_count, thread_count)
    return learner.networks


@pytest.mark.parametrize("device", DEVICES)
def test_self_play_learner_beats_random_player(device):
    files = make_model_files(train_by_self_play(device, 60, thread_count=2), parent=make_untrained_model())
    player = players.create_network_player(open_model(DOUDIZHU, files))
    *_, stats = arena.play_match(DOUDIZHU, player, arena.create_random_player(DOUDIZHU), 200, seed=0)
    assert stats.win_rate.mean > 0.85


def test_self_play_weights_are_independent_of_thread_count():
    sequential, parallel = (train_by_self_play("cpu", 3, thread_count) for thread_count in (1, 2))
    torch.testing.assert_close(sequential.state_dict(), parallel.state_dict(), rtol=0, atol=0)


@torch.no_grad()
def compute_winning_move_probability(networks):
    """Return the policy's mean probability of playing its last cards, in random games where it can."""
    states = np.concatenate(
        [make_random_states(DOUDIZHU, 300, move_count) for move_count in range(24, 36, 2)]
    )
    offsets, moves = DOUDIZHU.get_legal_moves(states)
    row_indices = compute_row_indices(offsets)
    is_winning = DOUDIZHU.is_terminal(DOUDIZHU.apply_moves(states[row_indices], moves))
    inputs = *DOUDIZHU.encoder.encode_views(DOUDIZHU.get_views(states), offsets, moves), row_indices
    logits, _ = copy.deepcopy(networks.policy).cpu()(*map(torch.from_numpy, inputs))
    return softmax(offsets, logits.numpy())[is_winning].mean()


@pytest.mark.parametrize("device", DEVICES)
def test_async_learner_improves_policy_with_small_kl(device):
    settings = FAST_SETTINGS.model_copy(update={"rollout_worker_count": 3, "environment_count": 64})
    learner = create_learner(AsyncPPOLearner, settings, device)
    initial_probability = compute_winning_move_probability(learner.networks)
    metrics = run_iterations(learner, 20, thread_count=1)
    assert metrics[-1]["decisions"] == 3 * 64 * 16
    assert metrics[-1]["entropy"] < 0.95 * metrics[0]["entropy"]
    assert compute_winning_move_probability(learner.networks) > initial_probability + 0.1
    assert 0 < metrics[-1]["divergence"] < 0.1


@pytest.mark.parametrize(("exponent", "expected_coefficients"), [(1, [0.9, 0.5, 0.1]), (3, [0.9, 0.8, 0.1])])
def test_entropy_decay_exponent_delays_schedule(exponent, expected_coefficients):
    settings = PPOSettings(
        initial_entropy_coefficient=0.9, final_entropy_coefficient=0.1, entropy_decay_exponent=exponent
    )
    learner = create_learner(SelfPlayPPOLearner, settings, "cpu")
    coefficients = [learner._get_entropy_coefficient(progress) for progress in (0, 0.5, 1)]
    assert coefficients == pytest.approx(expected_coefficients)
