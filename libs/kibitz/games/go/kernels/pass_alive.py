"""Benson's algorithm (1976): the area that a player keeps even by passing forever.

The player's stones divide the rest of the board into regions. A region is vital to a chain if all its empty
points are liberties of that chain. A chain with fewer than two vital regions is eliminated, together with the
regions adjacent to it. The remaining chains are pass-alive.
"""

import numpy as np

from kibitz.arrays import Bools, Bytes, Ints
from kibitz.games.go.kernels.board import (
    ADJACENT_OFFSETS,
    CELL_COUNT,
    EMPTY,
    SUICIDE_ALLOWED,
    Board,
    get_opponent,
    get_padded_point_range,
    is_adjacent_to_chain,
)
from kibitz.games.go.kernels.playouts import count_neighbors
from kibitz.games.go.kernels.scoring import flood_fill
from kibitz.kernel import jit_only_kernel, kernel


@jit_only_kernel
def _increment_vital_counts(board: Board, color: int, region: Ints, vital_counts: Ints) -> None:
    """Increment `vital_counts` for each chain to which `region` is vital.

    If suicide is allowed, any point of the region may become empty, so all must be adjacent to the chain.
    """
    for direction in range(4):
        stone = region[0] + ADJACENT_OFFSETS[direction]
        head, is_vital = board.chain_head[stone], board.stones[stone] == color
        for earlier_direction in range(direction):
            is_vital &= board.chain_head[region[0] + ADJACENT_OFFSETS[earlier_direction]] != head
        for point in region:
            if not is_vital:
                break
            if board.stones[point] == EMPTY or board.rule_flags & SUICIDE_ALLOWED:
                is_vital = is_adjacent_to_chain(board, point, head)
        vital_counts[head] += is_vital


@jit_only_kernel
def _borders_eliminated_chain(board: Board, color: int, region: Ints, vital_counts: Ints) -> bool:
    for point in region:
        for offset in ADJACENT_OFFSETS:
            if board.stones[point + offset] == color and vital_counts[board.chain_head[point + offset]] < 2:
                return True
    return False


@kernel
def mark_pass_alive_territory(board: Board, color: int, owners: Bytes) -> None:
    """Set `owners` to `color` in each region enclosed by its pass-alive chains and too small for two eyes."""
    visited: Bools = np.zeros(CELL_COUNT, np.bool_)
    points, offsets = np.empty(CELL_COUNT, np.int64), np.zeros(CELL_COUNT, np.int64)  # the regions, ragged
    vital_counts, region_count = np.zeros(CELL_COUNT, np.int64), 0
    for start in get_padded_point_range(board):
        if board.stones[start] == EMPTY and not visited[start]:
            region = points[offsets[region_count] :]
            region_size, _ = flood_fill(board.stones, start, get_opponent(color), visited, region)
            offsets[region_count + 1], region_count = offsets[region_count] + region_size, region_count + 1
    is_eliminated, has_changed = np.zeros(CELL_COUNT, np.bool_), True
    while has_changed:
        for cell in range(CELL_COUNT):
            vital_counts[cell] = 0
        has_changed = False
        for index in range(region_count):
            if not is_eliminated[index]:
                _increment_vital_counts(
                    board, color, points[offsets[index] : offsets[index + 1]], vital_counts
                )
        for index in range(region_count):
            region = points[offsets[index] : offsets[index + 1]]
            if not is_eliminated[index] and _borders_eliminated_chain(board, color, region, vital_counts):
                is_eliminated[index] = has_changed = True
    for index in range(region_count):
        if not is_eliminated[index]:
            region, interior_count = points[offsets[index] : offsets[index + 1]], 0
            for point in region:
                interior_count += not count_neighbors(board, point, ADJACENT_OFFSETS, color)
            for point in region[: len(region) * (interior_count < 2)]:
                owners[point] = color
