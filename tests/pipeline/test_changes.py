"""What counts as new since the last run, and the drift that is scored on it."""

import shutil
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigclust as bc
from tests.conftest import ROOT
from tests.support import blobs, frame, read_record

pytestmark = pytest.mark.usefixtures("no_verdicts")

deltalake = pytest.importorskip("deltalake")
SEEDS = count(1)


def measured(n_rows):
    generator = np.random.default_rng(next(SEEDS))
    return frame(blobs(3, 3, 3)[2][generator.integers(3, size=n_rows)] + generator.normal(size=(n_rows, 3)))


def survey(n_rows):
    """Rows with only 27 distinct values, so that any new one equals many old ones."""
    return frame(np.random.default_rng(next(SEEDS)).integers(3, size=(n_rows, 3)) * 1.5)


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def put(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(file, index=False) if file.suffix == ".csv" else rows.to_parquet(file, index=False)


@pytest.fixture
def night(cli, lake, tmp_path):
    """Labels the lake by a model of its first state. Returns the appended, corrected and rewritten rows."""

    def run(*flags, code=0, path=lake):
        if not (tmp_path / "model").exists():
            assert (
                cli("fit", path, "-k", 3, "--columns", "x0,x1,x2", "--no-report", "--out", tmp_path / "model")[0] == 0
            )
        arguments = tmp_path / "model", path, "--max-drift", 0.25, "--no-report", "--out", tmp_path / "out"
        ended, printed = cli("predict", *arguments, *flags)
        assert ended == code, printed
        return tuple(read_record(tmp_path / "out")["changes"].values())[:3]

    return run


@pytest.mark.parametrize("seed", range(4))
def test_random_nights(seed, tmp_path):
    from tests.pipeline.nights import play

    play(seed, tmp_path, n_nights=3)


@pytest.mark.parametrize("rows", [measured, survey])
def test_expiry_is_told_from_compaction(night, lake, rows, monkeypatch):
    monkeypatch.setattr("bigclust.pipeline.changes.matching._ROWS_PER_PARTITION", 1000)
    for day in range(4):
        put(lake / f"{day}.parquet", rows(500))
    night()
    (lake / "0.parquet").unlink(), (lake / "1.parquet").unlink()
    put(lake / "4.parquet", rows(1000))
    assert night() == (1000, 0, 0)
    merged = pd.concat([pd.read_parquet(lake / "2.parquet"), pd.read_parquet(lake / "3.parquet"), rows(300)])
    (lake / "2.parquet").unlink(), (lake / "3.parquet").unlink()
    put(lake / "5.parquet", merged)
    assert night() == (300, 0, 1000)
    merged = pd.read_parquet(lake).sort_values("x0")
    shutil.rmtree(lake)
    put(lake / "sorted.parquet", merged)
    assert night() == (0, 0, 2300)


@pytest.mark.parametrize("name", ["latest.csv", "latest.parquet"])
def test_a_file_that_changes_in_place(night, lake, name):
    put(lake / name, rows := measured(500))
    night()
    rows.iloc[[0, 7, 8, 300]] += 0.01
    rows.loc[[22, 499], "x0"] += 0.01  # One follows deleted rows, and the other precedes new ones.
    put(lake / name, rows := pd.concat([rows.drop(index=[20, 21]), measured(100)], ignore_index=True))
    assert night() == (100, 6, 492)
    put(lake / name, rows.assign(x1=rows.x1 * 1000))
    assert night(code=3) == (0, 598, 0)
    put(lake / name, measured(598))
    assert night() == (598, 0, 0)


@pytest.mark.parametrize("rows", [measured, survey])
def test_a_delta_log_tells_appends_from_updates_and_deletes(night, lake, rows):
    deltalake.write_deltalake(lake, rows(2000).assign(key=range(2000)))
    night()
    deltalake.DeltaTable(lake).delete("key >= 1500")
    source = rows(30).assign(key=[*range(10, 200, 10), *range(3000, 3011)])
    merge = deltalake.DeltaTable(lake).merge(source, "t.key = s.key", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    deltalake.write_deltalake(lake, rows(400).assign(key=range(4000, 4400)), mode="append")
    appended, *_ = night()
    assert appended == 411 if rows is measured else 400 <= appended <= 411


@pytest.mark.parametrize("upkeep", ["optimize", "merge"])
def test_upkeep_does_not_dilute_drift(night, lake, tmp_path, upkeep):
    deltalake.write_deltalake(lake, measured(20_000).assign(key=range(20_000)))
    night()
    deltalake.write_deltalake(lake, (measured(300) * 10).assign(key=-1), mode="append")
    table = deltalake.DeltaTable(lake)
    if upkeep == "merge":
        merge = table.merge(measured(1).assign(key=5), "t.key = s.key", source_alias="s", target_alias="t")
        merge.when_matched_update_all().execute()
    else:
        table.optimize.compact()
    assert night(code=3)[0] == 300
    assert read_record(tmp_path / "out")["drift"]["score"] > 3


def test_an_iceberg_table(night, tmp_path):
    catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog(
        "c", uri="sqlite://", warehouse=f"file://{tmp_path}"
    )
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", (first := pa.Table.from_pandas(measured(1000))).schema)
    table.append(first)
    night(path=(path := table.location()))
    table.append(pa.Table.from_pandas(measured(200)))
    table.overwrite(table.scan().to_arrow())
    assert night(path=path) == (200, 0, 1000)
    table.delete("x0 > 0")
    table.append(pa.Table.from_pandas(measured(300)))
    assert night(path=path)[0] == 300


def test_an_iceberg_upsert_is_known_by_its_ids(night, tmp_path):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    (catalog := sql.SqlCatalog("c", uri="sqlite://", warehouse=f"file://{tmp_path}")).create_namespace("n")
    rows = measured(500).sort_values("x0", ignore_index=True).assign(key=range(500))
    (table := catalog.create_table("n.t", pa.Table.from_pandas(rows).schema)).append(pa.Table.from_pandas(rows))
    night("--id", "key", path=table.location())
    changes = pd.concat([rows[:20].assign(x1=rows.x1 + 0.01), measured(10).assign(key=range(500, 510))])
    table.upsert(pa.Table.from_pandas(changes, preserve_index=False), join_cols=["key"])
    assert night("--id", "key", path=table.location()) == (10, 20, 480)


@pytest.mark.parametrize("n_corrected", [20, 500])
def test_an_iceberg_overwrite_needs_no_ids(night, tmp_path, n_corrected):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    (catalog := sql.SqlCatalog("c", uri="sqlite://", warehouse=f"file://{tmp_path}")).create_namespace("n")
    first = pa.Table.from_pandas(rows := measured(500))
    (table := catalog.create_table("n.t", first.schema)).append(first)
    night(path=table.location())
    rows = pd.concat([rows.assign(x1=rows.x1 + 0.01 * (rows.index < n_corrected)), measured(70)]).sort_values("x0")
    table.overwrite(pa.Table.from_pandas(rows, preserve_index=False))
    assert night(path=table.location()) == (70, n_corrected, 500 - n_corrected)


def test_shuffled_corrections_need_no_ids(night, lake):
    put(lake / "all.parquet", rows := measured(300))
    night()
    like_a_kept_row = rows[-5:].assign(x0=0.5)
    for number, name in enumerate(rows):
        rows.loc[10 * number : 10 * number + 9, name] += 0.01
    put(lake / "all.parquet", pd.concat([like_a_kept_row, pd.concat([rows, measured(40)]).sort_values("x2")]))
    assert night() == (45, 30, 270)


def test_a_day_that_is_loaded_again_with_more_values_and_rows_needs_no_ids(night, lake):
    put(lake / "day=1/a.parquet", rows := measured(300))
    night()
    put(lake / "day=2/a.parquet", (rows := measured(300))[:260].assign(x1=0.0, x2=0.0))
    night(code=3)
    (lake / "day=2/a.parquet").unlink()
    put(lake / "day=2/b.parquet", rows.sort_values("x0"))
    assert night() == (40, 260, 0)


def test_a_dated_snapshot_of_the_same_customers_is_new(night, lake):
    customers = measured(200)
    for day in 1, 2, 3:
        put(lake / f"2013-01-0{day}.parquet", pd.concat([customers.assign(x1=measured(200).x1), measured(day)]))
        (lake / f"2013-01-0{day - 2}.parquet").unlink(missing_ok=True)
        assert night() == (200 + day, 0, 0)


def test_a_stream_without_fingerprints_refuses_what_may_be_a_compaction(cli, lake, tmp_path):
    command = "fit", lake, "--method", "streaming", "-k", 3, "--no-report", "--out", tmp_path / "out"
    for number in range(3):
        put(lake / f"{number}.parquet", measured(100))
    cli(*command)
    shutil.rmtree(tmp_path / "out/_fingerprints")
    rows = pd.read_parquet(lake)
    shutil.rmtree(lake)
    put(lake / "all.parquet", rows)
    code, printed = cli(*command)
    assert (code, bc.load(tmp_path / "out").n_samples_seen_) == (2, 300) and "no fingerprints" in printed


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_a_heavy_tailed_column_that_is_stuck_raises_the_alarm(cli, lake, tmp_path, method):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(9000, 3)), columns=list("abc"))
    rows["c"] = generator.lognormal(0, 2, len(rows)) * (rows.c > 0)
    put(lake / "day=1/part.parquet", rows[:6000])
    cli("fit", lake, "--method", method, "-k", 2, "--no-report", "--out", tmp_path / "model")
    for day, batch, code in (2, rows[6000:], 0), (3, rows[6000:].assign(c=0.0), 3):
        put(lake / f"day={day}/part.parquet", batch)
        arguments = tmp_path / "model", lake, "--max-drift", 0.25, "--no-report", "--out", tmp_path / "out"
        assert cli("predict", *arguments)[0] == code
    assert read_record(tmp_path / "out")["drift"]["columns"]["c"]["above"]["score"] > 0.25


def test_each_new_partition_is_scored_and_history_is_kept(night, lake, cli, tmp_path):
    def arrive(day, factor=1):
        batch = measured(900) * factor
        for region, rows in batch.groupby(pd.qcut(batch.x0, 3, labels=False)):
            put(lake / f"region={region}/day={day}/part.parquet", rows)

    arrive(1)
    night()
    for day in range(2, 12):
        arrive(day, 1.6 if day == 5 else 1)
    night(code=3)
    scores = {name: group["score"] for name, group in read_record(tmp_path / "out")["drift"]["partitions"].items()}
    assert [name for name, score in scores.items() if score > 0.1] == ["day=5"]
    assert cli("status", tmp_path / "out")[0] == 3
    arrive(12)
    night()
    for folder in lake.glob("*/day=12"):
        shutil.rmtree(folder)
    night(), night()
    assert [run["score"] > 0.25 for run in read_record(tmp_path / "out")["history"]] == [False, True, False, False]
    assert cli("status", tmp_path / "out")[0] == 0


@pytest.mark.parametrize(
    "layout", ["month={}/day={}/part.parquet", "2013/{}/{}/part.parquet", "2013-{:02}-{:02}.parquet"]
)
def test_one_bad_day_stands_out_however_days_are_named(night, lake, layout):
    for month, code in (1, 0), (2, 3):
        for day in range(1, 9):
            put(lake / layout.format(month, day), measured(100) * (2 if (month, day) == (2, 5) else 1))
        night("--max-drift", 0.6, code=code)


def test_regions_are_scored_together_though_training_had_no_partitions(night, lake, tmp_path):
    put(tmp_path / "sample.parquet", rows := measured(900))
    night(path=tmp_path / "sample.parquet")
    for region, own in rows.groupby(pd.qcut(rows.x0, 3, labels=["north", "east", "west"]), observed=True):
        put(lake / f"region={region}/part.parquet", own)
    night("--overwrite")


def test_an_update_of_unusual_rows_is_no_drift_unless_their_values_are_unheard_of(night, lake):
    deltalake.write_deltalake(lake, rows := measured(2000))
    night()
    highest = f"x0 > {rows.x0.quantile(0.97)}"
    deltalake.DeltaTable(lake).update({"x1": "x1 + 0.01"}, predicate=highest)
    assert night() == (0, 60, 1940)
    deltalake.DeltaTable(lake).update({"x1": f"x1 + {rows.x1.std() * 5}"}, predicate=highest)
    night(code=3)


def test_a_day_that_is_written_again_under_another_name_is_corrected(night, lake):
    put(lake / "day=1/a.parquet", rows := measured(300))
    night()
    (lake / "day=1/a.parquet").unlink()
    put(lake / "day=1/b.parquet", rows.assign(x1=rows.x1 + 0.01)[::-1])
    assert night() == (0, 300, 0)
    (lake / "day=1/b.parquet").unlink()
    put(lake / "day=1/c.parquet", measured(300))
    assert night() == (300, 0, 0)


def test_ids_tell_corrections_in_any_order_unless_they_repeat(night, lake):
    put(lake / "all.parquet", rows := measured(300).assign(key=range(300)))
    night("--id", "key")
    rows = pd.concat([rows[20:], measured(50).assign(key=[*range(20), *range(300, 330)])]).sort_values("x0")
    put(lake / "all.parquet", rows)
    assert night("--id", "key") == (30, 20, 280)
    put(lake / "all.parquet", pd.concat([measured(40).assign(key=range(40)), rows]))
    assert night("--id", "key") == (40, 0, 330)


def test_a_day_that_ages_out_does_not_hide_a_new_one_that_is_like_it(night, lake):
    steady = measured(200)
    for day in 1, 2, 3:
        put(lake / f"date=2013-01-0{day}/part.parquet", pd.concat([steady, measured(100)]))
        shutil.rmtree(lake / f"date=2013-01-0{day - 2}", ignore_errors=True)
        assert night() == (300, 0, 0)


def test_a_changed_file_without_fingerprints_is_scored_and_lost_ones_are_made_again(night, lake, tmp_path):
    put(lake / "latest.parquet", rows := measured(300))
    night()
    shutil.rmtree(tmp_path / "out/_fingerprints")
    night()
    put(lake / "latest.parquet", pd.concat([rows, measured(50)]))
    assert night() == (50, 0, 300)
    shutil.rmtree(tmp_path / "out/_fingerprints")
    put(lake / "latest.parquet", rows * 10)
    assert night(code=3) == (0, 300, 0)


def test_a_stream_has_each_row_once_after_a_restore_and_a_wider_filter(cli, lake, tmp_path):
    out, first, other = tmp_path / "out", measured(300), measured(100)
    flags = "--method", "streaming", "-k", 3, "--no-report"
    for rows in first, other, first:
        put(lake / "latest.parquet", rows)
        assert cli("fit", lake, *flags, "--out", out)[0] == 0
    assert bc.load(out).n_samples_seen_ == 400
    cli("fit", lake, *flags, "--set", f'input.filters=[[x0, ">", {first.x0.median()}]]', "--out", out, "--overwrite")
    cli("fit", lake, "--warm-start", out, "--set", "input.filters=[]", "--no-report", "--out", tmp_path / "wider")
    assert [bc.load(folder).n_samples_seen_ for folder in (out, tmp_path / "wider")] == [150, 300]


@pytest.mark.parametrize("inner", ["labels", "model", "labels/day=1/more"])
def test_no_result_is_written_into_the_labels_or_the_model_of_another(night, cli, lake, tmp_path, inner):
    put(lake / "day=1/part.parquet", measured(100))
    night()
    code, printed = cli("predict", tmp_path / "model", lake, "--out", tmp_path / "model" / inner, "--overwrite")
    assert code == 2
    assert "belongs to a result" in printed
    with pytest.raises(bc.InputError, match="belongs to a result"):
        bc.load(tmp_path / "model").save(tmp_path / "model" / inner)


def test_a_saved_model_is_not_hidden_by_a_result_in_its_folder(cli, lake, tmp_path):
    put(lake / "part.parquet", measured(100))
    bc.KMeans(3).fit(lake).save(saved := tmp_path / "saved")
    assert cli("fit", lake, "-k", 2, "--no-report", "--out", saved)[0] == 2
    assert cli("predict", saved, lake, "--no-report", "--out", saved)[0] == 0
    assert bc.load(saved).n_clusters == 3
    assert cli("predict", saved, lake, "--set", "output.typo=1", "--out", saved)[0] == 2
    assert cli("status", saved)[0] == 1


def test_distances_to_core_points_are_no_drift(night, cli, lake, tmp_path):
    put(lake / "0.parquet", measured(600))
    cli("fit", lake, "--method", "dbscan", "--no-report", "--out", tmp_path / "model")
    put(lake / "0.parquet", measured(600))
    assert night() == (600, 0, 0)


def test_a_fit_s_own_folder_gains_fingerprints(cli, lake, tmp_path):
    put(lake / "0.parquet", first := measured(500))
    cli("fit", lake, "-k", 3, "--no-report", "--out", (out := tmp_path / "out"))
    put(lake / "1.parquet", measured(100))
    cli("predict", out, lake, "--no-report", "--out", out)
    put(lake / "0.parquet", pd.concat([first, measured(40)]))
    cli("predict", out, lake, "--no-report", "--out", out)
    assert read_record(out)["changes"] == {"n_appended": 40, "n_corrected": 0, "n_rewritten": 500, "n_files_gone": 0}


def test_a_stream_with_ids_weights_and_text_is_continued_in_place(cli, lake, tmp_path):
    def rows(n_rows):
        return measured(n_rows).assign(
            name=[f"n{next(SEEDS)}" for _ in range(n_rows)], w=2.0, kind=["a", "b"] * (n_rows // 2)
        )

    put(lake / "0.parquet", first := rows(400))
    out, roles = tmp_path / "out", ("--id", "name", "--weight", "w")
    assert (
        cli(
            "run",
            ROOT / "pipelines/streaming.yaml",
            f"--var=data={lake}",
            "--var=k=3",
            *(f"--set=input.{flag[2:]}={name}" for flag, name in (roles[:2], roles[2:])),
            "--no-report",
            "--out",
            out,
        )[0]
        == 0
    )
    (lake / "0.parquet").unlink()
    put(lake / "1.parquet", pd.concat([rows(60), first]))
    assert cli("fit", lake, "--warm-start", out, "--no-report", "--out", out, "--overwrite")[0] == 0
    assert bc.load(out).n_samples_seen_ == 460
