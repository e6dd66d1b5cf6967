import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import bigclust as bc
from bigclust.methods.kmeans.size_limits import fitting
from bigclust.methods.kmeans.size_limits.limits import Limits
from bigclust.methods.kmeans.size_limits.transport import transport
from tests.support import blobs, frame, on, read_labels, read_record, write_lake

pytestmark = pytest.mark.filterwarnings("ignore:The data shows no clusters")


@pytest.fixture(params=["in memory", "sampled"])
def either_way(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 256)


def uneven(n_rows=3000, width=2):
    x, groups, _ = blobs(3 * n_rows, width, 5, spread=4)
    return x[np.random.default_rng(0).random(len(x)) < 0.6**groups][:n_rows]


def fit(x, k, low, high, weights=None, **settings):
    model = bc.KMeans(k, min_size=low, max_size=high, random_state=0, **settings).fit(x, sample_weight=weights)
    sizes = np.bincount(model.labels_ + 1, weights, k + 1)[1:]
    assert (low or 0) - 1e-9 <= sizes.min()
    assert sizes.max() <= (high or np.inf) + 1e-9
    return model


def least_cost(costs, low, high):
    """The Hungarian method, with a column for each place in each cluster. The first `low` must be filled."""
    places = costs.repeat(high, axis=1)
    rows, columns = linear_sum_assignment(places - 1e5 * np.tile(np.arange(high) < low, costs.shape[1]))
    return places[rows, columns].sum()


@pytest.mark.parametrize(("k", "low", "high"), [(4, 30, 30), (4, 0, 33), (4, 27, 120), (9, 12, 15), (40, 3, 3)])
def test_the_assignment_is_optimal_from_any_prices(k, low, high):
    generator = np.random.default_rng(k + low)
    costs = generator.integers(9, size=(120, k)) + 5 * generator.random(k) + (low % 2) * generator.random((120, k))
    limits = Limits(np.full(k, float(low)), np.full(k, float(high)), 120.0)
    for start in np.zeros(k), generator.normal(size=k):
        labels, prices = transport(costs, np.ones(120), limits, start)
        assert not limits.excess(np.bincount(labels, minlength=k)).any()
        assert costs[np.arange(120), labels].sum() == pytest.approx(least_cost(costs, low, high))
        np.testing.assert_allclose((costs + prices)[np.arange(120), labels], (costs + prices).min(axis=1))


@pytest.mark.parametrize(("low", "high"), [(150, 150), (None, 170), (130.5, None)])
def test_the_labels_are_near_the_best_for_the_centres_which_are_their_means(either_way, low, high):
    model = fit(x := uneven(600), 4, low, high)
    costs = model.transform(x) ** 2
    np.testing.assert_allclose(model.cluster_centers_, frame(x).groupby(model.labels_).mean())
    assert model.inertia_ == pytest.approx(costs[np.arange(600), model.labels_].sum())
    assert model.inertia_ <= 1.005 * least_cost(costs, int(np.ceil(low or 0)), high or 210)
    assert (model.predict(x) == model.labels_).mean() > 0.97


@pytest.mark.parametrize("n_distinct", [1, 3, 1500])
def test_identical_rows_are_shared_out(either_way, n_distinct):
    x = uneven()
    x[n_distinct:] = x[np.arange(3000 - n_distinct) % min(n_distinct, 3)]
    fit(x, 6, 500, 500)


@pytest.mark.parametrize("kind", ["skewed", "whole", "equal", "some zero"])
def test_the_limits_are_on_weight(either_way, kind):
    generator, margin = np.random.default_rng(1), 0.002 * (kind == "skewed")
    weights = {
        "skewed": generator.lognormal(size=3000),
        "whole": generator.integers(1, 500, 3000).astype(float),
        "equal": np.full(3000, 0.1),
        "some zero": np.arange(3000) % 3 * 1.0,
    }[kind]
    weights[0] += -weights.sum() % 5 * (kind == "whole")
    fit(uneven(), 5, weights.sum() / 5 * (1 - margin), weights.sum() / 5 * (1 + margin), weights)


def test_a_few_heavy_rows_are_packed_just_where_that_is_possible():
    generator, ways = np.random.default_rng(0), np.array(list(itertools.product(range(3), repeat=8)))
    for _ in range(6):
        weights = generator.integers(1, 20, 8).astype(float)
        best = np.max([(ways == cluster) @ weights for cluster in range(3)], axis=0).min()
        fit(generator.normal(size=(8, 2)), 3, None, best, weights)
    with pytest.raises(bc.InputError, match="No way was found"):
        fit(np.eye(3), 2, None, 6, np.array([4.0, 4, 3]))


def test_territories_on_the_sphere_may_span_the_date_line(either_way):
    generator = np.random.default_rng(0)
    longitudes = np.repeat([180, 0], [400, 200]) + generator.normal(size=600)
    places = np.c_[generator.normal(size=600), (longitudes + 180) % 360 - 180]
    model = fit(places, 3, 200, 200, metric="haversine_km")
    assert np.sort(np.abs(model.cluster_centers_[:, 1])) == pytest.approx([0, 180, 180], abs=1.5)


def test_cosine_ignores_lengths_and_takes_sparse_rows():
    x = uneven(600, 5)
    plain = fit(x, 4, 140, 160, metric="cosine")
    scaled = fit(sparse.csr_array(x * np.arange(1, 601)[:, None]), 4, 140, 160, metric="cosine")
    cosines = (x * plain.cluster_centers_[plain.labels_]).sum(axis=1) / np.linalg.norm(x, axis=1)
    assert plain.inertia_ == pytest.approx((1 - cosines).sum())
    assert scaled.inertia_ == pytest.approx(plain.inertia_, rel=0.01)


def test_rows_without_values_count_for_no_cluster(either_way):
    x = uneven(1004, 3)
    x[:4], x[4::7, 1] = np.nan, np.nan
    assert (fit(x, 4, 250, 250).labels_[:4] == -1).all()


def test_limits_that_do_not_bind_change_nothing():
    x = uneven()
    np.testing.assert_array_equal(fit(x, 4, 2, 2999).labels_, bc.KMeans(4, random_state=0).fit_predict(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_size": 3}, "cannot hold 10 rows"),
        ({"min_size": 3.2}, "need more than 10 rows"),
        ({"min_size": 4, "max_size": 3}, "exceeds"),
        ({"max_size": "many"}, "must be a number"),
        ({"max_size": 5, "trim": 0.1}, "cannot be combined"),
        ({"max_size": 20, "weights": np.arange(10.0) ** 2}, "one row alone weighs 81"),
    ],
)
def test_impossible_limits_are_refused(settings, message):
    weights = settings.pop("weights", None)
    with pytest.raises(bc.InputError, match=message):
        bc.KMeans(3, **settings).fit(uneven(10), sample_weight=weights)


def test_the_result_folder_meets_the_limits_and_its_model_predicts_by_prices(either_way, cli, tmp_path):
    table = frame(uneven()).assign(note=[f"{number}" * 60 for number in range(3000)])
    lake, out = write_lake(tmp_path / "lake", table, [700, 2300]), tmp_path / "out"
    limits = "--set=model.min_size=750", "--set=model.max_size=750"
    assert cli("fit", lake, "-k4", *limits, "--keep-columns=note", "--out", out)[0] == 0
    labels = read_labels(out)["cluster"]
    assert np.bincount(labels).tolist() == read_record(out)["cluster_sizes"] == [750] * 4
    assert "max_size" in (out / "report.html").read_text()
    assert (pickle.loads(pickle.dumps(bc.load(out))).predict(table) == labels).mean() > 0.97
    for flags in ["-k", "auto", *limits], ["--warm-start", out]:
        assert cli("fit", lake, *flags, "--out", tmp_path / "other")[0] == 2


def test_a_cluster_gives_the_same_labels(cluster):
    x = uneven(70_000, 8)
    expected = fit(x, 4, 17_500, 17_500).labels_
    with on(cluster):
        np.testing.assert_array_equal(fit(x, 4, 17_500, 17_500).labels_, expected)


@pytest.mark.parametrize(("low", "high"), [(150, 150), (149, None), (None, 151)])
def test_a_sample_too_small_for_one_repair_takes_several(monkeypatch, low, high):
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 1)
    monkeypatch.setattr(fitting, "_MIN_ROWS_PER_CLUSTER", 4)
    fit(np.exp(4 * np.random.default_rng(0).normal(size=(3000, 2))), 20, low, high)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_far_row_does_not_disturb_the_others(either_way, dtype):
    x = np.random.default_rng(0).normal(size=(1500, 2)).astype(dtype)
    x[0] = 999_999
    model = bc.KMeans(6, max_size=260, random_state=0).fit(x)
    assert np.bincount(model.labels_).max() == 260
    assert (model.predict(x) != model.labels_).mean() < 0.05
    alone = bc.KMeans(6, max_size=310, random_state=0).fit(x)  # The far row can then have a cluster to itself.
    assert alone.inertia_ == pytest.approx(np.square(x - alone.cluster_centers_[alone.labels_]).sum(), rel=1e-4)
