"""Hold'em's `GameCodec`: converts its view and record to and from protobuf messages."""

from typing import Any

from kibitz.games.holdem.view import (
    History,
    HoldemRecord,
    HoldemRules,
    HoldemView,
    PlayerStats,
    get_history_fields,
)
from kibitz.v1 import holdem_pb2 as pb
from kibitz.wire.rules import decode_rule_options, encode_rule_options

_DEFAULT_RULES = HoldemRules()


def _encode_history(history: History) -> dict[str, Any]:
    return get_history_fields(history, rules=encode_rule_options(history.rules, _DEFAULT_RULES))


def _decode_history(message: pb.HoldemView | pb.HoldemRecord) -> dict[str, Any]:
    return {
        "stacks": message.stacks[:],
        "button": message.button if message.HasField("button") else None,
        "small_blind": message.small_blind if message.HasField("small_blind") else None,
        "big_blind": message.big_blind,
        "ante": message.ante,
        "posts": message.posts[:],
        "dead_posts": message.dead_posts[:],
        "board": message.board,
        "actions": message.actions[:],
        "rules": decode_rule_options(message, _DEFAULT_RULES),
    }


def encode_view(view: HoldemView) -> pb.HoldemView:
    stats: Any = [entry._asdict() for entry in view.stats]
    return pb.HoldemView(seat=view.seat, hole_cards=view.hole_cards, stats=stats, **_encode_history(view))


def decode_view(message: pb.HoldemView) -> HoldemView:
    stats = [
        PlayerStats(entry.hands, entry.vpip, entry.pfr, entry.folds, entry.checks, entry.calls, entry.raises)
        for entry in message.stats
    ]
    return HoldemView(
        seat=message.seat, hole_cards=message.hole_cards, stats=stats, **_decode_history(message)
    )


def encode_record(record: HoldemRecord) -> pb.HoldemRecord:
    return pb.HoldemRecord(
        hole_cards=record.hole_cards, mucked=record.mucked, players=record.players, **_encode_history(record)
    )


def decode_record(message: pb.HoldemRecord) -> HoldemRecord:
    return HoldemRecord(
        hole_cards=message.hole_cards[:],
        mucked=message.mucked[:],
        players=message.players[:],
        **_decode_history(message),
    )
