"""The settings of the PPO learners and of distillation."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from kibitz.training.settings import BaseLearnerSettings


class SelfPlaySettings(BaseLearnerSettings):
    """The settings of the learners that collect positions in self-play."""

    population: dict[str, NonNegativeFloat] = Field(default={})
    """The fraction of the seats that each frozen player takes, by name or model directory.

    The names are `past`, `rules`, `bundled`, and the game's scripted players, which have default fractions.
    """


class DistillationSettings(SelfPlaySettings):
    """The settings of `--method distill`. `batch_size` is also the number of concurrent games."""

    batch_size: PositiveInt = 2048
    initial_learning_rate: PositiveFloat = 1.5e-3
    warmup_iterations: PositiveInt = 5
    whiten_inputs: bool = True
    steps_per_iteration: PositiveInt = 8
    temperature: PositiveFloat = 1.5
    """Of the teacher's moves. Above 1, the student also sees the positions that only a search reaches."""


class PPOSettings(SelfPlaySettings):
    """The settings of `--method self-play`. A game may override these defaults."""

    environment_count: int = Field(default=2048, ge=2)
    """The number of concurrent self-play games, for each rollout worker."""
    rollout_worker_count: NonNegativeInt = 0
    """The number of threads that only collect rollouts, with the CPU's kernels, to saturate a GPU.

    With 0, the learner collects them: on a GPU, with the game's CUDA kernels if it has any.
    """
    rollout_length: PositiveInt = 16
    """The number of decisions in each environment, for each rollout."""
    gae_lambda: float = Field(default=0.65, ge=0, le=1)
    """The lambda of generalized advantage estimation."""
    value_gae_lambda: float | None = Field(default=None, ge=0, le=1)
    """The lambda of the value targets in self-play. The default is `gae_lambda`."""
    clip_range: PositiveFloat = 0.2
    prior_weight: NonNegativeFloat = 1
    """The scale of the game's move prior in the entropy regularizer. With 0, its target is uniform."""
    normalize_advantages: bool = True
    """Whether advantages are scaled to a standard deviation of 1, and clipped."""
    min_keep_probability: float = Field(default=1, gt=0, le=1)
    """The lowest rate at which near-deterministic decisions are subsampled. Importance weights correct it."""
    belief_weight: NonNegativeFloat = 0.05
    """The weight of the auxiliary loss that predicts the hidden cards."""
    past_version_count: int = Field(default=4, ge=1, le=16)
    """The number of frozen copies, from evenly spaced points of the run, that play as the member `past`."""


class TrainerPPOSettings(PPOSettings):
    """The trainer's defaults. Its cycles are short and start from a trained model, so the rates are low."""

    environment_count: int = Field(default=1024, ge=2)
    initial_learning_rate: PositiveFloat = 1e-4
    initial_entropy_coefficient: NonNegativeFloat = 0.008


class DatasetPPOSettings(TrainerPPOSettings):
    """The settings of `DatasetPPOLearner`. Its own two fields are copied from `TrainerSettings`."""

    games_per_iteration: PositiveInt
    uses_self_play: bool
