import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import bigclust as bc
from tests.support import blobs, frame, on, read_labels, read_record, same_partition, write_lake

TRUE_K = {"s1": 15, "s2": 15, "s3": 15, "s4": 15, "a1": 20, "a3": 50, "r15": 15, "unbalance": 8}
SETS = {**{f"sipu_{name}": k for name, k in TRUE_K.items()}, "fcps_hepta": 7, "fcps_tetra": 4}


def select(x, ks="auto", settings=None, **options):
    return bc.select_k(bc.KMeans(random_state=0, **settings or {}), x, ks, **options)


@pytest.mark.parametrize("name", SETS)
def test_auto_finds_the_true_k(name, shared, cli, tmp_path):
    flags = "-k", "auto", "--exclude", "label", "--scale", "none", "--no-report", "--out", tmp_path
    assert cli("fit", shared / f"suite/{name}.parquet", *flags)[0] == 0
    record = read_record(tmp_path)
    assert record["n_clusters"] == record["choice"]["best_k"] == SETS[name]
    assert record["choice"]["has_clusters"]


def test_the_table_covers_all_rows():
    x, planted, _ = blobs(50_000, 4, 5, spread=8)
    estimator = bc.KMeans(random_state=0)
    found = bc.select_k(estimator, x, range(2, 13))
    best, table = found.best_estimator, found.table
    assert not hasattr(estimator, "labels_")
    assert found.best_k == best.n_clusters == table["calinski_harabasz"].idxmax() == 5
    assert same_partition(best.labels_, planted)
    assert list(table["k"]) == list(table.index) == list(range(2, 13))
    assert table["inertia"][5] == pytest.approx(best.inertia_)
    assert table["calinski_harabasz"][5] == pytest.approx(calinski_harabasz_score(x, best.labels_))
    assert table["silhouette"][5] == pytest.approx(silhouette_score(x[:3000], planted[:3000]), abs=0.02)
    for k in 2, 7, 12:
        assert table["inertia"][k] == pytest.approx(bc.KMeans(k, random_state=0).fit(x).inertia_, rel=0.01)


@pytest.mark.parametrize("criterion", ["calinski_harabasz", "gap", "silhouette", "stability"])
def test_each_criterion_can_decide(criterion):
    x, *_ = blobs(600, 6, 4)
    found = select(x, "2:9", criterion=criterion)
    assert (found.best_k, found.criterion, found.has_clusters, found.notes) == (4, criterion, True, [])


def test_skewed_clusters_do_not_inflate_the_gap_statistics_k():
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 10, size=(5, 6)).repeat(400, axis=0) * generator.lognormal(0, 0.1, size=(2000, 6))
    assert select(x, "2:30", criterion="gap").best_k == 5


def test_the_range_widens_while_the_best_is_at_its_edge():
    grid = np.indices((6, 6)).reshape(2, -1).T * 20.0
    x = grid.repeat(20, axis=0) + np.random.default_rng(0).normal(size=(720, 2))
    assert select(x).best_k == 36  # The first range ends at 26.
    assert select(x[: 21 * 20]).best_k == 21
    stuck = select(x, range(2, 35))
    assert stuck.table["k"].max() == 34
    assert "at the edge" in stuck.notes[0]


@pytest.mark.parametrize("width", [1, 2, 10])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_one_cloud_shows_no_clusters(draw, width):
    found = select(getattr(np.random.default_rng(width), draw)((400, width)))
    assert found.has_clusters is False
    assert "no clusters" in found.notes[0]
    assert found.table["k"].max() == 20


def test_a_silhouette_from_one_dominant_cluster_gets_a_note():
    x, *_ = blobs(1000, 3, 5)
    x[:5] = 1000
    found = select(x, "2:10")
    assert (found.best_k, found.picks["silhouette"]) == (6, 2)
    assert "disagree" in found.notes[0]
    assert "means little" in found.notes[1]


def test_few_distinct_rows():
    x = np.repeat([[0.1, 0.7], [1.3, 0.2], [5.0, 5.1]], 100, axis=0)
    found = select(x)
    assert (found.best_k, list(found.table["k"])) == (3, [2, 3])
    with pytest.raises(bc.InputError, match="only 1 distinct"):
        select(np.ones((50, 2)))


def test_weights_missing_values_sparse_rows_and_other_metrics():
    x, planted, _ = blobs(500, 8, 5)
    assert select(x, "2:8", sample_weight=(planted < 3) / 500).best_k == 3
    assert select(np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x), "2:8").best_k == 5
    assert select(sparse.csr_array(x), "2:8").best_k == 5
    lengths = np.random.default_rng(0).lognormal(size=(500, 1))
    assert same_partition(select(x * lengths, "2:8", {"metric": "cosine"}).best_estimator.labels_, planted)
    assert select(x, "2:8", {"metric": "mahalanobis", "metric_params": {"VI": np.eye(8)}}).best_k == 5


def test_one_read_and_one_answer_everywhere(cluster):
    x, *_ = blobs(3000, 3, 4)
    reads = []
    counted = da.from_array(x, (700, 3)).map_blocks(lambda chunk: reads.append(len(chunk)) or chunk, meta=x[:0])
    expected = select(x, "2:6").table
    pd.testing.assert_frame_equal(select(counted, "2:6").table, expected)
    assert sum(reads) == len(x)
    with on(cluster):
        pd.testing.assert_frame_equal(select(da.from_array(x, (999, 3)), "2:6").table, expected)


def test_a_range_on_the_command_line(cli, tmp_path):
    x, *_ = blobs(500, 4, 3)
    lake, out = write_lake(tmp_path / "lake", frame(x), [200, 300]), tmp_path / "out"
    flags = "fit", lake, "-k", "2:6", "--set", "model.criterion=gap", "--out", out
    assert "Chose k=3 by Gap" in cli(*flags)[1]
    record = read_record(out)
    assert record["choice"]["table"]["k"] == record["settings"]["model"]["n_clusters"] == [2, 3, 4, 5, 6]
    assert bc.load(out).n_clusters == read_labels(out)["cluster"].nunique() == 3
    assert 'alt="Calinski-Harabasz"' in (out / "report.html").read_text()
    assert "already holds" in cli(*flags)[1]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["-k", "many"], "'auto', a range"),
        (["-k", "9:3"], "values of k"),
        (["-k", "0:3"], "at least 1"),
        (["-k", "2:1000000000"], "may have a step"),
        (["-k", "auto", "--set", "model.criterion=silouette"], "Did you mean 'silhouette'"),
        (["-k", "3", "--set", "model.criterion=gap"], "Give -k auto"),
        (["-k", "auto", "--set", "model.init=[[0], [1]]"], "do not pass an array as init"),
    ],
)
def test_bad_settings_are_refused_before_any_read(flags, message, cli, tmp_path):
    code, printed = cli("fit", tmp_path / "absent", *flags, "--out", tmp_path / "out")
    assert code == 2
    assert message in printed


def test_more_clusters_than_rows():
    with pytest.raises(bc.InputError, match="fewer rows"):
        select(np.eye(5), "2:9")


@pytest.mark.parametrize(
    "settings, criterion",
    [({}, "calinski_harabasz"), ({"linkage": "average", "metric": "manhattan"}, "silhouette")],
)
def test_a_hierarchy_is_built_once_and_cut(settings, criterion):
    x, planted, _ = blobs(600, 6, 5)
    found = bc.select_k(bc.AgglomerativeClustering(random_state=0, **settings), x)
    best = found.best_estimator
    assert (found.best_k, best.n_clusters_, found.criterion) == (5, 5, criterion)
    assert same_partition(best.labels_, planted)
    score = {"silhouette": lambda *given: silhouette_score(*given, metric="manhattan")}.get(criterion)
    for k in 2, 9, 24:
        assert found.table[criterion][k] == pytest.approx((score or calinski_harabasz_score)(x, best.cut(k)))


def test_overlapping_clusters_in_many_columns_are_counted():
    x = blobs(3000, 60, 10, spread=0.6)[0]
    assert bc.select_k(bc.KMeans(random_state=0), x, "2:20").best_k == 10
    assert bc.select_k(bc.KMeans(random_state=0), x, "2:20", criterion="calinski_harabasz").best_k == 2
