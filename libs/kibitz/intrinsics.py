"""Support for kernels whose inner loops are written in LLVM vector IR."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils as _cgutils
from numba.extending import intrinsic

CACHE_LINE_BYTES = 64

IrValue = Any
"""An LLVM IR value."""
cgutils: Any = _cgutils  # it has no type annotations


def make_intrinsic(emit_body: Callable[..., None]) -> Any:
    """Return an intrinsic that takes one tuple: the arguments of `emit_body` after the IR builder.

    Arrays reach `emit_body` as data pointers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed_arguments[0])
        arguments = [
            context.make_array(value_type)(context, builder, value).data
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args[0], values, strict=True)
        ]
        emit_body(builder, *arguments)

    return intrinsic(lambda _, arguments: (types.void(arguments), generate_code))


def copy_aligned(array: np.ndarray, dtype: type[np.generic]) -> Any:
    """Return a copy of `array` that starts at a cache line boundary, so that no vector spans two lines."""
    buffer = np.empty(array.size + CACHE_LINE_BYTES, dtype)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    aligned_array = buffer[start : start + array.size].reshape(array.shape)
    aligned_array[...] = array
    return aligned_array
