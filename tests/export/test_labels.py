"""A query gives the labels that `predict` gives, in DuckDB and in PostgreSQL."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigclust as bc
from tests.stored.kinds import FOLDER

pytestmark = [pytest.mark.usefixtures("no_verdicts"), pytest.mark.filterwarnings("ignore::UserWarning")]

KINDS = ["o'brien", 'say "hi"', "back\\slash'; --", "café", "Tab\there", "100%", "7"]


def rows(n_rows, seed, *, is_later=False):
    """Every kind of column, with missing values. Later rows also have what training never saw."""
    generator = np.random.default_rng(seed)
    groups, start = generator.integers(4, size=n_rows), datetime.datetime(2020, 1, 1)

    def number(step):
        return step * groups + generator.normal(size=n_rows)

    def sometimes(values, *others):
        picks = generator.integers(30, size=n_rows)
        return [others[pick] if pick < len(others) else own for own, pick in zip(values, picks, strict=True)]

    spellings = [" café\n", unicodedata.normalize("NFD", "café"), "O'BRIEN", "7.0", "new", "", "NULL"] * is_later
    kinds = np.array(KINDS)[(groups + generator.integers(4, size=n_rows))].tolist()
    columns = {
        "a": sometimes(number(2), None, np.nan, -9999.0, *[1e-200, 5e-324, 99999.0] * is_later),
        'b "quoted"': pa.array(sometimes(number(-1) * 100, None, *[-999.9] * is_later), pa.float32()),
        "heavy": sometimes(np.exp(1.5 * number(0.3)), None, *[1e300] * is_later),
        "visits": sometimes(generator.poisson(1 + 3 * groups).tolist(), None),
        "flag": sometimes((number(1) > 1.5).tolist(), None),
        "when": sometimes([start + datetime.timedelta(days=days) for days in number(1) * 30], None),
        "pair": sometimes(np.column_stack([number(1), number(0)]).tolist(), None, [None, 1.0], [np.nan, 0.0]),
        "kind": sometimes(kinds, None, *spellings),
        "size": sometimes(np.round(number(1) / 2).clip(0, 2) + 0.0, None, np.nan, *[9.0] * is_later),
        "lat": sometimes(number(3) * 4, None),
        "lon": sometimes((175 + number(2) * 4 + 180) % 360 - 180, None),
    }
    table = pa.table(columns)
    return pa.concat_tables([table, pa.Table.from_pylist([{}], table.schema)])


TRAINING, LATER = rows(400, 0), rows(300, 1, is_later=True)
NUMBERS = ["a", 'b "quoted"', "visits", "flag"]
EVERYTHING = {"columns": TRAINING.column_names[:-2], "categorical": "size", "prepare": True}
FEW = {"columns": [*NUMBERS, "kind"], "prepare": True}
PLACES = {"coordinates": ["lon", "lat"]}
DISTRIBUTIONS = {"visits": "poisson", "size": "ordinal", "lon": {"type": "von_mises", "period": 360}}
CASES = {
    "k-means": (bc.KMeans(5), EVERYTHING | {"prepare": {"column_weights": {"kind": 9, "pair": 3, "flag": 0}}}),
    "one cluster": (bc.KMeans(1), {"columns": "a"}),
    "minmax": (bc.KMeans(5), {"columns": [*NUMBERS, "kind"], "prepare": {"scale": "minmax", "normalize": True}}),
    "pca": (bc.KMeans(5), EVERYTHING | {"prepare": {"pca": 3, "whiten": True}}),
    "cosine": (bc.KMeans(5, metric="cosine", trim=0.1), FEW),
    "correlation": (bc.KMeans(5, metric="correlation", trim=0.1), {"columns": [*NUMBERS, "pair"]}),
    "mahalanobis": (bc.KMeans(5, metric="mahalanobis", trim=0.1), {"columns": [*NUMBERS, "pair"]}),
    "haversine": (bc.KMeans(5, metric="haversine_km", trim=0.1), PLACES),
    "pairs": (bc.KMeans(3, must_link=[[0, 1]]), {"columns": NUMBERS}),
    "size limits": (bc.KMeans(4, min_size=99), FEW),
    "territories": (bc.KMeans(4, metric="haversine_km", max_size=98), PLACES),
    "fuzzy": (bc.FuzzyCMeans(3, metric="haversine_km"), PLACES),
    "streaming": (bc.StreamingKMeans(4), FEW),
    "bisecting": (bc.BisectingKMeans(6, levels=[9]), FEW),
    "ward": (bc.AgglomerativeClustering(4, summary_size=60), {"columns": NUMBERS, "prepare": True}),
    "spherical": (bc.GaussianMixture(3, covariance_type="spherical"), {"columns": NUMBERS}),
    "mixture": (bc.MixtureModel(4, distributions=DISTRIBUTIONS), {"exclude": ["heavy", "lat"]}),
    "latent classes": (bc.MixtureModel(3, distributions={"kind": "categorical"}), {"columns": ["kind", "flag"]}),
}
_FITTED = {}


def fitted(case):
    if case not in _FITTED:
        estimator, roles = CASES[case]
        _FITTED[case] = estimator.set_params(random_state=0).fit(bc.read(TRAINING, **roles))
    return _FITTED[case]


def assert_as_predicted(database, model, table, **options):
    found = database.run(model.to_sql("rows", database.dialect, **options), table)
    assert list(found) == [*table.column_names, "cluster"]
    np.testing.assert_array_equal(found["cluster"], model.predict(table))


@pytest.mark.parametrize("case", CASES)
def test_labels_equal_predictions(database, case):
    assert_as_predicted(database, fitted(case), LATER)


@pytest.mark.parametrize("case", ["pca", "correlation", "haversine", "bisecting", "mixture"])
def test_labels_on_arrays_equal_predictions(database, on_arrays, case):
    assert_as_predicted(database, fitted(case), LATER)


@pytest.mark.parametrize("dialect", ["bigquery", "databricks", "snowflake", "spark"])
def test_a_dialect_that_is_only_generated_parses(dialect):
    import sqlglot

    query = sqlglot.parse_one(fitted("minmax").to_sql("shop.rows", dialect), dialect)
    assert query.named_selects[-1] == "cluster"
    assert {"o'brien", "back\\slash'; --"} < {one.this for one in query.find_all(sqlglot.exp.Literal)}


def test_matched_ids_and_a_preparation_that_came_with_an_array(database):
    table = TRAINING.select(NUMBERS)
    model = bc.KMeans(3, random_state=0).fit(bc.Prepare().fit_transform(table))
    own = np.asarray(model.labels_)
    assert (model.match_ids(fitted("bisecting"), TRAINING).labels_ != own).any()
    assert_as_predicted(database, model, LATER)


@pytest.mark.parametrize("name", ["mixture", "result"])
def test_a_model_of_version_1(database, name):
    table = pa.Table.from_pandas(pd.read_csv(FOLDER / "version-1/rows.csv").eval("second = 3600 * hour"))
    assert_as_predicted(database, bc.load(FOLDER / "version-1" / name), table)


def test_categories_of_any_type(database):
    start, codes = datetime.datetime(2020, 1, 1, 5, 30), (np.arange(90) % 3).tolist()
    times = [start + datetime.timedelta(days=code) for code in codes]
    columns = {
        "time": times,
        "zoned": pa.array(times, pa.timestamp("us", "UTC")),
        "day": [time.date() for time in times],
        "large": [2**53 + code for code in codes],
        "single": pa.array([code / 10 for code in codes], pa.float32()),
    }
    for name in (table := pa.table(columns)).column_names:
        assert_as_predicted(database, bc.KMeans(3).fit(bc.read(table, name, categorical=name)), table)


def test_a_row_that_predict_refuses_gets_null(database, on_arrays):
    table = pa.table({"n": [1.0, 2, 8, 9], "pair": [[0.0, 1], [1, 0], [5, 6], [6, 5]]})
    model = bc.MixtureModel(2, distributions={"n": "poisson"}, random_state=0).fit(table)
    bad = pa.table({"n": [1.0, -1, 1.5, np.inf, 1, 1], "pair": [[0.0, 1]] * 4 + [[0.0], [0, -np.inf]]})
    assert database.run(model.to_sql("rows", database.dialect), bad)["cluster"] == (model.labels_[0], *[None] * 5)


def test_any_name_stays_a_name(database):
    names = ['a"; DROP TABLE t; --', "line\nbreak", "é" * 40, "select", "Cluster"]
    table = pa.table(dict(zip(names, np.random.default_rng(0).normal(size=(5, 50)), strict=True)))
    model, name = bc.KMeans(3).fit(table), 'my "table"; --'
    found = database.run(model.to_sql(name, database.dialect), table, name)
    assert len(found) == 6 and found["cluster_cluster"] == tuple(model.labels_)
    assert model.to_sql('"my.shop".sales', database.dialect).count('"my.shop"."sales"') == 1


def test_more_clusters_and_columns_than_postgres_has_room_for_in_a_select(database):
    x = np.random.default_rng(0).normal(size=(1700, 1700)).round(2)
    for centres in x[:, :2], x[:3]:
        model, width = bc.KMeans(len(centres), init=centres, max_iter=1).fit(centres), centres.shape[1]
        table = pa.table({"vector": x[-20:, :width].tolist()})
        assert_as_predicted(database, model, table, columns="vector")


def test_a_table_that_was_loaded_from_the_fitted_csv(database, tmp_path):
    generator = np.random.default_rng(0)
    cells = {
        "member": ["yes", "no"],
        "declared": ["T", "F"],
        "paid": ["TRUE", "FALSE", "NA"],
        "spend": ["$1,200.50", "3.25", " 2,750", "?", "NA"],
        "band": ["1,000", "2,000", "500", "NA"],
        "day": ["2020-01-05", "2021-06-01 12:00:00", "NA"],
        "seen": ["2020-01-01T12:00:00+02:00", "2020-01-01T12:00:00Z", "NA"],
    }
    text = pd.DataFrame({name: generator.choice(own, 200) for name, own in cells.items()})
    text.to_csv(path := tmp_path / "rows.csv", index=False)
    typed = text.assign(member=text.member == "yes", declared=text.declared == "T")
    kmeans = bc.KMeans(8, effort="fast", random_state=0).fit(
        bc.read(path, list(cells), categorical="band", prepare=True)
    )
    mixture = bc.MixtureModel(2, distributions={"declared": "categorical"}, n_init=1, random_state=0)
    for model in kmeans, mixture.fit(bc.read(path, ["declared", "member"])):
        found = database.run(model.to_sql("rows", database.dialect), pa.Table.from_pandas(typed))
        assert found["cluster"] == tuple(np.asarray(model.labels_))
    assert (kmeans.predict(text.assign(member=typed.member)) == np.asarray(kmeans.labels_)).all()
