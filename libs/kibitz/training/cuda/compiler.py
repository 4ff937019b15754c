"""Compiles a game's CPU kernels, from the same source, for numba's CUDA target.

A kernel that is compiled this way may not allocate arrays, and must refer to its callees by global name.
Importing this module needs numba-cuda, but no GPU.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numba.cuda
from numba.core.dispatcher import Dispatcher

from kibitz.kernel import disable_literal_overloads

cuda: Any = numba.cuda  # numba-cuda replaces this module, and has no annotations
IS_SIMULATED: bool = bool(cuda.config.ENABLE_CUDASIM)
"""Whether NUMBA_ENABLE_CUDASIM is set, so that Python interprets the kernels on numpy arrays."""

type ThreadFunction = Callable[..., None]
"""Takes a row's index and then the launch's arguments, and processes that row."""


@functools.cache
def _create_device_function(kernel: Any) -> Any:
    """Return a copy of `kernel` as a CUDA device function, which calls such copies of its callees."""
    function = getattr(kernel, "py_func", kernel)
    namespace = dict(function.__globals__)
    copy = types.FunctionType(function.__code__, namespace)
    device_function = cuda.jit(copy, device=True)
    if not IS_SIMULATED:
        disable_literal_overloads(device_function)  # the CUDA target cannot recurse into another overload
    for name in namespace.keys() & function.__code__.co_names:
        if isinstance(callee := namespace[name], Dispatcher | types.FunctionType):
            namespace[name] = device_function if callee is kernel else _create_device_function(callee)
    return device_function


@functools.cache
def create_cuda_kernel(thread_function: ThreadFunction) -> Any:
    """Return a kernel of `(row_count, arguments)` that calls `thread_function` in one thread for each row."""
    device_function = _create_device_function(thread_function)

    def run_thread(row_count: int, arguments: tuple[Any, ...]) -> None:
        index = cuda.grid(1)
        if index < row_count:
            device_function(index, *arguments)

    return cuda.jit(run_thread)
