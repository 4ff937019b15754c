"""The ladder reader of KataGo's features. The defender may also capture, and escapes if a ko starts.

`defender` is any stone of the chain under attack.
"""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    EMPTY,
    NO_POINT,
    PACKED_POINT_RADIX,
    STRIDE,
    Board,
    Boards,
    copy_stones,
    count_adjacent_chain_stones,
    count_liberties_after_move,
    find_counter_capture,
    find_liberties,
    get_liberty_count,
    get_opponent,
    place_stone,
    would_have_liberty,
)
from kibitz.games.go.kernels.playouts import count_neighbors
from kibitz.kernel import jit_only_kernel

MAX_STACK_DEPTH, MAX_SEARCH_STEPS, MAX_MOVES_PER_NODE = 48, 5000, 12
# A node of the depth-first search that has untried moves. `moves[untried_count - 1]` is next.
STACK_FRAME_DTYPE = np.dtype(
    [("is_defender_turn", np.int64), ("untried_count", np.int64), ("moves", np.int64, MAX_MOVES_PER_NODE)]
)
CAPTURED, ESCAPED = -1, -2


@jit_only_kernel
def _generate_defender_moves(board: Board, defender: int, moves: Ints) -> int:
    """Fill `moves` for a `defender` in atari. Return their count, or CAPTURED or ESCAPED."""
    color, escape_point = board.stones[defender], find_liberties(board, defender, 1, 0)
    if board.ko_point or count_liberties_after_move(board, escape_point, color, 3) == 3:
        return ESCAPED
    moves[0], stone = escape_point, defender
    move_count = int(would_have_liberty(board, escape_point, color))
    for _ in range(board.chain_size[board.chain_head[defender]]):
        for offset in ADJACENT_OFFSETS:
            neighbor = stone + offset
            if board.stones[neighbor] == get_opponent(color) and get_liberty_count(board, neighbor) == 1:
                point, is_new = find_liberties(board, neighbor, 1, 0), move_count < MAX_MOVES_PER_NODE
                for index in range(move_count):
                    is_new &= moves[index] != point
                if is_new:
                    moves[move_count], move_count = point, move_count + 1
        stone = board.next_stone[stone]
    return move_count if move_count else CAPTURED


@jit_only_kernel
def _is_futile_ko(board: Board, point: int, color: int) -> bool:
    """Return whether the attacker can take a ko at `point`, and `color` gains no liberty by filling it."""
    if count_neighbors(board, point, ADJACENT_OFFSETS, EMPTY):
        return False
    if count_neighbors(board, point, ADJACENT_OFFSETS, get_opponent(color)):
        return False
    return (
        count_adjacent_chain_stones(board, point, color, 1) == 1
        and count_liberties_after_move(board, point, color, 3) < 3
    )


@jit_only_kernel
def _generate_attacker_moves(board: Board, defender: int, moves: Ints) -> int:
    """Fill `moves` with the attacker's ataris. Return their count, or CAPTURED or ESCAPED."""
    color, liberty_count = board.stones[defender], get_liberty_count(board, defender)
    if liberty_count != 2:
        return CAPTURED if liberty_count < 2 else ESCAPED
    first_liberty, second_liberty = divmod(find_liberties(board, defender, 2, 0), PACKED_POINT_RADIX)
    is_double_ko = _is_futile_ko(board, first_liberty, color) and _is_futile_ko(board, second_liberty, color)
    if is_double_ko and not find_counter_capture(board, defender):
        return CAPTURED
    liberties_after_first = count_liberties_after_move(board, first_liberty, color, 4)
    if liberties_after_first > count_liberties_after_move(board, second_liberty, color, 4):
        first_liberty, second_liberty = second_liberty, first_liberty
    move_count, distance = 0, abs(first_liberty - second_liberty)
    are_separate = distance != 1 and distance != STRIDE
    for atari_point, escape_point in ((first_liberty, second_liberty), (second_liberty, first_liberty)):
        is_futile = are_separate and count_neighbors(board, escape_point, ADJACENT_OFFSETS, EMPTY) >= 3
        if (
            not is_futile
            and atari_point != board.ko_point
            and would_have_liberty(board, atari_point, get_opponent(color))
        ):
            moves[move_count], move_count = atari_point, move_count + 1
    return move_count if move_count else ESCAPED


@jit_only_kernel
def is_ladder_captured(
    board: Board, defender: int, atari_point: int, scratch: Boards, stack: np.ndarray
) -> bool:
    """Return whether `defender` is captured after the attacker plays `atari_point`.

    If `atari_point` is NO_POINT, `defender` must be in atari. `scratch` and `stack` need MAX_STACK_DEPTH
    entries. `scratch[top]` holds the position that is being searched.
    """
    top, color, is_defender_turn = 0, board.stones[defender], True
    if atari_point and (
        atari_point == board.ko_point or not would_have_liberty(board, atari_point, get_opponent(color))
    ):
        return False
    copy_stones(board, scratch[0])
    if atari_point:
        place_stone(scratch[0], atari_point, get_opponent(color))
    scratch[0].ko_point = NO_POINT
    for _ in range(MAX_SEARCH_STEPS):
        if is_defender_turn:
            move_count = _generate_defender_moves(scratch[top], defender, stack[top].moves)
        else:
            move_count = _generate_attacker_moves(scratch[top], defender, stack[top].moves)
        if move_count < 0:
            result, top = move_count, top - 1
            while top >= 0 and stack[top].is_defender_turn == (result == ESCAPED):  # a cutoff for the winner
                top -= 1
            if top < 0:
                return result == CAPTURED
            is_defender_turn, move_count = bool(stack[top].is_defender_turn), stack[top].untried_count
        move = stack[top].moves[move_count - 1]
        if move_count > 1 and top + 1 < MAX_STACK_DEPTH:
            stack[top].is_defender_turn, stack[top].untried_count = is_defender_turn, move_count - 1
            copy_stones(scratch[top], scratch[top + 1])
            top += 1
        place_stone(scratch[top], move, color if is_defender_turn else get_opponent(color))
        is_defender_turn = not is_defender_turn
    return False
