"""The default choice of k on real data, and the other granularities that it lists."""

import shlex
from functools import partial
from html import unescape

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

import bigclust as bc
from tests.support import blobs, frame, read_labels, read_record, same_partition


def two_levels(n_rows=600):
    """Return 3 far groups of 4 blobs each, with each row's blob."""
    generator, planted = np.random.default_rng(0), np.arange(n_rows) % 12
    centres = np.hstack([30 * np.eye(3).repeat(4, axis=0), 10 * np.tile(np.eye(4), (3, 1))])
    return centres[planted] + generator.normal(size=(n_rows, 7)), planted


@pytest.fixture(scope="module")
def digits():
    x, classes = load_digits(return_X_y=True)
    return x[:600].astype(np.float32), classes[:600]


def test_letters_get_about_as_many_clusters_as_classes(shared, cli, tmp_path):
    table = pd.read_parquet(shared / "real/letter.parquet")[:5000]
    table.to_parquet(tmp_path / "letters.parquet")
    flags = "--exclude", "label", "-k", "auto", "--no-report", "--out", tmp_path / "out"
    assert cli("fit", tmp_path / "letters.parquet", *flags)[0] == 0
    choice = read_record(tmp_path / "out")["choice"]
    assert choice["picks"]["calinski_harabasz"] == 2
    assert 13 <= choice["best_k"] <= 52


@pytest.mark.parametrize(
    "kind", ["KMeans", "SpectralClustering", "AgglomerativeClustering", "BisectingKMeans", "KernelKMeans"]
)
def test_the_chosen_k_is_about_as_good_as_the_true_one(kind, digits):
    x, classes = digits
    found, given = bc.select_k(getattr(bc, kind)(random_state=0), x), getattr(bc, kind)(10, random_state=0).fit(x)
    scores = [adjusted_mutual_info_score(classes, one.labels_) for one in (found.best_estimator, given)]
    assert scores[0] > 0.9 * scores[1]


@pytest.mark.parametrize("make", [bc.KMeans, partial(bc.AgglomerativeClustering, linkage="average", metric="l1")])
def test_each_combination_of_ratings_is_not_a_cluster(make):
    group, centres = np.arange(600) % 3, np.array([[1.5, 1.5], [4.5, 1.5], [3, 4.5]])
    ratings = np.random.default_rng(0).normal(centres[group], 0.6).round().clip(1, 5)
    found = bc.select_k(make(random_state=0), ratings, "auto")
    assert (found.best_k, found.criterion) == (3, "jittered")
    assert bc.select_k(make(random_state=0), blobs(12, 3, 12)[0].repeat(30, axis=0), "auto").best_k == 12


def test_spectral_auto_is_the_same_choice_up_to_max_clusters(digits):
    assert 8 <= bc.SpectralClustering("auto", random_state=0).fit(digits[0]).n_clusters_ <= 20
    assert bc.SpectralClustering("auto", max_clusters=5, random_state=0).fit(digits[0]).n_clusters_ <= 5


def test_a_graph_without_a_clear_eigengap_gets_its_communities(digits):
    graph = kneighbors_graph(digits[0], 20)
    found = bc.select_k(bc.SpectralClustering(affinity="precomputed", random_state=0), graph + graph.T)
    assert found.criterion == "communities"
    assert 8 <= found.best_k <= 14


def test_bic_yields_where_rows_are_too_few_for_its_charge():
    x = load_wine().data
    found = bc.select_k(bc.GaussianMixture(random_state=0), x)
    assert (found.best_k, found.criterion, found.best_estimator.n_components) == (3, "kmeans", 3)
    assert bc.select_k(bc.GaussianMixture(random_state=0), x, "2:5", criterion="bic").best_k == 2


def test_bic_yields_where_clusters_are_not_gaussian():
    generator, planted = np.random.default_rng(0), np.arange(1500) % 3
    table = frame(25 * np.eye(3)[planted, :2] + generator.exponential(size=(1500, 2)))
    table["kind"] = np.array(list("abc"))[planted]
    found = bc.select_k(bc.MixtureModel(random_state=0), table)
    assert found.picks["bic"] > 4
    assert same_partition(found.best_estimator.labels_, planted)


def test_two_levels_are_both_listed_and_one_is_not():
    assert set(bc.select_k(bc.KMeans(random_state=0), two_levels()[0]).granularities) == {3, 12}
    assert bc.select_k(bc.KMeans(random_state=0), blobs(600, 6, 5)[0]).granularities == {}


def test_each_granularity_has_a_command_that_works(cli, tmp_path):
    x, planted = two_levels()
    path, out = tmp_path / "my <rows>.parquet", tmp_path / "out"
    frame(x).assign(**{"a key": np.arange(600), "junk": 50.0 * (planted % 5)}).to_parquet(path)
    flags = "--id", "a key", "--exclude", "junk", "--scale", "none", "--seed", 3, "--method", "bisecting"
    printed = cli("fit", path, "-k", "auto", *flags, "--out", out)[1]
    record, page = read_record(out), (out / "report.html").read_text()
    chosen, other = record["choice"]["granularities"]
    assert (chosen["k"], {chosen["k"], other["k"]}) == (record["n_clusters"], {3, 12})
    assert other["command"] in printed
    assert other["command"] in unescape(page)
    assert "<rows>" not in page

    assert cli(*shlex.split(other["command"])[1:], "--no-report")[0] == 0
    beside = tmp_path / f"out-k{other['k']}"
    assert same_partition(read_labels(beside)["cluster"], planted // (12 // other["k"]))
    expected = record["settings"] | {"model": record["settings"]["model"] | {"n_clusters": other["k"]}}
    del expected["model"]["criterion"]
    assert read_record(beside)["settings"] == expected


@pytest.mark.parametrize("criterion", ["communities", "silhouette_modularity"])
def test_the_graph_criteria_can_be_asked_for(criterion):
    found = bc.select_k(bc.KMeans(random_state=0), blobs(300, 6, 4)[0], "2:9", criterion=criterion)
    assert (found.best_k, found.criterion) == (4, criterion)


@pytest.mark.parametrize("kind", ["KMeans", "SpectralClustering", "GaussianMixture"])
def test_the_unit_of_the_weights_changes_nothing(kind):
    x, weights = scale(load_wine().data), np.random.default_rng(0).lognormal(0, 0.5, 178)
    small, large = (bc.select_k(getattr(bc, kind)(random_state=0), x, sample_weight=weights * u) for u in (1e-3, 1e3))
    assert (small.best_k, small.picks, small.granularities) == (large.best_k, large.picks, large.granularities)
