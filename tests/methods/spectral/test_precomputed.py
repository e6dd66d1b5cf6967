import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian as laplacian_of
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import bigclust as bc
from tests.methods.spectral.shapes import rings
from tests.support import read_labels, same_partition


def fit(graph, k, weights=None, **settings):
    model = bc.SpectralClustering(k, affinity="precomputed", random_state=0, **settings)
    return model.fit(graph, sample_weight=weights)


def communities(n_nodes, k, inside, across):
    """Random edges, so many from each node to its own community and to any."""
    generator, truth = np.random.default_rng(0), np.arange(n_nodes) % k
    own = generator.integers(n_nodes // k, size=(n_nodes, inside)) * k + truth[:, None]
    ends = np.hstack([own, generator.integers(n_nodes, size=(n_nodes, across))])
    graph = sparse.csr_array((np.ones(ends.size), (np.arange(n_nodes).repeat(inside + across), ends.ravel())))
    return graph + graph.T, truth


def edge_list(x):
    edges = kneighbors_graph(x, 10, mode="distance", include_self=True).tocoo()
    return pd.DataFrame({"source": edges.row, "target": edges.col, "distance": edges.data})


@pytest.mark.parametrize("laplacian", ["normalized", "unnormalized"])
@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csr_array.toarray])
def test_a_small_graph_has_its_exact_spectrum(laplacian, form):
    graph, truth = communities(300, 3, 8, 1)
    model = fit(form(graph), "auto", laplacian=laplacian)
    expected = linalg.eigvalsh(laplacian_of(graph.toarray(), normed=laplacian == "normalized"))
    assert_allclose(model.eigenvalues_, expected[: len(model.eigenvalues_)], atol=1e-10)
    assert same_partition(model.labels_, truth)
    assert_array_equal(model.predict(form(graph[:20])), model.labels_[:20])
    assert model.transform(form(graph[:20])).shape == (20, 3)


def test_a_large_graph_is_contracted():
    graph, truth = communities(6000, 4, 5, 1)
    assert adjusted_rand_score(truth, fit(graph, 4).labels_) > 0.98


def test_a_star_keeps_enough_nodes():
    star = sparse.csr_array((np.ones(2500), (np.zeros(2500, int), np.arange(1, 2501))), (2501, 2501))
    assert set(fit(star, 3).labels_) == {0, 1, 2}


def test_surplus_components_stay_whole():
    sizes = [40, 30, 20, 10, 1]
    parts = np.arange(5).repeat(sizes)
    with pytest.warns(ConvergenceWarning, match="11 rows have no path"):
        model = fit(sparse.block_diag([np.ones((size, size)) for size in sizes]), 3)
    assert_array_equal(model.labels_, np.minimum(parts, 2))


def test_rows_of_no_weight_follow_their_edges():
    graph, truth = communities(300, 3, 8, 1)
    assert same_partition(fit(graph, 3, np.arange(300) >= 30).labels_, truth)


def test_an_edge_list_labels_its_nodes(cli, tmp_path):
    x, truth = rings(900)
    edge_list(x).to_parquet(tmp_path / "edges.parquet")
    model = fit(tmp_path / "edges.parquet", 3)
    assert same_partition(model.labels_, truth)
    flags = "--method", "spectral", "-k", 3, "--set", "model.affinity=precomputed", "--out", tmp_path / "out"
    code, printed = cli("fit", tmp_path / "edges.parquet", *flags)
    assert code == 0, printed
    assert_array_equal(read_labels(tmp_path / "out").sort_values("row").cluster, model.labels_)
    assert json.loads((tmp_path / "out/run.json").read_text())["n_rows"] == 900
    assert_array_equal(bc.load(tmp_path / "out").eigenvalues_, model.eigenvalues_)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((5, 4)), "square matrix"),
        (np.array([[0, 1.0], [-2, 0]]), "column 0 has -2 in row 1"),
        (np.eye(4), "no edge"),
        (pd.DataFrame({"source": [0, 1], "target": [1, -1], "distance": [1.0, 1]}), "row 1 has"),
        (pd.DataFrame({"source": ["a", "b"], "target": ["b", None]}), "row 1 has no target"),
        (pd.DataFrame({"source": [0, 1], "target": [1, 2], "distance": ["near", "far"]}), "must hold numbers"),
    ],
)
def test_bad_graphs_are_refused(graph, message):
    with pytest.raises(bc.InputError, match=message):
        fit(graph, 2)
