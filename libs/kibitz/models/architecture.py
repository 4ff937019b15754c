"""The size and kind of a model's networks."""

from pydantic import BaseModel, Field, PositiveInt


class NetworkSize(BaseModel, frozen=True):
    """Each `ModelFamily` interprets these sizes for its own networks."""

    width: PositiveInt = 320
    """The number of hidden units or channels of the trunk."""
    blocks: PositiveInt = 3
    move_head_width: PositiveInt = 128


class Architecture(NetworkSize, frozen=True):
    """Stored in the manifest."""

    kind: str = "residual"
    """Selects the game's `ModelFamily`."""
    search: NetworkSize | None = Field(default=None, exclude_if=lambda size: size is None)
    """The size of a second, usually smaller set of networks, which evaluates the nodes of a search."""
