"""Hand decomposition, and the heuristic's plays and bids."""

import numpy as np
import pytest
from numba.extending import is_jitted

from kibitz.agents.policy import run_heuristic
from kibitz.agents.types import AgentContext
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import decomposition, layout, moves
from kibitz.games.doudizhu.kernels.heuristic import score_play_count
from kibitz.games.doudizhu.view import DoudizhuView
from kibitz.training.evaluation import arena
from tests.support.doudizhu_positions import format_moves, make_card_set, make_state, parse_play
from tests.support.inference import make_random_states


def decompose_hand(hand, order_index=None):
    """Return the plays of `hand` under one priority order, or by default under the best."""
    parts = np.empty(decomposition.MAX_PLAYS_PER_HAND, np.int64)
    if order_index is None:
        return parts[: decomposition.find_best_decomposition(hand, parts)]
    return parts[: decomposition.decompose_hand(hand, order_index, parts)]


def score_parts(parts):
    return decomposition.score_decomposition(np.asarray(parts), len(parts))


def choose_move(state):
    return format_moves(run_heuristic(DOUDIZHU, AgentContext(DOUDIZHU.get_views(state))).moves)[0]


def test_decomposition_matches_published_example():
    parts = decompose_hand(make_card_set("33345BR"))
    assert sorted(format_moves(parts)) == ["3334", "5", "BR"]
    assert score_parts(parts) == 12


def test_decomposition_scores_each_kind():
    texts = ["3", "33", "3334", "34567", "334455", "333444", "3333", "BR"]
    assert [score_parts([parse_play(text)]) for text in texts] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_play_count_score_decreases_linearly_to_zero():
    assert [score_play_count(play_count) for play_count in (12, 10, 5, 1)] == [0, 0, 60, 108]


def test_base_orders_differ_on_bomb_inside_straight():
    hand = make_card_set("33334567")
    assert sorted(format_moves(decompose_hand(hand, 0))) == ["333", "34567"]
    assert sorted(format_moves(decompose_hand(hand, 1))) == ["3333", "4", "5", "6", "7"]


@pytest.mark.parametrize(
    ("hand", "expected_parts"),
    [
        ("34567", "34567"),  # scores 4, against 5 as singles
        ("334455", "334455"),  # scores 5, against 6 as pairs
        ("3456778899TJ", "3456789 789TJ"),
        ("33344479", "33344479"),
        ("33344556677", "333 44556677"),
    ],
)
def test_best_decomposition_prefers_fewer_plays_to_higher_score(hand, expected_parts):
    assert sorted(format_moves(decompose_hand(make_card_set(hand)))) == sorted(expected_parts.split())


def test_decompositions_partition_hand_into_legal_plays():
    for hand in make_random_states(DOUDIZHU, 200, 2)[:, layout.HAND : layout.HAND + 3].ravel().tolist():
        candidates = [
            decompose_hand(hand, index).tolist() for index in range(len(decomposition.PRIORITY_ORDERS))
        ]
        for parts in candidates:
            assert sum(map(moves.get_cards, parts)) == hand
            assert [parse_play(text) for text in format_moves(parts)] == parts
        best_parts = decompose_hand(hand)
        expected_sort_key = min((len(parts), -score_parts(parts)) for parts in candidates)
        assert (len(best_parts), -score_parts(best_parts)) == expected_sort_key


@pytest.mark.parametrize(
    ("hands", "plays", "turn", "acceptable_moves"),
    [
        pytest.param(("333345", "67", "89"), [], 0, {"333345"}, id="empties_hand"),
        pytest.param(("34567KK", "89TT9", "JJQQ8"), [], 0, {"34567"}, id="keeps_straight"),
        pytest.param(("39", "45678", "JJQ"), ["3"], 0, {"4", "8"}, id="responds_outside_decomposition"),
        pytest.param(("6666BR", "34", "45"), [], 0, {"6666", "BR"}, id="plays_two_bombs_separately"),
        pytest.param(("34567J", "K58", "99992346"), ["K"], 1, {"pass"}, id="passes_on_partner"),
        pytest.param(("K345679TJ", "888834679J", "QQ"), ["K"], 0, {"pass"}, id="saves_bomb"),
        pytest.param(("AA78", "344K", "9"), [], 1, {"3"}, id="leads_low_for_partner_with_one_card"),
        pytest.param(("3TT", "9", "45"), [], 0, {"TT"}, id="blocks_opponent_with_one_card"),
        pytest.param(
            ("3456799JQK", "3345678TTJQKKA22B", "44556677"), ["99"], 0, {"TT", "KK", "pass"}, id="saves_twos"
        ),
    ],
)
def test_heuristic_applies_tactics(hands, plays, turn, acceptable_moves):
    assert choose_move(make_state(*hands, plays, turn)) in acceptable_moves


@pytest.mark.parametrize(
    ("hand", "bids", "expected_move"),
    [
        ("345678TJQKKAA22BR", [], "bid 3"),
        ("33445679TTJJQQKKA", [], "pass"),
        ("33445679TTJQKK22B", ["bid 2"], "pass"),
    ],
)
def test_heuristic_bids_by_hand_strength(hand, bids, expected_move):
    view = DOUDIZHU.parse_view(DoudizhuView(seat=len(bids), hand=hand, bids=bids)).view
    assert choose_move(view) == expected_move


def test_heuristic_entry_points_are_compiled():
    """A `jit_only_kernel` that is called from Python gives the same results, but runs in the interpreter."""
    assert is_jitted(DOUDIZHU.heuristic.score_moves)
    assert is_jitted(DOUDIZHU.heuristic.estimate_outcomes)


def test_heuristic_beats_random_player():
    *_, stats = arena.play_match(
        DOUDIZHU, arena.create_heuristic_player(DOUDIZHU), arena.create_random_player(DOUDIZHU), 200, seed=0
    )
    assert stats.win_rate.mean > 0.9
