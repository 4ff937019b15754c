"""The fast JSON conversions must agree with protobuf's own."""

import json
import random

import pytest
from google.protobuf import json_format

from kibitz import Answer, Source
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.advisor import write_result
from kibitz.wire.advisor_json import format_result
from kibitz.wire.plain_json import parse_plain_document
from kibitz.wire.proto_json import to_json
from tests.support.doudizhu_positions import EXAMPLE_VIEW_FIELDS
from tests.support.mutation import mutate_document

OPTIONS = {"gameId": "g", "level": "LEVEL_STRONG", "budget_ms": 5, "seed": "7", "review": False}
VIEWS = {
    "doudizhu": EXAMPLE_VIEW_FIELDS | {"rules": {"callAndRob": True, "maxMultiplier": 4}, "bids": []},
    "holdem": {"holeCards": "AsKd", "stacks": [100, "200"], "bigBlind": 2, "stats": [{"hands": 3}, {}]},
    "go": {"size": 9, "komi": 6.5, "moves": ["E5"], "whiteStarts": False, "rules": {}},
}


@pytest.mark.parametrize("game", VIEWS)
def test_plain_parser_agrees_with_protobuf(game):
    document, rng = OPTIONS | {game: VIEWS[game]}, random.Random(0)
    assert parse_plain_document(document, pb.DecideRequest) is not None
    for mutated in (document, *(mutate_document(document, rng) for _ in range(2000))):
        if isinstance(mutated, dict) and (message := parse_plain_document(mutated, pb.DecideRequest)):
            assert message == json_format.ParseDict(mutated, pb.DecideRequest()), mutated


@pytest.mark.parametrize(
    "document",
    [
        {"gameId": "a", "game_id": "b"},
        {"go": {}, "holdem": {}},
        {"level": True},
        {"go": {"komi": True}},
        {"allowedMoves": "pass"},
        {"allowedMoves": ["pass"] * 1025},
        {"added": {"game": "g", "fields": {"fields": {}}}},
    ],
)
def test_plain_parser_declines_other_documents(document):
    assert parse_plain_document(document, pb.DecideRequest) is None


@pytest.mark.parametrize("fields", [("pass", 0, Source.FORCED, "", 0), ('"三"', 3, Source.NETWORK, "a/1", 9)])
def test_format_result_equals_proto_json(fields):
    expected = to_json(write_result(pb.DecideResult(), Answer(*fields)))
    assert to_json(write_result(pb.DecideResult(), fields)) == expected
    assert json.loads(format_result(fields)) == json.loads(expected)
