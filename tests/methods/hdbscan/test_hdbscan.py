import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster as reference
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.methods.hdbscan import linking
from tests.methods.dbscan.test_dbscan import scattered
from tests.support import blobs, frame, read_labels, same_partition, write_lake

SETTINGS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"max_cluster_size": 60},
    {"allow_single_cluster": True},
]


@pytest.mark.parametrize("seed", range(2 * len(SETTINGS)))
def test_equals_scikit_learn_where_no_distances_tie(seed):
    x, settings = scattered(seed, n_rows=400), {"min_samples": 1, **SETTINGS[seed // 2]}
    model, expected = bc.HDBSCAN(8, **settings).fit(x), reference.HDBSCAN(8, copy=True, **settings).fit(x)
    assert model.resolution_ == 0
    assert same_partition(model.labels_, expected.labels_)
    assert_array_equal(model.labels_ < 0, expected.labels_ < 0)
    assert_allclose(model.probabilities_, expected.probabilities_)


@pytest.mark.parametrize(("seed", "metric"), [(0, "euclidean"), (1, "euclidean"), (2, "cosine")])
def test_the_tree_is_single_linkage_by_mutual_reachability(seed, metric):
    x = scattered(seed, width=3 + seed, n_rows=500)
    model, distances = bc.HDBSCAN(15, 6, metric=metric).fit(x), cdist(x, x, metric)
    cores = np.sort(distances)[:, 5]
    reach = squareform(np.maximum(distances, np.maximum.outer(cores, cores)), checks=False)
    assert_allclose(model._model.tree.matrix[:, 2], linkage(reach, "single")[:, 2])
    # Equal edges may merge in another order.
    assert adjusted_rand_score(model.labels_, reference.HDBSCAN(15, 6, metric=metric, copy=True).fit_predict(x)) > 0.97


@pytest.mark.parametrize("epsilon", [0.4, 0.7])
def test_clusters_do_not_part_below_epsilon(epsilon):
    x = scattered(1, n_rows=600)
    labels = bc.HDBSCAN(8, 1, epsilon, cluster_selection_method="leaf").fit_predict(x)
    components = fcluster(linkage(x, "single"), epsilon, "distance")
    large = np.bincount(components)[components] >= 8
    assert same_partition(labels[large], components[large])
    assert labels.max() < bc.HDBSCAN(8, 1, cluster_selection_method="leaf").fit_predict(x).max()


def test_a_summary_finds_shapes_and_noise():
    x, planted = make_moons(30_000, noise=0.04, random_state=0)
    far = np.random.default_rng(0).uniform(-4, 5, (300, 2))
    model = bc.HDBSCAN(summary_size=1024).fit(da.from_array(np.vstack([x, far]), chunks=(7000, 2)))
    labels, probabilities = da.compute(model.labels_, model.probabilities_)
    assert 100 < model.resolution_ < 120
    assert adjusted_rand_score(planted, labels[: len(x)]) > 0.99
    assert (labels[len(x) :] < 0).mean() > 0.8
    assert_array_equal(probabilities == 0, labels < 0)
    assert not hasattr(pickle.loads(pickle.dumps(model)), "probabilities_")


def merge_heights(x, metric, min_samples, weights, alpha):
    distances = cdist(x, x, metric)
    order = np.argsort(distances)
    ranks = (weights[order].cumsum(axis=1) < min_samples).sum(axis=1)
    cores = np.sort(distances)[np.arange(len(x)), ranks]
    return linkage(squareform(np.maximum(distances / alpha, np.maximum.outer(cores, cores)), checks=False))[:, 2]


@pytest.mark.parametrize(
    ("width", "metric", "alpha"), [(1, "euclidean", 1), (3, "cosine", 2), (4, "cityblock", 0.5), (12, "euclidean", 2)]
)
def test_rows_beyond_the_summary_are_linked_exactly(width, metric, alpha):
    x = scattered(0, width=width, n_rows=900)
    x[:80] = x[0]
    weights = np.where(x[:, 0] < np.quantile(x[:, 0], 0.3), 0.125, 3)
    model = bc.HDBSCAN(20, 12, metric=metric, alpha=alpha, summary_size=2, use_summary=False)
    heights = model.fit(x, sample_weight=weights)._model.tree.matrix[:, 2]
    assert_allclose(heights, merge_heights(x, metric, 12, weights, alpha), atol=1e-12)
    assert model.resolution_ == 0
    assert_array_equal(model.predict(x), model.labels_)


def many_small_groups(width):
    generator, planted = np.random.default_rng(0), np.arange(24_000) // 30
    return generator.normal(size=(800, width))[planted] + generator.normal(0, 1e-4, (24_000, width)), planted


@pytest.mark.parametrize("width", [2, 16])
def test_a_large_input_keeps_its_min_cluster_size(width, monkeypatch):
    monkeypatch.setattr(linking, "has_few_pairs", lambda n_rows, _: n_rows < 2000)
    monkeypatch.setattr("bigclust.methods.hdbscan.method._MOST_KEPT_BYTES", 10**5)
    x, planted = many_small_groups(width)
    x[:300], planted[:300] = x[0], 0  # So many copies list only each other, and make a component of their own.
    x[-1, 0], x[-2] = np.nan, np.nan
    model = bc.HDBSCAN(20, 3).fit(x)
    assert adjusted_rand_score(planted, model.labels_) > 0.99
    assert model.labels_[-2] == -1
    assert adjusted_rand_score(planted, model.predict(x)) > 0.99
    assert model._model.facts()["exact"] == (width == 2)


def test_the_neighbour_graph_finds_the_gaps_between_clusters(monkeypatch):
    generator = np.random.default_rng(0)
    x = 4 * generator.normal(size=(6, 16))[np.arange(3000) % 6] + generator.normal(size=(3000, 16))
    exact = bc.HDBSCAN(15).fit(x)
    monkeypatch.setattr(linking, "has_few_pairs", lambda n_rows, _: n_rows < 1000)
    monkeypatch.setattr("bigclust.methods.hdbscan.method.HDBSCANMethod._links_many_rows", lambda *_: True)
    gaps, exact_gaps = (np.sort(model._model.tree.heights)[-5:] for model in (bc.HDBSCAN(15).fit(x), exact))
    np.testing.assert_allclose(gaps, exact_gaps, rtol=0.05)


def test_a_summary_that_overrides_the_sizes_unasked_is_a_warning(monkeypatch):
    monkeypatch.setattr("bigclust.methods.hdbscan.method._MOST_LINKED_ROWS", 20_000)
    x = make_moons(21_000, noise=0.04, random_state=0)[0]
    with pytest.warns(UserWarning, match="acted as at least 2, not 1. Set use_summary=False"):
        bc.HDBSCAN(500, 1).fit(x)
    assert bc.HDBSCAN(500, 1, use_summary=False).fit(x).resolution_ == 0


def test_new_rows_weaken_with_distance():
    x, _, centres = blobs(600, 2, 2, spread=30)
    model = bc.HDBSCAN(30).fit(x)
    rows = centres[0] + np.array([[0, 0], [6, 0], [500, 0]])
    assert list(model.predict(rows) >= 0) == [True, True, False]
    near, outlying, lost = model.predict_strength(rows)
    assert 1 == near > outlying > lost == 0


@pytest.mark.parametrize("summary_size", [50, 5000])
def test_equal_rows(summary_size):
    x = np.repeat(blobs(3, 2, 3, spread=50)[0], 1000, axis=0)
    model = bc.HDBSCAN(summary_size=summary_size).fit(x)
    assert same_partition(model.labels_, np.repeat([0, 1, 2], 1000))
    assert (model.probabilities_ == 1).all()


def test_weights_equal_repeated_rows():
    x, weights = scattered(0, n_rows=300), np.random.default_rng(0).integers(1, 4, 300)
    weighted, repeated = bc.HDBSCAN(25).fit(x, sample_weight=weights), bc.HDBSCAN(25).fit(x.repeat(weights, axis=0))
    assert adjusted_rand_score(weighted.labels_.repeat(weights), repeated.labels_) > 0.98


def test_all_noise():
    with pytest.warns(UserWarning, match="All rows are noise"):
        assert set(bc.HDBSCAN(200).fit_predict(blobs(300, 2, 1)[0])) == {-1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size"),
        ({"min_samples": 11}, "exceeds the total weight of the rows"),
        ({"cluster_selection_epsilon": -1}, "cluster_selection_epsilon"),
        ({"use_summary": "never"}, "use_summary"),
        ({"alpha": 0}, "alpha must be"),
        ({"summary_size": 10**7}, "at most"),
        ({"metric": "haversine_km"}, "latitude 92 of row 1"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.HDBSCAN(**settings).fit(np.arange(90.0, 110).reshape(10, 2))


def test_the_defaults_of_a_job_do_not_shatter_a_large_table_of_whole_numbers(cli, tmp_path):
    planted = np.random.default_rng(0).integers(4, size=40_000)
    x = np.round(np.random.default_rng(1).normal(40 * np.eye(4)[planted, :3], 3))
    lake = write_lake(tmp_path / "lake", frame(x), [len(x)])
    for method in "dbscan", "hdbscan":
        assert cli("fit", lake, "--method", method, "--no-report", "--out", tmp_path / method)[0] == 0
        labels = read_labels(tmp_path / method).cluster
        assert labels.max() == 3
        assert adjusted_rand_score(planted, labels) > 0.85
