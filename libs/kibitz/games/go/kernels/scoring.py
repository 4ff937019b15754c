"""Scores a board.

Under area scoring, a player scores their living stones and the empty points that reach only those stones.
Under territory scoring, a player scores those empty points, except in a seki, plus the opponent's dead and
captured stones.

The rules leave dead stones to the players' agreement. Here a chain is dead if most playouts capture it.
"""

from typing import NamedTuple

import numpy as np

from kibitz.arrays import Bools, Bytes, Floats, Ints
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    ALL_STONES_ALIVE,
    BLACK,
    CELL_COUNT,
    EDGE,
    EMPTY,
    TERRITORY_SCORING,
    WHITE,
    Board,
    get_effective_komi,
    get_opponent,
    get_padded_point_range,
)
from kibitz.games.go.kernels.playouts import run_playouts
from kibitz.kernel import jit_only_kernel, kernel

DEFAULT_PLAYOUT_COUNT = 64
# Both thresholds apply to the mean ownership of some stones for their own color, from -1 to 1.
DEAD_OWNERSHIP_THRESHOLD, ALIVE_OWNERSHIP_THRESHOLD = -0.3, 0.4
MIN_BORDER_PER_ENCLOSED_STONE = 5
COLOR_SIGNS = np.array([0, 1, -1, 0], np.float32)
"""Indexed by EMPTY, BLACK, WHITE and EDGE. In this module, leads and ownership are positive for Black."""


class Score(NamedTuple):
    owners: Bytes
    """For each cell, BLACK, WHITE or EMPTY."""
    ownership: Floats
    """For each cell, the mean of its owner's COLOR_SIGNS over the playouts."""
    lead: float
    """Black's lead in points, including komi."""


@jit_only_kernel
def flood_fill(cells: Bytes, start: int, color: int, visited: Bools, region: Ints) -> tuple[int, int]:
    """Fill `region` with the points connected to `start` through empty points and stones of `color`.

    Return the region's size, and the bitwise OR of the colors that are adjacent to its points.
    """
    region[0], visited[start], region_size, index, border_colors = start, True, 1, 0, 0
    while index < region_size:
        for offset in ADJACENT_OFFSETS:
            point = region[index] + offset
            border_colors |= cells[point] % EDGE
            if not visited[point] and (cells[point] == EMPTY or cells[point] == color):
                region[region_size], visited[point], region_size = point, True, region_size + 1
        index += 1
    return region_size, border_colors


@kernel
def compute_area_owners(stones: Bytes) -> Bytes:
    """Return each cell's owner under Tromp-Taylor scoring, which treats all `stones` as alive."""
    owners = np.zeros(CELL_COUNT, np.uint8)
    visited, region = np.zeros(CELL_COUNT, np.bool_), np.empty(CELL_COUNT, np.int64)
    for start in range(CELL_COUNT):
        if stones[start] != EMPTY:
            owners[start] = stones[start] % EDGE
        elif not visited[start]:
            region_size, border_colors = flood_fill(stones, start, EMPTY, visited, region)
            for index in range(region_size):
                owners[region[index]] = border_colors % (BLACK | WHITE)
    return owners


@kernel
def _remove_enclosed_stones(stones: Bytes, color: int, ownership: Floats) -> None:
    """Remove small eyeless groups of `color` whose ownership is lower than that of the surrounding stones.

    Such groups survive far more often in playouts than in real games.
    """
    owners = compute_area_owners(stones)
    visited, region = np.zeros(CELL_COUNT, np.bool_), np.empty(CELL_COUNT, np.int64)
    for start in range(CELL_COUNT):
        if stones[start] != color or visited[start]:
            continue
        region_size, _ = flood_fill(stones, start, color, visited, region)
        eye_point_count, stone_count, stone_ownership, border_length, border_ownership = 0, 0, 0.0, 0, 0.0
        for point in region[:region_size]:
            eye_point_count += stones[point] == EMPTY and owners[point] == color
            if stones[point] == color:
                stone_count += 1
                stone_ownership += ownership[point] * COLOR_SIGNS[color]
            for offset in ADJACENT_OFFSETS:
                if stones[point + offset] == get_opponent(color):
                    border_length += 1
                    border_ownership -= ownership[point + offset] * COLOR_SIGNS[color]
        if (
            not eye_point_count
            and border_length >= MIN_BORDER_PER_ENCLOSED_STONE * stone_count
            and stone_ownership / stone_count
            < min(ALIVE_OWNERSHIP_THRESHOLD, border_ownership / border_length)
        ):
            for point in region[:region_size]:
                stones[point] = EMPTY


@kernel
def find_living_stones(board: Board, ownership: Floats) -> Bytes:
    """Return a copy of `board.stones` without the dead stones."""
    stones, chain_ownership = board.stones.copy(), np.zeros(CELL_COUNT, np.float32)
    for point in get_padded_point_range(board):
        chain_ownership[board.chain_head[point]] += ownership[point] * COLOR_SIGNS[stones[point]]
    for point in get_padded_point_range(board):
        head = board.chain_head[point]
        if head and chain_ownership[head] < DEAD_OWNERSHIP_THRESHOLD * board.chain_size[head]:
            stones[point] = EMPTY
    for color in (BLACK, WHITE):
        _remove_enclosed_stones(stones, color, ownership)
    living_stones: Bytes = stones
    return living_stones


def _get_adjacent_mask(mask: Bools) -> Bools:
    adjacent_mask: Bools = np.any([np.roll(mask, offset) for offset in ADJACENT_OFFSETS], axis=0)
    return adjacent_mask


def _find_seki_eyes(living_stones: Bytes, owners: Bytes, playout_owners: Bytes) -> Bools:
    """Return the eyes of groups in seki: groups adjacent to a point that most playouts leave neutral."""
    stays_neutral = (playout_owners == EMPTY).mean(axis=0) > 0.5
    shared_liberties = (living_stones == EMPTY) & (owners == EMPTY) & stays_neutral
    seki_mask = np.zeros(CELL_COUNT, bool)
    for color in (BLACK, WHITE):
        frontier = shared_liberties
        while (frontier := _get_adjacent_mask(frontier) & (owners == color) & ~seki_mask).any():
            seki_mask |= frontier
    eye_mask: Bools = seki_mask & (living_stones == EMPTY)
    return eye_mask


def score_board(board: Board, playout_count: int = DEFAULT_PLAYOUT_COUNT) -> Score:
    """Score `board` as a final position. `playout_count` playouts identify dead stones and seki."""
    playout_owners = run_playouts(board, playout_count)
    ownership = COLOR_SIGNS[playout_owners].mean(axis=0)
    are_all_alive = board["rule_flags"] & ALL_STONES_ALIVE
    living_stones = board["stones"] if are_all_alive else find_living_stones(board, ownership)
    owners = compute_area_owners(living_stones)
    if board["rule_flags"] & TERRITORY_SCORING:
        owners[_find_seki_eyes(living_stones, owners, playout_owners)] = EMPTY
    return Score(owners, ownership, float(COLOR_SIGNS[owners].sum() - get_effective_komi(board)))
