"""The interface through which a game plugin defines its training. `GamePlugin.training` refers to one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kibitz.models.architecture import Architecture
from kibitz.training.base_learner import BaseLearner, GameSampler
from kibitz.training.evaluation.arena import DealFactory
from kibitz.training.network_family import NetworkFamily, TrainableNetworks
from kibitz.training.settings import BaseLearnerSettings
from kibitz.training.trainer_settings import TrainerSettings

type LearnerFactory[N: TrainableNetworks, S: BaseLearnerSettings] = Callable[
    [N, S, torch.device, int, GameSampler | None], BaseLearner[N, Any]
]
"""Takes the networks, the settings, the device, a seed, and the dataset if the settings need one."""


class RunOptions(NamedTuple):
    """The options of `kibitz train` on which a method's default settings may depend."""

    architecture: Architecture
    is_from_scratch: bool
    device: torch.device
    thread_count: int


@dataclass(frozen=True, kw_only=True)
class TrainingMethod[N: TrainableNetworks, S: BaseLearnerSettings]:
    """One value of `kibitz train --method`."""

    network_family: NetworkFamily[N]
    create_learner: LearnerFactory[N, S]
    get_default_settings: Callable[[RunOptions], S]
    default_architecture: Architecture
    needs_dataset: Callable[[S], bool] | None = None
    """Returns whether the learner samples recorded games with these settings. None if it never does."""
    needs_teacher: bool = False
    """Whether it runs as a `DistillationJob`, which passes the teacher to `create_learner` by keyword."""
    has_bundled_model: bool = True
    """Whether the game's bundled model is of this family. If not, a run starts from scratch by default."""
    arena_deal_count: int = 5000
    """The default length of the run's evaluation match."""


@dataclass(frozen=True, kw_only=True)
class ContinuousTrainingMethod[N: TrainableNetworks, S: BaseLearnerSettings]:
    """How the trainer service improves a game's live model.

    The learner runs on every rank, so it must collect its samples under `distributed.synchronize_errors`.
    """

    network_family: NetworkFamily[N]
    create_learner: LearnerFactory[N, S]
    get_settings: Callable[[TrainerSettings], S]
    """Applies KIBITZ_TRAINER to the game's defaults. Raises ValidationError for an invalid override."""
    warmup_overrides: Mapping[str, Any] = field(default_factory=dict)
    """Learner settings for one short iteration that calls every kernel, for `kibitz compile`."""
    arena_deal_count: int = 10_000
    """The default length of the promotion match."""
    get_deal_factory: Callable[[S], DealFactory | None] = lambda _settings: None
    """Returns the source of the promotion match's deals, or None for the deals of self-play."""


@dataclass(frozen=True, kw_only=True)
class GameTraining:
    """All the training of one game."""

    methods: Mapping[str, TrainingMethod[Any, Any]]
    """By `--method` name. The default is `self-play`. A card game gets `distill` if it defines none."""
    trainer: ContinuousTrainingMethod[Any, Any]
    arena_effort: int | None = None
    """The search effort for each move when two models are compared. With None, their policies play."""
