"""StreamDecide, and the clients' use of it."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from google.rpc import code_pb2

from kibitz import AsyncClient, Client, GoView, InvalidRequestError, Level, Request, Source
from kibitz.api.decision_stream import MAX_REQUESTS_PER_STREAM, DecisionStreams
from kibitz.v1 import advisor_pb2 as pb
from kibitz.v1.advisor_pb2_grpc import (
    AdvisorServiceServicer,
    AdvisorServiceStub,
    add_AdvisorServiceServicer_to_server,
)
from kibitz.wire.advisor import convert_or_error, decode_result, encode_request
from tests.support.doudizhu_positions import iterate_random_turns, make_example_view
from tests.support.factories import make_doudizhu_record
from tests.support.waiting import wait_until

FAST_REQUEST = Request(make_example_view(), level=Level.STRONG, budget_ms=10_000, seed=1)
# Requesting a candidate's value makes the search use its whole budget.
SLOW_REQUEST = Request(GoView(size=9), budget_ms=10_000, candidate_count=1)


def make_message(requests, first_id=0, timeout_ms=0):
    return pb.StreamDecideRequest(
        requests=[
            pb.StreamedRequest(id=request_id, request=encode_request(request), timeout_ms=timeout_ms)
            for request_id, request in enumerate(requests, first_id)
        ]
    )


def get_metric(server, prefix):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.grpc_target) as channel:
        yield AdvisorServiceStub(channel)


@pytest.fixture(scope="module")
def requests():
    views = [table.view() for table in iterate_random_turns(8)][: MAX_REQUESTS_PER_STREAM + 20]
    views[5] = make_example_view(plays=["99", "55"])
    return [Request(view, level=Level.STRONG, budget_ms=10_000, seed=1) for view in views]


@pytest.fixture(scope="module")
def expected_results(server, requests):
    with Client(server.grpc_target) as client:
        return [str(convert_or_error(client.decide, request)) for request in requests]


def test_stream_answers_every_request_by_id(stub, requests, expected_results):
    messages = [make_message(requests[:100]), pb.StreamDecideRequest()]
    messages += [make_message([requests[index]], index) for index in range(100, len(requests))]
    entries = [entry for response in stub.StreamDecide(iter(messages)) for entry in response.results]
    entries.sort(key=lambda entry: entry.id)
    assert [str(decode_result(entry.result)) for entry in entries] == expected_results


def test_search_does_not_delay_later_request(stub):
    call = stub.StreamDecide(iter([make_message([SLOW_REQUEST, FAST_REQUEST])]))
    assert [entry.id for entry in next(call).results] == [1]
    call.cancel()


def test_timeout_takes_precedence_over_budget(stub):
    (response,) = stub.StreamDecide(
        iter([make_message([FAST_REQUEST], timeout_ms=1)])
    )  # less than its margin
    assert response.results[0].result.answer.source == Source.RULES


def test_oversized_message_ends_stream_after_earlier_answers(stub):
    call = stub.StreamDecide(iter([make_message([FAST_REQUEST]), make_message([FAST_REQUEST] * 257)]))
    assert decode_result(next(call).results[0].result).source == Source.NETWORK
    with pytest.raises(grpc.RpcError, match="over the limit of 256"):
        next(call)


def test_streamed_decisions_are_counted_and_logged(server, stub):
    prefix = 'kibitz_decisions_total{game="doudizhu",level="strong",source="network"}'
    initial_count, outbox = get_metric(server, prefix), queue.SimpleQueue()
    views = [make_example_view(), make_example_view(plays=["8"]), make_example_view(plays=["7"])] * 2
    call = stub.StreamDecide(iter(outbox.get, None))
    outbox.put(
        make_message(
            Request(view, game_id=f"streamed {index}", level=Level.STRONG, budget_ms=10_000)
            for index, view in enumerate(views)
        )
    )
    answers = [entry.result.answer for entry in next(call).results]
    outbox.put(None)
    assert (list(call), get_metric(server, prefix)) == ([], initial_count + len(views))
    with Client(server.grpc_target) as client:
        client.record_game(make_doudizhu_record("streamed 4"))
        (decision,) = wait_until(lambda: client.get_game("streamed 4").decisions)
        client.delete_game("streamed 4")
    assert (decision.move, decision.model_version) == (answers[4].move, answers[4].model_version)


@pytest.mark.parametrize(
    ("options", "timeout_seconds", "is_streamed"),
    [
        ({}, None, True),
        ({"level": Level.STRONG, "budget_ms": 10_000}, 2, True),
        ({}, 0.2, False),
        ({"effort": 4096}, None, False),
        ({"budget_ms": 1001}, None, False),
    ],
)
def test_client_streams_only_short_requests(options, timeout_seconds, is_streamed):
    streams = DecisionStreams(lambda: SimpleNamespace(submit=lambda *_: True))
    with streams, streams:
        future = streams.submit(
            encode_request(Request(make_example_view(), **options)), timeout_seconds, object
        )
    assert (future is not None) == is_streamed


def decide_in_threads(target, requests):
    with Client(target) as client, ThreadPoolExecutor(16) as executor:
        return list(executor.map(lambda request: convert_or_error(client.decide, request), requests))


def decide_in_tasks(target, requests):
    async def gather_results():
        async with AsyncClient(target) as client:
            return await asyncio.gather(*map(client.decide, requests), return_exceptions=True)

    return asyncio.run(gather_results())


@pytest.mark.parametrize("decide_concurrently", [decide_in_threads, decide_in_tasks])
def test_client_streams_overlapping_calls(server, requests, expected_results, decide_concurrently):
    prefix = 'kibitz_calls_total{code="OK",method="Decide",transport="grpc"}'
    initial_count = get_metric(server, prefix)
    results = decide_concurrently(server.grpc_target, requests)
    assert list(map(str, results)) == expected_results
    assert isinstance(results[5], InvalidRequestError)
    assert get_metric(server, prefix) - initial_count < len(requests) / 2


@pytest.mark.parametrize("decide_concurrently", [decide_in_threads, decide_in_tasks])
@pytest.mark.parametrize("fault", ["stream", "request"])
def test_client_falls_back_to_unary_calls(decide_concurrently, fault):
    def decide(request, _):
        return pb.DecideResponse(move=request.game_id, source=pb.SOURCE_RULES)

    def stream_decide(messages, context):
        if fault == "stream":
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "injected")
        result = pb.DecideResult(error={"code": code_pb2.UNAVAILABLE})
        for message in messages:
            yield pb.StreamDecideResponse(
                results=[{"id": entry.id, "result": result} for entry in message.requests]
            )

    servicer, server = AdvisorServiceServicer(), grpc.server(ThreadPoolExecutor(8))
    servicer.Decide, servicer.StreamDecide = decide, stream_decide
    add_AdvisorServiceServicer_to_server(servicer, server)
    target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        game_ids = list(map(str, range(40)))
        answers = decide_concurrently(
            target, [Request(make_example_view(), game_id=text) for text in game_ids]
        )
    finally:
        server.stop(None).wait()
    assert [answer.move for answer in answers] == game_ids
