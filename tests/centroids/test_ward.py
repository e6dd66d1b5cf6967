import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import fcluster, linkage

from bigclust.centroids.ward import ward_merges
from tests.support import same_partition


@pytest.mark.parametrize(("count", "width"), [(40, 3), (150, 40), (1300, 5)])
def test_merges_match_scipy(count, width):
    x = np.random.default_rng(0).normal(size=(count, width))
    merges, tree = ward_merges(x, np.ones(count)), linkage(x, "ward")
    assert_allclose(merges.costs, tree[:, 2] ** 2 / 2)
    halfway, rest = merges.apply(np.isin(np.arange(count - 1), range(0, count - 7, 2)))
    for labels in merges.cut(7), rest.cut(7)[halfway]:
        assert same_partition(labels, fcluster(tree, 7, "maxclust"))


def test_a_weight_counts_as_that_many_copies():
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(70, 4)), generator.integers(1, 9, 70)
    heights = linkage(x.repeat(weights, axis=0), "ward")[-69:, 2]
    assert_allclose(ward_merges(x, weights.astype(float)).costs, heights**2 / 2)


def test_an_empty_cluster_merges_for_nothing():
    merges = ward_merges(np.array([[0.0], [1.0], [50.0]]), np.array([1.0, 1.0, 0.0]), n_left=2)
    assert 2 in merges.pairs and merges.costs == pytest.approx([0])
