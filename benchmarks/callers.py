"""Benchmark clients for the Python, gRPC and HTTP APIs."""

import asyncio
import contextlib
import http.client
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import grpc

from kibitz import Advisor, Client, Request
from kibitz.v1 import advisor_pb2 as pb
from kibitz.v1.advisor_pb2_grpc import AdvisorServiceStub
from kibitz.wire.advisor import encode_request
from kibitz.wire.proto_json import to_json
from timing import ADMIN_KEY

AUTH_HEADERS = (("authorization", f"Bearer {ADMIN_KEY}"),)
SEPARATE_CONNECTION_OPTIONS = [("grpc.use_local_subchannel_pool", 1)]


class ClientAdapter(NamedTuple):
    prepare: Callable[[Sequence[Request]], Any]
    """Builds the argument of `send`, outside the timed region."""
    send: Callable[[Any], object]


def create_python_adapter(api: Advisor | Client) -> ClientAdapter:
    return ClientAdapter(
        list, lambda batch: api.decide(batch[0]) if len(batch) == 1 else api.batch_decide(batch)
    )


def create_grpc_stub_adapter(address: str) -> ClientAdapter:
    """Call BatchDecide as a generated client does, with the message already built."""
    call = grpc.insecure_channel(address).unary_unary(
        "/kibitz.v1.AdvisorService/BatchDecide",
        pb.BatchDecideRequest.SerializeToString,
        pb.BatchDecideResponse.FromString,
    )
    return ClientAdapter(
        lambda batch: pb.BatchDecideRequest(requests=map(encode_request, batch)),
        lambda message: call(message, metadata=AUTH_HEADERS),
    )


def create_http_adapter(address: str) -> ClientAdapter:
    connection = http.client.HTTPConnection(address)

    def prepare(batch: Sequence[Request]) -> tuple[str, bytes]:
        bodies = [to_json(encode_request(request)) for request in batch]
        if len(bodies) == 1:
            return "/v1/decide", bodies[0].encode()
        return "/v1/batchDecide", f'{{"requests": [{",".join(bodies)}]}}'.encode()

    def send(call: tuple[str, bytes]) -> None:
        connection.request("POST", *call, dict(AUTH_HEADERS))
        response = connection.getresponse()
        answer = json.load(response)
        assert response.status == 200, answer

    return ClientAdapter(prepare, send)


async def run_closed_loop_clients(
    target: str,
    method: str,
    messages: Iterator[bytes],
    caller_count: int,
    handle_response: Callable[[bytes], object],
) -> list[float]:
    """Run closed-loop callers until `messages` is exhausted, and return each call's seconds."""
    durations = []

    async def run_caller(call: Any) -> None:
        for message in messages:
            started_at = time.perf_counter()
            response_bytes = await call(message)
            durations.append(time.perf_counter() - started_at)
            handle_response(response_bytes)

    async with grpc.aio.insecure_channel(target, SEPARATE_CONNECTION_OPTIONS) as channel:
        call = channel.unary_unary(f"/kibitz.v1.{method}")
        await asyncio.gather(*map(run_caller, [call] * caller_count))
    return durations


type DecideFunction = Callable[[pb.DecideRequest], Awaitable[pb.DecideResponse]]
"""Its response is empty if the request was shed."""


def _open_unary_caller(channel: grpc.aio.Channel, _: asyncio.TaskGroup) -> DecideFunction:
    call = AdvisorServiceStub(channel).Decide

    async def decide(message: pb.DecideRequest) -> pb.DecideResponse:
        try:
            return await call(message, metadata=AUTH_HEADERS)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return pb.DecideResponse()

    return decide


def _open_stream_caller(channel: grpc.aio.Channel, tasks: asyncio.TaskGroup) -> DecideFunction:
    call, write_lock = AdvisorServiceStub(channel).StreamDecide(metadata=AUTH_HEADERS), asyncio.Lock()
    futures, request_ids = {}, itertools.count()

    async def read_results() -> None:
        async for response in call:
            for entry in response.results:
                futures.pop(entry.id).set_result(entry.result.answer)

    async def decide(message: pb.DecideRequest) -> pb.DecideResponse:
        futures[request_id := next(request_ids)] = future = asyncio.Future()
        async with write_lock:
            await call.write(pb.StreamDecideRequest(requests=[{"id": request_id, "request": message}]))
        return await future

    tasks.create_task(read_results())
    return decide


CALLERS_BY_RPC = {"Decide": _open_unary_caller, "StreamDecide": _open_stream_caller}


@contextlib.asynccontextmanager
async def open_callers(target: str, rpc: str, connection_count: int) -> AsyncIterator[list[DecideFunction]]:
    """Yield a function for each of `connection_count` connections, which sends a request by `rpc`."""
    async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as stack:
        channels = [
            await stack.enter_async_context(grpc.aio.insecure_channel(target, SEPARATE_CONNECTION_OPTIONS))
            for _ in range(connection_count)
        ]
        await asyncio.gather(*(channel.channel_ready() for channel in channels))
        yield [CALLERS_BY_RPC[rpc](channel, tasks) for channel in channels]


async def measure_throughput(
    target: str,
    rpc: str,
    messages: Sequence[pb.DecideRequest],
    seconds: float,
    caller_count: int,
    connection_count: int = 1,
) -> float:
    """Return the answers a second that `caller_count` closed-loop callers receive."""

    async def run_caller(decide: DecideFunction) -> int:
        return sum([bool((await decide(message)).move) for message in remaining_messages])

    async with open_callers(target, rpc, connection_count) as callers:
        remaining_messages, started_at = cycle_for_seconds(messages, seconds), time.perf_counter()
        counts = await asyncio.gather(
            *map(run_caller, itertools.islice(itertools.cycle(callers), caller_count))
        )
        return sum(counts) / (time.perf_counter() - started_at)


def cycle_for_seconds[T](messages: Sequence[T], seconds: float) -> Iterator[T]:
    stop_at, index = time.perf_counter() + seconds, 0
    while time.perf_counter() < stop_at:
        yield messages[(index := index + 1) % len(messages)]
