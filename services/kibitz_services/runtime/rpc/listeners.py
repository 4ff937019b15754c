"""Opens a service's HTTP and gRPC ports."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Iterator

import grpc
import uvicorn
from fastapi import FastAPI

from kibitz.advisor.messages import MAX_BUDGET_MS
from kibitz.errors import KibitzError
from kibitz.failure_logger import FailureLogger
from kibitz_services.runtime.rpc.connection_table import ConnectionTable
from kibitz_services.runtime.rpc.http_connection import HttpConnection
from kibitz_services.runtime.tls import ServerCertificate

SHUTDOWN_GRACE_SECONDS = MAX_BUDGET_MS // 1000 + 5
KEEP_ALIVE_SECONDS = 75  # above a load balancer's typical 60, so that the load balancer closes first
MAX_ACCEPTS_PER_ITERATION, ACCEPT_RETRY_INTERVAL_SECONDS = 64, 0.1
TICKS_PER_TIMEOUT_CHECK = 5  # uvicorn ticks ten times a second


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def create_app() -> FastAPI:
    """Return an app without an OpenAPI schema or FastAPI's own telemetry."""
    # That telemetry would export paths, which contain game ids.
    disabled_telemetry = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    return FastAPI(openapi_url=None, telemetry=disabled_telemetry)  # type: ignore[arg-type]


def _create_listening_socket(purpose: str, host: str, port: int, reuse_port: bool) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048, reuse_port=reuse_port)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", error)
        raise KibitzError(f"cannot listen for {purpose} on {_format_address(host, port)}: {reason}") from None


def find_free_port(purpose: str, host: str, port: int) -> int:
    """Return `port` if it is free, or any free port if it is 0. `purpose` names it in the KibitzError."""
    with _create_listening_socket(purpose, host, port, reuse_port=False) as test_socket:
        return int(test_socket.getsockname()[1])


class HttpListener(uvicorn.Server):
    """A uvicorn server with the limits of `HttpConnection`. The constructor binds the port."""

    def __init__(
        self,
        purpose: str,
        app: FastAPI,
        host: str,
        port: int,
        tls: ServerCertificate | None = None,
        reuse_port: bool = False,
        *,
        max_connections: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._connection_table, self._clock = ConnectionTable[HttpConnection](max_connections), clock
        self.socket = _create_listening_socket(purpose, host, port, reuse_port)
        self.url = f"{'https' if tls else 'http'}://{_format_address(host, self.socket.getsockname()[1])}"
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
            ssl_context_factory=tls.get_ssl_context if tls else None,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Accept here and not in uvicorn, which sees a connection only after its TLS handshake."""
        await super().startup([])
        self.socket.setblocking(False)
        self._accept_task = asyncio.create_task(self._accept_connections())

    async def _accept_connections(self) -> None:
        loop, failure_logger = asyncio.get_running_loop(), FailureLogger("accepting HTTP connections")
        while True:
            try:
                client_socket, _ = await loop.sock_accept(self.socket)
                self._start_connection(client_socket)
                with contextlib.suppress(BlockingIOError):
                    for _ in range(MAX_ACCEPTS_PER_ITERATION - 1):
                        self._start_connection(self.socket.accept()[0])
                failure_logger.record_recovery()
            except OSError as error:  # such as EMFILE
                failure_logger.record_failure(str(error))
                await asyncio.sleep(ACCEPT_RETRY_INTERVAL_SECONDS)

    def _start_connection(self, client_socket: socket.socket) -> None:
        HttpConnection(self.config, self.server_state, self._connection_table, self._clock).start(
            client_socket
        )

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_TIMEOUT_CHECK == 0:
            self.enforce_timeouts()
        return await super().on_tick(counter)

    def enforce_timeouts(self) -> None:
        for connection in self._connection_table:
            connection.enforce_timeouts()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accept_task.cancel()
        await asyncio.wait([self._accept_task])
        await super().shutdown([self.socket])

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers: `Service` has its own, and stops its servers in order."""
        yield


def listen_for_grpc(server: grpc.aio.Server, host: str, port: int, tls: ServerCertificate | None) -> str:
    """Bind `server` to `host` and `port`, and return the address with the actual port."""
    address = _format_address(host, port)
    try:
        port = (
            server.add_secure_port(address, tls.create_grpc_credentials())
            if tls
            else server.add_insecure_port(address)
        )
    except RuntimeError:
        raise KibitzError(f"cannot listen for gRPC on {address}; is it in use?") from None
    return _format_address(host, port)
