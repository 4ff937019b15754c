"""The imitation and DQN baselines: training, ONNX export and serving."""

import functools
import itertools

import numpy as np
import pytest
import torch

from kibitz import Client, DoudizhuTable, GameRecord, InvalidRequestError, Level, Source
from kibitz.adapters.onnx_runtime import open_model
from kibitz.arrays import softmax
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.baseline_actions import split_mains_and_kickers
from kibitz.games.doudizhu.training.dqn import DqnLearner
from kibitz.games.doudizhu.training.examples import build_policy_tensors, extract_examples
from kibitz.games.doudizhu.training.imitation import ImitationLearner, sample_balanced_indices
from kibitz.games.doudizhu.training.settings import DqnSettings, ImitationSettings
from kibitz.models.architecture import Architecture
from kibitz.training.evaluation import arena, players
from kibitz.training.export.onnx_files import create_networks, load_networks
from tests.support.doudizhu_positions import make_example_view
from tests.support.factories import FixedSampler, make_model_files, make_stored_game
from tests.support.in_process_cli import invoke_kibitz
from tests.support.inference import make_deterministic_request, make_random_states
from tests.support.processes import Server
from tests.support.waiting import wait_until

CPU = torch.device("cpu")


@functools.cache
def make_predictable_games():
    """Each player makes its first legal move, or its last at every third ply."""
    games = []
    for seed in range(12):
        table = DoudizhuTable(seed)
        table.play("bid 3")
        while not table.finished:
            table.play(table.legal_moves()[-1 if table.move_count % 3 == 0 else 0])
        games.append(make_stored_game(GameRecord(f"g{seed}", table.record())))
    return games


def train_networks(learner_type, settings, iteration_count, **architecture_fields):
    """Return the trained networks, and the loss of each iteration."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    networks = create_networks(DOUDIZHU, Architecture(**architecture_fields))
    learner = learner_type(networks, settings, CPU, 0, FixedSampler(make_predictable_games()))
    losses = [
        learner.run_iteration(index / iteration_count, None)["loss"] for index in range(iteration_count)
    ]
    return networks, losses


@pytest.mark.parametrize(("kind", "optimizer"), [("cnn", "sgd"), ("resnet", "adam"), ("cbam", "adadelta")])
def test_imitation_learner_reduces_loss(kind, optimizer):
    settings = ImitationSettings(
        optimizer=optimizer, batch_size=32, steps_per_iteration=5, warmup_iterations=1
    )
    _, losses = train_networks(ImitationLearner, settings, 6, kind=kind, width=4, blocks=1)
    assert losses[-1] < 0.7 * losses[0]


def test_resnet_has_34_weight_layers_excluding_shortcuts():
    modules = create_networks(DOUDIZHU, Architecture(kind="resnet", width=4)).modules()
    layer_count = sum(
        isinstance(module, torch.nn.Linear) or getattr(module, "kernel_size", 0) == (3, 3)
        for module in modules
    )
    assert layer_count == 34


def test_balanced_sampling_equalizes_move_kinds():
    moves = extract_examples(make_predictable_games()).moves
    kinds = moves >> 60 & 15
    for exponent, expected_fraction in ((0, np.bincount(kinds).max() / len(kinds)), (1, 1 / len(set(kinds)))):
        sampled_kinds = kinds[sample_balanced_indices(moves, 20_000, exponent, np.random.default_rng(0))]
        assert np.bincount(sampled_kinds).max() / 20_000 == pytest.approx(expected_fraction, abs=0.02)


@pytest.fixture(scope="module")
def split_dqn():
    settings = DqnSettings(
        environment_count=512,
        batch_size=256,
        steps_per_iteration=2,
        classifier_steps=10,
        initial_learning_rate=3e-3,
    )
    return train_networks(DqnLearner, settings, 70, kind="split-dqn", width=48, blocks=1, move_head_width=32)[
        0
    ]


def test_split_dqn_beats_random_player(split_dqn):
    player = players.create_network_player(open_model(DOUDIZHU, make_model_files(split_dqn)))
    *_, stats = arena.play_match(DOUDIZHU, player, arena.create_random_player(DOUDIZHU), 200, seed=1)
    assert stats.win_rate.mean - stats.win_rate.margin > 0.55


def test_split_dqn_selects_main_action_before_kickers(split_dqn):
    views = DOUDIZHU.get_views(make_random_states(DOUDIZHU, 50, 0))
    offsets, moves = DOUDIZHU.get_legal_moves(views)
    inputs, main_actions = (
        build_policy_tensors("split-dqn", views, offsets, moves, CPU),
        split_mains_and_kickers(moves)[0],
    )
    landlord_network = split_dqn.policy.seats[0]
    move_values = landlord_network(*inputs).detach().numpy()
    main_values = landlord_network.main(*inputs[:-1]).detach().numpy()
    for start, stop in itertools.pairwise(offsets):
        row = slice(start, stop)
        assert main_actions[row][move_values[row].argmax()] == main_actions[row][main_values[row].argmax()]
    assert (move_values < main_values - 1e-3).any()


@pytest.mark.parametrize(
    ("kind", "learner_type", "settings"),
    [
        ("cbam", ImitationLearner, ImitationSettings(batch_size=16, steps_per_iteration=1)),
        ("dqn", DqnLearner, DqnSettings(environment_count=16, classifier_steps=1)),
    ],
    ids=["cbam", "dqn"],
)
def test_onnx_round_trip_preserves_probabilities(kind, learner_type, settings):
    networks, _ = train_networks(learner_type, settings, 1, kind=kind, width=4, blocks=1, move_head_width=4)
    files, views = make_model_files(networks), DOUDIZHU.get_views(make_random_states(DOUDIZHU, 9, 4))
    served = open_model(DOUDIZHU, files).score_moves(views)
    inputs = build_policy_tensors(kind, views, served.offsets, served.moves, CPU)
    for torch_networks in (networks, load_networks(files, DOUDIZHU)):
        logits = torch_networks.policy.eval()(*inputs).detach().numpy()
        np.testing.assert_allclose(served.scores, softmax(served.offsets, logits), atol=1e-4)


def test_imitation_model_trained_from_dataset_is_served_by_name(advisor, tmp_path):
    def run_on_data_directory(*arguments):
        return invoke_kibitz(*arguments, "--data-dir", server.data_dir, cwd=tmp_path).output

    train = ("train", "doudizhu", "--method", "imitation", "--minutes", 0.001, "--arena-deals", 2)
    with (
        Server(env={"KIBITZ_POLL_SECONDS": "0.05"}) as server,
        Client(server.wait_until_ready().grpc_target) as client,
    ):
        assert "not residual" in run_on_data_directory(*train, "--architecture", '{"kind": "residual"}')
        options = ("--level", "expert", "--effort", 1, "--games", 4, "--server", server.grpc_target)
        assert invoke_kibitz("simulate", *options).exit_code == 0
        assert "Saved doudizhu/1" in run_on_data_directory(*train, "--architecture", '{"width": 4}')
        name = run_on_data_directory("models", "add", "doudizhu", "runs/doudizhu/1").split()[0]
        with pytest.raises(InvalidRequestError, match="available models are"):
            client.decide(make_deterministic_request(make_example_view(), model=name))

        assert client.offer_model(name).offered == (name,)
        wait_until(lambda: client.list_rules()[0].offered_models == (name,))
        for level, source in ((Level.STRONG, Source.NETWORK), (Level.EXPERT, Source.SEARCH)):
            answer = client.decide(make_deterministic_request(make_example_view(), model=name, level=level))
            assert (answer.model_version, answer.source) == (name, source)
        bid = client.decide(make_deterministic_request(DOUDIZHU.example_views[0], model=name)).move
        assert bid in ("pass", "bid 2", "bid 3")
        assert client.decide(make_deterministic_request(make_example_view())).model_version != name
        assert "offered" not in run_on_data_directory("models", "offer", name, "--withdraw")
