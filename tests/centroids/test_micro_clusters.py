import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from bigclust.centroids.micro_clusters import fit_micro_clusters
from bigclust.core.block import Block
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.engine import open_engine
from tests.support import blobs


def summary_of(block, size, pieces=3):
    with open_engine() as engine:
        return fit_micro_clusters(engine, as_blocks(block, pieces), size, Seed(0))


@pytest.mark.parametrize(("dtype", "size"), [("float32", 300), ("float64", 40)])
def test_the_statistics_are_those_of_the_routed_rows(dtype, size):
    x = blobs(20_000, 5, 7, dtype=dtype)[0]
    weights = np.random.default_rng(0).integers(0, 4, len(x)) * 0.5
    micro = summary_of(Block(x, weights), size)
    leaves = micro.kmeans_tree.route(Block(x))
    assert 0.9 * size <= len(micro) <= size
    for leaf in range(len(micro)):
        rows, mass = x[leaves == leaf].astype(float), weights[leaves == leaf]
        mean = np.average(rows, axis=0, weights=mass)
        assert (micro.weights[leaf], micro.counts[leaf]) == (mass.sum(), np.count_nonzero(mass))
        assert_allclose(micro.means[leaf], mean, atol=1e-5)
        assert_allclose(micro.spreads[leaf], np.average(((rows - mean) ** 2).sum(axis=1), weights=mass), atol=1e-5)


def test_routing_costs_little_more_than_the_nearest_mean():
    x = blobs(20_000, 2, 10)[0]
    micro = summary_of(Block(x), 400)
    assert micro.spreads @ micro.weights < 1.1 * cdist(x, micro.means, "sqeuclidean").min(axis=1).sum()
    assert np.diff(micro.kmeans_tree.starts).max() <= 128


def test_a_few_far_rows_get_a_micro_cluster():
    x = blobs(100_000, 3, 1)[0]
    x[:3] += 1000
    micro = summary_of(Block(x), 50)
    assert micro.weights[np.unique(micro.kmeans_tree.route(Block(x[:3])))].sum() == 3


def test_blocks_change_nothing():
    block = Block(blobs(20_000, 3, 4)[0])
    assert_array_equal(summary_of(block, 200, 1).counts, summary_of(block, 200, 7).counts)


def test_repeated_rows_share_a_micro_cluster():
    micro = summary_of(Block(np.eye(3).repeat(1000, axis=0)), 500)
    assert micro.counts.tolist() == [1000] * 3
    assert not micro.spreads.any()


@pytest.mark.parametrize("size", [50, 1000])
def test_rows_with_missing_values_are_counted(size):
    x = blobs(1000, 3, 4)[0]
    x[::10, 1], x[7] = np.nan, np.nan
    micro = summary_of(Block(x, has_missing=True), size)
    assert_array_equal(np.bincount(micro.kmeans_tree.route(Block(x, has_missing=True)) + 1), [1, *micro.counts])
    assert np.isfinite(micro.means).all()


def test_sparse_rows():
    x = sparse.random_array((3000, 20), density=0.3, format="csr", rng=0)
    micro = summary_of(Block(x), 150)
    assert_allclose(micro.weights @ micro.means, x.sum(axis=0))
