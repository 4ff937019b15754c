"""The inputs of the policy and value networks, and the scaling of the value outputs.

Chip amounts are relative to the pot and the big blind, so one network covers all stakes and stack depths.
Opponents are ordered by priority instead of by seat, so it also covers all table sizes: the first
MAIN_OPPONENT_COUNT are encoded individually, and the others are pooled.
"""

import numpy as np

from kibitz.arrays import Bytes, Floats, Ints
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.card_features import (
    BOARD_FEATURE_COUNT,
    HAND_FEATURE_COUNT,
    OWN_HAND_FEATURE_COUNT,
    write_board_features,
    write_feature,
    write_hand_features,
    write_own_hand_features,
    write_thermometer_code,
)
from kibitz.games.holdem.kernels.cards import count_bits
from kibitz.games.holdem.kernels.player_stats import STAT_COUNT
from kibitz.games.holdem.kernels.pots import estimate_showdown_equities
from kibitz.games.holdem.kernels.rules import (
    ACTION_HISTORY,
    BIG_BLIND,
    BOARD,
    BUTTON,
    COMMITTED,
    CURRENT_SEAT,
    DEAD_MONEY,
    HOLE_CARDS,
    LIVE_MASK,
    MAX_SEATS,
    PLAYER_STATS,
    POT,
    RAISE_HISTORY,
    RAISE_POT_FRACTIONS,
    SEAT_COUNT,
    STACK,
    STREET,
    STREET_START_COMMITTED,
    TO_ACT_MASK,
)
from kibitz.games.holdem.kernels.strength import compute_hand_strength, get_preflop_percentile
from kibitz.kernel import jit_only_kernel, kernel

FEATURE_VERSION = 1
MAIN_OPPONENT_COUNT = 2
_TABLE_FEATURE_COUNT, _SEAT_FEATURE_COUNT, _SEAT_SUMMARY_FEATURE_COUNT = 44, 27, 3
_PUBLIC_FEATURE_COUNT = (
    _TABLE_FEATURE_COUNT
    + BOARD_FEATURE_COUNT
    + _SEAT_FEATURE_COUNT
    + MAIN_OPPONENT_COUNT * (_SEAT_FEATURE_COUNT + STAT_COUNT)
    + STAT_COUNT
    + 2
)
VIEW_WIDTH = _PUBLIC_FEATURE_COUNT + HAND_FEATURE_COUNT + OWN_HAND_FEATURE_COUNT
STATE_WIDTH = (
    _PUBLIC_FEATURE_COUNT
    + (1 + MAIN_OPPONENT_COUNT) * HAND_FEATURE_COUNT
    + MAX_SEATS * _SEAT_SUMMARY_FEATURE_COUNT
)

# Column indices of a move's features. The last starts a column for each of RAISE_POT_FRACTIONS.
IS_FOLD, IS_CALL, IS_RAISE, IS_ALL_IN, LOG_RAISE_SIZE, STACK_FRACTION, RAISE_SIZE_SIMILARITIES = range(7)
MOVE_WIDTH = RAISE_SIZE_SIMILARITIES + len(RAISE_POT_FRACTIONS)
MOVE_PRIOR_WEIGHTS = np.zeros(MOVE_WIDTH, np.float32)
"""Logit weights of the untrained policy: it folds a little more than it calls, and prefers small raises."""
MOVE_PRIOR_WEIGHTS[[IS_FOLD, IS_RAISE, LOG_RAISE_SIZE]] = 0.5, -0.9, -1.5


@jit_only_kernel
def _get_position(row: Ints, seat: int) -> int:
    """Return the index of `seat` in the postflop order of play."""
    position: int = seat - row[BUTTON] - 1
    return position + row[SEAT_COUNT] if position < 0 else position


@jit_only_kernel
def order_live_seats(row: Ints, seat_order: Ints) -> int:
    """Write the current seat and then its live opponents to `seat_order`, and return their count.

    Opponents are sorted by most recent raise, then by chips committed, then by latest position.
    """
    seat_order[0], live_count = row[CURRENT_SEAT], 1
    for position in range(row[SEAT_COUNT], 0, -1):
        seat = (row[BUTTON] + position) % row[SEAT_COUNT]
        if seat != row[CURRENT_SEAT] and row[LIVE_MASK] >> seat & 1:
            index, priority = live_count, _get_opponent_priority(row, seat)
            while index > 1 and priority > _get_opponent_priority(row, seat_order[index - 1]):
                seat_order[index], index = seat_order[index - 1], index - 1
            seat_order[index], live_count = seat, live_count + 1
    return live_count


@jit_only_kernel
def _get_opponent_priority(row: Ints, seat: int) -> tuple[int, int]:
    last_raiser_street_mask = 0
    for street in range(row[STREET] + 1):
        last_raiser_street_mask |= (row[RAISE_HISTORY] >> 8 * street + 4 & 15 == seat + 1) << street
    return last_raiser_street_mask, row[COMMITTED + seat]


@jit_only_kernel
def _get_effective_stack(row: Ints) -> int:
    """Return the chips that the current seat can still lose, at least 1."""
    seat = row[CURRENT_SEAT]
    chips: int = min(row[STACK + seat], rules.get_max_opponent_stake(row, seat) - row[COMMITTED + seat])
    return max(chips, 1)


@jit_only_kernel
def _write_table_features(output: Bytes, offset: int, row: Ints) -> int:
    current_seat = row[CURRENT_SEAT]
    call_amount = rules.get_call_amount(row)
    effective_stack = _get_effective_stack(row)
    pot = later_seat_count = all_in_count = folded_chips = 0
    for seat in range(row[SEAT_COUNT]):
        pot += (
            min(row[COMMITTED + seat], row[COMMITTED + current_seat] + row[STACK + current_seat])
            + row[DEAD_MONEY + seat]
        )
        if row[LIVE_MASK] >> seat & 1:
            later_seat_count += (
                _get_position(row, seat) > _get_position(row, current_seat) and row[STACK + seat] > 0
            )
            all_in_count += not row[STACK + seat]
        else:
            folded_chips += row[COMMITTED + seat]
    for street in range(4):
        offset = write_feature(output, offset, row[STREET] == street)
        offset = write_feature(output, offset, (row[RAISE_HISTORY] >> 8 * street & 15) / 2)
    offset = write_thermometer_code(output, offset, row[rules.RAISE_COUNT], 4)
    offset = write_thermometer_code(output, offset, count_bits(row[LIVE_MASK]) - 2, 5)
    offset = write_thermometer_code(output, offset, count_bits(row[TO_ACT_MASK]) - 1, 5)
    offset = write_thermometer_code(output, offset, later_seat_count, 3)
    offset = write_thermometer_code(output, offset, np.log2(1 + effective_stack / pot) / 1.5, 4)
    for feature in (
        np.float64(row[rules.RULE_FLAGS] & rules.FIXED_LIMIT),
        np.float64(row[SEAT_COUNT] == 2),
        row[SEAT_COUNT] / 6,
        count_bits(row[TO_ACT_MASK]) / 4,
        all_in_count / 2,
        np.float64(call_amount > 0),
        np.float64(call_amount >= effective_stack),
        call_amount / effective_stack,
        4 * call_amount / (pot + call_amount),
        np.log2(1 + call_amount / max(pot - call_amount, row[BIG_BLIND])) / 3,
        np.log2(1 + call_amount / row[BIG_BLIND]) / 4,
        np.log2(1 + pot / row[BIG_BLIND]) / 4,
        np.log2(1 + (effective_stack + row[COMMITTED + current_seat]) / row[BIG_BLIND]) / 5,
        2 * folded_chips / row[POT],
        row[STREET_START_COMMITTED] * row[SEAT_COUNT] / row[POT] if row[STREET] == rules.PREFLOP else 0.0,
    ):
        offset = write_feature(output, offset, feature)
    return offset


@jit_only_kernel
def _write_seat_features(output: Bytes, offset: int, row: Ints, seat: int) -> int:
    position = _get_position(row, seat)
    for feature in (
        np.float64(position == 0),
        np.float64(position == 1),
        2 / (row[SEAT_COUNT] - position + 1),
        np.float64(position > _get_position(row, row[CURRENT_SEAT])),
        np.float64(row[TO_ACT_MASK] >> seat & 1),
        np.log2(1 + row[STACK + seat] / row[POT]) / 4,
        2 * max(row[COMMITTED + seat] - row[STREET_START_COMMITTED], 0) / row[POT],
    ):
        offset = write_feature(output, offset, feature)
    for street in range(4):
        actions = row[ACTION_HISTORY + seat] >> 16 * street
        offset = write_feature(output, offset, actions & rules.CHECKED_BIT)
        offset = write_feature(output, offset, actions >> rules.CALL_COUNT_SHIFT & 7)
        offset = write_feature(output, offset, actions >> rules.RAISE_COUNT_SHIFT & 7)
        offset = write_feature(
            output,
            offset,
            2
            * (actions >> rules.RAISE_SIZE_SHIFT & rules.MAX_QUANTIZED_RAISE_SIZE)
            / rules.MAX_QUANTIZED_RAISE_SIZE,
        )
        offset = write_feature(output, offset, row[RAISE_HISTORY] >> 8 * street + 4 & 15 == seat + 1)
    return offset


@jit_only_kernel
def _write_stats_features(output: Bytes, offset: int, row: Ints, seats: Ints) -> int:
    """Write the mean player statistics of `seats`."""
    for stat_index in range(STAT_COUNT):
        total = 0
        for seat in seats:
            total += row[PLAYER_STATS + seat] >> 8 * stat_index & 255
        offset = write_feature(output, offset, total / 128 / max(len(seats), 1))
    return offset


@jit_only_kernel
def _write_public_features(output: Bytes, row: Ints, seat_order: Ints) -> int:
    offset = _write_table_features(output, 0, row)
    offset = write_board_features(
        output, offset, row[BOARD + row[STREET]], row[BOARD + max(row[STREET] - 1, 0)]
    )
    offset = _write_seat_features(output, offset, row, seat_order[0])
    for index in range(1, 1 + MAIN_OPPONENT_COUNT):
        if index < len(seat_order):
            stats_offset = _write_seat_features(output, offset, row, seat_order[index])
            _write_stats_features(output, stats_offset, row, seat_order[index : index + 1])
        offset += _SEAT_FEATURE_COUNT + STAT_COUNT
    pooled_seats, max_stack, acted_count = seat_order[1 + MAIN_OPPONENT_COUNT :], 0, 0
    for seat in pooled_seats:
        max_stack = max(max_stack, row[STACK + seat])
        acted_count += row[ACTION_HISTORY + seat] != 0
    offset = write_feature(output, offset, np.log2(1 + max_stack / row[POT]) / 4)
    return _write_stats_features(output, write_feature(output, offset, acted_count / 2), row, pooled_seats)


@jit_only_kernel
def _write_move_features(output: Bytes, row: Ints, move: int) -> None:
    write_feature(output, IS_FOLD if move == rules.FOLD else IS_RAISE if move > 0 else IS_CALL, 1)
    if move > 0:
        pot_fraction = rules.get_raise_pot_fraction(row, move)
        chips = move + row[STREET_START_COMMITTED] - row[COMMITTED + row[CURRENT_SEAT]]
        write_feature(output, IS_ALL_IN, chips >= _get_effective_stack(row))
        write_feature(output, LOG_RAISE_SIZE, np.log(1 + pot_fraction))
        write_feature(output, STACK_FRACTION, min(chips / _get_effective_stack(row), 1))
        for size_index, abstract_fraction in enumerate(RAISE_POT_FRACTIONS):
            distance = abs(pot_fraction - abstract_fraction) / (pot_fraction + abstract_fraction)
            write_feature(output, RAISE_SIZE_SIMILARITIES + size_index, 1 - 4 * distance)


@kernel
def encode_views(views: Ints, offsets: Ints, moves: Ints) -> tuple[Bytes, Bytes]:
    """Return the policy inputs, with shapes (views, VIEW_WIDTH) and (moves, MOVE_WIDTH)."""
    features = np.zeros((len(views), VIEW_WIDTH), np.uint8)
    move_features, seat_order = np.zeros((len(moves), MOVE_WIDTH), np.uint8), np.empty(MAX_SEATS, np.int64)
    for index in range(len(views)):
        row = views[index]
        output, hole, board = features[index], row[HOLE_CARDS + row[CURRENT_SEAT]], row[BOARD + row[STREET]]
        offset = _write_public_features(output, row, seat_order[: order_live_seats(row, seat_order)])
        strength = compute_hand_strength(hole, board)
        offset = write_hand_features(output, offset, hole, board, strength)
        write_own_hand_features(output, offset, hole, board, strength[0])
        for move_index in range(offsets[index], offsets[index + 1]):
            _write_move_features(move_features[move_index], row, moves[move_index])
    return features, move_features


@kernel
def encode_states(states: Ints) -> Bytes:
    """Return the value network's input, with shape (states, STATE_WIDTH)."""
    features = np.zeros((len(states), STATE_WIDTH), np.uint8)
    seat_order, equities = np.empty(MAX_SEATS, np.int64), np.empty(MAX_SEATS, np.float32)
    for index in range(len(states)):
        row = states[index]
        output = features[index]
        board = row[BOARD + row[STREET]]
        live_seats = seat_order[: order_live_seats(row, seat_order)]
        offset = _write_public_features(output, row, live_seats)
        for order_index, seat in enumerate(live_seats[: 1 + MAIN_OPPONENT_COUNT]):
            hole = row[HOLE_CARDS + seat]
            write_hand_features(
                output,
                offset + order_index * HAND_FEATURE_COUNT,
                hole,
                board,
                compute_hand_strength(hole, board),
            )
        offset += (1 + MAIN_OPPONENT_COUNT) * HAND_FEATURE_COUNT
        estimate_showdown_equities(row, row[STREET], equities)
        for seat in live_seats:
            offset = write_feature(output, offset, 2 * equities[seat])
            offset = write_feature(
                output, offset, -np.log(get_preflop_percentile(row[HOLE_CARDS + seat]) + 0.01) / 2
            )
            offset = write_feature(output, offset, 2 / (row[SEAT_COUNT] - _get_position(row, seat) + 1))
    return features


@kernel
def decode_values(states: Ints, outputs: Floats) -> Floats:
    """Convert value network `outputs` to each seat's net big blinds; both are (states, MAX_SEATS).

    An output is a live seat's future gain in pots, in the order of `order_live_seats`.
    """
    outcomes, seat_order = np.zeros_like(outputs), np.empty(MAX_SEATS, np.int64)
    for index in range(len(states)):
        row = states[index]
        for seat in range(row[SEAT_COUNT]):
            outcomes[index, seat] = -(row[COMMITTED + seat] + row[DEAD_MONEY + seat]) / row[BIG_BLIND]
        live_count = order_live_seats(row, seat_order)
        excess = (outputs[index, :live_count].sum() - 1) / live_count  # the gains must sum to one pot
        for order_index in range(live_count):
            outcomes[index, seat_order[order_index]] += (
                (outputs[index, order_index] - excess) * row[POT] / row[BIG_BLIND]
            )
    return outcomes


@kernel
def compute_value_targets(states: Ints, outcomes: Floats) -> Floats:
    """Convert `outcomes` to value network outputs. This is the inverse of `decode_values`."""
    outputs, seat_order = np.zeros_like(outcomes), np.empty(MAX_SEATS, np.int64)
    for index in range(len(states)):
        row = states[index]
        for order_index in range(order_live_seats(row, seat_order)):
            seat = seat_order[order_index]
            gain = outcomes[index, seat] * row[BIG_BLIND] + row[COMMITTED + seat] + row[DEAD_MONEY + seat]
            outputs[index, order_index] = gain / row[POT]
    return outputs
