"""Cards and moves as text: `AsKd`, `fold`, `check`, `call` and `raise 300`."""

import functools
import itertools
import re
from typing import NamedTuple

from kibitz.arrays import Ints
from kibitz.errors import NotationError, truncate_repr
from kibitz.games.holdem.kernels.rules import ALL_IN, BOARD, CALL, CHECK, FOLD, RAISE_WITHOUT_AMOUNT
from kibitz.games.holdem.view import MAX_CHIPS
from kibitz.games.text_input import CARD_SEPARATORS, SUIT_SYMBOLS, normalize_card_text, validate_text

RANKS, SUITS = "23456789TJQKA", "cdhs"
CACHE_SIZE = 1 << 14

_CARDS_BY_NAME = {
    (rank + suit).lower(): 1 << 16 * SUITS.index(suit) + RANKS.index(rank) for rank in RANKS for suit in SUITS
}
_NAMES_BY_CARD = {card: name.capitalize() for name, card in _CARDS_BY_NAME.items()}
_CARDS_BY_NAME |= {name[::-1]: card for name, card in _CARDS_BY_NAME.items()}  # suit first
_SUIT_SYMBOL_TRANSLATION = str.maketrans(SUIT_SYMBOLS, SUITS)
_WORDS_BY_MOVE = {
    FOLD: ("fold", "folds", "弃牌", "弃", "盖牌"),
    CHECK: ("check", "checks", "过牌", "过", "让牌", "看牌"),
    CALL: ("call", "calls", "跟注", "跟"),
    ALL_IN: ("all-in", "allin", "all_in", "全下", "全押", "全压", "梭哈"),
    RAISE_WITHOUT_AMOUNT: (
        "raise",
        "raiseto",
        "raisesto",
        "bet",
        "bets",
        "加注",
        "加注到",
        "加注至",
        "加到",
        "下注",
    ),
}
_CANONICAL_WORDS = {move: words[0] for move, words in _WORDS_BY_MOVE.items()}
_MOVES_BY_WORD = {word: move for move, words in _WORDS_BY_MOVE.items() for word in words}
_AMOUNT = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+"
_MOVE_PATTERN = re.compile(rf"(?P<word>[^0-9]*+)(?P<amount>{_AMOUNT})?")
_RAISE_INCREMENT_PATTERN = re.compile(rf"^raises? (?:{_AMOUNT}) (?=to)")  # as in `raises 4 to 6`


class ParsedMove(NamedTuple):
    move: int
    stated_amount: int | None = None
    """The chips named after a call or an all-in, which only the position can validate."""


@functools.lru_cache(CACHE_SIZE)
def _parse_cards(text: str) -> tuple[int, ...]:
    letters = normalize_card_text(text).translate(_SUIT_SYMBOL_TRANSLATION).lower().replace("10", "t")
    cards: list[int] = []
    for name in re.findall("..?", CARD_SEPARATORS.sub("", letters)):
        if name not in _CARDS_BY_NAME:
            raise NotationError(
                f"has {truncate_repr(name)}, which is not a card; "
                f"expected a rank from {RANKS} and a suit from {SUITS}"
            )
        if _CARDS_BY_NAME[name] in cards:
            raise NotationError(
                f"has a card twice, at positions {cards.index(_CARDS_BY_NAME[name]) + 1} and {len(cards) + 1}"
            )
        cards.append(_CARDS_BY_NAME[name])
    return tuple(cards)


def parse_cards(text: str) -> tuple[int, ...]:
    """Return the mask of each card in `text`, or raise NotationError.

    Accepts any letter case, separators or brackets, 10 for T, and the suit before or after the rank.
    """
    return _parse_cards(validate_text(text))


@functools.lru_cache(CACHE_SIZE)
def _parse_move(text: str) -> ParsedMove:
    normalized = " ".join(normalize_card_text(text).lower().split())
    match = _MOVE_PATTERN.fullmatch(_RAISE_INCREMENT_PATTERN.sub("raise ", normalized))
    if not match or (move := _MOVES_BY_WORD.get(match["word"].replace(" ", ""))) is None:
        raise NotationError(
            "is not a move; write 'fold', 'check', 'call', or 'raise 300' with one amount in whole chips"
        )
    if not match["amount"]:
        return ParsedMove(move)
    amount = int(match["amount"].replace(",", ""))
    if move in (CALL, ALL_IN):
        return ParsedMove(move, amount)
    if move != RAISE_WITHOUT_AMOUNT:
        raise NotationError(f"has an amount, and '{_CANONICAL_WORDS[move]}' takes none")
    if not 0 < amount <= MAX_CHIPS:
        raise NotationError(f"is not a raise to between 1 and {MAX_CHIPS} chips")
    return ParsedMove(amount)


def parse_move(text: str) -> ParsedMove:
    """Parse a move or one of its synonyms, or raise NotationError."""
    return _parse_move(validate_text(text))


@functools.lru_cache(CACHE_SIZE)
def format_cards(cards: int) -> str:
    """Return the text of the mask `cards`, highest rank first."""
    names = []
    while cards:
        names.append(_NAMES_BY_CARD[cards & -cards])
        cards &= cards - 1
    return "".join(sorted(names, key=lambda name: (RANKS.index(name[0]), name[1]), reverse=True))


def format_board(row: Ints, street: int) -> str:
    """Return the board of `row` up to `street`, in the order of the streets."""
    boards = row[BOARD : BOARD + street + 1].tolist()
    return "".join(
        format_cards(board ^ previous_board) for previous_board, board in itertools.pairwise(boards)
    )


def format_move(move: int) -> str:
    return f"raise {move}" if move > 0 else _CANONICAL_WORDS[move]
