"""Tables with a log give their live rows, or are refused by name."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import bigclust as bc
from tests.support import blobs, frame, matrix, read_labels, read_record, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

X = blobs(120, 3, 3)[0]
ROWS = pa.Table.from_pandas(frame(X).assign(month=np.repeat([1, 2], 60)), preserve_index=False)


def assert_same_rows(found, expected):
    assert_array_equal(np.sort(found, axis=0), np.sort(expected, axis=0))


@pytest.fixture
def catalog(tmp_path):
    """The properties of a catalog that has the table db.t: ROWS, by month, written twice."""
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": (tmp_path / "warehouse").as_uri()}
    (made := sql.SqlCatalog("lake", **properties)).create_namespace("db")
    table = made.create_table("db.t", ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("month")
    table.append(ROWS[:70])
    table.overwrite(ROWS)
    return {"name": "lake", **properties}


@pytest.fixture
def iceberg(catalog):
    return pytest.importorskip("pyiceberg.catalog").load_catalog(**catalog).load_table("db.t")


def test_iceberg_by_folder_metadata_file_catalog_or_object(iceberg, catalog, tmp_path):
    folder = tmp_path / "warehouse/db/t"
    for given in folder, folder / "data", iceberg.metadata_location, iceberg:
        assert_same_rows(matrix(given), X)
    assert_same_rows(matrix("db.t", catalog=catalog), X)
    assert_same_rows(matrix(folder / "data/month=2"), X[60:])
    assert_same_rows(matrix(folder, version=iceberg.snapshots()[0].snapshot_id), X[:70])
    assert_same_rows(matrix(shutil.move(folder, tmp_path / "moved"), filters=[("month", "==", 1)]), X[:60])


def test_iceberg_columns_are_found_by_id(iceberg):
    from pyiceberg.types import DoubleType

    with iceberg.update_schema() as update:
        update.delete_column("x0").rename_column("x1", "first")
    with iceberg.update_schema() as update:
        update.add_column("x0", DoubleType())
    found = matrix(iceberg, ["first", "x0"])
    assert_same_rows(found[:, 0], X[:, 1])
    assert np.isnan(found[:, 1]).all()


def test_iceberg_position_deletes(iceberg, tmp_path, monkeypatch):
    """pyiceberg cannot write them, so one is attached to the plan that it makes."""
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.table import DataScan

    tasks = sorted(iceberg.scan().plan_files(), key=lambda task: task.file.file_path)
    path = f"{iceberg.location()}/data/deletes.parquet"
    pq.write_table(pa.table({"file_path": [tasks[0].file.file_path] * 2 + ["other"], "pos": [0, 7, 9]}), path)
    kind = {"content": DataFileContent.POSITION_DELETES, "file_format": FileFormat.PARQUET}
    tasks[0].delete_files = {DataFile.from_args(file_path=path, **kind)}
    monkeypatch.setattr(DataScan, "plan_files", lambda _: tasks)
    assert_same_rows(matrix(iceberg), np.delete(X, [0, 7], axis=0))


def test_rival_metadata_files_are_not_guessed_between(iceberg, tmp_path):
    latest = max((tmp_path / "warehouse/db/t/metadata").glob("0*.json"))
    shutil.copy(latest, latest.with_name(latest.name[:6] + "rival.metadata.json"))
    with pytest.raises(bc.InputError, match="Name the current metadata file"):
        bc.read(tmp_path / "warehouse/db/t")


def test_nightly_labels_follow_an_iceberg_table(iceberg, catalog, cli, tmp_path):
    cli("fit", iceberg.location(), "-k", 3, "--no-report", "--out", tmp_path / "model")
    assert "month" in read_record(tmp_path / "model")["left_out"]
    predict = "predict", tmp_path / "model", "--no-report", "--out", tmp_path / "out"
    assert cli(*predict, iceberg.metadata_location)[0] == 0
    iceberg.delete("month = 1")
    iceberg.append(ROWS[:5])
    assert cli(*predict, "db.t", "--set", f"input.catalog={catalog}")[0] == 0
    record = read_record(tmp_path / "out")
    assert (record["n_new_rows"], len(read_labels(tmp_path / "out"))) == (5, 65)
    assert (record["input"]["format"], record["input"]["version"]) == (
        "Iceberg",
        iceberg.current_snapshot().snapshot_id,
    )
    assert "sqlite" not in (tmp_path / "out/run.json").read_text()


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_with_column_mapping(tmp_path, cli, mode):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(
        tmp_path / "t", ROWS, partition_by="month", configuration={"delta.columnMapping.mode": mode}
    )
    assert_same_rows(
        matrix(tmp_path / "t", ["x2", "x0"], filters=[("month", "==", 2), ("x1", "<", 99)]), X[60:, [2, 0]]
    )
    assert cli("convert", tmp_path / "t", tmp_path / "copy.parquet")[0] == 0
    assert sorted(pq.read_table(tmp_path / "copy.parquet")["month"].to_pylist()) == ROWS["month"].to_pylist()


def test_the_delta_version_is_chosen_and_recorded(tmp_path, cli):
    deltalake = pytest.importorskip("deltalake")
    for rows in ROWS[:70], ROWS:
        deltalake.write_deltalake(tmp_path / "t", rows, mode="overwrite")
    assert_same_rows(matrix(deltalake.DeltaTable(tmp_path / "t", version=0), exclude="month"), X[:70])
    for flags, version, n_rows in ((), 1, 120), (("--set", "input.version=0"), 0, 70):
        assert (
            cli("fit", tmp_path / "t", "-k", 2, *flags, "--overwrite", "--no-report", "--out", tmp_path / "out")[0] == 0
        )
        assert (read_record(tmp_path / "out")["input"]["version"], read_record(tmp_path / "out")["n_rows"]) == (
            version,
            n_rows,
        )
    with pytest.raises(bc.InputError, match="missing or unavailable"):
        bc.read(tmp_path / "t", version=9)
    with pytest.raises(bc.InputError, match="no version"):
        bc.read(write_lake(tmp_path / "plain", frame(X), [9]), version=0)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark Structured Streaming"),
        ("snapshot/LATEST", "Paimon"),
    ],
)
def test_dead_rows_cannot_be_reached_from_above_or_by_a_pattern(tmp_path, marker, name):
    write_lake(tmp_path / "lake/sales/2020/01", frame(X), [9])
    (tmp_path / "lake/sales" / marker).parent.mkdir()
    (tmp_path / "lake/sales" / marker).write_text("{}")
    (tmp_path / "link").symlink_to(tmp_path / "lake/sales/2020")
    paths = ["lake", "lake/*", "lake/**/*.parquet", "lake/*/2020/01/*", "lake/sales/2020/*/part-0.parquet", "link/*"]
    within = ["lake/sales", "lake/sales/2020", "lake/sales/2020/01/part-0.parquet", "link"]
    for path in paths + ([] if name in ("Delta", "Iceberg") else within):
        with pytest.raises(bc.InputError, match=f"lake/sales is a table in the {name} format"):
            bc.read(tmp_path / path)
    write_lake(tmp_path / "lake/plain", frame(X), [9])
    assert len(matrix(tmp_path / "lake/p*")) == 9
