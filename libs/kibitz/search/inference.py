"""Coroutines that yield inference requests, so that one network call can serve many tables.

A coroutine calls `policy_output = yield from request_inference(evaluator.score_moves, views)`. Its driver
decides when each request runs and what it is batched with, and may discard the coroutine at any yield.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from kibitz.arrays import Ints


class InferenceRequest(NamedTuple):
    function: Callable[[Any], Any]
    """Takes a batch of rows, and returns a result that can be sliced by row."""
    rows: Ints
    cost: float
    """The relative cost of the whole request, in the units of `Evaluator.row_cost`."""
    remaining_steps: int = 0
    """An estimate of how many similar requests must follow before the coroutine can improve its output."""


type InferenceCoroutine[T] = Generator[InferenceRequest, Any, T]


def request_inference[Rows: Ints, T](
    function: Callable[[Rows], T], rows: Rows, row_cost: float = 1, remaining_steps: int = 0
) -> InferenceCoroutine[T]:
    """Yield a request for `function(rows)` to the driver, and return its result."""
    result: T = yield InferenceRequest(function, rows, row_cost * len(rows), remaining_steps)
    return result


def run_batched(requests: Sequence[InferenceRequest]) -> list[Any]:
    """Return the result of each of `requests`, with one batched call per distinct function."""
    if len(requests) == 1:
        return [requests[0].function(requests[0].rows)]
    indices_by_function = defaultdict(list)
    for index, request in enumerate(requests):
        indices_by_function[request.function].append(index)
    results: list[Any] = [None] * len(requests)
    for function, indices in indices_by_function.items():
        batch_result, start = function(np.concatenate([requests[index].rows for index in indices])), 0
        for index in indices:
            stop = start + len(requests[index].rows)
            results[index], start = batch_result[start:stop], stop
    return results


def run_coroutines[T](coroutines: Iterable[InferenceCoroutine[T]], concurrency: int = 1) -> Iterator[T]:
    """Run `coroutines`, `concurrency` at a time, with no deadline. Yields results in completion order."""
    pending = iter(coroutines)
    ready: list[tuple[InferenceCoroutine[T], Any]] = []
    while ready := ready + [(coroutine, None) for coroutine in islice(pending, concurrency - len(ready))]:
        suspended, requests = [], []
        for coroutine, result in ready:
            try:
                requests.append(coroutine.send(result))
                suspended.append(coroutine)
            except StopIteration as stop:
                yield stop.value
        ready = list(zip(suspended, run_batched(requests), strict=True))


def _run_with_index[T](index: int, coroutine: InferenceCoroutine[T]) -> InferenceCoroutine[tuple[int, T]]:
    return index, (yield from coroutine)


def _run_in_order(coroutines: Sequence[InferenceCoroutine[Any]]) -> list[Any]:
    results = dict(run_coroutines(map(_run_with_index, count(), coroutines), len(coroutines)))
    return [results[index] for index in range(len(coroutines))]


def merge_requests[T](coroutine: InferenceCoroutine[T], cost: float) -> InferenceCoroutine[T]:
    """Run `coroutine` as one request of `cost`, which the driver either completes or never starts."""
    results: list[T] = yield InferenceRequest(_run_in_order, np.array([coroutine], object), cost)
    return results[0]
