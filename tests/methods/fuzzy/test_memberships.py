"""Fuzzy c-means against its textbook form, and the memberships that it shares with kernel k-means."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from tests.support import blobs, frame, read_labels, same_partition

X, PLANTED, _ = blobs(150, 3, 4, spread=2)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))
START = X[:4] + 0.1
ESTIMATORS = pytest.mark.parametrize("estimator", [bc.FuzzyCMeans, bc.KernelKMeans])


def log_memberships(squares, m):
    scores = -np.log(squares) / (m - 1)
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def mean_weights(squares, m):
    """Each row's share in each centre."""
    if m is None:
        pulls = np.eye(4)[squares.argmin(axis=1)] * WEIGHTS[:, None]
        return pulls / pulls.sum(axis=0)
    return softmax(m * log_memberships(squares, m) + np.log(WEIGHTS)[:, None], axis=0)


@pytest.mark.parametrize("m", [1.001, 1.5, 2, 7, 1000])
@pytest.mark.parametrize("matrix", [None, [[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.3]]])
def test_fuzzy_matches_direct_steps(m, matrix):
    def squares_to(centres):
        return cdist(X, centres, "mahalanobis", VI=matrix or np.eye(3)) ** 2

    centres = START
    for _ in range(2):  # With a huge m, a third would land on a row.
        centres = mean_weights(squares_to(centres), m).T @ X
    metric = {"metric": "mahalanobis", "metric_params": {"VI": matrix}} if matrix else {}
    model = bc.FuzzyCMeans(4, m, init=START, max_iter=2, tol=0, **metric).fit(X, sample_weight=WEIGHTS)
    assert_allclose(model.cluster_centers_, centres, atol=1e-9)
    memberships = np.exp(log_memberships(squares_to(centres), m))
    assert_allclose(model.predict_proba(X), memberships, atol=1e-7)
    assert_allclose(model.transform(X) ** 2, squares_to(centres), atol=1e-8)
    assert model.inertia_ == pytest.approx(WEIGHTS @ (memberships**m * squares_to(centres)).sum(axis=1))
    assert model.score(X, sample_weight=WEIGHTS) == pytest.approx(-model.inertia_)


def test_a_row_on_a_centre_belongs_to_it_alone():
    model = bc.FuzzyCMeans(4, random_state=0).fit(X)
    assert_allclose(model.predict_proba(model.cluster_centers_), np.eye(4), atol=1e-12)


def test_memberships_are_lazy_and_overlap(cli, tmp_path):
    x = X.astype(np.float32)
    x[0], x[1, 0] = np.nan, np.nan
    model = bc.FuzzyCMeans(4, threshold=0.25, random_state=0).fit(x)
    lazy = model.predict_proba(da.from_array(x, (1, -1))[:5])
    assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, (5, 4), np.float32)
    assert_allclose(lazy.sum(axis=1).compute(), [np.nan, 1, 1, 1, 1], rtol=1e-6)
    overlapping = model.predict_overlapping(x)
    assert_array_equal(overlapping, model.predict_proba(x) >= 0.25)
    assert overlapping.sum(axis=1).max() > 1
    assert model.predict_overlapping(x, 0.6).sum(axis=1).max() == 1

    frame(x).to_parquet(tmp_path / "rows.parquet")
    flags = "--method", "fuzzy", "-k", 4, "--scale", "none", "--set", "model.threshold=0.25", "--out", tmp_path / "out"
    code, printed = cli("fit", tmp_path / "rows.parquet", *flags)
    assert code == 0, printed
    assert_array_equal(read_labels(tmp_path / "out").filter(like="in_"), overlapping)


@ESTIMATORS
def test_sparse_rows_give_the_same(estimator):
    x = np.maximum(X, 0)
    models = [estimator(4, init=x[:4], m=1.5, max_iter=5).fit(form(x)) for form in (np.asarray, sparse.csr_array)]
    assert_allclose(models[1].predict_proba(sparse.csr_array(x)), models[0].predict_proba(x), atol=1e-5)


@ESTIMATORS
def test_every_label_is_used(estimator):
    for k in 1, 2, 7, 19, 20:
        assert len(set(estimator(k, random_state=0).fit(X[:20]).labels_)) == k


@ESTIMATORS
def test_too_few_distinct_rows(estimator):
    x = np.eye(3).repeat(1000, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5"):
        model = estimator(5, tol=0, random_state=0).fit(x)
    assert model.inertia_ == pytest.approx(0, abs=1e-9)
    assert model.n_iter_ < 5
    assert same_partition(model.labels_, x.argmax(axis=1))


def test_centres_that_collapse_are_reported():
    with pytest.warns(ConvergenceWarning, match="m is too large"):
        bc.FuzzyCMeans(4, random_state=0).fit(blobs(300, 100, 4, spread=0.3)[0])


@pytest.mark.parametrize(
    ("estimator", "settings", "message"),
    [
        (bc.FuzzyCMeans, {"m": 1}, "m must be a number above 1"),
        (bc.FuzzyCMeans, {"threshold": 1.5}, "at most 1"),
        (bc.FuzzyCMeans, {"metric": "cosine"}, "metric cannot be"),
        (bc.FuzzyCMeans, {"init": X[:3]}, "init has shape"),
        (bc.KernelKMeans, {"kernel": "sigmod"}, "Did you mean 'sigmoid'"),
        (bc.KernelKMeans, {"gamma": -1}, "gamma"),
        (bc.KernelKMeans, {"kernel": "polynomial", "degree": 0}, "degree"),
        (bc.KernelKMeans, {"n_components": 4}, "n_components"),
        (bc.KernelKMeans, {"threshold": 0.5}, "give m too"),
    ],
)
def test_impossible_settings_are_refused_before_reading(estimator, settings, message):
    with pytest.raises(bc.InputError, match=message):
        estimator(**settings).fit("no such file")


def test_the_command_line_keeps_fuzzy_centres_apart_in_many_columns(cli, tmp_path):
    x, planted, _ = blobs(1500, 60, 5, spread=0.7)
    with pytest.warns(UserWarning, match="m is too large"):
        bc.FuzzyCMeans(5, random_state=0).fit(x)
    np.save(tmp_path / "x.npy", x)
    assert cli("fit", tmp_path / "x.npy", "-k", 5, "--method=fuzzy", "--no-report", "--out", tmp_path / "out")[0] == 0
    assert adjusted_rand_score(planted, read_labels(tmp_path / "out").cluster) > 0.95
    assert bc.load(tmp_path / "out").m_ < 2 == bc.FuzzyCMeans(5, "auto").fit(blobs(500, 3, 5)[0]).m_
