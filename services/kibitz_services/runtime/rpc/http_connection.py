"""One HTTP connection, with the limits on size and time that uvicorn lacks. They precede authentication."""

import contextlib
import math
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from kibitz.errors import RemoteError
from kibitz.wire.proto_json import to_json
from kibitz.wire.status import encode_error
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.rpc.connection_table import ConnectionTable
from kibitz_services.runtime.rpc.context import READ_TIMEOUT_SECONDS

MAX_HEADER_BYTES, MAX_HEADER_COUNT, MAX_PIPELINED_REQUESTS = 32 * 1024, 100, 32
WRITE_TIMEOUT_SECONDS = 30
# For a body that no handler reads. A handler's own timeout comes first, and is answered with 408.
BODY_TIMEOUT_SECONDS = READ_TIMEOUT_SECONDS + 2
# Once MAX_HANDLERS_BEFORE_DEFERRAL handlers run, the next is deferred until its request body is complete
# or has MAX_DEFERRED_BODY_BYTES.
# A handler doubles the cost of a stalled request, and a flood of those would fill the accept queue.
MAX_HANDLERS_BEFORE_DEFERRAL, MAX_DEFERRED_BODY_BYTES = 256, 4096


class HttpConnection(HttpToolsProtocol):
    """A handler finds it in `scope["state"]["connection"]`. The listener calls `enforce_timeouts`."""

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        table: ConnectionTable[HttpConnection],
        clock: Callable[[], float],
    ) -> None:
        super().__init__(config, server_state, {"connection": self})
        self._connection_table, self._clock = table, clock
        self._read_deadline, self._write_deadline = clock() + READ_TIMEOUT_SECONDS, math.inf
        self._header_bytes = 0  # received since the last header block, body chunk or request ended
        self._is_reading_body = False
        self._running_cycle: RequestResponseCycle | None = None
        self._deferred_app: Any = None  # for `self.cycle`, while its handler is deferred

    def start(self, client_socket: socket.socket) -> None:
        """Serve `client_socket`, which counts against the connection limit even during its TLS handshake."""
        self._connection_table.add(self)
        self._socket, self._handshake_task = (
            client_socket,
            self.loop.create_task(self._open_transport(client_socket)),
        )

    async def _open_transport(self, client_socket: socket.socket) -> None:
        try:
            client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self.loop.connect_accepted_socket(lambda: self, client_socket, ssl=self.config.ssl)
        except OSError:  # the peer disconnected, or failed the TLS handshake
            self._connection_table.remove(self)
            client_socket.close()

    def record_tenant(self, tenant: str) -> None:
        self._connection_table.record_request(self, tenant)

    @property
    def is_busy(self) -> bool:
        return self.cycle is not None and not (self.cycle.response_complete or self._is_reading_body)

    def abort(self) -> None:
        if self.transport is not None:
            self.transport.abort()
        # This also ends a TLS handshake, and a transport that is closing with unsent data.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def enforce_timeouts(self) -> None:
        now = self._clock()
        is_writing = self.transport is not None and self.transport.get_write_buffer_size() > 0
        self._write_deadline = (
            min(self._write_deadline, now + WRITE_TIMEOUT_SECONDS) if is_writing else math.inf
        )
        if now > self._write_deadline:
            metrics.DROPPED_CONNECTIONS.labels("write_timeout").inc()
            self.abort()
        elif now > self._read_deadline and not (self.is_busy or self.pipeline or is_writing):
            if (
                self.transport is None
                or self.scope is None
                or self._is_reading_body
                or not self._header_bytes
            ):
                metrics.DROPPED_CONNECTIONS.labels("read_timeout").inc()
                self.abort()
            else:
                message = f"the request's headers did not arrive within {READ_TIMEOUT_SECONDS} s"
                self._reject(
                    "read_timeout", HTTPStatus.REQUEST_TIMEOUT, RemoteError("DEADLINE_EXCEEDED", message)
                )

    def _reject(self, cause: str, status: HTTPStatus, error: RemoteError) -> None:
        """Close the connection, with a response unless it could be mistaken for another request's."""
        if self.transport.is_closing():
            return
        metrics.DROPPED_CONNECTIONS.labels(cause).inc()
        if not (self.is_busy or self._is_reading_body):
            body = to_json(encode_error(error)) + "\n"
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )
        self.transport.close()

    def _reject_headers(self) -> None:
        message = f"the headers are over the limit of {MAX_HEADER_BYTES} bytes or {MAX_HEADER_COUNT} fields"
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        self._reject("header_limit", status, RemoteError("RESOURCE_EXHAUSTED", message))

    def data_received(self, data: bytes | memoryview) -> None:
        remaining = memoryview(data)
        while remaining and not self.transport.is_closing():
            if self._read_deadline == math.inf:  # on any byte, as the parser skips blank lines silently
                self._read_deadline = self._clock() + READ_TIMEOUT_SECONDS
            max_chunk_bytes = MAX_HEADER_BYTES - self._header_bytes
            chunk, remaining = remaining[:max_chunk_bytes], remaining[max_chunk_bytes:]
            self._header_bytes += len(chunk)
            super().data_received(chunk)
            if self._header_bytes >= MAX_HEADER_BYTES:
                self._reject_headers()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            metrics.DROPPED_CONNECTIONS.labels("pipeline_limit").inc()
            self.abort()
            raise httptools.HttpParserError("too many pipelined requests")
        if self._read_deadline == math.inf:
            self._read_deadline = self._clock() + READ_TIMEOUT_SECONDS
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADER_COUNT:
            self._reject_headers()
            raise httptools.HttpParserError("too many header fields")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if not self.pipeline:
            self._running_cycle = self.cycle
        self._header_bytes, self._is_reading_body = 0, True
        self._read_deadline = self._clock() + BODY_TIMEOUT_SECONDS

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        is_incomplete = cycle.more_body and len(cycle.body) < MAX_DEFERRED_BODY_BYTES
        if is_incomplete and len(self.tasks) >= MAX_HANDLERS_BEFORE_DEFERRAL:
            self._deferred_app = app
        else:
            self._deferred_app = None
            super()._start_asgi_task(cycle, app)

    def _retry_deferred_handler(self) -> None:
        if self._deferred_app:
            self._start_asgi_task(self.cycle, self._deferred_app)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)
        self._retry_deferred_handler()

    def on_message_complete(self) -> None:
        self._header_bytes, self._is_reading_body, self._read_deadline = 0, False, math.inf
        super().on_message_complete()
        self._retry_deferred_handler()
        if self.cycle.response_complete and self.timeout_keep_alive_task is None:
            # The rest of a rejected request's body has cancelled uvicorn's keep-alive timer.
            self._read_deadline = self._clock() + self.timeout_keep_alive

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # an idle connection must not retain an unread body
        if self.pipeline:
            self._running_cycle = self.pipeline[-1][0]
            if self._read_deadline < math.inf:  # reading was paused
                self._read_deadline = self._clock() + BODY_TIMEOUT_SECONDS
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._write_deadline = math.inf
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection_table.remove(self)
        if self.pipeline and self._running_cycle:  # uvicorn notifies only the last pipelined request
            self._running_cycle.disconnected = True
            self._running_cycle.message_event.set()
        super().connection_lost(exc)
