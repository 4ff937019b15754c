"""Divides the scheduler's measured time between tenants, and between live play and reviews."""

from collections.abc import Collection

REVIEW_CAPACITY_FRACTION = 0.25  # of scheduler time and in-flight permits, for post-game reviews
MAX_IDLE_CREDIT_SECONDS = 0.05  # the credit that idle time can earn; it covers a card game's default budget
QUANTUM_SECONDS = 0.005  # tenants whose usage differs by less than this share a step


class TenantFairQueue:
    """Fair queueing by virtual time: the tenant that has used the least time is served first."""

    def __init__(self) -> None:
        self._used_seconds: dict[str, float] = {}
        self._min_used_seconds = 0.0

    def _get_used_seconds(self, tenant: str) -> float:
        return max(self._used_seconds.get(tenant, 0.0), self._min_used_seconds)

    def select_tenants(self, waiting_tenants: Collection[str]) -> list[str]:
        """Return the tenants that the next step may serve, in order of priority."""
        tenants = sorted(waiting_tenants, key=self._get_used_seconds)
        max_used_seconds = self._get_used_seconds(tenants[0]) + QUANTUM_SECONDS
        return [tenant for tenant in tenants if self._get_used_seconds(tenant) <= max_used_seconds]

    def record_usage(self, tenant: str, seconds: float) -> None:
        """Charge `seconds` to a tenant that was the only one waiting, or that `select_tenants` returned."""
        used_seconds = self._get_used_seconds(tenant)
        self._used_seconds[tenant] = used_seconds + seconds
        if used_seconds - MAX_IDLE_CREDIT_SECONDS > self._min_used_seconds:
            self._min_used_seconds = used_seconds - MAX_IDLE_CREDIT_SECONDS


class ReviewCredit:
    """Gives reviews REVIEW_CAPACITY_FRACTION of the time while live play waits. Idling earns no credit."""

    def __init__(self) -> None:
        self._credit_seconds = 0.0

    @property
    def is_positive(self) -> bool:
        """Whether the next step belongs to reviews."""
        return self._credit_seconds > 0

    def record_live_step(self, seconds: float, *, has_waiting_reviews: bool) -> None:
        if not (has_waiting_reviews or self._credit_seconds):
            return
        # The cap keeps a stalled inference call from being followed by a long run of review steps.
        credit_seconds = self._credit_seconds + REVIEW_CAPACITY_FRACTION * seconds
        self._credit_seconds = min(credit_seconds, 2 * MAX_IDLE_CREDIT_SECONDS if has_waiting_reviews else 0)

    def record_review_step(self, seconds: float, *, has_waiting_live_jobs: bool) -> None:
        self._credit_seconds -= (1 - REVIEW_CAPACITY_FRACTION) * seconds
        if not has_waiting_live_jobs:
            self._credit_seconds = max(
                self._credit_seconds, -REVIEW_CAPACITY_FRACTION * MAX_IDLE_CREDIT_SECONDS
            )
