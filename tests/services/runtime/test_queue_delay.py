import re
from collections import deque

import pytest

from kibitz import Client, Request
from kibitz_services.runtime.rpc.queue_delay import PROBE_INTERVAL_SECONDS, QueueDelayMonitor
from tests.support.doudizhu_positions import make_example_view
from tests.support.waiting import wait_until


def simulate_calls(monitor, start_seconds, calls_per_second, queue_delay_seconds):
    """Return whether each call of three seconds was shed, while probes take `queue_delay_seconds`."""
    probe_times, next_probe_time, results = deque(), start_seconds, []
    for call_index in range(3 * calls_per_second):
        now = start_seconds + call_index / calls_per_second
        if now >= next_probe_time:
            monitor.record_probe_sent(now)
            probe_times.append(now)
            next_probe_time = now + PROBE_INTERVAL_SECONDS
        while probe_times and probe_times[0] + queue_delay_seconds <= now:
            monitor.record_probe_arrival(probe_times.popleft())
        results.append(monitor.should_shed(now))
    return results


@pytest.mark.parametrize(("calls_per_second", "expected_shedding"), [(40, False), (2000, True)])
def test_slow_queue_sheds_only_with_many_calls(calls_per_second, expected_shedding):
    monitor = QueueDelayMonitor()
    results = simulate_calls(monitor, 100, calls_per_second, queue_delay_seconds=0.3)
    assert not any(results[:calls_per_second])
    assert any(results) == expected_shedding
    assert not any(simulate_calls(monitor, 103, calls_per_second, queue_delay_seconds=0))


@pytest.mark.parametrize(
    ("methods", "expected_shed_methods"),
    [
        (["Decide", "RecordGame", "RecordGame"], {"RecordGame"}),
        (["Decide", "Decide", "RecordGame"], {"Decide", "RecordGame"}),
    ],
)
def test_moves_are_shed_only_if_they_fill_the_queue(methods, expected_shed_methods):
    monitor = QueueDelayMonitor()
    monitor.record_probe_sent(100)
    calls = enumerate(methods * 1000)
    shed_methods = {method for index, method in calls if monitor.should_shed(100 + index / 1000, "", method)}
    assert shed_methods == expected_shed_methods


def test_grpc_call_triggers_probe(server):
    def get_probe_count():
        match = re.search(r'queue_wait\w*_count\{queue="grpc"\} (\S+)', server.http.get("/metrics").text)
        return float(match[1]) if match else 0

    initial_count = get_probe_count()
    with Client(server.grpc_target) as client:
        client.decide(Request(make_example_view()))
    assert wait_until(lambda: get_probe_count() > initial_count)
