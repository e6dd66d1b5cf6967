"""Labels with kept columns, and labels as a Delta table."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import bigclust as bc
from bigclust.store.publisher import Publisher
from tests.support import blobs, frame, read_labels

pytestmark = pytest.mark.usefixtures("no_verdicts")

deltalake = pytest.importorskip("deltalake")

TABLE = frame(blobs(600, 2, 3)[0]).assign(
    key=np.arange(600, dtype=np.uint32),
    Distance=np.arange(600) * 0.5,
    cluster=["a", "b", None] * 200,
    when=pd.date_range("2026-01-01", periods=600, freq="h"),
)
NESTED = pd.ArrowDtype(pa.struct({"at": pa.timestamp("ns")}))
FIT = {"columns": ["x0", "x1", "cluster"], "id": "key"}


def job(tmp_path, name, model, given=FIT, **output):
    settings = {
        "input": {"path": tmp_path / "lake", **given},
        "model": model,
        "overwrite": output.pop("overwrite", False),
    }
    return bc.run(settings | {"output": {"path": tmp_path / name, "report": False, **output}})


def put(tmp_path, day, rows, ending="parquet"):
    (folder := tmp_path / f"lake/day={day}").mkdir(parents=True, exist_ok=True)
    getattr(rows, f"to_{ending}")(folder / f"part.{ending}", index=False)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("method", ["kmeans", "dbscan"])
def test_kept_columns_are_the_input_s(tmp_path, ending, method):
    put(tmp_path, 1, TABLE[:300], ending), put(tmp_path, 2, TABLE[300:], ending)
    job(tmp_path, "plain", {"method": method})
    job(tmp_path, "fit", {"method": method}, keep_columns="all")
    job(tmp_path, "again", {"path": tmp_path / "fit"}, {}, keep_columns="all")
    for name in "fit", "again":
        found = read_labels(tmp_path / name).sort_values("key", ignore_index=True)
        assert_frame_equal(found[list(TABLE)], TABLE, check_dtype=False)
        assert found.cluster_cluster.tolist() == read_labels(tmp_path / "plain").sort_values("key").cluster.tolist()
        assert (found.day.tolist(), "cluster_distance" in found) == ([1] * 300 + [2] * 300, True)
    with pytest.raises(bc.InputError, match="keep_columns"):
        job(tmp_path, "again", {"path": tmp_path / "fit"}, {}, keep_columns="x0")
    with pytest.raises(bc.InputError, match="no column 'absent'"):
        job(tmp_path, "other", {}, keep_columns="absent")


def test_a_second_night_adds_the_types_that_delta_lacks(tmp_path):
    when = TABLE.when.dt.as_unit("ns") + pd.Timedelta(1500, "ns")
    table = TABLE.assign(when=when, clock=when.dt.time, nested=pd.Series([{"at": 1500}] * 600, dtype=NESTED))
    put(tmp_path, 1, table[:300])
    job(tmp_path, "fit", {"n_clusters": 3})
    for day, rows in (1, table[:300]), (2, table[300:].drop(columns="Distance")):
        put(tmp_path, day, rows)
        job(tmp_path, "out", {"path": tmp_path / "fit"}, {"text_ids": True}, format="delta", keep_columns="all")
    found = deltalake.DeltaTable(tmp_path / "out/labels").to_pandas().sort_values("when", ignore_index=True)
    assert (found.when == when.dt.floor("us")).all() and found.clock[599] == "23:00:00.000001"
    assert found.nested[599] == {"at": pd.Timestamp(1000)}
    np.testing.assert_array_equal(found.Distance, table.Distance.where(table.index < 300))


@pytest.mark.parametrize(("ending", "advice"), [("parquet", "add --overwrite"), ("csv", "afresh")])
def test_a_value_that_a_kept_column_cannot_hold_is_refused(tmp_path, ending, advice):
    put(tmp_path, 1, TABLE.assign(n=1), ending)
    job(tmp_path, "fit", {"n_clusters": 3}, keep_columns="n")
    put(tmp_path, 2, TABLE.assign(n=1.5), ending)
    with pytest.raises(bc.InputError, match=rf"'n' of day=2.* is 1\.5.*{advice}"):
        job(tmp_path, "fit", {"path": tmp_path / "fit"}, {}, keep_columns="n")


def test_each_run_is_one_commit_even_if_it_is_killed(tmp_path, monkeypatch):
    def nightly(**more):
        job(tmp_path, "out", {"path": tmp_path / "fit"}, {}, **{"format": "delta", "keep_columns": "when", **more})
        return state()

    def state(version=None):
        table = deltalake.DeltaTable(tmp_path / "out/labels", version=version)
        rows = table.to_pandas().sort_values("key")
        assert rows.cluster.tolist() == bc.load(tmp_path / "fit").predict(TABLE.iloc[rows.key]).tolist()
        return table.version(), rows.groupby("day").size().to_dict()

    put(tmp_path, 1, TABLE[:200])
    job(tmp_path, "fit", {"n_clusters": 3})
    assert nightly() == nightly() == (0, {1: 200})
    put(tmp_path, 1, TABLE[:100]), put(tmp_path, 2, TABLE[200:400])
    proper, seen = Publisher._bring, []

    def bring_one_and_die(*arguments):
        proper(*arguments)
        seen.append(state())
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "_bring", bring_one_and_die)
        while not (tmp_path / "out/run.json").exists() or not seen:
            with pytest.raises(SystemExit):
                nightly()
    assert len(seen) > 3
    assert nightly() == (new := (1, {1: 100, 2: 200}))
    assert seen == [(0, {1: 200})] * (len(seen) - 2) + [new] * 2
    assert state(0) == (0, {1: 200})

    shutil.rmtree(tmp_path / "lake/day=1")
    assert nightly() == (2, {2: 200})
    put(tmp_path, 3, TABLE[400:500])
    nightly()
    (table := deltalake.DeltaTable(tmp_path / "out/labels")).optimize.compact()
    put(tmp_path, 4, TABLE[500:])
    assert nightly() == (5, {2: 200, 3: 100, 4: 100})
    assert nightly(keep_columns="x0", overwrite=True)[0] == 6
    rows = deltalake.DeltaTable(tmp_path / "out/labels").to_pyarrow_table()
    assert (rows["x0"].to_numpy().sum(), "when" in rows.column_names) == (
        pytest.approx(TABLE.x0[200:].sum()),
        False,
    )
    assert deltalake.DeltaTable(tmp_path / "out/labels").metadata().id == table.metadata().id
    with pytest.raises(bc.InputError, match="are a Delta table"):
        nightly(format="parquet", overwrite=True)


def test_a_delta_table_on_s3(tmp_path, s3):
    put(tmp_path, 1, TABLE)
    output = {"path": "s3://lake/delta-labels", "storage_options": s3.options, "format": "delta"}
    for k in 2, 3:
        job(tmp_path, "", {"n_clusters": k}, **output, overwrite=True)
    labels = bc.read("s3://lake/delta-labels/labels", columns="cluster", storage_options=s3.options)
    assert np.unique(bc.Prepare(scale="none").fit_transform(labels).compute()).tolist() == [0, 1, 2]
