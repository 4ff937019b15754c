"""Garbage collector settings for processes that import numba or torch, which create millions of objects."""

import gc

_DEFAULT_THRESHOLDS = gc.get_threshold()
_RELAXED_THRESHOLD = 200_000  # net allocations between two collections of the youngest generation


def relax_garbage_collection() -> None:
    """Collect rarely, as imports create many long-lived objects and little garbage."""
    gc.set_threshold(_RELAXED_THRESHOLD)


def minimize_collection_pauses() -> None:
    """Exempt all existing objects from collection, and collect new ones often and briefly."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_DEFAULT_THRESHOLDS)
