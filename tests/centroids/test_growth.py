import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference

import bigclust as bc
from bigclust.centroids.bounds import HamerlyBounds
from bigclust.centroids.effort import EFFORTS
from bigclust.centroids.growth import search
from bigclust.core.block import Block
from bigclust.core.points import Points
from bigclust.core.sums import SparseSums, Sums
from bigclust.simd import partial_distances
from tests.support import on, read_labels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def small_inputs_are_grown(monkeypatch):
    monkeypatch.setattr(search, "_MIN_WORK", 0)
    monkeypatch.setattr(search, "_MIN_CLUSTERS", 8)


def planted(n_rows, width, k):
    generator = np.random.default_rng(0)
    centres, labels = 20 * generator.normal(size=(k, width)), np.arange(n_rows) % k
    return (centres[labels] + generator.normal(size=(n_rows, width))).astype("float32"), labels


def is_same_partition(left, right):
    return len(set(zip(left, right, strict=True))) == len(set(left)) == len(set(right))


@pytest.mark.parametrize("effort", ["fast", "balanced", "thorough"])
@pytest.mark.parametrize(("n_rows", "width", "k"), [(6000, 37, 600), (25_000, 10, 20)])
def test_planted_clusters_are_found_with_exact_labels_and_inertia(n_rows, width, k, effort):
    x, truth = planted(n_rows, width, k)
    model = bc.KMeans(k, effort=effort, random_state=0).fit(x)
    squares = cdist(x, model.cluster_centers_, "sqeuclidean")
    assert is_same_partition(model.labels_, truth)
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum())


@pytest.mark.parametrize("n_rows", [3000, 9000])
def test_labels_stay_exact_when_the_last_searches_start_from_guesses(monkeypatch, n_rows):
    x, calls = planted(n_rows, 130, 30)[0], []
    monkeypatch.setattr(partial_distances, "is_large", lambda *_: calls.append(1) or True)
    monkeypatch.setattr("bigclust.centroids.bounds._MOST_ROWS", 0)
    monkeypatch.setitem(EFFORTS, "balanced", EFFORTS["balanced"]._replace(rows_per_cluster=20))
    model = bc.KMeans(60, random_state=0).fit(da.from_array(x, (1100, -1)))
    assert calls
    assert_array_equal(model.labels_, cdist(x, model.cluster_centers_).argmin(axis=1))


@pytest.mark.parametrize(("width", "k"), [(2, 200), (40, 200), (40, 1000)])
def test_more_effort_lowers_the_inertia_and_the_default_beats_scikit_learn(width, k):
    generator = np.random.default_rng(0)
    x, weights = generator.standard_t(5, size=(3000, width)).astype("float32"), generator.integers(3, size=3000)
    fast, balanced, thorough = (
        bc.KMeans(k, effort=effort, random_state=0).fit(x, sample_weight=weights).inertia_
        for effort in ("fast", "balanced", "thorough")
    )
    assert thorough < fast
    assert max(balanced, thorough) < Reference(k, random_state=0).fit(x, sample_weight=weights).inertia_


def test_without_a_tolerance_the_centres_are_the_means_of_their_rows():
    x = np.random.default_rng(0).normal(size=(2000, 5))
    model = bc.KMeans(60, tol=0, random_state=0).fit(x)
    assert_allclose(model.cluster_centers_, [x[model.labels_ == c].mean(axis=0) for c in range(60)], atol=1e-5)


def test_cosine_clusters_ignore_lengths():
    x, truth = planted(3000, 20, 100)
    x *= np.random.default_rng(1).lognormal(size=(3000, 1)).astype("float32")
    model = bc.KMeans(100, metric="cosine", random_state=0).fit(x)
    assert is_same_partition(model.labels_, truth)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("are_unit", [True, False])
def test_cosine_labels_are_right_beside_a_euclidean_model_of_the_same_rows(tmp_path, are_unit):
    x = planted(900, 6, 12)[0] * np.random.default_rng(1).lognormal(size=(900, 1)).astype("float32")
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if are_unit else x
    np.save(tmp_path / "x.npy", x)
    models = {metric: {"n_clusters": 12, "metric": metric} for metric in ("euclidean", "cosine")}
    output = {"path": tmp_path / "out", "report": False}
    bc.run({"input": tmp_path / "x.npy", "prepare": {"scale": "none"}, "models": models, "output": output})
    distances = cdist(x, bc.load(tmp_path / "out/cosine").cluster_centers_, "cosine")
    labels = read_labels(tmp_path / "out/cosine")
    assert_array_equal(labels["cluster"], distances.argmin(axis=1))
    assert_allclose(labels["distance"], distances.min(axis=1), atol=1e-6)


def test_rows_with_missing_values_join_their_planted_clusters():
    x, truth = planted(3000, 20, 100)
    x[np.random.default_rng(1).random(x.shape) < 0.1] = np.nan
    assert is_same_partition(bc.KMeans(100, random_state=0).fit(x).labels_, truth)


def test_many_missing_values_leave_the_inertia_near_that_of_the_planted_centres():
    x, truth = planted(4000, 32, 200)
    centres = np.array([x[truth == cluster].mean(axis=0) for cluster in range(200)])
    x[np.random.default_rng(1).random(x.shape) < 0.3] = np.nan
    inertias = [bc.KMeans(200, random_state=seed).fit(x).inertia_ for seed in range(3)]
    assert np.median(inertias) < 1.05 * np.nansum((x - centres[truth]) ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_rows_get_clusters_of_their_own(seed):
    x = np.random.default_rng(seed).normal(size=(15_000, 32)).astype("float32")
    model = bc.KMeans(1000, random_state=0).fit(x, sample_weight=np.where(np.arange(15_000) < 800, 1e9, 1))
    assert len(set(model.labels_[:800])) == 800


@pytest.mark.parametrize("n_rows", [3000, 40_000])
def test_far_rows_get_clusters_of_their_own(n_rows):
    x, truth = planted(n_rows, 6, 20)
    x[:4], truth[:4] = 1e7 * np.eye(4, 6), 20 + np.arange(4)
    assert is_same_partition(bc.KMeans(24, random_state=0).fit(x).labels_, truth)


@pytest.mark.parametrize(("n_distinct", "repeats"), [(300, 1), (300, 5), (40, 20), (1, 400)])
def test_every_distinct_row_is_a_centre_if_there_are_enough_clusters(n_distinct, repeats):
    x = np.tile(np.random.default_rng(0).normal(size=(n_distinct, 3)), (repeats, 1)).astype("float32")
    model = bc.KMeans(300, random_state=0).fit(x)
    assert model.cluster_centers_.shape == (300, 3)
    assert len(set(model.labels_)) == n_distinct
    assert model.inertia_ < 1e-9


@pytest.mark.parametrize("k", [12, 300])
def test_workers_and_lost_memos_change_nothing(cluster, monkeypatch, k):
    x = da.from_array(np.random.default_rng(0).normal(size=(4000, 70)).astype("float32"), (1000, -1))
    estimator = bc.KMeans(k, effort="fast", random_state=0)
    expected = estimator.fit(x).cluster_centers_
    with on(cluster):
        assert_array_equal(estimator.fit(x).cluster_centers_, expected)
    monkeypatch.setattr("bigclust.engine.cache.Cache.put", lambda *_: False)
    with dask.config.set(num_workers=1):
        assert_array_equal(estimator.fit(x).cluster_centers_, expected)


def test_sparse_sums_follow_the_touched_clusters_and_add_up_to_dense_ones():
    generator = np.random.default_rng(0)
    x, labels = generator.normal(size=(900, 3)), generator.integers(-1, 200, size=900)
    x[800:, 0] = np.nan
    total = None
    for rows in np.split(np.arange(900), 30):
        some = SparseSums.of(Block(x[rows], has_missing=bool(np.isnan(x[rows]).any())), labels[rows], 200)
        assert_array_equal(some.terms[0][0], np.setdiff1d(labels[rows], [-1]))
        total = total + some if total else some
    assert sum(len(clusters) for clusters, _ in total.terms) <= 200
    for found, expected in zip(total.dense(), Sums.of(Block(x, has_missing=True), labels, 200), strict=True):
        assert_allclose(found, expected, atol=1e-12)


def test_the_bounds_of_a_block_do_not_grow_with_the_clusters():
    x = np.random.default_rng(0).normal(size=(3000, 64)).astype("float32")
    block, bounds = Block(x[:500]), HamerlyBounds(Block(x[:500]), x)
    bounds.advance(block, Points(x))
    assert bounds.nbytes == 12 * 500
    assert_array_equal(bounds.sums(block).dense().sums[:500], x[:500])


def test_steps_on_noise_stop_once_they_gain_next_to_nothing():
    x = np.random.default_rng(0).normal(size=(60_000, 12)).astype("float32")
    stopped, converged = (bc.KMeans(4, tol=tol, random_state=0).fit(x) for tol in (1e-4, 0))
    assert stopped.n_iter_ < converged.n_iter_ / 3
    assert stopped.inertia_ < 1.002 * converged.inertia_
