import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.methods.agglomerative.linkage import LINKAGES
from tests.support import blobs, frame, read_labels, read_record, same_partition, write_lake

SMALL = blobs(200, 3, 5, spread=2)[0]
X, PLANTED, _ = blobs(4000, 3, 6, spread=20, seed=1)


def fitted(x, *arguments, sample_weight=None, **settings):
    return bc.AgglomerativeClustering(*arguments, random_state=0, **settings).fit(x, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [("ward", "euclidean"), ("average", "cosine"), ("complete", "cityblock"), ("single", "euclidean")],
)
def test_a_small_input_gets_the_exact_tree(linkage, metric):
    model, expected = fitted(SMALL, 7, linkage=linkage, metric=metric), hierarchy.linkage(SMALL, linkage, metric)
    assert_allclose(model.linkage_matrix_, expected, atol=1e-12)
    assert_allclose(model.cophenetic_distances(), hierarchy.cophenet(expected), atol=1e-12)
    height = expected[-12:-10, 2].mean()
    theirs = reference.AgglomerativeClustering(None, linkage=linkage, metric=metric, distance_threshold=height)
    assert same_partition(model.cut(height=height), theirs.fit_predict(SMALL))
    assert_array_equal(
        model.cut(height=height), fitted(SMALL, linkage=linkage, metric=metric, distance_threshold=height).labels_
    )


@pytest.mark.parametrize(
    "settings",
    [
        *({"linkage": linkage} for linkage in LINKAGES),
        {"linkage": "average", "metric": "chebyshev"},
        {"linkage": "ward", "metric": "mahalanobis", "metric_params": {"VI": np.diag([1, 2, 3])}},
    ],
    ids=str,
)
def test_a_summary_finds_blobs_and_knows_their_weights(settings):
    weights = np.random.default_rng(0).integers(0, 3, len(X)) * 1.5
    model = fitted(X, 6, summary_size=150, sample_weight=weights, **settings)
    assert same_partition(model.labels_, PLANTED)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert 100 < model.n_leaves_ <= 150
    assert_array_equal(model.node_weights_[: model.n_leaves_], np.bincount(model.leaves_, weights))
    assert model.node_weights_[-1] == weights.sum()


def test_heights_of_a_summary_are_those_of_the_rows():
    ward = fitted(X, 2, summary_size=50)
    costs = [
        sum(part.var(axis=0).sum() * len(part) for part in (X[ward.cut(k) == c] for c in range(k))) for k in (1, 2)
    ]
    assert ward.distances_[-1] ** 2 / 2 == pytest.approx(costs[0] - costs[1])
    assert ward._model.facts()["inertia"] == pytest.approx(costs[1])
    average = fitted(X, 2, summary_size=50, linkage="average", metric="cosine")
    sides = X[average.labels_ == 0], X[average.labels_ == 1]
    assert average.distances_[-1] == pytest.approx(cdist(*sides, "cosine").mean())


def test_touching_clusters_are_told_apart_nearly_as_by_their_centres():
    x, planted, centres = blobs(30_000, 24, 13, spread=1, dtype="float32")
    best = adjusted_rand_score(planted, cdist(x, centres).argmin(axis=1))
    assert adjusted_rand_score(planted, fitted(x, 13, summary_size=600).labels_) > best - 0.004


def test_central_medoids_do_not_draw_their_clusters_together():
    x, planted, _ = blobs(8000, 96, 6, spread=0.7, dtype="float32")
    model = fitted(x, 6, linkage="average", metric="manhattan", summary_size=400)
    assert adjusted_rand_score(planted, model.labels_) > 0.9


@pytest.mark.parametrize("settings", [{}, {"linkage": "average", "metric": "manhattan"}], ids=["means", "medoids"])
def test_the_summary_is_filled_however_rows_repeat(settings):
    x = np.concatenate([X[:310], X[:5].repeat(500, axis=0)])
    assert len(set(fitted(x, 300, summary_size=300, **settings).labels_)) == 300


@pytest.mark.parametrize("size", [60, 4096])
def test_prototypes_are_rows_of_their_clusters(size):
    model = fitted(SMALL, 5, linkage="minimax", summary_size=size)
    assert not cdist(model.prototypes_, SMALL).min(axis=1).any()
    assert model.predict(model.prototypes_).tolist() == list(range(5))


@pytest.mark.parametrize("size", [12, 4096])
def test_words_and_mixed_columns(size, tmp_path):
    stems = np.arange(90) % 3
    words = pd.DataFrame(
        {"word": [["elephant", "kangaroo", "bumblebee"][stem] + str(n) for n, stem in enumerate(stems)]}
    )
    mixed = pd.DataFrame({"kind": np.array(["a", "b", "c"])[stems], "size": stems * 100 + np.arange(90) / 9})
    for table, metric in (words, "levenshtein"), (mixed, "gower"):
        model = fitted(table, 3, linkage="average", metric=metric, summary_size=size)
        assert same_partition(model.labels_, stems)
        model.save(tmp_path / metric)
        assert_array_equal(bc.load(tmp_path / metric).predict(table[::-1]), model.labels_[::-1])


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("size", [30, 4096])
def test_every_count_is_met_on_a_grid_of_repeated_rows(linkage, size):
    x = np.indices((4, 5)).reshape(2, 20).T.repeat(3, axis=0)
    model = fitted(x, linkage=linkage, summary_size=size)
    assert [len(set(column)) for column in model.cut(range(1, 21)).T] == list(range(1, 21))


@pytest.mark.parametrize("size", [100, 4096])
def test_too_few_distinct_rows(size):
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct rows"):
        model = fitted(np.eye(3).repeat(100, axis=0), 5, summary_size=size)
    assert sorted(np.bincount(model.labels_)[:3]) == [100] * 3


def test_cuts_without_refitting(tmp_path):
    lazy, eager = fitted(da.from_array(X, (1500, 3)), 6, summary_size=100), fitted(X, 3, summary_size=100)
    assert_array_equal(lazy.cut([3, 10]).compute(), eager.cut([3, 10]))
    assert_array_equal(lazy.recut(3).labels_.compute(), eager.labels_)
    assert (lazy.n_clusters, repr(lazy.recut(3))) == (6, repr(eager))
    lazy.save(tmp_path / "model")
    for copy in bc.load(tmp_path / "model"), pickle.loads(pickle.dumps(lazy)):
        assert_array_equal(copy.cut(3, X=X), eager.labels_)
        assert_array_equal(copy.recut(distance_threshold=eager.distances_[-3:-1].mean()).predict(X), eager.labels_)
        with pytest.raises(bc.InputError, match="Give the rows"):
            copy.cut(3)


def test_levels_and_recuts_on_the_command_line(cli, tmp_path):
    lake, model = write_lake(tmp_path / "lake", frame(SMALL), [200]), fitted(SMALL, 4)
    cuts = "--set=model.levels=[2, 9]", "--set=model.heights=[7.5]"
    code, printed = cli("fit", lake, "--method", "hierarchical", "-k", 4, *cuts, "--out", tmp_path / "fit")
    assert code == 0, printed
    labels = read_labels(tmp_path / "fit")
    assert_array_equal(labels[["cluster", "cluster_2", "cluster_9"]], model.cut([4, 2, 9]))
    assert_array_equal(labels["cluster_at_7.5"], model.cut(height=7.5))
    means = frame(SMALL).groupby(labels.cluster).transform("mean")
    assert_allclose(labels.distance, np.linalg.norm(SMALL - means, axis=1))

    code, printed = cli("predict", tmp_path / "fit", lake, "--set=model.n_clusters=12", "--out", tmp_path / "cut")
    assert code == 0, printed
    assert_array_equal(read_labels(tmp_path / "cut").cluster, model.cut(12))
    assert read_record(tmp_path / "cut")["n_clusters"] == 12
    for setting, message in ("linkage=single", "fitted again"), ("n_clusters=201", "200 leaves"):
        code, printed = cli("predict", tmp_path / "fit", lake, f"--set=model.{setting}", "--out", tmp_path / "bad")
        assert code == 2
        assert message in printed


def test_the_dendrogram_shows_true_sizes():
    model = fitted(X, 6, summary_size=100)
    axes = model.plot_dendrogram(Figure().subplots(), n_branches=6)
    assert sorted(int(label.get_text()) for label in axes.get_xticklabels()) == sorted(np.bincount(PLANTED))
    assert model.to_newick().endswith("[&&NHX:weight=4000];")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "manhattan"}, "Ward linkage .* not 'manhattan'"),
        ({"metric": "precomputed"}, "needs rows"),
        ({"summary_size": 1_000_000}, "too small for the distances between 1,000,000 leaves"),
        ({"summary_size": 10, "levels": [11]}, "Raise summary_size"),
        ({"n_clusters": 3, "distance_threshold": 1}, "not both"),
        ({"levels": 3}, "must be a list"),
        ({"heights": [-1]}, "Each of heights"),
    ],
)
def test_bad_settings_are_refused_before_reading(settings, message):
    def unreadable(chunk):
        raise AssertionError("a row was read")

    with pytest.raises(bc.InputError, match=message):
        fitted(da.zeros((10**7, 2)).map_blocks(unreadable, meta=X[:0]), **settings)
