"""Tables and arrays of other libraries, and the formats besides Parquet and CSV."""

import gc
import json
import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigclust as bc
from tests.support import blobs, frame, matrix, on, same_partition

X, GROUPS, _ = blobs(300, 3, 3, spread=25)
TABLES = {
    "pandas": lambda table: table.to_pandas(),
    "Arrow": lambda table: table,
    "record batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(50),
    "dataset": pa.dataset.dataset,
    "Polars": lambda table: pytest.importorskip("polars").from_arrow(table),
    "lazy Polars": lambda table: pytest.importorskip("polars").from_arrow(table).lazy(),
    "DuckDB": lambda table: pytest.importorskip("duckdb").from_arrow(table),
    "dict": lambda table: table.to_pydict(),
    "records": lambda table: table.to_pylist(),
}


@pytest.mark.parametrize("library", TABLES)
def test_every_table_is_matched_by_name(library):
    table = pa.table({"a": X[:, 0], "vector": X[:, 1:].tolist(), "kind": np.array([*"xyz"])[GROUPS]})
    model = bc.KMeans(3, random_state=0).fit(bc.read(TABLES[library](table), categorical="kind"))
    assert same_partition(model.labels_, GROUPS)
    assert_array_equal(model.predict(TABLES[library](table.select([2, 1, 0]))), model.labels_)
    assert isinstance(model.labels_, da.Array) == (library in ("reader", "dataset", "lazy Polars", "DuckDB"))
    filtered = bc.read(TABLES[library](table), "a", filters=[("kind", "in", ["x"])])
    assert_array_equal(np.asarray(bc.Prepare(scale="none").fit_transform(filtered))[:, 0], X[GROUPS == 0, 0])


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, 2021], [("a", 1), ("a", 2), "b"]])
def test_names_need_not_be_text(names):
    model = bc.KMeans(3, random_state=0).fit(table := pd.DataFrame(X, columns=names))
    assert_array_equal(model.predict(table.iloc[:, ::-1]), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    assert not np.diag(bc.pairwise_distances(table, table.iloc[:, ::-1])).any()
    with pytest.raises(bc.InputError, match="lacks the column"):
        model.predict(table.set_axis([*names[1:], 7], axis=1))


def test_a_structured_array_is_a_table():
    model = bc.KMeans(3, random_state=0).fit(frame(X))
    assert_array_equal(model.predict(frame(X).iloc[:, ::-1].to_records(index=False)), model.labels_)


def test_a_series_of_vectors():
    polars = pytest.importorskip("polars")
    for vectors in pd.Series(list(X)), pd.Series(list(X)).to_numpy(), polars.Series(X), pa.array(X.tolist()):
        assert_array_equal(matrix(vectors), X)
    with pytest.raises(bc.InputError, match="Expected a 2D array"):
        matrix(polars.Series(X[:, 0]))


def test_a_partitioned_dataset_is_read_in_place(tmp_path):
    frame(X).assign(month=np.repeat([1, 2, 3], 100)).to_parquet(tmp_path, partition_cols=["month"], index=False)
    dataset = pa.dataset.dataset(tmp_path, partitioning="hive")
    assert_array_equal(matrix(dataset), X)
    assert_array_equal(matrix(dataset.filter(pa.dataset.field("month") == 2), exclude="month"), X[100:200])


def test_a_stream_past_its_share_of_memory_goes_to_scratch(tmp_path, cluster):
    x, n_read = blobs(400_000, 16, 3)[0], []
    table = pa.Table.from_pandas(frame(x))
    batches = (n_read.append(batch.num_rows) or batch for batch in table.to_batches(30_000))
    with dask.config.set({"bigclust.memory": "700MB", "bigclust.shared-directory": str(tmp_path)}), on(cluster):
        model = bc.KMeans(3, random_state=0).fit(pa.RecordBatchReader.from_batches(table.schema, batches))
        assert sum(path.stat().st_size for path in tmp_path.rglob("*")) > x.nbytes / 3
        assert_array_equal(model.labels_, model.predict(x))
    assert sum(n_read) == len(x)
    del model
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_part_of_an_arrow_table_is_sent_without_the_rest():
    model = bc.KMeans(1).fit(table := pa.Table.from_pandas(frame(blobs(400_000, 4, 1)[0])))
    parts = model._fitted.blocks(bc.read(table)).parts
    assert len(pickle.dumps(parts[0].inputs)) < 1.1 * table.nbytes / len(parts) < table.nbytes / 2


@pytest.mark.parametrize("kind", ["file", "compressed", "stream"])
def test_arrow_ipc(tmp_path, kind):
    table = pa.Table.from_pandas(frame(X).assign(note="a"), preserve_index=False)
    if kind == "stream":
        with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
            writer.write_table(table, 70)
    else:
        pa.feather.write_feather(
            table, tmp_path / "a.feather", "zstd" if kind == "compressed" else "uncompressed", None, 70
        )
    assert_array_equal(matrix(tmp_path, ["x2", "x0"]), X[:, [2, 0]])


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson.gz", "part-0.json", "part-0", "a.txt"])
def test_json_lines_by_any_name(tmp_path, name):
    frame(X).to_json(tmp_path / name, orient="records", lines=True, double_precision=15)
    assert_allclose(matrix(tmp_path / name if name == "a.txt" else tmp_path), X)


def test_json_values_may_change_type_and_keys_may_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr("bigclust.io.text.json_lines._BATCH_BYTES", 64)
    rows = [{"a": 1, "b": True}] * 9 + [
        {"a": "N/A", "b": "maybe"},
        {"A": 2.5, "b": False, "c": "2020-01-01", "d": {"e": 1}},
    ]
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)))
    preparation = bc.Prepare(scale="none").fit(bc.read(tmp_path, ["a", "b", "c"]))
    assert list(preparation.get_feature_names_out()) == ["a", "c", "b=true", "b=false", "b=maybe"]
    expected = [[1, np.nan, 1, 0, 0], [np.nan, np.nan, 0, 0, 1], [2.5, 1577836800, 0, 1, 0]]
    assert_array_equal(np.asarray(preparation.transform(tmp_path))[-3:], expected)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"a": 1}\n\n{"a": 2\n', "Line 3 of .*a.jsonl is not a JSON object"),
        ("a.json", '[{"a": 1},\n{"a": 2}]', "not JSON Lines"),
    ],
)
def test_bad_json_is_located(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(bc.InputError, match=message):
        matrix(tmp_path / name)


def spark_vectors(x, is_sparse):
    kind = pa.struct(
        {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    )
    cells = [
        {"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]}
        if sparse_row
        else {"type": 1, "values": row}
        for row, sparse_row in zip(x, is_sparse, strict=True)
    ]
    return pa.array(cells, kind)


def test_spark_vectors_dense_sparse_and_null(tmp_path):
    x = X * (np.random.default_rng(0).random(X.shape) < 0.5)
    vectors = spark_vectors(x, np.arange(len(x)) % 3 > 0)
    pq.write_table(
        pa.table({"features": pa.concat_arrays([vectors, pa.nulls(1, vectors.type)])}), tmp_path / "a.parquet"
    )
    assert_array_equal(matrix(tmp_path), [*x, [np.nan] * 3])


def test_wide_spark_vectors_stay_sparse():
    x = sparse.random_array((60, 5000), density=0.01, rng=0).toarray()
    table = pa.table({"features": spark_vectors(x, [True] * 60)})
    model = bc.KMeans(4, init=x[:4]).fit(table)
    assert model._fitted.blocks(bc.read(table)).sparse
    assert_array_equal(model.labels_, bc.KMeans(4, init=x[:4]).fit(x).labels_)


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize(
    "spell",
    [lambda row: str(row.tolist()), str, lambda row: str(list(row)), lambda row: "{" + ",".join(map(str, row)) + "}"],
    ids=["JSON", "NumPy", "list of NumPy", "PostgreSQL"],
)
def test_vectors_written_as_text(tmp_path, ending, spell):
    x = blobs(40, 16, 3)[0].round(4)
    table, path = pd.DataFrame({"embedding": [*map(spell, x), None], "w": 1}), tmp_path / f"a.{ending}"
    writers = {
        "csv": table.to_csv,
        "parquet": table.to_parquet,
        "jsonl": lambda to: table.to_json(to, orient="records", lines=True),
    }
    writers[ending](path)
    assert_allclose(matrix(path), [*x, [np.nan] * 16])


@pytest.mark.parametrize(("odd", "message"), [("[1.5, 2.5]", "a list of 2 values.*row 60"), (None, "shortened")])
def test_damaged_text_vectors_are_named(tmp_path, odd, message):
    x = blobs(60, 16 if odd else 2000, 3)[0]
    pd.DataFrame({"embedding": [*map(str, x), odd], "size": range(61)}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(bc.InputError, match=message):
        matrix(tmp_path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"_FillValue": -500.0}, {"dtype": "int16", "scale_factor": 0.01, "add_offset": 5, "_FillValue": -7}]
)
def test_cf_conventions_are_decoded(tmp_path, zarr_format, encoding):
    xarray, x = pytest.importorskip("xarray"), np.where(np.arange(300)[:, None] < 30, np.nan, X)
    bands = xarray.Dataset({"bands": (("pixel", "band"), x)})
    bands.to_zarr(path := tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"bands": encoding})
    expected = xarray.open_zarr(path).bands.to_numpy()
    assert np.isnan(expected[:30]).all()
    for given in path, path / "bands", xarray.open_zarr(path), xarray.open_zarr(path, mask_and_scale=False).bands:
        assert_array_equal(matrix(given), expected)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_data_array_stays_lazy_and_is_matched_by_its_labels(tmp_path):
    xarray = pytest.importorskip("xarray")
    bands = xarray.DataArray(X, {"band": [10, 20, 30]}, ("pixel", "band"), "bands")
    bands.to_zarr(tmp_path / "a.zarr")
    lazy = xarray.open_zarr(tmp_path / "a.zarr", chunks=None).bands
    model = bc.KMeans(3, random_state=0).fit(lazy)
    assert isinstance(model.labels_, da.Array)
    assert not lazy.variable._in_memory
    assert_array_equal(model.predict(bands.sel(band=[30, 10, 20]).T), model.labels_)


@pytest.mark.parametrize("encoding", [{}, {"use_dictionary": False, "column_encoding": {"kind": "DELTA_BYTE_ARRAY"}}])
def test_the_text_of_a_dataset_in_any_encoding(tmp_path, encoding):
    import pyarrow.dataset as ds

    table = pa.table({"size": [1.5, 2, 3, 4], "kind": ["b", None, "a", "b"]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=3, **encoding)
    np.testing.assert_array_equal(matrix(ds.dataset(tmp_path), categorical="kind"), matrix(table, categorical="kind"))
