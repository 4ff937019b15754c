"""Measures an engine's load, from which the deadline policy derives the margins of searches."""

import math

CONCURRENCY_WINDOW_SECONDS = 1.0  # how long the engine counts as concurrent after two calls overlapped
OVERLAP_SMOOTHING, LAG_SMOOTHING = 1 / 16, 1 / 32
MAX_LAG_SECONDS = 0.01  # so that one long pause barely moves the mean


class LoadMonitor:
    """Exponential moving averages over an engine's calls. Only the event loop updates them."""

    def __init__(self) -> None:
        self.concurrent_until = -math.inf
        self.overlap_fraction = 0.0
        """The fraction of calls that arrive while a live call is in flight."""
        self.lag_seconds = 0.0
        """How long a finished call waits for the event loop. It grows when the machine is short of CPU."""

    def record_arrival(self, now: float, *, is_overlapping: bool) -> None:
        self.overlap_fraction += OVERLAP_SMOOTHING * (is_overlapping - self.overlap_fraction)
        if is_overlapping:
            self.concurrent_until = now + CONCURRENCY_WINDOW_SECONDS

    def record_lag(self, seconds: float) -> None:
        self.lag_seconds += LAG_SMOOTHING * (min(seconds, MAX_LAG_SECONDS) - self.lag_seconds)
