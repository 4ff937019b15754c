"""Sheds load by the delay of gRPC's internal queue, where calls wait while the event loop is busy.

gRPC does not expose that queue, so the server measures it with probe calls to itself over a Unix socket.
"""

import asyncio
import contextlib
import math
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

import grpc

from kibitz_services.runtime.observability import metrics

PROBE_INTERVAL_SECONDS = 0.05
DELAY_THRESHOLD_SECONDS = 0.1
BURST_TOLERANCE_SECONDS = 1.0  # a shorter period above the threshold is a burst, and sheds nothing
COOLDOWN_SECONDS = 2.0  # for this long after an overload, bursts are not tolerated
MAX_PENDING_PROBES = 64
# With fewer calls ahead of a probe, the machine is slow, and shedding would not help.
MIN_QUEUED_CALLS_TO_SHED = 32
_MOVE_METHODS = ("Decide", "BatchDecide", "StreamDecide")
_PROBE_SERVICE = "kibitz.internal.Backlog"


class QueueDelayMonitor:
    """Every time is in seconds of `time.perf_counter`."""

    def __init__(self) -> None:
        self._pending_probe_times = deque[float]()  # the send times of the probes that are still queued
        self._has_new_calls, self._last_below_threshold_at, self._cooldown_until = False, 0.0, 0.0
        self._recent_call_times = deque[float](maxlen=MIN_QUEUED_CALLS_TO_SHED)  # when they were dequeued
        self._recent_tenants = deque[str](maxlen=MIN_QUEUED_CALLS_TO_SHED)  # of those calls
        self._recent_methods = deque[str](maxlen=MIN_QUEUED_CALLS_TO_SHED)

    def is_delayed(self, now: float, threshold_seconds: float = DELAY_THRESHOLD_SECONDS) -> bool:
        """Return whether the oldest pending probe has waited longer than `threshold_seconds`."""
        return bool(self._pending_probe_times) and now - self._pending_probe_times[0] > threshold_seconds

    def should_shed(self, now: float, tenant: str = "", method: str = "") -> bool:
        """Record a call, and return whether to reject it.

        Calls are shed only in alternate probe intervals, so that a flood cannot stop all useful work.
        """
        self._has_new_calls = True
        self._recent_call_times.append(now)
        self._recent_tenants.append(tenant)
        self._recent_methods.append(method)
        if not self.is_delayed(now):
            self._last_below_threshold_at = now
            return False
        if (
            len(self._recent_call_times) < MIN_QUEUED_CALLS_TO_SHED
            or self._recent_call_times[0] < self._pending_probe_times[0]
        ):
            return False
        if now - self._last_below_threshold_at > BURST_TOLERANCE_SECONDS or now < self._cooldown_until:
            self._cooldown_until = now + COOLDOWN_SECONDS
        return (
            now < self._cooldown_until
            and math.floor(now / PROBE_INTERVAL_SECONDS) % 2 == 0
            and self.is_heavy_tenant(tenant)
            and not self._is_exempt(method)
        )

    def _is_exempt(self, method: str) -> bool:
        """A table waits for its move, so other calls, such as retries of RecordGame, are shed first."""
        move_call_count = sum(recent_method in _MOVE_METHODS for recent_method in self._recent_methods)
        return method in _MOVE_METHODS and 2 * move_call_count <= len(self._recent_methods)

    def is_heavy_tenant(self, tenant: str) -> bool:
        """Return whether `tenant` sent at least 1 / (n + 1) of the recent calls of n tenants."""
        return (
            self._recent_tenants.count(tenant) * (len(set(self._recent_tenants)) + 1)
            >= MIN_QUEUED_CALLS_TO_SHED
        )

    def record_probe_sent(self, now: float) -> None:
        if len(self._pending_probe_times) == MAX_PENDING_PROBES:
            self._pending_probe_times.pop()
        self._pending_probe_times.append(now)

    def record_probe_arrival(self, sent_at: float) -> None:
        while self._pending_probe_times and self._pending_probe_times[0] <= sent_at:
            self._pending_probe_times.popleft()

    async def _handle_probe(self, content: bytes, _: Any) -> bytes:
        metrics.QUEUE_WAIT_SECONDS.labels("grpc").observe(time.perf_counter() - float(content))
        self.record_probe_arrival(float(content))
        return b""

    async def _send_probes(self, channel: grpc.aio.Channel) -> None:
        send_probe: Any = channel.unary_unary(f"/{_PROBE_SERVICE}/Probe")
        pending_calls = deque[Any](maxlen=MAX_PENDING_PROBES)
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            # A probe that gRPC has rejected stays pending until a later one arrives.
            if self._has_new_calls or self._pending_probe_times:
                self._has_new_calls, now = False, time.perf_counter()
                self.record_probe_sent(now)
                pending_calls.append(send_probe(repr(now).encode()))

    @contextlib.asynccontextmanager
    async def monitor_server(self, server: grpc.aio.Server) -> AsyncIterator[None]:
        """Probe `server` for the duration of the block, which must be entered before the server starts."""
        methods: dict[str, Any] = {"Probe": grpc.unary_unary_rpc_method_handler(self._handle_probe)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_PROBE_SERVICE, methods)])
        with tempfile.TemporaryDirectory(prefix="kibitz-") as directory:
            server.add_insecure_port(address := f"unix:{directory}/backlog")
            async with grpc.aio.insecure_channel(address) as channel:
                probe_task = asyncio.create_task(self._send_probes(channel))
                try:
                    yield
                finally:
                    probe_task.cancel()
