"""The timeout for reading a request. It avoids the cost of `asyncio.timeout`, which sets a timer per call."""

import asyncio
from typing import Any

from kibitz.errors import RemoteError


class _PendingReads:
    """The reads in progress on one event loop. They have one timeout, so they expire in insertion order."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop, self.has_timer = loop, False
        self.deadlines: dict[asyncio.Task[Any], float] = {}

    def cancel_expired_reads(self, loop: asyncio.AbstractEventLoop) -> None:
        """Cancel the task of each expired read, and set the timer for the next deadline."""
        now = loop.time()
        for task, deadline in list(self.deadlines.items()):
            if deadline > now:
                loop.call_at(deadline, self.cancel_expired_reads, loop)
                return
            del self.deadlines[task]
            task.cancel()
        self.has_timer = False


class ReadTimeout:
    """A context manager that interrupts its task after `seconds` with a RemoteError, DEADLINE_EXCEEDED.

    All uses share one timer, so `seconds` must be the same in each, and a process runs one loop at a time.
    """

    _current_loop_reads = _PendingReads(None)

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        loop, task, reads = (
            asyncio.get_running_loop(),
            asyncio.current_task(),
            ReadTimeout._current_loop_reads,
        )
        assert task is not None
        if reads.loop is not loop:
            reads = ReadTimeout._current_loop_reads = _PendingReads(loop)
        self._reads, self._task = reads, task
        reads.deadlines[task] = loop.time() + self._seconds
        if not reads.has_timer:
            reads.has_timer = True
            loop.call_later(self._seconds, reads.cancel_expired_reads, loop)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        is_expired = self._reads.deadlines.pop(self._task, None) is None
        if is_expired and self._task.uncancel() == 0 and error_type is asyncio.CancelledError:
            reason = f"the request did not arrive within {self._seconds} s"
            raise RemoteError("DEADLINE_EXCEEDED", reason) from None
