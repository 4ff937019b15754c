"""The in-process advisors."""

import os
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from kibitz.adapters.onnx_runtime import load_model
from kibitz.advisor import admission
from kibitz.advisor.bulk_admission import BatchEntry, BulkFields, admit_batch, read_bulk_fields
from kibitz.advisor.deadlines import NO_DEADLINES
from kibitz.advisor.direct_decision import decide_directly
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.messages import Answer, GameRules, Request, Result, check_batch_size
from kibitz.advisor.routing import ModelRouter, ModelRoutes, warm_up_game
from kibitz.advisor.scheduler import Scheduler
from kibitz.agents.registry import create_agent
from kibitz.errors import InvalidRequestError, ModelError, truncate_repr
from kibitz.games.registry import GAMES, PLUGINS
from kibitz.models.card_model import Model
from kibitz.records.messages import Finding, ReviewRequest
from kibitz.records.review import plan_review
from kibitz.settings import PlaySettings

Models = Mapping[str, Model | str | os.PathLike[str]]


def _create_router(models: Models, settings: PlaySettings, games: Collection[str]) -> ModelRouter:
    if unknown_games := {*models, *games} - GAMES.keys():
        raise ModelError(
            f"{truncate_repr(min(unknown_games))} is not a game; the games are {', '.join(GAMES)}"
        )
    router = ModelRouter()
    for name in games:
        game, model = GAMES[name], models.get(name)
        if not isinstance(model, Model):
            model = load_model(game, None if model is None else Path(model))
        router.routes[name] = ModelRoutes(VersionedAgent(create_agent(name, model, settings), model.name))
        warm_up_game(game, router.routes[name].live)
    return router


def _get_single_answer(results: list[Result]) -> Answer:
    if isinstance(results[0], InvalidRequestError):
        raise results[0]
    return results[0]


class _BaseAdvisor:
    def __init__(self, models: Models | None, settings: PlaySettings | None, games: Collection[str]) -> None:
        self._router = _create_router(models or {}, settings or PlaySettings(), games)

    def _admit_request(self, request: Request, received_at: float) -> admission.JobOrError:
        game_name = getattr(request.view, "game", "")
        if game_name in GAMES and game_name not in self._router.routes:
            return InvalidRequestError("view", f"is of {game_name}, which is not among this advisor's games")
        return admission.admit_request(
            request, received_at, get_available_models=self._router.get_available_models
        )

    def _read_bulk_fields(self, request: Request) -> BulkFields | None:
        return read_bulk_fields(request) if getattr(request.view, "game", "") in self._router.routes else None

    def _admit_batch(self, requests: Sequence[Request]) -> Iterator[BatchEntry]:
        """Check the batch size now, and validate the requests as they are iterated. Budgets start now."""
        check_batch_size(len(requests))
        received_at = time.perf_counter()
        return admit_batch(
            requests, self._read_bulk_fields, lambda request: self._admit_request(request, received_at)
        )

    def _list_rules(self) -> list[GameRules]:
        return admission.list_rules(self._router.get_available_models())


class Advisor(_BaseAdvisor):
    """Runs inference and search on the calling thread. It is thread-safe.

    `models` maps game names to model directories; other games use their bundled models. The first advisor
    on a machine compiles the kernels of its `games`, which takes about 20 seconds for each.
    """

    def __init__(
        self,
        models: Models | None = None,
        settings: PlaySettings | None = None,
        *,
        games: Collection[str] = GAMES,
    ) -> None:
        super().__init__(models, settings, games)
        self._scheduler = Scheduler()

    def decide(self, request: Request) -> Answer:
        """Return the Answer to `request`, or raise InvalidRequestError."""
        routes = self._router.routes.get(game_name := getattr(request.view, "game", ""))
        answer = decide_directly(PLUGINS[game_name], routes, request) if routes else None
        return answer or _get_single_answer(self.batch_decide((request,)))

    def batch_decide(self, requests: Sequence[Request]) -> list[Result]:
        """Return an Answer or an InvalidRequestError for each of `requests`, in order."""
        items = list(self._admit_batch(requests))
        jobs = admission.prepare_batch(items)
        self._router.start_jobs(jobs)
        self._scheduler.run_to_completion(jobs)
        return admission.build_results(items)

    def ponder(self, request: Request, seconds: float) -> Iterator[Answer]:
        """Yield an updated Answer from one search every `seconds`. The request's budget is ignored."""
        job = self._admit_request(request, time.perf_counter())
        if isinstance(job, InvalidRequestError):
            raise job
        job.set_deadlines(NO_DEADLINES)
        self._router.start_jobs(jobs := admission.prepare_batch([job]))
        while True:
            yield_at = time.perf_counter() + seconds
            while jobs and (time.perf_counter() < yield_at or job.output is None):
                jobs = self._scheduler.run_step(jobs)
            yield job.build_answer()
            if not jobs:
                return

    def review_game(self, request: ReviewRequest) -> Iterator[Finding]:
        """Yield a Finding for each decision, as it is computed."""
        for batch in plan_review(request):
            value_requests = batch.build_value_requests(self.batch_decide(batch.initial_requests))
            yield from batch.build_findings(self.batch_decide(value_requests))

    def list_rules(self) -> list[GameRules]:
        """Return each game's levels, rule options and available models."""
        return self._list_rules()

    def close(self) -> None:
        """Do nothing. It makes `Advisor` interchangeable with `Client`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAdvisor(_BaseAdvisor):
    """The asyncio form of `Advisor`. It runs on its own thread, and batches inference of concurrent calls."""

    def __init__(
        self,
        models: Models | None = None,
        settings: PlaySettings | None = None,
        *,
        games: Collection[str] = GAMES,
    ) -> None:
        super().__init__(models, settings, games)
        self._engine = LocalEngine(self._router)

    async def decide(self, request: Request) -> Answer:
        return _get_single_answer(await self.batch_decide((request,)))

    async def batch_decide(self, requests: Sequence[Request]) -> list[Result]:
        return admission.build_results(
            await admission.execute_batch(self._admit_batch(requests), self._engine)
        )

    async def review_game(self, request: ReviewRequest) -> AsyncIterator[Finding]:
        for batch in plan_review(request):
            value_requests = batch.build_value_requests(await self.batch_decide(batch.initial_requests))
            for finding in batch.build_findings(await self.batch_decide(value_requests)):
                yield finding

    async def list_rules(self) -> list[GameRules]:
        """Return each game's levels, rule options and available models."""
        return self._list_rules()

    async def close(self) -> None:
        self._engine.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
