"""Validation of DouDizhu views."""

import gc
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kibitz import DoudizhuRules, DoudizhuView, InvalidRequestError
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import layout, rules
from kibitz.games.doudizhu.kernels.cards import count_cards, subtract_cards
from tests.support.doudizhu_positions import iterate_random_turns, make_example_view

LENIENT_KICKER_RULES = DoudizhuRules(
    rocket_as_kickers=True, bomb_as_kickers=True, adjacent_trio_as_kickers=True, body_rank_as_kicker=True
)
BIDDING_FIELDS = {"landlord": None, "bottom": "", "plays": []}
PLATFORM_RULES = DoudizhuRules(call_and_rob=True, doubling=True, no_shuffle=True, max_multiplier=16)
CALL_AND_ROB_FIELDS = BIDDING_FIELDS | {"rules": PLATFORM_RULES}
FIRST_PLAY_FIELDS = {"seat": 0, "bottom": "2BR", "plays": []}

INVALID_VIEW_CASES = [
    (FIRST_PLAY_FIELDS | {"hand": "33333456789TJQKA22BR"}, "hand", "5 cards of one rank"),
    (
        FIRST_PLAY_FIELDS | {"hand": "3344556789TJQKA22BR"},
        "hand",
        "has 19 cards, but landlord and plays leave seat 0 with 20",
    ),
    ({"hand": "3" * 17}, "hand", "17 cards of one rank"),
    ({"hand": "3345678TTJQKKA2BB"}, "hand", "2 of one joker"),
    ({"hand": "3345678TTJQKKA22Z"}, "hand", "'Z', which is not a card"),
    ({"hand": "3345678 1 0TJQKKA22B"}, "hand", "'1', which is not a card"),
    ({"hand": "333344445555666677778"}, "hand", "no hand holds more than 20"),
    ({"hand": " " * 129}, "hand", "limit of 128"),
    ({"hand": None}, "hand", "not text"),
    ({"seat": 2}, "seat", "seat 1 is to move: landlord is 0 and plays has 1"),
    ({"seat": -1}, "seat", "0, 1 or 2"),
    ({"landlord": 3}, "landlord", "0, 1 or 2"),
    ({"first_bidder": 7}, "first_bidder", "0, 1 or 2"),
    ({"landlord": None}, "landlord", "must be set when there is a move in plays"),
    ({"landlord": None, "plays": []}, "landlord", "must be set when there is a bottom"),
    ({"plays": ["34445555"]}, "plays[0]", "move 0, '34445555', is not a combination"),
    ({"seat": 2, "plays": ["99", "55"]}, "plays[1]", "move 1, '55', does not beat 99"),
    ({"seat": 2, "plays": ["44", "44"]}, "plays[1]", "does not beat 44"),
    ({"plays": ["pass"]}, "plays[0]", "has the lead"),
    ({"plays": ["99", "pass", "pass", "pass"]}, "plays[3]", "has the lead"),
    ({"plays": [" "]}, "plays[0]", "write a pass as 'pass'"),
    ({"plays": [""]}, "plays[0]", "has the lead"),
    ({"plays": ["bid 1"]}, "plays[0]", "the bidding is over"),
    ({"plays": [["9", "9"]]}, "plays[0]", "not text"),
    ({"plays": ["999", "pass", "pass", "99"]}, "plays[3]", "uses 9, and the deck has no more"),
    ({"plays": ["333"]}, "plays[0]", "with hand and the plays before"),
    ({"plays": ["3456789TJQKA", "pass", "pass", "3456789TJ"]}, "plays[3]", "seat 0 has 8 left"),
    ({"plays": ["3456789TJQKA", "pass", "pass", "3456789T"]}, "plays[3]", "ends the game"),
    ({"plays": ["3"] * 161}, "plays", "limit of 160"),
    ({"bottom": ""}, "bottom", "has 0 cards"),
    ({"bottom": "9QRA"}, "bottom", "has 4 cards"),
    ({"hand": "3345678TTJQKKA22R"}, "bottom", "gives the landlord R, but hand"),
    ({"plays": ["9", "pass", "R", "pass"]}, "bottom", "gives the landlord R"),
    (FIRST_PLAY_FIELDS | {"hand": "33344556789TJQKA222B"}, "bottom", "has R, not in the landlord's hand"),
    ({"bottom": "22R", "plays": ["3456789TJQKA", "pass", "pass", "456789"]}, "bottom", "leave it 2 cards"),
    ({"bids": ["bid 1"]}, "landlord", "bids is incomplete"),
    ({"bids": ["pass", "bid 3"]}, "landlord", "makes it seat 1"),
    (BIDDING_FIELDS | {"bids": ["pass"] * 3}, "bids", "dealt again"),
    (BIDDING_FIELDS | {"bids": ["pass"] * 3 + ["bid 1"]}, "bids[3]", "after the end of the bidding"),
    (BIDDING_FIELDS | {"bids": ["bid 3", "pass"]}, "bids[1]", "after the end of the bidding"),
    (BIDDING_FIELDS | {"bids": ["bid 2", "bid 2"]}, "bids[1]", "not higher than the bid of 2"),
    (BIDDING_FIELDS | {"bids": ["bid 4"]}, "bids[0]", "is not a bid"),
    (BIDDING_FIELDS | {"bids": ["1"]}, "bids[0]", "bid 1"),
    (BIDDING_FIELDS | {"bids": ["3"]}, "bids[0]", "is not a bid"),
    (BIDDING_FIELDS | {"bids": ["call"]}, "bids[0]", "without rules.call_and_rob"),
    (CALL_AND_ROB_FIELDS | {"bids": ["bid 1"]}, "bids[0]", "write 'pass' or 'call'"),
    (CALL_AND_ROB_FIELDS | {"bids": ["call", "call"]}, "bids[1]", "write 'pass' or 'rob'"),
    (
        CALL_AND_ROB_FIELDS | {"bids": ["call", "pass", "pass", "rob"]},
        "bids[3]",
        "after the end of the bidding",
    ),
    (CALL_AND_ROB_FIELDS | {"seat": 0, "bids": ["pass", "call", "rob"]}, "seat", "seat 1 is to move"),
    ({"doubles": ["pass"] * 3}, "doubles", "needs rules.doubling"),
    ({"rules": PLATFORM_RULES, "doubles": ["pass"]}, "doubles", "one for each seat before any play"),
    ({"rules": PLATFORM_RULES, "doubles": ["pass", "rob", "pass"]}, "doubles[1]", "write 'pass' or 'double'"),
    ({"rules": PLATFORM_RULES, "doubles": ["pass"] * 4}, "doubles[3]", "after the end of the doubling"),
    ({"rules": DoudizhuRules(max_multiplier=-1)}, "rules.max_multiplier", "from 0 (no limit)"),
    (BIDDING_FIELDS, "seat", "first_bidder is 0 and bids has 0"),
    (BIDDING_FIELDS | {"seat": 0, "hand": "3345678TTJQKKA22B999"}, "hand", "a seat holds 17"),
]


@pytest.mark.parametrize(("overrides", "field", "reason"), INVALID_VIEW_CASES)
def test_parse_view_rejects_invalid_view_before_encoding(overrides, field, reason, monkeypatch):
    monkeypatch.delattr(rules, "replay_to_view")
    with pytest.raises(InvalidRequestError) as error_info:
        DOUDIZHU.parse_view(make_example_view(**overrides))
    assert error_info.value.field == f"doudizhu.{field}"
    assert reason in error_info.value.reason


def test_rejected_play_is_not_retained_in_a_cache():
    text = "x" * 100_000
    reference_count = sys.getrefcount(text)
    with pytest.raises(InvalidRequestError, match="plays"):
        DOUDIZHU.parse_view(replace(make_example_view(), plays=[text]))
    gc.collect()
    assert sys.getrefcount(text) == reference_count


def test_view_rejects_string_as_plays():
    with pytest.raises(InvalidRequestError, match="must be a list"):
        make_example_view(plays="99")


@pytest.mark.parametrize(
    "options", [None, LENIENT_KICKER_RULES, PLATFORM_RULES, DoudizhuRules(distinct_kickers=True)]
)
def test_parse_view_matches_table_state(options):
    for table in iterate_random_turns(40, options=options):
        view, phase, move_number = DOUDIZHU.parse_view(table.view())
        assert (view == DOUDIZHU.get_views(table.state)).all()
        assert move_number == len(getattr(table, phase))


@pytest.mark.parametrize(
    "overrides",
    [
        {"hand": "b 2 2 a k k q j 10 10 8 7 6 5 4 3 3", "bottom": "r,q,9", "plays": ["9 9"]},
        {"hand": "3345678" + "1010JQKKA22B\n", "plays": ("9, 9",)},
        {"hand": "\uff13\uff13\uff0c45678\u3000TTJQKKA22B", "bottom": "9\u3001Q\u00a0R"},
        {"bids": ["Bid1", "PASS", " pass "]},
        {"bids": ["bid 1", "pass", "pass"], "landlord": None},
        {"seat": np.int64(1)},
    ],
)
def test_parse_view_accepts_noncanonical_input(overrides):
    canonical_view = (
        make_example_view(bids=["bid 1", "pass", "pass"]) if "bids" in overrides else make_example_view()
    )
    assert (
        DOUDIZHU.parse_view(make_example_view(**overrides)).view == DOUDIZHU.parse_view(canonical_view).view
    ).all()


VALID_VIEWS = [table.view() for table in iterate_random_turns(4, seed=2)] + [
    table.view() for table in iterate_random_turns(3, 3, PLATFORM_RULES)
]
MOVE_TEXTS = st.sampled_from(["pass", "bid 1", "bid 3", "rob", "double", "BR", "2222"]) | st.text(
    "3456789TJQKA2BR", max_size=3
)


@st.composite
def draw_mutated_view(draw):
    view = draw(st.sampled_from(VALID_VIEWS))
    field = draw(
        st.sampled_from(["hand", "bottom", "plays", "bids", "doubles", "seat", "landlord", "first_bidder"])
    )
    old_value = getattr(view, field)
    if not isinstance(old_value, str | list):
        return replace(view, **{field: draw(st.integers(-1, 3))})
    index = draw(st.integers(0, len(old_value)))
    new_element = (
        draw(st.sampled_from("3456789TJQKA2BR")) if isinstance(old_value, str) else [draw(MOVE_TEXTS)]
    )
    return replace(view, **{field: old_value[:index] + new_element + old_value[index + 1 :]})


@given(st.lists(draw_mutated_view(), min_size=20, max_size=20))
def test_every_accepted_view_has_consistent_deal(views: list[DoudizhuView]):
    for view in views:
        try:
            encoded_view = DOUDIZHU.parse_view(view).view
        except InvalidRequestError:
            continue
        (state,) = DOUDIZHU.sample_states(encoded_view, None, 1, np.random.default_rng(0))
        for seat in range(3):
            assert count_cards(state[layout.HAND + seat]) == layout.get_hand_size(state, seat) > 0
        if view.landlord is not None:
            assert subtract_cards(state[layout.BOTTOM], state[layout.HAND + view.landlord]) == 0
