import base64
import datetime
import decimal
import json
import string
import struct
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigclust as bc
from bigclust.io import files, retries
from tests.support import blobs, frame, matrix, peak_memory, read_labels, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

X = blobs(120, 3, 3)[0]


def test_files_come_in_natural_order_and_hidden_ones_not_at_all(tmp_path):
    write_lake(tmp_path, frame(X), [10] * 12)
    for junk in "_SUCCESS", ".part-1.parquet.crc", "_temporary/part-0.parquet", "README.md":
        (tmp_path / junk).parent.mkdir(exist_ok=True)
        (tmp_path / junk).write_text("junk")
    pd.DataFrame().to_parquet(tmp_path / "empty.parquet")
    assert_array_equal(matrix(tmp_path), X)
    assert_array_equal(matrix(tmp_path / "part-1*.parquet"), np.concatenate([X[10:20], X[100:]]))


def test_schemas_may_differ_in_order_width_and_nullability(tmp_path):
    strict = pa.schema([pa.field("a", pa.int8(), nullable=False), ("b", pa.float32())])
    pq.write_table(pa.table({"a": [1, 2], "b": [0.5, 1.5]}, strict), tmp_path / "0.parquet")
    pq.write_table(pa.table({"b": [2.25, None], "a": [2**40, None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": pa.nulls(1), "b": [7]}), tmp_path / "2.parquet")
    assert_array_equal(matrix(tmp_path), [[1, 0.5], [2, 1.5], [2**40, 2.25], [np.nan, np.nan], [np.nan, 7]])


@pytest.mark.parametrize(
    ("other", "message"),
    [({"a": ["x"], "b": [1.0]}, "but string in .*1.parquet"), ({"b": [1.0]}, "not in .*1.parquet")],
)
def test_clashing_schemas_name_the_file(tmp_path, other, message):
    pq.write_table(pa.table({"a": [1.0], "b": [2.0]}), tmp_path / "0.parquet")
    pq.write_table(pa.table(other), tmp_path / "1.parquet")
    with pytest.raises(bc.InputError, match=message):
        matrix(tmp_path)
    assert_array_equal(matrix(tmp_path, exclude="a"), [[2], [1]])


def test_every_numeric_type(tmp_path):
    table = {
        "decimal": [decimal.Decimal("1.25"), decimal.Decimal("-3")],
        "half": np.array([0.5, 2], np.float16),
        "truth": [True, None],
        "time": [datetime.datetime(1970, 1, 1, 0, 1), datetime.datetime(1970, 1, 1, 0, 0, 0, 500_000)],
        "date": [datetime.date(1970, 1, 2), None],
        "unsigned": np.array([2**63, 1], np.uint64),
        "list": [[1.0, None], None],
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    nan = np.nan
    expected = [[1.25, 0.5, 1, 60, 86400, 2**63, 1, nan, 1, 2], [-3, 2, nan, 0.5, nan, 1, nan, nan, 3, 4]]
    assert_allclose(matrix(tmp_path, list(table)), expected)


@pytest.mark.parametrize("n_rows", [30_000, 170_000])
def test_a_wide_table_is_read_in_stripes(tmp_path, n_rows):
    x = np.random.default_rng(0).random((n_rows, 101), np.float32)
    frame(x).assign(kind=np.resize(["a", "b"], n_rows)).to_parquet(tmp_path / "a.parquet", use_dictionary=["kind"])
    found = matrix(tmp_path)
    assert (found[:, :101] == x).all()
    assert_array_equal(found[:, 101], np.arange(n_rows) % 2 == 0)


def test_ragged_lists_are_located(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2], [3, 4], [5]]}), tmp_path / "a.parquet")
    with pytest.raises(bc.InputError, match=r"'v' must all have 2 values, but a\.parquet, row 2 has 1"):
        matrix(tmp_path)


@pytest.mark.parametrize(
    "filters",
    [
        [("month", "<=", 2), ("x0", ">", 0)],
        [[("kind", "==", "b")], [("month", "in", [3, 10])]],
        [("when", ">=", "2020-03-01"), ("kind", "not in", ["a"])],
        [("x1", "!=", 5.0)],
    ],
    ids=["and", "or", "time", "NaN"],
)
def test_filtered_labels_point_to_the_rows_that_pandas_keeps(cli, tmp_path, filters):
    table = frame(X).assign(month=np.repeat([1, 2, 3, 10], 30), kind=list("abc") * 40, key=np.arange(120))
    table = table.assign(when=pd.date_range("2020-01-01", periods=120, tz="UTC"), x1=[5.0, np.nan] * 60)
    for month, rows in table.groupby("month"):
        (folder := tmp_path / f"lake/month={month}").mkdir(parents=True)
        columns = {name: pa.array(rows[name], from_pandas=False) for name in rows if name != "month"}
        pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=7)
    flags = "--columns", "x0,x2", "--id", "key", "--set", f"input.filters={filters}".replace("(", "[").replace(")", "]")
    assert cli("fit", tmp_path / "lake", "-k", 2, *flags, "--no-report", "--out", tmp_path / "out")[0] == 0
    labels = read_labels(tmp_path / "out").sort_values("key")
    alternatives = filters if isinstance(filters[0], list) else [filters]
    query = " or ".join(" and ".join(f"{c} {op} {v!r}" for c, op, v in terms) for terms in alternatives)
    expected = table.assign(when=table.when.dt.tz_localize(None)).query(query)
    assert list(labels.key) == list(expected.key)
    assert list(labels.row) == list(expected.key % 30)
    assert list(labels.file) == [f"month={month}/a.parquet" for month in expected.month]
    assert list(labels.month) == list(expected.month)


def test_filters_keep_unwanted_row_groups_from_being_read(tmp_path):
    frame(X).assign(n=np.arange(120)).to_parquet(tmp_path / "a.parquet", row_group_size=10)
    source = bc.read(tmp_path, filters=[("n", ">=", 95)]).source
    pieces = source.pieces(1000, lambda _, span: source.filter.could_match(span))
    assert [(piece.first_row, piece.n_rows) for piece in pieces] == [(90, 30)]
    with pytest.raises(bc.InputError, match=r"passes the filter \[\('n', '>', 500\)\]"):
        bc.KMeans(2).fit(bc.read(tmp_path, filters=[("n", ">", 500)]))


def test_lazy_labels_notice_a_changed_file(tmp_path):
    model = bc.KMeans(3).fit(write_lake(tmp_path, frame(X), [60, 60]))
    frame(X[:61]).to_parquet(tmp_path / "part-1.parquet")
    with pytest.raises(bc.InputError, match=r"part-1\.parquet has changed"):
        model.labels_.compute()


def test_a_passing_fault_is_retried_without_repeating_rows(tmp_path, monkeypatch):
    x = blobs(70_000, 3, 3)[0]
    write_lake(tmp_path, frame(x), [len(x)])
    dataset, opened = bc.read(tmp_path, "x0"), []

    class Flaky(files.File):
        def open(self):
            stream = open(self.location.path, "rb")  # noqa: SIM115
            opened.append(stream)
            return Faltering(stream) if len(opened) < 3 else stream

    class Faltering:
        def __init__(self, stream):
            self._stream, self._reads = stream, 0

        def __getattr__(self, name):
            return getattr(self._stream, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._stream.close()

        def read(self, *size):
            self._reads += 1
            if self._reads > 4:
                raise ConnectionResetError
            return self._stream.read(*size)

    dataset.source.files = [Flaky(*file) for file in dataset.source.files]
    monkeypatch.setattr(retries, "_RETRY_DELAYS", (0, 0, 0))
    assert bc.KMeans(1).fit(dataset).inertia_ == pytest.approx(x[:, 0].var() * len(x))
    assert len(opened) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_row_group_larger_than_the_budget(tmp_path):
    column = pa.array(np.resize(np.arange(7.0), 2_000_000))
    pq.write_table(pa.table({f"x{n}": column for n in range(40)}), tmp_path / "a.parquet", row_group_size=len(column))
    flags = "-k", 2, "--scale", "none", "--memory", "500MB", "--no-report"
    bc.KMeans(2).fit(X)  # Compiling takes memory of its own, once.
    assert peak_memory("fit", tmp_path / "a.parquet", *flags, "--out", tmp_path / "out") < 500e6 < 40 * column.nbytes


def test_delta_tables_are_read_through_their_log(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = frame(X).assign(place=["a b", "c"] * 60)
    deltalake.write_deltalake(tmp_path, table, partition_by=["place"])
    deltalake.DeltaTable(tmp_path).delete("x0 < 0")
    deltalake.write_deltalake(tmp_path, table[:2].assign(extra=[1.0, 2]), mode="append", schema_mode="merge")
    expected = pd.concat([table[table.x0 >= 0], table[:2].assign(extra=[1.0, 2])])
    for path, filters, rows in [
        (tmp_path, None, expected),
        (tmp_path, [("place", "==", "a b")], expected[expected.place == "a b"]),
        (tmp_path / "place=c", None, expected[expected.place == "c"]),
    ]:
        found = matrix(path, ["x0", "extra"], filters=filters)
        assert_array_equal(np.sort(found, axis=0), np.sort(rows[["x0", "extra"]], axis=0))


def delete_by_vector(table, version, add, rows):
    """Commits an inline deletion vector, as Delta's protocol spells it: a 64-bit roaring bitmap in Z85."""
    bitmap = struct.pack(f"<iqiiihhi{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    letters = (string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~").encode()
    z85 = (string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#").encode()
    text = base64.b85encode(bitmap, pad=True).translate(bytes.maketrans(letters, z85)).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(rows)}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {**add, "deletionTimestamp": 1}},
        {"add": {**add, "deletionVector": vector}},
    ]
    (table / f"_delta_log/{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))
    return actions[-1]["add"]


def test_rows_in_a_deletion_vector_are_left_out(tmp_path, cli):
    deltalake, table = pytest.importorskip("deltalake"), tmp_path / "a table"
    properties = deltalake.WriterProperties(max_row_group_size=50)
    deltalake.write_deltalake(table, frame(X).assign(place="a b"), partition_by="place", writer_properties=properties)
    log = map(json.loads, (table / f"_delta_log/{0:020d}.json").read_text().splitlines())
    [add] = [action["add"] for action in log if "add" in action]
    assert cli("fit", table, "-k", 2, "--no-report", "--out", tmp_path / "fit")[0] == 0
    for version, deleted in enumerate([[0, 49, 50, 77], [0, 1, 49, 50, 77, 119]], start=1):
        add = delete_by_vector(table, version, add, deleted)
        assert_array_equal(matrix(table), np.delete(X, deleted, axis=0))
        assert cli("predict", tmp_path / "fit", table, "--no-report", "--out", tmp_path / "labels")[0] == 0
        assert_array_equal(read_labels(tmp_path / "labels").row, np.delete(np.arange(len(X)), deleted))


def test_the_format_test_files_read_as_pyarrow_reads_them(shared):
    n_compared = 0
    for path in sorted((shared / "formats/parquet").iterdir()):
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                found = matrix(path, [name])
            except bc.InputError as error:
                assert any(why in str(error) for why in ("cannot be clustered", "No row", "no rows", "must all have"))
                continue
            if pa.types.is_timestamp(column.type):
                assert_allclose(found[:, 0], column.cast("int64").to_numpy() / 1e6)
            elif pa.types.is_string(column.type) or pa.types.is_list(column.type):
                assert len(found) == len(column)
            else:
                assert_allclose(found[:, 0], column.cast("float64", safe=False).to_numpy(), rtol=1e-7)
            n_compared += 1
    assert n_compared > 80
