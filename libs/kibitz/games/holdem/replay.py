"""Validates a recorded hand by replay, and deals random cards in place of those never shown."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kibitz.arrays import Ints
from kibitz.errors import truncate_repr
from kibitz.games.contract import Replay, States
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.rules import (
    BOARD_CARD_COUNTS,
    COMMITTED,
    HOLE_CARDS,
    LIVE_MASK,
    RIVER,
    STREET,
    TO_ACT_MASK,
)
from kibitz.games.holdem.notation import format_board, format_cards, format_move
from kibitz.games.holdem.validation.setup import (
    check_integer,
    check_per_seat_length,
    create_initial_state,
    make_validation_error,
    normalize_blinds,
)
from kibitz.games.holdem.validation.view import STREET_PHRASES, apply_actions, parse_board, parse_hole_cards
from kibitz.games.holdem.view import MAX_PLAYER_ID_LENGTH, HoldemRecord, HoldemView, get_history_fields
from kibitz.games.text_input import CONTROL_CHARACTERS


def _parse_final_board(row: Ints, final_row: Ints, text: str) -> int:
    street = final_row.item(STREET)
    if final_row[TO_ACT_MASK]:  # a hand may be abandoned before the street is dealt
        streets = range(street - (street and not final_row[rules.ACTED_MASK]), street + 1)
        return parse_board(row, text, streets, f"stopped {STREET_PHRASES[street]}")
    if final_row.item(LIVE_MASK).bit_count() > 1:
        return parse_board(row, text, [RIVER], "reached the showdown")
    return parse_board(row, text, [street], f"ended {STREET_PHRASES[street]}")


def _parse_all_hole_cards(texts: Sequence[str], seat_count: int, board: int) -> list[int]:
    check_per_seat_length("hole_cards", texts, seat_count)
    hole_masks, known_cards = [0] * seat_count, {"board": board}
    for seat, text in enumerate(texts):
        if not isinstance(text, str) or text.strip():
            field = f"hole_cards[{seat}]"
            hole_masks[seat] = known_cards[field] = parse_hole_cards(field, text, known_cards)
    return hole_masks


def _find_forfeiting_seats(final_row: Ints, hole_masks: list[int], mucked: Sequence[int]) -> list[int]:
    """Return the showdown seats that cannot win: those in `mucked`, and those with unknown cards."""
    showdown_seats = [seat for seat in range(len(hole_masks)) if final_row[LIVE_MASK] >> seat & 1]
    if final_row[TO_ACT_MASK] or len(showdown_seats) < 2:
        showdown_seats = []
    for index, seat in enumerate(mucked):
        if check_integer(f"mucked[{index}]", seat, 0, len(hole_masks) - 1) not in showdown_seats:
            raise make_validation_error(
                f"mucked[{index}]", f"is seat {seat}, which by actions is in no showdown"
            )
    forfeiting_seats = [seat for seat in showdown_seats if not hole_masks[seat] or seat in mucked]
    shown_stake = max(
        (final_row[COMMITTED + seat] for seat in showdown_seats if seat not in forfeiting_seats), default=-1
    )
    contesting_seats = [seat for seat in forfeiting_seats if final_row[COMMITTED + seat] > shown_stake]
    if len(contesting_seats) > 1:
        raise make_validation_error(
            "hole_cards", f"shows none of the seats {contesting_seats}, which contest a pot at the showdown"
        )
    return forfeiting_seats


def _check_players(players: Sequence[str], seat_count: int) -> None:
    check_per_seat_length("players", players, seat_count)
    for seat, player in enumerate(players):
        if (
            not isinstance(player, str)
            or len(player) > MAX_PLAYER_ID_LENGTH
            or CONTROL_CHARACTERS.search(player)
        ):
            requirement = f"must be at most {MAX_PLAYER_ID_LENGTH} characters with no control character"
            raise make_validation_error(f"players[{seat}]", f"{requirement}, not {truncate_repr(player)}")


def parse_record(record: HoldemRecord) -> Replay:
    """Validate `record` and return its replay, or raise InvalidRequestError."""
    initial_row, seat_count = create_initial_state(record), len(record.stacks)
    final_row = initial_row.copy()
    moves = apply_actions(final_row, record.actions)
    if rules.is_check_forced(final_row):  # most card rooms omit a forced check
        moves = np.append(moves, rules.CHECK)
        rules.apply_move(final_row, rules.CHECK)
    board = _parse_final_board(initial_row, final_row, record.board)
    hole_masks = _parse_all_hole_cards(record.hole_cards, seat_count, board)
    forfeiting_seats = _find_forfeiting_seats(final_row, hole_masks, record.mucked)
    _check_players(record.players, seat_count)

    canonical_record = replace(
        record,
        stacks=list(map(int, record.stacks)),
        **normalize_blinds(record),
        dead_posts=list(record.dead_posts) if any(record.dead_posts) else [],
        board=format_board(initial_row, BOARD_CARD_COUNTS.index(board.bit_count())),
        actions=list(map(format_move, moves.tolist())),
        hole_cards=list(map(format_cards, hole_masks)),
        mucked=[seat for seat in forfeiting_seats if hole_masks[seat]],
        players=list(record.players) if any(record.players) else [],
    )
    initial_row[HOLE_CARDS : HOLE_CARDS + seat_count] = hole_masks
    initial_row[rules.MUCKED_MASK] = sum(1 << seat for seat in forfeiting_seats)
    rules.deal_unknown_cards(initial_row, zlib.crc32(initial_row.tobytes() + moves.tobytes()))
    states = States(rules.compute_state_sequence(initial_row, moves))
    # Hands with unknown cards are not trained on: the known cards are biased towards showdowns, so the
    # policy would learn never to fold.
    cards_revealed, first_training_ply = list(map(bool, hole_masks)), 0 if all(hole_masks) else len(moves)
    return Replay(
        canonical_record,
        states,
        moves,
        {"actions": len(moves)},
        cards_revealed,
        first_training_ply,
        len(moves) - len(record.actions),
    )


def get_recorded_view(replay: Replay, ply: int) -> HoldemView:
    """Return the view of the seat that acted at `ply`."""
    record: HoldemRecord = replay.record
    seat, street = replay.states.item(ply, rules.CURRENT_SEAT), replay.states.item(ply, STREET)
    history = get_history_fields(
        record, board=record.board[: 2 * BOARD_CARD_COUNTS[street]], actions=record.actions[:ply]
    )
    return HoldemView(seat=seat, hole_cards=record.hole_cards[seat], **history)
