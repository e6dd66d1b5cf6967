import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from bigclust.graph.components import connected_components, connecting_edges


@pytest.mark.parametrize("density", [0, 0.002, 0.05])
def test_components_match_scipy(density):
    graph = sparse.random_array((300, 300), density=density, rng=0)
    count, labels = connected_components(300, *graph.nonzero())
    expected_count, expected = csgraph.connected_components(graph, directed=False)
    assert count == expected_count
    assert_array_equal(labels, expected)


def test_single_points_are_joined_by_their_minimum_spanning_tree():
    x = np.random.default_rng(0).normal(size=(40, 3))
    lengths = [length for (source, target), length in connecting_edges(x, np.arange(40)).items() if source < target]
    assert_allclose(sorted(lengths), np.sort(csgraph.minimum_spanning_tree(cdist(x, x)).data))
