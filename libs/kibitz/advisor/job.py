"""The unit of work of the scheduler, and the state of one request from validation to its answer."""

import math
from typing import Any, NamedTuple

from kibitz.advisor.analysis import build_move_analysis, build_position_analysis
from kibitz.advisor.deadlines import Deadlines
from kibitz.advisor.messages import Answer, Candidate, Request
from kibitz.advisor.move_delay import sample_move_delay_ms
from kibitz.advisor.validation import parse_allowed_moves
from kibitz.agents.policy import run_heuristic
from kibitz.agents.types import Agent, AgentContext, AgentOutput
from kibitz.games.contract import Game
from kibitz.levels import Level, Objective, Source
from kibitz.search.inference import InferenceCoroutine, InferenceRequest

_MODEL_SOURCES = (Source.SEARCH, Source.NETWORK)


class VersionedAgent(NamedTuple):
    """An agent, and the version of the model that it runs."""

    agent: Agent
    model_version: str


class JobResult(NamedTuple):
    """An immutable snapshot of a job's decision, for its answer and for the decision log."""

    game: Game
    game_id: str
    level: Level
    phase: str
    move_number: int
    output: AgentOutput
    model_version: str
    """Empty for a forced move or a heuristic fallback."""


class Job:
    """A running agent, with the state that the scheduler and the engines need."""

    def __init__(self, game: Game, request: Request, deadlines: Deadlines, context: AgentContext) -> None:
        self.game, self.request, self.deadlines, self.agent_context = game, request, deadlines, context
        self.pending_inference: InferenceRequest | None = None
        """The request that the agent is waiting for. None before it starts and after it stops."""
        self.is_aborted = False
        """Set from any thread, to make the scheduler drop the job."""
        self.first_inference_at = 0.0
        self.model_version = self.tenant = self.traceparent = ""
        self._is_review_incomplete = False

    def set_deadlines(self, deadlines: Deadlines) -> None:
        """Replace the deadlines of the job and of its agent."""
        self.deadlines, self.agent_context.search_deadline = deadlines, deadlines.search

    def _start_coroutine(self, coroutine: InferenceCoroutine[None]) -> None:
        self._coroutine = coroutine
        self.resume(None)

    def resume(self, inference_result: Any) -> None:
        """Pass the result of `pending_inference` to the agent, and run it up to its next request."""
        try:
            self.pending_inference = self._coroutine.send(inference_result)
        except StopIteration:
            self.pending_inference, self._is_review_incomplete = None, False


class SingleJob(Job):
    """The job of one validated request. `build_answer` returns the best answer so far."""

    def __init__(self, game: Game, request: Request, deadlines: Deadlines) -> None:
        """Raise InvalidRequestError for an invalid view. Call `check_common_request_fields` first."""
        self._parsed_view = game.parse_view(request.view)
        view = self._parsed_view.view
        if request.objective == Objective.WINS:
            view = game.apply_win_objective(view)
        allowed_moves = (
            parse_allowed_moves(game, view, request.allowed_moves) if request.allowed_moves else None
        )
        context = AgentContext(
            view,
            request.level,
            allowed_moves,
            deadlines.search,
            request.effort,
            request.seed,
            request.candidate_count,
        )
        super().__init__(game, request, deadlines, context)
        self.message: Any = None
        """`request` as the DecideRequest that arrived, if any, which a gateway forwards as it is."""
        self.moves = context.get_allowed_moves(game)
        # A review of a single move still needs the agent, for that move's value.
        if len(self.moves) == 1 and not (request.review and request.candidate_count):
            context.output = AgentOutput.create_greedy(Source.FORCED, self.moves)

    def start(self, agent: VersionedAgent) -> None:
        """Run `agent` up to its first inference request."""
        self.model_version = agent.model_version
        self._is_review_incomplete = self.request.review and self.request.effort is not None
        self._start_coroutine(agent.agent(self.agent_context))

    @property
    def output(self) -> AgentOutput | None:
        """The agent's output so far. An incomplete review has none, as its move values are too noisy."""
        return None if self._is_review_incomplete else self.agent_context.output

    def get_result(self) -> JobResult:
        """Return the agent's output so far, or the heuristic's if there is none."""
        output, request = self.output or run_heuristic(self.game, self.agent_context), self.request
        model_version = self.model_version if output.source in _MODEL_SOURCES else ""
        _, phase, move_number = self._parsed_view
        return JobResult(self.game, request.game_id, request.level, phase, move_number, output, model_version)

    def build_answer(self, result: JobResult | None = None) -> Answer:
        """Convert `result`, by default that of `get_result`, to the public answer."""
        result, request = result or self.get_result(), self.request
        output = result.output
        return Answer(
            self.game.format_move(output.moves.item(output.choice_index)),
            result.move_number,
            output.source,
            result.model_version,
            sample_move_delay_ms(result.move_number, request.seed),
            _build_candidates(self.game, output, request.candidate_count) if request.candidate_count else (),
            build_position_analysis(self.game, output),
        )


def _build_candidates(game: Game, output: AgentOutput, count: int) -> tuple[Candidate, ...]:
    moves, probabilities = output.moves[:count].tolist(), output.probabilities[:count].tolist()
    values = [math.nan] * len(moves) if output.values is None else output.values[:count].tolist()
    return tuple(
        Candidate(
            game.format_move(move),
            probability,
            None if math.isnan(value) else value,
            build_move_analysis(game, output, index),
        )
        for index, (move, probability, value) in enumerate(zip(moves, probabilities, values, strict=True))
    )
