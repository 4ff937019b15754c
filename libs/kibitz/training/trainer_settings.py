"""The settings of the trainer service (KIBITZ_TRAINER). Every service imports them, so they need no torch."""

import json
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from kibitz.games.registry import GAMES
from kibitz.training.ppo.settings import TrainerPPOSettings
from kibitz.training.renamed_settings import reject_renamed_keys


def _decode_json_objects(value: Any) -> Any:
    """pydantic-settings passes an environment variable as a string if no field declares its type."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        return {key: _decode_json_objects(item) for key, item in value.items()}
    return value


def _validate_override_keys(overrides: dict[str, Any]) -> dict[str, Any]:
    reject_renamed_keys(overrides)
    return overrides


def _validate_ppo_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    return TrainerPPOSettings.model_validate(overrides).model_dump(exclude_unset=True)


_GameOverrides = Annotated[
    dict[str, Any], BeforeValidator(_decode_json_objects), AfterValidator(_validate_override_keys)
]


class TrainerSettings(BaseModel):
    """Besides these fields, a key with a game's name holds learner settings for that game alone.

    Those are fully validated only when that game's trainer starts, as their class may import torch.
    """

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)
    __pydantic_extra__: dict[str, _GameOverrides] = Field(init=False)

    game: str = "doudizhu"
    new_games: PositiveInt = 20_000
    """The number of games that must be recorded between the starts of two training cycles."""
    rounds: PositiveInt = 200
    """The number of iterations in a cycle. Each cycle produces one candidate model."""
    games_per_round: PositiveInt = 256
    """The number of recorded games that each process samples in an iteration."""
    window: PositiveInt = 1_000_000
    """The number of most recent games from which they are sampled."""
    self_play: bool = True
    """Whether each iteration also trains on self-play."""
    arena_deals: int | None = Field(default=None, ge=30)
    """The promotion match's length. The default is `ContinuousTrainingMethod.arena_deal_count`."""
    device: str = "auto"
    threads: PositiveInt = 1
    lease_seconds: PositiveFloat = 30
    checkpoint_seconds: NonNegativeFloat = 60
    learner: Annotated[dict[str, Any], AfterValidator(_validate_ppo_overrides)] = {}
    """Fields of `TrainerPPOSettings`, for every game that trains with PPO."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields and key not in GAMES:
                raise ValueError(f"{key} is neither a trainer setting nor the name of a game")
        return values

    @property
    def game_overrides(self) -> dict[str, Any]:
        """The learner settings under the name of `game`."""
        return self.__pydantic_extra__.get(self.game, {})
