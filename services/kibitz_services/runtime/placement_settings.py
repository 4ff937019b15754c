"""The settings KIBITZ_PLACEMENT__*: where the search service runs each network."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, StringConstraints

NetworkPattern = Annotated[str, StringConstraints(pattern=r"^(\*|[^/]+/[^/]+)$")]


class PlacementSettings(BaseModel):
    """Each size is that of a network's int8 file, or of its float file if it has no other."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    networks: dict[NetworkPattern, Literal["local", "triton"]] = {}
    """By glob pattern of GAME/NETWORK. The first match overrides the default placement."""
    max_local_mb: NonNegativeFloat = 16
    """By default, a network up to this size runs in the search process, unless it is convolutional."""
    max_fallback_mb: NonNegativeFloat = 16
    """A network on Triton up to this size is also loaded by the search process, for when Triton fails."""
