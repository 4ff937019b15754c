import json
import logging
import math

import numpy as np
import pytest
import torch

from kibitz import Actor, GameRecord, GoRecord, GoRules
from kibitz.adapters.onnx_runtime import open_model
from kibitz.games.go.game import GO
from kibitz.games.go.kernels import features
from kibitz.games.go.kernels.board import BLACK, CELL_COUNT, EMPTY, view_as_boards
from kibitz.games.go.notation import MOVES_BY_NAME
from kibitz.games.go.training import gating, quantization, self_play, trajectories
from kibitz.games.go.training.batches import Example, build_batch, compute_losses
from kibitz.games.go.training.learner import GoLearner
from kibitz.games.go.training.methods import TRAINING
from kibitz.games.go.training.networks import GoNetworks
from kibitz.games.go.training.settings import GatingNetworkSettings, GoSettings
from kibitz.games.go.training.trajectories import build_recorded_trajectory
from kibitz.games.go.view import get_history_fields
from kibitz.models.architecture import Architecture
from kibitz.models.manifest import ModelFiles
from kibitz.training.export.onnx_files import load_networks
from kibitz.training.folds import GATE_FOLD, TEST_FOLD, get_fold
from kibitz.training.trainer_settings import TrainerSettings
from tests.support.factories import FixedSampler, make_stored_game
from tests.support.go_positions import SETTLED_DIAGRAM, create_random_table, parse_diagram
from tests.support.in_process_cli import invoke_kibitz

CPU = torch.device("cpu")
TINY_ARCHITECTURE = Architecture(width=8, blocks=1, move_head_width=8)
FAST_SETTINGS = {"batch_size": 16, "steps_per_iteration": 8, "warmup_iterations": 1, "simulations": 4}
OPENING_MOVES = ["C3", "D4", "B5", "E2"]


def make_go_game(play_record, game_id="g", **fields):
    return make_stored_game(GameRecord(game_id, play_record, **fields))


def make_identical_games(count):
    play_record = GoRecord(size=7, komi=0.5, moves=OPENING_MOVES, result="B+R")
    return [make_go_game(play_record, str(index)) for index in range(count)]


def make_batch(play_record, plies):
    trajectory = build_recorded_trajectory(make_go_game(play_record))
    examples = [Example(trajectory, ply, trajectory.get_policy_target(ply)) for ply in plies]
    return build_batch(examples, np.random.default_rng(0), CPU)


def compute_untrained_losses(batch):
    return compute_losses(GoNetworks(TINY_ARCHITECTURE).board(batch.planes), batch)


def test_untrained_loss_equals_uniform_policy_loss_plus_one():
    losses = compute_untrained_losses(make_batch(GoRecord(komi=0, moves=["Q16"], result="B+R"), [0]))
    assert (losses["policy"] + losses["value"]).item() == pytest.approx(math.log(362) + 1, abs=1e-4)


def test_batch_targets_follow_player_to_move_and_symmetry():
    moves = ["A1", "J1", "A2", "pass", "pass"]
    play_record = GoRecord(**get_history_fields(parse_diagram(SETTLED_DIAGRAM, komi=0.5), moves=moves))
    batch = make_batch(play_record, [1] * 8 + [2] * 8)
    assert batch.outcome.tolist() == [-1] * 8 + [1] * 8
    assert (batch.lead + batch.komi).tolist() == [-2.5] * 8 + [2.5] * 8
    assert (batch.ownership * batch.policy[:, :-1]).sum(dim=1).tolist() == [1] * 16
    own_stone_mask = batch.planes[..., features.STONES].flatten(1) > 0
    assert batch.ownership[own_stone_mask].mean() > 0.8


@pytest.mark.parametrize(("territory_scoring", "expected_komis"), [(False, [-6.5, 6.5]), (True, [-7.5, 8.5])])
def test_batch_uses_effective_komi(territory_scoring, expected_komis):
    moves, rules = ["C3", "pass", "D4", "E5"], GoRules(territory_scoring=territory_scoring)
    batch = make_batch(GoRecord(size=7, komi=6.5, rules=rules, moves=moves, result="B+R"), [2, 3])
    assert batch.komi.tolist() == expected_komis


@pytest.mark.parametrize(("territory_scoring", "expected_lead"), [(False, 3), (True, 4)])
def test_playouts_must_agree_with_resignation_under_effective_komi(
    monkeypatch, territory_scoring, expected_lead
):
    black_areas = np.array([1, 4, 4])
    owners = np.where(np.arange(CELL_COUNT) < black_areas[:, None], BLACK, EMPTY)
    monkeypatch.setattr(trajectories, "run_playouts", lambda *_: owners)
    rules = GoRules(territory_scoring=territory_scoring)
    play_record = GoRecord(size=7, komi=0.5, rules=rules, moves=["C3"], result="B+R")
    assert build_recorded_trajectory(make_go_game(play_record)).lead == pytest.approx(expected_lead)


def test_quantization_neither_warns_nor_disables_logging(monkeypatch, caplog):
    planes = make_batch(GoRecord(size=7, moves=OPENING_MOVES, result="0"), range(4)).planes.numpy()
    with monkeypatch.context() as patch:
        patch.delattr(logging, "disable")
        quantization._quantize_trunk(ModelFiles.read(GO).networks["board"], [planes])
    assert not caplog.records


@pytest.mark.parametrize(
    "fields", [{"result": "B+R"}, *({"komi": 7.5, "result": result} for result in ("B+T", "B+0.0", "0"))]
)
def test_value_loss_is_zero_for_unknown_komi_or_aborted_game(fields):
    losses = compute_untrained_losses(make_batch(GoRecord(size=7, moves=OPENING_MOVES, **fields), [0, 1]))
    assert losses["value"] == 0
    assert losses["policy"] > 0


def test_policy_target_of_bot_move_comes_only_from_logged_visits():
    actors = [Actor.PERSON, Actor.BOT, Actor.BOT, Actor.STAND_IN]
    game = make_go_game(GoRecord(size=7, moves=OPENING_MOVES, result="0"), actors=actors)
    game.decisions.add(phase="moves", move_number=1, move="D4", moves=["D4", "E5"], visits=[30, 10])
    trajectory = build_recorded_trajectory(game)
    assert [trajectory.get_policy_target(ply).sum() for ply in range(4)] == [1, 1, 0, 0]
    assert trajectory.get_policy_target(1)[MOVES_BY_NAME["E5"]] == 0.25


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_learner_fits_recorded_moves_excluding_held_out_folds(device):
    torch.manual_seed(0)
    other_size_record = GoRecord(size=5, moves=["A1"], result="0")
    other_size_games = (make_go_game(other_size_record, f"held {index}") for index in range(200))
    held_out_games = [game for game in other_size_games if get_fold(game) in (TEST_FOLD, GATE_FOLD)]
    sampler = FixedSampler(make_identical_games(8) + held_out_games)
    settings = GoSettings(initial_learning_rate=0.02, **FAST_SETTINGS)
    learner = GoLearner(GoNetworks(TINY_ARCHITECTURE), settings, torch.device(device), 0, sampler)
    board_sizes = set()
    learner.networks.board.register_forward_pre_hook(lambda _, inputs: board_sizes.add(inputs[0].shape[1]))
    metrics = [learner.run_iteration(index / 10, None) for index in range(10)]
    assert metrics[-1]["policy_loss"] < metrics[0]["policy_loss"] - 1
    assert metrics[-1]["value_loss"] < 0.5
    assert board_sizes == {7}
    learner.finalize_weights()
    assert torch.equal(learner.networks.expert.outcome.weight, learner.networks.board.outcome.weight)


@pytest.mark.parametrize(
    "overrides",
    [{"self_play_games_by_size": {5: 3}, "search_probability": 0.5}, {"mixture_target": True}],
    ids=["self_play", "mixture"],
)
def test_search_targets_update_only_board_network(overrides):
    networks = load_networks(ModelFiles.read(GO), GO)
    initial_weights = {name: weights.clone() for name, weights in networks.state_dict().items()}
    settings = GoSettings(**FAST_SETTINGS | overrides | {"updates_expert": False, "steps_per_iteration": 2})
    sampler = FixedSampler(make_identical_games(8)) if settings.mixture_target else None
    learner = GoLearner(networks, settings, CPU, 0, sampler)
    assert learner.run_iteration(0, None)["policy_loss"] > 0
    learner.finalize_weights()
    changed_networks = {
        name.split(".")[0]
        for name, weights in networks.state_dict().items()
        if not torch.equal(weights, initial_weights[name])
    }
    assert changed_networks == {"board"}


def test_gate_learns_to_weight_better_expert(monkeypatch):
    def compute_expert_policies(_model, positions, _simulation_count):
        """The imitation expert is better on the small board, and the search on the large one."""
        uniform = np.full_like(positions[0][0].get_policy_target(0), 0.01)
        return [
            self_play.ExpertPolicies(uniform, uniform * (0.1 if trajectory.setup.size == 5 else 10), 0.5)
            for trajectory, _ in positions
        ]

    monkeypatch.setattr(self_play, "compute_expert_policies", compute_expert_policies)
    monkeypatch.setattr(gating, "get_fold", lambda _: GATE_FOLD)
    sizes = (5, 11)
    games = [
        make_go_game(create_random_table(0, size, 9).record(), str(size), abandoned=True) for size in sizes
    ]
    settings = GatingNetworkSettings(
        initial_learning_rate=0.1, positions_per_iteration=32, batch_size=16, warmup_iterations=1
    )
    learner = gating.GateLearner(GoNetworks(TINY_ARCHITECTURE), settings, CPU, 0, FixedSampler(games))
    for index in range(5):
        learner.run_iteration(index / 5, None)
    views = np.concatenate([GO.parse_view(create_random_table(0, size, 4).view()).view for size in sizes])
    expert_output = self_play.create_torch_model(learner.networks).evaluate_expert(views)
    small_board_weight, large_board_weight = expert_output.values[:, 0]
    assert small_board_weight > 0.8 > 0.2 > large_board_weight


def test_trainer_arena_board_size_sets_size_of_every_deal():
    method = TRAINING.trainer
    assert method.get_deal_factory(method.get_settings(TrainerSettings(game="go"))) is None
    settings = method.get_settings(TrainerSettings(game="go", go={"arena_board_size": 5}))
    create_deal, rng = method.get_deal_factory(settings), np.random.default_rng(0)
    assert {view_as_boards(create_deal(rng))["size"].item() for _ in range(30)} == {5}


def test_train_command_exports_model_equal_to_torch_networks(tmp_path):
    settings = {
        "recorded_game_count": 0,
        "self_play_games_by_size": {"5": 2},
        "batch_size": 16,
        "steps_per_iteration": 1,
    }
    options = ("--minutes", 0.002, "--out", tmp_path, "--arena-deals", 2, "--settings", json.dumps(settings))
    result = invoke_kibitz("train", "go", *options)
    assert result.exit_code == 0, result.output
    files = ModelFiles.read(GO, tmp_path / str(ModelFiles.read(GO).manifest.version + 1))
    assert files.networks.keys() == {"board", "board_int8", "expert", "gate"}
    states = GO.create_initial_states(12, np.random.default_rng(3))
    onnx_outputs = open_model(GO, files, int8=False).run_smoke_test(states)
    torch_outputs = self_play.create_torch_model(load_networks(files, GO)).run_smoke_test(states)
    for onnx_output, torch_output in zip(onnx_outputs, torch_outputs, strict=True):
        np.testing.assert_allclose(onnx_output, torch_output, atol=2e-3)
