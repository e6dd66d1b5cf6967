import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.methods.mixture.distributions.censored import TruncatedNormal
from tests.support import blobs, on, read_labels, read_record, same_partition, write_lake

SIZES = ["small", "medium", "large", "very large"]
DECLARED = {
    "distributions": {
        "visits": "poisson",
        "hour": {"type": "von_mises", "period": 24},
        "size": {"type": "ordinal", "levels": SIZES},
    },
    "uncertain": ["width", "colour"],
}


def table(n_rows=600, missing=0.1):
    generator = np.random.default_rng(0)
    planted = (generator.random(n_rows) < 0.35).astype(int)
    width = generator.normal(3.0 * planted, 1)
    colour = np.where(
        generator.random(n_rows) < 0.15 + 0.7 * planted, "red", generator.choice(["green", "blue"], n_rows)
    )
    uncertain = generator.random(n_rows) < 0.3
    rows = pd.DataFrame(
        {
            "length": generator.normal(2.0 * planted, 1 + planted),
            "visits": generator.poisson(2 + 6 * planted),
            "hour": generator.vonmises(planted * 3.0, 4) / np.pi * 12 % 24,
            "size": np.array(SIZES)[np.digitize(generator.normal(1.5 * planted), [-0.5, 0.5, 1.5])],
            "width": np.where(uncertain, [f"[{np.floor(w)} {np.floor(w) + 1}]" for w in width], width.astype(str)),
            "colour": np.where(uncertain & (colour != "blue"), "{red, green}", colour),
        }
    )
    return rows.mask(generator.random(rows.shape) < missing), planted


def log_density(cell, own):
    """Return the log-density of one cell in each component, computed by SciPy."""
    if pd.isna(cell):
        return 0
    if own["type"] == "poisson":
        return stats.poisson.logpmf(cell, own["rates"])
    if own["type"] == "von_mises":
        return stats.vonmises.logpdf(cell * np.pi / 12, own["concentrations"], own["means"] * np.pi / 12) + np.log(
            np.pi / 12
        )
    if "levels" in own:
        return np.log(own["probabilities"][:, np.isin(own["levels"], cell.strip("{}").split(", "))].sum(axis=1))
    ends = [float(end) for end in str(cell).strip("[]").split()]
    place = own["means"], np.sqrt(own["variances"])
    return (
        stats.norm.logpdf(ends[0], *place)
        if len(ends) == 1
        else np.log(stats.norm.cdf(ends[1], *place) - stats.norm.cdf(ends[0], *place))
    )


@pytest.fixture(scope="module")
def fitted():
    return bc.MixtureModel(2, random_state=0, **DECLARED).fit(table()[0])


def test_every_type_of_column_is_recovered(fitted):
    own = fitted.distributions_
    assert adjusted_rand_score(table()[1], fitted.labels_) > 0.95
    assert_allclose(own["visits"]["rates"], [2, 8], rtol=0.1)
    assert_allclose(own["hour"]["concentrations"], 4, rtol=0.25)
    assert_allclose(own["width"]["means"], [0, 3], atol=0.2)
    shares = pd.crosstab(table()[1], table()[0]["size"], normalize="index")[SIZES]
    assert_allclose(own["size"]["probabilities"], shares, atol=0.04)
    assert fitted.n_parameters_ == 1 + 4 + 2 + 4 + 5 + 4 + 4


def test_the_likelihood_is_that_of_the_observed_cells(fitted):
    rows = table()[0][:60]
    expected = [
        logsumexp(
            np.log(fitted.weights_) + sum(log_density(row[name], own) for name, own in fitted.distributions_.items())
        )
        for _, row in rows.iterrows()
    ]
    assert_allclose(fitted.score_samples(rows), expected, rtol=1e-9)


def test_chunks_workers_weights_and_saving_change_nothing(fitted, cluster, tmp_path):
    rows = table()[0]
    with on(cluster):
        spread = bc.MixtureModel(2, random_state=0, **DECLARED).fit(dd.from_pandas(rows, npartitions=5))
        assert_array_equal(spread.labels_.compute(), fitted.labels_)
    assert spread.log_likelihood_ == pytest.approx(fitted.log_likelihood_)
    doubled = bc.MixtureModel(2, random_state=0, **DECLARED).fit(rows, sample_weight=2)
    assert doubled.log_likelihood_ == pytest.approx(2 * fitted.log_likelihood_)
    spread.save(tmp_path)
    assert_allclose(bc.load(tmp_path).predict_proba(rows[rows.columns[::-1]]), fitted.predict_proba(rows), atol=1e-4)


def test_imputation_fills_only_what_is_unknown(fitted):
    rows, whole = table()[0].set_axis(range(600, 0, -1)), table(missing=0)[0]
    rows.loc[600, "colour"] = "purple"
    filled = fitted.impute(rows)
    assert filled.notna().all().all()
    for name in "length", "visits", "hour", "size":
        assert filled[name].mask(rows[name].isna()).equals(rows[name])
    assert filled.colour[600] == "purple"
    assert set(filled.colour[rows.colour == "{red, green}"]) == {"red", "green"}
    assert filled.width[rows.width == "[2.0 3.0]"].between(2, 3).all()
    errors = (filled.visits.to_numpy() - whole.visits)[rows.visits.isna().to_numpy()]
    assert errors.std() < 0.75 * whole.visits.std()
    lazy = fitted.impute(dd.from_pandas(rows, npartitions=3, sort=False)).compute()
    assert lazy.colour.tolist() == filled.colour.tolist()


def test_censored_and_circular_columns_get_the_maximum_likelihood_estimates():
    generator = np.random.default_rng(0)
    values, angles = generator.normal(5, 2, 300), generator.vonmises(3, 20, 300)
    low, high = (
        np.where(values < 3, -np.inf, np.floor(np.minimum(values, 7))),
        np.where(values > 7, np.inf, np.ceil(np.maximum(values, 3))),
    )
    counts = generator.poisson(4, 300)
    seconds = np.round(angles / 2 / np.pi * 86_400 % 86_400).astype(int)
    rows = pd.DataFrame(
        {
            "range": [f"[{a}, {b}]" for a, b in zip(low, high, strict=True)],
            "angle": angles,
            "clock": [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds],
            "stamp": pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds + 86_400 * counts, "s"),
            "count": np.where(counts >= 5, "[5 inf]", np.where(counts < 2, "[0 1]", counts.astype(str))),
        }
    )
    types = {"angle": "von_mises", "clock": "time_of_day", "stamp": "time_of_day", "count": "poisson"}
    own = bc.MixtureModel(distributions=types, uncertain=["range", "count"]).fit(rows).distributions_
    expected = stats.norm.fit(stats.CensoredData.interval_censored(low, high))
    assert_allclose([own["range"]["means"][0], own["range"]["variances"][0] ** 0.5], expected, rtol=1e-3)
    concentration, mean, _ = stats.vonmises.fit(angles, fscale=1)
    for name in "angle", "clock", "stamp":
        found = own[name]["concentrations"][0], own[name]["means"][0] / own[name]["period"] * 2 * np.pi
        assert_allclose(found, [concentration, mean], rtol=1e-3)
    rates = np.linspace(3, 5, 2001)[:, None]
    chances = np.where(
        counts >= 5,
        stats.poisson.sf(4, rates),
        np.where(counts < 2, stats.poisson.cdf(1, rates), stats.poisson.pmf(counts, rates)),
    )
    assert own["count"]["rates"][0] == pytest.approx(rates[np.log(chances).sum(axis=1).argmax(), 0], abs=2e-3)


def test_truncated_moments_hold_in_the_tails():
    low, high = np.array([[-1, 2], [40, 41], [-1e100, -50], [3, 3 + 1e-9], [1e9, 1e100], [1e20, 1e20]]).T
    within = TruncatedNormal.between(low, high)
    assert_allclose(within.mean[:3], stats.truncnorm.mean(low[:3], high[:3]))
    assert_allclose(within.variance[:2], stats.truncnorm.var(low[:2], high[:2]), rtol=1e-4)
    assert_allclose(within.log_mass[2:4], [stats.norm.logcdf(-50), stats.norm.logpdf(3) + np.log(1e-9)])
    assert_allclose(within.mean[3:], low[3:])
    assert np.isfinite(within).all()


def test_arrays_declare_by_position_and_ordinals_take_intervals():
    generator = np.random.default_rng(0)
    planted = generator.integers(2, size=300)
    x = (
        np.column_stack(
            [generator.poisson(1 + 20 * planted), 2 + 8 * planted, generator.integers(8, 11, 300) + 2 * planted]
        )
        * 1.0
    )
    x[0, 1] = np.nan
    model = bc.MixtureModel(2, distributions={0: "poisson", 1: "categorical", 2: "ordinal"}, random_state=0).fit(x)
    assert adjusted_rand_score(planted, model.labels_) == 1
    assert model.distributions_[2]["levels"] == ["8", "9", "10", "11", "12"]
    assert model.impute(x)[0, 1] == 2 + 8 * planted[0]
    rows = pd.DataFrame({"grade": ["1", "2", "2", "3", "10", "[2 10]", "{2,3,10}"]})
    scores = bc.MixtureModel(distributions={"grade": "ordinal"}, uncertain=["grade"]).fit(rows).score_samples(rows)
    assert_allclose(scores[-2:], logsumexp(scores[2:5]))


def test_a_column_with_more_distinct_intervals_than_the_limit_on_categories(cli, tmp_path):
    values = np.random.default_rng(0).normal(np.arange(12_000) % 2 * 20)
    lake = write_lake(tmp_path / "lake", pd.DataFrame({"v": [f"[{v} {v + 0.5}]" for v in values]}), [5000, 7000])
    code, printed = cli("fit", lake, "--method=mixture", "-k2", "--set=model.uncertain=[v]", "--out", tmp_path / "out")
    assert code == 0, printed
    assert adjusted_rand_score(values > 10, read_labels(tmp_path / "out").cluster) == 1
    assert read_record(tmp_path / "out")["new_categories"] == {}


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *[("width", cell) for cell in ("[0.45 0.25]", "[0.25", "[1 2 3]", "[a b]", "wide", "{1,2}")],
        *[("colour", cell) for cell in ("{red", "{}", "{red,,green}", "[red")],
        ("visits", -1),
        ("visits", 2.5),
        ("size", "huge"),
    ],
)
def test_a_bad_cell_is_located(column, cell, fitted, tmp_path):
    rows = table(40)[0]
    rows.loc[33, column] = cell
    lake = write_lake(tmp_path, rows, [30, 10])
    for action in bc.MixtureModel(2, **DECLARED).fit, fitted.score:
        with pytest.raises(bc.InputError, match=f"Column '{column}' of part-1.parquet, row 3 is"):
            action(lake)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distributions": {"visits": "poison"}}, "Did you mean 'poisson'"),
        ({"distributions": {"visit": "poisson"}}, "Did you mean 'visits'"),
        ({"distributions": {"hour": {"type": "von_mises", "perod": 24}}}, "Did you mean 'period'"),
        ({"distributions": {"hour": "von_mises"}}, "probably not in radians"),
        ({"distributions": {"hour": "time_of_day"}}, "probably not in seconds"),
        ({"distributions": {"size": "ordinal"}}, "no order of their own"),
        ({"distributions": {"width": "gaussian"}}, "declared uncertain"),
        ({"distributions": {"hour": "von_mises"}, "uncertain": ["hour"]}, "cannot be uncertain"),
    ],
)
def test_bad_declarations(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.MixtureModel(2, **settings).fit(table(40)[0])


def test_other_spellings_of_intervals(tmp_path):
    plain = pd.DataFrame({"v": [*map(str, np.arange(200) / 8), "[1 2]", "[-3 4.5]", None]})
    expected = (model := bc.MixtureModel(uncertain="v").fit(plain)).log_likelihood_
    plain.to_csv(tmp_path / "plain.csv")
    spelled = plain.replace({"[1 2]": " [ 1, +2 ]", "[-3 4.5]": "[-3:45e-1]"}).fillna("?")
    lists = pd.DataFrame({"v": [*np.arange(200).repeat(2).reshape(-1, 2) / 8, [1, 2], [-3, 4.5], None]})
    for data in bc.read(tmp_path / "plain.csv", "v"), spelled, spelled.astype("category"), lists:
        assert bc.MixtureModel(uncertain="v").fit(data).log_likelihood_ == pytest.approx(expected)
    assert_allclose(model.score_samples(plain[:200].astype(float)), model.score_samples(plain)[:200])


def test_columns_and_rows_with_no_values():
    rows = table(60, missing=0)[0].assign(length=np.nan, visits=np.nan, hour=np.nan, size=None)
    rows.loc[5] = None
    model = bc.MixtureModel(2, random_state=0, **DECLARED).fit(rows)
    assert_array_equal(np.flatnonzero(model.labels_ < 0), [5])
    assert_allclose(model.predict_proba(rows)[5], model.weights_)


@pytest.mark.parametrize(("n_rows", "published", "most_against"), [(475, -11386.265, 42), (506, -12030.338, 45)])
def test_the_prostate_data_reaches_the_published_likelihood(shared, n_rows, published, most_against):
    rows = pd.read_csv(shared / f"mixed/prostate_{n_rows}.csv")
    for seed in range(3):
        model = bc.MixtureModel(2, random_state=seed).fit(rows.drop(columns="stage"))
        against = np.count_nonzero(model.labels_ != rows.stage - 3)
        assert (model.n_parameters_, round(model.log_likelihood_, 3)) == (55, published)
        assert min(against, n_rows - against) <= most_against
        assert model.labels_.min() == 0


def test_a_latent_class_model_of_the_marketing_survey(shared):
    rows = pd.read_csv(shared / "mixed/marketing_text.csv", keep_default_na=False, na_values=[""])
    model = bc.MixtureModel(3, random_state=0).fit(rows)
    assert np.bincount(model.labels_).sum() == 8993
    assert model.n_parameters_ == 2 + 3 * (rows.nunique() - 1).sum()
    alone = sum((counts := rows[name].value_counts()) @ np.log(counts / counts.sum()) for name in rows)
    assert bc.MixtureModel().fit(rows).log_likelihood_ == pytest.approx(alone)
    assert model.log_likelihood_ > alone + 10_000


def test_fit_report_and_impute_from_the_command_line(fitted, cli, tmp_path):
    rows, out = table()[0], tmp_path / "out"
    rows.assign(key=range(len(rows))).to_csv(data := tmp_path / "data.csv", index=False)
    settings = (f"--set=model.{name}={json.dumps(value)}" for name, value in DECLARED.items())
    code, printed = cli("fit", data, "--method=mixture", "-k2", "--id=key", *settings, "--out", out)
    assert code == 0, printed
    assert read_record(out)["log_likelihood"] == pytest.approx(fitted.log_likelihood_)
    assert "von_mises" in (out / "report.html").read_text()
    code, printed = cli("impute", out, data, tmp_path / "filled.parquet")
    assert code == 0, printed
    filled = pd.read_parquet(tmp_path / "filled.parquet").set_index("key").rename_axis(None)
    pd.testing.assert_frame_equal(filled[rows.columns], fitted.impute(rows), atol=1e-3)


def test_booleans_are_categories_and_the_command_line_chooses_k(cli, tmp_path):
    x, planted, _ = blobs(600, 2, 3, spread=30)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(flag=np.arange(600) % 2 == 0)
    table.to_parquet(tmp_path / "rows.parquet")
    assert cli("fit", tmp_path / "rows.parquet", "--method=mixture", "--no-report", "--out", tmp_path / "out")[0] == 0
    assert same_partition(bc.load(tmp_path / "out").predict(table), planted)
