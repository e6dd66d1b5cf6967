import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from bigclust.core.block import Block
from bigclust.core.points import Points
from bigclust.core.sums import Sums


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_points", [1, 8, 37])
def test_sparse_rows_give_what_their_dense_form_does(n_points, dtype):
    generator = np.random.default_rng(n_points)
    # Small whole numbers give exact ties, and rows with no entries.
    x = (generator.integers(-2, 3, (300, 12)) * (generator.random((300, 12)) < 0.2)).astype(dtype)
    points, weights = x[generator.integers(20, size=n_points)], generator.integers(3, size=300).astype(float)
    block, squares = Block(sparse.csr_array(x), weights), cdist(x, points, "sqeuclidean")

    labels, least = Points(points).nearest(block)
    assert_array_equal(labels, squares.argmin(axis=1))
    assert_array_equal(least, squares.min(axis=1))
    if n_points > 1:
        rows = np.arange(0, 300, 3, dtype=np.int32)
        assert_allclose(Points(points).search(block.x, rows).lower, np.sort(squares[rows])[:, 1] ** 0.5, rtol=1e-5)

    labels[:10] = -1
    members = (labels == np.arange(n_points)[:, None]) * weights
    sums = Sums.of(block, labels, n_points)
    assert_array_equal(sums.sums, members @ x)
    assert_array_equal(sums.weights[:, 0], members.sum(axis=1))
    assert_array_equal(sums.counts, np.count_nonzero(members, axis=1))
