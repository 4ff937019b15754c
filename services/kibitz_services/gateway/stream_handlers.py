"""The handler of StreamDecide. It runs a stream's requests in batches, each admitted like a call."""

import asyncio
import math
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from kibitz.advisor.messages import MAX_BATCH_SIZE, check_batch_size
from kibitz.advisor.time_slicing import collect_in_time_slices
from kibitz.errors import ForbiddenError, KibitzError, RemoteError, UnauthenticatedError, UnavailableError
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.advisor import LEVELS_WITHOUT_SEARCH, write_result
from kibitz_services.gateway.advisor_handlers import AdvisorHandlers
from kibitz_services.runtime.rpc.context import Interceptor, RequestContext
from kibitz_services.runtime.rpc.grpc_methods import MessageStream
from kibitz_services.runtime.rpc.limiter import BYTES_PER_PERMIT

BATCH_WINDOW_SECONDS = 0.002  # applies only while the stream has a batch in flight
IDLE_TIMEOUT_SECONDS = 60
MAX_UNANSWERED_REQUESTS = 4 * MAX_BATCH_SIZE  # beyond this, the stream is not read


@dataclass(slots=True)
class _Batch:
    received_at: float
    """When its first request arrived."""
    entries: list[pb.StreamedRequest] = field(default_factory=list)
    byte_count: int = 0


def _get_batch_key(entry: pb.StreamedRequest) -> Hashable:
    """Return a key for requests that take about equally long, or None for one that must run alone."""
    request = entry.request
    if request.level not in LEVELS_WITHOUT_SEARCH or request.review:
        return None
    return request.WhichOneof("view"), request.budget_ms, request.effort, entry.timeout_ms


class _DecisionStream:
    """The state of one StreamDecide call."""

    def __init__(
        self,
        handlers: AdvisorHandlers,
        interceptor: Interceptor,
        stream: MessageStream[pb.StreamDecideRequest],
        context: RequestContext,
    ) -> None:
        self._handlers, self._interceptor = handlers, interceptor
        self._stream, self._context = stream, context
        self._open_batches: dict[Hashable, _Batch] = {}
        self._unanswered_count, self._has_capacity = 0, asyncio.Event()
        self._batch_tasks: set[asyncio.Task[None]] = set()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._error: KibitzError | None = None
        self._read_task = asyncio.create_task(self._read_requests())

    def stop_reading(self, error: KibitzError) -> None:
        """End the call with `error`, once the requests that have been read are answered."""
        self._error = self._error or error
        self._read_task.cancel()

    async def wait_until_finished(self) -> None:
        """Return when the client's last request is answered, or raise the call's error."""
        try:
            await asyncio.wait([self._read_task])
            self._flush_batches()
            await asyncio.gather(*self._batch_tasks)
        finally:
            self._open_batches.clear()
            for task in (self._read_task, *self._batch_tasks):
                task.cancel()
        if self._error:
            raise self._error
        self._read_task.result()

    async def _read_requests(self) -> None:
        try:
            while True:
                while self._unanswered_count >= MAX_UNANSWERED_REQUESTS:
                    self._has_capacity.clear()
                    await self._has_capacity.wait()
                async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                    message_and_size = await self._stream.read_message()
                if message_and_size is None:
                    return
                self._add_requests(*message_and_size)
        except TimeoutError:
            self._error = RemoteError("DEADLINE_EXCEEDED", f"no message arrived for {IDLE_TIMEOUT_SECONDS} s")

    def _add_requests(self, message: pb.StreamDecideRequest, byte_count: int) -> None:
        entries, now = message.requests, time.perf_counter()
        check_batch_size(request_count := len(entries))
        if not request_count:
            with self._create_context(now) as context:
                self._admit_message(context, byte_count)
        self._unanswered_count += request_count
        for entry in entries:
            key = _get_batch_key(entry)
            batch = self._open_batches.get(key) or self._open_batches.setdefault(key, _Batch(now))
            batch.entries.append(entry)
            batch.byte_count += byte_count // request_count
            if key is None or len(batch.entries) == MAX_BATCH_SIZE:
                self._start_batch(self._open_batches.pop(key))
        if not self._batch_tasks:
            self._flush_batches()
        elif self._open_batches and not self._flush_timer:
            loop = asyncio.get_running_loop()
            self._flush_timer = loop.call_later(BATCH_WINDOW_SECONDS, self._flush_batches)

    def _flush_batches(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        batches, self._open_batches, self._flush_timer = self._open_batches, {}, None
        for batch in batches.values():
            self._start_batch(batch)

    def _start_batch(self, batch: _Batch) -> None:
        task = asyncio.create_task(self._answer_batch(batch))
        self._batch_tasks.add(task)
        task.add_done_callback(self._batch_tasks.discard)

    def _create_context(self, received_at: float, timeout_ms: int = 0) -> RequestContext:
        context = RequestContext(self._context.method, self._context.transport, self._context.headers)
        context.received_at = received_at
        context.rpc_deadline = min(self._context.rpc_deadline, received_at + (timeout_ms / 1000 or math.inf))
        return context

    def _admit_message(self, context: RequestContext, byte_count: int) -> None:
        self._interceptor(context)  # again, so that revoking a key ends its streams
        context.acquire_permits(byte_count // BYTES_PER_PERMIT)

    async def _write_response(self, response: pb.StreamDecideResponse) -> None:
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                await self._stream.write_message(response)
        except TimeoutError:
            self.stop_reading(
                RemoteError("DEADLINE_EXCEEDED", f"a response was not read for {IDLE_TIMEOUT_SECONDS} s")
            )

    async def _run_batch(self, batch: _Batch) -> pb.StreamDecideResponse | None:
        """Send the results of `batch`. If it is rejected, return the response instead."""
        entries, response = batch.entries, pb.StreamDecideResponse()
        messages = [response.results.add(id=entry.id).result for entry in entries]
        try:
            with self._create_context(batch.received_at, entries[0].timeout_ms) as context:
                self._admit_message(context, batch.byte_count)
                requests = [entry.request for entry in entries]
                results = await self._handlers.decide_items(
                    requests, len(requests), requests[0].review, context
                )
                await collect_in_time_slices(
                    context.tenant, map(write_result, messages, results, strict=True)
                )
                await self._write_response(response)  # with the permits, until the client reads it
        except (UnauthenticatedError, ForbiddenError) as error:
            self.stop_reading(error)
        except KibitzError as error:
            for message in messages:
                write_result(message, error)
            return response
        return None

    async def _answer_batch(self, batch: _Batch) -> None:
        request_count = len(batch.entries)
        try:
            if error_response := await self._run_batch(batch):
                batch.entries.clear()  # no permit covers their memory while the client reads the errors
                await self._write_response(error_response)
        finally:
            self._unanswered_count -= request_count
            self._has_capacity.set()


class StreamHandlers:
    """Serves StreamDecide. `interceptor` admits each batch."""

    def __init__(self, advisor_handlers: AdvisorHandlers, interceptor: Interceptor) -> None:
        self._advisor_handlers, self._interceptor = advisor_handlers, interceptor
        self._streams: set[_DecisionStream] = set()

    async def stream_decide(
        self, messages: MessageStream[pb.StreamDecideRequest], context: RequestContext
    ) -> None:
        stream = _DecisionStream(self._advisor_handlers, self._interceptor, messages, context)
        self._streams.add(stream)
        try:
            await stream.wait_until_finished()
        finally:
            self._streams.remove(stream)

    def stop_streams(self) -> None:
        """End every stream, once its requests in flight are answered."""
        for stream in self._streams:
            stream.stop_reading(UnavailableError("the server is stopping; open a new stream"))
