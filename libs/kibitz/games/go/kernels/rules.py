"""The rules of Go, on batches of boards."""

import numpy as np

from kibitz.arrays import Bools, Ints
from kibitz.games.go.kernels.board import (
    BLACK,
    BOARD_DTYPE,
    EDGE,
    EMPTY,
    LEGAL,
    PASS,
    RESIGN,
    RESIGN_ALLOWED,
    WHITE,
    ZOBRIST_KEYS,
    Board,
    Boards,
    append_position_hash,
    get_illegal_reason,
    get_liberty_count,
    get_padded_point_range,
    is_game_over,
    place_stone_and_update_rule_state,
    play_move,
    view_as_grid,
)
from kibitz.games.go.kernels.limits import MAX_SIZE
from kibitz.kernel import kernel

UNKNOWN_KOMI = 1 << 20  # a sentinel value of `komi_half_points`


def create_empty_board(size: int, komi: float | None, rule_flags: int = 0, to_play: int = BLACK) -> Boards:
    """Return a batch of one empty board. `komi` is in points, or None if it is unknown."""
    boards = np.zeros(1, BOARD_DTYPE)
    boards["size"], boards["rule_flags"], boards["to_play"] = size, rule_flags, to_play
    boards["komi_half_points"] = UNKNOWN_KOMI if komi is None else round(2 * komi)
    boards["hash_history"][0, 0] = to_play & 1
    boards["stones"] = EDGE
    view_as_grid(boards["stones"][0], size)[:] = EMPTY
    return boards


@kernel
def place_setup_stones(board: Board, black_points: Ints, white_points: Ints) -> int:
    """Place stones on distinct points. Return a point whose stone has no liberty, or 0 if there is none."""
    for color, points in ((BLACK, black_points), (WHITE, white_points)):
        for point in points:
            place_stone_and_update_rule_state(board, point, color)
    for color, points in ((BLACK, black_points), (WHITE, white_points)):
        for point in points:
            if board.stones[point] != color or not get_liberty_count(board, point):
                return int(point)
    append_position_hash(board)
    return 0


@kernel
def play_moves_checked(boards: Boards, moves: Ints) -> tuple[int, int]:
    """Play `moves` from `boards[0]`, and stop at the first illegal one.

    A single board is updated in place. Otherwise `boards[i + 1]` receives the position after `moves[i]`.
    Return the number of moves played, and the `get_illegal_reason` of the next move or LEGAL.
    """
    index = 0
    for move_index, move in enumerate(moves):
        if move > RESIGN and get_illegal_reason(boards[index], move) != LEGAL:
            return move_index, get_illegal_reason(boards[index], move)
        if len(boards) > 1:
            boards[index + 1], index = boards[index], index + 1
        play_move(boards[index], move)
    return len(moves), LEGAL


@kernel
def get_legal_moves(boards: Boards) -> tuple[Ints, Ints]:
    """Return the ragged (offsets, moves): each board's points in order, PASS, and RESIGN if it is allowed.

    Moves remain legal after two passes, so that players can resume a disputed game.
    """
    offsets = np.zeros(len(boards) + 1, np.int64)
    moves, move_count = np.empty(len(boards) * (MAX_SIZE**2 + 2), np.int64), 0
    for index, board in enumerate(boards):
        for point in get_padded_point_range(board):
            if board.stones[point] == EMPTY and get_illegal_reason(board, point) == LEGAL:
                moves[move_count], move_count = point, move_count + 1
        moves[move_count], moves[move_count + 1] = PASS, RESIGN
        move_count += 2 if board.rule_flags & RESIGN_ALLOWED else 1
        offsets[index + 1] = move_count
    return offsets, moves[:move_count]


@kernel
def play_sequences(boards: Boards, offsets: Ints, moves: Ints) -> Boards:
    """Return the board after each ragged sequence of legal moves.

    `boards` has either one starting board for each sequence, or a single board for all.
    """
    final_boards = np.empty(len(offsets) - 1, BOARD_DTYPE)
    for index in range(len(final_boards)):
        final_boards[index] = boards[index % len(boards)]
        for move in moves[offsets[index] : offsets[index + 1]]:
            play_move(final_boards[index], move)
    return final_boards


@kernel
def compute_position_keys(boards: Boards) -> Ints:
    """Return transposition keys, which do not depend on the order of the moves."""
    keys = np.empty(len(boards), np.int64)
    for index, board in enumerate(boards):
        packed_fields = (
            board.black_minus_white_placements * 4 + min(board.pass_count, 3)
        ) * 4 + board.to_play
        keys[index] = board.hash ^ ZOBRIST_KEYS[EMPTY, board.ko_point] ^ packed_fields
    return keys


@kernel
def are_games_over(boards: Boards) -> Bools:
    is_over = np.empty(len(boards), np.bool_)
    for index, board in enumerate(boards):
        is_over[index] = is_game_over(board)
    return is_over
