"""The names that a plugin may give its game."""

from importlib.metadata import EntryPoint

import pytest

from kibitz.errors import KibitzError
from kibitz.games import registry
from kibitz.storage.registry import _parse_model_name


def find_plugin_references(monkeypatch, game_name):
    """Return the plugin references, uncached, as if one entry point named `game_name` were installed."""
    monkeypatch.setattr(registry, "entry_points", lambda group: [EntryPoint(game_name, "a:PLUGIN", group)])
    return registry._find_plugin_references.__wrapped__()


@pytest.mark.parametrize("game_name", ["connect4", "gin_rummy", "Big-Two", "2048"])
def test_valid_game_name_is_valid_in_model_name(monkeypatch, game_name):
    monkeypatch.setattr(registry, "GAMES", find_plugin_references(monkeypatch, game_name))
    assert _parse_model_name(f"{game_name}/3") == (registry.GAMES[game_name], 3)


@pytest.mark.parametrize("game_name", ["cards/rummy", "gin rummy", ".."])
def test_invalid_game_name_is_rejected_at_load(monkeypatch, game_name):
    with pytest.raises(KibitzError, match="name must match"):
        find_plugin_references(monkeypatch, game_name)
