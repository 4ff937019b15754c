"""The parts that batching queues share: each caller awaits a future, and a consumer resolves many at once."""

import asyncio
import contextlib
import enum
import math
import queue
from collections.abc import Iterable
from typing import Any, Protocol


class Submission(Protocol):
    """A queued item, with the future that its caller awaits."""

    @property
    def future(self) -> asyncio.Future[Any]: ...


def resolve_futures[R](futures: Iterable[asyncio.Future[R]], results: Iterable[R]) -> None:
    """Set each future to its result, unless it has timed out or been cancelled. `results` may be infinite."""
    for future, result in zip(futures, results, strict=False):
        if not future.done():
            future.set_result(result)


def resolve_futures_threadsafe[R](futures: list[asyncio.Future[R]], results: Iterable[R]) -> None:
    """Call `resolve_futures` from another thread, with one wake-up of the futures' event loop."""
    with contextlib.suppress(RuntimeError):  # the loop has closed, so no caller is waiting
        futures[0].get_loop().call_soon_threadsafe(resolve_futures, futures, results)


async def wait_for_future[R](future: asyncio.Future[R], timeout_seconds: float, timeout_result: R) -> R:
    """Return the result of `future`, which is set to `timeout_result` after `timeout_seconds`."""
    timer = future.get_loop().call_later(timeout_seconds, resolve_futures, (future,), (timeout_result,))
    try:
        return await future
    finally:
        timer.cancel()


class _Signal(enum.Enum):
    WAKE = enum.auto()
    CLOSE = enum.auto()


class BatchQueue[T: Submission]:
    """Passes submissions from an event loop to one consumer thread, which takes them in batches."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[T | _Signal] = queue.SimpleQueue()
        self.is_closed = False
        """True once the consumer has taken everything that was put before `close`."""

    def get_size(self) -> int:
        return self._queue.qsize()

    def put(self, submission: T) -> None:
        self._queue.put(submission)

    def close(self) -> None:
        self._queue.put(_Signal.CLOSE)

    def wake(self) -> None:
        """Make the current or next `take_batch` return without waiting. Any thread may call it."""
        self._queue.put(_Signal.WAKE)

    def take_batch(self, timeout_seconds: float | None, max_size: float = math.inf) -> list[T]:
        """Return up to `max_size` submissions, skipping those whose callers no longer wait.

        It blocks for up to `timeout_seconds` for the first one, or indefinitely if that is None.
        """
        batch: list[T] = []
        while len(batch) < max_size and not (batch and self._queue.empty()):
            try:
                submission = self._queue.get(timeout=timeout_seconds)
            except queue.Empty:
                break
            if isinstance(submission, _Signal):
                self.is_closed |= submission is _Signal.CLOSE
                break
            if not submission.future.done():
                batch.append(submission)
        return batch
