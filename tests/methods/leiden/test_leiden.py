import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.neighbors import kneighbors_graph

import bigclust as bc
from tests.graph.test_leiden import by_definition
from tests.support import blobs, on, read_labels, read_record, same_partition

X, PLANTED, _ = blobs(400, 10, 5)


def ring_of_cliques(count, size):
    """Return the edge list of cliques that single edges join into a ring."""
    pairs = [(first + a, first + b) for first in range(0, count * size, size) for a in range(size) for b in range(a)]
    pairs += [(first, (first + size + 1) % (count * size)) for first in range(0, count * size, size)]
    return pd.DataFrame(pairs, columns=["source", "target"])


def test_digits_are_found_and_the_modularity_is_that_of_their_graph():
    x, classes = load_digits(return_X_y=True)
    x = x + np.random.default_rng(0).normal(0, 1e-3, x.shape)  # So that no neighbours tie.
    model, listed = bc.Leiden().fit(x), kneighbors_graph(x, 15).toarray()
    assert adjusted_mutual_info_score(classes, model.labels_) > 0.85
    assert model.modularity_ == pytest.approx(by_definition(listed + listed.T, model.labels_, 1))
    assert bc.Leiden(0.1).fit(x).n_clusters_ < model.n_clusters_ < bc.Leiden(5).fit(x).n_clusters_


def test_a_large_input_is_searched_approximately_and_votes_by_a_sample(monkeypatch):
    monkeypatch.setattr("bigclust.neighbours.search._FEWEST_TARGETS", 1000)
    monkeypatch.setattr("bigclust.neighbours.cost._MAX_EXACT_WORK", 0)
    monkeypatch.setattr("bigclust.methods.leiden.method._MAX_VOTERS", 500)
    x, planted, _ = blobs(6000, 10, 20)
    model = bc.Leiden().fit(x)
    assert 0.9 <= model._model.recall < 1
    assert len(model._model.voters) < 700
    assert same_partition(model.labels_, planted)
    assert_array_equal(model.predict(x + 0.01), model.labels_)


@pytest.mark.parametrize("form, metric", [(sparse.csr_array, "cosine"), (np.asarray, "manhattan")])
def test_sparse_rows_and_other_metrics(form, metric):
    model = bc.Leiden(metric=metric).fit(form(X))
    assert same_partition(model.labels_, PLANTED)
    assert_array_equal(model.predict(form(X[:50] * 1.001)), model.labels_[:50])


def test_rows_of_no_weight_change_nothing_and_are_labelled():
    weights = (np.arange(400) % 4 > 0) * 1.0
    model, without = bc.Leiden(3).fit(X, sample_weight=weights), bc.Leiden(3).fit(X[weights > 0])
    assert_array_equal(model.labels_, without.predict(X))


def test_an_edge_list_on_the_command_line(cli, tmp_path):
    ring_of_cliques(6, 5).to_parquet(tmp_path / "edges.parquet")
    flags = "--method", "leiden", "--set", "model.affinity=precomputed", "--out", tmp_path / "out"
    code, printed = cli("fit", tmp_path / "edges.parquet", *flags)
    assert code == 0, printed
    labels = read_labels(tmp_path / "out")
    assert same_partition(labels["cluster"], np.arange(30) // 5)
    assert read_record(tmp_path / "out")["modularity"] == pytest.approx(10 / 11 - 1 / 6)
    assert sorted(set(labels["probability"].astype(float).round(3))) == [0.8, 1]
    newcomers = np.vstack([np.eye(30)[7], np.zeros(30)])
    assert bc.load(tmp_path / "out").predict(newcomers).tolist() == [labels["cluster"][7], -1]


@pytest.mark.parametrize(
    "name",
    ["node {}".format, (2**60).__add__, (94_000).__add__, (-9).__add__],
    ids=["text", "large", "few", "negative"],
)
def test_nodes_may_have_any_ids(name, cli, tmp_path):
    edges, cliques = ring_of_cliques(4, 5).map(name), {str(name(number)): number // 5 for number in range(20)}
    model = bc.Leiden(affinity="precomputed").fit(edges)
    assert same_partition(model.labels_, [cliques[str(node)] for node in model.nodes_])
    edges.assign(calls=2.0).to_csv(tmp_path / "edges.csv", index=False)
    flags = "--method", "leiden", "--set", "model.affinity=precomputed", "--weight", "calls", "--out", tmp_path / "out"
    code, printed = cli("fit", tmp_path / "edges.csv", *flags)
    assert code == 0, printed
    labels = read_labels(tmp_path / "out")
    assert same_partition(labels["cluster"], labels["node"].astype(str).map(cliques))


def test_ids_match_across_types():
    edges = (ring_of_cliques(4, 5) + 10**15).astype({"target": float})
    model = bc.Leiden(affinity="precomputed").fit(edges)
    assert_array_equal(model.nodes_, np.arange(20) + 10**15)
    assert same_partition(model.labels_, np.arange(20) // 5)
    with pytest.raises(bc.InputError, match="text or whole numbers"):
        bc.Leiden(affinity="precomputed").fit(edges + 0.5)


def test_a_position_without_edges_is_in_no_community():
    model = bc.Leiden(affinity="precomputed").fit(ring_of_cliques(4, 5) + 1)
    assert (model.n_clusters_, model.labels_[0]) == (4, -1)
    assert same_partition(model.labels_[1:], np.arange(20) // 5)


@pytest.mark.parametrize("model", [bc.Leiden(), bc.SpectralClustering(2)], ids=["leiden", "spectral"])
def test_a_column_named_weight_weights_the_edges(model):
    edges = ring_of_cliques(1, 8)
    edges["weight"] = np.where(edges["source"] % 2 == edges["target"] % 2, 50, 1)
    assert same_partition(model.set_params(affinity="precomputed").fit(edges).labels_, np.arange(8) % 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_of_rows_do_not_split_their_communities(form):
    assert same_partition(bc.Leiden().fit(form(np.tile(X, (20, 1)))).labels_, np.tile(PLANTED, 20))
    assert same_partition(bc.Leiden().fit(form(np.tile(X[:3], (50, 1)))).labels_, np.arange(150) % 3)
    far = np.vstack([X, np.full((300, 10), 99)])
    assert same_partition(bc.Leiden().fit(form(far)).labels_, np.append(PLANTED, [5] * 300))


@pytest.fixture
def coarsened(monkeypatch):
    """Return the edges of a network with hubs, which is then too large to be solved in memory."""
    monkeypatch.setattr("bigclust.graph.multilevel._MOST_ENTRIES_IN_MEMORY", 1000)
    monkeypatch.setattr("bigclust.graph.adjacency._ENTRIES_PER_BLOCK", 2000)
    generator = np.random.default_rng(0)
    popularity = generator.pareto(1.5, 1500) + 1
    sources, strangers = generator.choice(1500, (2, 8000), p=popularity / popularity.sum())
    targets = np.where(generator.random(8000) < 0.7, (sources + generator.integers(1, 30, 8000)) % 1500, strangers)
    return pd.DataFrame({"source": sources, "target": targets, "calls": generator.integers(1, 4, 8000)})


def test_a_graph_that_is_coarsened_first_loses_little_modularity(coarsened, monkeypatch):
    model = bc.Leiden(affinity="precomputed").fit(bc.read(coarsened, weight="calls"))
    directed = sparse.coo_array((coarsened["calls"], (coarsened["source"], coarsened["target"]))).toarray()
    affinity = np.maximum(directed, directed.T) * (1 - np.eye(1500))
    assert model.modularity_ == pytest.approx(by_definition(affinity, model.labels_, 1))
    within = affinity * np.equal.outer(model.labels_, model.labels_)
    is_linked = affinity.any(axis=1)
    assert same_partition(connected_components(within)[1][is_linked], model.labels_[is_linked])
    monkeypatch.undo()
    assert model.modularity_ > 0.99 * bc.Leiden(affinity="precomputed").fit(affinity).modularity_


def test_a_cluster_coarsens_as_threads_do(coarsened, cluster, monkeypatch):
    for name, value in {"_MOST_ENTRIES_IN_MEMORY": 12_000, "_ROUNDS": 2, "_MOST_SWEEPS": 2, "_FIRST_EXCESS": 1}.items():
        monkeypatch.setattr(f"bigclust.graph.multilevel.{name}", value)
    alone = bc.Leiden(affinity="precomputed").fit(coarsened)
    with on(cluster):
        assert_array_equal(bc.Leiden(affinity="precomputed").fit(coarsened).labels_, alone.labels_)


def test_an_asymmetric_matrix_is_averaged_with_its_transpose():
    listed = kneighbors_graph(X, 5, include_self=True)
    model, affinity = bc.Leiden(affinity="precomputed").fit(listed), (listed + listed.T).toarray() - 2 * np.eye(400)
    assert model.modularity_ == pytest.approx(by_definition(affinity, model.labels_, 1))


@pytest.mark.parametrize(
    "settings", ["leiden --set=model.affinity=precomputed", "dbscan --set=model.metric=precomputed --set=model.eps=1"]
)
def test_a_large_graph_is_described_by_its_degrees(settings, cli, tmp_path):
    stars = pd.DataFrame({"source": np.arange(10_500), "target": np.arange(10_500) // 3500 * 3500, "distance": 0.5})
    stars.to_parquet(tmp_path / "edges.parquet")
    code, printed = cli("fit", tmp_path / "edges.parquet", "--method", *settings.split(), "--out", tmp_path / "out")
    assert code == 0, printed
    clusters = read_labels(tmp_path / "out")["cluster"]
    assert same_partition(clusters, stars["target"])
    assert list(pd.read_csv(tmp_path / "out/model/centers.csv")) == ["cluster", "n_rows", "degree"]
    newcomer = sparse.csr_array(([0.5], ([0], [7000])), (1, 10_500))
    assert bc.load(tmp_path / "out").predict(newcomer).tolist() == [clusters[7000]]


def test_one_row_and_equal_rows():
    assert bc.Leiden().fit([[1.0]]).labels_.tolist() == [0]
    assert bc.Leiden().fit(np.ones((100, 2))).n_clusters_ == 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"resolution": 0}, "resolution"),
        ({"recall": 2}, "recall"),
        ({"affinity": "rbf"}, "affinity"),
        ({"metric": "levenshtein"}, "edge list"),
        ({"affinity": "precomputed", "metric": "cosine"}, "no use for a metric"),
        ({"affinity": "precomputed"}, "square matrix"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.Leiden(**settings).fit(X)
