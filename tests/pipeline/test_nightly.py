import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigclust as bc
from tests.conftest import ROOT
from tests.support import blobs, contents, frame, read_labels, read_record, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(3000, 3, 4)[0])


@pytest.fixture
def months(cli, tmp_path):
    """A lake of June and July, a model of June, and a way to label into tmp_path/labelled."""
    for month in 6, 7:
        write_lake(tmp_path / f"months/month={month}", TABLE[(month - 6) * 1000 :], [600, 400])
    cli("fit", tmp_path / "months/month=6", "-k", 4, "--no-report", "--out", tmp_path / "june")

    def predict(under="", *more, model="june"):
        path = tmp_path / "months" / under
        return cli("predict", tmp_path / model, path, "--no-report", "--out", tmp_path / "labelled", *more)

    return predict


def rows_by_file(result):
    return read_labels(result).groupby("file").size().to_dict()


def test_only_new_and_changed_files_are_labelled(months, tmp_path):
    out, lake = tmp_path / "labelled", tmp_path / "months"
    assert months("month=6")[0] == 0
    june = {path: path.stat().st_mtime_ns for path in (out / "labels/month=6").iterdir()}
    assert months("month=7")[0] == 0
    assert (read_record(out)["n_rows"], read_record(out)["n_new_rows"]) == (2000, 1000)
    assert "already holds" in months()[1]

    TABLE[:50].to_parquet(lake / "month=7/part-0.parquet")
    (lake / "month=7/part-1.parquet").unlink()
    (lake / "month=6/part-1.parquet").unlink()
    assert months("month=7")[0] == 0
    assert rows_by_file(out) == {
        "month=6/part-0.parquet": 600,
        "month=6/part-1.parquet": 400,
        "month=7/part-0.parquet": 50,
    }
    assert june == {path: path.stat().st_mtime_ns for path in (out / "labels/month=6").iterdir()}
    assert months()[0] == 0
    assert rows_by_file(out) == {"month=6/part-0.parquet": 600, "month=7/part-0.parquet": 50}
    assert read_record(out)["n_rows"] == 650


def test_an_empty_listing_or_other_settings_remove_nothing(months, cli, tmp_path):
    months()
    before = contents(tmp_path / "labelled")
    assert "(filters)" in months("", "--set", "input.filters=[[x0, '>', 0]]")[1]
    cli("fit", tmp_path / "months", "-k", 3, "--no-report", "--out", tmp_path / "other")
    assert "(model)" in months(model="other")[1]
    shutil.copytree(tmp_path / "months", tmp_path / "elsewhere")
    assert "(lake_root)" in months(tmp_path / "elsewhere")[1]
    (tmp_path / "months/month=7/part-0.parquet").write_bytes(b"")
    assert "is now empty" in months()[1]
    for path in (tmp_path / "months").rglob("*.parquet"):
        path.unlink()
    assert months()[0] == 2
    assert contents(tmp_path / "labelled") == before


def test_labelling_into_the_models_own_folder_keeps_the_model(cli, lake, fit, tmp_path):
    fit()
    shutil.copy(lake / "part-0.parquet", lake / "part-9.parquet")
    (tmp_path / "current").symlink_to(tmp_path / "out")
    assert cli("predict", tmp_path / "current", lake, "--no-report", "--out", tmp_path / "out")[0] == 0
    assert (read_record(tmp_path / "out")["n_new_rows"], len(read_labels(tmp_path / "out"))) == (300, 1200)
    assert bc.load(tmp_path / "out").n_clusters == 4


def test_drift_exits_3_on_a_rerun_too(months, cli, tmp_path):
    variables = "--var", f"data={tmp_path}/months", "--var", f"model={tmp_path}/june"
    command = "run", ROOT / "pipelines/nightly.yaml", *variables, "--out", tmp_path / "labelled", "--no-report"
    assert cli(*command)[0] == 0
    write_lake(tmp_path / "months/month=8", TABLE.assign(x1=np.nan), [500])
    for _ in range(2):
        code, printed = cli(*command)
        assert (code, "'x1': missing values went from 0.0% to 100.0%" in printed) == (3, True)
    assert "'x1'" not in cli(*command, "--set", "drift.ignore=[x1]")[1]
    assert len(read_labels(tmp_path / "labelled")) == 2500
    assert (months("month=7", "--max-drift", 0.25)[0], months()[0]) == (0, 0)


def test_a_model_saved_from_python_notices_drift_too(cli, tmp_path):
    bc.KMeans(4).fit(TABLE).save(tmp_path / "model")
    TABLE.assign(x2=TABLE.x2 * 3).to_parquet(tmp_path / "new.parquet")
    flags = "--max-drift", 0.25, "--no-report", "--out", tmp_path / "out"
    assert cli("predict", tmp_path / "model", tmp_path / "new.parquet", *flags)[0] == 3


def test_a_warm_start_keeps_ids_and_never_reuses_one(cli, tmp_path):
    generator, places = np.random.default_rng(0), np.array([[0, 0], [30, 0], [0, 30], [30, 30], [90, 90]])

    def refit(name, present, *more):
        which = np.repeat(present, 200)
        frame(places[which] + generator.normal(size=(len(which), 2))).to_parquet(tmp_path / f"{name}.parquet")
        code, printed = cli("fit", tmp_path / f"{name}.parquet", *more, "--out", tmp_path / name)
        assert code == 0, printed
        return dict(zip(which, read_labels(tmp_path / name).cluster, strict=True)), read_record(tmp_path / name)

    first, _ = refit("a", [0, 1, 2, 3], "-k", 4, "--no-report")
    places[0] += 2
    second, record = refit("b", [0, 2, 3], "--warm-start", tmp_path / "a", "-k", 3)
    assert second == {place: first[place] for place in (0, 2, 3)}
    assert (record["n_clusters"], record["warm_start"]["retired"]) == (3, [first[1]])
    assert str(first[0]) in record["warm_start"]["moved"]
    third, record = refit("c", [0, 2, 3, 4], "--warm-start", tmp_path / "b", "-k", 4, "--no-report")
    assert (third, record["warm_start"]["new"]) == ({**second, 4: 4}, [4])
    model, original = bc.load(tmp_path / "c"), bc.load(tmp_path / "a")
    assert_allclose(model.cluster_centers_[first[2]], original.cluster_centers_[first[2]], atol=0.03)
    assert list(model.transform(frame(places[[0, 4]])).argmin(axis=1)) == [first[0], 4]


def test_a_warm_start_keeps_the_ids_and_weights(cli, tmp_path):
    TABLE.assign(key=range(3000), w=2.0).to_parquet(data := tmp_path / "a.parquet")
    cli("fit", data, "--id", "key", "--weight", "w", "-k", 4, "--no-report", "--out", tmp_path / "a")
    cli("fit", data, "--warm-start", tmp_path / "a", "--no-report", "--out", tmp_path / "b")
    assert "key" in read_labels(tmp_path / "b")
    assert read_record(tmp_path / "b")["inertia"] == pytest.approx(read_record(tmp_path / "a")["inertia"])


def test_a_method_without_centres_refuses_a_warm_start(fit, tmp_path):
    fit("--method", "spectral")
    assert "no centres" in fit("--warm-start", tmp_path / "out", "--overwrite")[1]


def test_flights(cli, shared, tmp_path):
    flights = pd.read_parquet(shared / "real/nycflights13_flights.parquet").drop(columns=["day", "time_hour", "dest"])
    training, july = (rows.drop(columns="month") for rows in (flights[flights.month <= 6], flights[flights.month == 7]))
    training.to_parquet(tmp_path / "training.parquet")
    cli("fit", tmp_path / "training.parquet", "-k", 8, "--no-report", "--out", tmp_path / "model")

    def drift(name, rows):
        rows.to_parquet(tmp_path / f"{name}.parquet")
        cli("predict", tmp_path / "model", tmp_path / f"{name}.parquet", "--no-report", "--out", tmp_path / name)
        return " ".join(read_record(tmp_path / name)["drift"]["findings"])

    half = training.sample(frac=0.5, random_state=0)
    assert drift("half", half) == drift("few", half[:60]) == ""
    assert "'distance': the mean" in drift("km", half.assign(distance=half.distance * 1.609))
    assert "'air_time': missing values" in drift("null", half.assign(air_time=None))
    assert "'dep_delay': the mean" in drift("july", july)
    cli("fit", tmp_path / "july.parquet", "--warm-start", tmp_path / "model", "--no-report", "--out", tmp_path / "warm")
    assert (read_labels(tmp_path / "warm").cluster == read_labels(tmp_path / "july").cluster).mean() > 0.9
