"""The Hold'em self-play environment.

At most tables the policy plays itself, with no player statistics. The other tables keep their players for
MEAN_SESSION_HANDS on average, and count their statistics as a platform would. There, most players have a
policy bias: they fold or raise more or less often than the policy.

A few heads-up tables without statistics also have a biased opponent, so that the policy sees action sequences
that it would never produce. These opponents are passive, because even a few aggressive ones would train the
policy to limp with its best hands.
"""

import numpy as np

from kibitz.arrays import Bools, Floats, Ints
from kibitz.games.contract import States
from kibitz.games.holdem.kernels import deals, player_stats, rules
from kibitz.games.holdem.kernels.policy_bias import (
    BIAS_DECAY,
    BIAS_EXPONENT,
    BIAS_WIDTH,
    RAISE_LOGIT_OFFSETS,
    apply_policy_bias,
)
from kibitz.games.holdem.kernels.rules import MAX_SEATS

STATS_TABLE_FRACTION, BIASED_PLAYER_FRACTION, MEAN_SESSION_HANDS = 0.22, 0.85, 150
BIASED_TABLE_WITHOUT_STATS_FRACTION = 0.11


def _sample_policy_biases(table_count: int, rng: np.random.Generator) -> Floats:
    """Return biases with shape (tables, MAX_SEATS, BIAS_WIDTH).

    Seat 0 has none. At half the tables the other seats share one, as real tables often have similar players.
    """
    shape = (table_count, MAX_SEATS, 1)
    fold_and_raise_offsets = np.concatenate((rng.uniform(-6, 7, shape), rng.uniform(-4, 4.5, shape)), axis=2)
    logit_offsets = fold_and_raise_offsets.repeat(2, axis=2)  # preflop and postflop
    logit_offsets = (logit_offsets + rng.normal(0, 1.2, logit_offsets.shape)) * rng.uniform(0.5, 1, shape)
    biases = np.concatenate((rng.uniform(0.7, 1.4, shape), logit_offsets, rng.uniform(0, 0.7, shape)), axis=2)
    biases *= rng.random(shape) < BIASED_PLAYER_FRACTION
    has_shared_bias = rng.random(table_count) < 0.5
    biases[has_shared_bias] = biases[has_shared_bias, 1:2]
    biases[:, 0] = 0
    return biases.astype(np.float32)


class HoldemEnvironment:
    """`table_count` self-play tables, of which `stats_table_fraction` track player statistics."""

    def __init__(
        self, table_count: int, rng: np.random.Generator, stats_table_fraction: float = STATS_TABLE_FRACTION
    ) -> None:
        self._has_stats = np.arange(table_count) < stats_table_fraction * table_count
        self._seat_counts, self._rule_flags = np.empty((2, table_count), np.int64)
        self._biases = np.zeros((table_count, MAX_SEATS, BIAS_WIDTH), np.float32)
        self._action_counts = np.zeros((table_count, MAX_SEATS, player_stats.COUNTER_COUNT), np.int64)
        self._reset_tables(np.arange(table_count), rng)
        self.states = self._deal_hands(np.arange(table_count), rng)

    def _reset_tables(self, table_indices: Ints, rng: np.random.Generator) -> None:
        self._seat_counts[table_indices], self._rule_flags[table_indices] = deals.sample_table_configs(
            len(table_indices), rng
        )
        tables_with_stats = table_indices[self._has_stats[table_indices]]
        tables_without_stats = table_indices[~self._has_stats[table_indices]]
        self._biases[tables_with_stats] = _sample_policy_biases(len(tables_with_stats), rng)
        self._action_counts[tables_with_stats] = 0
        self._biases[tables_without_stats] = 0
        biased_tables = tables_without_stats[
            (rng.random(len(tables_without_stats)) < BIASED_TABLE_WITHOUT_STATS_FRACTION)
            & (self._seat_counts[tables_without_stats] == 2)
        ]
        self._biases[biased_tables, 1] = _sample_policy_biases(len(biased_tables), rng)[:, 1]
        self._biases[biased_tables, 1, RAISE_LOGIT_OFFSETS:BIAS_DECAY] = -np.abs(
            self._biases[biased_tables, 1, RAISE_LOGIT_OFFSETS:BIAS_DECAY]
        )

    def _deal_hands(self, table_indices: Ints, rng: np.random.Generator) -> States:
        states = deals.deal_random_stacks(
            self._seat_counts[table_indices], self._rule_flags[table_indices], rng
        )
        has_stats = self._has_stats[table_indices]
        counts = self._action_counts[table_indices[has_stats]].reshape(-1, player_stats.COUNTER_COUNT)
        states[has_stats, rules.PLAYER_STATS :] = player_stats.pack_stats(counts).reshape(-1, MAX_SEATS)
        return states

    def apply_behavior_policy(
        self, offsets: Ints, moves: Ints, probabilities: Floats
    ) -> tuple[Floats, Bools]:
        biases = self._biases[np.arange(len(self.states)), self.states[:, rules.CURRENT_SEAT]]
        is_unbiased = biases[:, BIAS_EXPONENT] == 0
        return apply_policy_bias(self.states, biases, offsets, moves, probabilities), is_unbiased

    def update_and_reset(self, states: States, terminal_mask: Bools, rng: np.random.Generator) -> None:
        counted_mask = terminal_mask & self._has_stats
        self._action_counts[counted_mask] += player_stats.count_actions(states[counted_mask])
        reset_mask = terminal_mask & (
            ~self._has_stats | (rng.random(len(terminal_mask)) < 1 / MEAN_SESSION_HANDS)
        )
        self._reset_tables(np.flatnonzero(reset_mask), rng)
        states[terminal_mask] = self._deal_hands(np.flatnonzero(terminal_mask), rng)
        self.states = states
