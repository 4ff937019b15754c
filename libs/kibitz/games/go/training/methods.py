"""Go's training methods."""

import functools
from typing import Any

import torch

from kibitz.games.go.game import create_random_opening
from kibitz.games.go.kernels.features import PLANE_COUNT
from kibitz.games.go.training.gating import GateLearner
from kibitz.games.go.training.learner import GoLearner
from kibitz.games.go.training.networks import GoNetworks
from kibitz.games.go.training.quantization import quantize_board_network
from kibitz.games.go.training.settings import (
    SELF_PLAY_GAMES_BY_SIZE,
    GatingNetworkSettings,
    GoSettings,
    GoTrainerSettings,
)
from kibitz.models.architecture import Architecture
from kibitz.models.manifest import INT8_SUFFIX
from kibitz.training.evaluation.arena import DealFactory
from kibitz.training.methods import ContinuousTrainingMethod, GameTraining, RunOptions, TrainingMethod
from kibitz.training.network_family import ExampleInput, ExportSpec, NetworkFamily, make_example_features
from kibitz.training.trainer_settings import TrainerSettings

DEFAULT_ARCHITECTURE = Architecture(width=32, blocks=6, move_head_width=48)
FROM_SCRATCH_LEARNING_RATE = 2.5e-3
ARENA_DEAL_COUNT = 200
ARENA_SIMULATION_COUNT = 16  # without search, a match would not test the value head


class GoNetworkFamily(NetworkFamily[GoNetworks]):
    """The Go networks that Kibitz trains. An imported KataGo network is not trainable."""

    kinds = ("residual",)

    def create_networks(self, architecture: Architecture) -> GoNetworks:
        return GoNetworks(architecture)

    def get_export_specs(self, architecture: Architecture) -> dict[str, ExportSpec]:
        # The example is not square, or the exporter would assume that the two dimensions are equal.
        planes = ExampleInput(
            make_example_features(2, 7, 9, PLANE_COUNT), {0: "boards", 1: "rows", 2: "columns"}
        )
        logits = ExampleInput(torch.zeros(2, 7 * 9 + 1), {0: "boards", 1: "moves"})
        board_spec = ExportSpec([planes], training_outputs=("later_logits",))
        return {"board": board_spec, "expert": board_spec, "gate": ExportSpec([planes, logits])}

    def quantize_files(self, networks: GoNetworks, files: dict[str, bytes]) -> dict[str, bytes]:
        """Add an int8 form of the board network, if it is accurate enough."""
        quantized = quantize_board_network(files["board"])
        return files | {f"board{INT8_SUFFIX}": quantized} if quantized else files


def _create_board_method(**defaults: Any) -> TrainingMethod[GoNetworks, GoSettings]:
    """Return a method that trains the board network, with `defaults` over those of `GoSettings`."""

    def get_default_settings(options: RunOptions) -> GoSettings:
        overrides = {"initial_learning_rate": FROM_SCRATCH_LEARNING_RATE} if options.is_from_scratch else {}
        return GoSettings.model_validate(defaults | overrides)

    return TrainingMethod(
        network_family=GoNetworkFamily(),
        create_learner=GoLearner,
        get_default_settings=get_default_settings,
        default_architecture=DEFAULT_ARCHITECTURE,
        needs_dataset=lambda settings: settings.recorded_game_count > 0,
        arena_deal_count=ARENA_DEAL_COUNT,
    )


def _get_trainer_settings(trainer: TrainerSettings) -> GoTrainerSettings:
    data_overrides: dict[str, Any] = {"recorded_game_count": trainer.games_per_round}
    if not trainer.self_play:
        data_overrides["self_play_games_by_size"] = {}
    return GoTrainerSettings.model_validate(trainer.game_overrides | data_overrides)


def _get_deal_factory(settings: GoTrainerSettings) -> DealFactory | None:
    size = settings.arena_board_size
    return functools.partial(create_random_opening, size) if size else None


_GATE_METHOD = TrainingMethod(
    network_family=GoNetworkFamily(),
    create_learner=GateLearner,
    get_default_settings=lambda _options: GatingNetworkSettings(),
    default_architecture=DEFAULT_ARCHITECTURE,
    needs_dataset=lambda _settings: True,
    arena_deal_count=ARENA_DEAL_COUNT,
)

_TRAINER_METHOD = ContinuousTrainingMethod(
    network_family=GoNetworkFamily(),
    create_learner=GoLearner,
    get_settings=_get_trainer_settings,
    warmup_overrides={
        "self_play_games_by_size": {5: 2},
        "steps_per_iteration": 1,
        "simulations": 2,
        "search_probability": 0.5,
        "arena_board_size": 7,
    },
    arena_deal_count=ARENA_DEAL_COUNT,
    get_deal_factory=_get_deal_factory,
)

TRAINING = GameTraining(
    methods={
        "self-play": _create_board_method(
            self_play_games_by_size=SELF_PLAY_GAMES_BY_SIZE, initial_learning_rate=3e-4, updates_expert=False
        ),
        "records": _create_board_method(),
        "gate": _GATE_METHOD,
        "mixture": _create_board_method(
            mixture_target=True, steps_per_iteration=1, initial_learning_rate=1e-4, updates_expert=False
        ),
    },
    trainer=_TRAINER_METHOD,
    arena_effort=ARENA_SIMULATION_COUNT,
)
