import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.preprocessing import normalize

import bigclust as bc
from bigclust.core.block import Block
from bigclust.methods.spectral.eigengap import best_k, eigengaps
from tests.methods.spectral.shapes import rings
from tests.support import blobs, same_partition

AFFINITIES = pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
LAPLACIANS = pytest.mark.parametrize("laplacian", ["normalized", "unnormalized"])


def fit(x, k, weights=None, **settings):
    return bc.SpectralClustering(k, random_state=0, **settings).fit(x, sample_weight=weights)


@AFFINITIES
@LAPLACIANS
def test_finds_rings_and_labels_new_rows(affinity, laplacian):
    (x, truth), (new, new_truth) = rings(4000), rings(500, seed=1)
    model = fit(x, 3, affinity=affinity, laplacian=laplacian, n_components=400)
    assert adjusted_rand_score([*truth, *new_truth], [*model.labels_, *model.predict(new)]) > 0.99
    assert len(model.eigenvalues_) > 3
    assert (np.diff(model.eigenvalues_) >= 0).all()
    embedding = model.transform(new)
    assert embedding.shape == (500, 3)
    assert adjusted_rand_score(new_truth, KMeans(3, n_init=3, random_state=0).fit_predict(embedding)) > 0.99


@pytest.mark.parametrize("shape", [make_moons(8000, noise=0.1, random_state=1), rings(8000, 0.14)])
def test_finds_shapes_that_touch(shape):
    """Here, waves along the shapes have lower eigenvalues than the cut between them."""
    x, truth = shape
    assert adjusted_rand_score(truth, fit(x, truth.max() + 1).labels_) > 0.97


@LAPLACIANS
@pytest.mark.parametrize(("affinity", "kernel"), [("rbf", rbf_kernel), ("laplacian", laplacian_kernel)])
def test_all_rows_as_landmarks_match_the_dense_method(laplacian, affinity, kernel):
    x = blobs(200, 2, 3, spread=4, seed=3)[0]
    weights = np.random.default_rng(0).integers(1, 4, len(x))
    matrix = kernel(x.repeat(weights, axis=0), gamma=0.4)
    degrees = np.diag(matrix.sum(axis=1))
    values, vectors = linalg.eigh(degrees - matrix, degrees if laplacian == "normalized" else None)
    model = fit(x, 3, weights, affinity=affinity, gamma=0.4, laplacian=laplacian, n_components=200)
    assert_allclose(model.eigenvalues_[:5], values[:5], atol=1e-6)
    assert linalg.subspace_angles(model.transform(x).repeat(weights, axis=0), vectors[:, :3]).max() < 1e-4
    direct = KMeans(3, n_init=5, random_state=0).fit_predict(normalize(vectors[:, :3]))
    assert same_partition(model.labels_.repeat(weights), direct)


def test_few_landmarks_give_the_orthogonal_eigenvectors_of_their_affinity():
    x = blobs(400, 2, 3, spread=3)[0]
    model = fit(x, 3, affinity="rbf", gamma=0.1, n_components=25)
    landmarks = model._model.affinity.nystrom.landmarks.x
    across = rbf_kernel(x, landmarks, gamma=0.1)
    matrix = across @ np.linalg.solve(rbf_kernel(landmarks, gamma=0.1), across.T)
    degrees = np.diag(matrix.sum(axis=1))
    assert_allclose(model.eigenvalues_[:8], linalg.eigvalsh(degrees - matrix, degrees)[:8], atol=1e-7)
    embedding = model.transform(x)
    assert_allclose(embedding.T @ degrees @ embedding / degrees.sum(), np.eye(3), atol=1e-7)


@AFFINITIES
@pytest.mark.parametrize("unit", [0.001, 1, 1000])
def test_blobs_in_500_columns(affinity, unit):
    x, truth, _ = blobs(600, 500, 5, spread=1, dtype="float32")
    assert adjusted_rand_score(truth, fit(x * unit, 5, affinity=affinity, n_components=200).labels_) > 0.99


@AFFINITIES
def test_the_eigengap_chooses_k(affinity):
    x, truth, _ = blobs(500, 5, 6)
    model = fit(x, "auto", affinity=affinity)
    assert model.n_clusters_ == 6
    assert same_partition(model.labels_, truth)


def test_the_eigengap_is_not_misled_by_waves_along_rings():
    model = fit(rings(3000)[0], "auto", max_clusters=30, n_components=500)
    assert model.n_clusters_ == best_k(model.eigenvalues_, range(2, 9)) == 3
    assert np.isnan(eigengaps(model.eigenvalues_, [3, 500])).tolist() == [False, True]


@AFFINITIES
@pytest.mark.parametrize("n_rows", [400, 3000])
def test_far_outliers_take_no_cluster(affinity, n_rows):
    x, truth, _ = blobs(n_rows, 2, 3, spread=20, seed=1)
    x[:3] = [1e6, 0], [-500, 500], [-500, 501]
    model = fit(x, 3, affinity=affinity, n_components=400)
    assert same_partition(model.labels_[3:], truth[3:])
    assert model.labels_.min() == 0
    assert np.isfinite(model.transform(np.array([*x[:3], [1e30, -1e30]]))).all()


def test_surplus_components_join_their_nearest():
    parts = np.arange(480) % 6
    x = np.array([0, 30, 60, 1000, 1030, 1060])[parts, None] + np.random.default_rng(0).normal(size=(480, 2))
    assert same_partition(fit(x, 2).labels_, parts // 3)


@AFFINITIES
def test_every_label_is_used(affinity):
    x = np.random.default_rng(0).normal(size=(20, 2))
    for k in range(1, 21):
        assert len(set(fit(x, k, affinity=affinity).labels_)) == k


@AFFINITIES
@pytest.mark.parametrize("n_points", [1, 3])
def test_too_few_distinct_rows(affinity, n_points):
    x = np.eye(3)[:n_points].repeat(1000, axis=0) / 10
    with pytest.warns(ConvergenceWarning, match=f"only {n_points} distinct"):
        model = fit(x, 5, affinity=affinity)
    assert same_partition(model.labels_, x.argmax(axis=1))
    assert np.isfinite(model.transform(x + 1)).all()


@pytest.mark.parametrize(("width", "dtype"), [(2, "float64"), (40, "float32")])
def test_skipping_the_vote_changes_no_label(width, dtype):
    x = blobs(3000, width, 3, spread=5)[0].astype(dtype)
    model = fit(x, 3, n_components=500)._model
    shares = np.random.default_rng(0).random((len(x), 1), dtype)
    rows = Block(x * shares + x[::-1] * (1 - shares))
    assert 0.5 < (model._unanimous(rows.x) >= 0).mean() < 1
    np.testing.assert_allclose(list(model.label(rows).values()), model._vote(rows), rtol=1e-7)


def test_the_graph_of_a_sample_keeps_a_small_cluster():
    truth = np.repeat([0, 1, 2], [30_000, 30_000, 300])
    x = np.random.default_rng(0).normal(size=(len(truth), 2)) + 30 * np.eye(3, 2)[truth]
    assert same_partition(fit(x, 3, n_components=50).labels_, truth)


@AFFINITIES
def test_sparse_rows_stay_sparse(affinity, tmp_path):
    generator, topics = np.random.default_rng(0), np.arange(1500) % 3
    columns = topics[:, None] * 60_000 + generator.integers(30, size=(1500, 10))
    x = sparse.csr_array((np.ones(15_000), columns.ravel(), np.arange(1501) * 10), (1500, 200_000))
    model = fit(x, 3, affinity=affinity, n_components=200)
    assert adjusted_rand_score(topics, model.labels_) > 0.99
    model.save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 200 * 200_000  # Dense landmarks: 8 times that.
    assert_array_equal(bc.load(tmp_path).predict(x[:50]), model.labels_[:50])


@AFFINITIES
def test_a_block_of_rows_with_no_values(affinity):
    x, truth, _ = blobs(300, 2, 2, spread=20)
    x[:100] = np.nan
    labels = fit(da.from_array(x, (100, -1)), 2, affinity=affinity).labels_.compute()
    assert (labels[:100] == -1).all()
    assert same_partition(labels[100:], truth[100:])


@pytest.mark.parametrize("affinity", ["rbf", rbf_kernel])
def test_code_for_dask_ml_runs(affinity):
    x, truth, _ = blobs(600, 4, 3)
    settings = {"gamma": 0.1, "assign_labels": "sklearn-kmeans", "persist_embedding": True, "n_jobs": 1, "degree": 3}
    model = fit(da.from_array(x, (200, -1)), 3, affinity=affinity, n_components=25, kmeans_params={}, **settings)
    assert same_partition(model.labels_.compute(), truth)


def test_a_negative_kernel_is_refused():
    with pytest.raises(bc.InputError, match="cannot be negative"):
        fit(blobs(100, 2, 3)[0] - 3, 2, affinity="linear")


@pytest.mark.parametrize(
    "settings",
    [
        {"n_clusters": 0},
        {"n_clusters": "many"},
        {"n_components": 0},
        {"n_clusters": 8, "n_components": 7, "assign_labels": "discretize"},
        {"affinity": "sigmoid"},
        {"affinity": "knn"},
        {"laplacian": "signless"},
        {"gamma": 0},
        {"n_neighbors": 1},
        {"max_clusters": 1},
        {"kernel_params": {"width": 1}},
    ],
)
def test_impossible_settings_are_refused_before_reading(settings):
    with pytest.raises(bc.InputError, match=list(settings)[-1].replace("kernel_params", "width")):
        bc.SpectralClustering(**settings).fit("no such file")


@pytest.mark.parametrize(("name", "least"), [("pendigits", 0.80), ("letter", 0.434)])
def test_beats_the_published_landmark_methods(shared, name, least):
    x = pd.read_parquet(shared / f"real/{name}.parquet")
    truth = x.pop("label")
    assert normalized_mutual_info_score(truth, fit(x, truth.nunique()).labels_) > least


def test_background_noise_does_not_join_shapes():
    rng = np.random.default_rng(0)
    planted = rng.integers(3, size=1500)
    stripes = np.column_stack([rng.uniform(0, 10, 1500), rng.normal(planted, 0.1)])
    x = np.vstack([stripes, rng.uniform([0, -0.5], [10, 2.5], (300, 2))])
    assert adjusted_rand_score(planted, fit(x, 3).labels_[:1500]) > 0.95
