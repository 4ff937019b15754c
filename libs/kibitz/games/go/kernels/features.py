"""The uint8 input planes of Kibitz's own Go networks, relative to the player to move. Komi is no input."""

import functools

import numpy as np

from kibitz.arrays import Bytes, Ints
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    BOARD_DTYPE,
    CELL_COUNT,
    EDGE,
    EMPTY,
    MAX_COUNTED_LIBERTIES,
    PACKED_POINT_RADIX,
    PASS,
    RESIGN,
    STRIDE,
    ZOBRIST_KEYS,
    Board,
    Boards,
    count_adjacent_chain_stones,
    count_liberties_after_move,
    find_liberties,
    get_liberty_count,
    get_opponent,
    get_padded_point_range,
    view_as_grid,
)
from kibitz.games.go.kernels.ladders import SCRATCH_BOARD_COUNT, is_ladder_capture_move, is_ladder_captured
from kibitz.kernel import jit_only_kernel, kernel

FEATURE_VERSION = 1  # version 2 is `katago_features`
FEATURE_SCALE = 16  # the byte value that represents 1.0
SYMMETRY_COUNT = 8

# Plane indices.
ON_BOARD, EDGE_PROXIMITY, LAST_MOVE_WAS_PASS, CHAIN_SIZE, GROUP_EMPTY_COUNT, GROUP_STONE_COUNT = range(6)
ILLEGAL, CAPTURE_SIZE, LADDERED, LADDER_CAPTURE, FAILED_LADDER_ESCAPE = range(6, 11)
RECENT_MOVES, HISTORY_LENGTH = 11, 4  # one plane for each move
STONES, STONE_PROXIMITY = 15, 17  # two planes each: own, then the opponent's
LIBERTIES = 19  # one-hot: 1 to 3 for own chains, then 1 to 4 for the opponent's
LIBERTIES_AFTER_MOVE = 26  # one-hot: 1 to 3 after an own move, then 0 to 2 after the opponent's
PLANE_COUNT = 32

MAX_DISTANCE = 6
_PROXIMITY_BY_DISTANCE = np.array([0, 24, 16, 10, 6, 3, 0], np.uint8)
_LOG_SCALED_COUNTS = (FEATURE_SCALE / 2 * np.log1p(np.arange(CELL_COUNT))).astype(np.uint8)


@functools.cache
def get_cell_permutations(size: int) -> Ints:
    """Return each cell's index in the network's output under each symmetry: (SYMMETRY_COUNT, CELL_COUNT).

    PASS and all other cells outside the board map to `size * size`.
    """
    cell_permutations = np.full((SYMMETRY_COUNT, CELL_COUNT), size * size)
    point_indices = np.arange(size * size).reshape(size, size)
    for symmetry, cells in enumerate(cell_permutations):
        view_as_grid(cells, size)[:] = np.rot90(point_indices.T if symmetry & 4 else point_indices, symmetry)
    return cell_permutations


@kernel
def compute_cache_keys(boards: Boards) -> Ints:
    """Return a non-zero key for each board. Boards with equal keys have equal planes."""
    keys = np.empty(len(boards), np.int64)
    for index, board in enumerate(boards):
        key = board.hash ^ ZOBRIST_KEYS[EMPTY, board.size]
        for field_value in (board.to_play, board.ko_point):
            key = key * 31 + ZOBRIST_KEYS[EMPTY, field_value]
        for plies_ago in range(HISTORY_LENGTH):
            key = key * 31 + ZOBRIST_KEYS[EMPTY, board.recent_moves[plies_ago]]
        keys[index] = key | 1
    return keys


@jit_only_kernel
def _compute_stone_distances(board: Board, color: int, distances: Ints, queue: Ints) -> None:
    """Fill `distances` by breadth-first search from the stones of `color` over empty points."""
    distances[:], queue_end, queue_start = MAX_DISTANCE, 0, 0
    for point in get_padded_point_range(board):
        if board.stones[point] == color:
            distances[point], queue[queue_end], queue_end = 0, point, queue_end + 1
    while queue_start < queue_end:
        for offset in ADJACENT_OFFSETS:
            point = queue[queue_start] + offset
            if board.stones[point] == EMPTY and distances[point] > distances[queue[queue_start]] + 1:
                distances[point] = distances[queue[queue_start]] + 1
                queue[queue_end], queue_end = point, queue_end + 1
        queue_start += 1


@jit_only_kernel
def _encode_groups(board: Board, distances: Ints, queue: Ints, planes: Bytes, point_indices: Ints) -> None:
    """Encode the size of each group: a connected region that is nearer to one color than to the other.

    The group's empty points estimate its eye space. Overwrites `distances[0]`.
    """
    nearer_side = distances[0]
    for point in range(CELL_COUNT):
        nearer_side[point] = (
            np.sign(distances[0, point] - distances[1, point]) if board.stones[point] != EDGE else 0
        )
    for start in get_padded_point_range(board):
        side = nearer_side[start]
        if not side:
            continue
        queue[0], nearer_side[start], queue_end, queue_start, empty_count = start, 0, 1, 0, 0
        while queue_start < queue_end:
            empty_count += board.stones[queue[queue_start]] == EMPTY
            for offset in ADJACENT_OFFSETS:
                point = queue[queue_start] + offset
                if nearer_side[point] == side:
                    queue[queue_end], nearer_side[point], queue_end = point, 0, queue_end + 1
            queue_start += 1
        for index in range(queue_end):
            planes[point_indices[queue[index]], GROUP_EMPTY_COUNT] = _LOG_SCALED_COUNTS[empty_count]
            planes[point_indices[queue[index]], GROUP_STONE_COUNT] = _LOG_SCALED_COUNTS[
                queue_end - empty_count
            ]


@jit_only_kernel
def _encode_ladder(board: Board, stone: int, scratch: Boards, planes: Bytes, point_indices: Ints) -> None:
    """Encode the ladder status of the chain whose head is `stone`. It must have one or two liberties."""
    is_own, is_captured = board.stones[stone] == board.to_play, False
    if board.liberty_count[stone] == 1:
        is_captured = is_ladder_captured(board, stone, scratch)
        if is_captured and is_own:
            planes[point_indices[find_liberties(board, stone, 1, 0)], FAILED_LADDER_ESCAPE] = FEATURE_SCALE
    else:
        first_liberty, second_liberty = divmod(find_liberties(board, stone, 2, 0), PACKED_POINT_RADIX)
        for atari_point, escape_point in ((first_liberty, second_liberty), (second_liberty, first_liberty)):
            if is_ladder_capture_move(board, stone, atari_point, escape_point, scratch):
                is_captured = True
                if not is_own:
                    planes[point_indices[atari_point], LADDER_CAPTURE] = FEATURE_SCALE
    for _ in range(board.chain_size[stone] * is_captured):
        planes[point_indices[stone], LADDERED], stone = FEATURE_SCALE, board.next_stone[stone]


@jit_only_kernel
def _encode_empty_point(board: Board, point: int, planes: Bytes, index: int) -> None:
    own_liberties = count_liberties_after_move(board, point, board.to_play, MAX_COUNTED_LIBERTIES)
    opponent_liberties = count_liberties_after_move(board, point, get_opponent(board.to_play), 3)
    if not own_liberties or point == board.ko_point:
        planes[index, ILLEGAL] = FEATURE_SCALE
    elif own_liberties < MAX_COUNTED_LIBERTIES:
        planes[index, LIBERTIES_AFTER_MOVE + own_liberties - 1] = FEATURE_SCALE
    if opponent_liberties < 3:
        planes[index, LIBERTIES_AFTER_MOVE + 3 + opponent_liberties] = FEATURE_SCALE
    capture_count = count_adjacent_chain_stones(board, point, get_opponent(board.to_play), 1)
    planes[index, CAPTURE_SIZE] = 2 * _LOG_SCALED_COUNTS[capture_count]


@kernel
def encode_planes(boards: Boards, cell_permutations: Ints, symmetries: Ints) -> Bytes:
    """Encode `boards` of one size, each under its entry of `symmetries`: (boards, size, size, PLANE_COUNT).

    `cell_permutations` is the result of `get_cell_permutations`.
    """
    size = boards[0].size
    batch_planes = np.zeros((len(boards), size * size, PLANE_COUNT), np.uint8)
    scratch = np.empty(SCRATCH_BOARD_COUNT, BOARD_DTYPE)
    distances, queue = np.empty((2, CELL_COUNT), np.int64), np.empty(CELL_COUNT, np.int64)
    for board_index, board in enumerate(boards):
        planes, point_indices = batch_planes[board_index], cell_permutations[symmetries[board_index]]
        _compute_stone_distances(board, board.to_play, distances[0], queue)
        _compute_stone_distances(board, get_opponent(board.to_play), distances[1], queue)
        for point in get_padded_point_range(board):
            color, index = board.stones[point], point_indices[point]
            if color == EDGE:
                continue
            row, column = divmod(point, STRIDE)
            planes[index, ON_BOARD] = FEATURE_SCALE
            planes[index, LAST_MOVE_WAS_PASS] = FEATURE_SCALE * (board.recent_moves[0] == PASS)
            edge_distance = min(row, column, size + 1 - row, size + 1 - column, MAX_DISTANCE)
            planes[index, EDGE_PROXIMITY] = _PROXIMITY_BY_DISTANCE[edge_distance]
            planes[index, STONE_PROXIMITY] = _PROXIMITY_BY_DISTANCE[distances[0, point]]
            planes[index, STONE_PROXIMITY + 1] = _PROXIMITY_BY_DISTANCE[distances[1, point]]
            if color == EMPTY:
                _encode_empty_point(board, point, planes, index)
                continue
            side, liberty_count = int(color != board.to_play), get_liberty_count(board, point)
            planes[index, STONES + side] = FEATURE_SCALE
            planes[index, CHAIN_SIZE] = _LOG_SCALED_COUNTS[board.chain_size[board.chain_head[point]]]
            if liberty_count < MAX_COUNTED_LIBERTIES + side:
                planes[index, LIBERTIES + 3 * side + liberty_count - 1] = FEATURE_SCALE
            if liberty_count <= 2 and board.chain_head[point] == point:
                _encode_ladder(board, point, scratch, planes, point_indices)
        for plies_ago in range(HISTORY_LENGTH):
            if board.recent_moves[plies_ago] > RESIGN:
                planes[point_indices[board.recent_moves[plies_ago]], RECENT_MOVES + plies_ago] = FEATURE_SCALE
        _encode_groups(board, distances, queue, planes, point_indices)
    return batch_planes.reshape(len(boards), size, size, PLANE_COUNT)
