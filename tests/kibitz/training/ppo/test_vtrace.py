import numpy as np
import pytest
import torch

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.ppo.vtrace import build_recorded_rollout
from tests.support.factories import SMALL_ARCHITECTURE, make_decision_log_event, make_doudizhu_event


@pytest.fixture(scope="module")
def runner():
    """The networks are untrained, so the value of every state is 0."""
    torch.manual_seed(0)
    networks = PolicyValueNetworks(DOUDIZHU.encoder, SMALL_ARCHITECTURE)
    return NetworkRunner(TensorGame(DOUDIZHU), networks.policy, networks.value, torch.device("cpu"))


def test_last_advantage_has_sign_of_players_result(runner):
    for seed in range(10):
        game = make_doudizhu_event(seed=seed).game
        rollout = build_recorded_rollout(runner, [game], gae_lambda=1)
        states, moves = rollout.positions.states.numpy(), rollout.chosen_moves.numpy()
        reward_weights = DOUDIZHU.encoder.compute_reward_weights(states, moves)
        advantages = (rollout.unweighted_advantages.numpy() * reward_weights).sum(axis=1)
        assert np.sign(advantages[-1]) == np.sign(game.points[DOUDIZHU.get_current_players(states)[-1]])


def test_importance_weight_of_deterministic_move_is_policy_probability(runner):
    game = make_doudizhu_event().game
    for move_number, move in enumerate(game.record.doudizhu.plays):
        game.decisions.append(make_decision_log_event(move_number=move_number).decision)
        game.decisions[-1].move = move
    rollout = build_recorded_rollout(runner, [game], gae_lambda=1)
    landlord_outcome = np.sign(game.points[game.record.doudizhu.landlord])
    value = runner.estimate_outcomes(rollout.positions.states[-1:])[0][0, 0].item()
    expected_advantage = rollout.choice_probabilities[-1].item() * (landlord_outcome - value)
    assert rollout.unweighted_advantages[-1, 0].item() == pytest.approx(expected_advantage)


def test_games_without_hands_train_only_value_network(runner):
    games = [make_doudizhu_event(seed=seed).game for seed in range(10)]
    for game in games:
        del game.record.doudizhu.hands[:]
    rollout = build_recorded_rollout(runner, games, gae_lambda=1)
    assert not rollout.unweighted_advantages.any()
    assert not rollout.belief_loss_mask.any()
    assert rollout.unencoded_value_targets.any()
