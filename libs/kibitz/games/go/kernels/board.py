"""The rules of Go, on one board.

The players alternately place a stone on an empty point, or pass. Adjacent stones of one color form a chain,
and the empty points adjacent to it are its liberties. A move first captures the opponent's chains that it
leaves without liberties. It is suicide if its own chain then has none. A single stone that has just captured
a single stone may not be recaptured immediately (ko), and under superko no move may repeat an earlier
position. Two consecutive passes end the game.

A state row is one BOARD_DTYPE record, viewed as int64.
"""

from typing import Any

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.go.kernels.limits import MAX_MOVES, MAX_SIZE
from kibitz.kernel import jit_only_kernel, kernel

# The board is a padded 1-D array of cells. A point is the cell STRIDE * row + column, both counted from 1.
# Every other cell holds EDGE.
STRIDE = MAX_SIZE + 1
CELL_COUNT = 424
ADJACENT_OFFSETS = (-STRIDE, -1, 1, STRIDE)
DIAGONAL_OFFSETS = (-STRIDE - 1, -STRIDE + 1, STRIDE - 1, STRIDE + 1)
SURROUNDING_OFFSETS = ADJACENT_OFFSETS + DIAGONAL_OFFSETS

NO_POINT, PASS, RESIGN = range(3)  # any larger move is a point
EMPTY, BLACK, WHITE, EDGE = range(4)
DRAW, VOID = 3, 4  # values of `winner`, besides BLACK and WHITE
# The bits of `rule_flags`. With ALL_STONES_ALIVE, scoring removes no dead stones.
SIMPLE_KO, SITUATIONAL_SUPERKO, SUICIDE_ALLOWED, ALL_STONES_ALIVE, TERRITORY_SCORING, RESIGN_ALLOWED = (
    1 << bit for bit in range(6)
)
LEGAL, OFF_BOARD, OCCUPIED, SUICIDE, KO, SUPERKO = range(6)  # results of `get_illegal_reason`

RECENT_MOVE_COUNT = 5
MAX_COUNTED_LIBERTIES = 4
PACKED_POINT_BITS = 10
"""A packed point set is an integer that holds a few points, in this many bits each."""
PACKED_POINT_RADIX = 1 << PACKED_POINT_BITS
"""`divmod(points, PACKED_POINT_RADIX)` unpacks a set of two points."""

BOARD_DTYPE = np.dtype(
    [
        ("size", np.int64),
        ("rule_flags", np.int64),
        ("komi_half_points", np.int64),
        ("to_play", np.int64),  # BLACK or WHITE
        ("ply_count", np.int64),
        ("pass_count", np.int64),  # consecutive passes
        ("ko_point", np.int64),
        ("winner", np.int64),
        ("hash", np.int64),  # Zobrist hash of the stones
        ("recent_moves", np.int16, RECENT_MOVE_COUNT),  # newest first
        ("previous_ko_points", np.int16, 2),  # `ko_point` one and two plies ago
        (
            "black_minus_white_placements",
            np.int16,
        ),  # stones placed by Black minus White; territory scoring only
        ("stones", np.int8, CELL_COUNT),
        ("chain_head", np.int16, CELL_COUNT),  # for each stone, the representative point of its chain
        ("next_stone", np.int16, CELL_COUNT),  # the stones of a chain form a circular linked list
        ("liberty_count", np.int16, CELL_COUNT),  # indexed by chain head
        ("chain_size", np.int16, CELL_COUNT),  # indexed by chain head
        ("was_occupied", np.int8, CELL_COUNT),  # only a move on such a point, or suicide, repeats a position
        ("captured_at_move", np.int16, CELL_COUNT),  # the last move, counted from 1, that captured here
        ("hash_history", np.int64, MAX_MOVES + 1),  # `hash` at each ply, with `to_play` in the lowest bit
    ]
)
type Board = Any
"""A record of BOARD_DTYPE."""
type Boards = Any
"""A 1-D array of BOARD_DTYPE."""
ZOBRIST_KEYS = np.random.PCG64(19).random_raw((EDGE, CELL_COUNT)).view(np.int64) & ~1


def view_as_boards(rows: Ints) -> Boards:
    """Reinterpret state `rows` as boards. Only non-contiguous rows are copied."""
    return np.ascontiguousarray(rows).view(BOARD_DTYPE)[:, 0]


def view_as_rows(boards: Boards) -> Any:
    """Reinterpret `boards` as int64 state rows, without copying."""
    return boards.view(np.int64).reshape(len(boards), BOARD_DTYPE.itemsize // 8)


def view_as_grid(cells: np.ndarray, size: int) -> np.ndarray:
    """Return a view (..., size, size) of the points in `cells` (..., CELL_COUNT), from the lower left."""
    padded_rows = cells[..., STRIDE : STRIDE * (size + 1)].reshape(*cells.shape[:-1], size, STRIDE)
    return padded_rows[..., 1 : size + 1]


def get_effective_komi(boards: Boards) -> Any:
    """Return the points added to White's area.

    Territory scoring equals area scoring minus one point for each stone placed.
    """
    return boards["komi_half_points"] / 2 + boards["black_minus_white_placements"]


@kernel
def get_opponent(color: int) -> int:
    return BLACK + WHITE - color


@jit_only_kernel
def get_padded_point_range(board: Board) -> range:
    """Return the cells from the first point to the last, including the EDGE cells between rows."""
    return range(STRIDE + 1, (STRIDE + 1) * board.size + 1)


@jit_only_kernel
def get_liberty_count(board: Board, stone: int) -> int:
    """Return the liberty count of the chain that contains `stone`."""
    count: int = board.liberty_count[board.chain_head[stone]]
    return count


@jit_only_kernel
def copy_stones(source: Board, target: Board) -> None:
    """Copy the fields that `place_stone` needs. `play_move` also needs the history, which is not copied."""
    target.size, target.rule_flags = source.size, source.rule_flags
    target.ko_point, target.hash = source.ko_point, source.hash
    for cell in range(STRIDE * (source.size + 2) + 2):
        target.stones[cell], target.chain_head[cell] = source.stones[cell], source.chain_head[cell]
        target.next_stone[cell], target.chain_size[cell] = source.next_stone[cell], source.chain_size[cell]
        target.liberty_count[cell] = source.liberty_count[cell]


@jit_only_kernel
def _is_first_neighbor_of_chain(board: Board, point: int, direction: int) -> bool:
    """Return whether the neighbor in `direction` is a stone whose chain is in no earlier direction."""
    neighbor = point + ADJACENT_OFFSETS[direction]
    if board.stones[neighbor] == EMPTY or board.stones[neighbor] == EDGE:
        return False
    for earlier_direction in range(direction):
        if board.chain_head[point + ADJACENT_OFFSETS[earlier_direction]] == board.chain_head[neighbor]:
            return False
    return True


@jit_only_kernel
def _adjust_adjacent_liberties(board: Board, point: int, delta: int) -> None:
    for direction in range(4):
        if _is_first_neighbor_of_chain(board, point, direction):
            board.liberty_count[board.chain_head[point + ADJACENT_OFFSETS[direction]]] += delta


@jit_only_kernel
def is_adjacent_to_chain(board: Board, point: int, head: int) -> bool:
    heads = board.chain_head
    is_in_row: bool = (heads[point - 1] == head) | (heads[point + 1] == head)
    is_in_column: bool = (heads[point - STRIDE] == head) | (heads[point + STRIDE] == head)
    return is_in_row | is_in_column


@jit_only_kernel
def _merge_chains(board: Board, target_head: int, source_head: int) -> None:
    """Merge two chains. The larger keeps its head."""
    if board.chain_size[target_head] < board.chain_size[source_head]:
        target_head, source_head = source_head, target_head
    stone = source_head
    for _ in range(board.chain_size[source_head]):
        for offset in ADJACENT_OFFSETS:
            neighbor = stone + offset
            if board.stones[neighbor] == EMPTY and not is_adjacent_to_chain(board, neighbor, target_head):
                board.liberty_count[target_head] += 1
        board.chain_head[stone], stone = target_head, board.next_stone[stone]
    board.chain_size[target_head] += board.chain_size[source_head]
    board.next_stone[target_head], board.next_stone[source_head] = (
        board.next_stone[source_head],
        board.next_stone[target_head],
    )


@jit_only_kernel
def _remove_chain(board: Board, head: int) -> int:
    """Remove the chain at `head` and return its size."""
    stone, stone_count = head, board.chain_size[head]
    for _ in range(stone_count):
        board.hash ^= ZOBRIST_KEYS[board.stones[stone], stone]
        board.stones[stone], board.chain_head[stone] = EMPTY, NO_POINT
        board.captured_at_move[stone] = board.ply_count + 1
        _adjust_adjacent_liberties(board, stone, 1)
        stone = board.next_stone[stone]
    return int(stone_count)


@jit_only_kernel
def place_stone(board: Board, point: int, color: int) -> None:
    """Place a stone on the empty `point`, remove captured chains and update `ko_point`."""
    board.hash ^= ZOBRIST_KEYS[color, point]
    _adjust_adjacent_liberties(board, point, -1)
    board.stones[point], board.chain_head[point], board.next_stone[point] = color, point, point
    board.chain_size[point], board.liberty_count[point] = 1, 0
    for offset in ADJACENT_OFFSETS:
        board.liberty_count[point] += board.stones[point + offset] == EMPTY
    capture_count, board.ko_point = 0, NO_POINT
    for offset in ADJACENT_OFFSETS:
        neighbor = point + offset
        if board.stones[neighbor] == color and board.chain_head[neighbor] != board.chain_head[point]:
            _merge_chains(board, board.chain_head[neighbor], board.chain_head[point])
    for offset in ADJACENT_OFFSETS:
        neighbor = point + offset
        if board.stones[neighbor] == get_opponent(color) and not get_liberty_count(board, neighbor):
            capture_count += _remove_chain(board, board.chain_head[neighbor])
            board.ko_point = neighbor
    head = board.chain_head[point]
    if capture_count != 1 or board.chain_size[head] != 1 or board.liberty_count[head] != 1:
        board.ko_point = NO_POINT
    if not board.liberty_count[head]:
        _remove_chain(board, head)


@jit_only_kernel
def would_have_liberty(board: Board, point: int, color: int) -> bool:
    """Return whether a stone of `color` on the empty `point` would have a liberty, after captures."""
    for offset in ADJACENT_OFFSETS:
        neighbor_color = board.stones[point + offset]
        if (
            neighbor_color == EMPTY
            or neighbor_color != EDGE
            and (get_liberty_count(board, point + offset) > 1) == (neighbor_color == color)
        ):
            return True
    return False


@jit_only_kernel
def _compute_hash_after_move(board: Board, point: int, is_suicide: bool) -> int:
    captured_color = board.to_play if is_suicide else get_opponent(board.to_play)
    new_hash: int = board.hash if is_suicide else board.hash ^ ZOBRIST_KEYS[board.to_play, point]
    for direction in range(4):
        stone = point + ADJACENT_OFFSETS[direction]
        if board.stones[stone] == captured_color and get_liberty_count(board, stone) == 1:
            chain_size = board.chain_size[board.chain_head[stone]]
            for _ in range(chain_size * _is_first_neighbor_of_chain(board, point, direction)):
                new_hash, stone = new_hash ^ ZOBRIST_KEYS[captured_color, stone], board.next_stone[stone]
    return new_hash


@kernel
def get_illegal_reason(board: Board, point: int) -> int:
    """Return OFF_BOARD, OCCUPIED, SUICIDE, KO or SUPERKO for a move at `point`, or LEGAL."""
    if board.stones[point] != EMPTY:
        return OFF_BOARD if board.stones[point] == EDGE else OCCUPIED
    if point == board.ko_point:
        return KO
    is_suicide = not would_have_liberty(board, point, board.to_play)
    if is_suicide:
        own_neighbor_count = 0
        for offset in ADJACENT_OFFSETS:
            own_neighbor_count += board.stones[point + offset] == board.to_play
        if not own_neighbor_count or not board.rule_flags & SUICIDE_ALLOWED:
            return SUICIDE
    if (board.was_occupied[point] or is_suicide) and not board.rule_flags & SIMPLE_KO:
        new_hash = _compute_hash_after_move(board, point, is_suicide)
        ignored_bit = 0 if board.rule_flags & SITUATIONAL_SUPERKO else 1  # the color to play
        target_hash, repetition_count = new_hash | get_opponent(board.to_play) & 1 | ignored_bit, 0
        for ply in range(min(board.ply_count, MAX_MOVES) + 1):
            repetition_count += board.hash_history[ply] | ignored_bit == target_hash
        if repetition_count:
            return SUPERKO
    return LEGAL


@jit_only_kernel
def append_position_hash(board: Board) -> None:
    """Append the current position to `hash_history`."""
    board.hash_history[min(board.ply_count, MAX_MOVES)] = board.hash | board.to_play & 1


@jit_only_kernel
def place_stone_and_update_rule_state(board: Board, point: int, color: int) -> None:
    """Call `place_stone`, and update the fields for superko and territory scoring."""
    place_stone(board, point, color)
    board.was_occupied[point] = 1
    if board.rule_flags & TERRITORY_SCORING:
        board.black_minus_white_placements += 1 if color == BLACK else -1


@kernel
def play_move(board: Board, move: int) -> None:
    """Apply `move` in place. It must be legal."""
    board.previous_ko_points[0], board.previous_ko_points[1] = board.ko_point, board.previous_ko_points[0]
    if move > RESIGN:
        place_stone_and_update_rule_state(board, move, board.to_play)
        board.pass_count = 0
    else:
        board.ko_point, board.pass_count = NO_POINT, board.pass_count + 1
    board.to_play, board.ply_count = get_opponent(board.to_play), board.ply_count + 1
    if move == RESIGN:
        board.winner = board.to_play
    for plies_ago in range(RECENT_MOVE_COUNT - 1, 0, -1):
        board.recent_moves[plies_ago] = board.recent_moves[plies_ago - 1]
    board.recent_moves[0] = move
    append_position_hash(board)


@kernel
def is_game_over(board: Board) -> bool:
    return bool(board.winner or board.pass_count >= 2 or board.ply_count >= MAX_MOVES)


@jit_only_kernel
def _add_packed_point(packed_points: int, point: int) -> int:
    """Return the union of the packed point set and `point`."""
    remaining_points = packed_points
    while remaining_points:
        if remaining_points & (PACKED_POINT_RADIX - 1) == point:
            return packed_points
        remaining_points >>= PACKED_POINT_BITS
    return packed_points << PACKED_POINT_BITS | point


@jit_only_kernel
def find_liberties(board: Board, stone: int, max_count: int, packed_points: int) -> int:
    """Add the liberties of `stone`'s chain to a packed point set, until it holds `max_count` points."""
    for _ in range(board.chain_size[board.chain_head[stone]]):
        for offset in ADJACENT_OFFSETS:
            if packed_points >> PACKED_POINT_BITS * (max_count - 1):
                return packed_points
            if board.stones[stone + offset] == EMPTY:
                packed_points = _add_packed_point(packed_points, stone + offset)
        stone = board.next_stone[stone]
    return packed_points


@kernel
def count_liberties_after_move(board: Board, point: int, color: int, max_count: int) -> int:
    """Count the liberties of the chain that a stone on the empty `point` would belong to.

    The result is capped at `max_count`, which must not exceed MAX_COUNTED_LIBERTIES. Of the captured stones,
    only those adjacent to `point` count as liberties.
    """
    packed_points = point
    for offset in ADJACENT_OFFSETS:
        neighbor = point + offset
        neighbor_color = board.stones[neighbor]
        if (
            neighbor_color == EMPTY
            or neighbor_color == get_opponent(color)
            and get_liberty_count(board, neighbor) == 1
        ):
            packed_points = packed_points << PACKED_POINT_BITS | neighbor
        elif neighbor_color == color and get_liberty_count(board, neighbor) > max_count:
            return max_count
    for offset in ADJACENT_OFFSETS:
        if board.stones[point + offset] == color and get_liberty_count(board, point + offset) > 1:
            packed_points = find_liberties(board, point + offset, max_count + 1, packed_points)
    liberty_count = 0
    while liberty_count < max_count and packed_points >> PACKED_POINT_BITS * (liberty_count + 1):
        liberty_count += 1
    return liberty_count


@jit_only_kernel
def count_adjacent_chain_stones(board: Board, point: int, color: int, max_liberties: int) -> int:
    """Sum the sizes of the chains of `color` adjacent to `point` that have at most `max_liberties`."""
    stone_count = 0
    for direction in range(4):
        stone = point + ADJACENT_OFFSETS[direction]
        if board.stones[stone] == color and get_liberty_count(board, stone) <= max_liberties:
            chain_size = board.chain_size[board.chain_head[stone]]
            stone_count += chain_size * _is_first_neighbor_of_chain(board, point, direction)
    return stone_count


@jit_only_kernel
def find_counter_capture(board: Board, stone: int) -> int:
    """Return a move that captures an opposing chain adjacent to `stone`'s chain, or NO_POINT."""
    opponent = get_opponent(board.stones[stone])
    for _ in range(board.chain_size[board.chain_head[stone]]):
        for offset in ADJACENT_OFFSETS:
            if board.stones[stone + offset] == opponent and get_liberty_count(board, stone + offset) == 1:
                return find_liberties(board, stone + offset, 1, 0)
        stone = board.next_stone[stone]
    return NO_POINT
