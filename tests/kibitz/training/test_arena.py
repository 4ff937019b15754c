import functools

import numpy as np
import pytest

from kibitz import Level, PlaySettings
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.training.evaluation import arena

HEURISTIC_PLAYER, RANDOM_PLAYER = (
    arena.create_heuristic_player(DOUDIZHU),
    arena.create_random_player(DOUDIZHU),
)


def get_final_stats(*arguments, **options):
    *_, stats = arena.play_match(DOUDIZHU, *arguments, **options)
    return stats


@pytest.mark.parametrize("full_game", [False, True])
@pytest.mark.parametrize("player", [HEURISTIC_PLAYER, RANDOM_PLAYER], ids=["heuristic", "random"])
def test_match_of_identical_players_scores_zero(player, full_game):
    create_deal = functools.partial(DOUDIZHU.create_initial_states, 1, full_game=full_game)
    stats = get_final_stats(player, player, deal_count=40, seed=0, create_deal=create_deal)
    assert (stats.deal_count, stats.points) == (40, (0, 0))
    assert stats.win_rate == (0.5, 0.5 * 3 / 40)  # the minimum margin for 40 deals


def test_match_with_swapped_players_negates_points():
    points = get_final_stats(HEURISTIC_PLAYER, RANDOM_PLAYER, deal_count=40, seed=1).points
    swapped_points = get_final_stats(RANDOM_PLAYER, HEURISTIC_PLAYER, deal_count=40, seed=1).points
    assert points == (-swapped_points.mean, swapped_points.margin)
    assert points != get_final_stats(HEURISTIC_PLAYER, RANDOM_PLAYER, deal_count=40, seed=2).points


def test_confidence_interval_treats_deal_as_one_sample():
    stats, scores_by_deal = arena.MatchStats(), [[2, 4], [-2, 2], [8, -2], [-2, -2]]
    for scores in scores_by_deal:
        stats.add_deal(scores)
    deal_means = np.mean(scores_by_deal, axis=1)
    assert stats.points == pytest.approx((deal_means.mean(), 1.96 * deal_means.std(ddof=1) / 2))
    assert stats.win_rate.mean == 0.5


def test_win_rate_margin_is_positive_when_every_game_is_won():
    stats = arena.MatchStats()
    for _ in range(30):
        stats.add_deal([1, 1])
    assert stats.win_rate == (1, pytest.approx(0.1))


def test_bundled_model_beats_heuristic_and_novice_level(model):
    agent = DoudizhuAgent(model, PlaySettings())
    for opponent, deal_count in ((HEURISTIC_PLAYER, 400), (arena.Player(agent, Level.NOVICE), 2000)):
        points = get_final_stats(arena.Player(agent), opponent, deal_count, seed=0).points
        assert points.mean - points.margin > 0.3
