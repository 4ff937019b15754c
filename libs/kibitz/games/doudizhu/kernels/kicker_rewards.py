"""The split DQN's shaped reward for kickers, which is highest for low cards that no other play uses."""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.doudizhu.kernels.baseline_actions import KICKER_ACTION_COUNT
from kibitz.games.doudizhu.kernels.baseline_features import find_playable_start_ranks
from kibitz.games.doudizhu.kernels.cards import (
    JOKERS,
    MAX_RUN_LENGTH,
    RANK_COUNT,
    count_rank,
    find_run_start_ranks,
)
from kibitz.games.doudizhu.kernels.layout import HAND, TURN
from kibitz.games.doudizhu.kernels.moves import (
    BOMB,
    CARDS_PER_BODY_RANK,
    MIN_BODY_LENGTH,
    MOVE_KIND_PROPERTIES,
    PAIR,
)
from kibitz.kernel import kernel


@kernel
def compute_kicker_reward(usage_cost: float, rank_cost: float, scale: float) -> float:
    return float(scale * np.exp(-(usage_cost + rank_cost)))


@kernel
def _count_rank_usages(hand: int, usage_counts: Ints) -> None:
    """Add to `usage_counts[rank]` the number of main actions of two or more cards whose body has `rank`."""
    for kind in range(PAIR, BOMB + 1):
        min_length = MOVE_KIND_PROPERTIES[kind, MIN_BODY_LENGTH]
        for length in range(min_length, (1 if min_length == 1 else MAX_RUN_LENGTH) + 1):
            if not find_run_start_ranks(hand, MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK], length):
                break
            start_ranks = find_playable_start_ranks(hand, kind, length)
            for rank in range(RANK_COUNT):
                usage_counts[rank : rank + length] += count_rank(start_ranks, rank)
    usage_counts[-2:] += hand & JOKERS == JOKERS


@kernel
def compute_kicker_rewards(states: Ints, usage_scale: float, rank_scale: float) -> Floats:
    """Return the current player's reward for each kicker: (states, KICKER_ACTION_COUNT).

    The reward is `exp(-(usage_scale * other_usage_count + rank_scale * rank_sum))`: `other_usage_count` is
    the number of other plays whose body has the kicker's rank, and `rank_sum` sums its cards' 0-based ranks.
    """
    rewards = np.empty((len(states), KICKER_ACTION_COUNT), np.float32)
    for index in range(len(states)):
        row = states[index]
        usage_counts = np.zeros(RANK_COUNT, np.int64)
        _count_rank_usages(row[HAND + row[TURN]], usage_counts)
        for kicker in range(KICKER_ACTION_COUNT):
            extra_copies, rank = divmod(kicker, RANK_COUNT)
            other_usage_count, rank_sum = max(usage_counts[rank] - extra_copies, 0), (1 + extra_copies) * rank
            rewards[index, kicker] = compute_kicker_reward(
                usage_scale * other_usage_count, rank_scale * rank_sum, 1.0
            )
    return rewards
