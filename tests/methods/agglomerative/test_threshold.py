"""A cut by height holds for the rows, however many there are for each leaf."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import ConvergenceWarning

import bigclust as bc
from bigclust.graph.radius import planning
from tests.support import blobs, frame, on, read_labels, read_record, same_partition, write_lake

X = np.random.default_rng(0).random((900, 3))
BLOBS, PLANTED, _ = blobs(900, 2, 3, spread=15, seed=1)


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(planning, "block_rows", lambda row_bytes, n_rows: 200)


def fitted(x, height, linkage="single", weights=None, **settings):
    settings = {"summary_size": 60, "random_state": 0, **settings}
    return bc.AgglomerativeClustering(distance_threshold=height, linkage=linkage, **settings).fit(x, None, weights)


def by_scipy(distances, height, linkage="single"):
    return hierarchy.fcluster(hierarchy.linkage(distances, linkage), np.nextafter(height, 0), "distance")


@pytest.mark.parametrize(
    ("linkage", "metric", "height"),
    [
        ("single", "euclidean", 0.06),
        ("single", "euclidean", 0.09),
        ("single", "canberra", 0.12),
        ("complete", "euclidean", 0.06),
        ("complete", "cosine", 0.0002),
        ("average", "cityblock", 0.09),
        ("ward", "euclidean", 0.06),
    ],
)
def test_a_fine_cut_is_exact(linkage, metric, height):
    model = fitted(X, height, linkage, metric=metric)
    assert same_partition(model.labels_, by_scipy(pdist(X, metric), height, linkage))
    assert model.n_clusters_ == model.labels_.max() + 1
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert_array_equal(model.predict(np.vstack([X, [[-9, 9, -9]]])), [*model.labels_, -1])


@pytest.mark.parametrize("linkage", ["complete", "minimax"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_a_coarse_cut_of_the_summary_is_never_too_wide(linkage, metric):
    distances, height = squareform(pdist(BLOBS, metric)), 5
    model = fitted(BLOBS, height, linkage, metric=metric, summary_size=200)
    for cluster in range(model.n_clusters_):
        farthest = distances[model.labels_ == cluster][:, model.labels_ == cluster].max(axis=1)
        assert (farthest.max() if linkage == "complete" else farthest.min()) < height
    assert model.n_clusters_ < 40
    assert same_partition(model.cut(3), PLANTED)


@pytest.mark.parametrize("linkage", ["ward", "average", "minimax", "centroid"])
def test_weights_count_as_in_the_whole_tree(linkage):
    weights = np.random.default_rng(1).choice([0, 0.5, 3], len(X))
    model, whole = (fitted(X, 0.045, linkage, weights, summary_size=size) for size in (60, 900))
    assert same_partition(model.labels_[weights > 0], whole.labels_[weights > 0])


def test_ties_repeats_and_gaps():
    grid = np.random.default_rng(0).integers(20, size=(900, 2)).astype(np.float32)
    grid[:100] = 7
    equal = np.unique(grid, axis=0, return_inverse=True)[1]
    for linkage, height, metric in ("single", 1, "euclidean"), ("complete", 1, "cityblock"), ("ward", 0, "euclidean"):
        assert same_partition(fitted(grid, height, linkage, metric=metric).labels_, equal)
    gaps = np.vstack([X, [[np.nan, *X[0, 1:]], [np.nan] * 3]])
    labels = fitted(gaps, 0.06, "complete").labels_
    assert_array_equal(labels[-2:], [labels[0], -1])


@pytest.mark.parametrize(("metric", "height"), [("levenshtein", 2), ("gower", 0.004)])
def test_text(metric, height, tmp_path):
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice([*"abcdefgh"], rng.integers(5, 7))) for _ in range(300)]
    mixed = {"kind": rng.choice(["x", "y"], 300), "size": rng.random(300)}
    table = pd.DataFrame({"name": names} if metric == "levenshtein" else mixed)
    distances = squareform(bc.pairwise_distances(table, metric=metric), checks=False).astype(float)
    for linkage in "single", "complete":
        model = fitted(table, height, linkage, metric=metric)
        assert same_partition(model.labels_, by_scipy(distances, height, linkage))
    model.save(tmp_path)
    assert_array_equal(bc.load(tmp_path).predict(table), model.labels_)


def test_what_cannot_hold_is_refused():
    with pytest.raises(bc.InputError, match="more than summary_size=60"):
        fitted(X, 0.15, "complete")
    for linkage, height in ("ward", 0.1), ("average", 0.1), ("complete", 1), ("single", 1):
        model = bc.AgglomerativeClustering(3, linkage=linkage, summary_size=60, random_state=0).fit(BLOBS)
        with pytest.raises(bc.InputError, match="summary_size"):
            model.cut(height=height)
        with pytest.raises(bc.InputError, match="summary_size"):
            model.recut(distance_threshold=height)
    with pytest.raises(bc.InputError, match="larger n_clusters"):
        bc.BisectingKMeans(3, heights=[1], random_state=0).fit(BLOBS)


def test_few_distinct_rows_can_be_cut_anywhere():
    x = X[:40].repeat(5, axis=0)
    model = bc.AgglomerativeClustering(3, linkage="complete", summary_size=60, random_state=0).fit(x)
    assert same_partition(model.cut(height=0.3), by_scipy(pdist(x), 0.3, "complete"))


@pytest.mark.parametrize("size", [60, 900])
def test_a_threshold_that_divides_nothing_or_everything_is_warned_of(size):
    for height, message in (1e-6, "every row is its own cluster"), (5, "only one cluster"):
        with pytest.warns(ConvergenceWarning, match=message):
            fitted(X, height, summary_size=size)


def test_further_cuts_saving_and_clusters(cli, cluster, tmp_path):
    expected = [by_scipy(pdist(X), height, "complete") for height in (0.05, 0.06)]
    with on(cluster):
        model = fitted(da.from_array(X, chunks=(250, -1)), 0.05, "complete", heights=[0.06])
        assert all(map(same_partition, model.cut(height=[0.05, 0.06]).compute().T, expected))
    assert same_partition(pickle.loads(pickle.dumps(model)).recut(distance_threshold=0.06).predict(X), expected[1])
    assert model.recut(4).predict(X).max() == 3

    lake = write_lake(tmp_path / "lake", frame(X), [400, 500])
    settings = "linkage=complete", "distance_threshold=0.05", "heights=[0.06]", "levels=[4]", "summary_size=60"
    flags = "--method=hierarchical", *(f"--set=model.{setting}" for setting in settings)
    for command, out in (("fit", lake, *flags), "fit"), (("predict", tmp_path / "fit", lake), "again"):
        code, printed = cli(*command, "--out", tmp_path / out)
        assert code == 0, printed
        labels = read_labels(tmp_path / out)
        assert all(map(same_partition, (labels.cluster, labels["cluster_at_0.06"]), expected))
        assert labels.cluster_4.nunique() == 4
    assert read_record(tmp_path / "fit")["n_clusters"] == expected[0].max()
