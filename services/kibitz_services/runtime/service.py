"""A service's lifecycle: listen, warm up, serve, and drain on SIGTERM or SIGINT."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine, Mapping
from importlib.metadata import version
from typing import Any

import grpc
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kibitz.adapters.grpc_channels import (
    ACCEPTING_HEALTH_SERVICE,
    READY_HEALTH_SERVICE,
    SERVER_KEEPALIVE_OPTIONS,
)
from kibitz.advisor.messages import MAX_MESSAGE_BYTES
from kibitz.advisor.time_slicing import defer_slices
from kibitz.errors import UnavailableError
from kibitz.storage.database import Database
from kibitz_services.runtime.garbage_collection import minimize_collection_pauses
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.periodic import PeriodicTask
from kibitz_services.runtime.rpc.connection_table import raise_descriptor_limit
from kibitz_services.runtime.rpc.context import READ_TIMEOUT_SECONDS, Handler, Interceptor, RequestContext
from kibitz_services.runtime.rpc.grpc_methods import add_methods
from kibitz_services.runtime.rpc.grpc_standard_services import add_standard_services
from kibitz_services.runtime.rpc.limiter import shed_request
from kibitz_services.runtime.rpc.listeners import (
    SHUTDOWN_GRACE_SECONDS,
    HttpListener,
    create_app,
    listen_for_grpc,
)
from kibitz_services.runtime.rpc.queue_delay import QueueDelayMonitor
from kibitz_services.runtime.settings import Settings
from kibitz_services.runtime.tls import ServerCertificate

MAX_OPS_CONNECTIONS = 256
# While calls wait longer than this in gRPC's queue, which all tenants share, CPU-bound work yields to I/O.
SLICE_DEFERRAL_QUEUE_DELAY_SECONDS = 0.025

log = logging.getLogger(__name__)


async def get_metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


class Service:
    """Call `add_grpc_services` and `create_http_app`, then `run`. Create it inside the event loop."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.settings, self._grpc_services = settings, list[str]()
        self.addresses: dict[str, str] = {}
        """The bound addresses, under the keys "grpc", "http" and "ops", once `run` has opened them."""
        self.resources = contextlib.AsyncExitStack()
        """Closed after the last call has finished."""
        self._state, self._ready_gauge = "warming up", metrics.READY.labels(name, version("kibitz"))
        self.is_accepting_calls = False
        # The API's HTTP port, the probes' port and gRPC get at most 1/4, 1/16 and 1/2 of the descriptors.
        descriptor_limit = raise_descriptor_limit()
        self._max_http_connections = min(settings.max_connections, descriptor_limit // 4)
        self._max_ops_connections = min(settings.max_connections, descriptor_limit // 16, MAX_OPS_CONNECTIONS)
        self._grpc_server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                ("grpc.max_connection_age_ms", round(1000 * settings.connection_seconds)),
                ("grpc.server_handshake_timeout_ms", 1000 * READ_TIMEOUT_SECONDS),
                (
                    "grpc.max_allowed_incoming_connections",
                    min(4 * settings.max_connections, descriptor_limit // 2),
                ),
                *SERVER_KEEPALIVE_OPTIONS,
                # If always enabled, a second server on the same port would silently receive half the calls.
                ("grpc.so_reuseport", int(settings.workers > 1)),
            ]
        )
        self._health_servicer, self.queue_monitor = health.aio.HealthServicer(), QueueDelayMonitor()
        self._http_app: FastAPI | None = None
        self.drain_callbacks: list[Callable[[], None]] = []
        self.stop_callbacks: list[Callable[[], None]] = []
        """Called after the drain, to end the calls that would not finish by themselves."""
        self.ops_app = self._add_probe_routes(create_app())
        """The app of the ops port, which serves probes and metrics."""
        self.ops_app.add_api_route("/metrics", get_metrics)

    def open_database(self) -> Database:
        """Open the configured database, which is closed with `resources`."""
        return self.resources.enter_context(contextlib.closing(self.settings.open_database()))

    def create_http_app(self) -> FastAPI:
        """Create the app that `run` serves on the HTTP port."""
        self._http_app = self._add_probe_routes(create_app())
        return self._http_app

    async def start_accepting_calls(self) -> None:
        """Accept calls from now on, even if not ready. Otherwise `run` calls this after the warm-up."""
        # A full garbage collection over numba's objects would exceed a decision's time budget.
        minimize_collection_pauses()
        self.is_accepting_calls = True
        await self._health_servicer.set(ACCEPTING_HEALTH_SERVICE, health_pb2.HealthCheckResponse.SERVING)

    def wrap_interceptor(self, interceptor: Interceptor) -> Interceptor:
        """Return `interceptor`, preceded by the warm-up check and followed by admission control."""

        def admit_request(context: RequestContext) -> None:
            if not self.is_accepting_calls:
                raise UnavailableError("the server is warming up; /readyz returns 200 when it is ready")
            interceptor(context)
            if context.transport == "grpc":
                if context.is_streaming or self.queue_monitor.is_delayed(
                    context.received_at, SLICE_DEFERRAL_QUEUE_DELAY_SECONDS
                ):
                    defer_slices()  # gRPC delivers one queued call per loop iteration
                # Rejecting a stream would save nothing, as its work is queued and its count is limited.
                if (
                    self.queue_monitor.should_shed(context.received_at, context.tenant, context.method)
                    and not context.is_streaming
                ):
                    raise shed_request("overload", "calls arrive faster than the server can read them")
            context.acquire_permits(1)

        return admit_request

    def add_grpc_services(
        self, file: FileDescriptor, handlers: Mapping[str, Handler], interceptor: Interceptor
    ) -> None:
        """Serve the services of the .proto `file`. `handlers` maps each method's name to its handler."""
        for service in file.services_by_name.values():
            add_methods(self._grpc_server, service, handlers, self.wrap_interceptor(interceptor))
            self._grpc_services.append(service.full_name)

    def _add_probe_routes(self, app: FastAPI) -> FastAPI:
        async def check_liveness() -> Response:
            return PlainTextResponse("alive\n")

        async def check_readiness() -> Response:
            return PlainTextResponse(f"{self._state}\n", 200 if self._state == "ready" else 503)

        app.add_api_route("/healthz", check_liveness)
        app.add_api_route("/readyz", check_readiness)
        return app

    async def _set_state(self, state: str, **log_fields: str) -> None:
        self._state = state
        self._ready_gauge.set(state == "ready")
        statuses = health_pb2.HealthCheckResponse
        readiness = dict.fromkeys((READY_HEALTH_SERVICE, *self._grpc_services), state == "ready")
        for name, is_serving in (readiness | {ACCEPTING_HEALTH_SERVICE: self.is_accepting_calls}).items():
            await self._health_servicer.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)
        log.info(state, extra=log_fields)

    async def _open_listeners(self) -> tuple[list[HttpListener], dict[str, str]]:
        settings, tls, listeners = self.settings, None, dict[str, HttpListener]()
        if settings.tls:
            tls = ServerCertificate(settings.tls)
            self.resources.enter_context(
                PeriodicTask("renewing the certificate", tls.reload_if_changed, settings.poll_seconds)
            )
        if self._http_app:
            listeners["http"] = HttpListener(
                "HTTP",
                self._http_app,
                settings.host,
                settings.http_port,
                tls,
                settings.workers > 1,
                max_connections=self._max_http_connections,
            )
        if settings.ops_port is not None:
            listeners["ops"] = HttpListener(
                "probes and metrics",
                self.ops_app,
                settings.host,
                settings.ops_port,
                max_connections=self._max_ops_connections,
            )
        addresses = {name: listener.url for name, listener in listeners.items()}
        if self._grpc_services:
            add_standard_services(self._grpc_server, self._health_servicer, self._grpc_services)
            addresses["grpc"] = listen_for_grpc(self._grpc_server, settings.host, settings.grpc_port, tls)
            await self.resources.enter_async_context(self.queue_monitor.monitor_server(self._grpc_server))
            await self._grpc_server.start()
        return list(listeners.values()), addresses

    async def run(self, warm_up: Coroutine[Any, Any, object] | None = None) -> None:
        """Open the ports, await `warm_up`, and serve until SIGTERM or SIGINT. Then drain and stop."""
        stop_event = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        warm_up_coroutine = warm_up or asyncio.sleep(0)
        self.resources.callback(warm_up_coroutine.close)  # in case it is never started
        listeners, self.addresses = await self._open_listeners()
        await self._set_state("warming up", **self.addresses)
        listener_tasks = [asyncio.create_task(listener.serve()) for listener in listeners]
        try:
            warm_up_task, stop_task = (
                asyncio.create_task(warm_up_coroutine),
                asyncio.create_task(stop_event.wait()),
            )
            await asyncio.wait([warm_up_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
            if warm_up_task.cancel():
                await asyncio.wait([warm_up_task])
            else:
                warm_up_task.result()
                await self.start_accepting_calls()
                await self._set_state("ready", **self.addresses)
                await stop_event.wait()
                for callback in self.drain_callbacks:
                    callback()
                await self._set_state("draining")
                await asyncio.sleep(self.settings.drain_seconds)
        finally:
            for callback in self.stop_callbacks:
                callback()
            for listener in listeners:
                listener.should_exit = True
            await asyncio.gather(self._grpc_server.stop(SHUTDOWN_GRACE_SECONDS), *listener_tasks)
