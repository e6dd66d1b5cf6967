"""Faults that users of other k-means have met."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import bigclust as bc
from bigclust.centroids.kmeans_parallel import oversample
from bigclust.core.block import Block
from bigclust.core.random import Seed, draw
from bigclust.core.rows import as_blocks
from bigclust.engine import open_engine
from tests.support import blobs, frame, on, peak_memory, read_labels, write_lake


def test_inputs_of_unknown_length():
    x = blobs(500, 3, 4)[0]
    expected = bc.KMeans(4, random_state=0).fit(x[x[:, 0] > 0], sample_weight=np.abs(x[x[:, 0] > 0, 1])).labels_
    table, array = dd.from_pandas(frame(x), npartitions=7), da.from_array(x, chunks=(60, 2))
    table, array = table[table.x0 > 0], array[array[:, 0] > 0]
    for data, weights in (table, table.x1.abs()), (array, abs(array[:, 1])):
        model = bc.KMeans(4, random_state=0).fit(data, sample_weight=weights)
        assert_array_equal(model.labels_.compute(), expected)
        assert_array_equal(model.predict(data).compute(), expected)


def test_a_repeated_unsorted_index_joins_on_the_id(cli, tmp_path):
    table = frame(blobs(300, 2, 3)[0]).assign(key=np.arange(300)[::-1])
    table.index = np.random.default_rng(0).integers(10, size=300)
    table.to_parquet(tmp_path / "in.parquet", row_group_size=70)
    assert (
        cli("fit", tmp_path / "in.parquet", "-k", 3, "--id", "key", "--scale", "none", "--out", tmp_path / "o")[0] == 0
    )
    joined = table.merge(read_labels(tmp_path / "o"), on="key")
    distances = cdist(joined[["x0", "x1"]], bc.load(tmp_path / "o").cluster_centers_)
    assert_array_equal(joined.cluster, distances.argmin(axis=1))
    assert_allclose(joined.distance, distances.min(axis=1))


@pytest.mark.parametrize("refine", [True, False])
def test_a_summarised_fit_is_identical_on_a_cluster(cluster, refine):
    x = blobs(200_000, 5, 7, spread=1)[0]
    alone = bc.KMeans(7, random_state=1, refine=refine).fit(x)
    with on(cluster):
        spread = bc.KMeans(7, random_state=1, refine=refine).fit(x)
    assert_array_equal(spread.cluster_centers_, alone.cluster_centers_)
    assert_array_equal(spread.labels_, alone.labels_)


def test_a_missing_column_is_named():
    table = frame(blobs(50, 3, 2)[0])
    with pytest.raises(bc.InputError, match="lacks the column 'x1'"):
        bc.KMeans(2).fit(table).predict(table.drop(columns="x1"))


def test_float32_far_from_the_origin():
    x = np.array([[4096, 4096], [4096, 4096.5]], np.float32)
    assert_array_equal(bc.KMeans(2, init=x).fit(x).transform(x), [[0, 0.5], [0.5, 0]])


def test_seeding_draws_only_rows_of_positive_weight():
    generator = np.random.default_rng(0)
    x, weights = (generator.standard_cauchy((200, 2)) ** 3).astype(np.float32), generator.integers(0, 2, 200) * 1.0
    seeds = [Seed(0).child(number) for number in range(500)]
    with open_engine() as engine:
        summaries = oversample(engine, as_blocks(Block(x, weights)), seeds, 3, 6, 2)
    allowed = set(map(bytes, x[weights > 0]))
    assert all(set(map(bytes, summary.x)) <= allowed for summary in summaries)
    assert all(summary.weights.sum() == weights.sum() for summary in summaries)
    assert weights[draw(generator, weights, 10_000)].all()


def test_a_mean_of_twenty_million_rows_keeps_its_precision():
    model = bc.KMeans(1, init=[[0.0]]).fit(da.full((20_000_000, 1), 0.1, dtype="float32", chunks=(2**21, 1)))
    assert model.cluster_centers_[0, 0] == np.float32(0.1)
    assert (model.inertia_, model._model.weights[0]) == (0, 20_000_000)


def test_positions_past_two_to_the_31():
    block = Block(np.zeros((4, 1)))
    assert Seed(1).uniform(block._replace(start=2**32))[0] == Seed(1).uniform(block._replace(start=2**32 - 3))[3]
    assert Seed(1).uniform(block._replace(start=2**32))[0] != Seed(1).uniform(block._replace(start=0))[0]
    labels = bc.KMeans(1).fit(np.ones((1, 2))).predict(da.ones((2**32 + 5, 2), chunks=(2**22, 2)))
    assert (labels.shape, labels[-3:].compute().tolist()) == ((2**32 + 5,), [0, 0, 0])


@pytest.mark.parametrize("settings", [{}, {"refine": False}, {"init": "random"}, {"init": "k-means++"}])
def test_fewer_distinct_rows_than_clusters(settings):
    x = np.tile([[0.1, 0.7], [0.3, 1 / 3], [5.5, 2.2]], (1000, 1))
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct rows"):
        model = bc.KMeans(5, tol=0, random_state=0, **settings).fit(x)
    assert model.n_iter_ < 6
    assert model.inertia_ == pytest.approx(0, abs=1e-25)
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("settings", [{}, {"refine": False}, {"refine": False, "init": "random"}])
def test_every_label_is_used(settings):
    x = np.random.default_rng(0).normal(size=(20, 2)).repeat(3, axis=0)
    for k in range(2, 21):
        assert len(np.unique(bc.KMeans(k, random_state=k, **settings).fit(x).labels_)) == k


def test_the_cost_covers_all_rows():
    x = blobs(50_000, 3, 6, spread=3)[0]
    for k in 2, 7, 12:
        model = bc.KMeans(k, random_state=0).fit(x)
        assert model.inertia_ == pytest.approx(cdist(x, model.cluster_centers_, "sqeuclidean").min(axis=1).sum())


def test_weights_chunked_unlike_the_rows():
    x, weights = da.from_array(np.array([[0.0], [2]]), chunks=1), da.from_array(np.array([1, 3]), chunks=2)
    model = bc.KMeans(1).fit(x, sample_weight=weights)
    assert (model.cluster_centers_[0, 0], model.inertia_) == (1.5, 3)


def test_cosine_restarts_keep_the_most_similar():
    x = blobs(2000, 6, 12, spread=1)[0]
    x[0] = 0
    fits = [bc.KMeans(12, metric="cosine", refine=False, n_init=n, random_state=0).fit(x) for n in (1, 3, 8)]
    assert fits[0].inertia_ >= fits[1].inertia_ >= fits[2].inertia_
    assert fits[0].inertia_ > fits[2].inertia_
    distances = cdist(x[1:], fits[2].cluster_centers_, "cosine")
    assert fits[2].inertia_ == pytest.approx(distances.min(axis=1).sum() + 1)
    assert_allclose(fits[2].transform(x[1:]), distances, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_correlation_ignores_each_rows_level_and_spread(tmp_path, dtype):
    (x, truth, _), generator = blobs(600, 12, 4), np.random.default_rng(0)
    x = (x * generator.lognormal(size=(600, 1)) + generator.normal(0, 100, (600, 1))).astype(dtype)
    x[0] = 0.1
    model = bc.KMeans(4, metric="correlation", random_state=0).fit(x)
    assert model.labels_[0] == -1
    assert len({*zip(model.labels_[1:], truth[1:], strict=True)}) == 4
    distances = cdist(x[1:], model.cluster_centers_, "correlation")
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), 1e-4)
    assert model.score(x) == pytest.approx(-model.inertia_, 1e-4)
    model.save(tmp_path / "model")
    assert_allclose(bc.load(tmp_path / "model").transform(x), np.vstack([[np.nan] * 4, distances]), atol=1e-5)
    with pytest.raises(bc.InputError, match="sparse rows dense"):
        model.predict(sparse.csr_array(x))
    with pytest.raises(bc.InputError, match="only 0 rows are not constant"):
        model.fit(np.ones((9, 4)))


def test_sparse_chunks_are_never_made_dense():
    chunks = [sparse.random_array((5000, 200_000), density=5e-5, rng=seed, format="csr") for seed in range(4)]
    x = da.concatenate([da.from_array(sparse.csr_matrix(chunk), chunks=-1, asarray=False) for chunk in chunks])
    tracemalloc.start()
    model = bc.KMeans(5, random_state=0, max_iter=3).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600e6
    assert len(np.unique(model.labels_.compute())) == 5


def test_many_clusters_need_no_matrix_of_rows_by_candidates(tmp_path):
    lake = write_lake(tmp_path / "in", frame(blobs(60_000, 8, 50, dtype="float32")[0]), [60_000])
    flags = "-k", 2000, "--set", "model.refine=false", "--set", "model.max_iter=3", "--memory", "1GB"
    assert peak_memory("fit", lake, *flags, "--out", tmp_path / "out") < 600e6  # That matrix would take 4.8 GB.
