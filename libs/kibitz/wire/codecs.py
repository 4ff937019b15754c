"""Finds each game's codec. A built-in game has its own message field; third-party games share `added`."""

import contextlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any, Protocol, cast, runtime_checkable

from google.protobuf.message import Message

from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.games.registry import BUILT_IN_GAMES, PLUGINS, GameMapping

THIRD_PARTY_GAME_FIELD = "added"


class GameCodec[View, Record, ViewMessage: Message, RecordMessage: Message](Protocol):
    """Converts one game's public types to and from their messages.

    A built-in game's codec is its module `kibitz.games.<name>.wire`, which must not import numba.
    """

    def encode_view(self, view: View, /) -> ViewMessage: ...

    def decode_view(self, message: ViewMessage, /) -> View: ...

    def encode_record(self, record: Record, /) -> RecordMessage: ...

    def decode_record(self, message: RecordMessage, /) -> Record: ...


type AnyGameCodec = GameCodec[Any, Any, Any, Any]


@runtime_checkable
class InitialViewCodec(Protocol):
    """An optional extension of `GameCodec`, for a game that validates new records more strictly."""

    def decode_initial_view(self, message: Any, /) -> Any:
        """Return the initial position of the record `message`, as a view."""


@runtime_checkable
class BulkCodec(Protocol):
    """An optional extension of `GameCodec`, for a game whose plugin has `parse_views`."""

    def decode_view_fields(self, message: Any, /) -> tuple[Any, ...]:
        """Return the fields of `decode_view(message)`, in order."""


def _load_codec(game_name: str) -> AnyGameCodec:
    if game_name in BUILT_IN_GAMES:
        return cast(AnyGameCodec, import_module(f"kibitz.games.{game_name}.wire"))
    from kibitz.wire.added import AddedGameCodec  # importing pydantic would slow every client's start

    return AddedGameCodec(PLUGINS[game_name])


CODECS = GameMapping(_load_codec)


def preload_codec(game_name: str) -> None:
    """Import the codec of `game_name` now, so that its first request does not."""
    CODECS[game_name]


def get_game_field_name(game_name: str) -> str:
    """Return the field of a request or a record that holds the message of `game_name`."""
    return game_name if game_name in BUILT_IN_GAMES else THIRD_PARTY_GAME_FIELD


def get_game_name(message: Any, oneof: str) -> str:
    """Return the name of the game in `oneof` of a request or a record, or '' if it is unset."""
    field = message.WhichOneof(oneof)
    return str(message.added.game if field == THIRD_PARTY_GAME_FIELD else field or "")


def get_codec_and_payload(message: Any, oneof: str) -> tuple[AnyGameCodec, Message]:
    """Return the codec and the message of the game in `oneof`, or raise InvalidRequestError."""
    field = message.WhichOneof(oneof)
    if field is None:
        raise InvalidRequestError(oneof, f"is missing; set one of: {', '.join(BUILT_IN_GAMES)}")
    if field != THIRD_PARTY_GAME_FIELD:
        return CODECS[field], getattr(message, field)
    if (game_name := message.added.game) in BUILT_IN_GAMES or game_name not in CODECS:
        added_games = ", ".join(name for name in CODECS if name not in BUILT_IN_GAMES)
        reason = f"is {truncate_repr(game_name)}; the added games are: {added_games or 'none'}"
        raise InvalidRequestError("added.game", reason)
    return CODECS[game_name], message.added


def make_encoding_error(field: str, error: Exception) -> InvalidRequestError:
    """Return the validation error for a value that protobuf could not encode."""
    return InvalidRequestError(field, f"has a value that does not fit its field: {error}")


@contextlib.contextmanager
def translate_encoding_errors(field: str) -> Iterator[None]:
    """Re-raise protobuf's encoding errors as InvalidRequestError for `field`."""
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        raise make_encoding_error(field, error) from None
