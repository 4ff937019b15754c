"""The ladder reader of the bundled network's features. In a ladder, every attacking move is an atari.

`defender` is any stone of the chain under attack.
"""

from kibitz.games.go.kernels.board import (
    PACKED_POINT_RADIX,
    Board,
    Boards,
    copy_stones,
    count_liberties_after_move,
    find_counter_capture,
    find_liberties,
    get_opponent,
    place_stone,
    would_have_liberty,
)
from kibitz.kernel import jit_only_kernel

SCRATCH_BOARD_COUNT = 8  # limits the number of pending branches
MAX_SEARCH_STEPS = 120


@jit_only_kernel
def _can_continue_ladder(board: Board, defender: int, atari_point: int, escape_point: int) -> bool:
    color = board.stones[defender]
    if atari_point == board.ko_point or not would_have_liberty(board, atari_point, get_opponent(color)):
        return False
    return (
        count_liberties_after_move(board, escape_point, color, 4) < 4
    )  # the count still includes `atari_point`


@jit_only_kernel
def _search_ladder(stack: Boards, defender: int) -> bool:
    """Return whether `defender`, in atari and to play on `stack[0]`, is captured.

    A defender that can capture an attacking stone escapes.
    """
    top, color = 0, stack[0].stones[defender]
    for _ in range(MAX_SEARCH_STEPS):
        if top < 0:
            break
        board = stack[top]
        top -= 1
        if find_counter_capture(board, defender):
            continue
        escape_point = find_liberties(board, defender, 1, 0)
        liberty_count = count_liberties_after_move(board, escape_point, color, 3)
        if liberty_count < 2:
            return True
        if liberty_count > 2:
            continue
        place_stone(board, escape_point, color)
        first_liberty, second_liberty = divmod(find_liberties(board, defender, 2, 0), PACKED_POINT_RADIX)
        can_attack_first = _can_continue_ladder(board, defender, first_liberty, second_liberty)
        can_attack_second = _can_continue_ladder(board, defender, second_liberty, first_liberty)
        if can_attack_first and can_attack_second and top + 2 < len(stack):
            copy_stones(board, stack[top + 2])
            place_stone(stack[top + 2], second_liberty, get_opponent(color))
            top += 1
        if can_attack_first or can_attack_second:
            place_stone(board, first_liberty if can_attack_first else second_liberty, get_opponent(color))
            top += 1
    return False


@jit_only_kernel
def is_ladder_captured(board: Board, defender: int, scratch: Boards) -> bool:
    """Return whether `defender`, which is in atari, is captured even if it plays first."""
    copy_stones(board, scratch[0])
    return _search_ladder(scratch, defender)


@jit_only_kernel
def is_ladder_capture_move(
    board: Board, defender: int, atari_point: int, escape_point: int, scratch: Boards
) -> bool:
    """Return whether a move at `atari_point` captures `defender`, whose other liberty is `escape_point`."""
    if not _can_continue_ladder(board, defender, atari_point, escape_point):
        return False
    copy_stones(board, scratch[0])
    place_stone(scratch[0], atari_point, get_opponent(board.stones[defender]))
    return _search_ladder(scratch, defender)
