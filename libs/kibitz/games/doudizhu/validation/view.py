"""Validates a caller's view by replay, so that the kernels receive only reachable positions."""

import dataclasses
import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from kibitz.arrays import Ints
from kibitz.errors import InvalidRequestError
from kibitz.games.contract import ParsedView, ParsedViews, Views
from kibitz.games.doudizhu.kernels import rules, view_parsing
from kibitz.games.doudizhu.kernels.cards import DECK, count_cards, subtract_cards
from kibitz.games.doudizhu.kernels.layout import (
    BIDDING,
    DEALT_HAND_SIZE,
    LANDLORD,
    MOVE_COUNT,
    PHASE,
    ROW_WIDTH,
    RULE_FLAGS,
    SEAT_COUNT,
    TURN,
)
from kibitz.games.doudizhu.kernels.moves import get_cards
from kibitz.games.doudizhu.notation import CACHE_SIZE, format_cards
from kibitz.games.doudizhu.validation.bidding import parse_bidding
from kibitz.games.doudizhu.validation.errors import (
    make_move_error,
    make_validation_error,
    parse_cards_field,
    parse_seat_field,
)
from kibitz.games.doudizhu.validation.plays import parse_plays
from kibitz.games.doudizhu.view import MAX_PLAYS, DoudizhuRules, DoudizhuView, History

_PHASE_NAMES = ("bids", "doubles", "plays")  # indexed by the PHASE column
_SEAT_TO_INT = {seat: seat for seat in range(SEAT_COUNT)}  # converts any number that equals a seat to an int
_get_view_fields = attrgetter(*(field.name for field in dataclasses.fields(DoudizhuView)))
_EMPTY_ROW = bytes(8 * ROW_WIDTH)
_BOTTOM_ERROR_TEMPLATES = {
    view_parsing.WRONG_BOTTOM_SIZE: "has {size} cards; once landlord is set it must have the 3 shown",
    view_parsing.BOTTOM_NOT_IN_HAND: "has {cards}, not in the landlord's hand or its plays",
    view_parsing.BOTTOM_NOT_IN_DECK: (
        "gives the landlord {cards}, but hand and the peasants' plays leave none for it"
    ),
    view_parsing.BOTTOM_EXCEEDS_HAND_SIZE: (
        "leaves the landlord holding {cards}, but plays leave it {landlord_size} cards"
    ),
}


def _make_seat_error(view: DoudizhuView, row: Ints, seat: int) -> InvalidRequestError:
    phase, expected_seat = _PHASE_NAMES[row[PHASE]], (row[TURN] + len(view.plays)) % SEAT_COUNT
    leader = f"first_bidder is {view.first_bidder}" if phase == "bids" else f"landlord is {row[LANDLORD]}"
    explanation = f"{leader} and {phase} has {len(getattr(view, phase))} moves"
    return make_validation_error("seat", f"is {seat}, but seat {expected_seat} is to move: {explanation}")


def _make_hand_size_error(row: Ints, seat: int, hand: int, hand_sizes: Sequence[int]) -> InvalidRequestError:
    explanation = (
        f"until landlord is set a seat holds {DEALT_HAND_SIZE}"
        if row[PHASE] == BIDDING
        else f"landlord and plays leave seat {seat} with {hand_sizes[seat]}"
    )
    return make_validation_error("hand", f"has {count_cards(hand)} cards, but {explanation}")


def _make_excess_cards_error(view: DoudizhuView, hand: int, plays: Ints) -> InvalidRequestError:
    """Return the error for the first of `plays` that needs a card of `hand`."""
    available_cards, index = DECK - hand, 0
    while not (excess_cards := subtract_cards(get_cards(plays[index]), available_cards)):
        available_cards, index = available_cards - get_cards(plays[index]), index + 1
    reason = (
        f"uses {format_cards(excess_cards)}, which with hand and the plays before is more than the deck has"
    )
    return make_move_error("plays", view.plays, index, reason)


def _parse_view_slow_path(view: DoudizhuView) -> Ints:
    """Return the row of `view`, as a batch of one, or raise InvalidRequestError."""
    seat = parse_seat_field("seat", view.seat)
    hand, bottom = parse_cards_field("hand", view.hand).cards, parse_cards_field("bottom", view.bottom).cards
    rows: Ints = parse_bidding(view).state.copy()
    row = rows[0]
    landlord = row.item(LANDLORD)
    plays, played_cards, hand_sizes = parse_plays(view.plays, landlord, row.item(RULE_FLAGS))
    error, cards = view_parsing.find_view_error(row, seat, hand, bottom, len(plays), played_cards, hand_sizes)
    match error:
        case view_parsing.NO_ERROR:
            rules.replay_to_view(row, plays, hand, bottom)
            return rows
        case view_parsing.BOTTOM_DURING_BIDDING:
            raise make_validation_error("landlord", "must be set when there is a bottom")
        case view_parsing.WRONG_SEAT:
            raise _make_seat_error(view, row, seat)
        case view_parsing.WRONG_HAND_SIZE:
            raise _make_hand_size_error(row, seat, hand, hand_sizes)
        case view_parsing.HAND_NOT_IN_DECK:
            raise _make_excess_cards_error(view, hand, plays)
    reason = _BOTTOM_ERROR_TEMPLATES[error].format(
        size=count_cards(bottom), cards=format_cards(cards), landlord_size=hand_sizes[landlord]
    )
    raise make_validation_error("bottom", reason)


@functools.lru_cache(CACHE_SIZE)
def _encode_state_before_plays(
    first_bidder: int,
    bids: tuple[str, ...],
    landlord: int | None,
    doubles: tuple[str, ...],
    table_rules: DoudizhuRules,
    has_plays: bool,
) -> bytes:
    history = History(
        first_bidder=first_bidder,
        bids=bids,
        landlord=landlord,
        doubles=doubles,
        plays=[""] * has_plays,
        rules=table_rules,
    )
    return parse_bidding(history).state.tobytes()


def _build_parser_inputs(fields: tuple[Any, ...]) -> tuple[bytes, int, int, str]:
    """Return the row, seat, play count and text of a view, for `view_parsing.parse_view`."""
    first_bidder, bids, landlord, bottom, doubles, plays, table_rules, seat, hand = fields
    try:
        if (play_count := len(plays)) <= MAX_PLAYS:
            row = _encode_state_before_plays(
                first_bidder, tuple(bids), landlord, tuple(doubles), table_rules, play_count > 0
            )
            return (
                row,
                _SEAT_TO_INT[seat],
                play_count,
                view_parsing.FIELD_SEPARATOR.join((hand, bottom, *plays)),
            )
    except InvalidRequestError, TypeError, KeyError:
        pass
    return _EMPTY_ROW, 0, 0, ""  # the kernel rejects a text without a bottom


def parse_view(view: DoudizhuView) -> ParsedView:
    """Validate and encode `view`, or raise InvalidRequestError."""
    row, seat, play_count, text = _build_parser_inputs(_get_view_fields(view))
    rows: Ints = np.ndarray((1, ROW_WIDTH), np.int64, bytearray(row))
    if not view_parsing.parse_view(rows[0], seat, play_count, text.encode("ascii", "replace"), 0, len(text)):
        rows = _parse_view_slow_path(view)
    return ParsedView(Views(rows), _PHASE_NAMES[rows.item(PHASE)], rows.item(MOVE_COUNT))


def parse_views(view_fields: Sequence[tuple[Any, ...]]) -> ParsedViews:
    """Implement `GamePlugin.parse_views`, in one kernel call. It accepts only rank letters and `pass`."""
    row_bytes, seats, play_counts, texts = zip(*map(_build_parser_inputs, view_fields), strict=True)
    rows = np.frombuffer(bytearray().join(row_bytes), np.int64).reshape(-1, ROW_WIDTH)
    headers = np.array((seats, play_counts, list(map(len, texts))), np.int64)
    is_valid = view_parsing.parse_views(rows, headers, "".join(texts).encode("ascii", "replace"))
    phases = [_PHASE_NAMES[phase] for phase in rows[:, PHASE].tolist()]
    return ParsedViews(Views(rows), phases, rows[:, MOVE_COUNT].tolist(), is_valid.tolist())
