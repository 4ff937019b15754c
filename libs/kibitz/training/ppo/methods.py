"""Builds the training methods of a `CardGame`: PPO and distillation."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import torch

from kibitz.games.contract import CardGame
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import SEARCH_PREFIX, copy_for_search_networks
from kibitz.models.manifest import INT8_SUFFIX
from kibitz.training.base_learner import GameSampler
from kibitz.training.export.onnx_weights import convert_weights_to_float16
from kibitz.training.export.quantization import quantize_networks
from kibitz.training.methods import ContinuousTrainingMethod, RunOptions, TrainingMethod
from kibitz.training.network_family import ExampleInput, ExportSpec, NetworkFamily, make_example_features
from kibitz.training.ppo.async_learner import AsyncPPOLearner
from kibitz.training.ppo.dataset_learner import DatasetPPOLearner
from kibitz.training.ppo.distillation import DistillationLearner
from kibitz.training.ppo.learner import PPOLearner, SelfPlayPPOLearner
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.settings import DatasetPPOSettings, DistillationSettings, PPOSettings
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.trainer_settings import TrainerSettings

MIN_QUANTIZED_POLICY_BYTES = 2_000_000  # a smaller policy fits in the CPU's cache, and gains little from int8
GPU_LEARNER_THREAD_COUNT = 2  # all other threads are rollout workers
CUDA_ENVIRONMENT_COUNT = 32768  # with CUDA kernels, enough that launching them is a small part of a step

log = logging.getLogger(__name__)

Overrides = Mapping[str, Any]
"""Values for some fields of a settings class."""


class PolicyValueFamily(NetworkFamily[PolicyValueNetworks]):
    """The policy and value networks of `game`."""

    kinds = ("residual",)

    def __init__(self, game: CardGame) -> None:
        self._game = game

    def create_networks(self, architecture: Architecture) -> PolicyValueNetworks:
        return PolicyValueNetworks(self._game.encoder, architecture)

    def get_export_specs(self, architecture: Architecture) -> dict[str, ExportSpec]:
        encoder = self._game.encoder
        policy_inputs = [
            ExampleInput(make_example_features(2, encoder.view_width), {0: "view_count"}),
            ExampleInput(make_example_features(3, encoder.move_width), {0: "move_count"}),
            ExampleInput(torch.tensor([0, 1, 1]), {0: "move_count"}),
        ]
        value_inputs = [ExampleInput(make_example_features(2, encoder.state_width), {0: "state_count"})]
        specs = {"policy": ExportSpec(policy_inputs), "value": ExportSpec(value_inputs)}
        return copy_for_search_networks(specs, architecture)

    def quantize_files(self, networks: PolicyValueNetworks, files: dict[str, bytes]) -> dict[str, bytes]:
        """Add int8 forms of any search networks, and of a large policy with no move prior.

        With such a policy, the float forms are stored in float16.
        """
        int8_names = [name for name in files if name.startswith(SEARCH_PREFIX)]
        policy_bytes = sum(parameter.nbytes for parameter in networks.policy.parameters())
        if networks.policy.prior is None and policy_bytes >= MIN_QUANTIZED_POLICY_BYTES:
            int8_names.append("policy")
            files = {name: convert_weights_to_float16(content) for name, content in files.items()}
        int8_files = quantize_networks(networks, self._game, int8_names) if int8_names else {}
        return files | {name + INT8_SUFFIX: content for name, content in int8_files.items()}


def _as_tensor_game(game: CardGame | TensorGame) -> TensorGame:
    return game if isinstance(game, TensorGame) else TensorGame(game)


def create_self_play_method(
    game: CardGame | TensorGame,
    *,
    architecture: Architecture | None = None,
    fine_tuning_defaults: Overrides | None = None,
    from_scratch_defaults: Overrides | None = None,
    gpu_defaults: Overrides | None = None,
) -> TrainingMethod[PolicyValueNetworks, PPOSettings]:
    """Return PPO self-play for `game`. A `TensorGame` can add scripted players and CUDA kernels.

    A run's defaults are those of `PPOSettings`, then `fine_tuning_defaults` or `from_scratch_defaults`, then
    `gpu_defaults` if it has CUDA kernels or rollout workers. `architecture` is the default for `--fresh`.
    """
    host_game = _as_tensor_game(game)

    def get_default_settings(options: RunOptions) -> PPOSettings:
        defaults = dict((from_scratch_defaults if options.is_from_scratch else fine_tuning_defaults) or {})
        worker_count = options.thread_count - GPU_LEARNER_THREAD_COUNT
        if host_game.has_cuda_kernels(options.device):
            defaults |= {**(gpu_defaults or {}), "environment_count": CUDA_ENVIRONMENT_COUNT}
        elif options.device.type == "cuda":
            if host_game.cuda_class:
                log.warning("self-play runs on the CPU, as the 'cuda' extra is not installed")
            if worker_count > 0:
                defaults |= {**(gpu_defaults or {}), "rollout_worker_count": worker_count}
        return PPOSettings.model_validate(defaults)

    def create_learner(
        networks: PolicyValueNetworks,
        settings: PPOSettings,
        device: torch.device,
        seed: int,
        _sampler: GameSampler | None,
    ) -> PPOLearner[PPOSettings]:
        if settings.rollout_worker_count:
            return AsyncPPOLearner(host_game, networks, settings, device, seed)
        return SelfPlayPPOLearner(host_game.select_implementation(device), networks, settings, device, seed)

    return TrainingMethod(
        network_family=PolicyValueFamily(host_game.game),
        create_learner=create_learner,
        get_default_settings=get_default_settings,
        default_architecture=architecture or Architecture(),
    )


def create_distillation_method(
    game: CardGame | TensorGame, architecture: Architecture | None = None
) -> TrainingMethod[PolicyValueNetworks, DistillationSettings]:
    """Return distillation for `game`. `architecture` is the default with a teacher of another kind."""
    host_game = _as_tensor_game(game)

    def get_default_settings(options: RunOptions) -> DistillationSettings:
        if host_game.has_cuda_kernels(options.device):
            return DistillationSettings(batch_size=CUDA_ENVIRONMENT_COUNT)
        return DistillationSettings()

    def create_learner(
        networks: PolicyValueNetworks,
        settings: DistillationSettings,
        device: torch.device,
        seed: int,
        _sampler: GameSampler | None,
        **teacher_arguments: Any,
    ) -> DistillationLearner:
        device_game = host_game.select_implementation(device)
        return DistillationLearner(device_game, networks, settings, device, seed, **teacher_arguments)

    return TrainingMethod(
        network_family=PolicyValueFamily(host_game.game),
        create_learner=create_learner,
        get_default_settings=get_default_settings,
        default_architecture=architecture or Architecture(),
        needs_teacher=True,
    )


def create_continuous_training_method(
    game: CardGame | TensorGame, defaults: Overrides | None = None
) -> ContinuousTrainingMethod[PolicyValueNetworks, DatasetPPOSettings]:
    """Return PPO on recorded games and self-play. `defaults` override those of `TrainerPPOSettings`."""
    host_game = _as_tensor_game(game)

    def get_settings(trainer: TrainerSettings) -> DatasetPPOSettings:
        sources = {"games_per_iteration": trainer.games_per_round, "uses_self_play": trainer.self_play}
        return DatasetPPOSettings.model_validate(
            dict(defaults or {}) | trainer.learner | trainer.game_overrides | sources
        )

    return ContinuousTrainingMethod(
        network_family=PolicyValueFamily(host_game.game),
        create_learner=functools.partial(DatasetPPOLearner, host_game),
        get_settings=get_settings,
        warmup_overrides={"environment_count": 32},
    )
