"""The deadlines of a request, and every margin that is subtracted from its budget.

Times are in seconds on the policy's clock.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

# For the response to reach a gRPC client, which discards a late one.
RPC_MARGIN_FRACTION, RPC_MARGIN_SECONDS = 0.1, 0.002
# For building the response.
RESPONSE_MARGIN_SECONDS, MAX_RESPONSE_MARGIN_FRACTION = 0.002, 0.25
# For building and serializing each response of a batch.
BATCH_MARGIN_SECONDS_PER_RESPONSE = 50e-6
# For the longer waits in the event loop while calls overlap.
CONCURRENCY_MARGIN_FRACTION, MAX_CONCURRENCY_MARGIN_SECONDS = 0.3, 0.015
# A call waits for the event loop several times, mostly where the server cannot measure it.
LAG_MARGIN_FACTOR = 12
# For other calls' first rounds of search, when every call overlaps another.
MAX_FIRST_ROUND_RESERVE_SECONDS = 0.02
# In the search service, so that later rounds cause no overrun, whose margin would shorten first rounds too.
ROUND_TRIP_RESERVE_SECONDS = 0.004
# For the round trip between the gateway and the search service.
MIN_LATENCY_MARGIN_FRACTION, MAX_LATENCY_MARGIN_FRACTION = 0.1, 0.6

type Clock = Callable[[], float]


def read_clock() -> float:
    """Return the time on the default clock, which the agents also use."""
    return time.perf_counter()


class Deadlines(NamedTuple):
    """The three deadlines of one request."""

    response: float
    """An answer after this time counts as late."""
    fallback: float
    """The engine stops waiting for inference. A job with no output by then falls back to the heuristic."""
    search: float
    """A search is stopped if it cannot finish its round by this time. It is never after `fallback`."""


NO_DEADLINES = Deadlines(math.inf, math.inf, math.inf)


class LatencyMargin:
    """Estimates the margin for the search service's round trip, as a decaying peak of its overruns."""

    SAFETY_FACTOR, DECAY_FACTOR, MAX_SECONDS = 1.5, 0.9, 0.03

    def __init__(self) -> None:
        self.seconds = 0.0

    def record_overrun(self, overrun_seconds: float) -> None:
        """Record how long after its search timeout a response arrived; negative if it was early."""
        peak_seconds = min(self.SAFETY_FACTOR * overrun_seconds, self.MAX_SECONDS)
        self.seconds = max(peak_seconds, self.DECAY_FACTOR * self.seconds)


@dataclass(frozen=True, slots=True)
class DeadlinePolicy:
    """Derives deadlines from a budget. Only the process that faces the client applies margins."""

    clock: Clock = read_clock
    applies_margins: bool = True
    """False in the search service, whose timeouts come from a gateway that has applied them all."""

    def create_deadlines(
        self, budget_seconds: float, received_at: float, rpc_deadline: float = math.inf
    ) -> Deadlines:
        """Return the deadlines of a request, from the earlier of its budget's end and `rpc_deadline`."""
        if rpc_deadline != math.inf:
            budget_seconds = min(budget_seconds, self._get_usable_seconds(rpc_deadline - received_at))
        response = search = received_at + budget_seconds
        if self.applies_margins:
            search -= min(RESPONSE_MARGIN_SECONDS, MAX_RESPONSE_MARGIN_FRACTION * budget_seconds)
        return Deadlines(response, search, search)

    def _get_usable_seconds(self, rpc_timeout_seconds: float) -> float:
        if self.applies_margins:
            return (1 - RPC_MARGIN_FRACTION) * rpc_timeout_seconds - RPC_MARGIN_SECONDS
        return rpc_timeout_seconds

    def apply_batch_margin(
        self, job_deadlines: Iterable[Deadlines], batch_size: int, rpc_deadline: float = math.inf
    ) -> list[Deadlines]:
        """Return `job_deadlines`, with time reserved for `batch_size` responses.

        If validating the batch has used up a budget, the fallback deadline is extended to allow one inference
        call, as the heuristic would be no faster. It is never extended beyond `rpc_deadline`.
        """
        now, batch_seconds = self.clock(), BATCH_MARGIN_SECONDS_PER_RESPONSE * batch_size
        margin = batch_seconds if self.applies_margins else 0.0
        min_fallback = now + min(2 * batch_seconds, self._get_usable_seconds(rpc_deadline - now) - margin)
        return [
            Deadlines(response, max(search - margin, min_fallback), search - margin)
            for response, _, search in job_deadlines
        ]

    def apply_concurrency_margin(self, deadlines: Deadlines, lag_seconds: float = 0.0) -> Deadlines:
        """Return the deadlines of a search that runs in this process while calls overlap.

        The event loop's mean `lag_seconds` shortens only the search, which frees CPU time and so reduces it.
        """
        if not self.applies_margins:
            return deadlines
        response, fallback, search = deadlines
        margin = min(CONCURRENCY_MARGIN_FRACTION * (search - self.clock()), MAX_CONCURRENCY_MARGIN_SECONDS)
        return Deadlines(response, fallback - margin, search - margin - LAG_MARGIN_FACTOR * lag_seconds)

    def get_refinement_deadline(self, deadlines: Deadlines, overlap_fraction: float) -> float:
        """Return the time after which a search may only finish its first round."""
        reserve_seconds = MAX_FIRST_ROUND_RESERVE_SECONDS * overlap_fraction
        if not self.applies_margins:
            reserve_seconds = max(reserve_seconds, ROUND_TRIP_RESERVE_SECONDS)
        return min(deadlines.search, deadlines.response - reserve_seconds)

    def get_search_timeout(self, deadlines: Deadlines, job_count: int, latency_seconds: float = 0.0) -> float:
        """Return the seconds that the search service may spend on one of the `job_count` jobs of an RPC.

        `latency_seconds` is the estimate of a `LatencyMargin`. The margin is at least the time to transfer
        the results, as a late response sends every job of the RPC to the heuristic.
        """
        remaining_seconds = deadlines.search - self.clock()
        margin = max(
            latency_seconds,
            BATCH_MARGIN_SECONDS_PER_RESPONSE * job_count,
            MIN_LATENCY_MARGIN_FRACTION * remaining_seconds,
        )
        return remaining_seconds - min(margin, MAX_LATENCY_MARGIN_FRACTION * remaining_seconds)

    def get_search_rpc_timeout(self, fallback_deadline: float) -> float:
        """Return the timeout of an RPC to the search service, given its jobs' latest fallback deadline.

        It is loose, so that a late response still updates the `LatencyMargin`. No job waits for it.
        """
        return 2 * (fallback_deadline - self.clock() + RPC_MARGIN_SECONDS)


DEFAULT_DEADLINE_POLICY = DeadlinePolicy()
