"""The approximate search, against SciPy's exact one."""

import json

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import bigclust as bc
from bigclust.neighbours import partitions, search, tuning
from tests.support import blobs, on

X = blobs(6000, 6, 30, spread=3, dtype="float32")[0]


@pytest.fixture(autouse=True)
def small_inputs_are_indexed(monkeypatch):
    monkeypatch.setattr(search, "_FEWEST_TARGETS", 1000)
    monkeypatch.setattr(search, "_FEWEST_QUERIES", 1000)


def recall_of(found, true):
    return (found[:, :, None] == true[:, None]).any(axis=2).mean()


@pytest.mark.parametrize("recall", [0.9, 0.98])
def test_the_recall_is_reached_and_distances_are_exact(recall):
    distances, indices = bc.nearest_neighbors(X, n_neighbors=10, recall=recall)
    assert recall - 0.01 < recall_of(indices, KDTree(X).query(X, 11)[1][:, 1:]) < recall + 0.04
    assert_allclose(distances, np.linalg.norm(X[indices] - X[:, None], axis=2), rtol=1e-5)
    assert (distances[:, 1:] >= distances[:, :-1]).all()


def test_other_rows_and_another_metric(monkeypatch):
    monkeypatch.setattr(partitions, "_MAX_PARTITION_BYTES", 200_000)
    queries, unit = X[:1500] + 0.3, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)
    distances, indices = bc.nearest_neighbors(queries, X, 5, "cosine", recall=0.95)
    assert 0.94 < recall_of(indices, KDTree(unit(X)).query(unit(queries), 5)[1]) < 1
    assert_allclose(distances, 1 - np.einsum("ij,ikj->ik", unit(queries), unit(X)[indices]), atol=1e-5)


def test_ties_fall_alike_on_any_engine_and_with_any_partitions(cluster, monkeypatch):
    x = X.round()
    expected = bc.nearest_neighbors(x, n_neighbors=8, recall=0.9)
    monkeypatch.setattr(partitions, "_MAX_PARTITION_BYTES", 300_000)
    with on(cluster):
        found = dask.compute(*bc.nearest_neighbors(da.from_array(x, (2500, -1)), n_neighbors=8, recall=0.9))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("stage", [partitions, tuning], ids=["search", "tuning"])
def test_copies_of_one_row_are_not_all_compared(monkeypatch, stage):
    x, sizes = np.vstack([X[:2000], np.zeros((20_000, 6), np.float32) + 50]), []
    scan = stage.scan
    monkeypatch.setattr(
        stage, "scan", lambda *given: sizes.append((given[3].points == 50).all(1).sum()) or scan(*given)
    )
    distances, indices = bc.nearest_neighbors(x, n_neighbors=3, recall=0.9)
    assert max(sizes) == 4
    assert not distances[2000:].any()
    assert indices[[2000, -1]].tolist() == [[2001, 2002, 2003], [2000, 2001, 2002]]


@pytest.mark.parametrize("x", [X[:300], np.random.default_rng(0).normal(size=(1200, 80))], ids=["few", "formless"])
def test_it_is_exact_where_an_index_would_not_help(x):
    indices = bc.nearest_neighbors(da.from_array(x), n_neighbors=4, recall=0.95)[1]
    assert_array_equal(indices, KDTree(x).query(x, 5)[1][:, 1:])


def test_a_radius_on_the_command_line(cli, tmp_path):
    np.save(tmp_path / "x.npy", X)
    code, printed = cli("distances", tmp_path / "x.npy", "--radius", 1.5, "--recall", 0.9, "--out", tmp_path / "out")
    assert code == 0, printed
    edges, true = pd.read_parquet(tmp_path / "out"), KDTree(X).query_pairs(1.5)
    assert {(min(pair), max(pair)) for pair in zip(edges["source"], edges["target"], strict=True)} <= true
    assert not edges.duplicated().any()
    [record] = (json.loads(path.read_text()) for path in (tmp_path / "out").glob("*.json"))
    assert 0.89 < len(edges) / (2 * len(true)) == pytest.approx(record["recall"], abs=0.02)
    assert f"recall of {record['recall']:.3f}" in printed


def test_a_long_exact_search_suggests_a_recall(cli, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X[:100])
    assert "--recall" not in cli("distances", tmp_path / "x.npy", "--neighbors", 2, "--out", tmp_path / "a")[1]
    monkeypatch.setattr("bigclust.neighbours.cost._SCREENED_PER_SECOND", 1)
    assert "--recall 0.95" in cli("distances", tmp_path / "x.npy", "--neighbors", 2, "--out", tmp_path / "b")[1]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"n_neighbors": 2, "recall": 95}, "such as 0.95"),
        ({"n_neighbors": 2, "recall": 0}, "recall"),
        ({"n_neighbors": 2, "recall": 0.9, "metric": "manhattan"}, "needs one of the metrics"),
        ({"recall": 0.9}, "for an edge list"),
    ],
)
def test_bad_settings_are_refused(settings, message, tmp_path):
    with pytest.raises(bc.InputError, match=message):
        bc.write_distances(X, out=tmp_path / "out", **settings)
