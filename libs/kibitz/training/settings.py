"""The settings that all learners share."""

from collections.abc import Mapping
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from kibitz.training.renamed_settings import reject_renamed_keys


class BaseLearnerSettings(BaseModel):
    """Each `initial_` and `final_` pair is interpolated linearly over the run."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    batch_size: PositiveInt = 4096
    initial_learning_rate: PositiveFloat = 4e-4
    final_learning_rate: PositiveFloat = 1e-5
    warmup_iterations: PositiveInt = 20
    weight_decay: NonNegativeFloat = 0.02
    weight_averaging_fraction: float = Field(default=0, ge=0, le=1)
    """The exported weights are the mean over this final fraction of the run."""
    whiten_inputs: bool = False
    """Whether Muon's updates are preconditioned with the second moments of each layer's inputs."""
    initial_entropy_coefficient: NonNegativeFloat = 0.015
    final_entropy_coefficient: NonNegativeFloat = 0.008
    entropy_decay_exponent: PositiveFloat = 1
    """The entropy coefficient is interpolated at `progress` to this power. Above 1, it falls later."""
    log_barrier_weight: NonNegativeFloat = 0.2
    """With a move prior: the weight on every move's log probability, relative to the entropy coefficient."""

    @model_validator(mode="before")
    @classmethod
    def _reject_renamed_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            reject_renamed_keys(key for key in values if key not in cls.model_fields)
        return values
