import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel

from bigclust.graph.weighted import WeightedGraph
from bigclust.methods.spectral.laplacian import laplacian_spectrum


@pytest.mark.parametrize("masses", [None, np.ones(202)])
def test_weakly_linked_parts_have_the_spectrum_of_the_whole(masses):
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(200, 2)) + np.repeat([[0, 0], [5.5, 0], [0, 60], [5.5, 60]], 50, axis=0)
    affinity = rbf_kernel(np.vstack([x, [[-5, 0], [11.5, 60]]]), gamma=1) * (1 - np.eye(202))
    graph = WeightedGraph.of(affinity, masses)
    values, vectors = laplacian_spectrum(graph, 10)
    expected = linalg.eigvalsh(np.diag(affinity.sum(axis=1)) - affinity, np.diag(graph.node_weights))[:10]
    assert_allclose(values, expected, atol=1e-9)
    if masses is None:  # An outlier goes with its neighbours.
        assert_allclose(vectors[200:, :4], vectors[[0, 199], :4], atol=1e-3)
