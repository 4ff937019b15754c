"""The HTTP listener's limits, on real sockets with an injected clock, and their equivalents in gRPC."""

import asyncio
import contextlib
import logging
import ssl

import grpc
import pytest
import uvloop
from fastapi import Request, Response
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from kibitz.errors import UnauthenticatedError
from kibitz.v1 import advisor_pb2
from kibitz_services.runtime.rpc import grpc_methods, grpc_standard_services, http_connection
from kibitz_services.runtime.rpc.context import READ_TIMEOUT_SECONDS
from kibitz_services.runtime.rpc.http_connection import (
    BODY_TIMEOUT_SECONDS,
    MAX_HEADER_BYTES,
    MAX_PIPELINED_REQUESTS,
    WRITE_TIMEOUT_SECONDS,
)
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter
from kibitz_services.runtime.rpc.listeners import KEEP_ALIVE_SECONDS, HttpListener, create_app
from kibitz_services.runtime.tls import ServerCertificate
from kibitz_services.runtime.tls_settings import ServerTls

MAX_CONNECTIONS, LARGE_BYTES = 8, 32 << 20
HEADERS = b"GET / HTTP/1.1\r\nhost: localhost\r\n"
REQUEST = HEADERS + b"\r\n"


async def wait_until_async(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.001)


async def read_to_end(reader):
    data = bytearray()
    with contextlib.suppress(ConnectionError):
        while chunk := await reader.read(1 << 20):
            data += chunk
    return bytes(data)


class ListenerHarness:
    def __init__(self, tls):
        self.now, self.writers = 0.0, []
        self.handler_entered, self.handler_released = asyncio.Event(), asyncio.Event()
        app = create_app()
        app.add_route("/{path:path}", self._handle)
        self.listener = HttpListener(
            "HTTP", app, "127.0.0.1", 0, tls, max_connections=MAX_CONNECTIONS, clock=lambda: self.now
        )
        self.connections = self.listener.server_state.connections

    async def _handle(self, request: Request):
        if tenant := request.query_params.get("tenant"):
            request.scope["state"]["connection"].record_tenant(tenant)
        if request.url.path == "/blocked":
            self.handler_entered.set()
            await self.handler_released.wait()
        return Response(bytes(LARGE_BYTES) if request.url.path == "/large" else b"done")

    async def connect(self, data=b"", **options):
        reader, writer = await asyncio.open_connection(*self.listener.socket.getsockname(), **options)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer

    async def send_get(self, target="/", connection=None, **options):
        reader, writer = connection or await self.connect(**options)
        writer.write(REQUEST.replace(b"/", target.encode(), 1))
        assert (await reader.readuntil(b"done")).startswith(b"HTTP/1.1 200")
        return reader, writer

    async def advance_clock(self, seconds):
        await self.send_get(**self.client_options)  # by now the server has read all that was sent earlier
        self.listener.enforce_timeouts()
        self.now += seconds
        self.listener.enforce_timeouts()

    @property
    def client_options(self):
        if not self.listener.config.ssl:
            return {}
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return {"ssl": context}


@pytest.fixture
def run_scenario(caplog):
    def run(scenario, tls=None):
        async def main():
            harness = ListenerHarness(tls)
            serve_task = asyncio.create_task(harness.listener.serve())
            try:
                await wait_until_async(lambda: harness.listener.started)
                await scenario(harness)
            finally:
                harness.handler_released.set()
                for writer in harness.writers:
                    writer.transport.abort()
                harness.listener.should_exit = True
                await serve_task

        uvloop.run(main())
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]

    return run


def pad_request(size):
    return HEADERS + b"x: ".ljust(size - len(HEADERS) - 4, b"y") + b"\r\n\r\n"


@pytest.mark.parametrize(
    "data",
    [
        pad_request(MAX_HEADER_BYTES + 1),
        b"GET /" + b"x" * MAX_HEADER_BYTES,
        HEADERS + b"x: y\r\n" * 100 + b"\r\n",
        b"\r\n" * (MAX_HEADER_BYTES // 2),
    ],
    ids=["one_field", "url", "field_count", "blank_lines"],
)
def test_listener_rejects_oversized_headers(run_scenario, data):
    async def scenario(harness):
        reader, writer = await harness.connect(pad_request(MAX_HEADER_BYTES))
        assert (await reader.readuntil(b"done")).startswith(b"HTTP/1.1 200")
        writer.write(data)
        response = await read_to_end(reader)
        assert response.startswith(b"HTTP/1.1 431")
        assert b"32768 bytes or 100 fields" in response

    run_scenario(scenario)


def test_listener_limits_trailers_but_not_chunked_bodies(run_scenario):
    async def scenario(harness):
        chunked_request = (
            HEADERS + b"transfer-encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * MAX_HEADER_BYTES + b"0\r\n"
        )
        reader, writer = await harness.connect(chunked_request + b"\r\n")
        await reader.readuntil(b"done")
        await harness.send_get(connection=(reader, writer))
        writer.write(chunked_request + b"x: " + b"y" * 2 * MAX_HEADER_BYTES)
        await read_to_end(reader)
        await wait_until_async(lambda: not harness.connections)

    run_scenario(scenario)


@pytest.mark.parametrize(
    ("data", "timeout_seconds", "expected_start"),
    [
        (b"", READ_TIMEOUT_SECONDS, b""),
        (HEADERS, READ_TIMEOUT_SECONDS, b"HTTP/1.1 408"),
        (HEADERS + b"content-length: 99\r\n\r\n", BODY_TIMEOUT_SECONDS, b"HTTP/1.1 200"),
        (REQUEST + HEADERS, READ_TIMEOUT_SECONDS, b"HTTP/1.1 200"),
    ],
    ids=["silent", "headers", "unread_body", "second_request"],
)
def test_listener_closes_unfinished_request(run_scenario, data, timeout_seconds, expected_start):
    async def scenario(harness):
        reader, writer = await harness.connect(data)
        await harness.advance_clock(timeout_seconds - 1)
        writer.write(b"x" if data else b"")  # more bytes must not extend the deadline
        await harness.advance_clock(0)
        assert not reader.at_eof()
        await harness.advance_clock(2)
        assert (await read_to_end(reader))[:12] == expected_start

    run_scenario(scenario)


def test_listener_closes_idle_connection_after_late_body(run_scenario):
    async def scenario(harness):
        reader, writer = await harness.connect(HEADERS + b"content-length: 1\r\n\r\n")
        await reader.readuntil(b"done")
        writer.write(b"x")
        await harness.advance_clock(KEEP_ALIVE_SECONDS + 1)
        assert await read_to_end(reader) == b""

    run_scenario(scenario)


@pytest.mark.parametrize(("content_length", "sent_byte_count"), [(2, 2), (9999, 4096)])
def test_busy_listener_defers_handler_until_body_arrives(
    run_scenario, monkeypatch, content_length, sent_byte_count
):
    monkeypatch.setattr(http_connection, "MAX_HANDLERS_BEFORE_DEFERRAL", 0)

    async def scenario(harness):
        head = HEADERS.replace(b"/", b"/blocked", 1) + b"content-length: %d\r\n\r\n" % content_length
        stalled_reader, _ = await harness.connect(head)
        reader, writer = await harness.connect(head + bytes(sent_byte_count - 1))
        await harness.advance_clock(1)
        assert not harness.handler_entered.is_set()
        harness.handler_released.set()
        writer.write(b"x")
        assert (await reader.readuntil(b"done")).startswith(b"HTTP/1.1 200")
        await harness.advance_clock(BODY_TIMEOUT_SECONDS)
        assert await read_to_end(stalled_reader) == b""

    run_scenario(scenario)


def test_listener_keeps_idle_and_busy_connections(run_scenario):
    async def scenario(harness):
        idle = await harness.send_get()
        busy_reader, _ = await harness.connect(REQUEST.replace(b"/", b"/blocked", 1))
        await harness.handler_entered.wait()
        await harness.advance_clock(60)
        harness.handler_released.set()
        await busy_reader.readuntil(b"done")
        await harness.send_get(connection=idle)

    run_scenario(scenario)


@pytest.mark.parametrize("extra_header", [b"", b"connection: close\r\n"])
def test_listener_aborts_slow_reader(run_scenario, extra_header):
    async def scenario(harness):
        reader, _ = await harness.connect(HEADERS.replace(b"/", b"/large", 1) + extra_header + b"\r\n")
        await reader.readline()
        (connection,) = harness.connections
        await harness.advance_clock(WRITE_TIMEOUT_SECONDS + 1)
        await wait_until_async(lambda: connection not in harness.connections)
        assert len(await read_to_end(reader)) < LARGE_BYTES

    run_scenario(scenario)


def test_listener_limits_pipelined_requests(run_scenario):
    async def scenario(harness):
        reader, writer = await harness.connect(REQUEST * MAX_PIPELINED_REQUESTS)
        for _ in range(MAX_PIPELINED_REQUESTS):
            await reader.readuntil(b"done")
        writer.write(REQUEST.replace(b"/", b"/blocked", 1) + REQUEST * 1000)
        assert await read_to_end(reader) == b""

    run_scenario(scenario)


@pytest.mark.parametrize("flood", ["silent", "half_sent", "keyless_idle", "other_tenant", "tls_handshake"])
def test_connection_flood_evicts_only_its_own_connections(run_scenario, authority, flood):
    async def scenario(harness):
        options, flood_readers = harness.client_options, []
        idle = await harness.send_get("/?tenant=a", **options)
        busy_reader, _ = await harness.connect(REQUEST.replace(b"/", b"/blocked", 1), **options)
        await harness.handler_entered.wait()
        for _ in range(3 * MAX_CONNECTIONS):
            if flood in ("keyless_idle", "other_tenant"):
                reader, _ = await harness.send_get("/?tenant=b" if flood == "other_tenant" else "/")
            else:
                reader, _ = await harness.connect(HEADERS if flood == "half_sent" else b"")
            flood_readers.append(reader)
        await harness.send_get("/?tenant=c", **options)
        await harness.send_get(connection=idle)
        harness.handler_released.set()
        await busy_reader.readuntil(b"done")
        for reader in flood_readers[: 3 - MAX_CONNECTIONS]:
            assert await read_to_end(reader) == b""
        if flood == "tls_handshake":
            await harness.advance_clock(READ_TIMEOUT_SECONDS + 1)
            assert await read_to_end(flood_readers[-1]) == b""

    identity = authority.issue_certificate("127.0.0.1") if flood == "tls_handshake" else None
    run_scenario(scenario, identity and ServerCertificate(ServerTls(cert=identity.cert, key=identity.key)))


def test_server_limits_headers_without_key(server):
    assert server.http.get("/healthz", headers={"x": "y" * MAX_HEADER_BYTES}).status_code == 431


@contextlib.asynccontextmanager
async def open_grpc_channel(admit_request=None, handler=None):
    server, health_servicer = grpc.aio.server(), health.aio.HealthServicer()
    service = advisor_pb2.DESCRIPTOR.services_by_name["AdvisorService"]
    grpc_methods.add_methods(server, service, dict.fromkeys(service.methods_by_name, handler), admit_request)
    grpc_standard_services.add_standard_services(server, health_servicer, [])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            yield channel
    finally:
        await server.stop(None)


@pytest.mark.parametrize(
    ("method", "has_key", "expected_code"),
    [
        ("kibitz.v1.AdvisorService/Decide", False, "UNAUTHENTICATED"),
        ("kibitz.v1.AdvisorService/Decide", True, "DEADLINE_EXCEEDED"),
        ("kibitz.v1.AdvisorService/BatchDecide", True, "DEADLINE_EXCEEDED"),
        ("grpc.health.v1.Health/Check", False, "DEADLINE_EXCEEDED"),
        ("grpc.health.v1.Health/Watch", False, "DEADLINE_EXCEEDED"),
        ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", False, "DEADLINE_EXCEEDED"),
    ],
)
def test_grpc_ends_call_whose_request_never_arrives(monkeypatch, method, has_key, expected_code):
    for module in (grpc_methods, grpc_standard_services):
        monkeypatch.setattr(module, "READ_TIMEOUT_SECONDS", 0.01)

    def admit_request(_):
        if not has_key:
            raise UnauthenticatedError("no key")

    async def scenario():
        async with open_grpc_channel(admit_request) as channel:
            return (await channel.stream_stream(f"/{method}")().code()).name

    assert asyncio.run(scenario()) == expected_code


def test_grpc_evicts_oldest_unfinished_keyless_request(monkeypatch):
    monkeypatch.setattr(grpc_standard_services, "MAX_PENDING_READS", 2)
    monkeypatch.setattr(grpc_standard_services, "READ_TIMEOUT_SECONDS", None)

    async def scenario():
        async with open_grpc_channel() as channel:
            calls = [channel.stream_stream("/grpc.health.v1.Health/Check")() for _ in range(5)]
            await wait_until_async(lambda: sum(call.done() for call in calls) == 3)
            return await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())

    assert asyncio.run(scenario()).status == health_pb2.HealthCheckResponse.SERVING


def test_grpc_holds_permits_until_large_response_is_read():
    limiter = ConcurrencyLimiter("test", 2)

    def admit_request(context):
        context.limiter = limiter
        context.acquire_permits(1)

    async def handle_request(*_):
        return advisor_pb2.DecideResponse(move="x" * LARGE_BYTES)

    async def scenario():
        async with open_grpc_channel(admit_request, handle_request) as channel:
            unread_call = channel.stream_stream("/kibitz.v1.AdvisorService/BatchDecide")()
            await unread_call.write(b"")
            await unread_call.initial_metadata()
            return await channel.stream_stream("/kibitz.v1.AdvisorService/Decide")().code()

    assert asyncio.run(scenario()) == grpc.StatusCode.RESOURCE_EXHAUSTED
