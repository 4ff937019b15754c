import json

import pytest
import torch

from kibitz import KibitzError
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture
from kibitz.training.methods import RunOptions
from kibitz.training.ppo.settings import TrainerPPOSettings
from kibitz.training.registry import get_training
from kibitz.training.renamed_settings import RENAMED_KEYS
from kibitz.training.trainer_settings import TrainerSettings
from kibitz_services.runtime.settings import load_settings
from kibitz_services.trainer.worker import TrainingWorker
from tests.support.factories import FixedSampler

CPU = torch.device("cpu")


def get_learner_settings(trainer_settings):
    return TrainingWorker(
        GAMES[trainer_settings.game], FixedSampler([]), trainer_settings, CPU
    ).learner_settings


def test_renamed_keys_map_removed_fields_to_existing_fields():
    options = RunOptions(Architecture(), is_from_scratch=False, device=CPU, thread_count=1)
    field_names = {
        name
        for game_name in GAMES
        for method in get_training(game_name).methods.values()
        for name in method.get_default_settings(options).model_dump()
    }
    assert field_names >= set(RENAMED_KEYS.values())
    assert field_names.isdisjoint(RENAMED_KEYS)


@pytest.mark.parametrize(
    ("device_name", "thread_count", "has_numba_cuda", "expected_sizes"),
    [
        ("cpu", 16, True, (0, 4096, 16384)),
        ("cuda", 16, True, (0, 32768, 131072)),
        ("cuda", 2, False, (0, 4096, 16384)),
        ("cuda", 16, False, (14, 8192, 131072)),
    ],
)
def test_self_play_uses_rollout_workers_only_on_gpu_without_cuda_kernels(
    monkeypatch, device_name, thread_count, has_numba_cuda, expected_sizes
):
    method = get_training("doudizhu").methods["self-play"]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: has_numba_cuda)
    settings = method.get_default_settings(
        RunOptions(Architecture(), False, torch.device(device_name), thread_count)
    )
    assert (settings.rollout_worker_count, settings.environment_count, settings.batch_size) == expected_sizes


def test_trainer_overrides_apply_over_game_defaults():
    settings = get_learner_settings(TrainerSettings(game="holdem", learner={"environment_count": 7}))
    assert (settings.environment_count, settings.whiten_inputs) == (7, True)
    default_values = get_learner_settings(TrainerSettings()).model_dump()
    assert default_values.items() >= TrainerPPOSettings().model_dump().items()


def test_trainer_game_overrides_apply_only_to_their_game():
    overrides = {"learner": {"batch_size": 100}, "holdem": {"batch_size": 200}, "go": {"batch_size": 300}}
    batch_sizes = [get_learner_settings(TrainerSettings(game=name, **overrides)).batch_size for name in GAMES]
    assert batch_sizes == [100, 200, 300]


@pytest.mark.parametrize(
    "variables",
    [
        {"__GAME": "go", "__GO__SELF_PLAY_GAMES_BY_SIZE": '{"5": 2}', "__GO__ARENA_BOARD_SIZE": "7"},
        {"__GAME": "go", "__GO": '{"self_play_games_by_size": {"5": 2}, "arena_board_size": 7}'},
        {"": json.dumps({"game": "go", "go": {"self_play_games_by_size": {"5": 2}, "arena_board_size": 7}})},
    ],
    ids=["nested_variables", "section_json", "trainer_json"],
)
def test_trainer_reads_game_overrides_from_environment(monkeypatch, variables):
    for suffix, value in variables.items():
        monkeypatch.setenv(f"KIBITZ_TRAINER{suffix}", value)
    monkeypatch.setenv("KIBITZ_TRAINER__LEARNER__ENVIRONMENT_COUNT", "16")
    trainer_settings = load_settings().trainer
    settings = get_learner_settings(trainer_settings)
    assert (settings.self_play_games_by_size, settings.arena_board_size) == ({5: 2}, 7)
    assert trainer_settings.learner == {"environment_count": 16}


@pytest.mark.parametrize(
    ("suffix", "value", "expected_error"),
    [
        ("LEARNER__TABLES", "16", "tables was renamed to environment_count"),
        ("GO__STEPS_PER_ROUND", "2", "steps_per_round was renamed to steps_per_iteration"),
        ("LEARNER__BATCH_SIZE", "0", "batch_size"),
        ("ROUND", "2", "round is neither a trainer setting nor the name of a game"),
        ("GO", "2", "trainer.go"),
        ("GO", "{", "trainer.go"),
    ],
)
def test_invalid_trainer_variable_is_rejected(monkeypatch, suffix, value, expected_error):
    monkeypatch.setenv(f"KIBITZ_TRAINER__{suffix}", value)
    with pytest.raises(KibitzError, match=expected_error):
        load_settings()


def test_invalid_game_override_is_rejected_when_trainer_starts():
    with pytest.raises(KibitzError, match="KIBITZ_TRAINER__GO setting: arena_board_size"):
        get_learner_settings(TrainerSettings(game="go", go={"arena_board_size": 4}))
