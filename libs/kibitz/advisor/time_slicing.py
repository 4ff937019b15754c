"""Divides an event loop's time between tenants, for CPU-bound work such as validation and serialization."""

import asyncio
import math
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

SLICE_SECONDS = 0.005
# Within DEFERRAL_WINDOW_SECONDS of `defer_slices`, each slice is followed by a pause for I/O.
DEFERRAL_WINDOW_SECONDS, MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.1, 0.001, 0.015


class _WorkItem(NamedTuple):
    iterator: Iterator[Any]
    results: list[Any]
    future: asyncio.Future[None]


class _TimeSlicer:
    """Deficit round robin. Each loop iteration grants SLICE_SECONDS in total, divided between the tenants.

    Yielding within each call would not bound an iteration, as any number of calls can be runnable in it.
    """

    def __init__(self) -> None:
        self.used_seconds = defaultdict[str, float](float)
        self._queues: dict[str, deque[_WorkItem]] = {}
        self._last_slice_end = self.last_deferral_at = -math.inf

    def can_run(self, tenant: str) -> bool:
        """Return whether `tenant` has time left in its slice, and no queued work that must go first."""
        return self.used_seconds[tenant] < SLICE_SECONDS and tenant not in self._queues

    def run_slice[T](self, tenant: str, iterator: Iterator[T], results: list[T]) -> bool:
        """Append items to `results` until the tenant's slice ends. Returns whether none remains."""
        slice_start = time.perf_counter() - self.used_seconds[tenant]
        slice_end = slice_start + SLICE_SECONDS
        try:
            for item in iterator:
                results.append(item)
                if time.perf_counter() >= slice_end:
                    return False
            return True
        finally:
            self.used_seconds[tenant] = time.perf_counter() - slice_start

    def enqueue[T](self, tenant: str, iterator: Iterator[T], results: list[T]) -> asyncio.Future[None]:
        """Return a future that is resolved when later slices have exhausted `iterator` into `results`."""
        loop = asyncio.get_running_loop()
        if not self._queues:
            loop.call_soon(self._run_queues)
        work_item = _WorkItem(iterator, results, loop.create_future())
        self._queues.setdefault(tenant, deque()).append(work_item)
        return work_item.future

    def _run_queues(self) -> None:
        loop, now = asyncio.get_running_loop(), time.perf_counter()
        if now - self.last_deferral_at < SLICE_SECONDS and now - self._last_slice_end < MAX_PAUSE_SECONDS:
            loop.call_later(MIN_PAUSE_SECONDS, self._run_queues)
            return
        quantum_seconds = SLICE_SECONDS / len(self._queues)
        for tenant, queue in list(self._queues.items()):
            self.used_seconds[tenant] = max(self.used_seconds[tenant] - quantum_seconds, 0)
            while queue and self.used_seconds[tenant] < SLICE_SECONDS:
                work_item = queue.popleft()
                if work_item.future.cancelled():
                    continue
                try:
                    if self.run_slice(tenant, work_item.iterator, work_item.results):
                        work_item.future.set_result(None)
                    else:
                        queue.append(work_item)
                except Exception as error:
                    work_item.future.set_exception(error)
            if not queue:
                del self._queues[tenant]
        self._last_slice_end = now = time.perf_counter()
        if self._queues:
            is_deferred = now - self.last_deferral_at < DEFERRAL_WINDOW_SECONDS
            loop.call_later(MIN_PAUSE_SECONDS if is_deferred else 0, self._run_queues)


_SLICERS = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _TimeSlicer]()


def _get_slicer() -> _TimeSlicer:
    loop = asyncio.get_running_loop()
    return _SLICERS.get(loop) or _SLICERS.setdefault(loop, _TimeSlicer())


def defer_slices() -> None:
    """Delay queued work in favor of I/O. Repeated calls extend a pause to MAX_PAUSE_SECONDS."""
    _get_slicer().last_deferral_at = time.perf_counter()


async def collect_in_time_slices[T](tenant: str, items: Iterable[T]) -> list[T]:
    """Return `list(items)`, evaluating a lazy `items` only within the time slices of `tenant`."""
    slicer, iterator = _get_slicer(), iter(items)
    results: list[T] = []
    if not (slicer.can_run(tenant) and slicer.run_slice(tenant, iterator, results)):
        await slicer.enqueue(tenant, iterator, results)
    return results


async def call_in_time_slice[A, T](tenant: str, function: Callable[[A], T], argument: A) -> T:
    """Return `function(argument)`, called within a time slice of `tenant`."""
    slicer = _get_slicer()
    if not slicer.can_run(tenant):
        return (await collect_in_time_slices(tenant, map(function, (argument,))))[0]
    started_at = time.perf_counter()
    try:
        return function(argument)
    finally:
        slicer.used_seconds[tenant] += time.perf_counter() - started_at
