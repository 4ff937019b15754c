"""Launches CUDA kernels on torch tensors, in place."""

import functools
import math
import warnings

import torch
from cuda.bindings import driver
from torch import Tensor

from kibitz.errors import KibitzError
from kibitz.training.cuda.compiler import IS_SIMULATED, ThreadFunction, create_cuda_kernel, cuda

THREADS_PER_BLOCK = 64
# The driver cannot determine the stack size of a recursive kernel, and by default reserves only 1 kB.
THREAD_STACK_BYTES = 4096

warnings.filterwarnings("ignore", "Grid size .* will likely result in GPU under-utilization")


@functools.cache
def _reserve_thread_stacks(device: torch.device) -> None:
    """Raise the stack limit of the current CUDA context, which must be that of `device`."""
    (status,) = driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE, THREAD_STACK_BYTES)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise KibitzError(
            f"cannot reserve {THREAD_STACK_BYTES} stack bytes a thread on {device}: {status.name}"
        )


def launch_threads(thread_function: ThreadFunction, rows: Tensor, *arguments: Tensor | float) -> None:
    """Call `thread_function(index, rows, *arguments)` in one CUDA thread for each index of `rows`.

    It runs asynchronously on the default stream, in order with torch's operations there.
    """
    if not (row_count := len(rows)):
        return
    kernel, values = create_cuda_kernel(thread_function), (rows, *arguments)
    if IS_SIMULATED:
        arrays = tuple(value.numpy() if isinstance(value, Tensor) else value for value in values)
        kernel[1, row_count](row_count, arrays)
        return
    with torch.cuda.device(rows.device):
        arrays = tuple(cuda.as_cuda_array(value) if isinstance(value, Tensor) else value for value in values)
        _reserve_thread_stacks(rows.device)
        kernel[math.ceil(row_count / THREADS_PER_BLOCK), THREADS_PER_BLOCK](row_count, arrays)
