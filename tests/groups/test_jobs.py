import numpy as np
import pandas as pd
import pytest

import bigclust as bc
from bigclust.io.pieces import ReadPlan
from tests.groups.test_estimator import shops
from tests.support import read_labels, read_record, write_lake


def test_a_fit_reads_once_and_writes_one_folder(cli, tmp_path, monkeypatch):
    table = shops([200, 150, 2])
    table["shop"] = table["shop"].map({0: "<b>", 1: "=1+1", 2: "tiny"}).mask(table.index < 3)
    lake, out, loads, load = write_lake(tmp_path / "lake", table, [100, 252]), tmp_path / "out", [], ReadPlan.load
    monkeypatch.setattr(ReadPlan, "load", lambda *args: loads.append(1) or load(*args))
    code, printed = cli("fit", lake, "--by", "shop", "-k3", "--out", out)
    assert (code, len(loads)) == (0, 1), printed

    labels, groups = read_labels(out), read_record(out)["groups"]
    assert list(labels) == ["file", "row", "shop", "cluster", "distance"]
    pd.testing.assert_series_equal(labels["shop"], table["shop"])
    np.testing.assert_array_equal(labels["cluster"], bc.load(out).predict(table))
    counts = {"n_groups": 3, "n_too_small": 1, "n_rows_without_key": 3, "n_rows_in_unfitted_groups": 2}
    assert counts.items() <= groups.items()
    assert "Groups with too few rows for a model: 1." in printed

    means = table.groupby(["shop", labels["cluster"]]).mean().drop("tiny")
    centres = pd.read_csv(out / "model/centers.csv")
    np.testing.assert_allclose(centres[["x0", "x1", "x2"]], means)
    assert pd.read_csv(out / "model/groups.csv")["shop"].tolist() == ["<b>", "'=1+1", "tiny"]
    page = (out / "report.html").read_text()
    assert "352 rows in 3 groups by shop" in page
    assert "&lt;b&gt;" in page
    assert "already holds" in cli("fit", lake, "--by", "shop", "-k3", "--out", out)[1]


@pytest.mark.parametrize("method", ["kmeans", "streaming"])
def test_nightly_labels_by_a_partition_column(method, cli, tmp_path):
    lake, model, out, table = tmp_path / "lake", tmp_path / "model", tmp_path / "out", shops([600, 600, 50])

    def add(shop, name, rows, shift=0):
        (folder := lake / f"shop={shop:02}").mkdir(parents=True, exist_ok=True)
        (table[table["shop"] == shop].drop(columns="shop")[rows] + shift).to_parquet(folder / f"{name}.parquet")

    for shop in 0, 1:
        add(shop, "a", slice(300))
    bc.run({"input": {"path": lake, "by": "shop"}, "model": {"method": method, "n_clusters": 3}, "output": model})
    nightly = "predict", model, lake, "--out", out, "--max-drift", 0.2
    assert cli(*nightly)[0] == 0
    pd.testing.assert_frame_equal(read_labels(out), read_labels(model))
    np.testing.assert_array_equal(
        bc.load(model).predict(table[table["shop"] == 1][:300]), read_labels(out)["cluster"][300:]
    )

    add(1, "b", slice(300, 600))
    add(2, "b", slice(50))
    code, printed = cli(*nightly)
    assert (code, read_record(out)["n_new_rows"]) == (0, 350), printed
    assert {"new": ["2"], "n_rows_in_new_groups": 50}.items() <= read_record(out)["groups"].items()
    assert read_labels(out).groupby("shop", observed=True)["cluster"].max().tolist() == [2, 2, -1]

    add(2, "c", slice(50))
    assert cli(*nightly)[0] == 0
    add(0, "c", slice(300, 600), shift=30)
    assert cli(*nightly)[0] == 3


def test_keys_in_a_csv_file_stay_as_written_and_places_get_spherical_means(cli, tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"cluster": np.tile(["1.1", "1.10", "NA"], 20), "lat": generator.normal(size=60)})
    table.assign(lon=np.tile([179.5, -179.5], 30)).to_csv(file := tmp_path / "places.csv", index=False)
    flags = "--by=cluster", "-k1", "--set=model.metric=haversine_km", "--keep-columns=all"
    assert cli("fit", file, *flags, "--out", out := tmp_path / "out")[0] == 0
    assert read_labels(out)["cluster"].fillna("NA").tolist() == table["cluster"].tolist()
    assert read_labels(out)["cluster_cluster"].tolist() == [0, 0, -1] * 20
    assert pd.read_csv(out / "model/centers.csv")["lon"].abs().tolist() == pytest.approx([180] * 2, abs=0.01)


def test_a_key_that_pandas_writes_as_a_float_on_some_nights_is_one_group(cli, tmp_path):
    (lake := tmp_path / "lake").mkdir()
    table, out = shops([40, 40]), tmp_path / "out"
    table.to_csv(lake / "1.csv", index=False)
    assert cli("fit", lake, "--by=shop", "-k3", "--out", out)[0] == 0
    table.assign(shop=table["shop"].mask(table.index == 0)).to_csv(lake / "2.csv", index=False)
    for command in ("predict", out, lake), ("fit", lake, "--by=shop", "-k3", "--overwrite"):
        assert cli(*command, "--out", out)[0] == 0
        labels = read_labels(out)
        assert (labels["shop"].nunique(), read_record(out)["groups"]["n_groups"]) == (2, 2)
        np.testing.assert_array_equal(labels["cluster"][80:], [-1, *labels["cluster"][1:80]])


def test_more_groups_than_the_budget_holds_are_refused(cli, tmp_path):
    shops([3000]).assign(shop=range(3000)).to_parquet(file := tmp_path / "in.parquet")
    code, printed = cli("fit", file, "--by=shop", "-k2000", "--memory=500MB", "--out", tmp_path / "out")
    assert code == 2 and "3,000 or more groups" in printed


def test_what_cannot_work_with_groups_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops([30, 30]).to_parquet("in.parquet")
    bc.KMeans(2).fit("in.parquet").save("single")
    bc.Grouped(bc.KMeans(2), "shop").fit("in.parquet").save("grouped")
    refusals = {
        "fit in.parquet --out r --by shop --warm-start single": "warm_start",
        "fit in.parquet --out r --by shop --match-ids single": "match_ids",
        "fit in.parquet --out r --by shop --describe x0": "describe",
        "fit in.parquet --out r --by shop --columns shop,x0": "both name the groups",
        "fit in.parquet --out r --by shop --set prepare.steps=[PCA]": "steps",
        "fit in.parquet --out r --warm-start grouped": "needs a single model",
        "fit in.parquet --out r --match-ids grouped": "needs a single model",
        "predict single in.parquet --out r --set input.by=shop": "no effect",
        "predict grouped in.parquet --out r --set model.n_clusters=3": "fitted again",
        "distances in.parquet --out r --set input.by=shop": "no effect",
        "export grouped --to sql --table t": "needs a single model",
        "fit in.parquet --out r --by shop --set output.sql.table=t": "needs a single model",
        "impute grouped in.parquet copy.parquet": "impute",
    }
    for line, message in refusals.items():
        code, printed = cli(*line.split())
        assert (code, message in printed) == (2, True), (line, printed)
