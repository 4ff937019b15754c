"""Starting, draining and stopping `kibitz serve`."""

import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from kibitz import Client, DoudizhuView, RemoteError, Request, Source
from kibitz.v1.advisor_pb2 import StreamDecideRequest
from kibitz.v1.advisor_pb2_grpc import AdvisorServiceStub
from tests.support.doudizhu_positions import EXAMPLE_MOVES, EXAMPLE_VIEW_FIELDS, make_example_view
from tests.support.processes import KIBITZ_EXECUTABLE, Server, make_startup_script_environment
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("advisor")  # fills the kernel cache


def count_inference_calls(server):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("kibitz_network_rows_count"))


def test_server_listens_on_loopback_by_default(server):
    assert server.grpc_target.startswith("127.0.0.1:")
    assert server.http.base_url.host == "127.0.0.1"


BLOCK_GO_SCRIPT = """
import asyncio, os
from kibitz_services.runtime import precompile

async def compile_game(game_name, *arguments, original=precompile._compile_game):
    while game_name == "go" and not os.path.exists(os.environ["UNBLOCK_PATH"]):
        await asyncio.sleep(0.05)
    return await original(game_name, *arguments)

precompile._compile_game = compile_game
"""


def test_starting_server_answers_each_game_once_loaded(tmp_path):
    unblock_path, go_view = tmp_path / "unblock", {"size": 9, "moves": ["E5"]}
    go_requests = {
        "/v1/decide": {"go": go_view},
        "/v1/games": {"gameId": "g", "go": go_view, "abandoned": True},
        "/v1/review": {"record": {"go": go_view, "abandoned": True}},
        "/console/calls/replay": {"go": go_view},
        "/console/calls/deal": {"setup": {"game": "go"}},
    }
    with Server(
        env=make_startup_script_environment(BLOCK_GO_SCRIPT, tmp_path) | {"UNBLOCK_PATH": str(unblock_path)}
    ) as server:
        http = server.wait_until_listening().http

        def post_go_request(path):
            return http.post(path, json=go_requests[path], headers={"Kibitz-Console": "1"})

        wait_until(lambda: http.post("/v1/decide", json={"doudizhu": EXAMPLE_VIEW_FIELDS}).is_success, 0.1)
        with Client(server.grpc_target) as client:
            assert client.decide(Request(make_example_view())).move in EXAMPLE_MOVES
        assert server.get_health_status() == ("NOT_SERVING", 503)
        for path in go_requests:
            response = post_go_request(path)
            assert (response.status_code, "warming up go" in response.text) == (503, True), path

        unblock_path.touch()
        assert server.wait_until_ready().get_health_status() == ("SERVING", 200)
        assert {path: post_go_request(path).status_code for path in go_requests} == dict.fromkeys(
            go_requests, 200
        )


def test_sigterm_finishes_in_flight_calls_and_exits_cleanly():
    # A search this deep never finishes, so each call uses its whole time budget.
    deep_tree_environment = {"KIBITZ_TREE__DEPTH": "30", "KIBITZ_TREE__FLOOR": "0"}
    view = {"seat": 0, "hand": "33344455666789TJQ2BR", "landlord": 0, "bottom": "2BR"}
    with (
        Server(env=deep_tree_environment, program=KIBITZ_EXECUTABLE) as server,
        Client(server.wait_until_ready().grpc_target) as client,
        grpc.insecure_channel(server.grpc_target) as channel,
        ThreadPoolExecutor() as executor,
    ):
        initial_call_count = count_inference_calls(server)
        http_future = executor.submit(
            server.http.post, "/v1/decide", json={"budgetMs": 3000, "doudizhu": view}
        )
        wait_until(lambda: count_inference_calls(server) > initial_call_count)
        grpc_future = executor.submit(client.decide, Request(DoudizhuView(**view), budget_ms=3000))
        wait_until(lambda: 'kibitz_calls_in_progress{transport="grpc"} 1' in server.http.get("/metrics").text)
        outbox, entry = queue.SimpleQueue(), {"request": {"doudizhu": view, "budget_ms": 3000}}
        stream = AdvisorServiceStub(channel).StreamDecide(iter(outbox.get, None))
        outbox.put(StreamDecideRequest(requests=[entry]))
        wait_until(
            lambda: (
                'kibitz_tenant_work_total{quota="decisions",tenant="default"} 3'
                in server.http.get("/metrics").text
            )
        )
        server.process.send_signal(signal.SIGTERM)
        assert next(stream).results[0].result.answer.source == Source.NETWORK
        with pytest.raises(grpc.RpcError, match="the server is stopping"):
            next(stream)
        outbox.put(None)
        assert http_future.result().json()["source"] == "SOURCE_NETWORK"
        assert grpc_future.result().source == Source.NETWORK
        assert server.wait_for_exit() == 0
        assert [record["message"] for record in server.log_records[-2:]] == ["draining", "stopped"]
        with pytest.raises(RemoteError, match="UNAVAILABLE"):
            client.list_rules()


@pytest.fixture(scope="module")
def draining_server():
    """A server that has received SIGINT, and logs at the debug level."""
    with Server(env={"KIBITZ_DRAIN_SECONDS": "600", "KIBITZ_LOG_LEVEL": "debug"}) as server:
        server.wait_until_ready().process.send_signal(signal.SIGINT)
        server.wait_for_log("draining")
        yield server


def test_draining_server_accepts_calls_but_is_not_ready(draining_server):
    assert draining_server.get_health_status() == ("NOT_SERVING", 503)
    with Client(draining_server.grpc_target) as client:
        assert client.decide(Request(make_example_view())).move in EXAMPLE_MOVES


def test_json_log_escapes_caller_input(draining_server):
    game_id = 'x"}\u2028{"level": "error", "message": "forged %s'
    draining_server.http.post("/v1/decide", json={"gameId": game_id, "doudizhu": EXAMPLE_VIEW_FIELDS})
    wait_until(lambda: game_id in [record.get("game_id") for record in draining_server.log_records])
    assert {record["level"] for record in draining_server.log_records} == {"info", "debug"}


@pytest.mark.parametrize(("option", "protocol"), [("--grpc-port", "gRPC"), ("--http-port", "HTTP")])
def test_startup_error_names_port_in_use(server, option, protocol):
    port = server.grpc_target.split(":")[1] if protocol == "gRPC" else server.http.base_url.port
    with Server(option, port) as second_server:
        assert second_server.wait_for_exit() == 1
        assert f"cannot listen for {protocol} on 127.0.0.1:{port}" in second_server.log_records[-1]["message"]


def test_startup_error_names_unusable_data_directory(tmp_path):
    (tmp_path / "kibitz.sqlite").write_text("A text file, not a database." * 100)
    for directory, expected_message in (
        (tmp_path, "not a database"),
        (tmp_path / "kibitz.sqlite", "cannot create the data"),
    ):
        with Server("--data-dir", directory) as server:
            assert server.wait_for_exit() == 1
            assert expected_message in server.log_records[-1]["message"]


def test_non_loopback_host_requires_api_key():
    with Server("--host", "0.0.0.0") as server:
        assert server.wait_for_exit() == 1
        assert "kibitz keys create" in server.log_records[-1]["message"]
