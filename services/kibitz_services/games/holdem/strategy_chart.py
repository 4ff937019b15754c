"""A strategy as a 13x13 chart of hand classes: pairs on the diagonal, and suited hands above it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.text import Text

from kibitz.arrays import Floats
from kibitz.games.holdem.notation import RANKS
from kibitz.games.holdem.solver.ranges import get_hand_class
from kibitz.games.holdem.solver.spot import PLAYER_NAMES, HoldemStrategy

CELL_WIDTH = 5  # 13 cells and their gaps fit in 80 columns
MIN_REACH_FRACTION = 0.001  # of the highest reach; a class below it is shown as outside the range


class _ActionStyle(NamedTuple):
    symbol: str
    style: str
    label: str


_PASSIVE_STYLES = {
    "f": _ActionStyle("f", "white on blue", "fold"),
    "x": _ActionStyle("x", "black on green", "check"),
    "c": _ActionStyle("c", "black on green", "call"),
}
_BET_SYMBOLS = "123456789ABCDEFG"
_BET_COLORS = (222, 215, 208, 202, 196, 160)  # in the 256-color palette, from the smallest bet


def _assign_styles(actions: tuple[str, ...]) -> list[_ActionStyle]:
    bets = sorted(set(actions) - _PASSIVE_STYLES.keys(), key=lambda action: int(action[1:]))
    verb, styles = "bet" if {"f", "c"}.isdisjoint(actions) else "raise to", dict(_PASSIVE_STYLES)
    for index, bet in enumerate(bets):
        color = _BET_COLORS[((index + 1) * len(_BET_COLORS) - 1) // len(bets)]
        styles[bet] = _ActionStyle(_BET_SYMBOLS[index], f"black on color({color})", f"{verb} {bet[1:]}")
    return [styles[action] for action in actions]


def _draw_bar(frequencies: Floats, styles: list[_ActionStyle]) -> Text:
    """Return CELL_WIDTH symbols, apportioned to the actions by largest remainder."""
    quotas = CELL_WIDTH * frequencies / frequencies.sum()
    widths = quotas.astype(int)
    widths[np.argsort(widths - quotas, kind="stable")[: CELL_WIDTH - widths.sum()]] += 1
    parts = zip(styles, widths.tolist(), strict=True)
    return Text.assemble(*((action.symbol * width, action.style) for action, width in parts))


def print_strategy_chart(strategy: HoldemStrategy, path: str) -> None:
    """Print each class's action frequencies, then the whole range's. Hands are weighted by their reach."""
    console, styles = Console(highlight=False, markup=False), _assign_styles(strategy.actions)
    frequencies = strategy.reaches[:, None] * strategy.probabilities
    min_reach = MIN_REACH_FRACTION * strategy.reaches.max(initial=0)
    rows_by_class = defaultdict(list)
    for row in np.flatnonzero(strategy.reaches > min_reach).tolist():
        rows_by_class[get_hand_class(strategy.hands[row])].append(row)
    console.print(f"{PLAYER_NAMES[strategy.player]} to act at {path or '/'}\n", style="bold")
    for row_rank in reversed(RANKS):
        names, bars = [], []
        for column_rank in reversed(RANKS):
            difference = RANKS.index(row_rank) - RANKS.index(column_rank)
            name = f"{row_rank}{column_rank}s" if difference > 0 else f"{column_rank}{row_rank}o"
            name = name if difference else name[:2]
            rows = rows_by_class.get(name)
            names.append(Text(name.ljust(CELL_WIDTH), "bold" if rows else "dim"))
            bars.append(_draw_bar(frequencies[rows].sum(axis=0), styles) if rows else Text(" " * CELL_WIDTH))
        for cells in (names, bars):
            console.print(Text(" ").join(cells), soft_wrap=True)
    console.print()
    totals = frequencies.sum(axis=0, dtype=np.float64)
    for action, fraction in zip(styles, totals / (totals.sum() or 1), strict=True):
        console.print(Text(action.symbol, action.style), f"{action.label:16} {fraction:6.1%}")
