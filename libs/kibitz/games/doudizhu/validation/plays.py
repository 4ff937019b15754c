"""Validates a game's plays without knowing who held the cards."""

import functools
from collections.abc import Sequence

import numpy as np

from kibitz.arrays import Ints
from kibitz.errors import IllegalMoveError, NotationError
from kibitz.games.doudizhu.kernels.cards import DECK, subtract_cards
from kibitz.games.doudizhu.kernels.layout import SEAT_COUNT
from kibitz.games.doudizhu.kernels.moves import PASS, classify_play
from kibitz.games.doudizhu.kernels.play_sequence import INVALID_PLAY, validate_plays
from kibitz.games.doudizhu.notation import (
    CACHE_SIZE,
    ParsedMove,
    format_cards,
    format_move,
    parse_move_allow_empty,
)
from kibitz.games.doudizhu.validation.errors import make_move_error, make_validation_error
from kibitz.games.doudizhu.view import MAX_PLAYS


def resolve_play(parsed_move: ParsedMove, move_to_beat: int, rule_flags: int) -> int:
    """Return the move for a play or pass in response to `move_to_beat`, or raise IllegalMoveError."""
    if parsed_move.bid:
        raise IllegalMoveError("is a bid, and the bidding is over")
    if not parsed_move.cards:
        if move_to_beat == PASS:
            raise IllegalMoveError("is not allowed: this seat has the lead, and must play")
        return PASS
    move = classify_play(parsed_move.cards, move_to_beat, rule_flags)
    if move != PASS:
        return move
    if classify_play(parsed_move.cards, PASS, rule_flags) == PASS:
        raise IllegalMoveError("is not a combination that the rules allow")
    raise IllegalMoveError(f"does not beat {format_move(move_to_beat)}")


def _parse_play_cards(text: str) -> int:
    parsed_move = parse_move_allow_empty(text)
    return INVALID_PLAY if parsed_move.bid else parsed_move.cards


# A call that raises is not cached, so the cache holds no text of unlimited length.
_parse_play_cards_cached = functools.lru_cache(CACHE_SIZE)(_parse_play_cards)


def _try_parse_play_cards(text: str) -> int:
    try:
        return _parse_play_cards(text)
    except NotationError:
        return INVALID_PLAY


def _describe_invalid_play(
    text: str, move_to_beat: int, rule_flags: int, unplayed_cards: int, seat: int, hand_size: int
) -> str:
    try:
        resolve_play(parsed_move := parse_move_allow_empty(text), move_to_beat, rule_flags)
    except (NotationError, IllegalMoveError) as error:
        return str(error)
    if excess_cards := subtract_cards(parsed_move.cards, unplayed_cards):
        return f"uses {format_cards(excess_cards)}, and the deck has no more after the plays before it"
    if parsed_move.card_count > hand_size:
        return f"has {parsed_move.card_count} cards, and seat {seat} has {hand_size} left"
    return f"ends the game: seat {seat} has no cards left"


def parse_plays(
    texts: Sequence[str], landlord: int, rule_flags: int, *, allow_terminal: bool = False
) -> tuple[Ints, tuple[int, int, int], tuple[int, int, int]]:
    """Return the moves of `texts`, and each seat's played cards and hand size; or raise InvalidRequestError.

    The last play may end the game only with `allow_terminal`.
    """
    if len(texts) > MAX_PLAYS:
        raise make_validation_error("plays", f"has {len(texts)} moves, over the limit of {MAX_PLAYS}")
    try:
        plays = np.fromiter(map(_parse_play_cards_cached, texts), np.int64, len(texts))
    except NotationError, TypeError:  # the cache rejects an unhashable move, such as a list
        plays = np.fromiter(map(_try_parse_play_cards, texts), np.int64, len(texts))
    valid_count, move_to_beat, played_cards, hand_sizes = validate_plays(
        plays, landlord, rule_flags, allow_terminal
    )
    if valid_count < len(texts):
        seat, unplayed_cards = (landlord + valid_count) % SEAT_COUNT, DECK - sum(played_cards)
        reason = _describe_invalid_play(
            texts[valid_count], move_to_beat, rule_flags, unplayed_cards, seat, hand_sizes[seat]
        )
        raise make_move_error("plays", texts, valid_count, reason)
    return plays, played_cards, hand_sizes
