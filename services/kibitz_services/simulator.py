"""A load generator that plays whole games through the public API and records them, like a game platform."""

import asyncio
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kibitz import Actor, Answer, AsyncClient, GameRecord, Level, RemoteError, Request
from kibitz.games.contract import Table
from kibitz.games.registry import BUILT_IN_GAMES, PLUGINS
from kibitz_services.games.frontend import FRONTENDS
from kibitz_services.games.tables import TableOptionValues

MAX_PENDING_RECORDS = 2000  # tables wait while this many finished games are unacknowledged
MIN_RETRY_INTERVAL_SECONDS, MAX_RETRY_INTERVAL_SECONDS = 0.5, 10
_RETRYABLE_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "RESOURCE_EXHAUSTED")


@dataclass(frozen=True, kw_only=True)
class SimulationConfig:
    table_count: int
    game_name: str = BUILT_IN_GAMES[0]
    table_options: TableOptionValues = field(default_factory=dict)
    max_games: float = math.inf
    duration_seconds: float = math.inf
    """No new game starts after this time."""
    level: Level = Level.STRONG
    budget_ms: int | None = None
    effort: int | None = None
    batch_size: int = 1
    """Tables per BatchDecide call; 1 uses Decide."""
    exploration_rate: float = 0
    """The probability of playing a random legal move instead of the server's."""
    move_delay_seconds: float = 0
    seed: int | None = None
    retry_timeout_seconds: float = 60


@dataclass
class SimulationStats:
    recorded_game_count: int = 0
    source_counts: Counter[str] = field(default_factory=Counter)
    """Decisions, by the lowercase name of `Answer.source`, such as "network" or "search"."""
    model_counts: Counter[str] = field(default_factory=Counter)
    """Decisions, by model version."""
    decide_error_counts: Counter[str] = field(default_factory=Counter)
    """Failed decisions, by gRPC status name."""
    record_retry_count: int = 0
    latency_histogram: Counter[int] = field(default_factory=Counter)
    """Successful calls, by latency in units of 0.1 ms."""

    def compute_latency_percentile_ms(self, quantile: float) -> float:
        """`quantile` is from 0 to 1."""
        rank, cumulative_count = quantile * self.latency_histogram.total(), 0
        for bucket, count in sorted(self.latency_histogram.items()):
            cumulative_count += count
            if cumulative_count >= rank:
                return bucket / 10
        return 0.0

    def build_summary(self, elapsed_seconds: float) -> dict[str, Any]:
        """Return the JSON output of `kibitz simulate`."""
        return {
            "seconds": round(elapsed_seconds, 1),
            "games_recorded": self.recorded_game_count,
            "decisions": self.source_counts.total(),
            "decisions_per_second": round(self.source_counts.total() / elapsed_seconds),
            "call_ms": {
                "p50": self.compute_latency_percentile_ms(0.5),
                "p99": self.compute_latency_percentile_ms(0.99),
                "max": self.compute_latency_percentile_ms(1),
            },
            "sources": dict(self.source_counts),
            "models": dict(self.model_counts),
            "failed_decides": dict(self.decide_error_counts),
            "retried_records": self.record_retry_count,
        }


class Simulation:
    """The tables validate every move, so an illegal answer ends the run with IllegalMoveError."""

    def __init__(
        self,
        client: AsyncClient,
        config: SimulationConfig,
        on_recorded: Callable[[str], object] = lambda _: None,
    ) -> None:
        """`on_recorded` receives the id of each game that the server acknowledges."""
        self._client, self._config, self._on_recorded = client, config, on_recorded
        adapter_type = FRONTENDS[config.game_name].simulation_type
        self._adapter = adapter_type(PLUGINS[config.game_name], config.table_options)
        self.stats = SimulationStats()
        self._rng, self._game_indices = random.Random(config.seed), itertools.count()
        self._game_id_prefix = f"simulated-{random.SystemRandom().getrandbits(48):012x}"
        self._stop_time = time.monotonic() + config.duration_seconds
        self._pending_record_semaphore = asyncio.Semaphore(MAX_PENDING_RECORDS)

    def stop(self) -> None:
        """Start no more games. Those in progress are finished and recorded."""
        self._stop_time = 0

    async def run(self) -> None:
        table_count, batch_size = self._config.table_count, self._config.batch_size
        try:
            async with asyncio.TaskGroup() as task_group:
                for start_index in range(0, table_count, batch_size):
                    task_group.create_task(
                        self._run_table_batch(min(batch_size, table_count - start_index), task_group)
                    )
        except ExceptionGroup as error_group:
            raise error_group.exceptions[0] from None

    def _allocate_game_id(self) -> str | None:
        """Return the id of the next game, or None if no more may start."""
        index = next(self._game_indices)
        can_start = index < self._config.max_games and time.monotonic() < self._stop_time
        return f"{self._game_id_prefix}-{index}" if can_start else None

    async def _run_table_batch(self, table_count: int, task_group: asyncio.TaskGroup) -> None:
        """Keep `table_count` games running, with one call for each round of moves."""
        config, rng, tables = self._config, self._rng, dict[str, Table]()
        await asyncio.sleep(rng.random() * config.move_delay_seconds)
        while True:
            while len(tables) < table_count and (game_id := self._allocate_game_id()):
                tables[game_id] = self._adapter.create_table(rng.getrandbits(63), rng)
            if not tables:
                return
            answers = await self._decide_with_retry(
                list(itertools.starmap(self._build_request, tables.items()))
            )
            for (game_id, table), answer in zip(list(tables.items()), answers, strict=True):
                is_exploring = rng.random() < config.exploration_rate
                table.play(rng.choice(table.legal_moves()) if is_exploring else answer.move)
                if table.finished:
                    del tables[game_id]
                    await self._pending_record_semaphore.acquire()
                    record = GameRecord(game_id, table.record(), actors=[Actor.BOT] * table.move_count)
                    task_group.create_task(self._record_with_retry(record))
            if config.move_delay_seconds:
                await asyncio.sleep(config.move_delay_seconds)

    def _build_request(self, game_id: str, table: Table) -> Request:
        return Request(
            table.view(),
            game_id=game_id,
            level=self._config.level,
            budget_ms=self._config.budget_ms,
            effort=self._config.effort,
            allowed_moves=self._adapter.get_allowed_moves(table),
        )

    async def _wait_before_retry(self, error: RemoteError, first_attempt_time: float) -> None:
        """Raise `error` if it is permanent, the retry timeout has passed, or the server was never reached."""
        is_unreachable = not self.stats.source_counts and error.code != "RESOURCE_EXHAUSTED"
        elapsed_seconds = time.monotonic() - first_attempt_time
        has_timed_out = elapsed_seconds > self._config.retry_timeout_seconds
        if error.code not in _RETRYABLE_CODES or is_unreachable or has_timed_out:
            raise error
        # Exponential backoff with jitter, as the calls that an outage fails together would return together.
        interval_seconds = min(
            max(elapsed_seconds / 2, MIN_RETRY_INTERVAL_SECONDS), MAX_RETRY_INTERVAL_SECONDS
        )
        await asyncio.sleep(random.uniform(0.5, 1) * interval_seconds)

    async def _decide_with_retry(self, requests: list[Request]) -> list[Answer]:
        client, stats, first_attempt_time = self._client, self.stats, time.monotonic()
        while True:
            start_time = time.monotonic()
            try:
                results = (
                    await client.batch_decide(requests)
                    if self._config.batch_size > 1
                    else [await client.decide(*requests)]
                )
                break
            except RemoteError as error:
                stats.decide_error_counts[error.code] += len(requests)
                await self._wait_before_retry(error, first_attempt_time)
        stats.latency_histogram[math.ceil((time.monotonic() - start_time) * 10_000)] += 1
        answers = []
        for result in results:
            if not isinstance(result, Answer):
                raise result
            answers.append(result)
            stats.source_counts[result.source.name.lower()] += 1
            if result.model_version:
                stats.model_counts[result.model_version] += 1
        return answers

    async def _record_with_retry(self, record: GameRecord) -> None:
        first_attempt_time = time.monotonic()
        while True:
            try:
                await self._client.record_game(record)
                break
            except RemoteError as error:
                self.stats.record_retry_count += 1
                await self._wait_before_retry(error, first_attempt_time)
        self.stats.recorded_game_count += 1
        self._on_recorded(record.game_id)
        self._pending_record_semaphore.release()
