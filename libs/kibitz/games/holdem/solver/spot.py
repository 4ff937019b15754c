"""The solver's public types: a spot, and what the solver reports about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kibitz.arrays import Floats

OOP, IP = range(2)
PLAYER_NAMES = ("OOP", "IP")
DEFAULT_EXPLOITABILITY_PERCENT = 0.5
DEFAULT_MAX_ITERATIONS = 10_000
MAX_ITERATIONS = 1_000_000  # keeps the strategy sums, which grow as iterations ** 5, within float32


class Rake(NamedTuple):
    """The part of every final pot that nobody wins. An uncalled bet is not part of the pot."""

    percent: float = 0
    cap: float | None = None
    """The maximum, in chips."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HoldemSpot:
    """The start of the turn or the river, with two players. OOP (out of position) acts before IP."""

    board: str
    oop_range: str | ArrayLike
    """Text such as `66+,AJs:0.5`, or a weight for each of the 1,326 hands of `HoldemSolver.ALL_HANDS`."""
    ip_range: str | ArrayLike
    pot: int
    stack: int
    """Each player's chips behind."""
    bets: str
    """Sizes such as `50%,100%,a`: a percentage of the pot after calling, or all-in."""
    raises: str
    tree: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Actions by node path, such as `{"/x": ["x", "b130"]}`. Other nodes follow `bets` and `raises`."""
    rake: Rake = field(default_factory=Rake)


class HoldemSolution(NamedTuple):
    """Describes the average strategies. A value is a share of the starting pot, net of bets and rake."""

    oop_value: float
    ip_value: float
    exploitability_percent: float
    """The mean gain of the two best responses, as a percentage of the starting pot."""
    iterations: int
    cpu_seconds: float
    """The total for setup, iterations and evaluations. It excludes parsing the spot and loading kernels."""


class HoldemStrategy(NamedTuple):
    """The average strategy at one decision node."""

    player: int
    """0 for OOP, 1 for IP."""
    actions: tuple[str, ...]
    hands: list[str]
    """The player's range, without the hands that the board blocks."""
    reaches: Floats
    """[hand]: the weight in the range, scaled to at most 1, times the probability of the player's actions."""
    probabilities: Floats
    """[hand, action]"""
