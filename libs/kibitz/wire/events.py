"""Builds and validates the events that the dataset stores: games and decision logs."""

import time
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from kibitz.advisor.job import JobResult
from kibitz.errors import InvalidRequestError
from kibitz.levels import Level, Source
from kibitz.records.validation import check_required_game_id, check_tenant_name, validate_record
from kibitz.v1 import dataset_pb2
from kibitz.v1 import events_pb2 as pb
from kibitz.wire.dataset import decode_record, encode_record

MAX_LOGGED_MOVES = 16

_LEVELS, _SOURCES = frozenset[int](Level), frozenset[int](Source)
_VALID_TIMESTAMP_SECONDS = range(2**35)  # Unix time, for about a thousand years


def _is_valid_timestamp(timestamp: Timestamp) -> bool:
    return timestamp.seconds in _VALID_TIMESTAMP_SECONDS and 0 <= timestamp.nanos < 10**9


def _check_decision(decision: dataset_pb2.LoggedDecision) -> None:
    if (
        decision.level not in _LEVELS
        or decision.source not in _SOURCES
        or not 0 < decision.chance <= 1
        or not _is_valid_timestamp(decision.decided_at)
    ):
        raise InvalidRequestError("decision", "has an invalid level, source, chance or decided_at")


def create_game_event(
    tenant: str, record: dataset_pb2.GameRecord, recorded_at_us: int | None = None
) -> pb.GameEvent:
    """Validate `record` by replay, and return its event in canonical form.

    `recorded_at_us` is Unix time in microseconds, and defaults to now.
    """
    validated_game = validate_record(decode_record(record))
    game = dataset_pb2.StoredGame(record=encode_record(validated_game.record), points=validated_game.points)
    event = pb.GameEvent(tenant=tenant, game=game)
    event.game.recorded_at.FromMicroseconds(recorded_at_us or time.time_ns() // 1000)
    return event


def revalidate_game_event(event: pb.GameEvent) -> pb.GameEvent:
    """Validate an `event` from an untrusted topic or file, and return it in canonical form."""
    check_tenant_name(event.tenant)
    timestamp = event.game.recorded_at
    if not _is_valid_timestamp(timestamp):
        raise InvalidRequestError("recorded_at", "is not a time after 1970")
    validated_event = create_game_event(event.tenant, event.game.record, timestamp.ToMicroseconds())
    validated_event.traceparent = event.traceparent
    for decision in event.game.decisions:
        _check_decision(decision)
    validated_event.game.decisions.extend(event.game.decisions)
    return validated_event


def validate_decision_batch(batch: pb.DecisionBatch) -> pb.DecisionBatch:
    """Return `batch` if all its events are valid, or raise InvalidRequestError."""
    keys = set()
    for event in batch.events:
        if (key := (event.tenant, event.game_id)) not in keys:
            check_tenant_name(key[0])
            check_required_game_id(key[1])
            keys.add(key)
        _check_decision(event.decision)
    return batch


def append_decision_log(batch: pb.DecisionBatch, tenant: str, result: JobResult, decided_at_ns: int) -> None:
    """Append the log of `result` to `batch`. `decided_at_ns` is Unix time in nanoseconds."""
    output, format_move = result.output, result.game.format_move
    moves = list(map(format_move, output.moves[:MAX_LOGGED_MOVES].tolist()))
    event = batch.events.add()  # setting its fields in place is twice as fast as a constructor
    event.tenant, event.game_id = tenant, result.game_id
    decision: Any = event.decision
    decision.phase, decision.move_number, decision.level = result.phase, result.move_number, result.level
    decision.move = format_move(output.moves.item(output.choice_index))
    decision.chance = output.choice_probability  # the behavior probability of `move`
    decision.source, decision.model_version = output.source, result.model_version
    decision.moves.extend(moves)
    decision.probabilities.extend(output.probabilities[:MAX_LOGGED_MOVES].tolist())
    if output.visit_counts is not None:
        decision.visits.extend(output.visit_counts[:MAX_LOGGED_MOVES].tolist())
    decided_at = decision.decided_at
    decided_at.seconds, decided_at.nanos = divmod(decided_at_ns, 10**9)
