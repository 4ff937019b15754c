"""Parses and formats cards and moves: ranks in ascending order, or words such as `pass` and `bid 2`."""

import functools
import re
from typing import NamedTuple

from kibitz.errors import NotationError, truncate_repr
from kibitz.games.doudizhu.kernels.cards import MAX_HAND_SIZE, RANKS
from kibitz.games.doudizhu.kernels.moves import BID, get_cards, get_kind, get_rank
from kibitz.games.text_input import CARD_SEPARATORS, SUIT_SYMBOLS, normalize_card_text, validate_text

CACHE_SIZE = 1 << 15  # enough for every standard move
BID_TEXTS = ("pass", "bid 1", "bid 2", "bid 3", "call", "rob", "double")  # indexed by bid flag

_CHINESE_BID_TEXTS = {
    "pass": ("不出", "不要", "要不起", "过", "过牌", "不叫", "不抢", "不加倍"),
    "bid 1": ("1分", "一分", "叫1分", "叫一分"),
    "bid 2": ("2分", "二分", "两分", "叫2分", "叫二分", "叫两分"),
    "bid 3": ("3分", "三分", "叫3分", "叫三分"),
    "call": ("叫地主", "叫"),
    "rob": ("抢地主", "抢", "我抢"),
    "double": ("加倍",),
}
_BID_FLAG_BY_TEXT = {
    text: flag
    for flag, canonical_text in enumerate(BID_TEXTS)
    for text in (canonical_text.upper().replace(" ", ""), *_CHINESE_BID_TEXTS[canonical_text])
}
_CARD_BY_LETTER = {letter: 1 << 4 * rank for rank, letter in enumerate(RANKS)}
_CANONICAL_CARDS_PATTERN = re.compile("".join(f"{letter}{{0,4}}+" for letter in RANKS[:-2]) + "B?R?")
_LETTERS_BY_JOKER_NAME = {
    **dict.fromkeys(("王炸", "火箭", "双王", "对王", "大小王"), "BR"),
    **dict.fromkeys(("小王", "小鬼", "X"), "B"),  # X and D are DouZero's letters
    **dict.fromkeys(("大王", "大鬼", "D"), "R"),
}
_JOKER_NAME_PATTERN = re.compile("|".join(_LETTERS_BY_JOKER_NAME))
_LETTER_BY_CHINESE_RANK = dict(zip("三四五六七八九十勾钩圈尖二", "3456789TJJQA2", strict=True))
_GROUP_SIZES = {"一": 1, "两": 2, "三": 3, "四": 4, "1": 1, "2": 2, "3": 3, "4": 4}
# Matches `对3` or `三个K`. A group followed by more ranks, such as `对345`, is ambiguous and does not match.
_GROUP_PATTERN = re.compile(
    r"(?:一?对|(?P<size>[一两三四]|(?<![0-9])[1-4])[个张]) ?"
    rf"(?P<rank>[2-9TJQKA{''.join(_LETTER_BY_CHINESE_RANK)}])(?![2-9TJQKA])"
)
_SUIT_PATTERN = re.compile(f"[{SUIT_SYMBOLS}]")


class ParsedMove(NamedTuple):
    """A card set or a bid flag. Its kind of play depends on the position. All zeros is a pass."""

    cards: int = 0
    card_count: int = 0
    bid: int = 0


def _normalize_text(text: str) -> str:
    """Return `text` in upper case, with T for 10 and one space for each run of separators."""
    return CARD_SEPARATORS.sub(" ", normalize_card_text(validate_text(text)).upper().replace("10", "T"))


def _expand_group(match: re.Match[str]) -> str:
    return _LETTER_BY_CHINESE_RANK.get(match["rank"], match["rank"]) * _GROUP_SIZES[match["size"] or "两"]


def _remove_suits(letters: str) -> str:
    """Suits have no effect in DouDizhu, but a card that is named twice is an error."""
    suits, ranks = _SUIT_PATTERN.findall(letters), _SUIT_PATTERN.sub("", letters)
    suited_ranks = ranks.replace("B", "").replace("R", "")
    if len(suits) > len(suited_ranks):
        raise NotationError("has a suit with no rank")
    if len(suits) == len(suited_ranks) and len(set(zip(suits, suited_ranks, strict=True))) < len(suits):
        raise NotationError("has one card twice, with the same rank and suit")
    return ranks


def _extract_ranks(normalized_text: str) -> str:
    letters = _JOKER_NAME_PATTERN.sub(lambda match: _LETTERS_BY_JOKER_NAME[match[0]], normalized_text)
    if not letters.isascii():
        letters = _remove_suits(_GROUP_PATTERN.sub(_expand_group, letters).replace("带", "").replace(" ", ""))
    return letters.replace(" ", "")


def _parse_rank_letters(letters: str) -> ParsedMove:
    cards = 0
    for letter in dict.fromkeys(letters):
        if letter not in _CARD_BY_LETTER:
            raise NotationError(
                f"has {truncate_repr(letter)}, which is not a card; the ranks are {RANKS}, with 10 for T"
            )
        copies, max_copies = letters.count(letter), 1 if letter in "BR" else 4
        if copies > max_copies:
            # The message omits the rank, as the text may be a hidden hand.
            noun = "of one joker" if max_copies == 1 else "cards of one rank"
            raise NotationError(f"has {copies} {noun}, and the deck has {max_copies}")
        cards += copies * _CARD_BY_LETTER[letter]
    if len(letters) > MAX_HAND_SIZE:
        raise NotationError(f"has {len(letters)} cards, and no hand holds more than {MAX_HAND_SIZE}")
    return ParsedMove(cards, len(letters))


def parse_cards(text: str) -> ParsedMove:
    """Parse at most 20 cards of one deck, in any order and case, with separators, suits or Chinese names."""
    if (
        isinstance(text, str) and len(text) <= MAX_HAND_SIZE and _CANONICAL_CARDS_PATTERN.fullmatch(text)
    ):  # fast path
        return ParsedMove(sum(map(_CARD_BY_LETTER.__getitem__, text)), len(text))
    return _parse_rank_letters(_extract_ranks(_normalize_text(text)))


@functools.lru_cache(CACHE_SIZE)
def _parse_move_cached(text: str) -> ParsedMove:
    normalized_text = _normalize_text(text)
    if (compact_text := normalized_text.replace(" ", "")) in _BID_FLAG_BY_TEXT:
        return ParsedMove(bid=_BID_FLAG_BY_TEXT[compact_text])
    if compact_text.startswith("BID"):
        raise NotationError("is not a bid; the bids are 'bid 1', 'bid 2' and 'bid 3'")
    if not (letters := _extract_ranks(normalized_text)):
        raise NotationError("is empty; write a pass as 'pass'")
    return _parse_rank_letters(letters)


def parse_move(text: str) -> ParsedMove:
    """Parse a play, bid or pass in any accepted notation, or raise NotationError."""
    try:
        return _parse_move_cached(text)
    except TypeError:  # the cache rejects an unhashable value, such as a list
        raise NotationError("is not text") from None


def parse_move_allow_empty(text: str) -> ParsedMove:
    """Parse an entry of `plays` or `allowed_moves`, where DouZero writes a pass as the empty string."""
    return ParsedMove() if text == "" else parse_move(text)


def format_cards(cards: int) -> str:
    return "".join([letter * (cards >> 4 * rank & 7) for rank, letter in enumerate(RANKS)])


def format_parsed_move(parsed_move: ParsedMove) -> str:
    return format_cards(parsed_move.cards) or BID_TEXTS[parsed_move.bid]


@functools.lru_cache(CACHE_SIZE)
def format_move(move: int) -> str:
    return format_parsed_move(
        ParsedMove(bid=get_rank(move)) if get_kind(move) == BID else ParsedMove(get_cards(move))
    )
