"""The kernels for ragged arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kibitz.arrays import sort_by_score


@given(st.lists(st.integers(1, 9), min_size=1, max_size=400))
def test_sort_by_score_is_stable_and_normalized(integer_scores):
    scores = np.array(integer_scores, np.float32)
    indices, probabilities = sort_by_score(np.arange(len(scores)), scores)
    np.testing.assert_array_equal(indices, np.argsort(-scores, kind="stable"))
    np.testing.assert_allclose(probabilities, scores[indices] / scores.sum(), rtol=1e-5)
