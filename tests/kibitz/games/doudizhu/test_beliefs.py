"""Sampling deals from beliefs, and the belief loss."""

from collections import Counter

import numpy as np
import pytest

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import layout
from kibitz.games.doudizhu.kernels.beliefs import BELIEF_LOGIT_COUNT, compute_belief_loss
from kibitz.games.doudizhu.notation import format_cards
from tests.support.doudizhu_positions import make_card_set, make_state
from tests.support.inference import make_random_states


def estimate_next_seat_hand_frequencies(state, beliefs=None, sample_count=20_000):
    states = DOUDIZHU.sample_states(
        DOUDIZHU.get_views(state), beliefs, sample_count, np.random.default_rng(0)
    )
    hands = states[:, layout.HAND + (state[0, layout.TURN] + 1) % 3].tolist()
    return {format_cards(hand): count / sample_count for hand, count in Counter(hands).items()}


def test_sample_states_without_beliefs_matches_uniform_shuffle():
    expected = {"33": 1 / 6, "34": 2 / 6, "35": 2 / 6, "45": 1 / 6}
    assert estimate_next_seat_hand_frequencies(make_state("A", "33", "45")) == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize(
    ("turn", "expected"), [(2, {"3R": 2 / 3, "4R": 1 / 3}), (1, {"33": 1 / 3, "34": 2 / 3})]
)
def test_sample_states_gives_unplayed_bottom_to_landlord(turn, expected):
    state = make_state("3R", *(("34", "AA") if turn == 2 else ("AA", "34")), turn=turn)
    state[0, layout.BOTTOM] = make_card_set("R")
    assert estimate_next_seat_hand_frequencies(state) == pytest.approx(expected, abs=0.01)


def test_sample_frequency_matches_belief_likelihood():
    state = make_state("A", "334", "455")
    beliefs = np.random.default_rng(1).normal(0, 1, (1, BELIEF_LOGIT_COUNT)).astype(np.float32)
    likelihood = np.exp(-compute_belief_loss(state, beliefs)[0])
    assert estimate_next_seat_hand_frequencies(state, beliefs[0])["334"] == pytest.approx(
        likelihood, abs=0.01
    )


def test_belief_loss_gradient_matches_finite_difference():
    states, rng = make_random_states(DOUDIZHU, 20, 5), np.random.default_rng(2)
    logits, direction = rng.normal(0, 1, (2, len(states), BELIEF_LOGIT_COUNT)).astype(np.float32)
    forward_loss, _ = compute_belief_loss(states, logits + direction / 100)
    backward_loss, _ = compute_belief_loss(states, logits - direction / 100)
    _, gradient = compute_belief_loss(states, logits)
    expected_slope = (forward_loss - backward_loss) * 50
    assert (gradient * direction).sum() / len(states) == pytest.approx(expected_slope, abs=1e-3)
