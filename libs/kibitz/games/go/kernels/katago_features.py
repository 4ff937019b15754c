"""KataGo's input features, version 7: binary planes and a vector of global features.

Kibitz has no encore phase, so the last two planes are omitted, and planes 7 and 8 are zero. The last global
feature is not KataGo's: it passes the board size to the global pooling layers.
"""

import numpy as np

from kibitz.arrays import Bytes, Floats, Ints
from kibitz.games.go.kernels.board import (
    ALL_STONES_ALIVE,
    BLACK,
    BOARD_DTYPE,
    CELL_COUNT,
    EDGE,
    EMPTY,
    KO,
    NO_POINT,
    PACKED_POINT_RADIX,
    PASS,
    RECENT_MOVE_COUNT,
    RESIGN,
    RESIGN_ALLOWED,
    SIMPLE_KO,
    SITUATIONAL_SUPERKO,
    SUICIDE_ALLOWED,
    SUPERKO,
    TERRITORY_SCORING,
    WHITE,
    Board,
    Boards,
    find_liberties,
    get_effective_komi,
    get_illegal_reason,
    get_liberty_count,
    get_opponent,
    get_padded_point_range,
    place_stone,
)
from kibitz.games.go.kernels.features import compute_cache_keys
from kibitz.games.go.kernels.katago_ladders import MAX_STACK_DEPTH, STACK_FRAME_DTYPE, is_ladder_captured
from kibitz.games.go.kernels.pass_alive import mark_pass_alive_territory
from kibitz.games.go.kernels.scoring import COLOR_SIGNS, compute_area_owners
from kibitz.kernel import jit_only_kernel, kernel

FEATURE_VERSION = 2

# Plane indices. STONES and AREA have two planes: own, then the opponent's. LADDERED has three: for the
# current board, and for those one and two plies ago.
ON_BOARD, STONES, LIBERTIES, KO_BANNED = 0, 1, 3, 6
RECENT_MOVES, LADDERED, LADDER_CAPTURE, AREA_OWNER = 9, 14, 17, 18
PLANE_COUNT = 20

# Global feature indices.
RECENT_PASSES, KOMI, HAS_SUPERKO, SUPERKO_TYPE = 0, 5, 6, 7
ALLOWS_SUICIDE, HAS_TERRITORY_SCORING, HAS_SEKI_TAX = 8, 9, 10
PASS_ENDS_GAME, KOMI_PARITY, BOARD_SIZE = 14, 18, 19
GLOBAL_FEATURE_COUNT = 20
KOMI_SCALE = 20


def compute_katago_cache_keys(boards: Boards) -> Ints:
    """Return a key for each board. Equal keys imply equal inputs, except for points that superko bans."""
    packed_fields = boards["komi_half_points"] + 2 * boards["black_minus_white_placements"]
    packed_fields = packed_fields * CELL_COUNT + boards["recent_moves"][:, -1]
    packed_fields = packed_fields * RESIGN_ALLOWED + boards["rule_flags"] % RESIGN_ALLOWED
    keys: Ints = compute_cache_keys(boards) + packed_fields * 0x2545F4914F6CDD1E
    return keys


@jit_only_kernel
def _get_history_length(board: Board) -> int:
    """Return the number of recent moves to encode.

    The network assumes that a second pass ends the game with all stones alive. Under other rules, the history
    is hidden after a pass.
    """
    can_encode_pass = board.rule_flags & (ALL_STONES_ALIVE | TERRITORY_SCORING)
    return 0 if board.pass_count > (1 if can_encode_pass else 0) else min(board.ply_count, RECENT_MOVE_COUNT)


@kernel
def _restore_earlier_board(board: Board, ply_count: int, earlier_board: Board) -> None:
    """Set `earlier_board` to the position `ply_count` (1 or 2) plies before `board`."""
    stones, color = board.stones.copy(), board.to_play
    for plies_ago in range(ply_count):
        move, color = board.recent_moves[plies_ago], get_opponent(color)
        if move > RESIGN:
            captured_color = color if stones[move] == EMPTY else get_opponent(color)
            for point in get_padded_point_range(board):
                if board.captured_at_move[point] == board.ply_count - plies_ago:
                    stones[point] = captured_color
            stones[move] = EMPTY
    for cell in range(CELL_COUNT):
        earlier_board.stones[cell] = EDGE if stones[cell] == EDGE else EMPTY
        earlier_board.chain_head[cell] = NO_POINT
    for point in get_padded_point_range(board):
        if stones[point] == BLACK or stones[point] == WHITE:
            place_stone(earlier_board, point, stones[point])
    earlier_board.size, earlier_board.ko_point = board.size, board.previous_ko_points[ply_count - 1]


@jit_only_kernel
def _encode_ladders(
    board: Board, plies_ago: int, scratch: Boards, stack: np.ndarray, planes: Bytes, point_indices: Ints
) -> None:
    for head in get_padded_point_range(board):
        if board.chain_head[head] != head or board.liberty_count[head] > 2:
            continue
        is_captured = board.liberty_count[head] == 1 and is_ladder_captured(
            board, head, NO_POINT, scratch, stack
        )
        if board.liberty_count[head] == 2:
            for atari_point in divmod(find_liberties(board, head, 2, 0), PACKED_POINT_RADIX):
                if is_ladder_captured(board, head, atari_point, scratch, stack):
                    is_captured = True
                    if not plies_ago and board.stones[head] != board.to_play:
                        planes[point_indices[atari_point], LADDER_CAPTURE] = 1
        stone = head
        for _ in range(board.chain_size[head] * is_captured):
            planes[point_indices[stone], LADDERED + plies_ago], stone = 1, board.next_stone[stone]


@jit_only_kernel
def _encode_points(board: Board, planes: Bytes, point_indices: Ints) -> None:
    owners = compute_area_owners(board.stones)
    for color in (BLACK, WHITE):
        mark_pass_alive_territory(board, color, owners)
    for point in get_padded_point_range(board):
        stone_color, index = board.stones[point], point_indices[point]
        if stone_color == EDGE:
            continue
        planes[index, ON_BOARD] = 1
        if owners[point] and not board.rule_flags & TERRITORY_SCORING:
            planes[index, AREA_OWNER + (owners[point] != board.to_play)] = 1
        if stone_color == EMPTY:
            illegal_reason = get_illegal_reason(board, point)
            planes[index, KO_BANNED] = (illegal_reason == KO) | (illegal_reason == SUPERKO)
        else:
            planes[index, STONES + (stone_color != board.to_play)] = 1
            if get_liberty_count(board, point) <= 3:
                planes[index, LIBERTIES + get_liberty_count(board, point) - 1] = 1


@jit_only_kernel
def _encode_global_features(board: Board, komi: float, features: Floats) -> None:
    """Fill `features`, whose RECENT_PASSES must be set. `komi` is positive if it favors `board.to_play`."""
    area, rule_flags = board.size**2, board.rule_flags
    komi = min(max(komi, -area - KOMI_SCALE), area + KOMI_SCALE)
    features[KOMI], features[BOARD_SIZE] = komi / KOMI_SCALE, (board.size - 14) / 10
    if not rule_flags & SIMPLE_KO:
        features[HAS_SUPERKO], features[SUPERKO_TYPE] = 1, -0.5 if rule_flags & SITUATIONAL_SUPERKO else 0.5
    features[ALLOWS_SUICIDE] = rule_flags & SUICIDE_ALLOWED > 0
    features[PASS_ENDS_GAME] = features[RECENT_PASSES]
    if rule_flags & TERRITORY_SCORING:
        features[HAS_TERRITORY_SCORING] = features[HAS_SEKI_TAX] = 1
    else:  # a triangular wave, which rises through zero at each komi that allows a draw
        features[KOMI_PARITY] = 0.5 - abs((komi - area + 0.5) % 2 - 1)


@kernel
def _encode_inputs(
    boards: Boards,
    komis: np.ndarray,
    point_indices: Ints,
    scratch: Boards,
    planes: Bytes,
    global_features: Floats,
) -> None:
    stack, earlier_board = np.empty(MAX_STACK_DEPTH, STACK_FRAME_DTYPE), scratch[MAX_STACK_DEPTH]
    for index, board in enumerate(boards):
        history_length, board_point_indices = _get_history_length(board), point_indices[index]
        for plies_ago in range(history_length):
            if board.recent_moves[plies_ago] > RESIGN:
                planes[
                    index, board_point_indices[board.recent_moves[plies_ago]], RECENT_MOVES + plies_ago
                ] = 1
            global_features[index, RECENT_PASSES + plies_ago] = board.recent_moves[plies_ago] == PASS
        _encode_global_features(board, komis[index], global_features[index])
        _encode_points(board, planes[index], board_point_indices)
        for plies_ago in range(3):
            if plies_ago and history_length:
                _restore_earlier_board(board, min(plies_ago, history_length), earlier_board)
            ladder_board = earlier_board if plies_ago and history_length else board
            _encode_ladders(ladder_board, plies_ago, scratch, stack, planes[index], board_point_indices)


def encode_inputs(boards: Boards, cell_permutations: Ints, symmetries: Ints) -> tuple[Bytes, Floats]:
    """Encode `boards` of one size, each under its entry of `symmetries`.

    Return the planes (boards, size, size, PLANE_COUNT) and the global features (boards,
    GLOBAL_FEATURE_COUNT). `cell_permutations` is the result of `get_cell_permutations`.
    """
    board_count, size = len(boards), boards["size"].item(0)
    planes = np.zeros((board_count, size * size, PLANE_COUNT), np.uint8)
    global_features = np.zeros((board_count, GLOBAL_FEATURE_COUNT), np.float32)
    komis = get_effective_komi(boards) * -COLOR_SIGNS[boards["to_play"]]
    scratch = np.empty(MAX_STACK_DEPTH + 1, BOARD_DTYPE)
    _encode_inputs(boards, komis, cell_permutations[symmetries], scratch, planes, global_features)
    return planes.reshape(board_count, size, size, PLANE_COUNT), global_features
