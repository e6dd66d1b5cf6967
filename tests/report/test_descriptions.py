"""Descriptions are true and useful, of the columns that were clustered and of those that were not."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.manifold import trustworthiness

import bigclust as bc
from bigclust.core.source import Selection
from bigclust.engine import open_engine
from bigclust.prepare.judging import first_rows
from bigclust.report.keywords import keywords_of
from bigclust.report.neighbour_embedding import neighbour_embedding
from tests.report.test_report import MARKUP, pictures, section
from tests.support import blobs, frame, on, read_labels, read_record, same_partition, write_lake

TOPICS = "violin", "glacier", "parrot"


@pytest.fixture(scope="module")
def documents():
    x, topic, _ = blobs(600, 64, 3)
    generator = np.random.default_rng(0)
    filler = generator.choice([f"word{number}" for number in range(40)], (600, 4))
    return pd.DataFrame(
        {
            "text": [f"The {TOPICS[own]} of {' '.join(words)}." for own, words in zip(topic, filler, strict=True)],
            "n_tokens": generator.integers(20, 500, 600),
            "shelf": np.where(generator.random(600) < 0.9, np.array([*"ABC"])[topic], "D"),
            "embedding": list(x / np.linalg.norm(x, axis=1, keepdims=True)),
        }
    ), topic


def test_a_cluster_in_the_middle_is_described_by_its_range():
    generator, group = np.random.default_rng(0), np.arange(900) % 3
    hour = generator.normal(7 + 6 * group, 0.7).round()
    table = pd.DataFrame(
        {"hour": hour, "clock": 100 * hour, "minute": generator.uniform(0, 55, 900) + 5 * (group == 1)}
    )
    early, midday, late = bc.KMeans(3, random_state=0).fit(table).profile(table).sort_values("hour")["description"]
    assert re.fullmatch(r"hour mostly 12 to 14\.|clock mostly 1200 to 1400\.", midday)
    assert re.fullmatch(r"Low \w+ \(.*?\)\.", early)
    assert re.fullmatch(r"High \w+ \(.*?\)\.", late)


@pytest.mark.parametrize("dtype, level", [(int, "1"), (bool, "true")])
def test_flags_are_described_by_their_rates(dtype, level):
    group = np.arange(1000) % 2
    flag = np.where(group, np.arange(1000) < 900, np.arange(1000) < 100).astype(dtype)
    table = pd.DataFrame({"size": 9.0 * group, "member": flag})
    profile = bc.KMeans(2, random_state=0).fit(table).profile(table).sort_values("size")
    assert list(profile["member"]) == [0.1, 0.9]
    assert f"member mostly {level} (90% vs 50%)" in profile["description"].iloc[1]


def test_penguins_are_not_split_by_survey_year(fit, shared):
    penguins = pd.read_csv(shared / "mixed/penguins.csv")
    out, *_ = fit(penguins, "-k", "6", "--no-report")
    assert pd.crosstab(read_labels(out)["cluster"], penguins["year"], normalize="index").max().max() < 0.5


@pytest.mark.parametrize(
    "name, first, is_used",
    [
        ("year", 2007, False),
        ("SurveyYear", 2007, False),
        ("wave", 1, False),
        ("year_built", 2007, True),
        ("year", 1, True),
    ],
)
def test_the_occasion_of_a_record_is_not_clustered(name, first, is_used):
    table = pd.DataFrame({name: first + np.arange(90) % 3, "size": np.random.default_rng(0).random(90)})
    assert (name in bc.Prepare().fit(table).treatments_) == is_used
    assert name in bc.Prepare().fit(bc.read(table, [name, "size"])).treatments_


def test_an_embedding_is_clustered_alone_and_described_by_the_rest(fit, documents):
    table, topic = documents
    out, page, printed = fit(table, "-k", "3")
    record, labels = read_record(out), read_labels(out)["cluster"]
    assert same_partition(labels, topic)
    assert "embedding[" not in page + printed
    for cluster, own in table.groupby(labels):
        word, shelf = TOPICS[topic[own.index[0]]], own["shelf"].mode()[0]
        rates = f"({(own['shelf'] == shelf).mean():.0%} vs {(table['shelf'] == shelf).mean():.0%})"
        assert record["descriptions"][str(cluster)] == f"About {word}. Also shelf mostly {shelf} {rates}."
        nearest = read_labels(out)["distance"][own.index].nsmallest(3).index
        assert record["examples"][str(cluster)] == list(table["text"][nearest])
        assert all(text in section(page, "details") for text in table["text"][nearest])
    assert table["text"][read_labels(out)["distance"].idxmax()] in section(page, "unusual")
    assert list(read_labels(out)) == ["file", "row", "cluster", "distance"]


def test_an_estimator_does_the_same_and_says_so(documents):
    table, topic = documents
    with pytest.warns(UserWarning, match="'n_tokens', 'shelf'"):
        model = bc.KMeans(3, random_state=0).fit(table)
    assert same_partition(model.labels_, topic)
    profile = model.profile(table)
    assert sorted(words[0] for words in profile["keywords"]) == sorted(TOPICS)
    assert list(profile["n_tokens"]) == list(table.groupby(model.labels_)["n_tokens"].median())
    assert bc.KMeans(3).fit(bc.read(table, ["n_tokens", "embedding"])).n_features_in_ == 65


def test_bare_vectors_name_no_dimension(fit, documents):
    _, page, printed = fit(documents[0], "-k", "3", "--exclude", "text,shelf,n_tokens")
    assert not re.search(r'embedding\[|id="heat"|violin', page + printed)


def test_vectors_of_single_words_are_described_by_them(fit, documents):
    table = documents[0][["embedding"]].assign(word=[f"w{number}" for number in range(600)])
    out, *_ = fit(table, "-k", "3", "--no-report")
    nearest = read_labels(out).query("cluster == 0")["distance"].nsmallest(3).index
    assert read_record(out)["descriptions"]["0"] == "Near w{}, w{} and w{}.".format(*nearest)


def test_describe_profiles_what_it_does_not_cluster(fit, cli, tmp_path):
    x, group, _ = blobs(300, 2, 3)
    spend = np.where(np.arange(300) % 10, 100.0 * group + np.arange(300) % 7, -9999)
    table = frame(x).assign(spend=spend, plan=np.array([*"abc"])[group], zone=group + 1)
    out, page, _ = fit(table, "-k", "3", "--describe", "spend,plan,zone", "--categorical", "zone")
    assert list(read_record(out)["columns"]) == ["x0", "x1"]
    assert "plan = a" in section(page, "heat")
    profile, groups = bc.load(out).profile(table), table.replace(-9999, np.nan).groupby(read_labels(out)["cluster"])
    assert list(profile["spend"]) == list(groups["spend"].median())
    np.testing.assert_allclose(profile["zone=2"], groups["zone"].agg(lambda zones: (zones == 2).mean()))
    later = write_lake(tmp_path / "later", frame(x).assign(churned=group == 0), [300])
    assert cli("predict", out, later, "--describe", "churned", "--no-report", "--out", tmp_path / "again")[0] == 0
    assert "churned mostly true (98% vs 30%)" in str(read_record(tmp_path / "again")["descriptions"])
    for flags, message in (["--describe", "spnd"], "spend"), (["--describe", "x0", "--columns", "x0"], "both"):
        code, printed = cli("fit", tmp_path / "lake", *flags, "--out", tmp_path / "bad")
        assert (code, message in printed) == (2, True)


def test_described_columns_are_sampled_by_weight_and_alike_everywhere(cluster):
    generator, n = np.random.default_rng(0), 90_000
    group, is_heavy = np.arange(n) < 300, generator.random(n) < 0.2
    table = pd.DataFrame({"x": 9.0 * group, "mass": np.where(is_heavy, 8.0, 1), "kind": np.where(is_heavy, "a", "b")})
    model = bc.KMeans(2, random_state=0).fit(table[["x"]][:600])
    profile = model.profile(bc.read(table, weight="mass", describe="kind")).sort_values("x")
    expected = (table["mass"] * is_heavy).groupby(group).sum() / table["mass"].groupby(group).sum()
    assert profile["kind=a"].iloc[0] == pytest.approx(expected[False], abs=0.01)
    assert profile["kind=a"].iloc[1] == pytest.approx(expected[True])
    with on(cluster):
        spread = model.profile(bc.read(dd.from_pandas(table, 3), weight="mass", describe="kind")).sort_values("x")
    np.testing.assert_allclose(spread["kind=a"], expected, atol=0.01)


def test_a_fault_in_a_described_column_costs_only_its_description(fit, documents):
    out, *_ = fit(documents[0].assign(n_tokens=np.inf), "-k", "3", "--no-report")
    assert "'n_tokens'" in read_record(out)["warnings"][0]
    assert same_partition(read_labels(out)["cluster"], documents[1])


def test_texts_stay_text_and_long_ones_are_cut(fit, documents):
    table = documents[0].assign(text=MARKUP + "\x1b " + documents[0]["text"] + " and so on" * 500)
    out, page, _ = fit(table, "-k", "3")
    assert not re.search("<script|<img src=x|\x1b", page)
    assert all(text.endswith("…") and len(text) <= 1001 for text in read_record(out)["examples"]["0"])


def test_long_texts_are_judged_from_fewer_rows(monkeypatch):
    monkeypatch.setattr("bigclust.io.table.BLOCK_BYTES", 100_000)
    source = bc.read(pd.DataFrame({"text": [f"{number} {'word ' * 200}" for number in range(500)]})).source
    with open_engine() as engine:
        assert 50 < first_rows(engine, source, Selection((), (), "float64", ("text",))).n_rows <= 100


def test_keywords_in_any_script_and_none_by_chance():
    generator = np.random.default_rng(0)
    common = [" ".join(words) for words in generator.choice([f"w{number}" for number in range(500)], (1200, 8))]
    marks = "", "C++ libraries and a library", "हिन्दी", "東京"
    texts = [[f"{text} {mark}" for text in common[number::4]] for number, mark in enumerate(marks)]
    assert keywords_of(texts, [0.25] * 4) == [[], ["c++", "libraries"], ["हिन्दी"], ["東京"]]


def test_addresses_and_contractions_give_no_keywords():
    texts = [
        ["I didn't and don\u2019t get https://x.example/reset?id=3, we'd login"] * 50,
        ["www.shop.example refund"] * 50,
    ]
    assert keywords_of(texts, [0.5, 0.5]) == [["get", "login"], ["refund"]]


def test_times_are_described_as_the_input_has_them():
    hours = pd.to_timedelta(np.repeat([1, 9], 50), "h")
    when = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + hours
    for column, late in (when, "Late t (2024-01-01 09:00"), (when.time, "Late t (09:00"), (hours, "High t (32,400 s"):
        table = pd.DataFrame({"t": column})
        profile = bc.KMeans(2, random_state=0).fit(table).profile(table).sort_values("t")
        assert profile["description"].iloc[1].startswith(late)
        assert column is not when or profile["t"].iloc[1] == when[-1]


def test_sites_in_one_town_read_differently_among_far_ones():
    sites = np.repeat([[35.68, 139.70], [35.68, 139.77], [-33.9, 18.4]], 20, axis=0)
    table = pd.DataFrame(sites, columns=["lat", "lon"])
    profile = bc.KMeans(3, metric="haversine_km", random_state=0).fit(table).profile(table)
    assert {"Around lat 35.68, lon 139.7.", "Around lat 35.68, lon 139.77."} < set(profile["description"])


def test_many_clusters_are_drawn_by_their_neighbours(fit):
    x = blobs(600, 30, 20)[0]
    assert "neighbour embedding" in section(fit(frame(x), "-k", "20")[1], "map")
    assert trustworthiness(x, neighbour_embedding(x, x[:, :2]), n_neighbors=15) > 0.98 > trustworthiness(x, x[:, :2])


def test_places_across_the_date_line_are_drawn_and_described_together(fit):
    generator, site = np.random.default_rng(0), np.arange(400) % 2
    east = generator.normal(180.2 - 8 * site, 0.5)
    table = pd.DataFrame({"lon": (east + 180) % 360 - 180, "lat": generator.normal(-17, 0.3, 400)})
    out, page, _ = fit(table, "-k", "2", "--set", "model.metric=haversine_km")
    sentence = read_record(out)["descriptions"][str(read_labels(out)["cluster"][0])]
    place = re.fullmatch(r"Around lat (\S+), lon (\S+)\.", sentence).groups()
    assert tuple(map(float, place)) == pytest.approx((-17, np.median(east[site == 0]) - 360), abs=0.1)
    ticks = [float(tick) for tick in re.findall(r"-?\d{3}", pictures(page)["Places"])]
    assert min(ticks) < -170 < 170 < max(ticks)
    assert all(abs(tick) > 165 for tick in ticks)
