"""The input and output of an agent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.contract import Game, Views
from kibitz.levels import Level, Source
from kibitz.search.evaluator import PolicyOutput
from kibitz.search.inference import InferenceCoroutine


class PositionAnalysis(NamedTuple):
    """The evaluation of a board position, from the current player's perspective."""

    outcome: float
    """The expected outcome, from -1 for a loss to 1 for a win."""
    lead: float
    """The expected score lead, in points."""
    ownership: Floats
    """The expected final owner of each board point, in row-major order from the upper left."""
    move_leads: Floats
    """The lead after each of the first `AgentOutput.moves`; NaN where there is no estimate."""
    principal_variations: Ints
    """For each of the first `AgentOutput.moves`, a row of the moves that follow it, padded with NO_MOVE."""


class AgentOutput(NamedTuple):
    """An agent's ranking of the moves, and its choice."""

    source: Source
    moves: Ints
    """All allowed moves, best first."""
    probabilities: Floats
    values: Floats | None = None
    """Each move's expected points; NaN where there is no estimate."""
    choice_index: int = 0
    """The index in `moves` of the move to play."""
    choice_probability: float = 1.0
    """The probability with which the agent makes that choice."""
    visit_counts: Ints | None = None
    """The number of deals or simulations in which each move was searched."""
    analysis: PositionAnalysis | None = None

    @classmethod
    def create_greedy(cls, source: Source, moves: Ints, values: Floats | None = None) -> AgentOutput:
        """Return an output that chooses `moves[0]` with probability 1."""
        return cls(source, moves, np.eye(1, len(moves), dtype=np.float32)[0], values)


@dataclass(slots=True)
class AgentContext:
    """The parameters of one decision, and the agent's output so far."""

    view: Views
    level: Level = Level.EXPERT
    allowed_moves: Ints | None = None
    """The legal moves from which the agent must choose; None allows all of them."""
    search_deadline: float = math.inf
    """In seconds, on the clock of `time.perf_counter`."""
    effort: int | None = None
    """The number of deals to sample or simulations to run; None searches until `search_deadline`."""
    seed: int | None = None
    value_count: int = 0
    """The number of best moves for which to estimate a value."""
    output: AgentOutput | None = None
    """The best result so far. Another thread may read it at any time, so an agent replaces it atomically."""
    effort_used: int = 0
    """The number of deals or simulations behind `output`."""
    max_request_cost: float = math.inf
    """The inference cost that fits in one step, as the scheduler measures it. An agent may split requests."""
    is_under_load: bool = False
    """Whether other requests compete for the CPU, so that a search should keep its first round short."""

    def get_allowed_moves(self, game: Game) -> Ints:
        return game.get_legal_moves(self.view)[1] if self.allowed_moves is None else self.allowed_moves

    def restrict_to_allowed(self, game: Game, legal_moves: Ints, scores: Floats) -> tuple[Ints, Floats]:
        """Return the allowed moves, each with the summed `scores` of the `legal_moves` that map to it."""
        if self.allowed_moves is None:
            return legal_moves, scores
        allowed_count = len(self.allowed_moves)
        offsets = np.arange(len(legal_moves) + 1) * allowed_count
        indices = game.find_nearest_moves(offsets, np.tile(self.allowed_moves, len(legal_moves)), legal_moves)
        has_match = indices >= 0
        summed_scores = np.bincount(indices[has_match] % allowed_count, scores[has_match], allowed_count)
        return self.allowed_moves, summed_scores.astype(np.float32)


Agent = Callable[[AgentContext], InferenceCoroutine[None]]


class BulkAgent(Protocol):
    """An `Agent` that plays its highest-scored move at `Level.STRONG`, so a batch needs one coroutine."""

    def score_views(self, views: Views, level: Level) -> InferenceCoroutine[PolicyOutput]:
        """Return the scores by which `level` ranks the moves of `Game.get_legal_moves`, before any search."""
