import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import estimator_checks

import bigclust as bc
from bigclust.methods.kmeans import trimming
from tests.support import blobs, frame, read_labels, read_record


def polluted(n_rows, width, k, share, seed=0):
    x, planted, centres = blobs(n_rows, width, k, spread=20, seed=seed)
    count = round(share * n_rows)
    x[:count], planted[:count] = np.random.default_rng(seed).standard_cauchy((count, width)) * 1e4, -1
    return x, planted, centres


@pytest.mark.parametrize("most_sorted", [0, 10, 2**16])
def test_steps_match_a_plain_implementation(most_sorted, monkeypatch):
    monkeypatch.setattr(trimming, "_MAX_SORTED", most_sorted)
    x = blobs(700, 3, 4, spread=2)[0]
    centres = x[:4]
    for _ in range(5):
        distances = cdist(x, centres)
        kept = np.argsort(distances.min(axis=1))[:497]
        centres = np.array([x[kept][distances[kept].argmin(axis=1) == c].mean(axis=0) for c in range(4)])
    model = bc.KMeans(4, init=x[:4], trim=0.29, max_iter=5, tol=0).fit(da.from_array(x, chunks=(300, 3)))
    assert_allclose(model.cluster_centers_, centres)
    assert np.count_nonzero(model.labels_.compute() < 0) == 203
    assert model.inertia_ == pytest.approx(np.sort(cdist(x, centres, "sqeuclidean").min(axis=1))[:497].sum())
    assert model.score(x) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(("n_rows", "width", "k"), [(2000, 2, 3), (3000, 40, 25), (100_000, 4, 6)])
def test_outliers_attract_no_centre(n_rows, width, k):
    x, planted, _ = polluted(n_rows, width, k, 0.1)
    labels = bc.KMeans(k, trim=0.1, random_state=0).fit(x).labels_
    assert_array_equal(labels < 0, planted < 0)
    assert adjusted_rand_score(planted, labels) > 0.99


def test_a_sample_with_too_many_outliers_misleads_no_seed():
    x, planted, _ = polluted(50_000, 2, 3, 0.02)
    for seed in range(4):
        assert_array_equal(bc.KMeans(3, trim=0.02, random_state=seed).fit(x).labels_ < 0, planted < 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_the_share_is_of_the_weight(metric):
    x, weights = blobs(500, 3, 3)[0], np.arange(500) % 4
    labels = bc.KMeans(3, trim=0.2, metric=metric, random_state=0).fit(x, sample_weight=weights).labels_
    assert 150 - 3 < weights[labels < 0].sum() <= 150


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("k", "share"), [(2, 0.02), (3, 0.3), (5, 0.1)])
def test_integer_weights_equal_repeated_rows_from_the_default_start(k, share):
    estimator_checks.check_sample_weight_equivalence_on_dense_data("KMeans", bc.KMeans(k, trim=share))
    estimator_checks.check_sample_weight_equivalence_on_sparse_data("KMeans", bc.KMeans(k, trim=share))


def test_sparse_rows_repeated_rows_and_an_empty_start():
    x, planted, centres = polluted(400, 3, 3, 0.05)
    assert_array_equal(bc.KMeans(3, trim=0.05, random_state=0).fit(sparse.csr_array(x)).labels_ < 0, planted < 0)
    assert set(bc.KMeans(3, trim=0.05, init=centres[[0, 0, 1]]).fit(x).labels_) == {-1, 0, 1, 2}
    model = bc.KMeans(3, trim=0.05, random_state=0).fit(centres.repeat(50, axis=0))
    assert (model.inertia_, set(model.labels_)) == (pytest.approx(0), {0, 1, 2})


@pytest.mark.parametrize("share", [-0.1, 1, "some"])
def test_a_bad_share(share):
    with pytest.raises(bc.InputError, match="trim"):
        bc.KMeans(2, trim=share).fit(np.eye(3))


def test_command_line(cli, tmp_path):
    x, planted, _ = polluted(1000, 3, 4, 0.05)
    frame(x).to_parquet(data := tmp_path / "data.parquet")
    code, printed = cli("fit", data, "-k4", "--set=model.trim=0.05", "--scale=none", "--out", out := tmp_path / "out")
    assert code == 0, printed
    labels, record = read_labels(out), read_record(out)
    assert_array_equal(labels.cluster < 0, planted < 0)
    assert_array_equal(labels.distance > record["outlier_distance"], planted < 0)
    assert (record["n_unlabelled"], record["trimmed_share"]) == (50, pytest.approx(0.05))
