"""Admission control: a weighted limit on in-flight work, beyond which requests are shed."""

from kibitz.advisor.fair_share import REVIEW_CAPACITY_FRACTION
from kibitz.errors import OverloadedError
from kibitz_services.runtime.observability import metrics

MAX_TENANT_FRACTION = 0.75  # of the permits that other tenants do not hold, so that none can starve the rest
BYTES_PER_PERMIT = 4096


def shed_request(cause: str, reason: str) -> OverloadedError:
    """Count a shed request under the metric label `cause`, and return the error to raise for it."""
    metrics.SHED_CALLS.labels(cause).inc()
    return OverloadedError(f"{reason}; retry with backoff")


class ConcurrencyLimiter:
    """Limits the permits held on one event loop. A call takes one per decision, or per 4 kB if that is more.

    Each of n active tenants is guaranteed `capacity` / (n + 1) permits, even if earlier tenants hold the
    rest, so the total can exceed `capacity` by a factor that grows with log n.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self.capacity, self._total_permits, self._permits_by_tenant = capacity, 0, dict[str, int]()
        metrics.IN_FLIGHT_UTILIZATION.labels(name).set_function(lambda: self._total_permits / capacity)

    def acquire(self, tenant: str, held_count: int, requested_count: int, *, review: bool) -> int:
        """Raise a call's permits from `held_count` to `requested_count`, and return how many it now holds.

        Raises OverloadedError beyond the tenant's limit. The only call in flight is never rejected.
        """
        requested_count = max(held_count, requested_count)
        tenant_permits = self._permits_by_tenant.get(tenant, 0)
        new_tenant_permits = tenant_permits - held_count + requested_count
        if self._total_permits > held_count:
            limit: float = self.capacity - (self._total_permits - tenant_permits)
            if review:
                limit *= REVIEW_CAPACITY_FRACTION
            elif tenant_permits > held_count:
                limit *= MAX_TENANT_FRACTION
            if new_tenant_permits > limit and new_tenant_permits > self._get_guaranteed_permits(
                tenant, review=review
            ):
                if review:
                    raise shed_request("review", "in-flight limit for reviews reached")
                raise shed_request(
                    "overload", f"in-flight limit reached (KIBITZ_MOST_IN_HAND={self.capacity})"
                )
        self.release(tenant, held_count - requested_count)
        return requested_count

    def _get_guaranteed_permits(self, tenant: str, *, review: bool) -> float:
        tenant_count = len(self._permits_by_tenant) + (tenant not in self._permits_by_tenant)
        return max(self.capacity / (tenant_count + 1) * (REVIEW_CAPACITY_FRACTION if review else 1), 1)

    def release(self, tenant: str, permit_count: int) -> None:
        self._total_permits -= permit_count
        if remaining_permits := self._permits_by_tenant.pop(tenant, 0) - permit_count:
            self._permits_by_tenant[tenant] = remaining_permits
