"""DouDizhu's CUDA kernels, in numba's simulator and through the compiler. Neither needs a GPU."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import layout
from kibitz.games.doudizhu.training import cuda_threads
from kibitz.games.doudizhu.training.methods import TENSOR_GAME
from kibitz.training.ppo.learner import SelfPlayPPOLearner
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.settings import PPOSettings
from tests.support.factories import SMALL_ARCHITECTURE
from tests.support.processes import run_command

# The simulator computes with numpy scalars, which warn of `count_cards`' intended overflow.
pytestmark = pytest.mark.filterwarnings(
    "ignore:overflow encountered in scalar multiply", "ignore:The 'generic' unit"
)

CPU = torch.device("cpu")
COMPILE_SCRIPT = """
import pickle, sys, types
from kibitz.training.cuda.compiler import create_cuda_kernel, cuda

# numba-cuda asks the driver for the compute capability of each callee.
device = types.SimpleNamespace(compute_capability=(9, 0))
sys.modules["numba.cuda.dispatcher"].get_current_device = lambda: device
with open(sys.argv[1], "rb") as file:
    for function, signature in pickle.load(file):
        ptx, _ = cuda.compile_ptx(create_cuda_kernel(function).py_func, signature, cc=(9, 0))
        print(function.__name__, ".entry" in ptx)
"""


@pytest.fixture(scope="module")
def cuda_module():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
        numba.config.reload_config()
        from kibitz.games.doudizhu.training import cuda_game
    return cuda_game


@pytest.fixture(scope="module")
def cuda_game(cuda_module):
    return cuda_module.CudaDoudizhu(CPU)


@pytest.fixture(scope="module")
def states():
    """States of random self-play games in every phase, some with every kicker option or a noisy seat."""
    rng = np.random.default_rng(0)
    environment, batches = TENSOR_GAME.create_environment(64, rng), []
    environment.states[::2, layout.RULE_FLAGS] |= 15
    for _ in range(40):
        batches.append(environment.states)
        offsets, moves = DOUDIZHU.get_legal_moves(environment.states.numpy())
        environment.apply_moves(torch.from_numpy(moves[rng.integers(offsets[:-1], offsets[1:])]), rng)
    pool = torch.cat(batches)
    masks = [pool[:, layout.PHASE] == phase for phase in (layout.BIDDING, layout.DOUBLING, layout.PLAYING)]
    masks += [
        pool[:, layout.HIGH_TEMPERATURE_SEAT_MASK] >> pool[:, layout.TURN] & 1 == 1,
        pool[:, layout.BOMB_COUNT] > 0,
        pool[:, layout.RULE_FLAGS] & layout.NO_SHUFFLE != 0,
        masks[2] & (pool[:, layout.MOVE_COUNT] == 0),
        torch.tensor(
            [min(layout.get_hand_size(row, seat) for seat in range(3)) == 1 for row in pool.numpy()]
        ),
    ]
    return torch.cat([pool[rng.choice(mask.nonzero()[:, 0], 4)] for mask in masks])


def test_moves_and_features_equal_those_of_cpu_kernels(cuda_game, states):
    for method_name in ("encode_positions", "encode_states", "get_current_players"):
        actual, expected = (getattr(game, method_name)(states) for game in (cuda_game, TENSOR_GAME))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_values_beliefs_and_bids_equal_those_of_cpu_kernels(cuda_game, states):
    torch.manual_seed(0)
    outcomes = torch.randn(len(states), DOUDIZHU.encoder.outcome_width)
    belief_logits = torch.randn(len(states), DOUDIZHU.encoder.belief_width)
    actual, expected = (
        [
            game.decode_values(states, outcomes),
            game.compute_value_targets(states, outcomes),
            game.compute_reward_weights(states, states[:, 0]),
            game.compute_belief_loss(states, belief_logits),
            [player.choose_moves(states) for player in game.scripted_players.values()],
        ]
        for game in (cuda_game, TENSOR_GAME)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def test_environment_steps_like_cpu_environment(cuda_game, states):
    rng, positions = np.random.default_rng(0), TENSOR_GAME.encode_positions(states)
    probabilities = torch.from_numpy(rng.random(len(positions.moves), np.float32))
    actual, expected = (game.create_environment(len(states), rng) for game in (cuda_game, TENSOR_GAME))
    actual.states[:] = expected.states[:] = states
    torch.testing.assert_close(
        actual.apply_behavior_policy(positions, probabilities),
        expected.apply_behavior_policy(positions, probabilities),
    )
    terminal_count = 0
    for _ in range(8):
        actual.states[:] = expected.states
        offsets, moves = DOUDIZHU.get_legal_moves(expected.states.numpy())
        last_moves = torch.from_numpy(moves[offsets[1:] - 1])
        result = actual.apply_moves(last_moves, rng)
        torch.testing.assert_close(result, expected.apply_moves(last_moves, rng))
        assert actual.states[~result.is_terminal].equal(expected.states[~result.is_terminal])
        assert not actual.states[result.is_terminal, layout.MOVE_COUNT].any()
        terminal_count += result.is_terminal.sum()
    assert terminal_count >= 3


def test_every_kernel_that_ppo_launches_compiles_to_ptx(cuda_module, cuda_game, monkeypatch, tmp_path):
    launch_threads, launches = cuda_module.launch_threads, set()

    def record_launch(function, *arguments):
        values = tuple(value.numpy() if torch.is_tensor(value) else value for value in arguments)
        launches.add((function, (numba.int64, numba.typeof(values))))
        launch_threads(function, *arguments)

    monkeypatch.setattr(cuda_module, "launch_threads", record_launch)
    torch.manual_seed(0)
    networks = PolicyValueNetworks(DOUDIZHU.encoder, SMALL_ARCHITECTURE)
    settings = PPOSettings(environment_count=4, rollout_length=2, population={"timid": 0.5})
    with ThreadPoolExecutor(1) as executor:
        metrics = SelfPlayPPOLearner(cuda_game, networks, settings, CPU, seed=0).run_iteration(0, executor)
    assert np.isfinite(list(metrics.values())).all()

    (tmp_path / "launches").write_bytes(pickle.dumps(launches))
    lines = run_command(sys.executable, "-c", COMPILE_SCRIPT, tmp_path / "launches").splitlines()
    functions = [
        value
        for value in vars(cuda_threads).values()
        if getattr(value, "__module__", "") == cuda_threads.__name__
    ]
    assert sorted(lines) == sorted(f"{function.__name__} True" for function in functions)
