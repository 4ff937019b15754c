"""Forced wins, against an oracle that tracks every deal explicitly. Seat 0 is the landlord."""

import functools
import itertools

import numpy as np
import pytest

from kibitz import Level
from kibitz.agents.types import AgentContext
from kibitz.arrays import compute_row_indices, sample_index_per_row
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import forced_wins, layout
from kibitz.games.doudizhu.kernels.cards import count_cards, count_rank, subtract_cards
from kibitz.games.doudizhu.kernels.moves import MAX_LEGAL_MOVES, PASS, get_cards, write_legal_plays
from kibitz.search.inference import run_coroutines
from kibitz.settings import PlaySettings
from tests.support.doudizhu_positions import format_moves, make_state
from tests.support.inference import run_coroutine

EXACT_LIMITS = 20, 10**6


def get_mask(views, limits):
    offsets, moves = DOUDIZHU.get_legal_moves(views)
    return offsets, moves, forced_wins.get_forced_win_mask(views, offsets, moves, *limits)


def play_states(evaluator, game_count, seed):
    """Return every unforced state of `game_count` games, in which each seat samples from `evaluator`."""
    rng, history = np.random.default_rng(seed), []
    states = DOUDIZHU.create_initial_states(game_count, rng)
    while len(states):
        history.append(states)
        output = evaluator.score_moves(DOUDIZHU.get_views(states))
        indices = sample_index_per_row(output.offsets, output.scores, rng.random(len(states)))
        states = DOUDIZHU.apply_moves(states, output.moves[indices], skip_forced=True)
        states = states[~DOUDIZHU.is_terminal(states)]
    return np.concatenate(history)


@pytest.fixture(scope="module")
def states(model):
    return play_states(model, 1600, seed=0)


@functools.cache
def list_plays(hand, move_to_beat):
    out = np.empty(MAX_LEGAL_MOVES, np.int64)
    return out[: write_legal_plays(hand, move_to_beat, 0, out, 0)].tolist()


def list_deals(state):
    """Return the three hands of every deal that is consistent with the current player's view."""
    seat, landlord = state[layout.TURN], state[layout.LANDLORD]
    next_seat, previous_seat, hands, deals = (seat + 1) % 3, (seat + 2) % 3, state[:3].tolist(), set()
    unseen_cards = hands[next_seat] + hands[previous_seat]
    cards = [1 << 4 * rank for rank in range(15) for _ in range(count_rank(unseen_cards, rank))]
    for next_hand in map(sum, itertools.combinations(cards, count_cards(hands[next_seat]))):
        hands[next_seat], hands[previous_seat] = next_hand, unseen_cards - next_hand
        if not subtract_cards(state[layout.BOTTOM], hands[landlord]):
            deals.add(tuple(hands))
    return frozenset(deals)


def list_winning_moves(state):
    """Solve the game in which the current player knows only the set of deals that is still possible."""
    root_seat, landlord = state[layout.TURN], state[layout.LANDLORD]

    @functools.cache
    def is_won(deals, seat, move, move_to_beat, last_player):
        deals = frozenset(
            (*deal[:seat], deal[seat] - get_cards(move), *deal[seat + 1 :])
            for deal in deals
            if move in list_plays(deal[seat], move_to_beat)
        )
        if not next(iter(deals))[seat]:
            return (seat == landlord) == (root_seat == landlord)
        if move != PASS:
            move_to_beat, last_player = move, seat
        seat = (seat + 1) % 3
        move_to_beat = PASS if seat == last_player else move_to_beat
        replies = {reply for deal in deals for reply in list_plays(deal[seat], move_to_beat)}
        combine = any if seat == root_seat else all
        return combine(is_won(deals, seat, reply, move_to_beat, last_player) for reply in replies)

    deals, (move_to_beat, last_player) = list_deals(state), state[[layout.MOVE_TO_BEAT, layout.LAST_PLAYER]]
    moves = list_plays(state[layout.HAND + root_seat], move_to_beat)
    return [move for move in moves if is_won(deals, root_seat, move, move_to_beat, last_player)]


def test_exact_search_agrees_with_oracle(states):
    sizes = np.array([[count_cards(hand) for hand in state[:3]] for state in states])
    own_sizes = sizes[np.arange(len(states)), states[:, layout.TURN]]
    small_states = states[(sizes.sum(axis=1) - own_sizes <= 7) & (own_sizes <= 5)][:120]
    offsets, moves, mask = get_mask(DOUDIZHU.get_views(small_states), EXACT_LIMITS)
    for state, start, stop in zip(small_states, offsets, offsets[1:], strict=False):
        assert moves[start:stop][mask[start:stop]].tolist() == list_winning_moves(state)
    assert len(small_states) == 120
    assert 0.1 < mask.mean() < 0.6


def test_limits_never_prove_a_move_that_exact_search_refutes(states):
    views = DOUDIZHU.get_views(states[-400:])
    exact_mask = get_mask(views, EXACT_LIMITS)[2]
    for limits in ((0, 100), (20, 40), (forced_wins.QUICK_MAX_UNSEEN_CARDS, forced_wins.QUICK_MAX_NODES)):
        mask = get_mask(views, limits)[2]
        assert mask.any()
        assert not (mask & ~exact_mask).any()


def test_result_does_not_depend_on_batch(states):
    views, limits = DOUDIZHU.get_views(states[-300:]), (20, 300)
    single_masks = [get_mask(view, limits)[2] for view in views[:, None]]
    assert get_mask(views, limits)[2].tolist() == np.concatenate(single_masks).tolist()


@pytest.mark.parametrize(
    ("hands", "leader", "plays", "expected_moves"),
    [
        pytest.param(("KK", "7JJJAA", "A22B"), 1, ["JJ"], {"22"}, id="overtakes_partner"),
        pytest.param(("3BR", "4444789TJQKA22", "356789TJQKA"), 0, [], {"BR"}, id="many_unseen_cards"),
        pytest.param(("3R", "4", "56"), 0, [], {"R"}, id="single_could_finish"),
        pytest.param(("34R", "5789", "56JK"), 0, [], {"3", "4"}, id="regains_lead"),
    ],
)
def test_mask_marks_exactly_the_winning_moves(hands, leader, plays, expected_moves):
    _, moves, mask = get_mask(DOUDIZHU.get_views(make_state(*hands, plays, leader)), EXACT_LIMITS)
    assert set(format_moves(moves[mask])) == expected_moves


def select_won_states(states, limits, count):
    """Return `count` of `states` that have a forced win, and a move without one."""
    offsets, _, mask = get_mask(DOUDIZHU.get_views(states), limits)
    fractions = np.bincount(compute_row_indices(offsets), mask) / np.diff(offsets)
    won_states = states[(fractions > 0) & (fractions < 1)]
    assert len(won_states) >= count
    return won_states[:count]


def test_strong_level_wins_2000_forced_wins(model, states):
    limits = forced_wins.QUICK_MAX_UNSEEN_CARDS, forced_wins.QUICK_MAX_NODES
    agent, rng = DoudizhuAgent(model, PlaySettings()), np.random.default_rng(1)
    states = select_won_states(states, limits, 2000)
    seats = states[:, layout.TURN]
    while len(states):
        output = run_coroutine(agent.score_views(DOUDIZHU.get_views(states), Level.STRONG))
        row_indices = compute_row_indices(output.offsets)
        # The partner plays at random, and the opponents play their best.
        is_partner = (states[:, layout.TURN] != seats) & (seats != states[:, layout.LANDLORD])
        is_partner &= states[:, layout.TURN] != states[:, layout.LANDLORD]
        scores = np.where(is_partner[row_indices], rng.random(len(row_indices)), output.scores)
        best_indices = np.lexsort((-scores, row_indices))[output.offsets[:-1]]
        states = DOUDIZHU.apply_moves(states, output.moves[best_indices], skip_forced=True)
        is_terminal = DOUDIZHU.is_terminal(states)
        returns = DOUDIZHU.compute_returns(states, DOUDIZHU.get_outcomes(states))
        assert (returns[is_terminal, seats[is_terminal]] > 0).all()
        states, seats = states[~is_terminal], seats[~is_terminal]


def test_expert_level_keeps_forced_wins(model, states):
    limits = forced_wins.THOROUGH_MAX_UNSEEN_CARDS, forced_wins.THOROUGH_MAX_NODES
    views = DOUDIZHU.get_views(select_won_states(states[-800:], limits, 100))
    agent = DoudizhuAgent(model, PlaySettings())
    contexts = [AgentContext(view, effort=4, seed=0) for view in views[:, None]]
    list(run_coroutines(map(agent, contexts), concurrency=50))
    chosen_moves = np.array([context.output.moves[0] for context in contexts])
    assert forced_wins.get_forced_win_mask(
        views, np.arange(len(views) + 1), chosen_moves, *EXACT_LIMITS
    ).all()
