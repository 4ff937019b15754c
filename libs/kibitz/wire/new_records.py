"""Validates a newly submitted record, which may have stricter checks than a stored or exported one."""

from kibitz.games.registry import GAMES
from kibitz.v1.dataset_pb2 import GameRecord
from kibitz.v1.events_pb2 import GameEvent
from kibitz.wire.codecs import InitialViewCodec, get_codec_and_payload, get_game_name
from kibitz.wire.events import create_game_event


def create_submitted_game_event(tenant: str, record: GameRecord) -> GameEvent:
    """Return `create_game_event(tenant, record)`. An `InitialViewCodec` also validates the first view."""
    event = create_game_event(tenant, record)
    codec, payload = get_codec_and_payload(record, "play")
    if isinstance(codec, InitialViewCodec):
        GAMES[get_game_name(record, "play")].parse_view(codec.decode_initial_view(payload))
    return event
