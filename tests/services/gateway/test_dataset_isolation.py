"""One tenant's dataset calls must not monopolize the database threads or the event loop."""

import asyncio
import contextlib
import json
import threading

import pytest

from kibitz.advisor import time_slicing
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.v1 import dataset_pb2
from kibitz.wire.proto_json import to_document
from kibitz_services.console import requests as console_requests
from kibitz_services.gateway.http_api import serialize_list_response
from kibitz_services.gateway.storage_handlers import MAX_READS_PER_TENANT, DatasetHandlers
from kibitz_services.runtime.rpc.context import RequestContext
from tests.support.factories import make_decision_log_event, make_doudizhu_event
from tests.support.waiting import TEST_TIMEOUT_SECONDS

ITEM_COUNT = 20


def make_context(tenant):
    context = RequestContext("GetGame", "http", {})
    context.tenant = tenant
    return context


def test_blocked_calls_of_one_tenant_leave_threads_to_others(tmp_path, monkeypatch):
    release_event, started_ids = threading.Event(), []

    def block_query(_, tenant, game_id):
        started_ids.append(game_id)
        assert release_event.wait(TEST_TIMEOUT_SECONDS)

    monkeypatch.setattr(Dataset, "delete_game", block_query)
    monkeypatch.setattr(Dataset, "get_game", block_query)

    async def run_scenario(handlers):
        calls = [
            call
            for _ in range(50)
            for call in (
                handlers.delete_game(dataset_pb2.DeleteGameRequest(game_id="write"), make_context("heavy")),
                handlers.get_game(dataset_pb2.GetGameRequest(game_id="read"), make_context("heavy")),
            )
        ]
        blocked_calls = asyncio.gather(*calls)
        await asyncio.sleep(0)
        try:
            response = await handlers.get_tenant(dataset_pb2.GetTenantRequest(), make_context("light"))
            assert response.tenant.name == "light"
            assert started_ids.count("write") <= 1
            assert started_ids.count("read") <= MAX_READS_PER_TENANT
        finally:
            release_event.set()
        await blocked_calls
        assert len(started_ids) == len(calls)

    with contextlib.closing(Database(tmp_path / "kibitz.sqlite")) as database:
        database.migrate()
        asyncio.run(run_scenario(DatasetHandlers(database, writer=None)))


@pytest.mark.parametrize("kind", ["read", "write", "console"])
def test_cancelled_call_holds_permit_until_its_thread_finishes(monkeypatch, caplog, kind):
    monkeypatch.setattr("kibitz_services.gateway.storage_handlers.MAX_READS_PER_TENANT", 1)
    handlers, release_event = DatasetHandlers(database=None, writer=None), threading.Event()
    run_call, permits = {
        "read": (handlers._run_read, handlers._read_permits),
        "write": (handlers._run_write, handlers._write_locks),
        "console": (
            lambda query, tenant: console_requests.run_in_thread_with_tenant_lock(tenant, query, tenant),
            console_requests._TENANT_LOCKS,
        ),
    }[kind]

    async def run_scenario():
        loop, started_event = asyncio.get_running_loop(), asyncio.Event()

        def block_query(_):
            loop.call_soon_threadsafe(started_event.set)
            release_event.wait(TEST_TIMEOUT_SECONDS)
            raise LookupError

        task = asyncio.create_task(run_call(block_query, "cancelled"))
        try:
            await started_event.wait()
            task.cancel()
            await asyncio.wait([task])
            assert permits["cancelled"].locked()
        finally:
            release_event.set()
        assert await run_call(str.upper, "cancelled") == "CANCELLED"

    asyncio.run(run_scenario())
    assert not caplog.records


@pytest.mark.parametrize("method", ["ListGames", "GetGame"])
def test_long_response_is_serialized_across_loop_iterations(monkeypatch, method):
    monkeypatch.setattr(time_slicing, "SLICE_SECONDS", 0.005)
    clock = iter(range(10**9))
    monkeypatch.setattr(time_slicing.time, "perf_counter", lambda: next(clock) * 0.005)
    game = make_doudizhu_event().game
    if method == "ListGames":
        response = dataset_pb2.ListGamesResponse(games=[game] * ITEM_COUNT, next_page_token="next")
    else:
        game.decisions.extend(
            make_decision_log_event(move_number=index).decision for index in range(ITEM_COUNT)
        )
        response = dataset_pb2.GetGameResponse(game=game)
    expected_document = to_document(response)

    async def run_scenario():
        task, iteration_count = asyncio.create_task(serialize_list_response("heavy", response)), 0
        while not task.done():
            await asyncio.sleep(0)
            iteration_count += 1
        return task.result(), iteration_count

    text, iteration_count = asyncio.run(run_scenario())
    assert json.loads(text) == expected_document
    assert iteration_count >= ITEM_COUNT
