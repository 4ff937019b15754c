"""Measures the inference cost that one model can process within the target duration of a scheduler step."""

TARGET_STEP_SECONDS = 0.01
MIN_GROWTH_FACTOR = 1.015  # or a constant latency just under the target would keep the limit from recovering


class StepLimit:
    """`max_cost` falls in proportion after a slow step, and at most doubles after a fast one."""

    def __init__(self, initial_cost: float) -> None:
        self.max_cost = initial_cost
        self._min_step_seconds = 0.0

    def record_step(
        self, cost: float, row_count: int, seconds: float, *, is_indivisible: bool = False
    ) -> None:
        """Update `max_cost`. `is_indivisible` marks a step of one request that its agent cannot split."""
        if row_count == 1 or is_indivisible:
            self._min_step_seconds = seconds
        if seconds <= TARGET_STEP_SECONDS and 2 * cost <= self.max_cost:
            return  # the common case, in which the limit cannot change
        # If the smallest step exceeds the target, as with a slow Triton, a lower limit only loses throughput.
        target_seconds = max(TARGET_STEP_SECONDS, 2 * self._min_step_seconds)
        if seconds > target_seconds:
            self.max_cost = min(self.max_cost, cost * target_seconds / seconds)
        else:
            # A full step is credited with the remainder that no row fitted into, or growth could stall.
            is_full = cost + cost / max(row_count, 1) > self.max_cost
            growth_factor = max(target_seconds / max(seconds, target_seconds / 2), MIN_GROWTH_FACTOR)
            base_cost = max(cost, self.max_cost) if is_full else cost
            self.max_cost = max(self.max_cost, growth_factor * base_cost)
