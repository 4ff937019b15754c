"""A job for many requests, which are scored, ranked and answered as arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from kibitz.advisor.job import Job, JobResult, SingleJob, VersionedAgent
from kibitz.advisor.messages import AnswerFields
from kibitz.advisor.move_delay import sample_move_delay_ms
from kibitz.agents.split_requests import split_large_requests
from kibitz.agents.types import AgentContext, AgentOutput, BulkAgent
from kibitz.arrays import Floats, Ints, gather_ragged_rows, sort_rows_by_score
from kibitz.games.contract import Views
from kibitz.levels import Objective, Source
from kibitz.search.evaluator import HeuristicEvaluator
from kibitz.search.inference import InferenceCoroutine

INITIAL_MAX_REQUEST_COST = 32  # a job learns the scheduler's limit for its model only from its first step


class BulkRows(NamedTuple):
    """The fields in which the requests of a bulk job differ. Each has one entry per request."""

    items: Sequence[Any]
    """The requests as they were received."""
    game_ids: Sequence[str]
    seeds: Sequence[int | None]
    views: Views
    phases: Sequence[str]
    move_numbers: Sequence[int]


class ScoredRows(NamedTuple):
    """One model's scores for the legal moves of some rows of a bulk job."""

    model_version: str
    row_indices: Ints
    moves: Ints
    scores: Floats


class BulkResult(NamedTuple):
    """An immutable snapshot of a bulk job's decisions. `moves` is ragged, with the best move first."""

    moves: Ints
    probabilities: Floats
    sources: list[Source]
    model_versions: list[str]


class BulkJob(Job):
    """Decides the `rows` of one game, all with the options and the deadlines of `template`."""

    def __init__(self, template: SingleJob, rows: BulkRows) -> None:
        game, request, views = template.game, template.request, rows.views
        if request.objective == Objective.WINS:
            views = game.apply_win_objective(views)
        super().__init__(game, request, template.deadlines, AgentContext(views, request.level))
        self.rows, self.traceparent = rows, template.traceparent
        self._offsets, self._moves = game.get_legal_moves(views)
        self._is_unforced = np.diff(self._offsets) > 1
        self.unforced_indices = np.flatnonzero(self._is_unforced)
        self.scored_rows: list[ScoredRows] = []
        """The agents' output so far. Another thread may read it at any time."""

    def start(self, assignments: Sequence[tuple[VersionedAgent, Ints]]) -> None:
        """Run each agent on its row indices, in order, up to the first inference request."""
        self._start_coroutine(split_large_requests(self._score_rows(assignments), self.agent_context))

    def _score_rows(self, assignments: Sequence[tuple[VersionedAgent, Ints]]) -> InferenceCoroutine[None]:
        context = self.agent_context
        for (agent, model_version), row_indices in assignments:
            if len(row_indices):
                self.model_version, context.max_request_cost = model_version, INITIAL_MAX_REQUEST_COST
            while len(row_indices):  # each chunk is stored at once, as the deadline may stop the next
                row_count = int(max(min(context.max_request_cost, len(row_indices)), 1))
                chunk, row_indices = row_indices[:row_count], row_indices[row_count:]
                output = yield from cast(BulkAgent, agent).score_views(
                    Views(context.view[chunk]), context.level
                )
                self.scored_rows.append(ScoredRows(model_version, chunk, output.moves, output.scores))

    def matches_legal_moves(self, scored_rows: ScoredRows) -> bool:
        """Return whether `scored_rows`, from another process, has one score for each of its legal moves."""
        _, row_indices, moves, scores = scored_rows
        return (
            len(scores) == len(moves)
            and bool(((row_indices >= 0) & (row_indices < len(self._is_unforced))).all())
            and np.array_equal(moves, self._moves[gather_ragged_rows(self._offsets, row_indices)[1]])
        )

    def get_result(self) -> BulkResult:
        """Rank each row by the scores so far, or by the heuristic if it has none."""
        offsets, row_count = self._offsets, len(self._is_unforced)
        scores, needs_heuristic = np.ones(len(self._moves), np.float32), self._is_unforced.copy()
        sources, model_versions = [Source.FORCED] * row_count, [""] * row_count
        for model_version, row_indices, _, model_scores in self.scored_rows[:]:
            scores[gather_ragged_rows(offsets, row_indices)[1]] = model_scores
            needs_heuristic[row_indices] = False
            for index in row_indices.tolist():
                sources[index], model_versions[index] = Source.NETWORK, model_version
        if len(row_indices := np.flatnonzero(needs_heuristic)):
            output = HeuristicEvaluator(self.game).score_moves(Views(self.agent_context.view[row_indices]))
            scores[gather_ragged_rows(offsets, row_indices)[1]] = output.scores
            for index in row_indices.tolist():
                sources[index] = Source.RULES
        return BulkResult(*sort_rows_by_score(offsets, self._moves, scores), sources, model_versions)

    def build_answer_fields(self, result: BulkResult) -> Iterator[AnswerFields]:
        """Return the answer of each row of `result`."""
        move_numbers = self.rows.move_numbers
        return zip(
            map(self.game.format_move, result.moves[self._offsets[:-1]].tolist()),
            move_numbers,
            result.sources,
            result.model_versions,
            map(sample_move_delay_ms, move_numbers, self.rows.seeds, strict=True),
            strict=True,
        )

    def get_row_result(self, result: BulkResult, index: int) -> JobResult:
        """Return the row `index` of `result`, as a `SingleJob` would."""
        rows, source = self.rows, result.sources[index]
        move_slice = slice(self._offsets.item(index), self._offsets.item(index + 1))
        output = (
            AgentOutput.create_greedy(source, result.moves[move_slice])
            if source == Source.RULES
            else AgentOutput(source, result.moves[move_slice], result.probabilities[move_slice])
        )
        return JobResult(
            self.game,
            rows.game_ids[index],
            self.request.level,
            rows.phases[index],
            rows.move_numbers[index],
            output,
            result.model_versions[index],
        )
