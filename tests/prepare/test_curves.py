"""Prepared curves are as far apart as SciPy's least-squares fits are in L2, and their shapes can be clustered."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import simpson
from scipy.interpolate import make_lsq_spline
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.prepare.basis import Basis
from tests.support import on, read_labels, read_record

pytestmark = pytest.mark.usefixtures("no_verdicts")

TIMES, FINE = np.linspace(2, 7, 48), np.linspace(2, 7, 2001)
KNOTS = np.pad(np.linspace(2, 7, 8), 3, "edge")
Z = {"z_normalize": True}


def planted(n_rows=300, times=TIMES):
    """Three shapes, with noise, offsets, scales and 30% of the points missing."""
    generator, truth, u = np.random.default_rng(0), np.arange(n_rows) % 3, (times - 2) / 5
    shapes = np.array([np.sin(2 * np.pi * u), 2 * np.exp(-np.square((u - 0.5) / 0.15)), 2 * u])
    x = (shapes[truth] + generator.normal(0, 0.3, (n_rows, len(u)))) * generator.uniform(0.5, 3, (n_rows, 1))
    return np.where(generator.random(x.shape) < 0.3, np.nan, x + generator.normal(0, 10, (n_rows, 1))), truth


def as_lists(x, times=TIMES):
    seen = ~np.isnan(x)
    return pd.DataFrame({"y": [row[own] for row, own in zip(x, seen, strict=True)], "t": [times[own] for own in seen]})


def prepared(data, **curves):
    return np.asarray(bc.Prepare(curves=curves).fit_transform(data))


def l2_distances(curves, times=FINE):
    return pdist(curves, lambda left, right: np.sqrt(simpson(np.square(left - right), x=times)))


@pytest.mark.parametrize(("z_normalize", "derivative"), [(False, 0), (True, 0), (False, 1), (False, 2), (True, 1)])
def test_distances_are_those_of_scipys_splines(z_normalize, derivative):
    x = np.random.default_rng(0).normal(size=(6, 48)).cumsum(axis=1)
    x[1:, 5:44:4] = np.nan
    splines = [make_lsq_spline(TIMES[row == row], row[row == row], KNOTS) for row in x]
    curves = np.array([spline(FINE, derivative) for spline in splines])
    if z_normalize:
        values = np.array([spline(FINE) for spline in splines])
        means = simpson(values, x=FINE)[:, None] / 5
        curves = (curves - means * (not derivative)) / np.sqrt(simpson((values - means) ** 2, x=FINE)[:, None] / 5)
    settings = {"n_basis": 10, "z_normalize": z_normalize, "derivative": derivative}
    backwards = as_lists(x[:, ::-1], TIMES[::-1])
    for found in (
        prepared(pd.DataFrame(x, columns=map(str, TIMES)), **settings),
        prepared(backwards, times="t", **settings),
    ):
        assert_allclose(pdist(found), l2_distances(curves), rtol=1e-5)


@pytest.mark.parametrize("derivative", [0, 1])
def test_a_fourier_series_is_recovered_from_several_periods(derivative):
    generator = np.random.default_rng(0)
    times, weights = generator.uniform(0, 15, 200), generator.normal(size=(5, 3))

    def series(t):
        return weights @ [np.ones_like(t), np.sin(2 * np.pi * t / 5), np.cos(6 * np.pi * t / 5)]

    found = prepared(
        as_lists(series(times), times), basis="fourier", n_basis=7, period=5, times="t", derivative=derivative
    )
    curves = np.gradient(series(FINE), FINE, axis=1, edge_order=2) if derivative else series(FINE)
    assert_allclose(pdist(found), l2_distances(curves), rtol=1e-4)


@pytest.mark.parametrize("kind", ["bspline", "fourier"])
@pytest.mark.parametrize("size", [5, 15, 41])
def test_long_gaps_and_few_points_give_tame_curves(kind, size):
    generator = np.random.default_rng(0)
    counts = generator.choice([1, 2, 3, 10, 100], 500)
    times = [generator.uniform(*np.sort(generator.random(2)), count) for count in counts]
    values, basis = generator.uniform(-1, 1, counts.sum()), Basis(kind, size, 0, 1)
    coefficients = basis.fit(np.concatenate(times), values, np.append(0, counts.cumsum()))
    curves = coefficients @ basis.at(np.linspace(0, 1, 200)).T
    assert np.abs(curves).max() < 4
    assert_allclose(np.ptp(curves[counts == 1], axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("basis", ["bspline", "fourier"])
def test_planted_shapes_are_found_where_raw_values_fail(basis):
    x, truth = planted()
    x[0], x[1] = np.nan, 0.1
    model = bc.KMeans(3, random_state=0).fit(bc.read(x, prepare={"curves": {"basis": basis, **Z}}))
    assert model.labels_[0] == -1
    assert adjusted_rand_score(truth[2:], model.labels_[2:]) > 0.98
    assert not prepared(x, basis=basis, **Z)[1].any()
    assert adjusted_rand_score(truth, bc.KMeans(3, random_state=0).fit_predict(x)) < 0.05


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_uneven_lists_are_fitted_and_labelled_from_files(cli, tmp_path, suffix):
    x, truth = planted()
    x[::7, 3] = -9999
    dates = np.datetime64("2024-01-01T00", "s") + (TIMES * 86_400).astype("m8[s]")
    table = as_lists(x, {"parquet": dates, "jsonl": dates.astype(str), "csv": TIMES}[suffix])
    table = table.map(list).assign(key=range(300), kind=np.array([*"abc"])[truth])
    write = {"parquet": table.to_parquet, "jsonl": lambda path: table.to_json(path, orient="records", lines=True)}
    write.get(suffix, lambda path: table.to_csv(path, index=False))(path := tmp_path / f"a.{suffix}")
    flags = "--curves", "bspline", "--times", "t", "--set", "prepare.curves.z_normalize=true", "--id", "key", "-k", 3
    flags += ("--columns", "y") * (suffix == "csv") + ("--no-report",) * (suffix != "parquet")
    code, printed = cli("fit", path, *flags, "--out", fitted := tmp_path / "fit")
    assert code == 0, printed
    assert adjusted_rand_score(truth, read_labels(fitted).cluster) > 0.98
    assert read_record(fitted)["missing_markers"] == {"y": ["-9999"]}
    assert cli("predict", fitted, path, "--no-report", "--out", tmp_path / "again")[0] == 0
    assert_array_equal(read_labels(tmp_path / "again").cluster, read_labels(fitted).cluster)
    if suffix == "parquet":
        assert (fitted / "report.html").read_text().count('alt="Mean curves"') == 2
        assert "peaks at 2024-01-08" in read_record(fitted)["descriptions"][str(read_labels(fitted).cluster[2])]


def test_curves_of_different_dates_or_durations_are_aligned():
    x, generator = planted(30)[0], np.random.default_rng(1)
    x[:, [0, -1]] = 1
    table, starts, durations = as_lists(x), generator.uniform(0, 99, 30), generator.uniform(1, 3, 30)
    expected = pdist(prepared(table, times="t"))
    assert_allclose(pdist(prepared(table.assign(t=table.t + starts), times="t", align="start")), expected, 1e-6)
    assert_allclose(
        pdist(prepared(table.assign(t=table.t * durations), times="t", align="span")), expected / 5**0.5, 1e-6
    )
    with pytest.raises(bc.InputError, match="row 0 lies outside the times"):
        bc.Prepare(curves={"times": "t"}).fit(table).transform(table.assign(t=table.t + 10))


def test_a_cube_uses_its_time_coordinate():
    xr = pytest.importorskip("xarray")
    days = np.sort(np.random.default_rng(0).choice(100, 60, replace=False))
    x = np.random.default_rng(1).normal(size=(2, 3, 2, 60)).cumsum(axis=-1)
    cube = xr.DataArray(
        x, {"time": np.datetime64("2024-01-01", "ns") + days.astype("m8[D]")}, ("y", "x", "band", "time")
    )
    found = prepared(bc.read(cube, features=["band", "time"]), n_basis=5)
    knots, fine = np.pad(np.linspace(days[0], days[-1], 3), 3, "edge"), np.linspace(days[0], days[-1], 2001)
    bands = [l2_distances(make_lsq_spline(days, x[:, :, n].reshape(6, 60), knots, axis=1)(fine), fine) for n in (0, 1)]
    assert_allclose(pdist(found.reshape(6, -1)), np.hypot(*bands), 1e-6)


@pytest.mark.parametrize("coordinate", ["durations", "360-day calendar"])
def test_periods_are_in_seconds_for_durations_and_days_for_any_calendar(tmp_path, coordinate):
    xr = pytest.importorskip("xarray")
    x, times = np.random.default_rng(0).normal(size=(2, 3, 48)), np.arange(48) * 30
    stored = {
        "durations": ("time", times.astype("m8[s]")),
        "360-day calendar": ("time", times * 24, {"units": "hours since 2000-01-01", "calendar": "360_day"}),
    }
    cube, settings = xr.DataArray(x, {"time": stored[coordinate]}, ("y", "x", "time"), "v"), {"period": 360}
    cube.to_zarr(path := tmp_path / "a.zarr", consolidated=False)
    expected = prepared(cube.assign_coords(time=times), **settings)
    assert_allclose(prepared(path, **settings), expected, atol=1e-9)


@pytest.mark.parametrize("n_points", [3, 4, 5])
def test_the_default_fourier_basis_fits_few_points(n_points):
    assert prepared(np.eye(n_points), basis="fourier").shape[1] <= n_points


def test_columns_named_by_unpunctuated_dates_are_spaced_as_dates():
    months, x = pd.date_range("2020-01", periods=30, freq="MS"), np.random.default_rng(0).normal(size=(5, 30))
    expected = prepared(pd.DataFrame(x, columns=months.strftime("%Y-%m-%d")))
    for form in "%Y%m", "%Y%m%d":
        assert_allclose(prepared(pd.DataFrame(x, columns=months.strftime(form))), expected)


def test_a_number_beside_a_series_of_columns_is_not_part_of_the_curves():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 12))).add_prefix("h")
    assert_allclose(prepared(table.assign(income=1000 * table.h0**2)), prepared(table))


def test_curves_that_cover_little_of_the_span_are_questioned():
    table = as_lists(planted(30)[0])
    with pytest.warns(UserWarning, match="The average curve covers only"):
        prepared(table.assign(t=table.t + np.linspace(0, 10, 30)), times="t")
    with pytest.raises(bc.InputError, match="The average curve covers only"):
        prepared(table.assign(t=table.t + np.linspace(0, 1000, 30)), times="t")


@pytest.mark.parametrize("metric", ["correlation", "kendall"])
def test_coefficients_are_not_correlated(metric):
    with pytest.raises(bc.InputError, match="says nothing about their shapes"):
        bc.AgglomerativeClustering(metric=metric, linkage="average").fit(bc.read(np.eye(9), prepare={"curves": True}))


@pytest.mark.parametrize("model", [bc.KMeans(3, random_state=0), bc.AgglomerativeClustering(3, linkage="average")])
def test_correlation_compares_a_tables_numbers_as_they_are(model):
    x = np.random.default_rng(0).normal(np.arange(6), np.arange(1, 7), (60, 6))
    table = pd.DataFrame(x).add_prefix("h").assign(region=[*"abc"] * 20)
    expected = model.set_params(metric="correlation").fit_predict(x)
    assert_array_equal(model.fit_predict(bc.read(table, prepare=True)), expected)


@pytest.mark.slow
def test_a_cluster_gives_the_same_labels(cluster, tmp_path):
    as_lists(planted()[0]).to_parquet(path := tmp_path / "a.parquet")
    data = bc.read(path, prepare={"curves": {"times": "t"}})
    here = np.asarray(bc.KMeans(5, random_state=0).fit_predict(data))
    with on(cluster):
        assert_array_equal(bc.KMeans(5, random_state=0).fit_predict(data), here)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({"y": [[1.0, 2], [1, 2, 3]], "t": [[0, 1], [0, 1]]}, {"times": "t"}, "row 1 has 3 values, but 't' has 2"),
        ({"y": [[1.0, 2], [1, np.inf, 3]]}, {}, "row 1 holds infinity"),
        ({"y": [[1.0, 2]], "t": [[0, 1]]}, {}, "all hold lists"),
        ({"y": [[1.0, 2]], "t": [["a", "b"]]}, {"times": "t"}, "must hold lists of numbers or of times"),
        ({"y": [[1.0], [2.0]], "t": [[0], [0]]}, {"times": "t"}, "two different times"),
        (np.eye(5), {"n_basis": 6}, "needs that many points"),
        (np.eye(5), {"align": "start"}, "go with a column of lists"),
        (np.eye(5), {"basis": "fourier", "n_basis": 4}, "n_basis is odd"),
        (np.eye(5), {"derivative": 12}, "curves.derivative cannot be '12'"),
        (np.eye(5), {"z_normalise": True}, "Did you mean 'z_normalize'"),
    ],
)
def test_bad_curves_are_refused(data, settings, message):
    with pytest.raises(bc.InputError, match=message):
        prepared(data, **settings)
