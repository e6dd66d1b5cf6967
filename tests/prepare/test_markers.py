"""Values that stand for a missing one are found, and real values are left alone."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bigclust as bc
from tests.support import blobs, frame, matrix, read_labels, read_record, same_partition

N_ROWS = 600
ABSENT = np.arange(N_ROWS) % 10 == 0


def column(kind, seed=0):
    generator = np.random.default_rng(seed)
    return {
        "normal": generator.normal(10, 5, N_ROWS),
        "income": generator.lognormal(10, 2, N_ROWS),
        "rating": generator.integers(1, 6, N_ROWS),
        "age": generator.integers(18, 95, N_ROWS),
        "tier": generator.choice([9, 29, 49], N_ROWS),
        "balance": generator.normal(0, 20_000, N_ROWS),
        "date": pd.Timestamp("1940-01-01") + pd.to_timedelta(generator.integers(24_000, size=N_ROWS), "D"),
    }[kind]


def read(table, **options):
    """The cells that are missing, and all that was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = np.isnan(matrix(table, list(table), **options))
    return found, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "marker"),
    [("normal", -9999), ("normal", -999.9), ("normal", 9.96921e36), ("income", -999), ("rating", 99), ("age", 999)],
)
def test_a_conventional_marker_far_outside_is_missing(kind, marker, dtype):
    values = np.where(ABSENT, np.float32(marker) if marker > 1e30 else marker, column(kind)).astype(dtype)
    found, said = read(pd.DataFrame({"a": values}))
    assert_array_equal(found[:, 0], ABSENT)
    assert "is read as missing in 'a'" in said
    assert not read(pd.DataFrame({"a": values}), missing=[])[0].any()


@pytest.mark.parametrize("marker", ["1900-01-01", "9999-12-31", "0001-01-01", "1753-01-01", "9999-12-31T23:59:59.997"])
def test_the_ends_of_calendars_are_missing(marker):
    dates = np.where(ABSENT, np.datetime64(marker, "us"), column("date").as_unit("us"))
    assert_array_equal(read(pd.DataFrame({"a": dates}))[0][:, 0], ABSENT)


def test_two_markers_in_one_column():
    values = np.select([ABSENT, np.roll(ABSENT, 1)], [-9999, -8888], column("normal"))
    assert read(pd.DataFrame({"a": values}))[0].sum() == 2 * ABSENT.sum()


def test_one_isolated_value_in_several_columns_is_missing():
    columns = {
        "temperature": column("normal"),
        "humidity": column("age"),
        "sensor": 50 * column("age") + column("normal"),
    }
    table = pd.DataFrame(
        {name: np.where(np.roll(ABSENT, n), -700, values) for n, (name, values) in enumerate(columns.items())}
    )
    assert_array_equal(read(table)[0], table == -700)


@pytest.mark.parametrize(("kind", "value"), [("normal", -700), ("age", -1), ("balance", -9999), ("tier", 999)])
def test_a_doubtful_marker_is_kept_and_named(kind, value):
    table = pd.DataFrame({"a": np.where(ABSENT, value, column(kind))})
    found, said = read(table)
    assert (found.any(), f"'a' has {value} in 60 rows" in said) == (False, True)
    assert_array_equal(read(table, missing={"A": [value]})[0][:, 0], ABSENT)


@pytest.mark.parametrize(
    "columns",
    [
        {"age": np.where(ABSENT, 99, column("age"))},
        {"a": np.where(ABSENT, 0, 100 + column("normal")), "b": np.where(ABSENT, 0, 200 + column("age"))},
        {"a": np.where(ABSENT, -1, 1), "b": np.where(ABSENT, 255, 0), "c": np.where(ABSENT, 255, 0)},
        {"price": np.where(ABSENT, 999, column("income") % 1500)},
        {"a": column("income"), "b": column("balance"), "c": column("date"), "d": column("rating")},
    ],
)
def test_real_values_are_left_alone(columns):
    found, said = read(pd.DataFrame(columns))
    assert (found.any(), said) == (False, "")


def test_public_data_has_no_false_markers(shared):
    for path in *(shared / "real").iterdir(), *(shared / "mixed").iterdir():
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*(read as missing|taken as a real value)")
            assert bc.Prepare().fit(path).treatments_


def test_an_estimator_takes_an_array_in_memory_as_it_is():
    x = np.where(ABSENT, -9999, column("normal"))[:, None]
    assert bc.KMeans(2).fit(x).cluster_centers_.min() == -9999


def test_the_model_knows_its_markers_and_those_that_it_has_not_met(cli, tmp_path):
    x, groups, _ = blobs(N_ROWS, 3, 3, spread=25)
    frame(np.where(ABSENT[:, None], -700, x)).to_csv(tmp_path / "a.csv", index=False)
    _, printed = cli("fit", tmp_path / "a.csv", "-k", 3, "--missing=77,n/k", "--no-report", "--out", tmp_path / "model")
    assert "-700 is read as missing in 'x0', 'x1', 'x2'" in printed
    assert read_record(tmp_path / "model")["missing_markers"]["x1"] == ["77", "-700"]
    labels = read_labels(tmp_path / "model").cluster
    assert (set(labels[ABSENT]), same_partition(labels[~ABSENT], groups[~ABSENT])) == ({-1}, True)
    (tmp_path / "b.csv").write_text("x0,x1,x2\n-700,-9999,n/k\n77,#DIV/0!,1e20\n5,5,5\n")
    model = bc.load(tmp_path / "model")
    assert list(np.asarray(model.predict(tmp_path / "b.csv")) < 0) == [True, True, False]
    assert list(np.asarray(model.predict(bc.read(tmp_path / "b.csv", missing=[5, "n/k"]))) < 0) == [True] * 3


@pytest.mark.parametrize("marker", ["#DIV/0!", "#VALUE!", "\\N", "0000-00-00", "(null)"])
def test_the_words_of_spreadsheets_and_databases(tmp_path, marker):
    table = pd.DataFrame({"a": column("normal"), "b": column("age"), "c": column("date")}).astype(str)
    table[ABSENT] = marker
    table.to_csv(tmp_path / "a.csv", index=False)
    for given in tmp_path / "a.csv", table:
        assert_array_equal(np.isnan(matrix(given)), np.tile(ABSENT[:, None], 3))


def test_given_markers_hold_for_categories_and_copies(cli, tmp_path):
    pd.DataFrame({"kind": ["a", "b", "unknown"], "size": [1, 2, -1]}).to_parquet(tmp_path / "a.parquet")
    assert np.isnan(matrix(tmp_path / "a.parquet", missing=["unknown", -1])[2]).all()
    assert cli("convert", tmp_path / "a.parquet", tmp_path / "b.parquet", "--missing=-1,unknown")[0] == 0
    assert list(pd.read_parquet(tmp_path / "b.parquet").isna().all(axis=1)) == [False, False, True]
    with pytest.raises(bc.InputError, match="no column 'weight'"):
        bc.read(tmp_path / "a.parquet", missing={"weight": [0]})


def test_distances_are_not_measured_to_a_marker(cli, tmp_path):
    table = pd.DataFrame({"a": np.where(ABSENT, -9999, column("normal")), "b": column("normal", 1)})
    table.to_parquet(tmp_path / "a.parquet")
    code, printed = cli("distances", tmp_path / "a.parquet", "--neighbors", 2, "--out", tmp_path / "edges")
    assert (code, "-9999 is read as missing" in printed, "nan_euclidean" in printed) == (2, True, True)
