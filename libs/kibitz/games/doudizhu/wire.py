"""Converts DouDizhu's view and record to and from their protobuf messages."""

from typing import Any

from kibitz.games.doudizhu.view import (
    DoudizhuRecord,
    DoudizhuRules,
    DoudizhuView,
    History,
    get_history_fields,
)
from kibitz.v1 import doudizhu_pb2 as pb
from kibitz.wire.rules import decode_rule_options, encode_rule_options

_DEFAULT_RULES = DoudizhuRules()


def _encode_history(history: History) -> dict[str, Any]:
    return get_history_fields(history, rules=encode_rule_options(history.rules, _DEFAULT_RULES))


def _decode_history(message: pb.DoudizhuView | pb.DoudizhuRecord) -> dict[str, Any]:
    return {
        "first_bidder": message.first_bidder,
        "bids": message.bids[:],
        "landlord": message.landlord if message.HasField("landlord") else None,
        "bottom": message.bottom,
        "doubles": message.doubles[:],
        "plays": message.plays[:],
        "rules": decode_rule_options(message, _DEFAULT_RULES),
    }


def encode_view(view: DoudizhuView) -> pb.DoudizhuView:
    return pb.DoudizhuView(seat=view.seat, hand=view.hand, **_encode_history(view))


def decode_view(message: pb.DoudizhuView) -> DoudizhuView:
    return DoudizhuView(seat=message.seat, hand=message.hand, **_decode_history(message))


def decode_view_fields(message: pb.DoudizhuView) -> tuple[Any, ...]:
    """Return the fields of `decode_view(message)`, in order, at a third of the cost."""
    return (
        message.first_bidder,
        message.bids[:],
        message.landlord if message.HasField("landlord") else None,
        message.bottom,
        message.doubles[:],
        message.plays[:],
        decode_rule_options(message, _DEFAULT_RULES),
        message.seat,
        message.hand,
    )


def encode_record(record: DoudizhuRecord) -> pb.DoudizhuRecord:
    return pb.DoudizhuRecord(hands=record.hands, **_encode_history(record))


def decode_record(message: pb.DoudizhuRecord) -> DoudizhuRecord:
    return DoudizhuRecord(hands=message.hands[:], **_decode_history(message))
