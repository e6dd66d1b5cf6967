import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bigclust import InputError
from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from tests.support import same_partition

X = np.random.default_rng(0).normal(size=(60, 2))


def chain(heights, weights=None):
    leaves = np.arange(len(heights))
    return Dendrogram.from_merges(leaves, leaves + 1, np.array(heights, float), weights)


def test_a_spanning_tree_gives_single_linkage():
    edges, weights = minimum_spanning_tree(cdist(X, X)).tocoo(), np.arange(1.0, 61)
    tree, expected = Dendrogram.from_edges(edges.row, edges.col, edges.data, weights), hierarchy.linkage(X, "single")
    assert_allclose(tree.matrix, expected)
    assert_allclose(tree.cophenetic(), hierarchy.cophenet(expected))
    for k in 1, 2, 9, 60:
        assert same_partition(tree.cut(k), hierarchy.fcluster(expected, k, "maxclust"))
        sizes = np.bincount(tree.cut(k), weights)
        assert_array_equal(sizes, tree.weights[tree.nodes(k)])
        assert (np.diff(sizes) <= 0).all()


@pytest.mark.parametrize("heights", [[1] * 7, [1, 3, 2, 5, 4, 4, 3]], ids=["ties", "inversions"])
def test_cuts_give_exactly_k_clusters(heights):
    assert [len(set(chain(heights).cut(k))) for k in range(1, 9)] == list(range(1, 9))


def test_cuts_by_height_agree_with_scipy_under_inversions():
    matrix = hierarchy.linkage(X, "centroid")
    assert not hierarchy.is_monotonic(matrix)
    tree = Dendrogram(matrix, np.concatenate([np.ones(60), matrix[:, 3]]))
    for height in matrix[:, 2]:
        expected = hierarchy.fcluster(matrix, np.nextafter(height, 0), "distance")
        assert same_partition(tree.cut(tree.count_at(height)), expected)


def test_newick():
    assert chain([1, 3], np.array([1, 2, 0.5])).newick(["a", "b c", "it's"]) == (
        "('it''s':3.0[&&NHX:weight=0.5],(a:1.0[&&NHX:weight=1],'b c':1.0[&&NHX:weight=2]):2.0[&&NHX:weight=3])"
        "[&&NHX:weight=3.5];"
    )
    assert chain(range(3000)).newick().count("(") == 3000


def test_one_leaf():
    tree = chain([])
    assert (tree.cut(1).tolist(), tree.count_at(1), tree.newick()) == ([0], 1, "0[&&NHX:weight=1];")


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="3 leaves cannot be cut into 4"):
        chain([1, 2]).cut(4)
    with pytest.raises(ValueError, match="not a spanning tree"):
        Dendrogram.from_edges(np.array([0, 1]), np.array([1, 0]), np.ones(2))
