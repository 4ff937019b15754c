"""Range notation, such as `66+,A5s-A2s,KQo:0.5,AsKd`, and the 169 hand classes."""

import re

import numpy as np
from numpy.typing import NDArray

from kibitz.arrays import Floats, Ints
from kibitz.errors import NotationError, truncate_repr
from kibitz.games.holdem.kernels.cards import CARDS, HOLE_COMBOS, RANK_COUNT
from kibitz.games.holdem.notation import RANKS, format_cards, parse_cards
from kibitz.games.text_input import normalize_card_text

MAX_RANGE_LENGTH = 65_536

HAND_CARDS: Ints = np.column_stack(np.triu_indices(len(CARDS), 1))
"""[hand, 2]: the indices in CARDS of the low and the high card of each of HOLE_COMBOS."""
HAND_NAMES = tuple(map(format_cards, HOLE_COMBOS.tolist()))
HAND_INDICES = {name: index for index, name in enumerate(HAND_NAMES)}

_CLASS = rf"([{RANKS}])([{RANKS}])([SO]?)"
_CLASSES_PATTERN = re.compile(rf"{_CLASS}(?:(\+)|-{_CLASS})?")
_WEIGHT_PATTERN = re.compile(r"[0-9]*\.?[0-9]+(?:[eE]-[0-9]+)?")
_INNER_SPACE_PATTERN = re.compile(" (?=[-:+])|(?<=[-:]) ")
_TOKEN_PATTERN = re.compile(r"[^\s,;、]+")


def split_tokens(text: str) -> list[str]:
    """Split a list of hands or of sizes at commas, semicolons and whitespace."""
    return _TOKEN_PATTERN.findall(text)


def get_hand_class(hand: str) -> str:
    """Return the class of one of HAND_NAMES, such as `AKs`, `AKo` or `AA`."""
    high_rank, high_suit, low_rank, low_suit = hand[0], hand[1], hand[2], hand[3]
    return high_rank + low_rank + ("" if high_rank == low_rank else "s" if high_suit == low_suit else "o")


def _group_hands_by_class() -> dict[str, list[int]]:
    """Return the hand indices of each class. `AK` has both the suited and the offsuit hands."""
    groups: dict[str, list[int]] = {}
    for index, hand_class in enumerate(map(get_hand_class, HAND_NAMES)):
        for name in {hand_class, hand_class[:2]}:
            groups.setdefault(name, []).append(index)
    return groups


_HANDS_BY_CLASS = _group_hands_by_class()


def _expand_classes(match: re.Match[str]) -> list[str]:
    """Return the classes of a match of _CLASSES_PATTERN, or none if its two ends do not form a series."""
    (low, high), suffix = sorted(map(RANKS.index, match.group(1, 2))), match[3]
    last_high, last_low = high, low
    if match[4]:
        last_high = RANK_COUNT - 1 if high - low <= 1 else high
        last_low = last_high - min(high - low, 1)
    elif match[5]:
        last_low, last_high = sorted(map(RANKS.index, match.group(5, 6)))
        if match[7] != suffix:
            return []
    lows = range(min(low, last_low), max(low, last_low) + 1)
    if last_high - last_low == high - low:
        return [RANKS[rank + high - low] + RANKS[rank] + suffix.lower() for rank in lows]
    if last_high == high > lows[-1]:
        return [RANKS[high] + RANKS[rank] + suffix.lower() for rank in lows]
    return []


def _parse_hands(text: str) -> list[int]:
    """Return the indices of the hands that `text` names, or none if it is invalid."""
    if match := _CLASSES_PATTERN.fullmatch(text.upper().replace("10", "T")):
        return [index for name in _expand_classes(match) for index in _HANDS_BY_CLASS.get(name, ())]
    try:
        cards = parse_cards(text)
    except NotationError:
        return []
    return [HAND_INDICES[format_cards(sum(cards))]] if len(cards) == 2 else []


def parse_range(text: str) -> NDArray[np.float64]:
    """Return the weight of each of HAND_NAMES, or raise NotationError. A later token overrides an earlier."""
    if len(text) > MAX_RANGE_LENGTH:
        raise NotationError(f"has {len(text)} characters, over the limit of {MAX_RANGE_LENGTH}")
    compact_text = _INNER_SPACE_PATTERN.sub("", " ".join(normalize_card_text(text).split()))
    weights = np.zeros(len(HAND_NAMES))
    for token in split_tokens(compact_text):
        hands_text, separator, weight_text = token.partition(":")
        if not (indices := _parse_hands(hands_text)):
            raise NotationError(
                f"has {truncate_repr(token)}, which is not a hand or a series of hands; "
                "expected a form such as QQ, AKs, AJo+, 99-66, A5s-A2s or AsKd"
            )
        if separator and not (_WEIGHT_PATTERN.fullmatch(weight_text) and float(weight_text) <= 1):
            raise NotationError(f"has {truncate_repr(token)}, whose weight is not a number from 0 to 1")
        weights[indices] = float(weight_text or 1)
    return weights


def compute_opposing_weights(weights: Floats) -> NDArray[np.float64]:
    """Return, for each of HAND_NAMES, the total of the opponent's `weights` that share no card with it."""
    card_weights = np.bincount(HAND_CARDS.ravel(), weights.repeat(2), len(CARDS))
    blocked_weights = card_weights[HAND_CARDS[:, 0]] + card_weights[HAND_CARDS[:, 1]] - weights
    opposing_weights: NDArray[np.float64] = weights.sum(dtype=np.float64) - blocked_weights
    return opposing_weights
