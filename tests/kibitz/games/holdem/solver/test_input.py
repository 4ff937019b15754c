"""Range notation, betting trees, spot files and their errors."""

import json
import re

import numpy as np
import pytest

from kibitz import HoldemSolver, InvalidRequestError, KibitzError, Rake, read_spot
from kibitz.errors import NotationError
from kibitz.games.holdem.solver.ranges import HAND_NAMES, get_hand_class, parse_range
from kibitz.games.holdem.solver.spot_file import MAX_FILE_BYTES
from tests.support.holdem_spots import SPOT_JSON, make_spot

FULL_RANGE = np.ones(len(HAND_NAMES))


@pytest.mark.parametrize(
    ("text", "expected_classes", "expected_count"),
    [
        ("QQ+", "QQ KK AA", 18),
        ("55-33", "33 44 55", 18),
        ("33 - 55", "33 44 55", 18),
        ("AK", "AKs AKo", 16),
        ("kts+", "KTs KJs KQs", 12),
        ("QJo+", "QJo KQo AKo", 36),
        ("A4s-A2s", "A2s A3s A4s", 12),
        ("T8s-86s", "86s 97s T8s", 12),
        ("A10s; 2Ao\n", "ATs A2o", 16),
        ("KdAs,A♥K♥", "AKo AKs", 2),
        ("AA,AsAh:0", "AA", 5),
    ],
)
def test_parse_range_expands_tokens(text, expected_classes, expected_count):
    hands = [HAND_NAMES[index] for index in np.flatnonzero(parse_range(text))]
    assert set(map(get_hand_class, hands)) == set(expected_classes.split())
    assert len(hands) == expected_count


def test_parse_range_applies_the_last_weight():
    weights = dict(zip(HAND_NAMES, parse_range("KK+:0.25, AsAh: .5"), strict=True))
    assert (weights["KsKh"], weights["AsAh"], weights["AdAc"]) == (0.25, 0.5, 0.25)


@pytest.mark.parametrize(
    "token",
    ["AX", "AAs", "AsAs", "As", "A5s-K2s", "A5s-A2o", "AA-AK", "AA++", "AA:2", "AA:", "AA:nan", "AA:-1"],
)
def test_parse_range_names_invalid_token(token):
    with pytest.raises(NotationError, match=re.escape(repr(token))):
        parse_range(f"QQ,{token}")


@pytest.mark.parametrize(
    ("path", "expected_actions"),
    [
        ("", "x b33 b100 b500"),
        ("/b33", "f c b66 b199 b500"),  # 10% is less than the minimum raise
        ("/b100/b400", "f c b500"),
        ("/b500", "f c"),
        ("/x", "x b77"),
        ("/x/b77", "f c b154 b331 b500"),
        ("/b100/c/Ah", "x b99 b300 b400"),
    ],
)
def test_tree_has_expected_actions(path, expected_actions):
    sizes = {"bets": "100%, 33%, a, 900%", "raises": "10%,100%,a", "tree": {"/x": ["x", "b77"]}}
    solver = HoldemSolver(make_spot(board="2c2d7h8s", stack=500, **sizes))
    assert solver.get_strategy(path).actions == tuple(expected_actions.split())


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"board": "2c2d7h"}, "board: has 3 cards"),
        ({"board": "2c2d7h2c"}, "board: has a card twice"),
        ({"board": 5}, "board: is not text"),
        ({"oop_range": " "}, "oopRange: is empty"),
        ({"oop_range": "AA,ZZ"}, "oopRange: has 'ZZ'"),
        ({"oop_range": "AA," * 30_000}, "oopRange: has 90000 characters"),
        ({"ip_range": "7h7d"}, "ipRange: has only hands that share a card with the board"),
        ({"ip_range": ["AA"]}, "ipRange: must be text"),
        ({"ip_range": -FULL_RANGE}, "ipRange: must be text"),
        ({"ip_range": FULL_RANGE * np.inf}, "ipRange: must be text"),
        ({"oop_range": "AsKs", "ip_range": "AsAh"}, "ipRange: shares a card with oopRange"),
        ({"pot": 0}, "pot: must be an integer"),
        ({"pot": 10.5}, "pot: must be an integer"),
        ({"pot": True}, "pot: must be an integer"),
        ({"stack": 100_001}, "stack: must be an integer from 1 to 100000"),
        ({"bets": "50"}, "bets: has '50'"),
        ({"raises": "0%"}, "raises: has '0%'"),
        ({"bets": "1%," * 17}, "bets: has 17 sizes"),
        ({"rake": Rake(101)}, "rake.percent: must be a number from 0 to 100"),
        ({"rake": Rake(5, -1)}, "rake.cap: must be a number"),
        ({"tree": []}, "tree: must map"),
        ({"tree": {"": []}}, "tree['']: must be a list"),
        ({"tree": {"": ["c"]}}, "tree['']: has 'c'; the legal actions are x, b1 to b100"),
        ({"tree": {"": ["b101"]}}, "tree['']: has 'b101'"),
        ({"tree": {"": [["x"]]}}, "tree['']: has ['x']"),
        ({"tree": {"": ["x", "x"]}}, "tree['']: has an action twice"),
        ({"tree": {"/b5": ["f"]}}, "tree: has '/b5'"),
        ({"stack": 10**5, "bets": "1%", "raises": "1%"}, "tree: is over the limit"),
        ({"stack": 10**5, "bets": "10%,20%", "raises": "10%,20%,30%"}, "tree: is over the limit"),
        (
            {"board": "2c2d7h8s", "oop_range": FULL_RANGE, "ip_range": FULL_RANGE, "stack": 2500}
            | {"bets": "25%,50%,100%,a", "raises": "50%,100%,a"},
            "over the limit of 2048 MiB",
        ),
    ],
)
def test_solver_rejects_invalid_spot(overrides, expected_message):
    with pytest.raises(InvalidRequestError, match=re.escape(expected_message)):
        HoldemSolver(make_spot(**overrides))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_spot_accepts_bom_and_crlf(tmp_path, encoding):
    text = json.dumps(SPOT_JSON | {"rake": {"percent": 5, "cap": 3}}, indent=2)
    (tmp_path / "spot.json").write_text(text, encoding, newline="\r\n")
    assert read_spot(tmp_path / "spot.json") == make_spot(rake=Rake(5, 3))


def test_read_spot_logs_unknown_field(tmp_path, caplog):
    (tmp_path / "spot.json").write_text(json.dumps(SPOT_JSON | {"rakePercent": 5}))
    assert read_spot(tmp_path / "spot.json") == make_spot()
    assert "'rakePercent'" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "spot: is not valid JSON"),
        ("[]", "spot: must be a JSON object"),
        ('{"pot": 1, "pot": 2}', "'pot' is given twice"),
        ("{}", "board: is missing"),
        (json.dumps(SPOT_JSON | {"rake": 5}), "rake: must be an object"),
        (json.dumps(SPOT_JSON | {"rake": {"percent": 5, "max": 3}}), "rake: must be an object"),
        pytest.param(" " * (MAX_FILE_BYTES + 1), "spot: is over the limit", id="oversized"),
        (None, "cannot read"),
    ],
)
def test_read_spot_rejects_invalid_file(tmp_path, text, expected_message):
    if text is not None:
        (tmp_path / "spot.json").write_text(text)
    with pytest.raises(KibitzError, match=expected_message):
        read_spot(tmp_path / "spot.json")
