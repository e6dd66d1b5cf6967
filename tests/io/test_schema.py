"""A model reads every input as it read its training input, so a row's label depends on that row alone."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigclust as bc
from bigclust.io import files
from tests.support import blobs, frame, read_labels, read_record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N_ROWS = 240


def awkward_table(seed):
    """Every column has rows that, taken alone, would suggest another type or spelling."""
    generator = np.random.default_rng(seed)

    def mostly(common, rare):
        return np.where(
            generator.random(N_ROWS) < 0.15, generator.choice(rare, N_ROWS), generator.choice(common, N_ROWS)
        )

    table = pd.DataFrame(
        {
            "key": [f"{number // 100}.{number % 100}" for number in range(N_ROWS)],
            "answer": mostly(["True", "False"], ["Unknown"]),
            "floor": mostly(["1", "2", "3"], ["roof", "cellar"]),
            "branch": mostly(["120", "450"], ["007"]),
            "price": generator.integers(1000, 5000, N_ROWS) + mostly([0.0], [0.25, 0.5]),
            "visits": pd.array(generator.integers(20, size=N_ROWS), "Int64"),
            "reading": np.where(generator.random(N_ROWS) < 0.1, -9999, generator.normal(size=N_ROWS).round(3)),
            "born": pd.Timestamp("1990-01-01") + pd.to_timedelta(generator.integers(900, size=N_ROWS), "D"),
            "paid": generator.random(N_ROWS) < 0.5,
        }
    )
    for name in "visits", "floor", "price":
        table[name] = table[name].mask(generator.random(N_ROWS) < 0.2)
    return table


CSV_STYLES = {
    "plain": {},
    "German": {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "na_rep": "NA"},
    "American": {"sep": "\t", "date_format": "%m/%d/%Y", "na_rep": "NULL"},
}


def guessed_by_pandas(rows):
    """The types that pandas guesses from these rows alone."""
    return pd.read_csv(io.StringIO(rows.to_csv(index=False)), dtype={"key": str})


def containers(rows, folder, style):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    rows.to_csv(folder / "rows.csv", index=False, **CSV_STYLES[style])
    rows.to_parquet(folder / "rows.parquet", index=False)
    pa.feather.write_feather(table := pa.Table.from_pandas(rows, preserve_index=False), folder / "rows.arrow")
    guessed = guessed_by_pandas(rows)
    records = ({key: value for key, value in row.items() if pd.notna(value)} for row in guessed.to_dict("records"))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    yield from (folder / f"rows.{ending}" for ending in ("csv", "parquet", "arrow", "jsonl"))
    yield from (rows.iloc[:, ::-1], guessed, table, polars.from_arrow(table).lazy(), duckdb.from_arrow(table))


@pytest.mark.parametrize("trained_on", [*CSV_STYLES, "Parquet", "JSON"])
def test_any_subset_in_any_format_keeps_its_labels(cli, tmp_path, trained_on):
    seed = [*CSV_STYLES, "Parquet", "JSON"].index(trained_on)
    table, generator = awkward_table(seed), np.random.default_rng(seed)
    if trained_on == "Parquet":
        table.to_parquet(whole := tmp_path / "whole.parquet")
    elif trained_on == "JSON":
        table.to_json(whole := tmp_path / "whole.jsonl", orient="records", lines=True, date_format="iso")
    else:
        table.to_csv(whole := tmp_path / "whole.csv", index=False, **CSV_STYLES[trained_on])
    assert cli("fit", whole, "-k", 12, "--id", "key", "--no-report", "--out", tmp_path / "model")[0] == 0
    assert set(read_record(tmp_path / "model")["columns"]) == set(table) - {"key"}
    model, labels = bc.load(tmp_path / "model"), read_labels(tmp_path / "model")
    assert list(labels.key) == list(table.key)
    for size in 1, 1, 2, 3, 8, N_ROWS:
        rows = generator.choice(N_ROWS, size, replace=False)
        for given in containers(table.iloc[rows], tmp_path, trained_on if trained_on in CSV_STYLES else "plain"):
            distances = np.asarray(model.transform(given))
            assert_array_equal(distances.argmin(axis=1), labels.cluster[rows], err_msg=repr(given))
            assert_allclose(distances.min(axis=1), labels.distance[rows], rtol=1e-6, err_msg=repr(given))


@pytest.fixture
def nightly(cli, tmp_path):
    """Fits one text as lake/day=1/rows.csv, and labels the lake after adding another as day=2."""

    def run(training, tonight, *fit_flags, flags=(), encoding="utf-8"):
        for day, text in (1, training), (2, tonight):
            (folder := tmp_path / f"lake/day={day}").mkdir(parents=True, exist_ok=True)
            (folder / "rows.csv").write_text(text, encoding=encoding)
            if day == 1 and not (tmp_path / "model").exists():
                code, printed = cli("fit", folder, "-k", 2, *fit_flags, "--no-report", "--out", tmp_path / "model")
                assert code == 0, printed
                assert cli("predict", tmp_path / "model", folder, "--no-report", "--out", tmp_path / "out")[0] == 0
        return cli("predict", tmp_path / "model", tmp_path / "lake", *flags, "--no-report", "--out", tmp_path / "out")

    return run


DAY_FIRST = "when,size\n25/01/2020,1.5\n03/12/2020,2.5\n28/11/2020,2.25\n"


@pytest.mark.parametrize(
    ("training", "tonight", "message"),
    [
        (
            DAY_FIRST,
            "when,size\n01/02/2020,1\n02/25/2020,1\n",
            "row 1 is '02/25/2020', but the column is read with the day",
        ),
        (DAY_FIRST, 'when,size\n01/02/2020,"1,5"\n', "row 0 is '1,5', but the column is read with '.'"),
        (DAY_FIRST, "when,size\n01/02/2020,1\n01/02/2020,large\n", "'size' of day=2/rows.csv, row 1 is 'large'"),
        (DAY_FIRST, "when,size\n43831,1\n", "row 0 is '43831', but must be a date"),
        ("when,size\n2020-01-25,1.5\n2021-01-02,3\n", "when,size\n01/02/2020,1\n", "set input.csv.day_first"),
        (DAY_FIRST, "when,volume\n01/02/2020,1\n", "'size' is in .*day=1/rows.csv, but not in .*day=2/rows.csv"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(nightly, tmp_path, training, tonight, message):
    code, printed = nightly(training, tonight)
    assert code == 2
    with pytest.raises(bc.InputError, match=message):
        raise bc.InputError(printed)
    assert len(read_labels(tmp_path / "out")) == training.count("\n") - 1


@pytest.mark.parametrize(
    ("tonight", "flags"),
    [
        ("when,size\n03/12/2020,2.5\n", ()),
        ("WHEN;Size\n2020-12-03;2,5\n", ()),
        ("Sales\n\nsize|when|more\n2.5|3 Dec 2020|x\n", ()),
        ("when,size\n12/03/2020,2.5\n", ("--set", "input.csv.day_first=false", "--overwrite")),
    ],
)
def test_another_spelling_that_contradicts_nothing_is_read(nightly, tmp_path, tonight, flags):
    if flags:
        nightly(DAY_FIRST, tonight)
        (tmp_path / "lake/day=1/rows.csv").unlink()
    assert nightly("\n" if flags else DAY_FIRST, tonight, flags=flags)[0] == 0
    assert read_labels(tmp_path / "out").distance.iloc[-1] == read_labels(tmp_path / "model").distance[1]


def test_the_options_of_a_fit_are_those_of_its_predictions(nightly, tmp_path):
    text, options = "city;size\nZürich;1,250\nBern;7,500\n", ("--set", "input.csv={encoding: cp1252, decimal: ','}")
    assert nightly(text, "city;size\nZürich;1,250\n", *options, encoding="cp1252")[0] == 0
    assert list(read_labels(tmp_path / "out").distance) == [0, 0, 0]


def test_a_first_row_that_looks_like_a_header_stays_a_row(nightly, tmp_path):
    assert nightly("1.5,2.5,3\n7,8,9\n7,8,9\n", ",,3\n0,1,2\n")[0] == 0
    assert read_record(tmp_path / "out")["n_new_rows"] == 2


def test_a_category_called_total_may_come_last(nightly):
    assert nightly("brand,size\nTotal,1\nShell,2\nTotal,3\n", "brand,size\nShell,2\nTotal,3\n")[0] == 0


def test_partition_values_keep_the_type_that_they_had(cli, tmp_path):
    for number, zone in enumerate(["01", "02", "north"]):
        (folder := tmp_path / f"lake/zone={zone}").mkdir(parents=True)
        pd.DataFrame({"size": [number, number + 0.5]}).to_parquet(folder / "rows.parquet")
    cli("fit", tmp_path / "lake", "-k", 3, "--categorical", "zone", "--no-report", "--out", tmp_path / "model")
    assert (
        cli("predict", tmp_path / "model", tmp_path / "lake/zone=02", "--no-report", "--out", tmp_path / "out")[0] == 0
    )
    assert list(read_labels(tmp_path / "out").distance) == list(read_labels(tmp_path / "model").distance[2:4])
    assert_array_equal(
        bc.load(tmp_path / "model").predict(tmp_path / "lake/zone=02"), read_labels(tmp_path / "out").cluster
    )


@pytest.mark.parametrize("flags", [("--warm-start", "model"), ("--method", "streaming")])
def test_refits_and_streams_read_by_the_stored_schema(cli, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/1.csv").write_text(
        "answer,when\n" + "True,25/01/2020\nUnknown,03/12/2020\nFalse,03/12/2020\n" * 5
    )
    fit = "fit", "lake", "-k", 3, "--no-report"
    assert cli(*fit, *flags * (flags[0] == "--method"), "--out", "model")[0] == 0
    (tmp_path / "lake/1.csv").unlink()
    (tmp_path / "lake/2.csv").write_text("answer,when\n" + "False,03/12/2020\nTrue,03/12/2020\n" * 2)
    out = tmp_path / ("model" if flags[0] == "--method" else "refit")
    assert cli(*fit, *flags, "--out", out)[0] == 0
    assert read_record(out)["new_categories"] == {}
    assert read_record(out)["drift"]["columns"]["when"]["mean"]["now"] == pd.Timestamp("2020-12-03").timestamp()


def test_predict_reads_a_csv_file_once(cli, tmp_path, monkeypatch):
    frame(blobs(60_000, 4, 3)[0]).assign(key=range(60_000), kind="a").to_csv(path := tmp_path / "rows.csv", index=False)
    cli("fit", path, "-k", 3, "--id", "key", "--no-report", "--out", tmp_path / "model")
    sizes = []

    class Counting(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(content := super().read(size)))
            return content

    monkeypatch.setattr(files.File, "open", lambda file: Counting(file.location.path))
    assert cli("predict", tmp_path / "model", path, "--no-report", "--out", tmp_path / "out")[0] == 0
    assert sum(sizes) / path.stat().st_size == pytest.approx(1, abs=0.05)
    assert len(np.asarray(labels := bc.load(tmp_path / "model").predict(path))) == len(labels) == 60_000
    assert sum(sizes) / path.stat().st_size == pytest.approx(2, abs=0.1)
    assert read_record(tmp_path / "out")["manifest"][0]["rows"] == 60_000


@pytest.mark.parametrize(
    "ids", [["1.1", "1.10", "2"], ["007", "7", "NA"], ["2020-01-01", "1e3", " x"], [1, 20, 2**62 + 1]]
)
def test_ids_are_copied_as_written(nightly, tmp_path, ids):
    text = "key,size\n" + "".join(f"{key},{number}.5\n" for number, key in enumerate(ids))
    assert nightly(text, f"key,size\n{ids[0]},1\n", "--id", "key")[0] == 0
    assert list(read_labels(tmp_path / "out").key) == [*ids, ids[0]]


@pytest.mark.parametrize("tonight", ["000111297", "C7", "1.50"])
def test_an_id_that_the_folder_cannot_hold_is_refused(nightly, tmp_path, tonight):
    texts = "key,size\n1,1.5\n2,7\n", f"key,size\n3,2\n{tonight},2\n"
    code, printed = nightly(*texts, "--id", "key")
    assert (code, f"day=2/rows.csv, row 1 is '{tonight}'" in printed) == (2, True)
    assert list(read_labels(tmp_path / "out").key) == [1, 2]
    assert nightly(*texts, flags=("--overwrite", "--set", "input.text_ids=true"))[0] == 0
    assert list(read_labels(tmp_path / "out").key) == ["1", "2", "3", tonight]


@pytest.mark.parametrize(("first", "second", "expected"), [("int32", "float64", 7), ("str", "int64", "7")])
def test_ids_of_another_type_take_that_of_the_folder(cli, tmp_path, first, second, expected):
    for day, kind in enumerate([first, second]):
        (folder := tmp_path / f"lake/day={day}").mkdir(parents=True)
        pd.DataFrame({"key": [1, 7], "size": [0.5, 9]}).astype({"key": kind}).to_parquet(folder / "rows.parquet")
        if not day:
            cli("fit", folder, "-k", 2, "--id", "key", "--no-report", "--out", tmp_path / "model")
        assert cli("predict", tmp_path / "model", folder, "--no-report", "--out", tmp_path / "out")[0] == 0
    assert list(read_labels(tmp_path / "out").key)[1::2] == [expected] * 2


def test_a_renamed_id_does_not_vanish(cli, tmp_path):
    pd.DataFrame({"key": [1, 7], "size": [0.5, 9]}).to_parquet(tmp_path / "a.parquet")
    cli("fit", tmp_path / "a.parquet", "-k", 2, "--id", "key", "--no-report", "--out", tmp_path / "model")
    for name, expected in ("customer", 2), ("KEY", 0):
        pd.DataFrame({name: [1, 7], "size": [0.5, 9]}).to_parquet(path := tmp_path / "b.parquet")
        assert cli("predict", tmp_path / "model", path, "--no-report", "--out", tmp_path / "out")[0] == expected
    assert list(read_labels(tmp_path / "out").KEY) == [1, 7]


def test_a_number_is_not_taken_for_a_date():
    table = pd.DataFrame({"when": pd.to_datetime(["2020-01-01", "2021-01-01"]), "size": [1.0, 2]})
    with pytest.raises(bc.InputError, match="'when' of row 0 has type int64"):
        bc.KMeans(2).fit(table).predict(table.astype({"when": "int64"}))
