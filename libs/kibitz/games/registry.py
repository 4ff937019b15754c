"""The installed games, by name. A game's plugin is imported on first use, so a client loads no kernel."""

import functools
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from kibitz.errors import InvalidRequestError, KibitzError, UnavailableError, truncate_repr
from kibitz.games.added import GamePlugin

if TYPE_CHECKING:
    from kibitz.games.contract import Game

BUILT_IN_GAMES = ("doudizhu", "holdem", "go")
"""Each has a package `kibitz.games.<name>`, and a field of that name in the API's messages."""

LOADING_GAMES: set[str] = set()
"""The games that a starting server has yet to compile. A call to one would block the server meanwhile."""

_GAME_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")  # a name is part of model names and file paths


@functools.cache
def _find_plugin_references() -> dict[str, str]:
    references = {name: f"kibitz.games.{name}.plugin:PLUGIN" for name in BUILT_IN_GAMES}
    for entry_point in sorted(entry_points(group="kibitz.games"), key=lambda entry_point: entry_point.name):
        if not _GAME_NAME_PATTERN.fullmatch(entry_point.name):
            raise KibitzError(
                f"{entry_point.value} adds the game {entry_point.name!r}, "
                f"but a game's name must match {_GAME_NAME_PATTERN.pattern}"
            )
        if entry_point.name in references:
            raise KibitzError(f"{entry_point.value} adds the game {entry_point.name}, which already exists")
        references[entry_point.name] = entry_point.value
    return references


def _load_plugin(name: str) -> GamePlugin:
    reference = _find_plugin_references()[name]
    plugin = pkgutil.resolve_name(reference)
    if not isinstance(plugin, GamePlugin) or plugin.game.name != name:
        raise KibitzError(
            f"the entry point {name} = {reference} must be the GamePlugin of a game named {name}"
        )
    return plugin


class GameMapping[V](Mapping[str, V]):
    """Maps the name of each installed game to `load(name)`, which is called on first access."""

    def __init__(self, load: Callable[[str], V]) -> None:
        self._load = functools.cache(load)

    def __getitem__(self, name: str) -> V:
        return self._load(name)

    def __contains__(self, name: object) -> bool:
        return name in _find_plugin_references()

    def __iter__(self) -> Iterator[str]:
        return iter(_find_plugin_references())

    def __len__(self) -> int:
        return len(_find_plugin_references())


PLUGINS = GameMapping(_load_plugin)
GAMES: Mapping[str, Game] = GameMapping(lambda name: PLUGINS[name].game)


def get_loaded_game(name: str) -> Game:
    """Return the game `name`, or raise UnavailableError if it is in LOADING_GAMES."""
    if name in LOADING_GAMES:
        raise UnavailableError(f"the server is warming up {name}; /readyz returns 200 when all are ready")
    return GAMES[name]


def get_game(name: str, field: str) -> Game:
    """Return the game `name`, or raise InvalidRequestError for the request's `field`."""
    if name not in GAMES:
        raise InvalidRequestError(
            field, f"{truncate_repr(name)} is not a game; the games are {', '.join(GAMES)}"
        )
    return GAMES[name]
