from dataclasses import fields, replace

import duckdb
import numpy as np
import pytest

import bigclust as bc
from bigclust.centroids.geometry import Cosine
from bigclust.centroids.model import KMeansModel
from tests.support import blobs, frame, read_labels, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(200, 3, 3)[0])


def labels_by(query, table=TABLE):
    with duckdb.connect() as connection:
        connection.register("rows", table)
        return connection.sql(query).df()


def test_the_command_and_a_pipeline_write_the_same_query(cli, tmp_path):
    lake, out = write_lake(tmp_path / "lake", TABLE, [200]), tmp_path / "out"
    assert cli("fit", lake, "-k3", "--set", "output.sql={table: rows}", "--no-report", "--out", out)[0] == 0
    code, query = cli("export", out, "--to", "sql", "--dialect", "duckdb", "--table", "rows")
    assert code == 0 and query == (out / "model/query.sql").read_text()
    found = labels_by(query, TABLE.assign(cluster=99))
    assert list(found) == [*TABLE, "cluster"] and (found.cluster == read_labels(out).cluster).all()
    query = cli("export", out, "--table", "rows", "--label-column", "segment")[1]
    assert list(labels_by(query, TABLE.assign(cluster=99))) == [*TABLE, "cluster", "segment"]


def test_a_stream_gets_its_query_without_waiting_for_new_rows(cli, tmp_path):
    lake, out = write_lake(tmp_path / "lake", TABLE, [200]), tmp_path / "out"
    command = "fit", lake, "-k3", "--method=streaming", "--no-report", "--out", out
    assert cli(*command)[0] == 0
    for table in "rows", "others":
        assert cli(*command, "--set", f"output.sql.table={table}")[0] == 0
        assert (out / "model/query.sql").read_text() == bc.load(out).to_sql(table)


@pytest.mark.parametrize("method", ["dbscan", "gaussian"])
def test_a_method_that_cannot_be_exported_is_refused_before_the_input_is_opened(cli, tmp_path, method):
    code, printed = cli(
        "fit", tmp_path / "absent", "--method", method, "--set=output.sql.table=t", "--out", tmp_path / "o"
    )
    assert code == 2 and "cannot be exported" in printed


def test_a_model_of_an_array_is_given_its_columns(cli, tmp_path):
    (model := bc.KMeans(3).fit(TABLE.to_numpy())).save(tmp_path)
    assert cli("export", tmp_path, "--table", "rows")[0] == 2
    assert (labels_by(cli("export", tmp_path, "--table=rows", "--columns=x0,x1,x2")[1]).cluster == model.labels_).all()


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (bc.DBSCAN(3), "dbscan"),
        (bc.GaussianMixture(2), "covariances are full"),
        (bc.MixtureModel(2, uncertain=["x0"]), "intervals"),
        (bc.KernelKMeans(2, n_components=10), "kernel"),
        (bc.AgglomerativeClustering(2, linkage="average", metric="manhattan"), "Euclidean"),
    ],
)
def test_other_models_are_refused_with_the_reason(estimator, reason):
    with pytest.raises(bc.InputError, match=f"cannot be exported, because .*{reason}"):
        estimator.fit(TABLE).to_sql("rows")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "a..b"}, "table must be"),
        ({"table": "t", "dialect": "postgress"}, "postgres"),
        ({"table": "t", "columns": "x0"}, "no effect"),
        ({"table": "t", "dialect": "postgres"}, "63 bytes"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.KMeans(2).fit(TABLE.add_prefix("long" * 16)).to_sql(**settings)


def test_a_model_is_refused_where_it_is_too_large_for_the_dialect():
    with pytest.raises(bc.InputError, match="terms"):
        bc.KMeans(11).fit(np.eye(11, 1000)).to_sql("t", "bigquery", columns="vector")


def test_whatever_the_exporter_does_not_know_is_refused():
    with pytest.raises(bc.InputError, match="it uses curves"):
        bc.KMeans(2).fit(bc.read(blobs(50, 20, 2)[0], prepare={"curves": "bspline"})).to_sql("rows", columns="curve")
    model = bc.KMeans(2).fit(TABLE)
    known = model._fitted.model
    subclassed = type("Other", (KMeansModel,), {})(
        **{field.name: getattr(known, field.name) for field in fields(known)}
    )
    for unknown in subclassed, replace(known, geometry=type("Other", (Cosine,), {})()):
        model._fitted = replace(model._fitted, model=unknown)
        with pytest.raises(bc.InputError, match="cannot be exported"):
            model.to_sql("rows")
