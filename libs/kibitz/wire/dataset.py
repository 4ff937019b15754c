"""Converts the messages of DatasetService to and from the Python API's types."""

from dataclasses import asdict, fields
from datetime import UTC

from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.levels import Level, Source
from kibitz.records.messages import (
    Actor,
    Conflict,
    ConflictPage,
    GamePage,
    GameRecord,
    LoggedDecision,
    StoredGame,
    Tenant,
)
from kibitz.v1 import dataset_pb2 as pb
from kibitz.wire.codecs import CODECS, get_codec_and_payload, get_game_field_name, translate_encoding_errors

_ACTORS = {actor.value: actor for actor in Actor}


def encode_record(record: GameRecord) -> pb.GameRecord:
    game = getattr(record.play, "game", "")
    if game not in CODECS:
        raise InvalidRequestError("play", f"must be a game's record, not {truncate_repr(record.play)}")
    with translate_encoding_errors("record"):
        return pb.GameRecord(
            game_id=record.game_id,
            abandoned=record.abandoned,
            actors=record.actors,  # type: ignore[arg-type]
            **{get_game_field_name(game): CODECS[game].encode_record(record.play)},
        )


def decode_record(message: pb.GameRecord) -> GameRecord:
    codec, play = get_codec_and_payload(message, "play")
    try:
        actors = list(map(_ACTORS.__getitem__, message.actors[:]))
    except KeyError as error:
        raise InvalidRequestError("actors", f"has {error}, which is not an Actor value") from None
    return GameRecord(message.game_id, codec.decode_record(play), abandoned=message.abandoned, actors=actors)


def _decode_decision(message: pb.LoggedDecision) -> LoggedDecision:
    return LoggedDecision(
        message.phase,
        message.move_number,
        message.move,
        message.chance,
        Level(message.level),
        Source(message.source),
        message.model_version,
        list(message.moves),
        list(message.probabilities),
        list(message.visits),
        message.decided_at.ToDatetime(UTC),
    )


def decode_stored_game(message: pb.StoredGame) -> StoredGame:
    return StoredGame(
        decode_record(message.record),
        message.recorded_at.ToDatetime(UTC),
        list(message.points),
        list(map(_decode_decision, message.decisions)),
    )


def decode_game_page(message: pb.ListGamesResponse) -> GamePage:
    return GamePage(list(map(decode_stored_game, message.games)), message.next_page_token)


def decode_conflicts(message: pb.ListConflictsResponse) -> ConflictPage:
    conflicts = [
        Conflict(conflict.game_id, conflict.recorded_at.ToDatetime(UTC), conflict.deleted)
        for conflict in message.conflicts
    ]
    return ConflictPage(conflicts, message.next_page_token)


def encode_tenant(tenant: Tenant) -> pb.Tenant:
    return pb.Tenant(**asdict(tenant))


def decode_tenant(message: pb.Tenant) -> Tenant:
    return Tenant(*(getattr(message, field.name) for field in fields(Tenant)))
