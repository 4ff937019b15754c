"""Adds metrics and spans to the local engine and to inference runtimes."""

import functools
import time
from dataclasses import dataclass

import numpy as np
from prometheus_client import Counter, Histogram

from kibitz.advisor.deadlines import DEFAULT_DEADLINE_POLICY, DeadlinePolicy
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import Job
from kibitz.advisor.routing import ModelRouter
from kibitz.advisor.scheduler import Scheduler
from kibitz.arrays import Floats
from kibitz.models.card_model import Runtime
from kibitz_services.runtime.observability import metrics, tracing

_SCHEDULER_WAIT_SECONDS = metrics.QUEUE_WAIT_SECONDS.labels("thinking")


@functools.cache
def _get_inference_metrics(game_name: str, network: str) -> tuple[Histogram, Counter]:
    labels = game_name, network
    return metrics.INFERENCE_BATCH_SIZE.labels(*labels), metrics.INFERENCE_SECONDS.labels(*labels)


@dataclass(frozen=True)
class InstrumentedRuntime:
    """A `Runtime` that records the batch size, duration and span of each inference call."""

    game_name: str
    runtime: Runtime

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        row_count, started_at = len(next(iter(inputs.values()))), time.perf_counter()
        if tracing.tracer:
            attributes: dict[str, str | int] = {"kibitz.game": self.game_name, "kibitz.rows": row_count}
            with tracing.trace_step(f"network {network}", attributes):
                outputs = self.runtime.run(network, inputs)
        else:
            outputs = self.runtime.run(network, inputs)
        batch_sizes, total_seconds = _get_inference_metrics(self.game_name, network)
        batch_sizes.observe(row_count)
        total_seconds.inc(time.perf_counter() - started_at)
        return outputs


class InstrumentedEngine(LocalEngine):
    """A `LocalEngine` that records the queue delay, search effort and span of each call."""

    def __init__(
        self,
        router: ModelRouter,
        deadline_policy: DeadlinePolicy = DEFAULT_DEADLINE_POLICY,
        scheduler_type: type[Scheduler] = Scheduler,
    ) -> None:
        super().__init__(router, tracing.use_job_spans, deadline_policy, scheduler_type)

    async def execute_jobs(self, jobs: list[Job]) -> None:
        queued_at = self._clock()
        with tracing.trace_jobs("think", jobs):
            await super().execute_jobs(jobs)
        _SCHEDULER_WAIT_SECONDS.observe((jobs[-1].first_inference_at or self._clock()) - queued_at)
        for job in jobs:
            if job.agent_context.effort_used:
                metrics.SEARCH_EFFORT.labels(job.game.name).observe(job.agent_context.effort_used)
