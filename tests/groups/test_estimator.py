import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans as ReferenceKMeans

import bigclust as bc
from bigclust import registry
from bigclust.groups import exchange
from bigclust.methods.kmeans.method import KMeansMethod
from tests.support import blobs, frame, on, same_partition

pytestmark = pytest.mark.filterwarnings("ignore:The data shows no clusters")


def shops(sizes, k=3, spread=10.0):
    """Each shop has its own blobs and units, and the shops' rows are mixed."""
    tables = [
        frame(blobs(size, 3, k, spread=spread, seed=shop)[0] * (1 + shop)).assign(shop=shop)
        for shop, size in enumerate(sizes)
    ]
    return pd.concat(tables).sample(frac=1, random_state=0, ignore_index=True)


def grouped(estimator=None, by="shop"):
    return bc.Grouped(estimator or bc.KMeans(3, random_state=0), by=by)


@pytest.fixture
def small_blocks(monkeypatch):
    """Groups of over 150 rows are then fitted from the driver."""
    monkeypatch.setattr(exchange, "block_rows", lambda _: 150)


@pytest.mark.parametrize("name", sorted(registry.METHODS.keys() - {"kmeans"}))
def test_each_group_gets_the_model_of_its_own_rows(name, tmp_path):
    estimator = registry.estimator_class(name)(random_state=0)
    estimator.set_params(**{key: 3 for key in ("n_clusters", "n_components") if key in vars(estimator)})
    model = grouped(estimator).fit(table := shops([70, 60]))
    model.save(tmp_path)
    predicted, own = bc.load(tmp_path).predict(table), table["shop"] == 1
    alone = clone(estimator).fit(rows := table[own].drop(columns="shop"))
    np.testing.assert_array_equal(model.labels_[own], alone.labels_)
    np.testing.assert_array_equal(predicted[own], alone.predict(rows))
    np.testing.assert_array_equal(model.estimators_[1].predict(rows), alone.predict(rows))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_batch_costs_less_than_scikit_learn_and_reports_its_true_inertia(dtype):
    table = shops([300] * 12, k=8, spread=1.5).astype(dict.fromkeys(["x0", "x1", "x2"], dtype))
    weights = np.random.default_rng(0).random(3600)
    model, theirs = grouped(bc.KMeans(8, random_state=0)).fit(table, sample_weight=weights), []
    for shop, rows in table.groupby("shop"):
        x, own = rows.to_numpy()[:, :3], weights[rows.index]
        squares = np.square(x[:, None] - model.estimators_[shop].cluster_centers_).sum(axis=2)
        np.testing.assert_array_equal(model.labels_[rows.index], squares.argmin(axis=1))
        assert model.groups_["inertia"][shop] == pytest.approx(own @ squares.min(axis=1))
        theirs.append(ReferenceKMeans(8, random_state=0).fit(x, sample_weight=own).inertia_)
    assert (model.groups_["inertia"] / theirs).mean() < 1
    more = grouped(bc.KMeans(8, n_init=4, random_state=0)).fit(table, sample_weight=weights)
    ratios = more.groups_["inertia"] / model.groups_["inertia"]
    assert ratios.mean() < 1 >= ratios.max()


@pytest.mark.parametrize("prepare", [True, {"scale": "minmax"}, {"pca": 2}, {"column_weights": {"X0": 4, "x1": 2}}])
@pytest.mark.filterwarnings("ignore:Groups")
def test_each_group_is_prepared_as_it_would_be_alone(prepare):
    table = shops([400, 300, 200])
    table["x1"], own = np.exp(table["x1"] % 3 * table["x2"] % 7) ** 2, table["shop"] == 1
    table.loc[::9, "x0"], table.loc[table["shop"] == 2, "x1"] = np.nan, 5.0
    model = grouped().fit(bc.read(table, prepare=prepare))
    x = bc.Prepare(**({} if prepare is True else prepare)).fit_transform(rows := table[own].drop(columns="shop"))
    expected = np.sqrt(np.nansum(np.square(x[:, None] - model.estimators_[1].cluster_centers_), axis=2))
    np.testing.assert_allclose(model.estimators_[1].transform(rows), expected, rtol=1e-6)
    np.testing.assert_array_equal(model.labels_[own], expected.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(table), model.labels_)
    assert (model.groups_["status"] == "fitted").all()


@pytest.mark.parametrize("has_text", [False, True])
def test_a_group_does_not_depend_on_the_others(small_blocks, has_text):
    table = shops([100, 400, 90, 60], spread=1)
    table = table.assign(kind=table["shop"].astype(str) + (table["x0"] > 0).astype(str)) if has_text else table
    whole, some = grouped().fit(bc.read(table, prepare=True)), table["shop"].isin([1, 2])
    renamed = table[some].assign(shop=-table["shop"])
    np.testing.assert_array_equal(grouped().fit_predict(bc.read(renamed, prepare=True)), whole.labels_[some])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(whole)).predict(table), whole.labels_)


def test_size_limits_hold_in_small_and_large_groups(small_blocks):
    table = shops([120, 400, 20], spread=1)
    with pytest.warns(UserWarning, match="whose fit failed.*'2'.*need more than 20 rows"):
        labels = grouped(bc.KMeans(4, min_size=30, max_size=100, random_state=0)).fit_predict(table)
    assert [np.bincount(labels[table["shop"] == shop]).tolist() for shop in (0, 1)] == [[30] * 4, [100] * 4]


def test_a_fit_that_needs_much_memory_is_left_to_the_driver(monkeypatch):
    table, estimator = shops([50, 60, 70] * 14), bc.KMeans(3, refine=False, random_state=0)
    table = table[table["shop"] < 6]
    expected = grouped(estimator).fit_predict(table)
    monkeypatch.setattr(exchange, "_MIN_PARTITIONS", 2)
    monkeypatch.setattr(KMeansMethod, "reservation", lambda _, n_rows: (10**8 * (n_rows == 60), "a table"))
    model = grouped(estimator).fit(table)
    assert sorted(model._model.large) == [1, 4]
    np.testing.assert_array_equal(model.labels_, expected)


def test_each_group_chooses_its_own_k(tmp_path):
    parts = [frame(blobs(n_rows, 3, k, seed=k)[0]).assign(shop=k) for n_rows, k in [(150, 2), (150, 4), (5, 3)]]
    grouped(bc.KMeans("2:6", random_state=0)).fit(pd.concat(parts)).save(tmp_path)
    model = bc.load(tmp_path)
    assert [model.estimators_[k].n_clusters for k in (2, 4)] == [2, 4]
    assert (model.groups_["status"] == "fitted").all()


@pytest.mark.parametrize("as_lists", [False, True])
def test_curves_are_clustered_as_each_group_s_would_be_alone(as_lists, tmp_path):
    x, shop = np.random.default_rng(0).normal(size=(80, 12)).cumsum(axis=1), np.arange(80) % 2
    x[shop == 1, 3] = np.nan
    curves, prepare = pd.DataFrame({"load": list(x)}) if as_lists else frame(x), {"curves": {"z_normalize": True}}
    model = grouped(bc.AgglomerativeClustering(3)).fit(bc.read(table := curves.assign(shop=shop), prepare=prepare))
    alone = bc.AgglomerativeClustering(3).fit(bc.read(curves[shop == 1], prepare=prepare))
    np.testing.assert_array_equal(model.labels_[shop == 1], alone.labels_)
    model.save(tmp_path)
    np.testing.assert_array_equal(bc.load(tmp_path).predict(table)[shop == 1], alone.predict(curves[shop == 1]))


def test_awkward_groups_follow_their_rules(monkeypatch):
    table = shops([60, 2, 60, 60, 60, 60]).astype({"shop": float})
    shop = table["shop"].copy()
    table.loc[shop == 2, ["x0", "x1", "x2"]] = np.tile([[1.0], [2.0]], (30, 3))
    table.loc[shop == 3, "x0"], table.loc[shop == 3, "x1"], table.loc[shop == 4, "shop"] = np.nan, 7.0, np.nan
    table.loc[shop == 5, ["x0", "x1", "x2"]] = np.nan
    for estimator in bc.KMeans(3, random_state=0), bc.KMeans(3, effort="thorough", random_state=0):
        with pytest.warns(UserWarning, match="Groups |missing key") as caught:
            model = grouped(estimator).fit(bc.read(table, prepare=True))
        assert "too few rows for a model, whose rows are labelled -1: 2 of 5" in str(caught[0].message)
        assert model.groups_["n_clusters"].to_dict() == {0: 3, 1: 0, 2: 2, 3: 3, 5: 0}
        assert ((model.labels_ < 0) == shop.isin([1, 4, 5])).all()
        alone = bc.KMeans(3, random_state=0).fit_predict(table.loc[shop == 3, ["x2"]])
        assert same_partition(model.labels_[shop == 3], alone)
        np.testing.assert_array_equal(model.predict(table), model.labels_)
        assert model.predict(table.assign(shop=3, x2=np.nan)).max() == -1  # Its other columns play no part.
        for new in 9, "03":
            with pytest.warns(UserWarning, match="has not seen"):
                assert (model.predict(table.assign(shop=new)) == -1).all()
        assert list(model.estimators_) == [0, 2, 3]


def test_an_error_in_one_group_costs_only_that_group(monkeypatch):
    train = KMeansMethod.train
    monkeypatch.setattr(KMeansMethod, "train", lambda *args: train(*args) if args[2].n_rows != 40 else 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        model = grouped(bc.KMeans(3, refine=False)).fit(table := shops([30, 40]))
    assert ((model.labels_ < 0) == (table["shop"] == 1)).all()


DAYS = [datetime.date(2024, 1, 10), datetime.date(2024, 1, 9)]


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([10**15, 9], [1e15, 9.0]),
        ([10, 9], ["10.0", "9"]),
        (["a\x1fb", "a"], pd.Categorical(["a\x1fb", "a"])),
        (["7", "007"], ["7", "007"]),
        (DAYS, pd.to_datetime(DAYS)),
        (pd.to_datetime(["2024-01-01 10:00:00.5", "2024-01-01 10:00:00.0"], utc=True),) * 2,
        (DAYS, ["2024-01-10T00:00:00", "2024-01-09"]),
        ([True, False], ["True", "FALSE"]),
        (["True", "False"], [True, False]),
        (["7.0", "1e-07"], [7, 1e-7]),
        ([Decimal("10.50"), Decimal("7.00")], [10.5, 7]),
        (np.array([2**64 - 1, 1], np.uint64),) * 2,
        (pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"), ["2024-01-10 00:00+09:00", "2024-01-08T15:00Z"]),
    ],
)
def test_keys_match_whatever_their_type(trained, given):
    table = shops([30, 40]).assign(side=lambda rows: np.where(rows.index % 2, "b\x1e", ""))
    first, second = (table.assign(shop=table["shop"].map(dict(enumerate(keys)))) for keys in (trained, given))
    model = grouped(by=["shop", "side"]).fit(first)
    assert model.labels_.min() == 0
    np.testing.assert_array_equal(model.predict(second), model.labels_)
    assert model.groups_["n_rows"].tolist() == first.groupby(["shop", "side"]).size().tolist()
    assert model.groups_.index.tolist() == first.groupby(["shop", "side"]).size().index.tolist()
    assert (trained[0], "b\x1e") in model.estimators_
    assert all(key in model.estimators_ for key in list(model.estimators_))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda table: grouped(by="shopp").fit(table), "Did you mean 'shop'"),
        (lambda table: grouped(by=[]).fit(table), "at least one column"),
        (lambda table: grouped().fit(table.to_numpy()), "plain array"),
        (lambda table: grouped().fit(table.assign(shop=None)), "lacks a value in 'shop'"),
        (lambda table: grouped(by="x0").fit(table), "None of the 40 groups.*needs 3 rows"),
        (lambda table: grouped(ReferenceKMeans()).fit(table), "estimator of bigclust"),
        (lambda table: grouped(bc.KMeans(2, must_link=[[0, 1]])).fit(table), "must_link"),
        (lambda table: grouped(bc.DBSCAN(metric="precomputed")).fit(table), "precomputed"),
        (lambda table: grouped().fit(bc.read(table, prepare=bc.Prepare().fit(table))), "has not been fitted"),
        (lambda table: grouped().fit(table).predict(table.drop(columns="shop")), "names the groups"),
        (lambda table: bc.select_k(grouped(), table), "chooses its own k"),
        (lambda table: grouped().fit(table).profile(table), "needs a single model"),
        (lambda table: bc.metrics.silhouette_score(table, grouped().fit(table)), "needs a single model"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(bc.InputError, match=message):
        attempt(shops([20, 20]))


@pytest.mark.parametrize("estimator", [bc.KMeans(3, random_state=0), bc.DBSCAN(6.0)])
def test_a_cluster_gives_the_same_result(estimator, cluster, small_blocks, tmp_path):
    shops([100, 400, 90]).to_parquet(file := tmp_path / "shops.parquet")
    expected = grouped(estimator).fit(file)
    labels = np.asarray(expected.labels_)
    with on(cluster):
        found = grouped(estimator).fit(file)
        np.testing.assert_array_equal(found.labels_, labels)
        np.testing.assert_array_equal(found.predict(file), expected.predict(pd.read_parquet(file)))
    assert found._fitted.digest() == expected._fitted.digest()
