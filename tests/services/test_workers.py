import os
import signal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kibitz import Client, Level, Request
from tests.support.doudizhu_positions import EXAMPLE_MOVES, EXAMPLE_VIEW_FIELDS, make_example_view
from tests.support.processes import KIBITZ_EXECUTABLE, Server
from tests.support.waiting import wait_until

CONNECTION_COUNT = 24  # the probability that one worker gets all of them is 1 in 8 million


def get_ready_records(server):
    return [record for record in server.log_records if record["message"] == "ready"]


def count_decide_calls(ops_url, transport):
    families = text_string_to_metric_families(httpx.get(f"{ops_url}/metrics", trust_env=False).text)
    expected_labels = {"method": "Decide", "transport": transport, "code": "OK"}
    return sum(
        sample.value for family in families for sample in family.samples if sample.labels == expected_labels
    )


def test_workers_share_ports_and_are_supervised(advisor):
    with Server("--workers", 2, "--ops-port", 0, program=KIBITZ_EXECUTABLE) as server:
        server.wait_until_listening()
        wait_until(lambda: len(get_ready_records(server)) == 2)
        for _ in range(CONNECTION_COUNT):
            with Client(server.grpc_target) as client:
                assert client.decide(Request(make_example_view(), level=Level.STRONG)).move in EXAMPLE_MOVES
            body = {"level": "LEVEL_STRONG", "doudizhu": EXAMPLE_VIEW_FIELDS}
            assert server.http.post("/v1/decide", json=body, headers={"connection": "close"}).is_success
        for transport in ("grpc", "http"):
            first_count, second_count = (
                count_decide_calls(record["ops"], transport) for record in get_ready_records(server)
            )
            assert (first_count + second_count, min(first_count, second_count) > 0) == (
                CONNECTION_COUNT,
                True,
            )

        with Server(
            "--workers", 2, "--ops-port", 0, "--grpc-port", server.grpc_target.split(":")[1]
        ) as second_server:
            assert second_server.wait_for_exit() == 1
            assert "cannot listen for gRPC" in second_server.log_records[-1]["message"]

        os.kill(server.wait_for_log("started a worker")["pid"], signal.SIGKILL)
        wait_until(lambda: len(get_ready_records(server)) == 3)
        worker_pids = [
            record["pid"] for record in server.log_records if record["message"] == "started a worker"
        ]
        server.process.terminate()
        assert server.wait_for_exit() == 0
        with pytest.raises(ProcessLookupError):
            os.kill(worker_pids[1], 0)
