"""`GamePlugin`: the interface between a game, built in or not, and the rest of Kibitz."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kibitz.agents.types import Agent
    from kibitz.games.contract import Game, ParsedViews, Table
    from kibitz.models.family import ModelFamily
    from kibitz.settings import PlaySettings


@dataclass(frozen=True)
class GamePlugin:
    """Everything that Kibitz needs from one game. The defaults suit a `CardGame`.

    A field of type `str` is a `module:attribute` reference. It is imported on first use, so that a server
    imports neither torch nor a user interface that it does not need.
    """

    game: Game
    view_type: type
    """This and `record_type` are dataclasses, with the game's name as the class variable `game`."""
    record_type: type
    weights_directory: Path
    """The directory of the bundled model."""
    _: KW_ONLY
    create_agent: Callable[[Any, PlaySettings], Agent] | None = None
    """Builds the agent from a model and the settings. The default agent plays the policy's best move."""
    parse_views: Callable[[Sequence[tuple[Any, ...]]], ParsedViews] | None = None
    """Enables bulk jobs, which also need a `BulkAgent`. Each view is a tuple of the fields of `view_type`.

    It may reject a valid view. `Game.parse_view` then decides, and explains any error.
    """
    model_families: Sequence[ModelFamily] = ()
    """The kinds of model that can play the game. The default is the residual policy and value pair."""
    create_table: Callable[[int], Table] | None = None
    """Deals a game from a seed. `kibitz play`, `kibitz simulate` and the console need it."""
    max_review_batch_size: int = 8
    """The maximum number of positions that a review submits at once."""
    unreviewed_moves: Sequence[str] = ()
    """The canonical texts of moves that a review skips, such as a resignation."""
    compute_player_stats: Callable[[Iterable[Any]], Mapping[str, Any]] | None = None
    """Maps records with `players` to a NamedTuple of statistics per player, for `kibitz dataset players`."""
    training: str | None = None
    """The game's training methods. The default is PPO self-play."""
    record_formats: str | None = None
    """Maps file suffixes to `kibitz.storage.record_format.RecordFormat`, for import, export and review."""
    frontend: str | None = None
    """The game's own terminal, console, arena and simulator support. The default is built on the table."""
