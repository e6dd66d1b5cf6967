import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, preprocessing
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigclust as bc
from tests.conftest import ROOT
from tests.support import blobs, frame, read_labels, read_record

X = blobs(400, 5, 3, spread=2)[0] * [1, 10, 100, 1, 5] + 7


@parametrize_with_checks([bc.Prepare()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"scale": "auto"}, preprocessing.StandardScaler()),
        ({"scale": "minmax"}, preprocessing.MinMaxScaler()),
        ({"scale": "none", "normalize": True}, preprocessing.Normalizer()),
        ({"scale": "none", "pca": 3}, decomposition.PCA(3)),
        ({"scale": "none", "pca": 0.999, "whiten": True}, decomposition.PCA(0.999, whiten=True)),
        ({"scale": "none", "steps": ["RobustScaler"]}, preprocessing.RobustScaler()),
        ({"scale": "none", "steps": [{"name": "TruncatedSVD", "n_components": 2}]}, decomposition.TruncatedSVD(2)),
        ({"scale": "minmax", "steps": ["StandardScaler"], "pca": 5}, None),
    ],
)
def test_matches_scikit_learn(settings, reference):
    if reference is None:
        expected = decomposition.PCA().fit_transform(preprocessing.scale(X))
    else:
        expected = reference.fit_transform(X)
    found = bc.Prepare(**settings).fit(frame(X)).transform(frame(X).iloc[:, ::-1])
    assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-7)


def test_auto_does_not_scale_arrays_lists_or_coordinates():
    assert_array_equal(bc.Prepare().fit_transform(X), X)
    assert_array_equal(bc.Prepare().fit_transform(pd.DataFrame({"vector": list(X)})), X)
    assert_array_equal(bc.Prepare().fit_transform(bc.read(frame(X), coordinates=["x2", "x1"])), X[:, [2, 1]])


def test_misleading_columns_are_left_out_with_reasons():
    generator, n = np.random.default_rng(0), 300
    kept = {"price": generator.integers(10**6, size=n), "order": generator.integers(4, size=n), "paid": [0.0, 1] * 150}
    table = pd.DataFrame(kept).assign(
        serial=np.arange(n) * 10,
        shuffled=generator.permutation(n),
        customerID=generator.integers(9, size=n),
        zip_code=generator.integers(10**4, 10**5, n),
        remark=[f"note {number}" for number in range(n)],
        same=1.5,
        nothing=np.nan,
        nested=[{"a": 1}] * n,
    )
    preparation = bc.Prepare().fit(table)
    assert list(preparation.treatments_) == list(kept)
    assert preparation.left_out_.keys() == set(table) - set(kept)
    assert list(bc.Prepare().fit(bc.read(table, ["serial", "same"])).treatments_) == ["serial", "same"]


def test_the_heavy_tail_transform_is_monotonic_and_independent_of_units():
    values = np.random.default_rng(0).lognormal(0, 3, (5000, 1))
    transformed = bc.Prepare().fit_transform(frame(values))
    assert transformed.max() <= 4
    assert np.subtract(*np.quantile(transformed, [0.9, 0.1])) > 1
    assert (np.diff(transformed[values[:, 0].argsort(), 0]) >= 0).all()
    assert_allclose(bc.Prepare().fit_transform(frame(values * 1e6 + 3)), transformed, atol=1e-6)


def test_categories_are_matched_by_value_and_new_ones_counted(cli, tmp_path):
    (lake := tmp_path / "lake").mkdir()
    for number, kinds in enumerate([["a", "b", None] * 400, ["b", "a"] * 300 + ["rare", "rarer"]]):
        kind = pd.Categorical(kinds, pd.Series(kinds).dropna().unique())
        pd.DataFrame({"kind": kind, "size": np.resize([0.0, 0, 0, 0, 1], len(kinds))}).to_parquet(
            lake / f"{number}.parquet"
        )
    preparation = bc.Prepare().fit(lake)
    assert list(preparation.get_feature_names_out()) == ["size", "kind=a", "kind=b", "kind=(other)"]
    new = pd.DataFrame({"kind": ["b", "unheard of", None, "rare"], "size": 0.0})
    assert_array_equal(preparation.transform(new)[:, 1:], [[0, 1, 0], [0, 0, 1], [np.nan] * 3, [0, 0, 1]])
    new.to_parquet(tmp_path / "new.parquet")
    cli("fit", lake, "-k", 2, "--no-report", "--out", tmp_path / "fit")
    _, printed = cli("predict", tmp_path / "fit", tmp_path / "new.parquet", "--no-report", "--out", tmp_path / "new")
    assert read_record(tmp_path / "new")["new_categories"] == {"kind": 1}
    assert "with a new category in 'kind': 1." in printed


def test_skewed_mixed_rows_always_fill_k_clusters():
    generator = np.random.default_rng(0)
    table = frame(generator.pareto(0.5, (2000, 2))).assign(
        kind=generator.choice(list("abc"), 2000, p=[0.9, 0.09, 0.01])
    )
    x = bc.Prepare().fit_transform(table)
    assert all(len(np.unique(bc.KMeans(k, random_state=0).fit(x).labels_)) == k for k in range(2, 41, 6))


def test_a_dominant_column_is_reported(cli, tmp_path):
    frame(X).to_parquet(tmp_path / "a.parquet")
    assert "'x2' would dominate" in cli("inspect", tmp_path / "a.parquet", "--scale", "none")[1]
    assert "dominate" not in cli("inspect", tmp_path / "a.parquet")[1]


def run_example(cli, name, data, out):
    code, printed = cli("run", ROOT / f"pipelines/{name}.yaml", "--var", f"data={data}", "--out", out, "--no-report")
    assert code == 0, printed
    return read_labels(out)


def test_kdd(cli, shared, tmp_path):
    labels = run_example(cli, "kdd", path := shared / "real/kddcup99_10pct.parquet", tmp_path).sort_values("row")
    assert adjusted_rand_score(pd.read_parquet(path).label, labels.cluster) >= 0.9


def test_penguins(cli, shared, tmp_path):
    labels = run_example(cli, "penguins", shared / "mixed/penguins.csv", tmp_path)
    assert (len(labels), set(labels.cluster)) == (344, {0, 1, 2})
    assert read_record(tmp_path)["n_rows_with_missing"] == 11
    assert 2850 < pd.read_csv(tmp_path / "model/centers.csv").body_mass_g.min() < 4000


def test_flight_labels_match_their_input_rows(cli, shared, tmp_path):
    flights = pd.read_parquet(shared / "real/nycflights13_flights.parquet")[::5]
    flights.to_parquet(tmp_path / "lake", partition_cols=["month"], index=False)
    labels = run_example(cli, "flights", tmp_path / "lake", tmp_path / "out")
    assert {"flight", "tailnum", "month", "year"} <= read_record(tmp_path / "out")["left_out"].keys()
    assert len(labels) == len(flights)
    model = bc.load(tmp_path / "out")
    for file, rows in labels.groupby("file"):
        assert_array_equal(model.predict(pd.read_parquet(tmp_path / "lake" / file))[rows.row], rows.cluster)


def test_word2vec(cli, shared, tmp_path):
    table = pd.read_parquet(shared / "real/word2vec_googlenews_8k.parquet")
    vectors = table.drop(columns="word").to_numpy()
    pd.DataFrame({"word": table.word, "embedding": list(vectors)}).to_parquet(tmp_path / "words.parquet")
    labels = run_example(cli, "word2vec", tmp_path / "words.parquet", tmp_path / "out")
    similarity = preprocessing.normalize(vectors) @ bc.load(tmp_path / "out").cluster_centers_.T
    assert_allclose(labels.sort_values("row").distance, 1 - similarity.max(axis=1), atol=1e-5)
    cluster_of = labels.set_index("word").cluster
    assert cluster_of["Monday"] == cluster_of["Tuesday"] != cluster_of["football"]


def test_a_date_is_left_out_only_if_it_increases_with_the_row_number():
    generator = np.random.default_rng(0)
    days = {"logged": np.arange(500) + generator.integers(5, size=500), "born": generator.integers(9000, size=500)}
    table = pd.DataFrame({name: pd.to_datetime(values, unit="D") for name, values in days.items()})
    assert list(bc.Prepare().fit(table).left_out_) == ["logged"]
    assert not bc.Prepare().fit(bc.read(table, ["logged", "born"])).left_out_
    assert not bc.Prepare().fit(table[["logged"]]).left_out_
