import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigclust as bc
from bigclust.core.random import Seed
from bigclust.graph import constraints
from tests.support import blobs, frame, read_labels, read_record, same_partition, write_lake

X, PLANTED, _ = blobs(900, 3, 4, spread=1.5)


def true_pairs(planted, count):
    pairs = np.random.default_rng(0).integers(len(planted), size=(count, 2))
    same = planted[pairs[:, 0]] == planted[pairs[:, 1]]
    return {"must_link": pairs[same], "cannot_link": pairs[~same]}


def holds(labels, must_link=(), cannot_link=()):
    labels = np.asarray(labels)
    return all(labels[a] == labels[b] for a, b in must_link) and all(labels[a] != labels[b] for a, b in cannot_link)


@pytest.mark.parametrize("count", [200, 3000, 100_000])
def test_every_pair_holds_across_blocks(count):
    pairs = true_pairs(PLANTED, count)
    model = bc.KMeans(4, tol=0, random_state=0, **pairs).fit(da.from_array(X, chunks=(130, 3)))
    labels = model.labels_.compute()
    assert holds(labels, **pairs)
    assert_allclose(model.cluster_centers_, [X[labels == c].mean(axis=0) for c in range(4)])
    assert model.inertia_ == pytest.approx(np.square(X - model.cluster_centers_[labels]).sum())
    assert model.inertia_ < 1.001 * sum(X[c == PLANTED].var(axis=0).sum() * (c == PLANTED).sum() for c in range(4))
    free = np.setdiff1d(range(len(X)), np.concatenate(list(pairs.values())))
    assert_array_equal(labels[free], model.predict(X)[free])


@pytest.mark.parametrize("count", [1500, 4500, 20_000])
def test_cannot_links_that_ignore_the_columns(count):
    pairs = true_pairs(np.random.default_rng(5).integers(3, size=len(X)), count)["cannot_link"]
    assert holds(bc.KMeans(3, cannot_link=pairs, random_state=0).fit(X).labels_, cannot_link=pairs)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_missing_values_weights_and_metrics(metric):
    x, pairs = X.copy(), true_pairs(PLANTED, 300)
    x[::9, 0], x[pairs["must_link"][0, 0]] = np.nan, np.nan
    model = bc.KMeans(4, metric=metric, random_state=0, **pairs).fit(x, sample_weight=np.arange(len(x)) % 3)
    assert holds(model.labels_, **pairs)
    assert model.labels_.min() == 0


def test_sparse_rows():
    pairs = true_pairs(PLANTED, 300)
    assert holds(bc.KMeans(4, random_state=0, **pairs).fit(sparse.csr_array(X)).labels_, **pairs)


def test_pairs_steer_the_partition():
    corner = np.random.default_rng(0).integers(2, size=(400, 2))
    x = corner * 10 + np.random.default_rng(1).normal(size=corner.shape)
    for side in corner.T:
        assert same_partition(bc.KMeans(2, random_state=0, **true_pairs(side, 60)).fit(x).labels_, side)


def test_no_cluster_is_left_empty():
    x, planted, centres = blobs(60, 2, 3, spread=30)
    joined = list(itertools.pairwise(np.flatnonzero(planted < 2)))
    assert len(set(bc.KMeans(3, init=centres, must_link=joined).fit(x).labels_)) == 3


def test_feasibility_agrees_with_brute_force():
    generator, verdicts = np.random.default_rng(0), []
    for k in [2, 3, 3, 4] * 15:
        pairs = np.array([pair for pair in itertools.combinations(range(7), 2) if generator.random() < k / 6])
        every = np.array(list(itertools.product(range(k), repeat=7)))
        verdicts.append((every[:, pairs[:, 0]] != every[:, pairs[:, 1]]).all(axis=1).any())
        graph, costs = constraints.PairConstraints(range(7), pairs[:0], pairs), generator.random((7, k), np.float32)
        if verdicts[-1]:
            colours = graph.colour(costs, Seed(0))
            better = graph.improve(costs, colours)
            assert holds(colours, cannot_link=pairs) and holds(better, cannot_link=pairs)
            assert costs[range(7), better].sum() <= costs[range(7), colours].sum()
        else:
            with pytest.raises(bc.InputError, match="contradict"):
                graph.colour(costs, Seed(0))
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize(
    ("k", "settings", "message"),
    [
        (
            3,
            {"must_link": [(1, 2), (3, 2), (7, 8)], "cannot_link": [(1, 3)]},
            r"link \(1, 3\) with must-link \(1, 2\), \(3, 2\)\.",
        ),
        (3, {"cannot_link": [(5, 5)]}, r"contradict each other: cannot-link \(5, 5\)"),
        (1, {"cannot_link": [(1, 2)]}, r"n_clusters=1.*\(1, 2\)"),
        (
            2,
            {"cannot_link": [(0, 9), (9, 1), (1, 2), (2, 3), (3, 1)]},
            r"keep cannot-link \(1, 2\), \(2, 3\), \(3, 1\)\.",
        ),
        (3, {"must_link": [(1, 900)]}, "row 900"),
        (3, {"must_link": [(-1, 2)]}, "row -1"),
        (3, {"must_link": [(0.5, 2)]}, "row numbers"),
        (3, {"must_link": [(None, 2)]}, "missing value"),
        (3, {"must_link": [1, 2]}, "shape"),
        (3, {"must_link": np.zeros((100_001, 2), int)}, "at most 100,000"),
        (3, {"must_link": [(1, 2)], "link_by": "id"}, "one id column"),
        (3, {"must_link": [(1, 2)], "trim": 0.1}, "cannot be combined"),
    ],
)
def test_errors_name_the_faulty_pairs(k, settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.KMeans(k, **settings).fit(X)


def test_a_small_contradiction_is_found_among_many_pairs(monkeypatch):
    monkeypatch.setattr(constraints, "_REPAIR_BUDGET", 10**6)
    pairs = [*true_pairs(PLANTED, 3000)["cannot_link"], *itertools.combinations(range(5), 2)]
    with pytest.raises(bc.InputError, match=r"contradict.*\(0, 1\)") as caught:
        bc.KMeans(4, cannot_link=pairs, random_state=0).fit(X)
    assert "more" not in str(caught.value)


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(constraints, "_REPAIR_BUDGET", 10**5)
    monkeypatch.setattr(constraints, "_BACKTRACK_BUDGET", 10**6)
    pairs = np.random.default_rng(0).integers(len(X), size=(5000, 2))
    with pytest.raises(bc.RunError, match=r"gave up.*cannot-link \(\d+, \d+\)"):
        bc.KMeans(4, cannot_link=pairs[pairs[:, 0] != pairs[:, 1]], random_state=0).fit(X)


def test_ids_from_files_on_the_command_line(cli, tmp_path):
    ids, pairs = np.array([f"id{n}" for n in range(len(X))])[::-1], true_pairs(PLANTED, 400)
    lake, out = write_lake(tmp_path / "lake", frame(X).assign(key=ids), [400, 0, 500]), tmp_path / "out"
    for name, rows in pairs.items():
        pd.DataFrame(ids[rows], columns=["a", "b"]).to_parquet(tmp_path / f"{name}.parquet")
    command = "fit", lake, "-k4", "--id=key", "--out", out, *(f"--set=model.{n}={tmp_path / n}.parquet" for n in pairs)
    code, printed = cli(*command)
    assert code == 0, printed
    assert holds(read_labels(out).set_index("key").cluster[ids], **pairs)
    assert read_record(out)["n_must_link"] == len(pairs["must_link"])
    assert bc.load(out)._model.pins is None
    pd.DataFrame({"a": ["id1"], "b": ["nobody"]}).to_parquet(tmp_path / "must_link.parquet")
    assert "other data" in cli(*command)[1]
    code, printed = cli(*command, "--overwrite")
    assert code == 2 and "no row has in column 'key': 'nobody'" in printed


def test_ids_from_arrays_after_a_filter(tmp_path):
    lake = write_lake(
        tmp_path / "lake", frame(X).assign(key=2**60 + np.arange(len(X)), twin=np.arange(len(X)) // 2), [400, 500]
    )
    pairs = true_pairs(PLANTED[100:], 300)
    data = bc.read(lake, id="key", exclude="twin", filters=[("twin", ">=", 50)])
    assert holds(bc.KMeans(4, **{name: rows + 2**60 + 100 for name, rows in pairs.items()}).fit(data).labels_, **pairs)
    with pytest.raises(bc.InputError, match="several rows have"):
        bc.KMeans(4, must_link=[(1, 2)]).fit(bc.read(lake, id="twin", exclude="key"))


def test_no_pair_is_lost_as_a_header(tmp_path):
    data, path = bc.read(frame(X).assign(key=[f"id{n}" for n in range(len(X))]), id="key"), tmp_path / "pairs.csv"
    for text, by in ("2,3\n5,7\n", "row"), ("a,b\nid2,id3\nid5,id7\n", "id"):
        path.write_text(text)
        (model := bc.KMeans(4, cannot_link=path, link_by=by).fit(data)).save(tmp_path / "model")
        assert model._model.n_pairs == (0, 2) and holds(model.labels_, cannot_link=[(2, 3), (5, 7)])
    for text, by in ("0,1\n5,7\n", "row"), ("id2,id3\nid5,id7\n", "id"):
        path.write_text(text)
        with pytest.raises(bc.InputError, match="could be a pair"):
            bc.KMeans(4, cannot_link=path, link_by=by).fit(data)
