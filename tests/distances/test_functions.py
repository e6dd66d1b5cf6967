from contextlib import nullcontext

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.callbacks import Callback
from scipy import sparse
from scipy.spatial.distance import cdist

import bigclust as bc
from bigclust.distances import reductions
from bigclust.engine import tiles
from bigclust.fit.pairwise import output as distances
from bigclust.fit.pairwise import results as pairwise
from tests.distances.test_neighbours import ranked
from tests.support import frame, on, write_lake

GENERATOR = np.random.default_rng(0)
GRID = GENERATOR.integers(7, size=(700, 3)).astype(float)
"""These rows are full of duplicates and ties."""
MATRIX = cdist(GRID, GRID)
OTHERS = MATRIX + np.diag(np.full(700, np.inf))
UNEVEN = (0, 299, 0, 1, 400), 2


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request, monkeypatch):
    monkeypatch.setattr(tiles, "_SEGMENT_BYTES", 1)
    with on(request.getfixturevalue("cluster")) if request.param == "cluster" else nullcontext():
        yield


def edges(folder, **options):
    table = pd.read_parquet(folder, **options)
    assert table.dtypes.astype(str).to_dict() == {"source": "int64", "target": "int64", "distance": "float64"}
    return sorted(table.itertuples(index=False, name=None))


def pairs(sources, targets, matrix=MATRIX):
    return sorted(zip(sources, targets, matrix[sources, targets], strict=True))


def test_lazy_results(anywhere):
    x, labels, weights = da.from_array(GRID, UNEVEN), GENERATOR.integers(-1, 4, size=700), GENERATOR.random(700)
    results = dask.compute(
        bc.pairwise_distances(x, x[:90]),
        *bc.nearest_neighbors(x, n_neighbors=3),
        *bc.nearest_neighbors(GRID[:50], x.persist(), 4),
        bc.distance_sums(x, labels=da.from_array(labels, 333), sample_weight=weights),
        bc.distance_sums(GRID[:50], x, labels=labels),
    )
    members = labels[:, None] == np.arange(4)
    sums = MATRIX * weights @ members, MATRIX[:50] @ members
    for found, expected in zip(
        results, [MATRIX[:, :90], *ranked(OTHERS, 3), *ranked(MATRIX[:50], 4), *sums], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_written_results(anywhere, tmp_path, monkeypatch):
    monkeypatch.setattr(distances, "_CHUNK_BYTES", 8 * 250**2)
    x = da.from_array(GRID, UNEVEN)
    bc.write_distances(x, out=tmp_path / "square")
    bc.write_distances(GRID[:90], x, out=tmp_path / "wide")
    bc.write_distances(x, out=tmp_path / "near", radius=1)
    bc.write_distances(x, GRID[:20], out=tmp_path / "nearest", n_neighbors=2)
    assert zarr.open(tmp_path / "square").chunks == (234, 234)
    np.testing.assert_array_equal(zarr.open(tmp_path / "square"), MATRIX)
    np.testing.assert_array_equal(zarr.open(tmp_path / "wide"), MATRIX[:90])
    assert edges(tmp_path / "near") == pairs(*np.nonzero(OTHERS <= 1))
    assert edges(tmp_path / "nearest") == pairs(np.arange(700).repeat(2), ranked(MATRIX[:, :20], 2)[1].ravel())


def test_edges_are_written_in_batches_and_the_list_may_be_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(reductions, "_BATCH_EDGES", 100)
    bc.write_distances(GRID[:99], da.from_array(GRID, 200), out=tmp_path / "all", radius=2)
    assert len(list((tmp_path / "all").glob("*.parquet"))) == 4
    assert edges(tmp_path / "all") == pairs(*np.nonzero(MATRIX[:99] <= 2))
    bc.write_distances(GRID, GRID + 0.5, out=tmp_path / "all", radius=0.1, overwrite=True)
    assert edges(tmp_path / "all") == []


def test_chunks_on_both_axes_stay_lazy_and_keep_their_rows():
    x = GENERATOR.normal(size=(103, 57))
    lazy, started = da.from_array(x, (25, 10)), []
    with Callback(start=started.append):
        matrix, (positions, least) = bc.pairwise_distances(lazy, x[:9]), bc.pairwise_distances_argmin_min(lazy, x[:9])
    assert not started
    assert matrix.chunks[0] == positions.chunks[0] == lazy.chunks[0]
    np.testing.assert_allclose(matrix, cdist(x, x[:9]))
    np.testing.assert_allclose(matrix[30:60, 2].compute(), cdist(x, x[:9])[30:60, 2])
    np.testing.assert_array_equal(positions, cdist(x, x[:9]).argmin(axis=1))
    np.testing.assert_allclose(least, cdist(x, x[:9]).min(axis=1))


def test_the_arguments_of_dask_ml():
    positions, least = bc.pairwise_distances_argmin_min(GRID[:9], GRID, 0, metric_kwargs={"squared": True})
    np.testing.assert_array_equal(positions, MATRIX[:9].argmin(axis=0))
    np.testing.assert_allclose(least, MATRIX[:9].min(axis=0) ** 2)
    assert bc.pairwise_kernels(GRID, metric="precomputed") is GRID
    np.testing.assert_allclose(bc.pairwise_kernels(GRID, None, "rbf", True, gamma=1, degree=2), np.exp(-(MATRIX**2)))


def test_every_kind_of_input_gives_one_answer(tmp_path):
    x = GENERATOR.normal(size=(300, 3)).astype(np.float32)
    table, expected = frame(x), bc.pairwise_distances(x)
    filtered = dd.from_pandas(frame(np.vstack([x + 100, x])), npartitions=5).query("x0 < 50")
    lake = write_lake(tmp_path / "lake", table[["x2", "x0", "x1"]], [0, 120, 0, 180])
    for data in filtered, lake, zarr.array(x, chunks=(70, 2)):
        other = table if data is lake else data
        np.testing.assert_array_equal(bc.pairwise_distances(other, data).compute(), expected)


def test_a_covariance_comes_from_both_sides():
    found = bc.pairwise_distances(da.from_array(GRID[:200], 70), GRID[200:], "mahalanobis")
    np.testing.assert_allclose(found, cdist(GRID[:200], GRID[200:], "mahalanobis"), atol=1e-12)


def test_row_weights_count_alike_in_memory_and_lazily():
    table = frame(GRID).assign(w=np.arange(700) % 3 + 0.5)
    lazy = bc.pairwise_distances(bc.read(dd.from_pandas(table, npartitions=2), weight="w"), metric="seuclidean")
    np.testing.assert_allclose(bc.pairwise_distances(bc.read(table, weight="w"), metric="seuclidean"), lazy)


def test_categories_are_one_hot_encoded_on_both_sides():
    x, y = pd.DataFrame({"n": [0.0], "c": ["a"]}), pd.DataFrame({"n": [0.0, 0, 1], "c": [*"abc"]})
    assert bc.pairwise_distances(bc.read(x, categorical="c"), y, "manhattan").tolist() == [[0, 2, 3]]


def test_a_million_against_a_million_takes_few_tasks():
    x = da.random.default_rng(0).random((10**6, 32), dtype=np.float32, chunks=(10**5, 32))
    matrix = bc.pairwise_distances(x)
    assert matrix.npartitions < 40_000
    assert len(bc.nearest_neighbors(x, n_neighbors=10)[0].dask) < 1000


def test_a_dask_y_beyond_memory_is_computed_again_by_each_task(monkeypatch):
    monkeypatch.setattr(pairwise, "_HELD_SHARE", 0)
    y = da.from_array(GRID, UNEVEN) + 0
    _, indices = bc.nearest_neighbors(y, n_neighbors=3)
    assert not any(y.name in key for key in indices.dask)
    np.testing.assert_array_equal(indices, ranked(OTHERS, 3)[1])


def test_sparse_rows_stay_sparse():
    x = sparse.random_array((300, 10**6), density=1e-5, format="csr", rng=0)
    distances, indices = bc.nearest_neighbors(x, x, 2, "cosine")
    assert (indices[:, 0] == np.arange(300)).all()
    assert not distances[:, 0].any()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("nearest_neighbors", {"n_neighbors": 700}, "X has only 699 other rows"),
        ("nearest_neighbors", {"n_neighbors": 0}, "at least 1"),
        ("distance_sums", {"labels": np.zeros(5, int)}, "labels has shape"),
        ("distance_sums", {"labels": np.zeros(700)}, "whole numbers"),
        ("pairwise_kernels", {"metric": "rbf", "gamma": -1}, "gamma must be"),
    ],
)
def test_clear_errors(function, arguments, message):
    with pytest.raises(bc.InputError, match=message):
        getattr(bc, function)(GRID, **arguments)


def test_storage_that_is_not_a_disk(tmp_path):
    out = f"memory://{tmp_path.name}/result"
    bc.write_distances(GRID, out=out)
    np.testing.assert_array_equal(zarr.open(out, mode="r"), MATRIX)
    with pytest.raises(bc.InputError, match="overwrite=True"):
        bc.write_distances(GRID, out=out, radius=1)
    bc.write_distances(GRID, out=out, radius=1, overwrite=True)
    assert edges(out) == pairs(*np.nonzero(OTHERS <= 1))


def test_an_object_store(s3):
    out, options = "s3://lake/distances/result", {"storage_options": s3.options}
    bc.write_distances(GRID, out=out, **options)
    np.testing.assert_array_equal(zarr.open(out, mode="r", **options), MATRIX)
    bc.write_distances(GRID, out=out, radius=1, overwrite=True, **options)
    assert edges(out, **options) == pairs(*np.nonzero(OTHERS <= 1))
    assert all(path.startswith("lake/distances/result/") for path in s3.fs.find("lake/distances"))


def test_absurd_sizes_are_refused_in_an_object_store(tmp_path):
    x, out = np.arange(10**6, dtype=np.float32)[:, None], f"memory://{tmp_path.name}/result"
    with pytest.raises(bc.InputError, match="takes 4 TB, and max_size allows 1 TB"):
        bc.write_distances(x, out=out)
    with pytest.raises(bc.InputError, match=r"About 7[3-7]0,000,000,000 pairs lie within 500000.*allows 1 TB"):
        bc.write_distances(x, out=out, radius=5e5)


def test_a_radius_list_that_fits_is_not_judged_by_its_worst_case(tmp_path):
    bc.write_distances(GRID, out=tmp_path / "near", radius=1, max_size="200kB")
    assert len(edges(tmp_path / "near")) == np.count_nonzero(OTHERS <= 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:90]])
def test_arrays_in_memory_give_what_lazy_ones_give(form, cut):
    def results(x, y):
        kernel = bc.pairwise_kernels(x, y, "poly", gamma=1)
        return bc.pairwise_distances(x, y), kernel, *bc.nearest_neighbors(x, None, 3), *bc.nearest_neighbors(x, y)

    direct = results(form(GRID[cut]), form(GRID.astype(np.int16)))
    np.testing.assert_array_equal(direct[0], MATRIX[cut])
    lazy = dask.compute(*results(da.from_array(GRID[cut], 50), da.from_array(GRID.astype(np.int16), 300)))
    for found, expected in zip(direct, lazy, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_few_rows_against_many_blocks_in_memory():
    y = GENERATOR.normal(size=(200_000, 3))
    np.testing.assert_allclose(bc.pairwise_distances(GRID[:4], y), cdist(GRID[:4], y))
