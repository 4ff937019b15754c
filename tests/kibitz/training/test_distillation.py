"""`kibitz train --method distill`, and search networks that follow the main ones."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from kibitz import ModelError
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.holdem.game import HOLDEM
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture, NetworkSize
from kibitz.models.manifest import ModelFiles
from kibitz.training.export.onnx_files import create_networks, load_networks
from kibitz.training.methods import RunOptions
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.registry import get_training
from kibitz.training.trainer_settings import TrainerSettings
from tests.support.factories import (
    SMALL_ARCHITECTURE,
    FixedSampler,
    make_doudizhu_record,
    make_stored_game,
    make_untrained_model,
)
from tests.support.in_process_cli import invoke_kibitz
from tests.support.inference import make_random_states

CPU = torch.device("cpu")
# Random moves before the test positions: enough to inform the beliefs, and too few for unusual positions.
MOVE_COUNTS = {"doudizhu": 3, "holdem": 1}
SMALL_SIZE = NetworkSize(**SMALL_ARCHITECTURE.model_dump())


def make_test_states(game):
    return make_random_states(game, 200, MOVE_COUNTS[game.name])


def measure_errors(game, states, teacher, policy, value):
    """Return how far `policy` and `value` are from the `teacher` networks: in moves, beliefs and values."""
    tensor_game = TensorGame(game)
    positions = tensor_game.encode_positions(torch.from_numpy(states))
    outputs = []
    for networks in ((teacher.policy, teacher.value), (policy, value)):
        runner = NetworkRunner(tensor_game, *networks, CPU)
        log_probabilities, belief_logits = runner.evaluate_policy(positions)
        _, belief_gradient = runner.compute_belief_loss(positions.states, belief_logits)
        values = runner.run_value(tensor_game.encode_states(positions.states)).detach()
        outputs.append((log_probabilities.exp(), belief_gradient, values))
    return torch.stack([(first - second).abs().mean() for first, second in zip(*outputs, strict=True)])


def run_iterations(learner, iteration_count):
    torch.set_num_threads(1)
    with ThreadPoolExecutor(1) as executor:
        return [learner.run_iteration(index / iteration_count, executor) for index in range(iteration_count)]


def create_distiller(game, teacher):
    torch.manual_seed(0)
    method = get_training(game.name).methods["distill"]
    settings = method.get_default_settings(RunOptions(SMALL_ARCHITECTURE, True, CPU, 1)).model_copy(
        update={
            "batch_size": 256,
            "initial_learning_rate": 1e-2,
            "warmup_iterations": 1,
            "whiten_inputs": False,
        }
    )
    networks = create_networks(game, SMALL_ARCHITECTURE)
    return method.create_learner(networks, settings, CPU, 0, None, teacher=teacher, trains_main_networks=True)


@pytest.mark.parametrize("game_name", ["doudizhu", "holdem"])
def test_student_approaches_policy_beliefs_and_values_of_teacher(game_name):
    game = GAMES[game_name]
    learner, teacher = (
        create_distiller(game, ModelFiles.read(game)),
        load_networks(ModelFiles.read(game), game),
    )
    student, states = (learner.networks.policy, learner.networks.value), make_test_states(game)
    initial_errors = measure_errors(game, states, teacher, *student)
    run_iterations(learner, 8)
    assert (measure_errors(game, states, teacher, *student) < 0.9 * initial_errors).all()


def test_teacher_may_be_of_another_family():
    teacher = make_untrained_model(Architecture(kind="split-dqn", width=8, blocks=1, move_head_width=8))
    metrics = run_iterations(create_distiller(DOUDIZHU, teacher), 3)
    assert metrics[-1]["divergence"] < metrics[0]["divergence"]


FAST_SETTINGS = {
    "initial_learning_rate": 6e-3,
    "warmup_iterations": 1,
    "whiten_inputs": False,
    "batch_size": 256,
}


def assert_search_networks_follow(game, method, settings, states, sampler=None):
    """Train the bundled model with new search networks, which must approach its main networks on `states`."""
    torch.manual_seed(0)
    parent = load_networks(ModelFiles.read(game), game)
    networks = create_networks(game, parent.architecture.model_copy(update={"search": SMALL_SIZE}))
    networks.load_state_dict(parent.state_dict(), strict=False)
    learner = method.create_learner(networks, settings.model_copy(update=FAST_SETTINGS), CPU, 0, sampler)
    # The main networks are frozen, as the learning rate that makes this test short would disrupt them.
    learner._optimizers_by_module |= {networks.policy: [], networks.value: []}
    student = networks.search_policy, networks.search_value
    initial_errors = measure_errors(game, states, networks, *student)
    run_iterations(learner, 16)
    assert (measure_errors(game, states, networks, *student) < initial_errors).all()


def test_search_networks_follow_main_networks_in_trainer():
    records, method = [make_doudizhu_record(seed=seed) for seed in range(2)], get_training("doudizhu").trainer
    states = np.concatenate([DOUDIZHU.parse_record(record.play).states[:-1] for record in records])
    states = states[np.diff(DOUDIZHU.get_legal_moves(states)[0]) > 1]
    settings, sampler = (
        method.get_settings(TrainerSettings(self_play=False)),
        FixedSampler(map(make_stored_game, records)),
    )
    assert_search_networks_follow(DOUDIZHU, method, settings, states, sampler)


@pytest.mark.parametrize(
    ("method_name", "sizes"),
    [
        ("self-play", {"environment_count": 32, "rollout_length": 16}),
        ("maddpg", {"self_play_hand_count": 64, "steps_per_iteration": 1}),
    ],
)
def test_search_networks_follow_main_networks_in_training_method(method_name, sizes):
    method = get_training("holdem").methods[method_name]
    settings = method.get_default_settings(RunOptions(Architecture(), False, CPU, 1)).model_copy(update=sizes)
    assert_search_networks_follow(HOLDEM, method, settings, make_test_states(HOLDEM))


def run_distill_command(output_directory, *options):
    """Distill for one iteration, and return the model."""
    settings = json.dumps({"batch_size": 32, "steps_per_iteration": 1, "whiten_inputs": False})
    common_options = "--minutes", 0.001, "--arena-deals", 2, "--settings", settings, "--out", output_directory
    result = invoke_kibitz("train", "doudizhu", "--method", "distill", *common_options, *options)
    assert result.exit_code == 0, result.stderr
    return ModelFiles.read(DOUDIZHU, Path(result.stdout.split()[-1]))


def test_command_records_teacher_then_adds_search_networks_to_student(tmp_path):
    teacher = ModelFiles.read(DOUDIZHU).manifest
    student = run_distill_command(tmp_path, "--architecture", SMALL_ARCHITECTURE.model_dump_json())
    *teacher_runs, run = student.manifest.training
    assert student.manifest.architecture == SMALL_ARCHITECTURE
    assert [run.command for run in teacher_runs] == [
        f"{run.command}  # trained the teacher {teacher.name}" for run in teacher.training
    ]
    assert f"# all networks distilled from {teacher.name} ({teacher.sha256['policy'][:12]})" in run.command
    assert [result.opponent for result in student.manifest.results] == [teacher.name]

    search_json = json.dumps({"search": SMALL_SIZE.model_dump()})
    student_directory = tmp_path / str(student.manifest.version)
    model = run_distill_command(tmp_path, "--teacher", student_directory, "--architecture", search_json)
    assert model.manifest.architecture.search == SMALL_SIZE
    assert model.networks.items() > student.networks.items()
    assert model.manifest.training[:-1] == student.manifest.training
    assert (
        f"# the search networks distilled from {student.manifest.name}" in model.manifest.training[-1].command
    )


def test_command_rejects_student_that_would_copy_teacher(tmp_path):
    with pytest.raises(ModelError, match="the student would be a copy of the teacher"):
        run_distill_command(tmp_path, "--architecture", '{"search": null}')
