import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kibitz import Advisor, Level
from kibitz.adapters.onnx_runtime import load_model, open_model
from kibitz.games.holdem.game import HOLDEM
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.deals import deal_equal_stacks
from kibitz.games.holdem.rewards import HandBatch, compute_net_chip_rewards, compute_shaped_rewards
from kibitz.games.holdem.training.maddpg import build_recorded_hands
from kibitz.games.holdem.training.methods import TRAINING
from kibitz.games.holdem.training.opponents import SCRIPTED_STRATEGIES, create_network_strategy, play_to_end
from kibitz.games.holdem.training.settings import STATS_FINE_TUNING_SETTINGS
from kibitz.models.manifest import ModelFiles
from kibitz.training.export.onnx_files import create_networks, load_networks
from kibitz.training.methods import RunOptions
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.ppo.vtrace import build_recorded_rollout
from kibitz.training.run import TrainingJob
from kibitz.wire.dataset import encode_record
from kibitz.wire.proto_json import to_json
from tests.support.factories import (
    SMALL_ARCHITECTURE,
    make_model_files,
    make_stored_game,
    make_untrained_model,
    replace_play_fields,
)
from tests.support.holdem_positions import make_holdem_record, play_random_hand
from tests.support.in_process_cli import invoke_kibitz
from tests.support.inference import make_random_states

CPU = torch.device("cpu")
BOARD = "Kd9h5c4s3h"


def sum_rewards_by_seat(record, compute_rewards):
    """Return each seat's total reward, in chips."""
    replay = HOLDEM.parse_record(record)
    hands = HandBatch(replay.states[:-1], replay.moves, np.zeros_like(replay.moves), replay.states[-1:])
    totals = np.bincount(HOLDEM.get_current_players(hands.states), compute_rewards(hands))
    return (totals * record.big_blind).tolist()


def sum_shaped_rewards(record, win_weight=1, bet_weight=1):
    compute_rewards = functools.partial(compute_shaped_rewards, win_weight=win_weight, bet_weight=bet_weight)
    return sum_rewards_by_seat(record, compute_rewards)


def test_shaped_rewards_overpay_winner_compared_with_net_chips():
    record = make_holdem_record("raise 6, fold, call, raise 10, fold", board="Kd9h5c")
    assert sum_shaped_rewards(record) == [0, 19, -6]
    assert sum_rewards_by_seat(record, compute_net_chip_rewards) == [-1, 7, -6]
    assert sum_shaped_rewards(record, win_weight=2, bet_weight=3) == [0, 34, -18]


def test_shaped_rewards_respect_side_pots():
    hole_cards = ["7c2d", "8c2h", "AsAd", "Jc2s"]
    unequal_stacks = make_holdem_record(
        "all-in, all-in, all-in, call", (100, 100, 50, 20), hole_cards=hole_cards, board=BOARD
    )
    assert sum_shaped_rewards(unequal_stacks)[2] == 170
    equal_stacks = make_holdem_record("all-in, call", (50, 50), hole_cards=["AsAd", "7c2d"], board=BOARD)
    assert sum_shaped_rewards(equal_stacks) == [100, -49]


def test_net_chip_rewards_sum_to_each_seats_profit():
    hands, _ = build_recorded_hands({seed: make_stored_game(play_random_hand(seed)) for seed in range(60)})
    hand_and_seat_indices = hands.hand_indices, HOLDEM.get_current_players(hands.states)
    reward_sums = np.zeros((len(hands.final_states), 10))
    np.add.at(reward_sums, hand_and_seat_indices, compute_net_chip_rewards(hands))
    has_acted = np.zeros_like(reward_sums, bool)
    has_acted[hand_and_seat_indices] = True
    profits = HOLDEM.get_outcomes(hands.final_states)
    np.testing.assert_allclose(reward_sums[has_acted], profits[has_acted], atol=1e-3)


def test_recorded_rollout_accepts_any_bet_size_but_requires_all_cards():
    networks = load_networks(ModelFiles.read(HOLDEM), HOLDEM)
    runner = NetworkRunner(TensorGame(HOLDEM), networks.policy, networks.value, CPU)
    records = [play_random_hand(seed) for seed in range(40)]
    rollout = build_recorded_rollout(runner, list(map(make_stored_game, records)), 0.8)
    assert len(rollout.unweighted_advantages) > 0.9 * sum(len(record.play.actions) for record in records)
    assert rollout.unencoded_value_targets.isfinite().all()
    hole_cards = ["", *records[0].play.hole_cards[1:]]
    incomplete_game = make_stored_game(replace_play_fields(records[0], hole_cards=hole_cards))
    assert build_recorded_rollout(runner, [incomplete_game], 0.8) is None
    assert build_recorded_hands({1: incomplete_game}) is None


def compute_winnings_against_caller(networks):
    """Return the mean profit in big blinds, heads-up."""
    files = make_model_files(networks, HOLDEM, parent=make_untrained_model(SMALL_ARCHITECTURE, HOLDEM))
    strategy, rng = create_network_strategy(open_model(HOLDEM, files), Level.STRONG), np.random.default_rng(0)
    states = deal_equal_stacks(20_000, rng, seat_count=2, depth=20, fixed_limit=False)
    return HOLDEM.get_outcomes(play_to_end(states, strategy, SCRIPTED_STRATEGIES["caller"], rng))[:, 0].mean()


@pytest.mark.parametrize(
    ("method_name", "overrides"),
    [
        ("self-play", {"environment_count": 128, "rollout_length": 32}),
        ("maddpg", {"self_play_hand_count": 512, "steps_per_iteration": 4}),
    ],
    ids=["self-play", "maddpg"],
)
def test_learner_beats_caller(method_name, overrides):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    method, networks = TRAINING.methods[method_name], create_networks(HOLDEM, SMALL_ARCHITECTURE)
    defaults = method.get_default_settings(RunOptions(SMALL_ARCHITECTURE, True, CPU, thread_count=1))
    fast_settings = {"batch_size": 1024, "initial_learning_rate": 5e-3, "warmup_iterations": 1}
    learner = method.create_learner(
        networks, defaults.model_copy(update=fast_settings | overrides), CPU, 0, None
    )
    with ThreadPoolExecutor(1) as executor:
        for index in range(50):
            learner.run_iteration(index / 50, executor)
    assert compute_winnings_against_caller(networks) > 0.3  # a policy that ignores its cards breaks even


def test_stats_fine_tuning_preserves_policy_without_stats(tmp_path):
    method = TRAINING.methods["stats"]
    settings = STATS_FINE_TUNING_SETTINGS.model_copy(update={"environment_count": 32})
    for seconds in (0.5, 1):  # the second job resumes from the checkpoint
        job = TrainingJob(
            HOLDEM, method, settings, tmp_path, start=ModelFiles.read(HOLDEM), device=CPU, seed=0
        )
        list(job.run_iterations(job.progress.seconds + seconds, thread_count=1))
    parent, fine_tuned = load_model(HOLDEM), open_model(HOLDEM, job.export_model(""))
    views = HOLDEM.get_views(make_random_states(HOLDEM, 100, 2))
    np.testing.assert_allclose(
        parent.score_moves(views).scores, fine_tuned.score_moves(views).scores, atol=1e-5
    )
    views[:, rules.PLAYER_STATS :] = -1
    assert abs(parent.score_moves(views).scores - fine_tuned.score_moves(views).scores).max() > 1e-3


def test_maddpg_trains_servable_model_from_dataset_alone(tmp_path):
    lines = [to_json(encode_record(play_random_hand(seed, f"h{seed}"))) for seed in range(30)]
    (tmp_path / "hands.jsonl").write_text("\n".join(lines))
    assert invoke_kibitz("dataset", "import", tmp_path / "hands.jsonl", "--data-dir", tmp_path).exit_code == 0
    settings = json.dumps({"self_play_hand_count": 0, "reward": "table"})
    options = ["--method", "maddpg", "--minutes", 0.001, "--arena-deals", 10, "--settings", settings]
    result = invoke_kibitz("train", "holdem", *options, "--data-dir", tmp_path, cwd=tmp_path)
    assert "Saved holdem/" in result.stdout, result.output
    (model_directory,) = (tmp_path / "runs/holdem").glob("[0-9]*")
    advisor = Advisor({"holdem": model_directory}, games=["holdem"])
    assert advisor.list_rules()[1].model_version == f"holdem/{model_directory.name}"
