"""The two inner loops of the integer networks, in LLVM vector IR, which keeps their sums in registers.

Each computes blocks of BLOCK_COLUMNS outputs. It takes one tuple of flat arrays and element offsets, and
checks no bounds. LLVM splits the vectors for a CPU with narrower registers.
"""

from typing import Any

from llvmlite import ir

from kibitz.intrinsics import IrValue, cgutils, make_intrinsic

BLOCK_COLUMNS = 32
BLOCK_ROWS = 3  # their sums fill 12 of AVX2's 16 registers
WIDE_BLOCK_COUNT = 4  # an input layer sums this many blocks in one pass, while that many remain

_INT16, _INT32 = ir.IntType(16), ir.IntType(32)


def _get_block_pointer(
    builder: Any, array: IrValue, offset: IrValue, lane_count: int = BLOCK_COLUMNS
) -> IrValue:
    vector_type = ir.VectorType(array.type.pointee, lane_count)
    return builder.bitcast(builder.gep(array, [offset]), vector_type.as_pointer())


def _load_block(builder: Any, array: IrValue, offset: IrValue, lane_count: int = BLOCK_COLUMNS) -> IrValue:
    return builder.load(_get_block_pointer(builder, array, offset, lane_count), align=1)


def _shuffle(builder: Any, vector: IrValue, lanes: list[int]) -> IrValue:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def _add_scaled(builder: Any, sums: IrValue, scales: IrValue, outputs: IrValue, offset: IrValue) -> None:
    """Add the integer `sums` times `scales` to the floats at `outputs[offset:]`."""
    increments = builder.fmul(builder.sitofp(sums, scales.type), scales)
    pointer = _get_block_pointer(builder, outputs, offset, scales.type.count)
    builder.store(builder.fadd(builder.load(pointer, align=1), increments), pointer, align=1)


def _make_row_sum(block_count: int) -> Any:
    def emit_body(
        builder: Any,
        row_offsets: IrValue,
        row_count: IrValue,
        weights: IrValue,
        scales: IrValue,
        column: IrValue,
        outputs: IrValue,
        output_offset: IrValue,
    ) -> None:
        """Add the scaled sum of the int16 `weights` rows at `row_offsets[:row_count]` to `outputs`."""
        lane_count = block_count * BLOCK_COLUMNS
        sums = cgutils.alloca_once_value(builder, ir.VectorType(_INT16, lane_count)(None))
        with cgutils.for_range(builder, row_count) as loop:
            offset = builder.add(builder.load(builder.gep(row_offsets, [loop.index])), column)
            builder.store(
                builder.add(builder.load(sums), _load_block(builder, weights, offset, lane_count)), sums
            )
        block_scales = _load_block(builder, scales, column, lane_count)
        _add_scaled(builder, builder.load(sums), block_scales, outputs, output_offset)

    return make_intrinsic(emit_body)


add_selected_rows, add_wide_selected_rows = _make_row_sum(1), _make_row_sum(WIDE_BLOCK_COUNT)


def _make_matrix_product(row_count: int) -> Any:
    def emit_body(
        builder: Any,
        inputs: IrValue,
        input_scales: IrValue,
        first_row: IrValue,
        width: IrValue,
        weights: IrValue,
        scales: IrValue,
        weight_column: IrValue,
        outputs: IrValue,
        output_column: IrValue,
        output_width: IrValue,
    ) -> None:
        """Add int16 `inputs` (rows, width) times int8 `weights` (blocks, width / 2, BLOCK_COLUMNS, 2)."""
        index_type, pair_lanes = width.type, 2 * BLOCK_COLUMNS
        rows = [builder.add(first_row, index_type(row)) for row in range(row_count)]
        sums = [cgutils.alloca_once_value(builder, ir.VectorType(_INT32, BLOCK_COLUMNS)(None)) for _ in rows]
        with cgutils.for_range_slice(builder, index_type(0), width, index_type(2)) as (input_index, _):
            offset = builder.add(
                builder.mul(weight_column, width), builder.mul(input_index, index_type(BLOCK_COLUMNS))
            )
            weight_pairs = builder.sext(
                _load_block(builder, weights, offset, pair_lanes), ir.VectorType(_INT32, pair_lanes)
            )
            for row, row_sums in zip(rows, sums, strict=True):
                pair = _load_block(builder, inputs, builder.add(builder.mul(row, width), input_index), 2)
                pairs = _shuffle(
                    builder, builder.bitcast(pair, ir.VectorType(_INT32, 1)), [0] * BLOCK_COLUMNS
                )
                pairs = builder.sext(
                    builder.bitcast(pairs, ir.VectorType(_INT16, pair_lanes)), weight_pairs.type
                )
                # LLVM compiles the multiplication and the sum of adjacent lanes to vpmaddwd.
                products = builder.mul(pairs, weight_pairs)
                halves = (_shuffle(builder, products, list(range(start, pair_lanes, 2))) for start in (0, 1))
                builder.store(builder.add(builder.load(row_sums), builder.add(*halves)), row_sums)
        for row, row_sums in zip(rows, sums, strict=True):
            row_scale = _shuffle(builder, _load_block(builder, input_scales, row, 1), [0] * BLOCK_COLUMNS)
            block_scales = builder.fmul(row_scale, _load_block(builder, scales, weight_column))
            offset = builder.add(builder.mul(row, output_width), output_column)
            _add_scaled(builder, builder.load(row_sums), block_scales, outputs, offset)

    return make_intrinsic(emit_body)


add_row_product, add_block_product = _make_matrix_product(1), _make_matrix_product(BLOCK_ROWS)
