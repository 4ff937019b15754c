"""Sends a client's overlapping `decide` calls over StreamDecide, which costs far less than one RPC each."""

import asyncio
import concurrent.futures
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import grpc

from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.advisor import LEVELS_WITHOUT_SEARCH

# A stream is bound to one replica. These limits keep a client's load spread over all of them.
MAX_REQUESTS_PER_STREAM, MAX_STREAM_SECONDS = 256, 1.0
# A cancelled request keeps running, and its timeout starts only when the server reads it. So a stream
# takes only requests that end well within the client's timeout.
MAX_SEARCH_BUDGET_MS, MIN_TIMEOUT_SECONDS = 1000, 2.0
FAILURE_BACKOFF_SECONDS = 5.0  # after a stream fails, calls are unary for this long

type ResultFuture = asyncio.Future[pb.DecideResult | None] | concurrent.futures.Future[pb.DecideResult | None]
"""Its result is None if the stream ended without answering."""


def _can_stream(request: pb.DecideRequest, timeout_seconds: float | None) -> bool:
    if request.review or (timeout_seconds is not None and timeout_seconds < MIN_TIMEOUT_SECONDS):
        return False
    is_short_search = not request.effort and request.budget_ms <= MAX_SEARCH_BUDGET_MS
    return is_short_search or request.level in LEVELS_WITHOUT_SEARCH


class _Stream:
    """The requests of one StreamDecide call. It is thread-safe."""

    def __init__(self, wake_event: threading.Event | asyncio.Event) -> None:
        self._wake_event, self._lock = wake_event, threading.Lock()
        self._unsent_message, self._futures = pb.StreamDecideRequest(), list[ResultFuture]()
        self._is_open, self.has_failed = True, False

    def submit(self, request: pb.DecideRequest, timeout_seconds: float | None, future: ResultFuture) -> bool:
        """Queue `request`, unless the stream is closed. Returns whether it was queued."""
        with self._lock:
            if not self._is_open:
                return False
            timeout_ms = math.ceil(min(max(1000 * (timeout_seconds or 0), 0), 2**32 - 1))
            self._unsent_message.requests.add(id=len(self._futures), request=request, timeout_ms=timeout_ms)
            self._futures.append(future)
            self._is_open = len(self._futures) < MAX_REQUESTS_PER_STREAM
        self._wake_event.set()
        return True

    def close(self) -> None:
        """Accept no more requests."""
        with self._lock:
            self._is_open = False
        self._wake_event.set()

    def _take_unsent_message(self) -> tuple[pb.StreamDecideRequest, bool]:
        """Return the queued requests, and whether more may follow."""
        with self._lock:
            self._wake_event.clear()
            message, self._unsent_message = self._unsent_message, pb.StreamDecideRequest()
            return message, self._is_open

    def _resolve_futures(self, response: pb.StreamDecideResponse) -> None:
        for entry in response.results:
            if not (future := self._futures[entry.id]).done():
                future.set_result(entry.result)

    def _finish(self) -> None:
        self.close()
        for future in self._futures:
            if not future.done():
                future.set_result(None)


class BlockingStream(_Stream):
    """Runs the call on its own thread."""

    _wake_event: threading.Event

    def __init__(self, start_call: Callable[[Any], Any]) -> None:
        super().__init__(threading.Event())
        call = start_call(self._generate_messages())
        threading.Thread(target=self._read_responses, args=(call,), name="kibitz-stream", daemon=True).start()

    def _generate_messages(self) -> Iterator[pb.StreamDecideRequest]:
        close_at, is_open = time.monotonic() + MAX_STREAM_SECONDS, True
        while is_open:
            if not self._wake_event.wait(close_at - time.monotonic()):
                self.close()
            message, is_open = self._take_unsent_message()
            if message.requests:
                yield message

    def _read_responses(self, call: Any) -> None:
        try:
            for response in call:
                self._resolve_futures(response)
        except grpc.RpcError:
            self.has_failed = True
        finally:
            self._finish()


class AsyncStream(_Stream):
    """Runs the call as a task of the running event loop."""

    _wake_event: asyncio.Event

    def __init__(self, start_call: Callable[[Any], Any]) -> None:
        super().__init__(asyncio.Event())
        self._read_task = asyncio.create_task(self._read_responses(start_call(self._generate_messages())))
        asyncio.get_running_loop().call_later(MAX_STREAM_SECONDS, self.close)

    async def _generate_messages(self) -> AsyncIterator[pb.StreamDecideRequest]:
        is_open = True
        while is_open:
            await self._wake_event.wait()
            message, is_open = self._take_unsent_message()
            if message.requests:
                yield message

    async def _read_responses(self, call: Any) -> None:
        try:
            async for response in call:
                self._resolve_futures(response)
        except grpc.RpcError:
            self.has_failed = True
        finally:
            self._finish()


class DecisionStreams:
    """Holds a client's current stream, thread-safely. Each `decide` call enters it as a context manager."""

    def __init__(self, open_stream: Callable[[], _Stream]) -> None:
        self._open_stream, self._lock = open_stream, threading.Lock()
        self._stream: _Stream | None = None
        self._call_count, self._disabled_until = 0, 0.0

    def __enter__(self) -> None:
        with self._lock:
            self._call_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._call_count -= 1

    def submit[F: ResultFuture](
        self, request: pb.DecideRequest, timeout_seconds: float | None, create_future: Callable[[], F]
    ) -> F | None:
        """Return the future of `request`, or None for a unary call, as when it overlaps no other."""
        if not _can_stream(request, timeout_seconds):
            return None
        with self._lock:
            if self._stream and self._stream.has_failed:
                self._stream, self._disabled_until = None, time.monotonic() + FAILURE_BACKOFF_SECONDS
            if self._call_count == 1 or time.monotonic() < self._disabled_until:
                return None
            future = create_future()
            if self._stream and self._stream.submit(request, timeout_seconds, future):
                return future
            self._stream = self._open_stream()
            return future if self._stream.submit(request, timeout_seconds, future) else None
