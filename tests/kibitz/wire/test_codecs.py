"""The built-in games' codec modules, which are loaded by name and so are not type-checked."""

from typing import get_protocol_members

import pytest

from kibitz.games.go.kernels.limits import MAX_MOVES
from kibitz.games.registry import BUILT_IN_GAMES
from kibitz.wire.codecs import CODECS, GameCodec, InitialViewCodec
from kibitz.wire.proto_json import MAX_PLY_COUNT


@pytest.mark.parametrize("game_name", BUILT_IN_GAMES)
def test_codec_implements_protocol(game_name):
    assert get_protocol_members(GameCodec) <= vars(CODECS[game_name]).keys()
    assert isinstance(CODECS[game_name], InitialViewCodec) == (game_name == "go")


def test_json_list_limit_fits_longest_go_game():
    assert MAX_PLY_COUNT == MAX_MOVES
