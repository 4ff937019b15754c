"""The rules of DouDizhu's play phase, on integer rows.

Three seats get 17 cards each from a 54-card deck. Three cards, the bottom, stay face down. After the
bidding, the landlord leads.

In turn, each seat passes or beats the last play: with a higher play of the same kind and length, with
a bomb (four of a rank), or with the rocket (both jokers), which beats everything. After two passes the
last player leads again, and may not pass. The first seat with no cards wins for its side: the landlord
alone, or the two peasants together.
"""

import numpy as np

from kibitz.arrays import Bools, Ints
from kibitz.games.doudizhu.kernels.bidding import apply_bid, write_legal_bids
from kibitz.games.doudizhu.kernels.cards import (
    get_lowest_rank,
    get_ranks_with_min_count,
    make_card,
    subtract_cards,
)
from kibitz.games.doudizhu.kernels.history_features import update_history_flags
from kibitz.games.doudizhu.kernels.layout import (
    BIDDING,
    BOMB_COUNT,
    BOTTOM,
    FINISHED,
    HAND,
    HIGH_TEMPERATURE_SEAT_MASK,
    INITIAL_BOTTOM,
    LANDLORD,
    LANDLORD_PLAY_COUNT,
    LAST_PLAYER,
    MOVE_COUNT,
    MOVE_TO_BEAT,
    PASSED_OR_LED_FLAGS,
    PHASE,
    PLAYED_CARDS,
    PLAYED_MOVE_NUMBERS,
    PLAYED_OR_SKIPPED_FLAGS,
    PLAYING,
    RECENT_MOVE_BUFFER,
    RECENT_MOVE_COUNT,
    ROW_WIDTH,
    RULE_FLAGS,
    SEAT_COUNT,
    TURN,
    are_opponents,
    get_hand_size,
)
from kibitz.games.doudizhu.kernels.moves import MAX_LEGAL_MOVES, PASS, get_cards, is_bomb, write_legal_plays
from kibitz.kernel import allocation_free_kernel, inlined_kernel, jit_only_kernel, kernel


@jit_only_kernel
def _record_move_numbers(row: Ints, cards: int) -> None:
    while cards:
        rank = get_lowest_rank(get_ranks_with_min_count(cards, 1))
        row[PLAYED_MOVE_NUMBERS + rank] = row[PLAYED_MOVE_NUMBERS + rank] << 8 | row[MOVE_COUNT]
        cards -= make_card(rank)


@allocation_free_kernel
def apply_move(row: Ints, move: int) -> None:
    """Apply the legal `move` to `row`, in place."""
    if row[PHASE] < PLAYING:
        apply_bid(row, move)
        return
    seat = row[TURN]
    if not row[MOVE_COUNT]:
        row[INITIAL_BOTTOM] = row[BOTTOM]
    row[RECENT_MOVE_BUFFER + row[MOVE_COUNT] % RECENT_MOVE_COUNT] = move
    row[TURN] = (seat + 1) % SEAT_COUNT
    row[MOVE_COUNT] += 1
    is_against_opponent = are_opponents(row, seat, row[LAST_PLAYER])
    row[PLAYED_OR_SKIPPED_FLAGS + seat], row[PASSED_OR_LED_FLAGS + seat] = update_history_flags(
        row[PLAYED_OR_SKIPPED_FLAGS + seat],
        row[PASSED_OR_LED_FLAGS + seat],
        move,
        row[MOVE_TO_BEAT],
        is_against_opponent,
    )
    if move == PASS:
        if row[TURN] == row[LAST_PLAYER]:
            row[MOVE_TO_BEAT] = PASS
        return
    cards = get_cards(move)
    row[HAND + seat] = subtract_cards(row[HAND + seat], cards)  # saturates, as a view's other hands are empty
    row[PLAYED_CARDS + seat] += cards
    _record_move_numbers(row, cards)
    row[MOVE_TO_BEAT], row[LAST_PLAYER] = move, seat
    row[BOMB_COUNT] += is_bomb(move)
    if seat == row[LANDLORD]:
        row[LANDLORD_PLAY_COUNT] += 1
        row[BOTTOM] = subtract_cards(row[BOTTOM], cards)
    if get_hand_size(row, seat) == 0:
        row[PHASE] = FINISHED


@allocation_free_kernel
def write_legal_moves(row: Ints, out: Ints, start: int) -> int:
    """Write the current player's legal moves at `out[start:]`, and return their end index."""
    if row[PHASE] == PLAYING:
        return write_legal_plays(row[HAND + row[TURN]], row[MOVE_TO_BEAT], row[RULE_FLAGS], out, start)
    return start if row[PHASE] == FINISHED else write_legal_bids(row, out, start)


@allocation_free_kernel
def replay_to_view(row: Ints, plays: Ints, hand: int, bottom: int) -> None:
    """Turn `row`, the state before `plays`, into the view after them of the player who holds `hand`."""
    row[BOTTOM] = bottom
    for move in plays:
        apply_move(row, move)
    for seat in range(SEAT_COUNT):
        row[HAND + seat] = hand if seat == row[TURN] else 0


@jit_only_kernel
def copy_row(source: Ints, target: Ints) -> None:
    """Copy by a loop: slice assignment would compile numba's shape error handling, which takes a second."""
    for column in range(ROW_WIDTH):
        target[column] = source[column]


@kernel
def replay_moves(initial_row: Ints, moves: Ints) -> Ints:
    """Return the state before each of `moves` and after the last: (len(moves) + 1, ROW_WIDTH)."""
    states = np.empty((len(moves) + 1, ROW_WIDTH), np.int64)
    for ply in range(len(states)):
        row = states[ply]
        copy_row(states[ply - 1] if ply else initial_row, row)
        if ply:
            apply_move(row, moves[ply - 1])
    return states


@kernel
def get_legal_moves(rows: Ints) -> tuple[Ints, Ints]:
    """Return the offsets and values of a ragged array of each row's legal moves."""
    offsets = np.zeros(len(rows) + 1, np.int64)
    moves = np.empty(8 * len(rows) + MAX_LEGAL_MOVES, np.int64)
    for index in range(len(rows)):
        row = rows[index]
        if offsets[index] + MAX_LEGAL_MOVES > len(moves):
            moves = np.concatenate((moves, moves))
        offsets[index + 1] = write_legal_moves(row, moves, offsets[index])
    return offsets, moves[: offsets[-1]]


@inlined_kernel
def apply_forced_moves(row: Ints, legal_moves: Ints) -> None:
    """Advance `row` while it has exactly one legal move. `legal_moves` is a buffer of MAX_LEGAL_MOVES."""
    while write_legal_moves(row, legal_moves, 0) == 1:
        apply_move(row, legal_moves[0])


@kernel
def apply_moves(states: Ints, moves: Ints, skip_forced: bool) -> Ints:
    """Return the states after one move each and, with `skip_forced`, after the forced moves that follow."""
    next_states = states.copy()
    legal_moves = np.empty(MAX_LEGAL_MOVES, np.int64)
    for index in range(len(next_states)):
        row = next_states[index]
        apply_move(row, moves[index])
        if skip_forced:
            apply_forced_moves(row, legal_moves)
    return next_states


@jit_only_kernel
def clear_hidden_columns(row: Ints) -> None:
    """Convert the state `row` to the current player's view, in place."""
    row[HAND + (row[TURN] + 1) % SEAT_COUNT] = row[HAND + (row[TURN] + 2) % SEAT_COUNT] = 0
    row[HIGH_TEMPERATURE_SEAT_MASK] = 0
    if row[PHASE] == BIDDING:
        row[BOTTOM] = 0


@kernel
def get_views(states: Ints) -> Ints:
    """Return copies of `states` in which every column hidden from the current player is zero."""
    views = states.copy()
    for index in range(len(views)):
        clear_hidden_columns(views[index])
    return views


def is_terminal(rows: Ints) -> Bools:
    return np.equal(rows[:, PHASE], FINISHED)
