"""Columns of rankings: how they are read, the Plackett-Luce mixture, and the rank correlations."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import optimize, stats
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.io.columns.rankings import items_named, put_ranks
from tests.support import read_labels, read_record

ITEMS = np.array(["eel", "egg", "roe", "squid", "tuna"])
WORTHS = np.array([[81, 27, 9, 3, 1], [1, 3, 9, 27, 81], [3, 1, 81, 9, 27]]) / 121
TYPES = {"order": "plackett_luce"}


def planted(n_rows, worths=WORTHS, seed=0):
    """Return top-t rankings with t from 3 to 5, and their components. Sorting by Gumbel noise draws from the model."""
    generator = np.random.default_rng(seed)
    groups = generator.integers(len(worths), size=n_rows)
    orders = np.argsort(-np.log(worths[groups]) - generator.gumbel(size=(n_rows, 5)))
    return [
        ITEMS[order[:t]].tolist() for order, t in zip(orders, generator.integers(3, 6, n_rows), strict=True)
    ], groups


def fit(orders, k=1, **settings):
    return bc.MixtureModel(k, distributions=TYPES, random_state=0, **settings).fit(pd.DataFrame({"order": orders}))


def probability(order, worths):
    left, product = dict(zip(ITEMS, worths, strict=True)), 1.0
    for item in order:
        product *= left[item] / sum(left.values())
        del left[item]
    return product


def ranks(cells, items):
    put_ranks(items, "order", pa.array(cells), out := np.empty((len(cells), len(items))), str)
    return out


def test_probabilities_equal_sums_over_all_whole_rankings():
    model, whole = fit(planted(300)[0], 2), list(itertools.permutations(ITEMS.tolist()))
    mixed = model.weights_ @ [
        [probability(order, own) for order in whole] for own in model.distributions_["order"]["worths"]
    ]
    for t in range(1, 6):
        tops = list(itertools.permutations(ITEMS.tolist(), t))
        expected = [mixed[[order[:t] == top for order in whole]].sum() for top in tops]
        np.testing.assert_allclose(np.exp(model.score_samples(pd.DataFrame({"order": tops}))), expected, rtol=1e-12)
    assert mixed.sum() == pytest.approx(1) and model.n_parameters_ == 1 + 2 * 4


def test_one_component_maximises_the_weighted_likelihood():
    orders, weights = planted(40, WORTHS[:1])[0], np.arange(40) % 3

    def cost(logs):
        return -weights @ np.log([probability(order, np.exp([0, *logs])) for order in orders])

    best = np.exp([0, *optimize.minimize(cost, np.zeros(4)).x])
    model = bc.MixtureModel(distributions=TYPES).fit(pd.DataFrame({"order": orders}), sample_weight=weights)
    np.testing.assert_allclose(model.distributions_["order"]["worths"][0], best / best.sum(), rtol=1e-3)


def test_planted_parameters_are_recovered():
    model = fit(planted(20_000)[0], 3)
    found = model.distributions_["order"]
    own = np.argsort(found["worths"].argmax(axis=1))[[0, 2, 1]]
    np.testing.assert_allclose(found["worths"][own], WORTHS, rtol=0.15)
    np.testing.assert_allclose(model.weights_, 1 / 3, atol=0.02)
    assert found["orders"][own[0]] == found["items"] == ITEMS.tolist()
    completed = model.impute(pd.DataFrame({"order": [["eel", "egg"], ["tuna", "squid"], ITEMS[::-1].tolist()]}))
    assert completed["order"].tolist() == [" > ".join(ITEMS), *[" > ".join(ITEMS[::-1])] * 2]


def test_unanimous_rankings_and_an_item_that_nobody_ranks():
    items = [f"film {number}" for number in range(60)]
    types = {"order": {"type": "plackett_luce", "items": [*items, "unseen"]}}
    table = pd.DataFrame({"order": [items] * 30 + [items[::-1]] * 20 + [None, []]})
    model = bc.MixtureModel(2, distributions=types, random_state=0).fit(table)
    assert model.labels_.tolist() == [0] * 30 + [1] * 20 + [-1, -1]
    assert model.distributions_["order"]["orders"][1][:20] == items[::-1][:20]
    assert np.isfinite(model.score_samples(pd.DataFrame({"order": [["unseen"]]}))).all()


@pytest.mark.parametrize(
    "cell",
    [
        *("c>a", " c > a ", "c, a", "c;a;", "c | a", "c -> a", "c → a", "c ≻ a", "c\na", "c a", "[c, a]", "(c,a)"),
        *('["c", "a"]', "['c' 'a']", "1. c 2. a", "1) c, 2) a", "c,a,{b,d}", ["c", "a"], ["c", "a", None, ""]),
        *("c / a", "c\ta", "c,a,NA", "['c', 'a', None]", '["c","\\u0061",null]', 'c("c", "a")', '"c",a', "[c\n a]"),
        *("[np.str_('c'), np.str_('a')]", "#1 c, #2 a", "1st: c; 2nd: a", "1 - c; 2 - a"),
    ],
    ids=repr,
)
def test_spellings(cell):
    assert ranks([cell], "abcd").tolist() == [[2, 3.5, 1, 3.5]]


def test_numbers_as_items():
    for cells in [[10, 2]], [[10.0, 2.0, np.nan]], ["10 2"], ["[10.0, 2.0]"], ["[10.  2.]"], ["10,2"], [[10, 2, -1]]:
        assert ranks(cells, ["1", "2", "10"]).tolist() == [[3, 2, 1]]
    assert fit([[10, 2], [1]]).distributions_["order"]["items"] == ["1", "2", "10"]


def test_lists_that_numpy_printed():
    order = np.random.default_rng(0).permutation(40)
    for printed in order, np.append(1.0, order[order != 1]):
        assert ranks([str(printed)], [*map(str, range(40))]).tolist() == [(np.argsort(printed) + 1).tolist()]


def test_a_name_may_hold_a_weaker_separator():
    model = fit(["Age >65;Speed;", "Age >65;", "['Speed', 'a|b', 'NA']"])
    assert model.distributions_["order"]["items"] == ["Age >65", "NA", "Speed", "a|b"]


def test_whole_rankings_are_not_taken_for_items():
    for cells in ["ABC", "BCA", "CAB"], [123, 231, 312], ["a-b-c", "b-a-c", "c-a"]:
        with pytest.raises(bc.InputError, match="each name one item"):
            fit(cells)


def test_long_uneven_lists_in_csv_can_be_kept(tmp_path, cli):
    generator = np.random.default_rng(0)
    orders = [str(generator.permutation(30)[: 18 + row % 5].tolist()) for row in range(99)]
    pd.DataFrame({"order": orders}).to_csv(file := tmp_path / "votes.csv", index=False)
    flags = "--method=mixture", "-k1", "--set=model.distributions.order=plackett_luce", "--keep-columns=order"
    code, printed = cli("fit", file, *flags, "--out", tmp_path / "out")
    assert code == 0 and read_labels(tmp_path / "out")["order"].tolist() == orders, printed


def test_names_may_hold_spaces_and_commas():
    cells = ["green tea > Smith, J. > milk", "green tea", "Smith, J.", "milk, green tea", "['Smith, J.', 'milk']", "NA"]
    model = fit(cells)
    assert model.distributions_["order"]["items"] == ["Smith, J.", "green tea", "milk"]
    assert model.labels_.tolist() == [0, 0, 0, 0, 0, -1]


@pytest.mark.parametrize(
    "cell",
    [
        *("a > b > a", "a > > b", "a = b > c", "a < b", "a > b, c", "{a,b},c", "[a, b", [None, "a"], ["b", "b"]),
        *("a > b; c", "1. a 1. b", "2. a 1. b", "a: 2, b: 1", "a (2), b (1)", "13: a,b,c", "a, NA, b"),
    ],
    ids=repr,
)
def test_a_malformed_ranking_is_located(cell, tmp_path):
    good = "a > b > c" if isinstance(cell, str) else [*"abc"]
    pd.DataFrame({"order": [good] * 7 + [cell, good]}).to_parquet(file := tmp_path / "votes.parquet")
    with pytest.raises(bc.InputError, match=r"Column 'order' of .*votes.parquet, row 7 is"):
        bc.MixtureModel(distributions=TYPES).fit(file)


def test_a_marker_of_missing_cells_may_be_an_item():
    table = bc.read(pd.DataFrame({"order": ["2 > 1", "1 > 2", "2"]}), missing=[2])
    assert bc.MixtureModel(distributions=TYPES).fit(table).labels_.tolist() == [0, 0, -1]


def test_other_errors():
    with pytest.raises(bc.InputError, match=r"row 1 .* 'tuma' is no item. Did you mean 'tuna'"):
        fit(planted(9)[0]).predict(pd.DataFrame({"order": ["eel", "egg > tuma"]}))
    for cells in ["a", "a"], [None, None], [f"a > {number}" for number in range(300)]:
        with pytest.raises(bc.InputError, match="from 2 to 256 items"):
            fit(cells)
    with pytest.raises(bc.InputError, match="cannot hold rankings"):
        bc.MixtureModel(distributions={0: "plackett_luce"}).fit(np.eye(3))
    with pytest.raises(bc.InputError, match="or one column of rankings"):
        bc.DBSCAN(metric="kendall").fit(pd.DataFrame({"order": ["a > b"] * 9, "age": range(9)}))


def test_random_text_is_read_or_refused():
    generator, pieces = np.random.default_rng(0), [*"ab1 >,;|[](){}'\".=-\n\0é→", "1. ", "nan"]
    for _ in range(500):
        cells = pa.array(["".join(generator.choice(pieces, generator.integers(8)))])
        try:
            items = items_named("order", cells, ["a", "b"], str).to_pylist()
            found = ranks(cells, sorted({*items, "a", "b"}))[0]
        except bc.InputError:
            continue
        assert np.isnan(found).all() or found.sum() == len(found) * (len(found) + 1) / 2


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_the_command_line_chooses_k_reports_and_predicts(form, tmp_path, cli):
    orders, groups = planted(600, WORTHS[:2])
    table, out = pd.DataFrame({"voter": range(600), "order": orders}), tmp_path / "result"
    table.to_parquet(tmp_path / "votes.parquet")
    table.assign(order=table["order"].map(" > ".join)).to_csv(tmp_path / "votes.csv", index=False)
    table.to_json(tmp_path / "votes.jsonl", orient="records", lines=True)
    k = "1:3" if form == "csv" else "2"
    types = "--set=model.distributions.order=plackett_luce"
    cli("fit", tmp_path / f"votes.{form}", "--method=mixture", f"-k{k}", types, "--keep-columns=order", "--out", out)
    record, labels = read_record(out), read_labels(out)
    assert record["n_clusters"] == 2 and adjusted_rand_score(groups, labels.cluster) > 0.9
    assert record["descriptions"][str(labels.cluster[groups == 0].mode()[0])].startswith(f"order: {' > '.join(ITEMS)}.")
    assert "ranked high" in (out / "report.html").read_text()
    for other in "parquet", "csv", "jsonl":
        np.testing.assert_array_equal(bc.load(out).predict(tmp_path / f"votes.{other}"), labels.cluster)


@pytest.mark.parametrize(("name", "reference"), [("kendall", stats.kendalltau), ("spearman", stats.spearmanr)])
def test_rank_correlations_match_scipy(name, reference):
    def expected(x, y):
        return [[1 - reference(row, other).statistic for other in y] for row in x]

    x = np.random.default_rng(0).normal(size=(12, 40)).round(1)  # It has ties.
    np.testing.assert_allclose(bc.pairwise_distances(x[:5], x, name), expected(x[:5], x), atol=1e-14)
    assert bc.pairwise_distances([[1, 1], [2, 2], [1, 2]], metric=name)[0].tolist() == pytest.approx([0, 0, 1])
    found = bc.pairwise_distances(["b > a"], pd.Series([[*"abcd"], ["d"]]), name)
    np.testing.assert_allclose(found, expected([[2, 1, 3.5, 3.5]], [[1, 2, 3, 4], [3, 3, 3, 1]]), atol=1e-6)


def test_kendall_counts_the_discordant_pairs_of_five_items():
    whole = list(itertools.permutations(range(5)))
    pairs = [set(itertools.combinations(order, 2)) for order in whole]
    found = bc.pairwise_distances(pd.DataFrame({"order": whole}), metric="kendall")
    np.testing.assert_allclose(5 * found, [[len(one - other) for other in pairs] for one in pairs], atol=1e-5)


@pytest.mark.parametrize("metric", ["kendall", "spearman"])
def test_methods_and_scores_compare_rankings(metric, tmp_path):
    orders, groups = planted(200, WORTHS[:2] ** 2)
    table = pd.DataFrame({"order": orders})
    bc.AgglomerativeClustering(linkage="average", metric=metric).fit(table).save(tmp_path / "model")
    assert adjusted_rand_score(groups, bc.load(tmp_path / "model").predict(table)) > 0.95
    assert bc.metrics.silhouette_score(table, groups, metric=metric) > 0.7


def test_rankings_of_two_numbers_are_not_decimals(tmp_path):
    pd.DataFrame({"id": range(60), "order": ["1,2", "2,1", "3,4"] * 20}).to_csv(path := tmp_path / "a.csv", index=False)
    model = bc.AgglomerativeClustering(linkage="average", metric="kendall").fit(bc.read(path, id="id"))
    assert np.asarray(model.labels_).tolist() == np.asarray(model.predict(path)).tolist() == [0, 0, 1] * 20
