"""Group commit for recorded games: those that arrive during one write share the next."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kibitz.advisor.batching import BatchQueue, resolve_futures_threadsafe, wait_for_future
from kibitz.errors import ConflictError, KibitzError, RemoteError, UnavailableError
from kibitz.v1.events_pb2 import GameEvent
from kibitz_services.runtime.rpc.context import make_internal_error

MAX_QUEUE_SIZE, MAX_BATCH_SIZE = 4096, 500
WRITE_TIMEOUT_SECONDS, BATCH_WINDOW_SECONDS, POLL_TIMEOUT_SECONDS = 10, 0.05, 0.1


class _PendingWrite(NamedTuple):
    event: GameEvent
    future: asyncio.Future[KibitzError | None]


def _make_write_error(cause: Exception) -> RemoteError:
    if isinstance(cause, UnavailableError):
        return RemoteError("UNAVAILABLE", f"{cause}; retry the request")
    return make_internal_error()


class BatchWriter:
    """The event loop calls `write_game`, and one other thread calls `write_batch` in a loop."""

    def __init__(self, write_events: Callable[[Sequence[GameEvent]], Sequence[ConflictError | None]]) -> None:
        self._write_events, self._queue = write_events, BatchQueue[_PendingWrite]()

    async def write_game(self, event: GameEvent) -> None:
        """Return once `event` is durable. Raises ConflictError, or an error with the code UNAVAILABLE."""
        if self._queue.get_size() >= MAX_QUEUE_SIZE:
            raise UnavailableError(f"the write queue is full ({MAX_QUEUE_SIZE} games); retry with backoff")
        write = _PendingWrite(event, asyncio.get_running_loop().create_future())
        self._queue.put(write)
        reason = f"the game was not written within {WRITE_TIMEOUT_SECONDS} s; retry the request"
        if error := await wait_for_future(write.future, WRITE_TIMEOUT_SECONDS, UnavailableError(reason)):
            raise error

    def write_batch(self) -> bool:
        """Write the queued games, and return whether to call again without waiting for the batch window.

        It returns False after a partial batch of several games, as fewer and larger writes are cheaper.
        """
        writes = self._queue.take_batch(POLL_TIMEOUT_SECONDS, MAX_BATCH_SIZE)
        if not writes:
            return True
        futures = [write.future for write in writes]
        try:
            resolve_futures_threadsafe(futures, self._write_events([write.event for write in writes]))
        except Exception as error:
            resolve_futures_threadsafe(futures, [_make_write_error(error) for _ in writes])
            raise
        return len(writes) in (1, MAX_BATCH_SIZE)
