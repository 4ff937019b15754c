"""Writes decision logs in batches, from a bounded queue that never delays an answer."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from kibitz.advisor.job import JobResult
from kibitz.v1.events_pb2 import DecisionBatch, DecisionEvent
from kibitz.wire.events import append_decision_log
from kibitz_services.runtime.observability import metrics

MAX_QUEUE_SIZE, MAX_BATCH_SIZE, FLUSH_INTERVAL_SECONDS = 20_000, 500, 0.25


class DecisionLog:
    """The event loop calls `record_decision`, and one other thread calls `flush`."""

    def __init__(self, write_events: Callable[[Sequence[DecisionEvent]], int]) -> None:
        """`write_events` returns how many of its events exceed their game's limit on logs."""
        self._write_events = write_events
        self._queue: deque[tuple[str, JobResult, int]] = deque()
        self._pending_batch = DecisionBatch()
        metrics.DECISION_LOG_QUEUE_LENGTH.set_function(
            lambda: len(self._queue) + len(self._pending_batch.events)
        )

    def record_decision(self, tenant: str, result: JobResult) -> None:
        """Queue `result`, or drop it if the queue is full."""
        if len(self._queue) < MAX_QUEUE_SIZE:
            self._queue.append((tenant, result, time.time_ns()))
        else:
            metrics.DECISION_LOGS.labels("dropped").inc()

    def flush(self) -> bool:
        """Write one batch, and return whether another full batch is queued. A failed batch is retried."""
        batch = self._pending_batch
        for _ in range(min(len(self._queue), MAX_BATCH_SIZE - len(batch.events))):
            append_decision_log(batch, *self._queue.popleft())
        if batch.events:
            over_limit_count = self._write_events(batch.events)
            metrics.DECISION_LOGS.labels("written").inc(len(batch.events) - over_limit_count)
            metrics.DECISION_LOGS.labels("over_limit").inc(over_limit_count)
            self._pending_batch = DecisionBatch()
        return len(self._queue) >= MAX_BATCH_SIZE

    def drain(self) -> None:
        """Write every queued decision."""
        while self._queue or self._pending_batch.events:
            self.flush()
