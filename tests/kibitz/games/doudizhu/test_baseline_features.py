"""The baselines' input features, action spaces and kicker reward, including their published examples."""

from collections import Counter

import numpy as np
import pytest

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import baseline_actions, baseline_features, layout, moves
from kibitz.games.doudizhu.kernels.kicker_rewards import compute_kicker_reward, compute_kicker_rewards
from kibitz.games.doudizhu.notation import format_cards
from tests.support.doudizhu_positions import apply_moves, list_legal_plays, make_state, parse_play
from tests.support.inference import make_random_states


def format_plane(state, plane_index):
    """Return one imitation plane as a string of bits for each rank."""
    plane = baseline_features.encode_imitation_planes(DOUDIZHU.get_views(state))[0, :, :, plane_index]
    return ["".join(map(str, row)) for row in plane]


def test_hand_plane_matches_published_example():
    rows = format_plane(make_state("33345BR", "6", "7"), baseline_features.HAND_PLANE)
    assert rows[:3] == ["11100101010100000000", "10000100000000000000", "10000100000000000000"]
    assert set(rows[3:13]) == {"0" * 20}
    assert rows[13:] == ["10001100000000000010"] * 2  # the published example lacks the jokers' bits


def test_move_planes_hold_recent_moves_newest_first():
    state = make_state("334", "55", "6", ["33"])
    assert format_plane(state, 1) == ["11000001000000000000"] + ["0" * 20] * 14  # the published example
    state_after_pass = apply_moves(state, "pass")
    assert format_plane(state_after_pass, 1) == ["0" * 19 + "1"] * 15
    assert format_plane(state_after_pass, 2) == format_plane(state, 1)
    assert format_plane(state_after_pass, 3) == ["0" * 20] * 15


def test_seat_plane_encodes_signed_offset_from_landlord():
    states = np.concatenate([make_state("3", "4", "5", turn=seat) for seat in range(3)])
    planes = baseline_features.encode_imitation_planes(DOUDIZHU.get_views(states))
    assert planes.shape[1:] == (15, 20, 22)
    assert planes[..., baseline_features.SEAT_PLANE].sum(axis=(1, 2)).tolist() == [0, 300, -300]


def test_hand_plane_marks_bodies_of_legal_leads():
    views = DOUDIZHU.get_views(make_random_states(DOUDIZHU, 300, 0))
    for view, planes in zip(views, baseline_features.encode_imitation_planes(views), strict=True):
        expected = np.zeros((15, 20), np.int8)
        for play in list_legal_plays(format_cards(int(view[layout.HAND + view[layout.TURN]]))):
            ranks = [rank for rank in range(15) if baseline_actions.get_body_ranks(play) >> 4 * rank & 1]
            expected[ranks, baseline_features.KIND_COLUMNS[moves.get_kind(play)]] = 1
        assert (planes[:, 5:, baseline_features.HAND_PLANE] == expected[:, 5:]).all()


def test_dqn_planes_encode_six_card_sets_as_one_hot_counts():
    view = DOUDIZHU.get_views(make_state("334", "556", "7BR", ["33", "55"]))
    (features,) = baseline_features.encode_dqn_planes(view)
    one_hot = features[:-1].reshape(baseline_features.DQN_PLANES_SHAPE)
    assert (one_hot.sum(axis=1) == 1).all()
    hand, *recent_moves, played_cards, unseen_cards = (
        "".join(rank * count for rank, count in zip("3456789TJQKA2BR", counts, strict=True))
        for counts in one_hot.argmax(axis=1)
    )
    assert (hand, recent_moves, len(played_cards), unseen_cards) == ("7BR", ["55", "33", ""], 49, "46")
    assert features[-1] == 2


def test_split_moves_separates_main_action_from_kickers():
    plays = np.array([parse_play(text) for text in ("3334", "3335", "33344", "333")])
    main_indices, kicker_counts = baseline_actions.split_mains_and_kickers(plays)
    assert baseline_actions.MAIN_ACTIONS[main_indices[0]].tolist() == [moves.TRIO_SOLO, 1, 0]
    assert main_indices[0] == main_indices[1]
    assert len(set(main_indices)) == 3
    assert [np.flatnonzero(counts).tolist() for counts in kicker_counts] == [[1], [2], [16], []]


def test_split_moves_encodes_all_moves_uniquely_with_309_main_actions():
    all_moves = baseline_actions.get_all_moves()
    main_indices, kicker_counts = baseline_actions.split_mains_and_kickers(all_moves)
    assert len(np.unique(np.column_stack((main_indices, kicker_counts)), axis=0)) == len(all_moves) == 27_472
    assert set(main_indices) == set(range(309))
    counts = Counter(baseline_actions.MAIN_ACTIONS[:, 0].tolist())
    assert [counts[kind] for kind in range(15)] == [1, 15, 13, 13, 36, 52, 45, 13, 13, 38, 30, 13, 13, 13, 1]
    assert (baseline_actions.get_action_indices(all_moves) == np.arange(len(all_moves))).all()


def test_kicker_reward_decreases_with_rank_and_other_uses():
    rewards = [compute_kicker_reward(total_cost / 2, total_cost / 2, 1.0) for total_cost in (1, 2, 5, 20)]
    assert rewards == pytest.approx([0.3679, 0.1353, 0.0067, 2e-9], rel=0.04)
    state = make_state("3456789JJKKK2", "T", "Q")
    use_rewards, rank_rewards = (compute_kicker_rewards(state, *scales)[0] for scales in ((1, 0), (0, 1)))
    assert -np.log(use_rewards[[0, 3, 8, 12, 15 + 8]]) == pytest.approx([3, 6, 1, 0, 0], abs=1e-5)
    assert -np.log(rank_rewards[[0, 3, 15 + 8]]) == pytest.approx([0, 3, 16], abs=1e-5)
