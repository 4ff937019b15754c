"""Converts Go's view and record to and from protobuf messages."""

from typing import Any

from kibitz.games.go.kernels.limits import MAX_SIZE
from kibitz.games.go.view import GoRecord, GoRules, GoView, History, get_history_fields
from kibitz.v1 import go_pb2 as pb
from kibitz.wire.rules import decode_rule_options, encode_rule_options

_DEFAULT_RULES = GoRules()


def _encode_history(history: History) -> dict[str, Any]:
    return get_history_fields(history, rules=encode_rule_options(history.rules, _DEFAULT_RULES))


def _decode_history(message: pb.GoView | pb.GoRecord) -> dict[str, Any]:
    return {
        "size": message.size if message.HasField("size") else MAX_SIZE,
        "komi": message.komi if message.HasField("komi") else None,
        "handicap": message.handicap,
        "black_stones": message.black_stones[:],
        "white_stones": message.white_stones[:],
        "white_starts": message.white_starts if message.HasField("white_starts") else None,
        "moves": message.moves[:],
        "rules": decode_rule_options(message, _DEFAULT_RULES),
    }


def encode_view(view: GoView) -> pb.GoView:
    return pb.GoView(allow_resign=view.allow_resign, **_encode_history(view))


def decode_view(message: pb.GoView) -> GoView:
    return GoView(allow_resign=message.allow_resign, **_decode_history(message))


def encode_record(record: GoRecord) -> pb.GoRecord:
    return pb.GoRecord(result=record.result, **_encode_history(record))


def decode_record(message: pb.GoRecord) -> GoRecord:
    return GoRecord(result=message.result, **_decode_history(message))


def decode_initial_view(message: pb.GoRecord) -> GoView:
    """Return the record's size and komi as a view. A new record must also pass that view's validation."""
    record = decode_record(message)
    return GoView(size=record.size, komi=record.komi)
