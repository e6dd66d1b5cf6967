"""Kernel k-means against its textbook form. What it shares with fuzzy c-means is tested there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles
from sklearn.metrics import pairwise_kernels

import bigclust as bc
from tests.methods.fuzzy.test_memberships import WEIGHTS, X, log_memberships, mean_weights
from tests.support import same_partition


@pytest.mark.parametrize("m", [None, 1.3])
@pytest.mark.parametrize(
    ("kernel", "settings"),
    [("rbf", {"gamma": 0.1}), ("polynomial", {"gamma": 0.1, "degree": 2}), ("sigmoid", {"gamma": 0.05, "coef0": 0})],
)
def test_all_rows_as_landmarks_match_the_dense_kernel_method(kernel, settings, m):
    values, vectors = np.linalg.eigh(pairwise_kernels(X, metric=kernel, **settings))
    assert (values.min() < -1e-3) == (kernel == "sigmoid")
    matrix = vectors * np.maximum(values, 0) @ vectors.T

    def squares_to(shares):
        return np.maximum(
            matrix.diagonal()[:, None] - 2 * matrix @ shares + np.diag(shares.T @ matrix @ shares), 1e-300
        )

    shares = np.eye(len(X))[:, :4]
    for _ in range(6):
        shares = mean_weights(squares_to(shares), m)
    model = bc.KernelKMeans(4, kernel, m=m, init=X[:4], max_iter=6, tol=0, **settings).fit(X, sample_weight=WEIGHTS)
    assert_array_equal(model.labels_, squares_to(shares).argmin(axis=1))
    assert_allclose(model.transform(X) ** 2, squares_to(shares), atol=1e-4)
    if m is None:
        assert model.inertia_ == pytest.approx(WEIGHTS @ squares_to(shares).min(axis=1), rel=1e-5)
    else:
        assert_allclose(model.predict_proba(X), np.exp(log_memberships(squares_to(shares), m)), atol=1e-4)


def test_a_kernel_separates_concentric_circles():
    x, truth = make_circles(10_000, factor=0.2, noise=0.05, random_state=0)
    assert same_partition(bc.KernelKMeans(2, gamma=3, n_components=50, random_state=0).fit(x).labels_, truth)


def test_steps_on_a_sample_come_close_to_steps_on_all_rows(monkeypatch):
    x = np.random.default_rng(0).normal(size=(20_000, 2)) + 5 * np.eye(2)[np.arange(20_000) % 2]
    estimator = bc.KernelKMeans(2, n_components=30, random_state=0)
    on_all_rows = estimator.fit(x).inertia_
    monkeypatch.setattr("bigclust.methods.kernel_kmeans.method._MIN_ROWS_FOR_STEPS", 4000)
    monkeypatch.setattr("bigclust.methods.kernel_kmeans.method._ROWS_PER_CLUSTER", 1)
    assert on_all_rows < estimator.fit(x).inertia_ < 1.002 * on_all_rows
    assert estimator.inertia_ == pytest.approx(np.square(estimator.transform(x).min(axis=1)).sum())
