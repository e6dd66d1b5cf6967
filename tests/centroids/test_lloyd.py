import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference

import bigclust as bc
from bigclust.centroids.bounds import HamerlyBounds
from bigclust.core.block import Block
from bigclust.core.points import Points
from tests.support import blobs


@pytest.mark.parametrize(("width", "k"), [(2, 5), (17, 40), (130, 70)])
@pytest.mark.parametrize("max_iter", [1, 7, 300])
def test_matches_scikit_learn_from_the_same_start(width, k, max_iter):
    x = blobs(4000, width, k, spread=0.7)[0]
    weights = np.random.default_rng(0).random(len(x))
    settings = {"init": x[:k], "n_init": 1, "max_iter": max_iter, "tol": 0}
    ours, theirs = (cls(k, **settings).fit(x, sample_weight=weights) for cls in (bc.KMeans, Reference))
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    assert_allclose(ours.transform(x[:50]), cdist(x[:50], ours.cluster_centers_))
    assert ours.score(x, sample_weight=weights) == pytest.approx(-ours.inertia_)


@pytest.mark.parametrize(("width", "dtype"), [(2, "float32"), (2, "float64"), (48, "float32")])
def test_fresh_current_and_stale_hamerly_bounds_give_the_same_step(width, dtype):
    generator = np.random.default_rng(0)
    block = Block(generator.standard_t(1.5, size=(30_000 if width == 2 else 4000, width)).astype(dtype))
    centres = block.x[:80].copy()
    warm, stale = HamerlyBounds(block, centres), HamerlyBounds(block, centres)
    for step in range(16):
        all_bounds = [HamerlyBounds(block, centres), warm, *([stale] if step % 5 == 0 else [])]
        expected = cdist(block.x, centres).argmin(axis=1)
        for bounds in all_bounds:
            bounds.advance(block, Points(centres))
            assert_array_equal(bounds.labels, expected)
            assert_array_equal(bounds.sums(block).dense().sums, all_bounds[0].sums(block).dense().sums)
        if step < 8:
            centres = warm.sums(block).dense().means(centres)
        else:  # A few centres jump and the rest stand still.
            centres = centres.copy()
            centres[generator.integers(80, size=3)] = block.x[generator.integers(block.n_rows, size=3)]


@pytest.mark.parametrize(("width", "k", "dtype"), [(2, 30, "float64"), (9, 5, "float32"), (130, 20, "float32")])
def test_one_block_and_many_blocks_give_the_same_steps(width, k, dtype):
    generator = np.random.default_rng(0)
    x, weights = generator.standard_t(3, size=(1500, width)).astype(dtype), generator.integers(4, size=1500)
    start = np.concatenate([x[: k - 1], x[:1] * 1.0001])
    one, many = (
        bc.KMeans(k, init=start, tol=0).fit(rows, sample_weight=weights) for rows in (x, da.from_array(x, (400, -1)))
    )
    assert one.n_iter_ == many.n_iter_ > 5
    assert_allclose(one.cluster_centers_, many.cluster_centers_, rtol=1e-6)
    assert_array_equal(one.labels_, many.labels_)


@pytest.mark.parametrize("max_iter", [1, 2, 300])
def test_no_cluster_ends_empty(max_iter):
    x = np.random.default_rng(0).standard_cauchy((5000, 2))
    start = np.concatenate([x[:20], np.full((60, 2), 1e9)])
    assert len(np.unique(bc.KMeans(80, init=start, max_iter=max_iter).fit(x).labels_)) == 80


def test_a_centre_is_the_mean_of_the_observed_values():
    x = np.array([[0, 0], [2, np.nan], [np.nan, 4], [100, 100], [102, np.nan]])
    model = bc.KMeans(2, init=x[[0, 3]]).fit(x)
    assert_allclose(model.cluster_centers_, [[1, 2], [101, 100]])
    assert model.inertia_ == pytest.approx(1 + 4 + 1 + 4 + 1 + 1)


def test_sparse_rows_give_what_dense_ones_do():
    x = sparse.random_array((600, 40), density=0.2, rng=0, format="csr")
    for settings in {"init": x[:6].toarray()}, {"random_state": 0, "metric": "cosine"}:
        ours, dense = bc.KMeans(6, **settings).fit(x), bc.KMeans(6, **settings).fit(x.toarray())
        assert ours.inertia_ == pytest.approx(dense.inertia_, rel=1e-9 if "init" in settings else 0.01)
        assert_array_equal(ours.predict(x.toarray()), ours.labels_)
