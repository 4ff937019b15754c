"""Reads the requests of bulk jobs, without building the Python API's types."""

import functools
from collections.abc import Callable
from typing import Any

from kibitz.advisor.bulk_admission import BulkFields, is_bulk_eligible
from kibitz.games.registry import BUILT_IN_GAMES, LOADING_GAMES
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.codecs import CODECS, BulkCodec


@functools.cache
def _get_view_field_decoder(field: str) -> Callable[[Any], tuple[Any, ...]] | None:
    codec = CODECS[field] if field in BUILT_IN_GAMES else None
    return codec.decode_view_fields if isinstance(codec, BulkCodec) else None


def decode_bulk_fields(message: pb.DecideRequest) -> BulkFields | None:
    """Return the fields of `message`, or None if it needs a single job."""
    if not is_bulk_eligible(message):
        return None
    field, has_field = message.WhichOneof("view") or "", message.HasField
    if field in LOADING_GAMES or not (decode_view_fields := _get_view_field_decoder(field)):
        return None
    options = (
        field,
        message.objective,
        message.model,
        message.budget_ms if has_field("budget_ms") else None,
        message.effort if has_field("effort") else None,
    )
    seed = message.seed if has_field("seed") else None
    return options, message.game_id, seed, decode_view_fields(getattr(message, field))
