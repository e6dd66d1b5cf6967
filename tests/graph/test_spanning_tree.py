import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bigclust.graph.spanning_tree import spanning_tree
from tests.support import blobs


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("count", "width", "spread"), [(1, 3, 1), (2, 1, 1), (700, 2, 3), (700, 90, 1), (700, 90, 3e3)]
)
def test_the_screens_lose_no_edge(count, width, spread, dtype):
    x, generator = blobs(count, width, 4, spread=spread, dtype=dtype)[0], np.random.default_rng(0)
    spreads, cores = generator.random((2, count)) ** 3 * [[0.02], [2]] * width
    values = np.maximum(cdist(x, x, "sqeuclidean") + np.add.outer(spreads, spreads), np.maximum.outer(cores, cores))
    sources, targets, found = spanning_tree(x, spreads, cores)
    assert sorted(targets) == list(range(1, count))
    assert_allclose(found, values[sources, targets])
    assert_allclose(np.sort(found), np.sort(minimum_spanning_tree(np.triu(values, 1)).data))
