"""De-duplication, against a plain loop over all the distances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import bigclust as bc
from tests.support import blobs, frame, read_labels, read_record, write_lake


def by_loop(x, threshold, order, metric="euclidean"):
    """Return the sorted positions of the rows to keep."""
    distances, kept = cdist(x, x, metric), []
    for row in order:
        if not (distances[row, kept] <= threshold).any():
            kept.append(row)
    return sorted(kept)


@pytest.mark.parametrize("metric, threshold", [("euclidean", 0.2), ("euclidean", 1.5), ("cityblock", 0.3)])
def test_it_is_the_greedy_choice_by_priority(metric, threshold):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(400, 2))[generator.integers(400, size=600)]
    priority = generator.integers(5, size=600)
    found = bc.find_duplicates(x, threshold, metric, priority=priority)
    expected = by_loop(x, threshold, np.argsort(-priority, kind="stable"), metric)
    assert_array_equal(np.flatnonzero(found["keep"]), expected)
    assert_array_equal(np.unique(found["cluster"]), expected)
    assert_allclose(found["distance"], cdist(x, x, metric)[np.arange(600), found["cluster"]])
    assert found["distance"].max() <= threshold


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_chain_keeps_every_other_row(form):
    assert bc.find_duplicates(form(np.arange(7.0)[:, None]), 1)["cluster"].tolist() == [0, 0, 2, 2, 4, 4, 6]


def test_the_approximate_search_finds_planted_duplicates(monkeypatch):
    monkeypatch.setattr("bigclust.neighbours.search._FEWEST_TARGETS", 1000)
    x = blobs(6000, 8, 20, spread=3)[0]
    x[5000:] = x[:1000] + np.random.default_rng(1).normal(0, 0.03, (1000, 8))
    found = bc.find_duplicates(x, 0.2)
    assert found["keep"][:5000].all()
    assert (found["cluster"][5000:] == np.arange(1000)).mean() >= 0.99


def test_a_cluster_keeps_the_rows_that_threads_keep(monkeypatch, cluster, cli, tmp_path):
    monkeypatch.setattr("bigclust.neighbours.search._FEWEST_TARGETS", 1000)
    x = blobs(7000, 8, 20, spread=3)[0]
    x[6000:] = x[:1000] + np.random.default_rng(1).normal(0, 0.03, (1000, 8)) * (np.arange(1000) % 2)[:, None]
    command = "dedup", write_lake(tmp_path / "lake", frame(x), [3000, 4000]), "--threshold", 0.2, "--out"
    assert cli(*command, tmp_path / "alone")[0] == 0
    assert cli(*command, tmp_path / "spread", "--cluster", cluster.scheduler_address)[0] == 0
    pd.testing.assert_frame_equal(read_labels(tmp_path / "spread"), read_labels(tmp_path / "alone"))
    assert read_record(tmp_path / "spread")["n_dropped"] >= 990


def test_many_equal_rows_are_one():
    found = bc.find_duplicates(np.ones((300_000, 3), np.float32), 0)
    assert (found["keep"].sum(), found["cluster"].max()) == (1, 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_groups_of_any_size_and_their_fringes(form):
    generator = np.random.default_rng(0)
    groups = np.repeat(generator.normal(size=(44, 3)) * 3, [900, 300, 90, 40, *range(1, 41)], axis=0)
    x, priority = groups + generator.normal(size=groups.shape) * 0.2, generator.integers(50, size=len(groups))
    found = bc.find_duplicates(form(x), 0.5, priority=priority)
    assert_array_equal(np.flatnonzero(found["keep"]), by_loop(x, 0.5, np.argsort(-priority, kind="stable")))
    assert_allclose(found["distance"], np.linalg.norm(x - x[found["cluster"]], axis=1), atol=1e-7)
    assert found["distance"].max() <= 0.5


def test_a_large_group_of_close_rows_needs_no_list_of_its_pairs():
    x = np.random.default_rng(0).normal(size=(100_000, 8)).astype(np.float32)
    x[1000:] = x[999] + 1e-4 * x[1000:]
    assert_array_equal(bc.find_duplicates(x, 0.01)["cluster"], np.minimum(np.arange(len(x)), 999))


def test_many_equal_words_are_one():
    found = bc.find_duplicates(["colour", "color", "shape"] * 5000, 1, "levenshtein")
    assert found["cluster"].tolist() == [0, 0, 2] * 5000


def test_priorities_are_not_rounded():
    table = pd.DataFrame({"x": [0.0, 0, 0, 0], "serial": pd.array([2**60, None, 2**60 + 1, 99], "Int64")})
    assert bc.find_duplicates(table, 0, priority="serial")["cluster"].tolist() == [2] * 4
    for priority in [2**60, 2**60 + 1], np.array(["NaT", "2020"], "M8[ns]"), [np.nan, -np.inf], [False, True]:
        assert bc.find_duplicates([[0], [0]], 0, priority=priority)["cluster"].tolist() == [1, 1]


@pytest.fixture
def lake(tmp_path):
    table = frame(np.array([[0, 0], [5, 5], [0, 0.1], [9, 9], [5, 5], [0, 0.9]]))
    texts = ["<b>one</b>", "two", "one again", "three", "two", "nearly one"]
    table = table.assign(key=list("abcdef"), text=texts, score=[1, 1, 2, np.nan, 1, 0])
    return write_lake(tmp_path / "lake", table, [2, 4])


def test_the_command_names_the_kept_rows(lake, cli, tmp_path):
    flags = "--columns", "x0,x1", "--id", "key", "--threshold", 0.5, "--priority", "score", "--out", tmp_path / "out"
    code, printed = cli("dedup", lake, *flags)
    assert code == 0, printed
    assert "'key': it is an id" in printed
    labels, record = read_labels(tmp_path / "out").set_index("key").sort_index(), read_record(tmp_path / "out")
    assert labels["kept_key"].fillna("").tolist() == ["c", "", "", "", "b", ""]
    assert labels["keep"].equals(labels["kept_key"].isna())
    assert labels.loc[["a", "e"], ["kept_file", "kept_row"]].to_numpy().tolist() == [
        labels.loc[key, ["file", "row"]].tolist() for key in "cb"
    ]
    assert (record["n_kept"], record["n_dropped"], record["n_copies"]) == (4, 2, 1)
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;one" in page
    assert "nearly one" in page
    assert "already holds" in cli("dedup", lake, *flags)[1]
    assert cli("status", tmp_path / "out")[0] == 0
    assert cli("dedup", lake, *flags, "--threshold", 1)[0] == 2
    assert cli("predict", tmp_path / "out", lake, "--out", tmp_path / "other")[0] == 2
    fit = "fit", lake, "-k", 2, "--columns", "x0,x1", "--no-report", "--out", tmp_path / "out"
    assert (cli(*fit)[0], cli(*fit, "--overwrite")[0]) == (2, 0)


@pytest.mark.parametrize(
    "flags, message",
    [(["--threshold", -1], "threshold"), (["--priority", "scor"], "'score'"), (["--priority", "text"], "numbers")],
)
def test_bad_settings_are_refused(flags, message, lake, cli, tmp_path):
    code, printed = cli("dedup", lake, "--threshold", 1, *flags, "--out", tmp_path / "out")
    assert code == 2
    assert message in printed


def test_an_edge_list_carries_the_ids(lake, cli, tmp_path):
    flags = "--columns", "x0,x1", "--id", "key", "--radius", 0.5, "--out", tmp_path / "edges"
    assert cli("distances", lake, *flags)[0] == 0
    edges = pd.read_parquet(tmp_path / "edges")
    assert sorted(edges["source_key"] + edges["target_key"]) == ["ac", "be", "ca", "eb"]
