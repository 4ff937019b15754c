"""A numba type for a SIMD vector of LANE_COUNT floats, with `+`, `-`, `*`, `/` and the intrinsics below.

Offsets count the elements of a C-contiguous float32 array, whatever its shape. LLVM splits the vectors for a
CPU with narrower registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from kibitz.intrinsics import IrValue, cgutils

LANE_COUNT = 16
Vector = Any
"""A value of the vector type, which exists only in kernels."""

_extending: Any = extending  # it has no type annotations
_IR_VECTOR, _IR_LANES = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(ir.IntType(32), LANE_COUNT)


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANE_COUNT) * LANE_COUNT


class _VectorType(types.Type):
    """Identifies vectors in numba's type inference."""


_VECTOR = _VectorType(f"float32x{LANE_COUNT}")
_extending.register_model(_VectorType)(
    lambda manager, vector_type: _extending.models.PrimitiveModel(manager, vector_type, _IR_VECTOR)
)


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == right == _VECTOR else None

    _extending.type_callable(function)(lambda _: infer_type)
    _extending.lower_builtin(function, _VECTOR, _VECTOR)(
        lambda _, builder, __, operands: getattr(builder, instruction)(*operands, flags=["contract"])
    )


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: IrValue, offset: IrValue) -> IrValue:
    """Return a pointer to the vector at `offset`, which is bounds-checked if numba's own indexing is."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        vector_count = builder.sub(fields.nitems, offset.type(LANE_COUNT - 1))
        is_outside = builder.icmp_unsigned(">=", offset, vector_count)
        with cgutils.if_unlikely(builder, is_outside):
            context.call_conv.return_user_exc(builder, IndexError, ("vector offset is out of bounds",))
    return builder.bitcast(builder.gep(fields.data, [offset]), _IR_VECTOR.as_pointer())


def _define_load(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector at `offset` of `array`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> IrValue:
        return builder.load(_get_pointer(context, builder, array, *arguments), align=4, typ=_IR_VECTOR)

    return _VECTOR(array, types.int64), generate


def _define_store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` at `offset` of `array`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.int64, _VECTOR), generate


def _define_broadcast(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> IrValue:
        vector = builder.insert_element(_IR_VECTOR(None), arguments[0], _IR_LANES.element(0))
        return builder.shuffle_vector(vector, vector, _IR_LANES(None))

    return _VECTOR(types.float32), generate


def _define_select_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater` in the lanes where `left > right`, and `otherwise` in the rest."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> IrValue:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), generate


def _transpose_vectors(builder: Any, vectors: list[IrValue]) -> list[IrValue]:
    """Transpose a square matrix by log2(LANE_COUNT) perfect shuffles."""
    half = LANE_COUNT // 2
    masks = [
        _IR_LANES([start + lane // 2 + lane % 2 * LANE_COUNT for lane in range(LANE_COUNT)])
        for start in (0, half)
    ]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
    return vectors


def _make_transpose(*, is_gather: bool) -> Any:
    """Return an intrinsic that transposes one square tile from `rows` to `lanes`, or back.

    Element `[row_offsets[lane] + column]` of `rows` corresponds to element `[column, lane]` of `lanes`.
    """

    def define(_: Any, rows: Any, row_offsets: Any, first_column: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            offsets = context.make_array(row_offsets)(context, builder, arguments[1]).data
            column, row_pointers, lane_pointers = arguments[2], [], []
            for index in map(column.type, range(LANE_COUNT)):
                row_offset = builder.add(builder.load(builder.gep(offsets, [index])), column)
                lane_offset = builder.mul(builder.add(column, index), column.type(LANE_COUNT))
                row_pointers.append(_get_pointer(context, builder, rows, arguments[0], row_offset))
                lane_pointers.append(_get_pointer(context, builder, lanes, arguments[3], lane_offset))
            sources, targets = (row_pointers, lane_pointers) if is_gather else (lane_pointers, row_pointers)
            vectors = [builder.load(source, align=4, typ=_IR_VECTOR) for source in sources]
            for vector, target in zip(_transpose_vectors(builder, vectors), targets, strict=True):
                builder.store(vector, target, align=4)

        return types.void(rows, row_offsets, types.int64, lanes), generate

    return _extending.intrinsic(define)


load, store, broadcast, select_greater = map(
    _extending.intrinsic, (_define_load, _define_store, _define_broadcast, _define_select_greater)
)
gather_tile, scatter_tile = _make_transpose(is_gather=True), _make_transpose(is_gather=False)
