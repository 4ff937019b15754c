"""The state of one RPC on any transport: its tenant, deadline, permits, metrics and span."""

import functools
import logging
import math
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, NamedTuple

from opentelemetry.trace import Span
from prometheus_client import Counter, Histogram

from kibitz.errors import InvalidRequestError, RemoteError, get_status_code
from kibitz_services.runtime.observability import metrics, tracing
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter

READ_TIMEOUT_SECONDS = 10  # applies separately to a handshake, a request's headers and its body

log = logging.getLogger(__name__)

_in_flight_counts: dict[str, int] = {}  # by transport; cheaper than updating the gauge twice per call


class _MethodMetrics(NamedTuple):
    successes: Counter
    duration_seconds: Histogram


@functools.cache  # looking a series up by its labels takes longer than updating it
def _get_method_metrics(method: str, transport: str) -> _MethodMetrics:
    for status_code in ("INTERNAL", "UNAVAILABLE"):  # rate() would miss the first failures of a new series
        metrics.CALLS.labels(method, transport, status_code)
    _in_flight_counts.setdefault(transport, 0)
    metrics.CALLS_IN_PROGRESS.labels(transport).set_function(lambda: _in_flight_counts[transport])
    return _MethodMetrics(
        metrics.CALLS.labels(method, transport, "OK"),
        metrics.CALL_SECONDS.labels(method, transport),
    )


def log_invalid_request(error: InvalidRequestError) -> None:
    """Log the invalid field, but not the reason, which may name a hidden card."""
    log.debug("invalid request", extra={"field": error.field})


def make_internal_error() -> RemoteError:
    """Return the error that a client receives instead of an unexpected exception."""
    return RemoteError("INTERNAL", "internal server error; see the server's log")


def parse_bearer_token(headers: Mapping[str, str]) -> str:
    """Return the bearer token of the Authorization header, or ''."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class RequestContext:
    """A context manager around one RPC.

    On exit it releases the permits and records the metrics. It logs an unexpected exception, and replaces it
    with a RemoteError of code INTERNAL.
    """

    tenant = ""
    """The interceptor sets this and `limiter`."""
    limiter: ConcurrencyLimiter
    traceparent = ""
    is_streaming = False
    _permit_count = 0
    _span: Span | None = None

    def __init__(
        self, method: str, transport: str, headers: Mapping[str, Any], timeout_seconds: float | None = None
    ) -> None:
        """`timeout_seconds` is the time until the client's deadline, with no margin subtracted."""
        self.method, self.transport, self.headers = method, transport, headers
        self._metrics = _get_method_metrics(method, transport)
        self.received_at = self._started_at = time.perf_counter()
        self.rpc_deadline = math.inf if timeout_seconds is None else self.received_at + timeout_seconds

    def acquire_permits(self, permit_count: int, *, review: bool = False) -> None:
        """Hold at least `permit_count` permits of `limiter` until the RPC ends, or raise OverloadedError."""
        if permit_count > self._permit_count or review:
            self._permit_count = self.limiter.acquire(
                self.tenant, self._permit_count, permit_count, review=review
            )

    def release_permits(self) -> None:
        self.limiter.release(self.tenant, self._permit_count)
        self._permit_count = 0

    def start_span(self) -> None:
        """Start the RPC's span if tracing is enabled, as a child of the caller's `traceparent` if any."""
        if tracing.tracer:
            parent, attributes = self.headers.get("traceparent", ""), {"kibitz.transport": self.transport}
            self._span = tracing.start_server_span(self.method, parent, attributes)
            self.traceparent = tracing.format_traceparent(self._span)

    def __enter__(self) -> RequestContext:
        _in_flight_counts[self.transport] += 1
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if self._permit_count:
            self.limiter.release(self.tenant, self._permit_count)
        if error is None:
            status_code = "OK"
            self._metrics.successes.inc()
        else:
            status_code = get_status_code(error)
            metrics.CALLS.labels(self.method, self.transport, status_code).inc()
        self._metrics.duration_seconds.observe(time.perf_counter() - self._started_at)
        _in_flight_counts[self.transport] -= 1
        if self._span:
            tracing.end_span(self._span, status_code, {"kibitz.tenant": self.tenant})
        if isinstance(error, InvalidRequestError):
            log_invalid_request(error)
        if status_code == "INTERNAL":
            log.error("call failed", exc_info=error, extra={"method": self.method})
            raise make_internal_error() from None


Handler = Callable[[Any, RequestContext], Any]
"""Maps a request message to an awaitable response, or to an async generator of responses.

The handler of a bidirectional RPC takes a `MessageStream`, and returns an awaitable None.
"""

Interceptor = Callable[[RequestContext], None]
"""Runs before the request is read. It sets the context's `tenant` and `limiter`, or raises."""
