"""Rejects a game whose id the database already has, before it is written to Kafka."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from kibitz.adapters.kafka import KafkaCluster, KafkaSink
from kibitz.errors import ConflictError
from kibitz.v1.events_pb2 import GameEvent

LOOKUP_TIMEOUT_SECONDS = 0.5

Conflicts = Sequence[ConflictError | None]


class ConflictCheck:
    """A circuit breaker around `lookup`, which runs on the thread that calls `run_lookup`.

    After a failure or a timeout, `find_conflicts` reports none, without waiting, until a probe succeeds.
    The collector records the conflicts that were missed.
    """

    def __init__(self, lookup: Callable[[Sequence[GameEvent]], Conflicts]) -> None:
        self._lookup, self._is_available = lookup, True
        self._requests: queue.SimpleQueue[tuple[Sequence[GameEvent], Future[Conflicts]]] = queue.SimpleQueue()

    def find_conflicts(self, events: Sequence[GameEvent]) -> Conflicts:
        """Return a conflict or None for each of `events`, within LOOKUP_TIMEOUT_SECONDS."""
        if self._is_available:
            future = Future[Conflicts]()
            self._requests.put((events, future))
            try:
                return future.result(LOOKUP_TIMEOUT_SECONDS)
            except TimeoutError:
                self._is_available = False
        return [None] * len(events)

    def run_lookup(self) -> None:
        """Serve one request of `find_conflicts`, or probe the database if the breaker is open."""
        try:
            events, future = self._requests.get(timeout=0.1)
        except queue.Empty:
            if self._is_available:
                return
            events, future = [], Future()
        try:
            conflicts = self._lookup(events)
        except Exception:
            self._is_available = False
            future.set_result([None] * len(events))
            raise
        self._is_available = True
        future.set_result(conflicts)


class CheckedKafkaSink(KafkaSink):
    """A `KafkaSink` that writes only the games for which `check` finds no conflict."""

    def __init__(self, kafka: KafkaCluster, check: ConflictCheck) -> None:
        super().__init__(kafka)
        self._conflict_check = check

    def add_games(self, events: Sequence[GameEvent]) -> list[ConflictError | None]:
        conflicts = list(self._conflict_check.find_conflicts(events))
        super().add_games([event for event, error in zip(events, conflicts, strict=True) if error is None])
        return conflicts
