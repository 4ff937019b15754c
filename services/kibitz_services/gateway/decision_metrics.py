"""Counts and times decisions and invalid requests, by game and level."""

from collections.abc import Sequence
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from kibitz.advisor.job import Job
from kibitz.games.registry import GAMES
from kibitz.levels import Level, Source
from kibitz.v1.advisor_pb2 import DecideRequest
from kibitz.wire.codecs import get_game_name
from kibitz_services.runtime.observability import metrics

# A review has its own value of the `level` label, under the key None, as no SLO applies to it.
_LEVEL_LABELS: dict[int | None, str] = {level: level.name.lower() for level in Level} | {None: "review"}


class _LevelMetrics(NamedTuple):
    decisions_by_source: dict[Source, Counter]
    duration_seconds: Histogram
    late_decisions: Counter
    invalid_requests: Counter


class DecisionMetrics:
    """Creates every series up front, as rate() would miss the first increments of a new one."""

    def __init__(self) -> None:
        self._metrics = {
            (game, level): _LevelMetrics(
                {source: metrics.DECISIONS.labels(game, label, source.name.lower()) for source in Source},
                metrics.DECISION_SECONDS.labels(game, label),
                metrics.LATE_DECISIONS.labels(game, label),
                metrics.INVALID_REQUESTS.labels(game, label),
            )
            for game in GAMES
            for level, label in _LEVEL_LABELS.items()
        }

    def record_answers(self, job: Job, sources: Sequence[Source], received_at: float, now: float) -> None:
        """Count one answer of `job` for each of `sources`, also as late if `now` is after its deadline."""
        level_metrics = self._metrics[job.game.name, None if job.request.review else job.request.level]
        for source in set(sources):
            level_metrics.decisions_by_source[source].inc(sources.count(source))
        for _ in sources:
            level_metrics.duration_seconds.observe(now - received_at)
        if now > job.deadlines.response:
            level_metrics.late_decisions.inc(len(sources))

    def record_invalid_request(self, message: DecideRequest) -> None:
        """Count `message` under its game and level, or as "unknown" if either is invalid."""
        level = None if message.review else message.level or Level.EXPERT
        if level_metrics := self._metrics.get((get_game_name(message, "view"), level)):
            level_metrics.invalid_requests.inc()
        else:
            metrics.INVALID_REQUESTS.labels("unknown", "unknown").inc()
