import copy
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kibitz import KibitzError
from kibitz.adapters.onnx_runtime import open_model
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import layout
from kibitz.games.doudizhu.training.methods import TENSOR_GAME, TRAINING
from kibitz.games.holdem.game import HOLDEM
from kibitz.models.manifest import ModelFiles
from kibitz.search.evaluator import HeuristicEvaluator
from kibitz.training.export.onnx_files import load_networks
from kibitz.training.ppo.learner import SelfPlayPPOLearner
from kibitz.training.ppo.population import Population
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.self_play import SelfPlayCollector
from kibitz.training.ppo.settings import PPOSettings
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.run import TrainingJob
from tests.support.factories import make_untrained_model
from tests.support.in_process_cli import invoke_kibitz
from tests.support.inference import make_random_states

CPU = torch.device("cpu")
NO_BIDDERS = dict.fromkeys(TENSOR_GAME.scripted_players, 0)


def collect_rollout(game, fractions):
    networks = load_networks(ModelFiles.read(game.game), game.game)
    collector = SelfPlayCollector(
        PPOSettings(environment_count=400, rollout_length=3), Population(game, fractions, CPU)
    )
    return collector.collect_rollout(
        NetworkRunner(game, networks.policy, networks.value, CPU), np.random.default_rng(0)
    )


def apply_only_member(name, states):
    """Return the positions of `states`, and the probabilities of the member `name` for them."""
    positions, population = (
        TENSOR_GAME.encode_positions(states),
        Population(TENSOR_GAME, NO_BIDDERS | {name: 0.5}, CPU),
    )
    member_indices = torch.zeros((len(states), 3), dtype=torch.int64)
    probabilities, is_on_policy = population.apply_member_policies(
        member_indices, positions, torch.zeros(len(positions.moves))
    )
    assert not is_on_policy.any()
    return positions, probabilities


@pytest.mark.parametrize(
    ("fractions", "expected_fraction"), [({}, 0.3), (NO_BIDDERS, 0), ({"absent": 0.5}, 0.7)]
)
def test_scripted_bids_are_excluded_from_policy_loss(fractions, expected_fraction):
    rollout = collect_rollout(TENSOR_GAME, fractions)
    states, is_excluded = rollout.positions.states, ~rollout.policy_loss_mask
    is_bid = states[:, layout.PHASE] < layout.PLAYING
    assert is_excluded[is_bid].float().mean().item() == pytest.approx(expected_fraction, abs=0.07)
    assert not is_excluded[~is_bid & (states[:, layout.HIGH_TEMPERATURE_SEAT_MASK] == 0)].any()


def test_member_moves_are_played_in_any_card_game():
    rollout = collect_rollout(TensorGame(HOLDEM), {"rules": 0.9})
    assert rollout.policy_loss_mask.float().mean() < 0.2
    output = HeuristicEvaluator(HOLDEM).score_moves(HOLDEM.get_views(rollout.positions.states.numpy()))
    best_scores = np.maximum.reduceat(output.scores, output.offsets[:-1])
    is_best = output.scores[output.offsets[:-1] + rollout.choice_indices.numpy()] == best_scores
    assert is_best[~rollout.policy_loss_mask.numpy()].mean() > 0.95  # the rest have the environment's biases


def test_bidders_differ_in_how_often_they_bid():
    states = torch.from_numpy(DOUDIZHU.create_initial_states(500, np.random.default_rng(0), full_game=True))
    bid_rates = {}
    for name in TENSOR_GAME.scripted_players:
        positions, probabilities = apply_only_member(name, states)
        bid_rates[name] = probabilities[positions.moves != 0].sum().item() / len(states)
    assert bid_rates == {"absent": 0, "timid": pytest.approx(0.13, abs=0.05), "reckless": 1}


def test_model_directory_plays_its_own_policy(tmp_path):
    make_untrained_model().write(tmp_path)
    states = make_random_states(DOUDIZHU, 20, 4)
    expected = open_model(DOUDIZHU, make_untrained_model()).score_moves(DOUDIZHU.get_views(states)).scores
    np.testing.assert_allclose(
        apply_only_member(str(tmp_path), torch.from_numpy(states))[1], expected, atol=0.01
    )


@pytest.mark.parametrize(
    ("fractions", "expected_error"),
    [
        (
            {"shy": 0.1},
            "'shy' is not a model directory, nor one of timid, reckless, absent, rules, bundled, past",
        ),
        ({"rules": 0.7}, "takes 1 of the seats; the maximum is 0.9"),
    ],
)
def test_invalid_population_is_rejected(tmp_path, fractions, expected_error):
    with pytest.raises(KibitzError, match=expected_error):
        invoke_kibitz(
            "train", "doudizhu", "--out", tmp_path, "--settings", json.dumps({"population": fractions})
        )


def test_past_versions_stay_frozen_across_checkpoint():
    settings = PPOSettings(environment_count=16, population={"past": 0.5}, past_version_count=2)
    first, second = (
        SelfPlayPPOLearner(TENSOR_GAME, load_networks(make_untrained_model(), DOUDIZHU), settings, CPU, 0)
        for _ in range(2)
    )
    with ThreadPoolExecutor(1) as executor:
        first.run_iteration(0, executor)
        expected_weights = copy.deepcopy(first.networks.state_dict())
        first.run_iteration(0.5, executor)
        second.load_state_dict(first.state_dict())
        second.run_iteration(0.75, executor)
    (past_version,) = second.get_past_versions()
    assert past_version.decision_count == 16 * settings.rollout_length
    torch.testing.assert_close(past_version.networks.state_dict(), expected_weights, rtol=0, atol=0)


def test_run_saves_past_versions_that_arena_can_play(tmp_path, monkeypatch):
    settings = PPOSettings(environment_count=16, population={"past": 0.2}, past_version_count=2)
    method, start = TRAINING.methods["self-play"], make_untrained_model()
    job = TrainingJob(DOUDIZHU, method, settings, tmp_path, start=start, device=CPU, seed=0)
    clock = SimpleNamespace(perf_counter=itertools.count().__next__, process_time=float)
    monkeypatch.setattr("kibitz.training.run.time", clock)
    assert len(list(job.run_iterations(total_seconds=4, thread_count=1))) == 4
    past_directory = job.save_model(job.export_model("kibitz train")) / "past/1"
    (run,) = ModelFiles.read(DOUDIZHU, past_directory).manifest.training
    assert (run.command, run.decisions) == ("kibitz train  # exported after 50% of its decisions", 512)
    for opponent in ("strong", *TENSOR_GAME.scripted_players):
        options = "--opponent", opponent, "--opponent-model", past_directory, "--bidding", "--deals", 2
        assert f"strong against {opponent}, 2 deals" in invoke_kibitz("arena", "doudizhu", *options).stdout
