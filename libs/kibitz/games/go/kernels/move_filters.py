"""Root move filters, which also decide when to pass. Game records contain too few passes to learn that from.

In the endgame, `filter_root_moves` scores the board as if the player passed. While many points are neutral,
it keeps every move that does not fill an own eye. After that it keeps the neutral points and the moves near
stones of uncertain status: defending its own and, if it is losing, attacking the opponent's. If there are
none, it passes.

A network trained by self-play has learned when to pass, so `filter_katago_root_moves` only prevents it from
prolonging a finished game.
"""

import numpy as np

from kibitz.arrays import Bools, Bytes, Floats, Ints
from kibitz.games.go.kernels import rules
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    CELL_COUNT,
    EMPTY,
    PASS,
    RESIGN,
    SURROUNDING_OFFSETS,
    Board,
    Boards,
    count_adjacent_chain_stones,
    count_liberties_after_move,
    get_opponent,
    get_padded_point_range,
)
from kibitz.games.go.kernels.playouts import is_eye, is_playout_candidate
from kibitz.games.go.kernels.scoring import COLOR_SIGNS, compute_area_owners, find_living_stones, score_board
from kibitz.kernel import jit_only_kernel, kernel

PLAYOUT_COUNT = 32
ENDGAME_DECIDED_FRACTION = 0.6  # of the board: enclosed, or owned according to the network
MAX_NEUTRAL_FRACTION = 0.1  # of the board
NEUTRAL_MARGIN_ROWS = 2  # for the points that are neutral by the network, but not by playouts
LOW_OWNERSHIP_THRESHOLD, HIGH_OWNERSHIP_THRESHOLD = (
    0.25,
    0.6,
)  # a point's ownership for the color that scores it
MIN_DECIDED_MEAN_OWNERSHIP = 0.85  # the mean of the absolute values
MAX_OWNERSHIP_ERROR = 0.3  # between the network and the scored board, at any point
MIN_PASS_PROBABILITY = 0.05
# Endgame move categories. A scoring move may change the score, so the player does not pass while one exists.
# An optional defense is inside the player's own area.
PRUNED_MOVE, OPTIONAL_DEFENSE, SCORING_MOVE = range(3)
_PASS_SEQUENCE = np.array([0, 1]), np.array([PASS])  # ragged (offsets, moves)


@jit_only_kernel
def _mark_nearby_points(board: Board, stone: int, mask: Bools) -> None:
    """Set `mask` at the empty points adjacent to `stone`, and at their neighbors."""
    for offset in ADJACENT_OFFSETS:
        if board.stones[stone + offset] == EMPTY:
            mask[stone + offset] = True
            for second_offset in ADJACENT_OFFSETS:
                mask[stone + offset + second_offset] = True


@kernel
def _categorize_moves(
    board: Board, moves: Ints, owners: Bytes, owner_confidence: Floats, is_losing: bool
) -> Ints:
    """Return each move's category. `owner_confidence` is each cell's ownership for its color in `owners`."""
    categories, color, last_move = np.full(len(moves), PRUNED_MOVE), board.to_play, board.recent_moves[0]
    opponent = get_opponent(color)
    is_uncertain, is_invaded = np.zeros(CELL_COUNT, np.bool_), np.zeros(CELL_COUNT, np.bool_)
    for stone in get_padded_point_range(board):
        if (
            board.chain_head[stone]
            and owners[stone] == color
            and owner_confidence[stone] < LOW_OWNERSHIP_THRESHOLD
        ):
            _mark_nearby_points(board, stone, is_uncertain)
    if last_move > RESIGN and owners[last_move] == color:
        _mark_nearby_points(board, last_move, is_invaded)
    for index, point in enumerate(moves):
        if point <= RESIGN or not is_playout_candidate(board, point, color):
            continue
        if owners[point] == color:
            opponent_count = 0
            for offset in SURROUNDING_OFFSETS:
                opponent_count += board.stones[point + offset] == opponent
            if is_uncertain[point] or count_adjacent_chain_stones(board, point, color, 1):
                categories[index] = SCORING_MOVE
            elif is_invaded[point] or opponent_count and count_adjacent_chain_stones(board, point, color, 2):
                categories[index] = OPTIONAL_DEFENSE
        elif owners[point] == EMPTY or owner_confidence[point] < (
            HIGH_OWNERSHIP_THRESHOLD if is_losing else -LOW_OWNERSHIP_THRESHOLD
        ):
            is_threat = count_adjacent_chain_stones(board, point, opponent, 2) > 0
            if is_threat or count_liberties_after_move(board, point, color, 2) == 2:
                categories[index] = SCORING_MOVE
        if owners[point] != color and count_adjacent_chain_stones(board, point, opponent, 1) > 1:
            categories[index] = SCORING_MOVE
    return categories


@kernel
def _get_non_eye_mask(board: Board, moves: Ints) -> Bools:
    """Return which `moves` place a stone outside the player's own eyes."""
    mask = np.empty(len(moves), np.bool_)
    for index, point in enumerate(moves):
        mask[index] = point > RESIGN and not is_eye(board, point, board.to_play)
    return mask


def _count_neutral_moves(moves: Ints, owners: Bytes) -> int:
    return int(np.count_nonzero(owners[moves[moves > RESIGN]] == EMPTY))


def _is_far_from_endgame(board: Board, moves: Ints, predicted_ownership: Floats) -> bool:
    """Return whether so many points are neutral by `predicted_ownership` that no playout is needed."""
    owners = compute_area_owners(find_living_stones(board, predicted_ownership))
    max_count = MAX_NEUTRAL_FRACTION * board["size"] ** 2 + NEUTRAL_MARGIN_ROWS * board["size"]
    return bool(board["recent_moves"][0] != PASS and _count_neutral_moves(moves, owners) > max_count)


def _filter_endgame_moves(boards: Boards, moves: Ints, predicted_ownership: Floats | None) -> Bools | None:
    """Return the candidate mask, or None while more than MAX_NEUTRAL_FRACTION of the board is neutral."""
    board = boards[0]
    if predicted_ownership is not None and _is_far_from_endgame(board, moves, predicted_ownership):
        return None
    owners, ownership, lead = score_board(rules.play_sequences(boards, *_PASS_SEQUENCE)[0], PLAYOUT_COUNT)
    if predicted_ownership is not None:
        ownership = (ownership + predicted_ownership) / 2
    is_losing = bool(lead * COLOR_SIGNS[board["to_play"]] < 0)
    categories = _categorize_moves(board, moves, owners, ownership * COLOR_SIGNS[owners], is_losing)
    if (categories == SCORING_MOVE).any():
        neutral_count = _count_neutral_moves(moves, owners)
        return (
            categories > PRUNED_MOVE if neutral_count <= MAX_NEUTRAL_FRACTION * board["size"] ** 2 else None
        )
    is_pass: Bools = moves == PASS
    return is_pass if board["recent_moves"][0] == PASS else is_pass | (categories == OPTIONAL_DEFENSE)


def filter_root_moves(boards: Boards, moves: Ints, predicted_ownership: Floats | None = None) -> Bools:
    """Return a mask of the candidates among the legal `moves` of `boards[0]`. At least one is set.

    `predicted_ownership` (CELL_COUNT,) is the network's, positive for Black.
    """
    board = boards[0]
    stone_count = np.count_nonzero(board["chain_head"])
    enclosed_count = np.count_nonzero(compute_area_owners(board["stones"]))
    owned_count = 2 * stone_count if predicted_ownership is None else np.abs(predicted_ownership).sum()
    is_mostly_decided = max(enclosed_count, owned_count) > ENDGAME_DECIDED_FRACTION * board["size"] ** 2
    is_endgame = stone_count >= board["size"] and (is_mostly_decided or board["recent_moves"][0] == PASS)
    mask = _filter_endgame_moves(boards, moves, predicted_ownership) if is_endgame else None
    return _select_non_empty_mask(moves, _get_non_eye_mask(board, moves) if mask is None else mask)


def _select_non_empty_mask(moves: Ints, *masks: Bools) -> Bools:
    """Return the first non-empty one of `masks`, the pass, all moves but RESIGN, and all moves."""
    for mask in (*masks, moves == PASS, moves != RESIGN):
        if mask.any():
            return mask
    return np.ones(len(moves), bool)


def is_ownership_decided(board: Board, predicted_ownership: Floats) -> bool:
    """Return whether the network is certain of most points. A cheap precondition of `is_ready_to_score`."""
    return bool(np.abs(predicted_ownership).sum() > MIN_DECIDED_MEAN_OWNERSHIP * board["size"] ** 2)


def is_ready_to_score(board_after_pass: Board, predicted_ownership: Floats) -> bool:
    """Return whether no neutral point is playable, and the network agrees with the score at every point.

    `predicted_ownership` (2, CELL_COUNT) is the network's before and after the pass.
    """
    owners = score_board(board_after_pass, PLAYOUT_COUNT).owners
    neutral_points = np.flatnonzero((owners == EMPTY) & (board_after_pass["stones"] == EMPTY)).tolist()
    color = get_opponent(board_after_pass["to_play"])
    if any(count_liberties_after_move(board_after_pass, point, color, 2) == 2 for point in neutral_points):
        return False
    return bool(np.abs(predicted_ownership - COLOR_SIGNS[owners]).max() < MAX_OWNERSHIP_ERROR)


def filter_katago_root_moves(board: Board, moves: Ints, priors: Floats, *, should_pass: bool) -> Bools:
    """Return a mask of the candidates among the legal `moves`, for a network that has learned to pass."""
    is_pass = moves == PASS
    candidate_mask = _get_non_eye_mask(board, moves) | is_pass & (priors >= MIN_PASS_PROBABILITY)
    return _select_non_empty_mask(moves, is_pass & should_pass, candidate_mask)
