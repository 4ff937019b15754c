"""The DouDizhu agent's levels and objectives. Seat 0 is the landlord."""

import numpy as np
import pytest

from kibitz import InvalidRequestError, Level, Objective, Request
from kibitz.agents.types import AgentContext
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.move_filters import get_blunder_mask
from kibitz.games.holdem.game import HOLDEM
from kibitz.settings import PlaySettings
from tests.support.doudizhu_positions import format_moves, make_example_view, make_state
from tests.support.inference import make_deterministic_request, run_coroutine

# By test id: the three hands, the seat that led, the plays since, and the acceptable moves.
BLUNDER_CASES = {
    "no_joker_kicker_from_rocket": (
        ("3337TJQKK", "4666899BR", "55AA22"),
        0,
        ["3337"],
        {"4666", "6668", "pass"},
    ),
    "no_joker_kicker": (("3337TJQKK", "488889", "5AAAR"), 0, ["3337", "pass"], {"5AAA", "pass"}),
    "no_single_kicker_from_bomb": (("3337TJQKK", "45555999A", "6688"), 0, ["3337"], {"4999", "999A", "pass"}),
    "no_pair_kicker_from_bomb": (("33377TJQKK", "445555999", "6688"), 0, ["33377"], {"44999", "pass"}),
    "no_bomb_on_partner": (("34567TTJQK", "88A22", "3599996JQ"), 1, ["22"], {"pass"}),
    "no_rocket_on_partner": (("345678TTJJQQKK222", "33446678899KAA", "3455679TJQA2BR"), 1, ["AA"], {"pass"}),
    "winning_rocket_lead": (("3BR", "456TJ", "789QK"), 0, [], {"BR"}),
    "winning_bomb_lead": (("42222", "5566T", "778JQ"), 0, [], {"2222"}),
    "winning_bomb_response": (("3456TJ", "99992", "778JQ"), 0, ["3"], {"9999", "2"}),
    "winning_rocket_response": (("34TJQK", "5BR", "778JQ"), 0, ["3"], {"BR"}),
    "low_single_for_partner": (("5566AA", "3779KK", "J"), 1, [], {"3"}),
    "split_pair_for_partner": (("66TTQQ", "44889J", "2"), 1, [], {"4"}),
    "no_single_from_seat_1": (("K", "35588", "46TJ"), 1, [], {"55", "88"}),
    "no_single_from_seat_2": (("Q", "4679", "3TTJJ"), 2, [], {"TT", "JJ"}),
    "no_low_single_before_landlord": (("J", "45678", "36KA"), 2, [], {"K", "A"}),
}


def choose_move(model, state, level, seed=0):
    context = AgentContext(DOUDIZHU.get_views(state), level, effort=64, seed=seed)
    run_coroutine(DoudizhuAgent(model, PlaySettings())(context))
    return DOUDIZHU.format_move(context.output.moves.item(context.output.choice_index))


@pytest.mark.parametrize("level", [Level.STRONG, Level.EXPERT])
@pytest.mark.parametrize(
    ("hands", "leader", "plays", "acceptable_moves"), BLUNDER_CASES.values(), ids=BLUNDER_CASES
)
def test_top_levels_avoid_obvious_blunders(model, level, hands, leader, plays, acceptable_moves):
    assert choose_move(model, make_state(*hands, plays, turn=leader), level) in acceptable_moves


def test_blunder_mask_marks_only_obvious_blunders():
    def list_blunders(state):
        legal_moves = DOUDIZHU.get_legal_moves(state)[1]
        return set(format_moves(legal_moves[get_blunder_mask(state[0], legal_moves)]))

    kicker_blunders = {"4555", "5559", "555R", "5999", "999R"}
    assert list_blunders(make_state("3337T", "45555999R", "6", ["3337"])) == kicker_blunders
    assert list_blunders(make_state("3T", "4K", "5555A", ["K"], turn=1)) == {"5555"}
    assert list_blunders(make_state("3T", "K", "5", ["3"])) == {"pass"}


def test_novice_deviates_from_policy_without_masked_blunders(model):
    rng, deviation_count, move_count = np.random.default_rng(0), 0, 0
    for state in DOUDIZHU.create_initial_states(25, rng)[:, None]:
        while not DOUDIZHU.is_terminal(state)[0]:
            legal_moves, seed = DOUDIZHU.get_legal_moves(state)[1], int(rng.integers(1 << 30))
            novice_move = choose_move(model, state, Level.NOVICE, seed)
            scores = model.score_moves(DOUDIZHU.get_views(state)).scores
            best_move = DOUDIZHU.format_move(legal_moves.item(scores.argmax()))
            index = format_moves(legal_moves).index(novice_move)
            assert novice_move == best_move or not get_blunder_mask(state[0], legal_moves)[index]
            deviation_count, move_count = deviation_count + (novice_move != best_move), move_count + 1
            state = DOUDIZHU.apply_moves(state, legal_moves[[index]], skip_forced=True)
    assert 0.15 < deviation_count / move_count < 0.6


@pytest.mark.parametrize(
    ("objective", "min_value", "max_value"), [(Objective.POINTS, 2, 99), (Objective.WINS, 0, 1.1)]
)
def test_objective_determines_whether_values_include_multiplier(advisor, objective, min_value, max_value):
    view = make_example_view(hand="3333678TTJQKKA22B", bids=["bid 3"])
    request = make_deterministic_request(view, objective=objective, candidate_count=1)
    (best_candidate,) = advisor.decide(request).candidates
    assert min_value < abs(best_candidate.value) < max_value


def test_win_objective_is_rejected_in_holdem(advisor):
    with pytest.raises(InvalidRequestError, match="objective"):
        advisor.decide(Request(HOLDEM.example_views[0], objective=Objective.WINS))
