"""Internal gRPC channels with an unresponsive replica and with DNS errors, against real servers."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import grpc
import pytest

from kibitz.adapters import grpc_channels, grpc_recovery
from kibitz.adapters.grpc_channels import Endpoint, build_internal_channel_options
from kibitz.adapters.triton import TritonClient
from kibitz.advisor import admission
from kibitz.errors import UnavailableError
from kibitz.failure_logger import FailureLogger
from kibitz_services.gateway.remote_engine import RemoteEngine
from tests.support.dns_server import DnsServer
from tests.support.doudizhu_positions import make_example_view
from tests.support.inference import make_deterministic_request
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(300, func_only=True)

# gRPC's own backoff needs over 10 minutes for this many lookups, which exceeds the timeout above.
DNS_FAILURE_COUNT = 20
# Below gRPC's default ping timeout of 60 s.
CALL_TIMEOUT_SECONDS = 45
SERVING_RESPONSE = b"\x08\x01"


class RecordingProxy(TcpProxy):
    responses = b""

    def observe_response(self, data):
        self.responses += data

    def count_occurrences(self, pattern):
        return self.responses.count(pattern)


@pytest.fixture(params=["kibitz", "triton"])
def replica(request):
    """A real server's address, and the options of the internal channel to that type of server."""
    is_kibitz = request.param == "kibitz"
    server = request.getfixturevalue("server" if is_kibitz else "triton")
    address = server.grpc_target if is_kibitz else server.address
    return SimpleNamespace(
        address=address, get_options=lambda: build_internal_channel_options(watch_health=is_kibitz)
    )


@pytest.fixture
def short_probe_interval(monkeypatch):
    monkeypatch.setattr(grpc_recovery, "PROBE_INTERVAL_SECONDS", 0.01)


def check_health(channel):
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=CALL_TIMEOUT_SECONDS)


def is_reachable(triton_client):
    with contextlib.suppress(UnavailableError):
        triton_client.list_loaded_models()
        return True
    return False


def test_channel_drops_an_unresponsive_replica(replica):
    with RecordingProxy(replica.address) as suspended_proxy, RecordingProxy(replica.address) as healthy_proxy:
        endpoint = Endpoint(f"ipv4:{suspended_proxy.address},{healthy_proxy.address}")
        with endpoint.open_channel(replica.get_options(), grpc) as channel:
            wait_until(
                lambda: check_health(channel) and suspended_proxy.count_occurrences(SERVING_RESPONSE) > 5
            )
            suspended_proxy.suspend()
            assert [check_health(channel) for _ in range(10)] == [SERVING_RESPONSE] * 10


def test_server_permits_keepalive_pings_on_an_idle_channel(replica, monkeypatch):
    monkeypatch.setattr(grpc_channels, "KEEPALIVE_INTERVAL_MS", grpc_channels.MIN_PING_INTERVAL_MS + 200)
    ping_ack_header = bytes([0, 0, 8, 6, 1, 0, 0, 0, 0])
    with (
        RecordingProxy(replica.address) as proxy,
        Endpoint(proxy.address).open_channel(replica.get_options(), grpc) as channel,
    ):
        check_health(channel)
        # A server with default options closes the connection at the third ping that comes too early.
        wait_until(
            lambda: (
                proxy.count_occurrences(ping_ack_header) >= 7 or proxy.count_occurrences(b"too_many_pings")
            )
        )
        assert proxy.count_occurrences(b"too_many_pings") == 0


def test_triton_client_recovers_after_dns_errors(triton, short_probe_interval):
    with DnsServer(DNS_FAILURE_COUNT) as dns_server:
        triton_client = TritonClient(Endpoint(dns_server.make_target(triton.address)))
        assert not is_reachable(triton_client)
        wait_until(lambda: is_reachable(triton_client))
        assert dns_server.remaining_failures == 0


def test_client_keeps_its_addresses_while_dns_fails(triton, short_probe_interval):
    with DnsServer(0) as dns_server:
        endpoint = Endpoint(dns_server.make_target(triton.address))
        options = build_internal_channel_options(watch_health=False)
        client = grpc_recovery.RecoveringClient(
            endpoint, options, lambda: endpoint.open_channel(options, grpc)
        )
        with client.get_client() as channel:
            check_health(channel)
            dns_server.remaining_failures = 10**6
            wait_until(lambda: client.record_unavailable() or dns_server.remaining_failures < 10**6 - 5)
            assert client.get_client() is channel
            assert check_health(channel) == SERVING_RESPONSE


def test_remote_engine_recovers_after_dns_errors(server, short_probe_interval, monkeypatch):
    """`kibitz serve` has no Think method, so UNIMPLEMENTED shows that a call has reached it."""
    request, causes = make_deterministic_request(make_example_view()), []
    monkeypatch.setattr(FailureLogger, "record_failure", lambda _, cause: causes.append(cause))

    async def call_until_connected(target):
        engine = RemoteEngine(Endpoint(target), SimpleNamespace(value="key"))
        try:
            while "UNIMPLEMENTED" not in "".join(causes[-1:]):
                now = time.perf_counter()
                await engine.execute_jobs([admission.admit_request(request, now, now + CALL_TIMEOUT_SECONDS)])
        finally:
            await engine.close()

    with DnsServer(DNS_FAILURE_COUNT) as dns_server:
        asyncio.run(call_until_connected(dns_server.make_target(server.grpc_target)))
    assert [cause.partition(":")[0] for cause in (causes[0], causes[-1])] == ["UNAVAILABLE", "UNIMPLEMENTED"]
