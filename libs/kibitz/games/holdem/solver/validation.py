"""Validates a `HoldemSpot`, and converts its text to numbers. Errors name the fields of a spot file."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from kibitz.arrays import Floats
from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.holdem.kernels.cards import HOLE_COMBOS
from kibitz.games.holdem.notation import parse_cards
from kibitz.games.holdem.solver.ranges import compute_opposing_weights, parse_range, split_tokens
from kibitz.games.holdem.solver.spot import HoldemSpot, Rake
from kibitz.games.text_input import normalize_card_text, validate_text

MAX_POT, MAX_SIZE_COUNT = 10**12, 16
MAX_STACK_TO_POT_RATIO = 1000  # beyond it, float32 rounding of an all-in's value distorts the exploitability
MIN_COMPATIBLE_FRACTION = 1e-4  # card removal subtracts float32 sums, so it cannot resolve much less

_PERCENTAGE_PATTERN = re.compile(r"[0-9]*\.?[0-9]+%")


class ParsedSpot(NamedTuple):
    board: int
    """A card mask."""
    weights: Floats
    """[player, hand]: at most 1, and 0 for a hand that the board blocks."""
    deal_weight: float
    """The sum, over the pairs of hands that share no card, of the product of their weights."""
    pot: int
    stack: int
    bet_fractions: list[float]
    """Of the pot after calling. All-in is infinity."""
    raise_fractions: list[float]
    explicit_actions: Mapping[str, Sequence[str]]
    rake_fraction: float
    rake_cap: float

    @property
    def is_turn(self) -> bool:
        return self.board.bit_count() == 4


def check_number(field: str, value: Any, minimum: int, maximum: int, *, is_integer: bool = False) -> float:
    """Return `value`, or raise InvalidRequestError unless it is a number from `minimum` to `maximum`."""
    is_number = isinstance(value, int | float | Real) and not isinstance(value, bool)
    if not (is_number and minimum <= value <= maximum) or is_integer and value % 1:
        expected = "an integer" if is_integer else "a number"
        raise InvalidRequestError(
            field, f"must be {expected} from {minimum} to {maximum}, not {truncate_repr(value)}"
        )
    return float(value)


def _parse_board(text: str) -> int:
    try:
        cards = parse_cards(text)
    except NotationError as error:
        raise InvalidRequestError("board", str(error)) from None
    if len(cards) not in (4, 5):
        raise InvalidRequestError("board", f"has {len(cards)} cards; expected 4 (the turn) or 5 (the river)")
    return sum(cards)


def _parse_weights(field: str, hand_range: Any, board: int) -> Floats:
    try:
        weights = parse_range(hand_range) if isinstance(hand_range, str) else np.asarray(hand_range, float)
    except NotationError as error:
        raise InvalidRequestError(field, str(error)) from None
    except TypeError, ValueError, OverflowError:
        weights = np.empty(0)
    if weights.shape != HOLE_COMBOS.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InvalidRequestError(
            field, f"must be text such as '66+,AJs+', or {len(HOLE_COMBOS)} finite non-negative weights"
        )
    if not weights.any():
        raise InvalidRequestError(field, "is empty")
    weights = np.where(HOLE_COMBOS & board, 0, weights)
    if not weights.any():
        raise InvalidRequestError(field, "has only hands that share a card with the board")
    scaled_weights: Floats = (weights / weights.max()).astype(np.float32)
    return scaled_weights


def _parse_sizes(field: str, text: str) -> list[float]:
    try:
        tokens = split_tokens(normalize_card_text(validate_text(text)).lower().replace(" %", "%"))
    except NotationError as error:
        raise InvalidRequestError(field, f"{error}; expected sizes such as '50%,100%,a'") from None
    if len(tokens) > MAX_SIZE_COUNT:
        raise InvalidRequestError(field, f"has {len(tokens)} sizes, over the limit of {MAX_SIZE_COUNT}")
    fractions = []
    for token in tokens:
        if token in ("a", "allin", "all-in"):
            fractions.append(math.inf)
        elif _PERCENTAGE_PATTERN.fullmatch(token) and float(token[:-1]) > 0:
            fractions.append(float(token[:-1]) / 100)
        else:
            raise InvalidRequestError(
                field,
                f"has {truncate_repr(token)}; expected a positive percentage such as 50%, or a (all-in)",
            )
    return fractions


def parse_spot(spot: HoldemSpot) -> ParsedSpot:
    """Raise InvalidRequestError if `spot` is invalid. `build_tree` validates the entries of `spot.tree`."""
    board = _parse_board(spot.board)
    oop_weights = _parse_weights("oopRange", spot.oop_range, board)
    ip_weights = _parse_weights("ipRange", spot.ip_range, board)
    deal_weight = float(oop_weights @ compute_opposing_weights(ip_weights))
    if deal_weight < MIN_COMPATIBLE_FRACTION * oop_weights.sum() * ip_weights.sum():
        raise InvalidRequestError(
            "ipRange", f"shares a card with oopRange in over {1 - MIN_COMPATIBLE_FRACTION:.2%} of the deals"
        )
    pot = int(check_number("pot", spot.pot, 1, MAX_POT, is_integer=True))
    if not isinstance(spot.tree, Mapping):
        raise InvalidRequestError("tree", "must map node paths to lists of actions")
    if not isinstance(spot.rake, Rake):
        raise InvalidRequestError("rake", "must have `percent` and optionally `cap`")
    return ParsedSpot(
        board,
        np.array([oop_weights, ip_weights]),
        deal_weight,
        pot,
        int(check_number("stack", spot.stack, 1, MAX_STACK_TO_POT_RATIO * pot, is_integer=True)),
        _parse_sizes("bets", spot.bets),
        _parse_sizes("raises", spot.raises),
        spot.tree,
        check_number("rake.percent", spot.rake.percent, 0, 100) / 100,
        math.inf if spot.rake.cap is None else check_number("rake.cap", spot.rake.cap, 0, MAX_POT),
    )
