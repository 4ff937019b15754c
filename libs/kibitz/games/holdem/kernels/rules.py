"""The betting rules of Texas Hold'em, and the layout of a state row.

Two to ten seats post their antes and blinds, and get two hole cards each. The streets are preflop, the flop
(three board cards), the turn and the river (one each). The seat after the largest blind acts first preflop,
and the first seat after the button acts first on later streets. Heads-up, the button posts the small blind.
A street ends when every seat with chips has acted and matched the highest bet.

A raise adds at least the big blind, and at least as much as any earlier raise on the street. A seat with
fewer chips may go all-in for less. That does not reopen the betting: a seat that has acted may raise again
only if it faces a full raise in total. In fixed limit each bet or raise is one big blind, and two on the
turn and the river.

Where card rooms differ, `resolve_move` accepts what any of them allows, and `generate_legal_moves` returns
only what all of them allow.

A move is FOLD, CHECK, CALL, or the total to which the seat raises its bet on this street.
"""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.holdem.kernels.cards import DECK_MASK, count_bits, draw_cards, find_lowest_bit
from kibitz.kernel import jit_only_kernel, kernel

MAX_SEATS = 10
FOLD, CHECK, CALL = -3, -2, -1
ALL_IN, RAISE_WITHOUT_AMOUNT, ILLEGAL = -4, -5, 0  # pseudo-moves; see resolve_move
FOLD_KIND, CALL_KIND, RAISE_KIND = range(3)  # a check has CALL_KIND
PREFLOP, FLOP, TURN_STREET, RIVER = range(4)
BOARD_CARD_COUNTS = (0, 3, 4, 5)
FIXED_LIMIT, UNCAPPED, SHORT_BLIND_LOWERS_CALL = 1, 2, 4  # the bits of the RULE_FLAGS column
FIXED_LIMIT_CAP = 4  # the maximum number of bets and raises on a street
RAISE_POT_FRACTIONS = (0.33, 0.6, 1.0, 1.6)  # the action abstraction, besides all-in
MAX_LEGAL_MOVES = len(RAISE_POT_FRACTIONS) + 3
ALL_IN_MERGE_FRACTION = 0.7  # raises above this fraction of the maximum raise are merged into the all-in

# Column indices of a state row.
SEAT_COUNT, BUTTON, BIG_BLIND, RULE_FLAGS, STREET, CURRENT_SEAT, POT = range(7)
# Seat bitmasks. A live seat has not folded. The hand is over when TO_ACT_MASK is 0.
LIVE_MASK, TO_ACT_MASK, ACTED_MASK, MUCKED_MASK = range(7, 11)
STREET_START_COMMITTED = 11  # the value of MAX_COMMITTED at the start of this street, or the ante preflop
MAX_COMMITTED = 12  # the COMMITTED amount that a call must match
LARGEST_RAISE, RAISE_COUNT = 13, 14  # on this street
RAISE_HISTORY = 15  # a byte per street: the raise count in the low 4 bits, the last raiser's seat + 1 above
BOARD = 16  # a column per street: the mask of all board cards up to that street
# A column per seat. COMMITTED is its total of bets in the hand. DEAD_MONEY is paid into the main pot, and
# does not count as a bet.
STACK, COMMITTED, DEAD_MONEY, HOLE_CARDS, ACTION_HISTORY, PLAYER_STATS = range(
    BOARD + 4, BOARD + 4 + 6 * MAX_SEATS, MAX_SEATS
)
ROW_WIDTH = PLAYER_STATS + MAX_SEATS

# ACTION_HISTORY has 16 bits per street: two flags, two counters that saturate at 7, and the last raise size.
CHECKED_BIT, FOLDED_BIT, CALL_COUNT_SHIFT, RAISE_COUNT_SHIFT, RAISE_SIZE_SHIFT, MAX_QUANTIZED_RAISE_SIZE = (
    1,
    2,
    2,
    5,
    8,
    127,
)


def convert_to_big_blinds(chips: Ints, rows: Ints) -> Floats:
    """Divide `chips`, of shape (rows,) or (rows, n), by each row's big blind."""
    big_blinds: Floats = np.divide(chips.T, rows[:, BIG_BLIND], dtype=np.float32).T
    return big_blinds


@kernel
def get_move_kind(move: int) -> int:
    return RAISE_KIND if move > 0 else FOLD_KIND if move == FOLD else CALL_KIND


@jit_only_kernel
def find_next_seat(seat_mask: int, seat: int) -> int:
    """Return the first seat of `seat_mask` clockwise after `seat`."""
    later_mask = seat_mask >> seat + 1 << seat + 1
    return find_lowest_bit(later_mask if later_mask else seat_mask)


@jit_only_kernel
def _get_seats_with_chips(row: Ints) -> int:
    seat_mask = 0
    for seat in range(row[SEAT_COUNT]):
        seat_mask |= (row[STACK + seat] > 0) << seat
    live_mask: int = row[LIVE_MASK] & seat_mask
    return live_mask


@jit_only_kernel
def get_max_opponent_stake(row: Ints, seat: int) -> int:
    """Return the largest total that any live opponent of `seat` can commit."""
    max_stake = 0
    for opponent in range(row[SEAT_COUNT]):
        if opponent != seat and row[LIVE_MASK] >> opponent & 1:
            max_stake = max(max_stake, row[COMMITTED + opponent] + row[STACK + opponent])
    return max_stake


@kernel
def get_call_amount(row: Ints) -> int:
    """Return the chips that a call costs the current seat."""
    seat = row[CURRENT_SEAT]
    matched_stake = min(row[MAX_COMMITTED], get_max_opponent_stake(row, seat))
    cost: int = min(matched_stake - row[COMMITTED + seat], row[STACK + seat])
    return max(cost, 0)


@jit_only_kernel
def _get_full_raise_size(row: Ints) -> int:
    is_big_bet_street = row[RULE_FLAGS] & FIXED_LIMIT and row[STREET] >= TURN_STREET
    size: int = max(row[LARGEST_RAISE], row[BIG_BLIND] * (2 if is_big_bet_street else 1))
    return size


@kernel
def get_raise_bounds(row: Ints) -> tuple[int, int]:
    """Return the minimum and maximum raise-to amounts of the current seat, assuming that it may raise."""
    all_in_total = (
        row[COMMITTED + row[CURRENT_SEAT]] + row[STACK + row[CURRENT_SEAT]] - row[STREET_START_COMMITTED]
    )
    minimum = min(row[MAX_COMMITTED] - row[STREET_START_COMMITTED] + _get_full_raise_size(row), all_in_total)
    return minimum, minimum if row[RULE_FLAGS] & FIXED_LIMIT else all_in_total


# The results of `get_raise_status`.
RAISE_ALLOWED, TOO_FEW_CHIPS, NO_POSSIBLE_CALLER, NOT_REOPENED, CAPPED = range(5)


@kernel
def get_raise_status(row: Ints, use_strictest_rules: bool) -> int:
    """Return RAISE_ALLOWED, or the reason why the current seat may not raise.

    With `use_strictest_rules`, the raise must be legal in every card room; otherwise, in at least one.
    """
    seat = row[CURRENT_SEAT]
    if row[COMMITTED + seat] + row[STACK + seat] <= row[MAX_COMMITTED]:
        return TOO_FEW_CHIPS
    if get_max_opponent_stake(row, seat) <= row[MAX_COMMITTED]:
        return NO_POSSIBLE_CALLER
    # Some card rooms treat a street's first bet or raise as a full one, even if it is a short all-in.
    reopen_threshold = _get_full_raise_size(row) if use_strictest_rules else row[LARGEST_RAISE]
    if row[RULE_FLAGS] & FIXED_LIMIT:
        # Some treat half a bet as a full bet, and let a smaller all-in be completed.
        if use_strictest_rules and (row[MAX_COMMITTED] - row[STREET_START_COMMITTED]) % _get_full_raise_size(
            row
        ):
            return NOT_REOPENED
        if not use_strictest_rules:
            reopen_threshold = min(reopen_threshold, (_get_full_raise_size(row) + 1) // 2)
    if row[ACTED_MASK] >> seat & 1 and row[MAX_COMMITTED] - row[COMMITTED + seat] < reopen_threshold:
        return NOT_REOPENED
    # Some count the big blind towards the cap.
    bet_count = row[RAISE_COUNT] + (use_strictest_rules and row[STREET] == PREFLOP)
    if row[RULE_FLAGS] & (FIXED_LIMIT | UNCAPPED) == FIXED_LIMIT and bet_count >= FIXED_LIMIT_CAP:
        return CAPPED
    return RAISE_ALLOWED


@jit_only_kernel
def get_raise_pot_fraction(row: Ints, move: int) -> float:
    """Return the increment of the raise `move` as a fraction of the pot after a call."""
    pot_after_call = row[POT] + row[MAX_COMMITTED] - row[COMMITTED + row[CURRENT_SEAT]]
    pot_fraction: float = (move + row[STREET_START_COMMITTED] - row[MAX_COMMITTED]) / pot_after_call
    return pot_fraction


@jit_only_kernel
def _append_raises(row: Ints, moves: Ints, move_count: int) -> int:
    """Write the abstract raise sizes to `moves` from index `move_count`, and return the new count."""
    minimum, maximum = get_raise_bounds(row)
    current_bet = row[MAX_COMMITTED] - row[STREET_START_COMMITTED]
    if not row[RAISE_COUNT]:  # some card rooms require a raise to double the straddle
        minimum = min(max(minimum, 2 * current_bet), maximum)
    maximum = max(
        minimum, min(maximum, get_max_opponent_stake(row, row[CURRENT_SEAT]) - row[STREET_START_COMMITTED])
    )
    pot = row[POT] + row[MAX_COMMITTED] - row[COMMITTED + row[CURRENT_SEAT]]
    rounding_unit = max(row[BIG_BLIND] // 10, 1)
    previous_size = 0
    for pot_fraction in RAISE_POT_FRACTIONS:
        target_size = max(current_bet + pot_fraction * pot, minimum)
        if target_size > ALL_IN_MERGE_FRACTION * maximum:
            break
        size = max(int(target_size / rounding_unit + 0.5) * rounding_unit, minimum)
        if previous_size < size < maximum:
            moves[move_count], previous_size, move_count = size, size, move_count + 1
    moves[move_count] = maximum
    return move_count + 1


@kernel
def generate_legal_moves(rows: Ints) -> tuple[Ints, Ints]:
    """Return ragged (offsets, moves): fold and call, or check, then the abstract raises from the smallest."""
    offsets = np.zeros(len(rows) + 1, np.int64)
    moves = np.empty(len(rows) * MAX_LEGAL_MOVES, np.int64)
    move_count = 0
    for index in range(len(rows)):
        row = rows[index]
        if row[TO_ACT_MASK]:
            if get_call_amount(row):
                moves[move_count], moves[move_count + 1], move_count = FOLD, CALL, move_count + 2
            else:
                moves[move_count], move_count = CHECK, move_count + 1
            if get_raise_status(row, True) == RAISE_ALLOWED:
                move_count = _append_raises(row, moves, move_count)
        offsets[index + 1] = move_count
    return offsets, moves[:move_count]


@jit_only_kernel
def _commit_chips(row: Ints, seat: int, chips: int) -> None:
    row[STACK + seat] -= chips
    row[COMMITTED + seat] += chips
    row[POT] += chips


@jit_only_kernel
def _record_action(row: Ints, move: int) -> None:
    """Add `move` to ACTION_HISTORY and RAISE_HISTORY. Call it before the move is applied."""
    seat, street = row[CURRENT_SEAT], row[STREET]
    previous_actions = actions = row[ACTION_HISTORY + seat] >> 16 * street
    if move in (FOLD, CHECK):
        actions |= FOLDED_BIT if move == FOLD else CHECKED_BIT
    else:
        shift = CALL_COUNT_SHIFT if move == CALL else RAISE_COUNT_SHIFT
        actions += (actions >> shift & 7 < 7) << shift
    if move > 0:
        pot_fraction = get_raise_pot_fraction(row, move)
        actions = (
            actions & 255
            | int(MAX_QUANTIZED_RAISE_SIZE * pot_fraction / (1 + pot_fraction)) << RAISE_SIZE_SHIFT
        )
        raise_entry = seat + 1 << 4 | min(row[RAISE_COUNT] + 1, 15)
        row[RAISE_HISTORY] = row[RAISE_HISTORY] & ~(255 << 8 * street) | raise_entry << 8 * street
    row[ACTION_HISTORY + seat] += actions - previous_actions << 16 * street


@kernel
def apply_move(row: Ints, move: int) -> None:
    """Apply the legal `move` to `row` in place."""
    seat = row[CURRENT_SEAT]
    _record_action(row, move)
    if move == FOLD:
        row[LIVE_MASK] ^= 1 << seat
    elif move == CALL:
        _commit_chips(row, seat, get_call_amount(row))
    elif move != CHECK:
        committed = row[STREET_START_COMMITTED] + move
        _commit_chips(row, seat, committed - row[COMMITTED + seat])
        row[LARGEST_RAISE] = max(row[LARGEST_RAISE], committed - row[MAX_COMMITTED])
        row[MAX_COMMITTED] = committed
        row[RAISE_COUNT] += 1
        row[TO_ACT_MASK] = _get_seats_with_chips(row)
    row[ACTED_MASK] |= 1 << seat
    row[TO_ACT_MASK] &= ~(1 << seat) if count_bits(row[LIVE_MASK]) > 1 else 0
    if row[TO_ACT_MASK]:
        row[CURRENT_SEAT] = find_next_seat(row[TO_ACT_MASK], seat)
    elif row[STREET] < RIVER and count_bits(_get_seats_with_chips(row)) > 1:
        row[STREET] += 1
        row[STREET_START_COMMITTED], row[LARGEST_RAISE], row[RAISE_COUNT], row[ACTED_MASK] = (
            row[MAX_COMMITTED],
            0,
            0,
            0,
        )
        row[TO_ACT_MASK] = _get_seats_with_chips(row)
        row[CURRENT_SEAT] = find_next_seat(row[TO_ACT_MASK], row[BUTTON])


@kernel
def resolve_move(row: Ints, move: int) -> int:
    """Return the legal move that the parsed `move` denotes, or ILLEGAL.

    ALL_IN becomes a raise or a call, and RAISE_WITHOUT_AMOUNT the only legal size. A fold is legal even
    if a check is.
    """
    if not row[TO_ACT_MASK]:
        return ILLEGAL
    minimum, maximum = get_raise_bounds(row)
    if move == ALL_IN:
        all_in_total = (
            row[COMMITTED + row[CURRENT_SEAT]] + row[STACK + row[CURRENT_SEAT]] - row[STREET_START_COMMITTED]
        )
        move = CALL if get_raise_status(row, False) in (TOO_FEW_CHIPS, NO_POSSIBLE_CALLER) else all_in_total
    elif move == RAISE_WITHOUT_AMOUNT and minimum == maximum:
        move = minimum
    if move == FOLD:
        return FOLD
    if move in (CALL, CHECK):
        return CHECK if not get_call_amount(row) else CALL if move == CALL else ILLEGAL
    current_bet = row[MAX_COMMITTED] - row[STREET_START_COMMITTED]
    full_raise = _get_full_raise_size(row)
    if row[RULE_FLAGS] & FIXED_LIMIT and move == current_bet - current_bet % full_raise + full_raise:
        minimum = min(minimum, move)  # this size completes a short all-in
    return move if minimum <= move <= maximum and get_raise_status(row, False) == RAISE_ALLOWED else ILLEGAL


@kernel
def apply_moves_until_illegal(row: Ints, moves: Ints) -> int:
    """Apply `moves` up to the first illegal one, resolving each in place, and return the number applied."""
    for index in range(len(moves)):
        moves[index] = resolve_move(row, moves[index])
        if moves[index] == ILLEGAL:
            return index
        apply_move(row, moves[index])
    return len(moves)


@kernel
def compute_state_sequence(initial_row: Ints, moves: Ints) -> Ints:
    """Return the state before each move and after the last, with shape (moves + 1, ROW_WIDTH)."""
    states = np.empty((len(moves) + 1, ROW_WIDTH), np.int64)
    for column in range(ROW_WIDTH):
        states[0, column] = initial_row[column]
    for ply, move in enumerate(moves):
        for column in range(ROW_WIDTH):
            states[ply + 1, column] = states[ply, column]
        apply_move(states[ply + 1], move)
    return states


@kernel
def is_check_forced(row: Ints) -> bool:
    """Return whether a check is the only move, as when all opponents are all-in for at most the blind."""
    return bool(
        row[TO_ACT_MASK] and not get_call_amount(row) and get_raise_status(row, True) != RAISE_ALLOWED
    )


@kernel
def compute_next_states(states: Ints, moves: Ints, skip_forced: bool) -> Ints:
    """Return new states after one move each and, with `skip_forced`, after any forced checks."""
    next_states = states.copy()
    for index in range(len(next_states)):
        row = next_states[index]
        apply_move(row, moves[index])
        while skip_forced and is_check_forced(row):
            apply_move(row, CHECK)
    return next_states


@kernel
def post_blinds(row: Ints, ante: int, posts: Ints, last_blind_seat: int) -> None:
    """Post the ante and each seat's blind in `posts`, and give the turn to the seat after `last_blind_seat`.

    `row` must have its seat count, button, big blind, rule flags, stacks and dead money set.
    """
    row[STREET_START_COMMITTED] = row[MAX_COMMITTED] = ante
    for seat in range(row[SEAT_COUNT]):
        row[DEAD_MONEY + seat] = min(row[DEAD_MONEY + seat], row[STACK + seat])
        row[STACK + seat] -= row[DEAD_MONEY + seat]
        row[POT] += row[DEAD_MONEY + seat]
        _commit_chips(row, seat, min(ante + posts[seat], row[STACK + seat]))
        row[MAX_COMMITTED] = max(row[MAX_COMMITTED], row[COMMITTED + seat])
    if not row[RULE_FLAGS] & SHORT_BLIND_LOWERS_CALL:
        row[MAX_COMMITTED] = max(row[MAX_COMMITTED], ante + min(posts[last_blind_seat], row[BIG_BLIND]))
    row[LIVE_MASK] = (1 << row[SEAT_COUNT]) - 1
    for seat in range(row[SEAT_COUNT]):
        if row[STACK + seat] and get_max_opponent_stake(row, seat) > row[COMMITTED + seat]:
            row[TO_ACT_MASK] |= 1 << seat
    if row[TO_ACT_MASK]:
        row[CURRENT_SEAT] = find_next_seat(row[TO_ACT_MASK], last_blind_seat)


@kernel
def deal_unknown_cards(row: Ints, seed: int) -> None:
    """Deal random cards to each seat and street of `row` that has none."""
    deck = DECK_MASK
    for column in range(BOARD, BOARD + 4):
        deck &= ~row[column]
    for seat in range(row[SEAT_COUNT]):
        deck &= ~row[HOLE_CARDS + seat]
    for seat in range(row[SEAT_COUNT]):
        if not row[HOLE_CARDS + seat]:
            row[HOLE_CARDS + seat], seed = draw_cards(2, deck, seed)
            deck ^= row[HOLE_CARDS + seat]
    for street in range(FLOP, RIVER + 1):
        if not row[BOARD + street]:
            cards, seed = draw_cards(3 if street == FLOP else 1, deck, seed)
            row[BOARD + street], deck = row[BOARD + street - 1] | cards, deck ^ cards


@kernel
def get_views(states: Ints) -> Ints:
    """Return copies of `states` without the cards that the current seat cannot see."""
    views = states.copy()
    for row in views:
        for seat in range(row[SEAT_COUNT]):
            if seat != row[CURRENT_SEAT]:
                row[HOLE_CARDS + seat] = 0
        for street in range(row[STREET] + 1, RIVER + 1):
            row[BOARD + street] = 0
        row[MUCKED_MASK] = 0
    return views


@kernel
def find_nearest_moves(offsets: Ints, candidates: Ints, moves: Ints) -> Ints:
    """Return the index in the ragged `candidates` of each row's move, or -1 (action translation).

    A raise maps to the nearest size by ratio, or to the call if the row has no raise.
    """
    indices = np.full(len(moves), -1, np.int64)
    for row_index, move in enumerate(moves):
        min_distance = np.inf
        for index in range(offsets[row_index], offsets[row_index + 1]):
            if candidates[index] == move:
                indices[row_index] = index
                break
            if move > 0 and get_move_kind(candidates[index]) == CALL_KIND and min_distance == np.inf:
                indices[row_index] = index
            if move > 0 and candidates[index] > 0 and abs(np.log(candidates[index] / move)) < min_distance:
                indices[row_index], min_distance = index, abs(np.log(candidates[index] / move))
    return indices
