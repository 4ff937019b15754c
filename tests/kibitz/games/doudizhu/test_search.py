"""The expert level's choice among plays of equal value, and its search of bids."""

import dataclasses

import numpy as np
import pytest

from kibitz import DoudizhuRules, DoudizhuView, Level, Source
from kibitz.agents.types import AgentContext
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.layout import PHASE, PLAYING
from kibitz.games.doudizhu.kernels.moves import PASS
from kibitz.search.evaluator import HeuristicEvaluator
from kibitz.settings import PlaySettings
from tests.support.doudizhu_positions import format_moves, iterate_random_turns, make_state
from tests.support.inference import run_coroutine


def search(evaluator, view, effort=8, seed=0):
    context = AgentContext(view, Level.EXPERT, effort=effort, seed=seed)
    run_coroutine(DoudizhuAgent(evaluator, PlaySettings())(context))
    return context.output


@pytest.mark.parametrize(
    ("hands", "expected_width"), [(("345679JQ", "TTJJQQ", "KKAA22"), 3), (("345679JQ", "TJQ", "KA2"), 5)]
)
def test_search_prunes_root_to_width(hands, expected_width):
    output = search(HeuristicEvaluator(DOUDIZHU), DOUDIZHU.get_views(make_state(*hands)), effort=2)
    assert len(output.moves) > 8
    assert np.isfinite(output.values).sum() == expected_width


@pytest.mark.parametrize("other_hands", [("K", "899TTJJQQAA"), ("R", "8899TTJQKAA"), ("899TTJJQQAA", "K")])
@pytest.mark.parametrize("seed", range(3))
def test_lost_game_is_not_conceded_with_a_low_single(model, other_hands, seed):
    view = DOUDIZHU.get_views(make_state("3344566722", *other_hands))
    assert format_moves(search(model, view, 16, seed).moves)[0] not in set("34567")


@pytest.mark.parametrize("rules", [DoudizhuRules(), DoudizhuRules(call_and_rob=True, doubling=True)])
def test_chosen_bid_is_never_valued_below_a_pass(model, rules):
    chosen_moves = []
    for table in iterate_random_turns(12, options=rules):
        if (view := DOUDIZHU.parse_view(table.view()).view)[0, PHASE] < PLAYING:
            output = search(model, view, effort=4)
            assert output.source == Source.SEARCH
            assert output.values[0] >= output.values[output.moves == PASS]
            chosen_moves.append(output.moves[0])
    assert 0.1 < np.mean(np.equal(chosen_moves, PASS)) < 0.9


def test_search_overrules_a_policy_that_bids_on_anything(model):
    class RecklessModel(type(model)):
        def score_moves(self, views):
            output = super().score_moves(views)
            return dataclasses.replace(output, scores=np.where(output.moves == PASS, np.float32(1e-20), 1))

    reckless_model = RecklessModel(*(getattr(model, field.name) for field in dataclasses.fields(model)))
    view = DOUDIZHU.parse_view(DoudizhuView(seat=1, hand="33445688899TJJQKK", bids=["bid 2"])).view
    assert search(reckless_model, view).moves[0] == PASS
