"""Every method that takes a haversine metric works on the sphere, whichever column comes first."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import haversine_distances

import bigclust as bc
from bigclust.core.sphere import is_longitude_first
from tests.support import read_labels, read_record, same_partition

RADIUS = 6371.0088
METHODS = {
    "kmeans": {"n_clusters": 3},
    "fuzzy": {"n_clusters": 3},
    "hierarchical": {"n_clusters": 3},
    "dbscan": {"eps": 300},
    "hdbscan": {"min_cluster_size": 30},
}


def vectors(places):
    latitude, longitude = np.radians(places[["lat", "lon"]].to_numpy().T)
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def kilometres(places, others):
    return RADIUS * haversine_distances(*(np.radians(side[["lat", "lon"]]) for side in (places, others)))


@pytest.fixture(scope="module")
def places():
    """Three groups, of falling size: across the date line, round the North Pole, and in Norway."""
    rng = np.random.default_rng(0)
    lat = np.r_[rng.normal(-17, 0.3, 120), rng.uniform(89, 90, 100), rng.normal(60, 0.3, 80)]
    lon = np.r_[rng.normal(0, 0.5, 120) % 360 - 180, rng.uniform(-180, 180, 100), rng.normal(10, 0.5, 80)]
    return pd.DataFrame({"lon": lon, "lat": lat})


PLANTED = np.repeat([0, 1, 2], [120, 100, 80])


def assert_spherical_means(centres, places, labels, tolerance=1e-7):
    sums = np.array([vectors(places[labels == cluster]).sum(axis=0) for cluster in range(len(centres))])
    assert_allclose(vectors(centres), sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_written_centres_are_spherical_means(method, places, cli, tmp_path):
    places.to_parquet(tmp_path / "places.parquet")
    settings = [f"--set=model.{key}={value}" for key, value in {**METHODS[method], "metric": "haversine_km"}.items()]
    code, printed = cli("fit", tmp_path / "places.parquet", "--method", method, *settings, "--out", tmp_path / "fit")
    assert code == 0, printed
    labels = read_labels(tmp_path / "fit").cluster
    assert same_partition(labels, PLANTED)
    assert_spherical_means(pd.read_csv(tmp_path / "fit/model/centers.csv"), places, labels)
    assert not any("dominates" in warning or "flat" in warning for warning in read_record(tmp_path / "fit")["warnings"])

    gaps = places[["lat", "lon"]].copy()
    gaps.loc[0, "lat"] = gaps.loc[1, "lon"] = np.nan
    assert_array_equal(bc.load(tmp_path / "fit").predict(gaps), [-1, -1, *labels[2:]])


@pytest.mark.parametrize("estimator", [bc.KMeans, bc.FuzzyCMeans])
def test_centres_and_distances(estimator, places):
    model = estimator(3, metric="haversine_km", random_state=0).fit(places)
    centres = pd.DataFrame(model.cluster_centers_, columns=places.columns)
    assert_spherical_means(centres, places, model.labels_, 1e-5)
    distances = kilometres(places, centres)
    assert_allclose(model.transform(places), distances, rtol=1e-7)
    assert_allclose([model.inertia_, -model.score(places)], np.square(distances.min(axis=1)).sum(), rtol=1e-3)

    radians = estimator(3, metric="haversine", init=np.radians(centres[["lat", "lon"]]))
    assert_array_equal(radians.fit(np.radians(places.to_numpy()[:, ::-1])).labels_, model.labels_)


def test_trimming_measures_kilometres(places):
    model = bc.KMeans(3, metric="haversine_km", trim=0.1, random_state=0).fit(places)
    distances = kilometres(places, pd.DataFrame(model.cluster_centers_, columns=places.columns)).min(axis=1)
    assert_array_equal(model.labels_ < 0, distances > np.sort(distances)[269])


def test_choosing_k_keeps_the_order_of_the_columns(places):
    for estimator in bc.KMeans(metric="haversine_km"), bc.AgglomerativeClustering(metric="haversine_km"):
        assert bc.select_k(estimator.set_params(random_state=0), places, "2:5").best_k == 3


def test_functions_go_by_the_names(places):
    expected = kilometres(places, places)
    assert_allclose(bc.pairwise_distances(places, places[["lat", "lon"]], metric="haversine_km"), expected, atol=1e-6)
    found = bc.pairwise_distances(places.to_numpy(), metric="haversine_km", longitude_first=True)
    assert_allclose(found, expected, atol=1e-6)
    assert_allclose(bc.linkage(places[:2], "ward", "haversine_km")[0, 2], expected[0, 1], rtol=1e-4)
    found = bc.metrics.silhouette_score(places, PLANTED, metric="haversine_km")
    assert_allclose(found, silhouette_score(expected, PLANTED, metric="precomputed"))


def test_names():
    for names in "longitude latitude", "pickup_lng pickup_lat", "decimalLongitude b", "LON LAT", "X Y", "a gpsLat2":
        assert is_longitude_first(names.split()) is True
        assert is_longitude_first(names.split()[::-1]) is False
    for names in "x0 x1", "along relative", "latlon[0] latlon[1]", "lon_lat[0] lon_lat[1]":
        assert is_longitude_first(names.split()) is None
    with pytest.raises(bc.InputError, match="both latitudes"):
        is_longitude_first(["start_lat", "end_lat"])


@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        (["-k", 3], "haversine_km"),
        (["-k", 3, "--set=model.metric=euclidean"], "euclidean"),
        (["--method=dbscan", "--set=model.eps=0.5"], "euclidean"),
    ],
)
def test_named_coordinates_are_on_the_sphere_unless_a_metric_or_a_length_is_given(places, cli, tmp_path, flags, metric):
    places.to_parquet(path := tmp_path / "places.parquet")
    assert cli("fit", path, "--coordinates", "lat,lon", *flags, "--no-report", "--out", tmp_path / "out")[0] == 0
    assert bc.load(tmp_path / "out").metric == metric
    assert metric == "euclidean" or same_partition(read_labels(tmp_path / "out").cluster, PLANTED)


def test_a_plane_is_warned_of_and_scaling_is_refused(places, cli, tmp_path):
    places.to_parquet(path := tmp_path / "places.parquet")
    code, printed = cli("fit", path, "-k", 3, "--no-report", "--out", tmp_path / "flat")
    assert code == 0 and "model.metric=haversine_km" in printed
    code, printed = cli("fit", path, "--set=model.metric=haversine_km", "--scale=standard", "--out", tmp_path / "no")
    assert code == 2 and "Do not scale" in printed
