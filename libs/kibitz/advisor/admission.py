"""Validates requests into jobs, and submits batches of them to an engine."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from kibitz.advisor.bulk_admission import BatchEntry
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.deadlines import DEFAULT_DEADLINE_POLICY, DeadlinePolicy
from kibitz.advisor.fair_share import REVIEW_CAPACITY_FRACTION
from kibitz.advisor.job import Job, SingleJob
from kibitz.advisor.messages import MAX_BUDGET_MS, Answer, GameRules, Request, Result, RuleOption
from kibitz.advisor.time_slicing import collect_in_time_slices
from kibitz.advisor.validation import check_common_request_fields
from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.games.contract import Game
from kibitz.games.registry import GAMES, get_loaded_game
from kibitz.levels import Level

JobOrError = SingleJob | InvalidRequestError
AvailableModels = Mapping[str, Sequence[str]]
"""By game: the version of the live model, followed by the other versions that a request may name."""


class Engine(Protocol):
    """Runs the agents of jobs, in this process or in the search service."""

    deadline_policy: DeadlinePolicy

    async def execute_jobs(self, jobs: list[Job]) -> None:
        """Store each agent's output in its job, and return by the latest fallback deadline.

        It does not raise: a job whose inference fails keeps the output that it has, if any.
        """


def list_rules(available_models: AvailableModels) -> list[GameRules]:
    """Return the models, default budget, levels and rule options of each installed game."""
    return [
        GameRules(
            name,
            available_models.get(name, [""])[0],
            game.default_budget_ms,
            tuple(Level),
            tuple(RuleOption(*option) for option in game.rule_options.items()),
            tuple(available_models.get(name, ())[1:]),
        )
        for name, game in GAMES.items()
    ]


def _get_default_budget_ms(game: Game, request: Request) -> float:
    if not request.effort:
        return game.default_budget_ms
    return MAX_BUDGET_MS / REVIEW_CAPACITY_FRACTION if request.review else MAX_BUDGET_MS


def admit_request(
    request: Request,
    received_at: float,
    rpc_deadline: float = math.inf,
    get_available_models: Callable[[], AvailableModels] | None = None,
    policy: DeadlinePolicy = DEFAULT_DEADLINE_POLICY,
) -> JobOrError:
    """Validate `request`, and return its job or its validation error.

    The times are on the clock of `policy`. Without `get_available_models`, `request.model` is not checked.
    """
    if (game_name := getattr(request.view, "game", "")) not in GAMES:
        return InvalidRequestError("view", f"must be a game's view, not {truncate_repr(request.view)}")
    game = get_loaded_game(game_name)
    if request.model and get_available_models:
        versions = get_available_models().get(game_name, ())
        if request.model not in versions:
            reason = f"is {truncate_repr(request.model)}; the available models are: {', '.join(versions)}"
            return InvalidRequestError("model", reason)
    try:
        check_common_request_fields(request)
        budget_seconds = (request.budget_ms or _get_default_budget_ms(game, request)) / 1000
        return SingleJob(game, request, policy.create_deadlines(budget_seconds, received_at, rpc_deadline))
    except InvalidRequestError as error:
        return error


def prepare_batch(
    entries: Sequence[BatchEntry],
    rpc_deadline: float = math.inf,
    policy: DeadlinePolicy = DEFAULT_DEADLINE_POLICY,
) -> list[Job]:
    """Return the jobs among `entries` that need an agent, with the batch margin in their deadlines."""
    jobs: list[Job] = [
        entry
        for entry in dict.fromkeys(entries)
        if isinstance(entry, Job) and entry.agent_context.output is None
    ]
    if len(entries) > 1:
        job_deadlines = policy.apply_batch_margin([job.deadlines for job in jobs], len(entries), rpc_deadline)
        for job, deadlines in zip(jobs, job_deadlines, strict=True):
            job.set_deadlines(deadlines)
    return jobs


async def execute_batch[E: BatchEntry](
    admissions: Iterable[E], engine: Engine, rpc_deadline: float = math.inf, tenant: str = ""
) -> list[E]:
    """Run the jobs of `admissions` on `engine`, and return all its entries in order.

    A lazy `admissions` is evaluated in the time slices of `tenant`.
    """
    entries = await collect_in_time_slices(tenant, admissions)
    if jobs := prepare_batch(entries, rpc_deadline, engine.deadline_policy):
        for job in jobs:
            job.tenant = tenant
        await engine.execute_jobs(jobs)
    return entries


def iterate_results[R](
    entries: Iterable[BatchEntry],
    build_single_result: Callable[[JobOrError], R],
    build_bulk_results: Callable[[BulkJob], Iterator[R]],
) -> Iterator[R]:
    """Yield the result of each of `entries`. `build_bulk_results` is called once for each bulk job."""
    bulk_results: dict[BulkJob, Iterator[R]] = {}
    for entry in entries:
        if isinstance(entry, BulkJob):
            yield next(bulk_results.get(entry) or bulk_results.setdefault(entry, build_bulk_results(entry)))
        else:
            yield build_single_result(entry)


def build_result(entry: JobOrError) -> Result:
    """Return the answer of a job, or a validation error unchanged."""
    return entry.build_answer() if isinstance(entry, SingleJob) else entry


def _build_bulk_answers(job: BulkJob) -> Iterator[Result]:
    return itertools.starmap(Answer, job.build_answer_fields(job.get_result()))


def build_results(entries: Iterable[BatchEntry]) -> list[Result]:
    """Return the answer or the validation error of each of `entries`."""
    return list(iterate_results(entries, build_result, _build_bulk_answers))
