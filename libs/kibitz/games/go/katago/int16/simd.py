"""The inner loops of the int16 convolution, in LLVM vector IR, as the compiler does not vectorize them.

Each intrinsic takes flat arrays with element offsets, and checks no bounds. A term is one element of a
Winograd transform (see `winograd`).
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from kibitz.intrinsics import IrValue, cgutils, make_intrinsic

LANE_COUNT = 8
# The output block of one `multiply_block`. Its accumulators fill half of AVX2's 16 registers.
BLOCK_ROWS, BLOCK_COLUMNS = 4, 2 * LANE_COUNT

_INT16, _INT32, _FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()
_INT32_VECTOR, _FLOAT_VECTOR = ir.VectorType(_INT32, LANE_COUNT), ir.VectorType(_FLOAT, LANE_COUNT)
_INT16_PAIR_VECTOR = ir.VectorType(_INT16, 2 * LANE_COUNT)


def _make_constant_vector(value: float) -> IrValue:
    return _FLOAT_VECTOR([float(np.float32(value))] * LANE_COUNT)


class _VectorEmitter:
    """Emits vector instructions through an llvmlite `IRBuilder`."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset_pointer(self, pointer: IrValue, *offsets: IrValue | int) -> IrValue:
        for offset in offsets:
            pointer = self.builder.gep(
                pointer, [cgutils.intp_t(offset) if isinstance(offset, int) else offset]
            )
        return pointer

    def scale_index(self, index: IrValue, factor: int) -> IrValue:
        return self.builder.mul(index, index.type(factor))

    def multiply(self, left: IrValue, right: IrValue) -> IrValue:
        return self.builder.fmul(left, right, flags=["contract"])

    def add(self, left: IrValue, right: IrValue) -> IrValue:
        return self.builder.fadd(left, right, flags=["contract"])

    def load(self, pointer: IrValue, value_type: Any) -> IrValue:
        return self.builder.load(self.builder.bitcast(pointer, value_type.as_pointer()), align=2)

    def store(self, pointer: IrValue, value: IrValue) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=2)

    def call_function(self, name: str, return_type: Any, *arguments: IrValue) -> IrValue:
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, arguments)

    def select_lanes(self, vector: IrValue, lanes: list[int]) -> IrValue:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))

    def broadcast(self, scalar: IrValue) -> IrValue:
        vector = ir.VectorType(scalar.type, LANE_COUNT)(None)
        return self.select_lanes(self.builder.insert_element(vector, scalar, _INT32(0)), [0] * LANE_COUNT)

    def multiply_add_pairs(self, left: IrValue, right: IrValue) -> IrValue:
        """Multiply int16 lanes and add adjacent products. LLVM compiles this to one vpmaddwd."""
        wide_type = ir.VectorType(_INT32, 2 * LANE_COUNT)
        products = self.builder.mul(self.builder.sext(left, wide_type), self.builder.sext(right, wide_type))
        return self.builder.add(
            *(self.select_lanes(products, list(range(parity, 2 * LANE_COUNT, 2))) for parity in (0, 1))
        )

    def combine_linearly(self, coefficients: np.ndarray, vectors: list[IrValue]) -> IrValue:
        terms = [
            self.multiply(vectors[index], _make_constant_vector(coefficients[index]))
            for index in np.flatnonzero(coefficients)
        ]
        return functools.reduce(self.add, terms)

    def transform_square(
        self,
        matrices: list[np.ndarray],
        read_input: Callable[[int], IrValue],
        write_output: Callable[[int, IrValue], None],
    ) -> None:
        """Apply `matrices` in order to the rows, and then to the columns, of a square of vectors."""

        def apply_matrices(vectors: list[IrValue]) -> list[IrValue]:
            for matrix in matrices:
                vectors = [self.combine_linearly(coefficients, vectors) for coefficients in matrix]
            return vectors

        input_size, output_size = matrices[0].shape[1], len(matrices[-1])
        rows = [
            apply_matrices([read_input(row * input_size + column) for column in range(input_size)])
            for row in range(input_size)
        ]
        for column in range(output_size):
            for row, value in enumerate(apply_matrices([row_vectors[column] for row_vectors in rows])):
                write_output(row * output_size + column, value)


def _make_intrinsic(emit_body: Callable[..., None]) -> Any:
    """Like `make_intrinsic`, but the first argument of `emit_body` is a `_VectorEmitter`."""
    return make_intrinsic(lambda builder, *arguments: emit_body(_VectorEmitter(builder), *arguments))


def make_input_transform(matrices: list[np.ndarray]) -> Any:
    """Return an intrinsic that transforms LANE_COUNT channels of the patch at `point_offsets`.

    It multiplies the terms by `scale`, and stores them as int16, `term_stride` elements apart.
    """

    def emit_body(
        emitter: _VectorEmitter,
        inputs: IrValue,
        point_offsets: IrValue,
        channel: IrValue,
        scale: IrValue,
        terms: IrValue,
        term_offset: IrValue,
        term_stride: IrValue,
    ) -> None:
        builder, scales = emitter.builder, emitter.broadcast(scale)

        def read_point(index: int) -> IrValue:
            point_offset = builder.load(emitter.offset_pointer(point_offsets, index))
            return emitter.load(emitter.offset_pointer(inputs, channel, point_offset), _FLOAT_VECTOR)

        def write_term(index: int, value: IrValue) -> None:
            # Adding 1.5 * 2**23 leaves the nearest integer in the low bits of a float's mantissa.
            shifted = emitter.add(emitter.multiply(value, scales), _make_constant_vector(1.5 * 2**23))
            rounded = builder.trunc(
                builder.bitcast(shifted, _INT32_VECTOR), ir.VectorType(_INT16, LANE_COUNT)
            )
            offset = emitter.scale_index(term_stride, index)
            emitter.store(emitter.offset_pointer(terms, term_offset, channel, offset), rounded)

        emitter.transform_square(matrices, read_point, write_term)

    return _make_intrinsic(emit_body)


def make_output_transform(matrices: list[np.ndarray]) -> Any:
    """Return an intrinsic that transforms LANE_COUNT channels of a tile's products, BLOCK_COLUMNS apart.

    It multiplies the results by `scale`, and stores them in `outputs` at `point_offsets`.
    """

    def emit_body(
        emitter: _VectorEmitter,
        products: IrValue,
        product_offset: IrValue,
        scale: IrValue,
        outputs: IrValue,
        point_offsets: IrValue,
        channel: IrValue,
    ) -> None:
        builder, scales = emitter.builder, emitter.broadcast(scale)

        def read_product(index: int) -> IrValue:
            pointer = emitter.offset_pointer(products, product_offset, index * BLOCK_COLUMNS)
            return emitter.load(pointer, _FLOAT_VECTOR)

        def write_point(index: int, value: IrValue) -> None:
            point_offset = builder.load(emitter.offset_pointer(point_offsets, index))
            emitter.store(emitter.offset_pointer(outputs, channel, point_offset), builder.fmul(value, scales))

        emitter.transform_square(matrices, read_product, write_point)

    return _make_intrinsic(emit_body)


@_make_intrinsic
def multiply_block(
    emitter: _VectorEmitter,
    terms: IrValue,
    term_offset: IrValue,
    width: IrValue,
    weights: IrValue,
    weight_offset: IrValue,
    prefetch_offset: IrValue,
    scales: IrValue,
    scale_offset: IrValue,
    products: IrValue,
    product_offset: IrValue,
    product_stride: IrValue,
) -> None:
    """Multiply int16 terms (BLOCK_ROWS, width) by int16 weights (width / 2, BLOCK_COLUMNS, 2).

    The columns are multiplied by `scales`, and stored as float32 rows, `product_stride` elements apart. As
    the weights exceed the CPU caches, a quarter of a block of them is prefetched from `prefetch_offset`.
    """
    builder, columns = emitter.builder, range(0, BLOCK_COLUMNS, LANE_COUNT)
    accumulators = {
        (row, column): cgutils.alloca_once_value(builder, _INT32_VECTOR(None))
        for row in range(BLOCK_ROWS)
        for column in columns
    }
    with cgutils.for_range(builder, builder.lshr(width, width.type(1))) as loop:
        prefetch_pointer = builder.bitcast(
            emitter.offset_pointer(weights, prefetch_offset, emitter.scale_index(loop.index, LANE_COUNT)),
            cgutils.voidptr_t,
        )
        emitter.call_function(
            "llvm.prefetch.p0", ir.VoidType(), prefetch_pointer, _INT32(0), _INT32(3), _INT32(1)
        )
        weight_row = emitter.offset_pointer(
            weights, weight_offset, emitter.scale_index(loop.index, 2 * BLOCK_COLUMNS)
        )
        weight_pairs = {
            column: emitter.load(emitter.offset_pointer(weight_row, 2 * column), _INT16_PAIR_VECTOR)
            for column in columns
        }
        for row in range(BLOCK_ROWS):
            row_offset, pair_offset = emitter.scale_index(width, row), emitter.scale_index(loop.index, 2)
            term_pair = emitter.load(
                emitter.offset_pointer(terms, term_offset, row_offset, pair_offset), _INT32
            )
            term_pairs = builder.bitcast(emitter.broadcast(term_pair), _INT16_PAIR_VECTOR)
            for column in columns:
                partial_sum = builder.load(accumulators[row, column])
                increment = emitter.multiply_add_pairs(term_pairs, weight_pairs[column])
                builder.store(builder.add(partial_sum, increment), accumulators[row, column])
    for (row, column), accumulator in accumulators.items():
        product = builder.fmul(
            builder.sitofp(builder.load(accumulator), _FLOAT_VECTOR),
            emitter.load(emitter.offset_pointer(scales, scale_offset, column), _FLOAT_VECTOR),
        )
        row_offset = emitter.scale_index(product_stride, row)
        emitter.store(emitter.offset_pointer(products, product_offset, row_offset, column), product)
