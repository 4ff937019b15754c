"""Deals for self-play and the arena. The big blind is 100 chips, so chips per hand equal bb/100."""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.contract import States
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.rules import MAX_SEATS
from kibitz.kernel import kernel

BIG_BLIND_CHIPS = 100
STANDARD_BLINDS, STRADDLE, NO_SMALL_BLIND, ANTES, BIG_BLIND_ANTE = range(5)

# The distribution of self-play tables, which favors the most common real games. Depths are in big blinds.
_SEAT_COUNT_PROBABILITIES = {2: 0.38, 3: 0.06, 4: 0.04, 5: 0.04, 6: 0.36, 7: 0.02, 8: 0.03, 9: 0.05, 10: 0.02}
_BLIND_STRUCTURE_PROBABILITIES = (0.86, 0.03, 0.01, 0.07, 0.03)
_FIXED_LIMIT_FRACTION, _STANDARD_DEPTH_FRACTION = 0.05, 0.55
_MIN_STACK_DEPTH, _MAX_STACK_DEPTH = 4, 640


@kernel
def _deal_hands(
    seat_counts: Ints, rule_flags: Ints, stacks: Ints, blind_structures: Ints, seeds: Ints
) -> Ints:
    states, posts = np.zeros((len(seat_counts), rules.ROW_WIDTH), np.int64), np.empty(MAX_SEATS, np.int64)
    for index in range(len(states)):
        row = states[index]
        seat_count, structure = seat_counts[index], blind_structures[index]
        button = seeds[index] % seat_count
        row[rules.SEAT_COUNT], row[rules.BUTTON], row[rules.BIG_BLIND] = seat_count, button, BIG_BLIND_CHIPS
        row[rules.RULE_FLAGS] = rule_flags[index]
        for seat in range(seat_count):
            row[rules.STACK + seat] = stacks[index, seat]
        small_blind_seat = button if seat_count == 2 else (button + 1) % seat_count
        last_blind_seat = (small_blind_seat + 1) % seat_count
        posts[:] = 0
        posts[small_blind_seat] = 0 if structure == NO_SMALL_BLIND else BIG_BLIND_CHIPS // 2
        posts[last_blind_seat] = BIG_BLIND_CHIPS
        row[rules.DEAD_MONEY + last_blind_seat] = BIG_BLIND_CHIPS if structure == BIG_BLIND_ANTE else 0
        if structure == STRADDLE and seat_count > 3:
            last_blind_seat = (last_blind_seat + 1) % seat_count
            posts[last_blind_seat] = 2 * BIG_BLIND_CHIPS
        rules.post_blinds(row, BIG_BLIND_CHIPS // 8 if structure == ANTES else 0, posts, last_blind_seat)
        rules.deal_unknown_cards(row, seeds[index])
    return states


def deal_equal_stacks(
    count: int, rng: np.random.Generator, seat_count: int, depth: int, fixed_limit: bool
) -> States:
    """Deal `count` hands with standard blinds, in which every stack is `depth` big blinds."""
    rule_flags = np.full(count, rules.FIXED_LIMIT * fixed_limit)
    stacks, seeds = np.full((count, MAX_SEATS), depth * BIG_BLIND_CHIPS), rng.integers(1 << 63, size=count)
    return States(
        _deal_hands(np.full(count, seat_count), rule_flags, stacks, np.full(count, STANDARD_BLINDS), seeds)
    )


def sample_table_configs(count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the seat counts and the RULE_FLAGS values of `count` random tables."""
    seat_counts = rng.choice(
        list(_SEAT_COUNT_PROBABILITIES), count, p=list(_SEAT_COUNT_PROBABILITIES.values())
    )
    return seat_counts, rules.FIXED_LIMIT * (rng.random(count) < _FIXED_LIMIT_FRACTION)


def deal_random_stacks(seat_counts: Ints, rule_flags: Ints, rng: np.random.Generator) -> States:
    """Deal one hand for each table configuration, with random stacks and a random blind structure."""
    count = len(seat_counts)
    median_depths = np.exp(rng.uniform(np.log(_MIN_STACK_DEPTH), np.log(_MAX_STACK_DEPTH), (count, 1)))
    depths = np.clip(
        median_depths * rng.lognormal(0, 0.5, (count, MAX_SEATS)), _MIN_STACK_DEPTH, _MAX_STACK_DEPTH
    )
    has_standard_depth = rng.random(count) < _STANDARD_DEPTH_FRACTION
    standard_depths = np.where(rng.random(count) < np.where(seat_counts == 2, 0.6, 0.1), 200, 100)
    depths[has_standard_depth] = standard_depths[has_standard_depth, None]
    blind_structures = rng.choice(
        len(_BLIND_STRUCTURE_PROBABILITIES), count, p=_BLIND_STRUCTURE_PROBABILITIES
    )
    stacks, seeds = (depths * BIG_BLIND_CHIPS).astype(np.int64), rng.integers(1 << 63, size=count)
    return States(_deal_hands(seat_counts, rule_flags, stacks, blind_structures, seeds))
