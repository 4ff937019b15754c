"""Validates a view by replay, so that the kernels receive only reachable states."""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from kibitz.arrays import Ints
from kibitz.errors import IllegalMoveError, NotationError, truncate_repr
from kibitz.games.contract import ParsedView, Views
from kibitz.games.holdem.kernels import player_stats, rules
from kibitz.games.holdem.kernels.rules import BOARD, BOARD_CARD_COUNTS, CURRENT_SEAT, STREET, TO_ACT_MASK
from kibitz.games.holdem.notation import CACHE_SIZE, format_cards, parse_cards, parse_move
from kibitz.games.holdem.validation.setup import (
    check_integer,
    check_per_seat_length,
    create_initial_state,
    make_validation_error,
)
from kibitz.games.holdem.view import MAX_ACTIONS, HoldemView, PlayerStats

STREET_PHRASES = ("before the flop", "on the flop", "on the turn", "on the river")
MAX_STAT_VALUE = 2**31 - 1

_RAISE_ERROR_REASONS = {
    rules.TOO_FEW_CHIPS: "has too few chips to raise, and going all-in is a call",
    rules.NO_POSSIBLE_CALLER: "may not raise, as no other seat has the chips to call more",
    rules.NOT_REOPENED: "may not raise, as a short all-in does not reopen the betting",
    rules.CAPPED: f"may not raise, as fixed limit has at most {rules.FIXED_LIMIT_CAP} raises on a street",
}


def describe_illegal_move(row: Ints, move: int, player: str = "") -> str:
    """Return why `move` is illegal in `row`. `player` replaces the seat number in the text."""
    if not row[TO_ACT_MASK]:
        return "comes after the end of the betting"
    player_label = player or f"seat {row[CURRENT_SEAT]}"
    if move == rules.CHECK:
        return f"is not allowed: {player_label} owes {rules.get_call_amount(row)}"
    if (raise_status := rules.get_raise_status(row, False)) != rules.RAISE_ALLOWED:
        return f"is not allowed: {player_label} {_RAISE_ERROR_REASONS[raise_status]}"
    minimum, maximum = rules.get_raise_bounds(row)
    sizes = f"only to {minimum}" if minimum == maximum else f"to between {minimum} and {maximum}"
    reason = "needs a size" if move == rules.RAISE_WITHOUT_AMOUNT else "is an illegal size"
    return f"{reason}: {player_label} may raise {sizes}"


def check_stated_amount(row: Ints, move: int, amount: int, player: str = "") -> None:
    """Validate the `amount` named with a CALL or an ALL_IN: the chips added, or the street's total."""
    seat = row.item(CURRENT_SEAT)
    stack, committed = row.item(rules.STACK + seat), row.item(rules.COMMITTED + seat)
    # The second cost of a call includes chips that no opponent can match, which are returned.
    costs = (
        [stack]
        if move == rules.ALL_IN
        else [rules.get_call_amount(row), min(row.item(rules.MAX_COMMITTED) - committed, stack)]
    )
    street_bet = committed - row.item(rules.STREET_START_COMMITTED)
    if amount not in costs and amount - street_bet not in costs:
        raise IllegalMoveError(
            f"has the wrong amount: {player or f'seat {seat}'} adds {costs[0]}, "
            f"for a total of {street_bet + costs[0]} on this street"
        )


def apply_action(row: Ints, text: str) -> int:
    """Apply the move `text` to `row` and return it, or raise IllegalMoveError."""
    try:
        parsed_move, stated_amount = parse_move(text)
        if (move := rules.resolve_move(row, parsed_move)) == rules.ILLEGAL:
            raise IllegalMoveError(describe_illegal_move(row, parsed_move))
        if stated_amount is not None:
            check_stated_amount(row, parsed_move, stated_amount)
    except (NotationError, IllegalMoveError) as error:
        raise IllegalMoveError(f"{truncate_repr(text)} {error}") from None
    rules.apply_move(row, move)
    return move


@functools.lru_cache(CACHE_SIZE)
def _parse_move_without_stated_amount(text: str) -> int:
    """Return the move, or ILLEGAL if it states an amount. Invalid `text` raises, and so is not cached."""
    move, stated_amount = parse_move(text)
    return move if stated_amount is None else rules.ILLEGAL


def apply_actions(row: Ints, actions: Sequence[str]) -> Ints:
    """Apply `actions` to `row` and return them as moves, or raise InvalidRequestError."""
    if len(actions) > MAX_ACTIONS:
        raise make_validation_error("actions", f"has {len(actions)} actions, over the limit of {MAX_ACTIONS}")
    try:
        moves = np.array(list(map(_parse_move_without_stated_amount, actions)), np.int64)
    except NotationError, TypeError:  # TypeError is from the cache, for a list
        moves = np.full(len(actions), rules.ILLEGAL, np.int64)
    # The kernel stops at the first action that is invalid or has an amount to validate.
    for index in range(rules.apply_moves_until_illegal(row, moves), len(moves)):
        try:
            moves[index] = apply_action(row, actions[index])
        except IllegalMoveError as error:
            raise make_validation_error(f"actions[{index}]", str(error)) from None
    return moves


def parse_card_field(field: str, text: str) -> tuple[int, ...]:
    try:
        return parse_cards(text)
    except NotationError as error:
        raise make_validation_error(field, str(error)) from None


def parse_board(row: Ints, text: str, streets: Collection[int], hand_status_text: str) -> int:
    """Write the board `text` to `row` and return its mask.

    Its size must be that of one of `streets`. `hand_status_text` describes the hand in the error message.
    """
    cards = parse_card_field("board", text)
    sizes = [BOARD_CARD_COUNTS[street] for street in streets]
    if len(cards) not in sizes:
        expected_sizes = " or ".join(map(str, sizes))
        raise make_validation_error(
            "board",
            f"has {len(cards)} cards, but by actions the hand {hand_status_text}, with {expected_sizes}",
        )
    for street in range(rules.FLOP, BOARD_CARD_COUNTS.index(len(cards)) + 1):
        row[BOARD + street] = sum(cards[: BOARD_CARD_COUNTS[street]])
    return sum(cards)


def parse_hole_cards(field: str, text: str, known_cards: dict[str, int]) -> int:
    """Return the mask of the two cards in `text`. `known_cards` maps other fields to their card masks."""
    cards = parse_card_field(field, text)
    if len(cards) != 2:
        raise make_validation_error(field, f"has {len(cards)} cards, and must have 2")
    for other_field, other_cards in known_cards.items():
        for index, card in enumerate(cards):
            if card & other_cards:
                # Errors are logged, so the message names only a public card.
                card_label = (
                    format_cards(card) if other_field == "board" else f"a {('first', 'second')[index]} card"
                )
                raise make_validation_error(field, f"has {card_label}, which {other_field} has too")
    return sum(cards)


def _parse_stats(stats: Sequence[PlayerStats]) -> Ints:
    for seat, seat_stats in enumerate(stats):
        if not isinstance(seat_stats, PlayerStats):
            raise make_validation_error(
                f"stats[{seat}]", f"must be a PlayerStats, not {truncate_repr(seat_stats)}"
            )
        if not all(type(count) is int and 0 <= count <= MAX_STAT_VALUE for count in seat_stats):
            for name, count in seat_stats._asdict().items():
                check_integer(f"stats[{seat}].{name}", count, 0, MAX_STAT_VALUE)
        if not seat_stats.pfr <= seat_stats.vpip <= seat_stats.hands:
            raise make_validation_error(
                f"stats[{seat}]", "must count hands, with pfr at most vpip and vpip at most hands"
            )
    return player_stats.pack_stats(np.array(stats, np.int64))


def parse_view(view: HoldemView) -> ParsedView:
    """Validate and encode `view`, or raise InvalidRequestError."""
    row, seat_count = create_initial_state(view), len(view.stacks)
    check_integer("seat", view.seat, 0, seat_count - 1)
    apply_actions(row, view.actions)
    if not row[TO_ACT_MASK]:
        raise make_validation_error("actions", "reach the end of the betting, so no seat is to move")
    street = row.item(STREET)
    board = parse_board(row, view.board, [street], f"is {STREET_PHRASES[street]}")
    if row[CURRENT_SEAT] != view.seat:
        raise make_validation_error(
            "seat", f"{view.seat} is out of turn: by button and actions, seat {row[CURRENT_SEAT]} is to move"
        )
    row[rules.HOLE_CARDS + view.seat] = parse_hole_cards("hole_cards", view.hole_cards, {"board": board})
    if len(view.stats):
        check_per_seat_length("stats", view.stats, seat_count)
        row[rules.PLAYER_STATS : rules.PLAYER_STATS + seat_count] = _parse_stats(view.stats)
    return ParsedView(Views(row[None]), "actions", len(view.actions))


def parse_legal_moves(view: Views, move_texts: Collection[str]) -> Ints:
    """Return the legal moves among `move_texts`. A bare `raise` denotes all of the abstract raise sizes."""
    parsed_moves = {parse_move(text).move for text in move_texts}
    abstract_moves = rules.generate_legal_moves(view)[1].tolist()
    moves = {move for move in abstract_moves if move > 0 and rules.RAISE_WITHOUT_AMOUNT in parsed_moves}
    # A fold with nothing to call is excluded, unless it is the only allowed move.
    moves |= {
        rules.resolve_move(view[0], move)
        for move in parsed_moves
        if move != rules.FOLD or move in abstract_moves or len(parsed_moves) == 1
    }
    return np.array(sorted(moves - {rules.ILLEGAL}), np.int64)
