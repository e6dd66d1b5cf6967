import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.pipeline import make_pipeline

import bigclust as bc
from tests.support import blobs, same_partition


def test_replaces_dask_ml_and_follows_its_transformers():
    from dask_ml.cluster import KMeans
    from dask_ml.preprocessing import StandardScaler

    x, planted, _ = blobs(2000, 3, 5, spread=30)
    x = da.from_array(x, chunks=(500, 3))
    model = bc.KMeans(**KMeans(n_clusters=5, random_state=0).get_params())
    labels = make_pipeline(StandardScaler(), model).fit(x).predict(x)
    assert isinstance(labels, da.Array)
    assert same_partition(labels.compute(), planted)
    assert model.transform(x).shape == (2000, 5)


@pytest.mark.parametrize("given", [False, True])
def test_mahalanobis(given):
    generator = np.random.default_rng(0)
    x = blobs(1000, 4, 3)[0] @ generator.normal(size=(4, 4)) + 50
    matrix = np.cov(generator.normal(size=(4, 9))) if given else np.linalg.inv(np.cov(x.T))
    model = bc.KMeans(3, metric="mahalanobis", metric_params={"VI": matrix} if given else None, tol=0).fit(x)
    distances = cdist(x, model.cluster_centers_, "mahalanobis", VI=matrix)
    assert_allclose(model.transform(x), distances)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_allclose(model.cluster_centers_, pd.DataFrame(x).groupby(model.labels_).mean())
    marginal = np.linalg.inv(np.linalg.inv(matrix)[1:, 1:])
    expected = cdist(x[:9, 1:], model.cluster_centers_[:, 1:], "mahalanobis", VI=marginal)
    assert_allclose(model.transform(x[:9] * [np.nan, 1, 1, 1]), expected)


def test_a_singular_covariance_names_a_column():
    table = pd.DataFrame(blobs(100, 2, 2)[0], columns=["a", "b"]).assign(c=1.0)
    with pytest.raises(bc.InputError, match="column 'c' has no spread"):
        bc.KMeans(2, metric="mahalanobis").fit(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be a whole number"),
        ({"n_clusters": 11}, "n_samples=10, n_clusters=11"),
        ({"metric": "cosin"}, "Did you mean 'cosine'"),
        ({"tol": -1}, "tol must be"),
        ({"n_clusters": 2, "init": np.zeros((2, 3))}, "init has 3 columns"),
        ({"metric_params": {"VI": np.eye(2)}}, "only with metric='mahalanobis'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.KMeans(**settings).fit(blobs(10, 2, 2)[0])


@pytest.mark.parametrize(("name", "k"), [("real/spambase", 50), ("suite/sipu_a3", 50), ("real/pendigits", 50)])
def test_inertia_is_below_scikit_learns_best_of_ten(shared, name, k):
    x = pd.read_parquet(shared / f"{name}.parquet").drop(columns="label").to_numpy(float)
    assert bc.KMeans(k, random_state=0).fit(x).inertia_ <= Reference(k, n_init=10, random_state=0).fit(x).inertia_


@pytest.mark.parametrize("k", [2, 3, 5])
def test_clusters_that_must_share_centres_are_grouped_as_well_as_by_the_best_of_ten(k):
    for seed in range(12):
        x = blobs(1500, 6, 2 * k + 3, seed=seed)[0]
        best = Reference(k, n_init=10, random_state=0).fit(x).inertia_
        assert bc.KMeans(k, random_state=0).fit(x).inertia_ <= 1.005 * best


def test_plain_seeding_is_as_good_as_published(shared):
    x = pd.read_parquet(shared / "real/spambase.parquet").to_numpy(float)
    for k, published in {20: 234e5, 50: 66e5, 100: 24e5}.items():  # Bahmani et al. 2012, Table 2
        assert np.median([bc.KMeans(k, refine=False, random_state=s).fit(x).inertia_ for s in range(5)]) <= published


@pytest.mark.parametrize(("distance", "found"), [(110, True), (45, False)])
def test_a_few_far_rows_get_a_centre_only_if_that_lowers_the_inertia(distance, found):
    # Splitting one of the two blobs saves about 250,000 * 2 / pi, and a centre for the handful 20 * distance².
    x = np.random.default_rng(0).standard_normal((500_000, 24), np.float32)
    x[::2, 0] -= 40
    x[1:41:2, 1] += distance
    labels = bc.KMeans(3, random_state=0).fit(x).labels_
    assert (np.bincount(labels).min() == 20) == found
