"""The timeouts and the read-ahead limit of StreamDecide, with a fake stream and no server."""

import asyncio

import pytest

from kibitz.advisor.messages import MAX_BATCH_SIZE
from kibitz.errors import InvalidRequestError, RemoteError, get_status_code
from kibitz.v1 import advisor_pb2 as pb
from kibitz_services.gateway import stream_handlers
from kibitz_services.runtime.rpc.context import RequestContext

FULL_MESSAGE = pb.StreamDecideRequest(requests=[{"request": {"level": pb.LEVEL_STRONG}}] * MAX_BATCH_SIZE)
READ_AHEAD_MESSAGE_COUNT = stream_handlers.MAX_UNANSWERED_REQUESTS // MAX_BATCH_SIZE


class FakeStream:
    """A `MessageStream` whose client sends FULL_MESSAGE `message_count` times, then EOF if `closes`."""

    def __init__(self, message_count, *, closes=True):
        self._message_count, self._closes = message_count, closes
        self.read_count = self.result_count = 0
        self.write_started, self.is_writable = asyncio.Event(), asyncio.Event()

    async def read_message(self):
        if self.read_count == self._message_count:
            return None if self._closes else await asyncio.Future()
        self.read_count += 1
        return FULL_MESSAGE, 0

    async def write_message(self, response):
        self.write_started.set()
        await self.is_writable.wait()
        self.result_count += len(response.results)


class FakeAdvisorHandlers:
    async def decide_items(self, requests, *_):
        return [InvalidRequestError("view", "is missing")] * len(requests)


async def serve_stream(stream):
    handlers = stream_handlers.StreamHandlers(FakeAdvisorHandlers(), interceptor=lambda _: None)
    await handlers.stream_decide(stream, RequestContext("StreamDecide", "grpc", {}))


def test_idle_timeout_ends_stream_after_earlier_answers(monkeypatch):
    monkeypatch.setattr(stream_handlers, "IDLE_TIMEOUT_SECONDS", 0)
    stream = FakeStream(1, closes=False)
    stream.is_writable.set()
    with pytest.raises(RemoteError, match="no message arrived") as error_info:
        asyncio.run(serve_stream(stream))
    assert (get_status_code(error_info.value), stream.result_count) == ("DEADLINE_EXCEEDED", MAX_BATCH_SIZE)


def test_write_timeout_ends_stream_without_reading_more(monkeypatch):
    monkeypatch.setattr(stream_handlers, "IDLE_TIMEOUT_SECONDS", 0)
    stream = FakeStream(READ_AHEAD_MESSAGE_COUNT + 1)
    with pytest.raises(RemoteError, match="a response was not read") as error_info:
        asyncio.run(serve_stream(stream))
    assert get_status_code(error_info.value) == "DEADLINE_EXCEEDED"
    assert stream.read_count == READ_AHEAD_MESSAGE_COUNT


def test_reading_pauses_at_unanswered_request_limit():
    message_count = READ_AHEAD_MESSAGE_COUNT + 2
    stream = FakeStream(message_count)

    async def run_scenario():
        task = asyncio.create_task(serve_stream(stream))
        await stream.write_started.wait()
        assert stream.read_count == READ_AHEAD_MESSAGE_COUNT
        stream.is_writable.set()
        await task

    asyncio.run(run_scenario())
    assert stream.result_count == message_count * MAX_BATCH_SIZE
