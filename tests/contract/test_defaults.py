"""Automatic settings ignore units, each setting does one thing, and a result that says little is called so."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from tests.support import blobs, frame, read_record, same_partition

X, PLANTED, _ = blobs(1200, 2, 3, spread=15, seed=1)
CLOUD = np.random.default_rng(0).normal(size=(400, 4))
AUTOMATIC = [
    bc.DBSCAN(),
    bc.HDBSCAN("auto"),
    bc.HDBSCAN("auto", summary_size=300),
    bc.SpectralClustering("auto", n_components=200, random_state=0),
    bc.FuzzyCMeans(3, m="auto", random_state=0),
    bc.GaussianMixture(5, weight_concentration_prior=0.01, n_init=1, random_state=0),
]


@pytest.mark.parametrize("estimator", AUTOMATIC, ids=repr)
def test_automatic_settings_ignore_units(estimator):
    plain = clone(estimator).fit(X).labels_
    assert adjusted_rand_score(PLANTED, plain) > 0.9
    for unit, weight in (1, 100), (1, 1e-4), (1e-150, 1):
        assert same_partition(clone(estimator).fit(X * unit, sample_weight=weight).labels_, plain)


@pytest.mark.parametrize("estimator", AUTOMATIC[:2], ids=repr)
def test_heavy_rows_do_not_become_clusters(estimator):
    weights = np.random.default_rng(0).lognormal(6, 1.5, len(X))
    assert adjusted_rand_score(PLANTED, clone(estimator).fit(X, sample_weight=weights).labels_) > 0.9


def test_the_choice_of_components_ignores_the_unit_of_the_weights():
    for weight in 1e-4, 1e4:
        assert bc.select_k(bc.GaussianMixture(random_state=0), X[:300], "1:5", sample_weight=weight).best_k == 3


@pytest.mark.parametrize("estimator", [bc.Prepare(), bc.GaussianMixture(3)], ids=repr)
def test_one_column_too_small_to_standardise_is_refused(estimator):
    with pytest.raises(bc.InputError, match=r"column 'x1' .* underflow"):
        estimator.fit(frame(X * [1, 1e-200]))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bc.DBSCAN(), "only one cluster. Try an eps below"),
        (bc.DBSCAN(0.01, min_samples=1), "400 clusters have only one core point. Try an eps above 0.01"),
        (bc.DBSCAN(0.6), r"Most rows, \d\d%, are noise. Try an eps above 0.6"),
        (bc.HDBSCAN(), r"Most rows, \d\d%, are noise. Try a smaller min_samples"),
        (bc.AgglomerativeClustering(3, linkage="single"), "giant, with over 99% .* Ward"),
        (bc.GaussianMixture(4, max_iter=1, random_state=0), "converged. Raise max_iter"),
        (bc.MixtureModel(4, max_iter=1, random_state=0), "converged. Raise max_iter"),
        (bc.FuzzyCMeans(4, max_iter=1, random_state=0), "converged. Raise max_iter"),
        (bc.KMeans(4, init=CLOUD[:4], max_iter=1), "converged. Raise max_iter"),
    ],
)
def test_an_empty_result_is_warned_of(estimator, message):
    with pytest.warns(ConvergenceWarning, match=message):
        estimator.fit(CLOUD)


@pytest.mark.parametrize(
    "make", [bc.KMeans, bc.FuzzyCMeans, bc.BisectingKMeans, bc.GaussianMixture, bc.SpectralClustering, bc.KernelKMeans]
)
def test_a_cluster_of_outliers_is_warned_of_and_real_ones_are_not(make):
    with pytest.warns(ConvergenceWarning, match="Cluster 0 is a giant, with 97% of the rows"):
        estimator = make(2, kernel="linear") if make is bc.KernelKMeans else make(2)
        estimator.set_params(random_state=0).fit(np.vstack([CLOUD, CLOUD[:12] + 100]))
    with warnings.catch_warnings(action="error"):
        make(3, random_state=0).fit(X[:300])


def test_heavy_single_rows_are_warned_of():
    with pytest.warns(ConvergenceWarning, match="single rows, because min_cluster_size is a total weight"):
        bc.HDBSCAN().fit(CLOUD, sample_weight=100)


def test_the_command_line_says_it_once(cli, tmp_path):
    frame(CLOUD).to_parquet(path := tmp_path / "cloud.parquet")
    assert cli("fit", path, "--method=dbscan", "--set=model.eps=0.6", "--no-report", "--out", tmp_path / "out")[0] == 0
    [warning] = [each for each in read_record(tmp_path / "out")["warnings"] if each.startswith("Most rows")]
    assert f"{read_record(tmp_path / 'out')['n_unlabelled'] / len(CLOUD):.0%}, are noise. Try" in warning


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_tol_only_says_when_to_stop():
    x = blobs(600, 4, 12, spread=1.5)[0]
    loose, tight = (bc.GaussianMixture(8, tol=tol, max_iter=1, random_state=0).fit(x) for tol in (None, 0))
    assert_array_equal(loose.means_, tight.means_)
    assert bc.GaussianMixture(8, tol=0, max_iter=10, random_state=0).fit(x).n_iter_ == 10


@pytest.mark.parametrize("make", [bc.KMeans, bc.KernelKMeans, bc.GaussianMixture])
def test_more_starts_are_never_worse(make):
    gains = []
    for seed in range(5):
        x = blobs(300, 4, 12, spread=1.5, seed=seed)[0]
        one, more = (make(8, n_init=n_init, random_state=seed).fit(x).score(x) for n_init in (1, 4))
        gains.append(more - one)
    assert_allclose(np.minimum(gains, 0), 0, atol=1e-9)
    assert max(gains) > 0
