import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kibitz.adapters.triton_shapes import FixedShape, parse_fixed_shapes, run_in_fixed_shapes


@given(st.integers(1, 200), st.sets(st.integers(1, 64), min_size=1, max_size=3))
def test_fixed_shapes_return_the_outputs_of_the_unpadded_batch(row_count, batch_sizes):
    planes, used_sizes = np.arange(row_count * 4).reshape(row_count, 2, 2), []

    def run_network(shape, inputs):
        assert len(inputs["planes"]) == len(inputs["facts"]) == shape.batch_size
        used_sizes.append(shape.batch_size)
        return [inputs["planes"].sum(axis=1), -inputs["facts"]]

    shapes = [FixedShape(2, batch_size) for batch_size in batch_sizes]
    sums, facts = run_in_fixed_shapes(run_network, shapes, {"planes": planes, "facts": planes[:, 0]})
    np.testing.assert_array_equal(sums, planes.sum(axis=1))
    np.testing.assert_array_equal(facts, -planes[:, 0])
    last_row_count = (row_count - 1) % max(batch_sizes) + 1
    assert used_sizes[:-1] == [max(batch_sizes)] * ((row_count - 1) // max(batch_sizes))
    assert used_sizes[-1] == min(size for size in batch_sizes if size >= last_row_count)


def test_parse_fixed_shapes_reads_only_the_names_of_one_network():
    names = [
        "board",
        FixedShape(9, 8).format_model_name("board"),
        FixedShape(19, 8).format_model_name("gate"),
    ]
    assert parse_fixed_shapes("board", names) == [FixedShape(board_size=9, batch_size=8)]
