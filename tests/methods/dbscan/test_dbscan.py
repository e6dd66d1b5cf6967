import gc
import os
import pickle
import sys
from subprocess import PIPE, Popen

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import NearestNeighbors, radius_neighbors_graph

import bigclust as bc
from bigclust.engine.shuffle import FolderShuffleStore
from bigclust.graph.radius import brute_force_kernels, planning
from bigclust.simd import disjoint_sets as sets
from tests.support import blobs, frame, on, read_labels, read_record, same_partition, write_lake


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    """Makes partitions so small that a thousand rows cross many of their borders."""
    monkeypatch.setattr(planning, "block_rows", lambda row_bytes, n_rows: max(150, n_rows // 12))


def scattered(seed, width=2, n_rows=1000):
    """Return blobs in uniform noise."""
    generator = np.random.default_rng(seed)
    x = blobs(n_rows, width, 5, spread=4, seed=seed)[0]
    x[::4] = generator.uniform(-10, 10, x[::4].shape)
    return x


def check_exact(model, distances, weights=None):
    """Compare with scikit-learn on the full matrix, and check that border points join their nearest core point."""
    expected = reference.DBSCAN(model.eps, min_samples=model.min_samples_, metric="precomputed")
    expected.fit(distances, sample_weight=weights)
    cores, labels = expected.core_sample_indices_, np.asarray(model.labels_)
    assert len(cores)
    assert_array_equal(model.core_sample_indices_, cores)
    assert_array_equal(labels[cores], expected.labels_[cores])
    assert_array_equal(labels < 0, expected.labels_ < 0)
    to_cores = distances[:, cores]
    to_own = np.where(labels[:, None] == labels[cores], to_cores, np.inf).min(axis=1)
    assert_allclose(to_own[labels >= 0], to_cores.min(axis=1)[labels >= 0])


@pytest.mark.parametrize("seed", range(12))
def test_equals_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    x = scattered(seed, width=[1, 2, 3, 6][seed % 4]).astype(["float64", "float32"][seed % 3 == 0])
    distances = cdist(x, x)
    eps = np.quantile(distances, generator.choice([0.004, 0.02, 0.2]))
    weights = generator.choice([0, 0.25, 1, 3], len(x)) if seed % 2 else None
    model = bc.DBSCAN(eps, min_samples=int(generator.choice([1, 4, 9]))).fit(x, sample_weight=weights)
    check_exact(model, distances, weights)
    assert_array_equal(model.predict(x), model.labels_)
    assert_array_equal(model.components_, x[model.core_sample_indices_])


@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [
        *((metric, "kd_tree") for metric in ("cityblock", "chebyshev", "cosine", "mahalanobis", "sqeuclidean")),
        *((metric, "brute") for metric in ("euclidean", "cityblock")),
    ],
)
def test_metrics(metric, algorithm):
    x = scattered(1, width=3, n_rows=600)
    distances = cdist(x, x, metric, **({"VI": np.linalg.inv(np.cov(x.T))} if metric == "mahalanobis" else {}))
    model = bc.DBSCAN(np.quantile(distances, 0.01) * 1.001, metric=metric, algorithm=algorithm).fit(x)
    check_exact(model, np.maximum(distances, 0))
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_ties_do_not_depend_on_order_or_chunks(algorithm):
    generator = np.random.default_rng(0)
    x = generator.integers(30, size=(900, 2)).astype(float)
    model = bc.DBSCAN(1, min_samples=7, algorithm=algorithm).fit(x)
    check_exact(model, cdist(x, x))
    order = generator.permutation(len(x))
    shuffled = bc.DBSCAN(1, min_samples=7).fit(da.from_array(x[order], chunks=(211, 2)))
    assert same_partition(shuffled.labels_, model.labels_[order])
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.parametrize("spread, shift", [(1.2, 0), (6, 0), (6, 1e5)])
def test_clusters_of_many_columns_are_kept_apart_and_lose_no_pair(spread, shift, monkeypatch):
    x, sizes, link = (blobs(1200, 70, 6, spread=spread)[0] + shift).astype(np.float32), [], brute_force_kernels.link
    monkeypatch.setattr(brute_force_kernels, "link", lambda *given: sizes.append(given) or link(*given))
    model = bc.DBSCAN(10, min_samples=8).fit(x)
    check_exact(model, cdist(x, x))
    assert_array_equal(model.predict(x), model.labels_)
    assert sum(len(given[0]) * len(given[2]) for given in sizes) < len(model.core_sample_indices_) ** 2 / 4


def test_equal_rows_and_a_wide_eps():
    x = np.repeat(blobs(3, 2, 3, spread=50)[0], 20_000, axis=0)
    assert_array_equal(bc.DBSCAN(1e-9).fit(x).labels_, np.repeat([0, 1, 2], 20_000))
    assert not bc.DBSCAN(1e200).fit(x).labels_.any()


def test_fractions_of_weight_add_up():
    assert not bc.DBSCAN(1, min_samples=1).fit(np.zeros((10, 1)), sample_weight=0.1).labels_.any()


def test_haversine_across_the_date_line_and_the_poles():
    generator = np.random.default_rng(0)
    date_line = np.column_stack([generator.normal(10, 0.3, 300), (generator.normal(180, 0.3, 300) + 180) % 360 - 180])
    pole = np.column_stack([90 - np.abs(generator.normal(0, 0.3, 300)), generator.uniform(-180, 180, 300)])
    x = np.vstack([date_line, pole, generator.uniform([-90, -180], [90, 180], (100, 2))])
    model = bc.DBSCAN(40, metric="haversine_km").fit(x)
    check_exact(model, 6371.0088 * haversine_distances(np.radians(x)))
    assert model.n_clusters_ == 2
    assert list(model.predict([[10, 180], [10, -180], [90, 17], [0, 0], [10, np.nan]])) == [0, 0, 1, -1, -1]


def test_sparse_rows(tmp_path):
    generator = np.random.default_rng(0)
    topics = sparse.random_array((4, 5000), density=0.004, rng=generator).tocsr()
    x = (
        topics[generator.integers(4, size=400)] + sparse.random_array((400, 5000), density=0.001, rng=generator)
    ).tocsr()
    model = bc.DBSCAN(0.1, metric="cosine").fit(x)
    check_exact(model, np.maximum(cdist(x.toarray(), x.toarray(), "cosine"), 0))
    model.save(tmp_path)
    assert_array_equal(bc.load(tmp_path).predict(x), model.labels_)


def test_precomputed_matrices():
    x = scattered(2, n_rows=500)
    x[1] = x[2]
    distances, graph = cdist(x, x), radius_neighbors_graph(x, 0.9, mode="distance")
    entries = graph.tocoo()
    upper = entries.row < entries.col
    one_way = sparse.csr_array((entries.data[upper], (entries.row[upper], entries.col[upper])), graph.shape)
    for given in one_way, graph, distances:
        model = bc.DBSCAN(0.6, metric="precomputed").fit(given)
        check_exact(model, distances)
    assert_array_equal(model.predict(distances[:50]), model.labels_[:50])


def test_an_edge_list(cli, tmp_path):
    x = scattered(2, n_rows=500)
    x[1] = x[2]
    distances = cdist(x, x)
    source, target = np.nonzero(distances <= 0.9)
    edges = pd.DataFrame({"source": source, "target": target, "distance": distances[source, target]})
    model = bc.DBSCAN(0.6, metric="precomputed").fit(pd.concat([edges, edges[::3]]))
    check_exact(model, distances)
    lake = write_lake(tmp_path / "edges", edges[source <= target], [100, len(edges)])
    flags = "--method", "dbscan", "--set", "model.eps=0.6", "--set", "model.metric=precomputed"
    code, printed = cli("fit", lake, *flags, "--out", tmp_path / "out")
    assert code == 0, printed
    assert_array_equal(read_labels(tmp_path / "out").sort_values("row").cluster, model.labels_)
    with pytest.raises(bc.InputError, match="needs the column 'distance'"):
        model.fit(edges[["source", "target"]])


def test_suggested_eps():
    x, planted, _ = blobs(1000, 2, 4, spread=20, seed=3)
    model = bc.DBSCAN(min_samples=8).fit(x)
    assert_allclose(model.k_distances_, np.sort(NearestNeighbors().fit(x).kneighbors(x, 8)[0][:, -1]))
    assert np.quantile(model.k_distances_, 0.7) < model.eps_ < model.k_distances_[-1]
    assert adjusted_rand_score(planted, model.labels_) > 0.9
    assert_array_equal(bc.DBSCAN(min_samples=8).fit(x * 1024).labels_, model.labels_)
    assert_allclose(bc.DBSCAN(min_samples=16).fit(x, sample_weight=2).k_distances_, model.k_distances_)


def test_rows_with_missing_values_take_no_part():
    x = scattered(3)
    holed = np.vstack([x, np.column_stack([x[:200, 0], np.full(200, np.nan)]), [[np.nan, 99]]])
    model = bc.DBSCAN(0.5).fit(holed)
    assert_array_equal(model.labels_[: len(x)], bc.DBSCAN(0.5).fit(x).labels_)
    gaps = np.abs(x[:200, :1] - model.components_[:, 0])
    nearest = model.labels_[model.core_sample_indices_][gaps.argmin(axis=1)]
    assert_array_equal(model.labels_[len(x) :], [*np.where(gaps.min(axis=1) <= 0.5, nearest, -1), -1])


def test_all_noise(tmp_path):
    x = scattered(0)
    with pytest.warns(UserWarning, match="all are noise"):
        model = bc.DBSCAN(1e-9).fit(x)
    model.save(tmp_path)
    assert set(model.labels_) == set(bc.load(tmp_path).predict(x)) == {-1}
    assert model.components_.shape == (0, 2)


def test_partitions_go_to_a_shared_folder_that_lasts_as_long_as_the_model(cluster, tmp_path):
    x = scattered(4)
    with dask.config.set({"bigclust.shared-directory": str(tmp_path)}), on(cluster):
        model = bc.DBSCAN(0.5).fit(da.from_array(x, chunks=(300, 2)))
    check_exact(model, cdist(x, x))
    labels, pickled = model.labels_.compute(), pickle.dumps(model)
    assert list(tmp_path.iterdir())
    del model
    gc.collect()
    assert not list(tmp_path.iterdir())
    assert_array_equal(pickle.loads(pickled).predict(x), labels)


def test_a_killed_process_loses_its_folder_to_the_next_run(tmp_path):
    script = "from bigclust.engine.shuffle import FolderShuffleStore as S; store = S(); print(flush=True); input()"
    environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        with Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE, env=environment) as owner:
            owner.stdout.readline()
            [theirs] = tmp_path.iterdir()
            first = FolderShuffleStore()
            assert theirs.exists()
            owner.kill()
        second = FolderShuffleStore()
    assert not theirs.exists()
    assert first.is_visible()
    assert second.is_visible()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("width", "shift", "share"), [(3, 0, 0.9), (50, 0, 0.002), (50, 1e4, 0.01)])
def test_the_screen_loses_no_pair(width, shift, share, dtype):
    points = (np.random.default_rng(0).normal(size=(4501, width)) + shift).astype(dtype)
    x = np.vstack([points[:99], points[:1] * 1e25])
    squares = cdist(x, points, "sqeuclidean")
    reach = np.sort(squares, axis=None)[int(share * squares.size) :][:2].mean()
    totals, weights = np.zeros(len(x)), np.random.default_rng(1).random(len(points))
    brute_force_kernels.add_weights(x, totals, points, weights, reach, np.inf)
    assert_allclose(totals, (squares <= reach) @ weights)


@pytest.mark.parametrize(("width", "reach"), [(2, 0.003), (2, 0.05), (40, 35), (40, 45)])
def test_screened_links_give_the_components(width, reach):
    x = np.random.default_rng(0).normal(size=(4300, width))
    members, parents = np.arange(len(x)), np.arange(len(x))
    brute_force_kernels.link(x, members, x, members, parents, reach, True)
    sets.number_sets(parents)
    assert same_partition(parents, connected_components(sparse.csr_array(cdist(x, x, "sqeuclidean") <= reach))[1])


def test_core_points_are_saved_as_parquet_and_read_by_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr("bigclust.io.paged_table_files._SMALL_BYTES", 0)
    x = scattered(5)
    bc.DBSCAN(0.3).fit(x).save(tmp_path)
    model = bc.DBSCAN(0.5).fit(x)
    model.save(tmp_path)
    bc.load(tmp_path).save(tmp_path)
    [file] = tmp_path.glob("*.parquet")
    cores = pd.read_parquet(file).sort_values("row")
    assert_array_equal(cores.row, model.core_sample_indices_)
    assert_array_equal(cores.cluster, model.labels_[cores.row])
    assert_array_equal(np.stack(cores.x), x[cores.row])
    assert_array_equal(bc.load(tmp_path).predict(x), model.labels_)


def test_command_line_tells_the_cost_of_a_quadratic_run(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_FEWEST_ROWS_TO_TIME", 0)
    x, planted, _ = blobs(400, 40, 3)
    lake = write_lake(tmp_path / "lake", frame(x), [400])
    code, printed = cli("fit", lake, "--method", "dbscan", "--set", "model.eps=12", "--out", tmp_path / "out")
    assert code == 0, printed
    assert "all pairs of these 400 rows" in printed
    assert same_partition(read_labels(tmp_path / "out").cluster, planted)
    assert read_record(tmp_path / "out")["n_core_points"] == 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"eps": eps}, "eps") for eps in (0, -1, np.nan, np.inf, "wide", None, True)),
        ({"min_samples": 0}, "min_samples"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"metric": "hamming", "algorithm": "kd_tree"}, "tree cannot"),
        ({"metric": "precomputed"}, "give eps"),
    ],
)
def test_bad_settings_are_refused_before_reading(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.DBSCAN(**settings).fit("no such folder")


@pytest.mark.parametrize(
    ("metric", "x", "message"),
    [
        ("haversine_km", [[0, 0], [91, 0]], "latitude 91 of row 1"),
        ("haversine", [[0, 0], [45, 0]], "'haversine_km' takes degrees"),
        ("haversine_km", [[0, 0, 0]], "2 columns"),
        ("precomputed", [[0, 1]], "square"),
        ("precomputed", [[0, 1], [-1, 0]], "row 1 has -1"),
    ],
)
def test_impossible_input(metric, x, message):
    with pytest.raises(bc.InputError, match=message):
        bc.DBSCAN(1, metric=metric).fit(x)
