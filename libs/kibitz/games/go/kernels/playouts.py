"""Fast heuristic playouts to the end of the game, which estimate the owner of each point."""

import numpy as np

from kibitz.arrays import Bytes, Ints
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    BLACK,
    BOARD_DTYPE,
    CELL_COUNT,
    DIAGONAL_OFFSETS,
    EDGE,
    EMPTY,
    NO_POINT,
    RESIGN,
    STRIDE,
    SURROUNDING_OFFSETS,
    WHITE,
    Board,
    copy_stones,
    count_adjacent_chain_stones,
    count_liberties_after_move,
    find_counter_capture,
    find_liberties,
    get_liberty_count,
    get_opponent,
    get_padded_point_range,
    place_stone,
)
from kibitz.kernel import jit_only_kernel, kernel

MAX_SELF_ATARI_SIZE, MAX_NAKADE_SIZE = 3, 5  # in stones


@jit_only_kernel
def _generate_random_index(rng_state: Ints, bound: int) -> int:
    """Advance the linear congruential generator in `rng_state[0]`, and return an integer below `bound`."""
    rng_state[0] = np.uint64(rng_state[0]) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int((rng_state[0] >> 33 & 0xFFFFFF) * bound >> 24)


@jit_only_kernel
def count_neighbors(board: Board, point: int, offsets: tuple[int, ...], color: int) -> int:
    """Count the cells at `offsets` from `point` that hold `color`, which may be EMPTY or EDGE."""
    neighbor_count = 0
    for offset in offsets:
        neighbor_count += board.stones[point + offset] == color
    return neighbor_count


@jit_only_kernel
def is_eye(board: Board, point: int, color: int) -> bool:
    """Return whether the empty `point` is a true eye of `color`."""
    for offset in ADJACENT_OFFSETS:
        neighbor_color = board.stones[point + offset]
        if neighbor_color != EDGE and (
            neighbor_color != color or get_liberty_count(board, point + offset) == 1
        ):
            return False
    opponent_diagonal_count = count_neighbors(board, point, DIAGONAL_OFFSETS, get_opponent(color))
    return opponent_diagonal_count + min(count_neighbors(board, point, DIAGONAL_OFFSETS, EDGE), 1) < 2


@jit_only_kernel
def _makes_nakade_shape(board: Board, point: int, color: int) -> bool:
    """Return whether a stone at `point` forms a compact shape whose capture leaves only one eye."""
    for offset in ADJACENT_OFFSETS:
        neighbor = point + offset
        if board.stones[neighbor] == color and count_neighbors(board, neighbor, ADJACENT_OFFSETS, color) >= 2:
            return True
    for column_offset, row_offset in ((-1, -STRIDE), (-1, STRIDE), (1, -STRIDE), (1, STRIDE)):
        if board.stones[point + column_offset] == board.stones[point + row_offset] == color:
            return bool(board.stones[point + column_offset + row_offset] == color)
    return False


@jit_only_kernel
def is_playout_candidate(board: Board, point: int, color: int) -> bool:
    """Return False if the empty `point` is a ko, suicide, an own eye, or a large self-atari but no nakade."""
    if point == board.ko_point:
        return False
    if count_neighbors(board, point, ADJACENT_OFFSETS, EMPTY) >= 2:
        return True
    if is_eye(board, point, color):
        return False
    liberty_count = count_liberties_after_move(board, point, color, 2)
    if liberty_count != 1:
        return liberty_count > 1
    sacrifice_size = 1 + count_adjacent_chain_stones(board, point, color, 2)
    if sacrifice_size <= MAX_SELF_ATARI_SIZE or count_adjacent_chain_stones(
        board, point, get_opponent(color), 1
    ):
        return True
    return sacrifice_size <= MAX_NAKADE_SIZE and _makes_nakade_shape(board, point, color)


@jit_only_kernel
def _find_vital_point(board: Board, last_move: int) -> int:
    """Return the center of an eye space of three or four points that `last_move` enclosed, or NO_POINT."""
    color = get_opponent(board.stones[last_move])
    for offset in ADJACENT_OFFSETS:
        start = last_move + offset
        if board.stones[start] != EMPTY:
            continue
        for center_offset in (0, -STRIDE, -1, 1, STRIDE):
            center = start + center_offset
            if board.stones[center] != EMPTY or count_neighbors(board, center, ADJACENT_OFFSETS, color):
                continue
            dead_end_count = 0
            for neighbor_offset in ADJACENT_OFFSETS:
                neighbor = center + neighbor_offset
                if board.stones[neighbor] == EMPTY:
                    is_dead_end = count_neighbors(board, neighbor, ADJACENT_OFFSETS, EMPTY) == 1
                    if is_dead_end and not count_neighbors(board, neighbor, ADJACENT_OFFSETS, color):
                        dead_end_count += 1
                    else:
                        dead_end_count -= 9  # disqualifies `center`
            if dead_end_count >= 2:
                return center
    return NO_POINT


@jit_only_kernel
def _find_urgent_reply(board: Board, last_move: int, color: int) -> int:
    """Return a move that captures `last_move`, escapes its atari or destroys its eye space; or NO_POINT."""
    if get_liberty_count(board, last_move) == 1 and find_liberties(board, last_move, 1, 0) != board.ko_point:
        return find_liberties(board, last_move, 1, 0)
    for offset in ADJACENT_OFFSETS:
        if board.stones[last_move + offset] == color and get_liberty_count(board, last_move + offset) == 1:
            point = find_counter_capture(board, last_move + offset)
            if point and point != board.ko_point:
                return point
            point = find_liberties(board, last_move + offset, 1, 0)
            if point != board.ko_point and count_liberties_after_move(board, point, color, 2) == 2:
                return point
    return _find_vital_point(board, last_move)


@jit_only_kernel
def _matches_local_pattern(board: Board, point: int, color: int) -> bool:
    """Return whether a move at `point` is a block, a hane, a cut or a connection, and no self-atari."""
    opponent_count = count_neighbors(board, point, ADJACENT_OFFSETS, get_opponent(color))
    own_count = count_neighbors(board, point, ADJACENT_OFFSETS, color)
    if opponent_count:
        is_match = (
            own_count + count_neighbors(board, point, DIAGONAL_OFFSETS, color) > 0
            and count_neighbors(board, point, ADJACENT_OFFSETS, EMPTY) > 0
        )
    else:
        is_match = (
            own_count >= 2 and count_neighbors(board, point, DIAGONAL_OFFSETS, get_opponent(color)) >= 2
        )
    is_match = is_match or opponent_count > 0 and own_count >= 2
    return is_match and count_liberties_after_move(board, point, color, 2) == 2


@jit_only_kernel
def _choose_move(board: Board, last_move: int, color: int, points: Ints, rng_state: Ints) -> int:
    """Return an urgent reply, a local pattern or a random candidate, in that order; NO_POINT is a pass.

    `points` lists all points of the board, and is permuted in place.
    """
    if last_move > RESIGN and board.stones[last_move] == get_opponent(color):
        point = _find_urgent_reply(board, last_move, color)
        if point and _generate_random_index(rng_state, 16):
            return point
        first_direction = _generate_random_index(rng_state, 8)
        for attempt in range(8 if _generate_random_index(rng_state, 8) else 0):
            point = last_move + SURROUNDING_OFFSETS[(first_direction + 3 * attempt) % 8]
            if (
                board.stones[point] == EMPTY
                and point != board.ko_point
                and _matches_local_pattern(board, point, color)
            ):
                return point
    for remaining_count in range(len(points), 0, -1):
        index = _generate_random_index(rng_state, remaining_count)
        point = points[index]
        if board.stones[point] == EMPTY and is_playout_candidate(board, point, color):
            return int(point)
        points[index], points[remaining_count - 1] = points[remaining_count - 1], point
    return NO_POINT


@kernel
def _run_playouts(board: Board, playout_count: int, scratch: Board) -> Bytes:
    owners = np.zeros((playout_count, CELL_COUNT), np.uint8)
    points, rng_state = np.empty(board.size**2, np.int64), np.full(1, board.hash)
    for index in range(len(points)):
        points[index] = (index // board.size + 1) * STRIDE + index % board.size + 1
    for playout_index in range(playout_count):
        copy_stones(board, scratch)
        last_move, color = int(board.recent_moves[0]), board.to_play
        for _ in range(3 * len(points)):
            point = _choose_move(scratch, last_move, color, points, rng_state)
            if point:
                place_stone(scratch, point, color)
            elif not last_move:
                break
            else:
                scratch.ko_point = NO_POINT
            last_move, color = point, get_opponent(color)
        for point in get_padded_point_range(scratch):
            owner = scratch.stones[point]
            if owner == EMPTY:
                black_count = count_neighbors(scratch, point, ADJACENT_OFFSETS, BLACK)
                white_count = count_neighbors(scratch, point, ADJACENT_OFFSETS, WHITE)
                owner = EMPTY if (black_count > 0) == (white_count > 0) else BLACK if black_count else WHITE
            owners[playout_index, point] = owner % EDGE
    return owners


def run_playouts(board: Board, playout_count: int) -> Bytes:
    """Return each cell's final owner (BLACK, WHITE or EMPTY) in each playout: (playout_count, CELL_COUNT).

    The random generator is seeded with the board's hash, so the result is deterministic.
    """
    # The scratch board is allocated here: inside a kernel, a record holds no reference to its array.
    return _run_playouts(board, playout_count, np.empty(1, BOARD_DTYPE)[0])
