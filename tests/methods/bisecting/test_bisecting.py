import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import bigclust as bc
from bigclust.core.engine import Progress
from bigclust.engine import open_engine
from bigclust.fit.training import train
from tests.support import blobs

X = blobs(3000, 4, 12, spread=3)[0]


def scatter(x, weights):
    return weights @ np.square(x - np.average(x, axis=0, weights=weights)).sum(axis=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_statistics_cover_all_rows(dtype):
    x = blobs(50_000, 3, 9, spread=3, dtype=dtype)[0]
    weights = np.random.default_rng(0).integers(0, 3, len(x))
    model = bc.BisectingKMeans(9, random_state=0).fit(x, sample_weight=weights)
    members = [model.labels_ == cluster for cluster in range(9)]
    means = [np.average(x[rows], axis=0, weights=weights[rows]) for rows in members]
    assert_allclose(model.cluster_centers_, means, atol=1e-5)
    assert model.inertia_ == pytest.approx(sum(scatter(x[rows], weights[rows]) for rows in members))
    assert model.score(x, sample_weight=weights) == pytest.approx(-model.inertia_)
    assert_allclose(model.transform(x[:9]), cdist(x[:9], means), rtol=1e-5)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_) and hierarchy.is_monotonic(model.linkage_matrix_)
    assert model.distances_[-1] ** 2 / 2 == pytest.approx(scatter(x, weights))
    assert model.node_weights_[-1] == weights.sum()


def test_the_first_split_is_a_fixed_point_of_k_means():
    halves = bc.BisectingKMeans(6, random_state=0).fit(X).cut(2)
    assert_array_equal(cdist(X, [X[halves == side].mean(axis=0) for side in (0, 1)]).argmin(axis=1), halves)


def test_inertia_is_below_scikit_learns_on_average():
    """Greedy splits are a gamble, so neither wins every time."""
    inputs = [blobs(1000, 4, 12, spread=3, seed=seed)[0] for seed in range(8)]
    with threadpool_limits(1):
        ours, theirs = (
            sum(library.BisectingKMeans(12, random_state=0).fit(x).inertia_ for x in inputs)
            for library in (bc, reference)
        )
    assert ours < theirs


def test_strategies_split_different_clusters():
    heavy, wide, double = np.linspace(0, 1, 400), 1000 + np.linspace(-2.4, 2.4, 100), 2000 + np.tile([-1.3, 1.3], 50)
    x, groups = np.concatenate([heavy, wide, double])[:, None], np.repeat([0, 1, 2], [400, 100, 100])
    for strategy, group in ("biggest_inertia", 1), ("biggest_gain", 2):
        labels = bc.BisectingKMeans(4, bisecting_strategy=strategy, random_state=0).fit_predict(x)
        assert len(set(labels[groups == group])) == 2
    labels = bc.BisectingKMeans(3, bisecting_strategy="largest_cluster", random_state=0).fit_predict(x)
    assert len(set(labels[groups == 0])) == 2


def test_splits_share_their_passes():
    class Passes(Progress):
        count = 0

        def advance(self, stage, done, total):
            self.count += done == 0

    with open_engine(progress=(passes := Passes())) as engine:
        train(engine, bc.read(X), bc.BisectingKMeans(40, random_state=0)._method())
    assert passes.count < 10


def test_every_count_is_met():
    x = np.indices((4, 5)).reshape(2, 20).T.repeat(3, axis=0)
    for k in 1, 2, 7, 19, 20:
        assert len(set(bc.BisectingKMeans(k, random_state=0).fit_predict(x))) == k
    with pytest.warns(ConvergenceWarning, match="Only 20 distinct rows"):
        assert bc.BisectingKMeans(25, random_state=0).fit(x).inertia_ == 0


def test_levels_grow_the_tree():
    model = bc.BisectingKMeans(3, levels=[10], random_state=0).fit(X)
    assert (model.n_clusters_, model.n_leaves_) == (3, 10)
    assert model.recut(10).inertia_ == bc.BisectingKMeans(10, random_state=0).fit(X).inertia_


def test_sparse_rows_give_what_dense_ones_do():
    x = np.maximum(X, 0)
    models = [bc.BisectingKMeans(5, random_state=0).fit(rows) for rows in (x, sparse.csr_array(x))]
    assert models[1].inertia_ == pytest.approx(models[0].inertia_, rel=2e-3)
    assert_array_equal(models[1].predict(x), models[1].labels_)
