"""The request and answer types of the Python API. `proto/kibitz/v1` defines the same messages for gRPC."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from kibitz.errors import InvalidRequestError
from kibitz.games.public_types import View
from kibitz.levels import Level, Objective, Source

MAX_MESSAGE_BYTES = 1 << 20
MAX_BATCH_SIZE = 256
MAX_LIST_LENGTH = 1024
MAX_BUDGET_MS = 10_000
MAX_EFFORT = 4096
MAX_GAME_ID_LENGTH = 128


@dataclass(frozen=True, slots=True)
class Request:
    """A request for the move of the seat that `view` belongs to."""

    view: View
    _: KW_ONLY
    game_id: str = ""
    level: Level = Level.EXPERT
    budget_ms: int | None = None
    """The time limit. The default is the game's `default_budget_ms`, or MAX_BUDGET_MS if `effort` is set."""
    effort: int | None = None
    """The maximum number of sampled deals or MCTS simulations. With `seed`, the answer is deterministic."""
    seed: int | None = None
    candidate_count: int = 0
    """How many of the best moves to return in `Answer.candidates`."""
    allowed_moves: Sequence[str] = ()
    """If not empty, the answer is one of these moves."""
    review: bool = False
    """Marks a low-priority request: under load, live play gets 75% of the inference time."""
    objective: Objective = Objective.POINTS
    model: str = ""
    """A model version from `list_rules`, as `GAME/NUMBER`. The default is the live model."""

    def __post_init__(self) -> None:
        if isinstance(self.allowed_moves, str):
            raise InvalidRequestError("allowed_moves", "must be a list of moves, not one string")


@dataclass(frozen=True, slots=True)
class Analysis:
    """The evaluation of a board position or of a move, from the perspective of the player to move."""

    win_rate: float
    """The model's estimate, from 0 to 1."""
    score_lead: float
    """In points, including komi."""
    line: tuple[str, ...]
    """The principal variation, starting with the move itself."""
    visits: int
    ownership: tuple[float, ...] = ()
    """Per point, row by row from the top left: from 1 (the player to move) to -1. Empty for a candidate."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """One of the best moves, with its evaluation."""

    move: str
    probability: float
    """The policy's probability of this move, normalized over the allowed moves."""
    value: float | None
    """The seat's expected points after the move. None if no network was available in time."""
    analysis: Analysis | None = None
    """Set for a move that has a value, in a game whose agent produces analyses."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The chosen move, and the source that produced it."""

    move: str
    move_number: int
    source: Source
    model_version: str
    """Empty for a forced move or a heuristic fallback."""
    suggested_delay_ms: int
    """A human-like delay before playing the move."""
    candidates: tuple[Candidate, ...] = ()
    analysis: Analysis | None = None
    """Set when a model chose the move, in a game whose agent produces analyses."""


Result = Answer | InvalidRequestError
AnswerFields = tuple[str, int, Source, str, int]
"""The required fields of an Answer, in order. They cost far less to build than the dataclass."""


@dataclass(frozen=True, slots=True)
class RuleOption:
    """An optional rule, which is disabled unless a view enables it."""

    name: str
    description: str


@dataclass(frozen=True, slots=True)
class GameRules:
    """The models, levels and rule options that are available for one game."""

    game: str
    model_version: str
    default_budget_ms: int
    levels: tuple[Level, ...]
    options: tuple[RuleOption, ...]
    offered_models: tuple[str, ...] = ()
    """The versions other than `model_version` that `Request.model` may name."""


def check_batch_size(request_count: int) -> None:
    """Raise InvalidRequestError if `request_count` exceeds MAX_BATCH_SIZE."""
    if request_count > MAX_BATCH_SIZE:
        reason = f"has {request_count} requests, over the limit of {MAX_BATCH_SIZE}"
        raise InvalidRequestError("requests", reason)
