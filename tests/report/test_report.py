import base64
import csv
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import bigclust as bc
from bigclust.report.shortlist import smallest_by_group
from tests.support import blobs, frame, on, read_labels, read_record, write_lake

MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
FORMULA = "=cmd|'/c calc'!A1"


@pytest.fixture(scope="module")
def shoppers():
    generator, n = np.random.default_rng(0), 900
    group = np.arange(n) % 3
    return pd.DataFrame(
        {
            "customer": [f"c{number}" for number in range(n)],
            "age": generator.normal(np.array([20, 45, 70])[group], 2),
            "spend": generator.normal(np.array([500, 900, 100])[group], 20),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(group * 400 + generator.integers(30, size=n), "D"),
            "score": np.where((group == 2) & (generator.random(n) < 0.8), np.nan, generator.integers(2, size=n) / 4),
            "plan": np.where(group == 1, "gold", np.where(generator.random(n) < 0.1, None, "basic")),
        }
    )


def section(page, name):
    return html.unescape(re.split("<h2 id=", page.split(f'id="{name}"')[1])[0])


def pictures(page):
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {title: " ".join(ElementTree.fromstring(base64.b64decode(data)).itertext()) for title, data in found}


def test_the_profile_matches_pandas(fit, shoppers):
    out, page, printed = fit(shoppers, "-k", "3", "--id", "customer")
    profile, labels = bc.load(out).profile(shoppers), read_labels(out).set_index("customer")
    groups = shoppers.groupby(labels["cluster"][shoppers["customer"]].to_numpy())
    np.testing.assert_array_equal(profile["n_rows"], groups.size())
    np.testing.assert_allclose(profile[["age", "spend", "score"]], groups[["age", "spend", "score"]].median())
    assert list(profile["joined"]) == list(groups["joined"].median())
    np.testing.assert_allclose(profile["plan=gold"], groups["plan"].agg(lambda plans: (plans == "gold").mean()))
    for column in "score", "plan":
        np.testing.assert_allclose(profile[f"{column} missing"], groups[column].agg(lambda some: some.isna().mean()))
    assert profile.attrs["whole"]["age"] == shoppers["age"].median()
    for cluster, row in profile.iterrows():
        complete = labels.loc[shoppers.dropna()["customer"]]
        assert row["typical_rows"] == list(complete[complete["cluster"] == cluster]["distance"].nsmallest(5).index)
        assert row["description"] == read_record(out)["descriptions"][str(cluster)]
        assert row["description"] in html.unescape(page)
        assert row["description"] in " ".join(printed.split())
        assert row["typical_rows"][0] in section(page, "details")
    young, middle, old = profile.sort_values("age")["description"].str.lower()
    assert "low age (19.8 vs 45)" in young
    assert "plan always gold (100% vs 33%)" in middle
    assert "score mostly missing" in old or "low spend" in old
    assert set(pictures(page)) == {"Map", "Convergence"}
    assert "warnings" not in page.partition("<body>")[2]


@pytest.mark.parametrize("weighted", [False, True])
def test_sampled_medians_are_close_and_small_clusters_exact(weighted, cluster):
    generator = np.random.default_rng(0)
    x = generator.exponential(size=(150_000, 2)) + np.repeat([0, 100, 200], [100_000, 49_900, 100])[:, None]
    weights = np.where(x[:, 0] % 1 < 0.5, 1.0, 9.0) if weighted else None
    model = bc.KMeans(3, init=[[0, 0], [100, 100], [200, 200]]).fit(x[::50])
    profile = model.profile(x, weights)
    for label, tolerance in enumerate([0.03, 0.05, 0]):
        own = model.predict(x) == label
        expected = np.median(x[own].repeat(1 if weights is None else weights[own].astype(int), axis=0), axis=0)
        np.testing.assert_allclose(profile.loc[label, ["x0", "x1"]].astype(float), expected, atol=tolerance)
    with on(cluster):
        pd.testing.assert_frame_equal(model.profile(da.from_array(x, ((0, 1, 70_000, 79_999), 2)), weights), profile)


@pytest.mark.parametrize("seed", range(5))
def test_shortlists_keep_the_smallest_keys_and_break_ties_by_position(seed):
    generator = np.random.default_rng(seed)
    groups, keys, most = generator.integers(-1, 5, 300), generator.integers(9, size=300) * 1.0, 1 + 3 * seed**2
    keys[::7], keys[::11] = np.inf, np.nan
    rows = pd.DataFrame({"group": groups, "key": keys})[(groups >= 0) & np.isfinite(keys)]
    expected = rows.sort_values("key", kind="stable").groupby("group").head(most).index
    assert list(smallest_by_group(groups, keys, most)) == sorted(expected)


def test_sentences_tell_similar_clusters_apart():
    generator, group = np.random.default_rng(0), np.arange(800) % 4
    table = frame(generator.normal(size=(800, 4)) + 20 * (group[:, None] == 3))
    table[["x0", "x1", "x2", "x3"]] -= 40 * (group[:, None] < 2)
    table["season"] = generator.normal(size=800) + np.array([30, -30, 0, 0])[group]
    profile = bc.KMeans(4, random_state=0).fit(table).profile(table).sort_values("season")
    assert "low season" in profile["description"].iloc[0].lower()
    assert "high season" in profile["description"].iloc[-1].lower()


def test_rings_are_described_by_their_spread_and_their_densest_rows(fit):
    generator, ring = np.random.default_rng(0), np.arange(1000) % 2
    angles, radii = generator.uniform(0, 2 * np.pi, 1000), generator.normal(1 + 4 * ring, 0.05)
    radii[[1, 3]] = 4.6
    table = frame(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    out, *_ = fit(table, "--method", "dbscan", "--set", "model.eps=0.6")
    profile = bc.load(out).profile(table).loc[read_labels(out)["cluster"][[0, 5]]]
    assert re.match(r"x\d mostly -0\.9\d* to 0\.9\d* and x", profile["description"].iloc[0])
    assert profile["description"].iloc[1].startswith("Wide spread")
    assert not {1, 3} & set(profile["typical_rows"].iloc[1])


@pytest.mark.parametrize("family, period", [("von_mises", 24), ("time_of_day", 86_400)])
def test_angles_are_described_on_their_circle(family, period, fit):
    generator, group = np.random.default_rng(0), np.arange(600) % 2
    hours = generator.normal(np.array([0, 14])[group])
    table = pd.DataFrame({"when": hours % 24 * period / 24, "size": generator.normal(size=600)})
    declared = f"model.distributions.when={{type: {family}, period: {period}}}"
    out, page, _ = fit(table, "--method", "mixture", "-k", "2", "--set", declared)
    night = bc.load(out).profile(table).loc[read_labels(out)["cluster"][0]]
    low, median, high = np.quantile(hours[group == 0], [0.25, 0.5, 0.75], method="averaged_inverted_cdf") % 24
    assert night["when"] == pytest.approx(median * period / 24)

    def spell(hour):
        return f"{hour:.3g}" if period == 24 else f"{pd.Timestamp(hour * 3600e9).round('min'):%H:%M}"

    assert night["description"] == f"when around {spell(median)}."
    mean = pd.read_csv(out / "model/centers.csv")["when"][night.name] * 24 / period
    assert mean == pytest.approx(hours[group == 0].mean() % 24, abs=0.02)
    assert f"{spell(low)} to {spell(high)}" in section(page, "details")


def test_a_row_across_midnight_is_not_unusual(fit):
    generator = np.random.default_rng(0)
    hours = np.append(np.abs(generator.normal(size=400)), [23.99, 12])
    table = frame(generator.random((402, 2))).assign(hour=hours, key=range(402))
    declared = "model.distributions.hour={type: von_mises, period: 24}"
    _, page, _ = fit(table, "--method", "mixture", "--id", "key", "--set", declared)
    shown = re.findall(r"<tr><td>(\d+)<", section(page, "unusual"))
    assert shown[0] == "401"
    assert "400" not in shown


def test_sparse_rows_are_profiled_by_their_distinguishing_columns():
    x = sparse.random_array((300, 50_000), density=1e-4, rng=0, format="lil")
    x[:100, 7], x[100:, 40_000] = 9, 5
    profile = bc.KMeans(2, random_state=0).fit(x.tocsr()).profile(x.tocsr()).sort_values("n_rows")
    assert profile.shape[1] < 300
    assert profile["description"].iloc[0].startswith("High x7 (9 vs 3)")


def test_the_nodes_of_a_graph_are_described_by_their_affinities(fit):
    generator = np.random.default_rng(0)
    sources = generator.integers(300, size=3000)
    targets = np.where(
        np.arange(3000) < 30, generator.integers(300, size=3000), generator.integers(100, size=3000) * 3 + sources % 3
    )
    edges = pd.DataFrame({"source": sources, "target": targets})
    out, page, _ = fit(edges, "--method", "spectral", "--set", "model.affinity=precomputed", "-k", "auto")
    assert "300 rows in 3 clusters" in page
    for cluster, sentence in read_record(out)["descriptions"].items():
        hub = re.match(r"High affinity to row (\d+)", sentence)[1]
        assert read_labels(out)["cluster"][int(hub)] == int(cluster)


@pytest.mark.parametrize("flags", [["-k", "4", "--scale", "none"], ["-k", "3"], ["--method", "dbscan"]])
def test_a_lone_extreme_row_is_the_most_unusual(flags, fit):
    table = frame(blobs(3000, 12, 3)[0]).assign(key=np.arange(3000) + 70_000)
    table.loc[1234, "x5"] = 1e7
    out, page, _ = fit(table, *flags, "--id", "key")
    first = section(page, "unusual").split("<tr>")[2]
    assert first.startswith("<td>71234<")
    assert "x5 = 10,000,000" in first.split("<div>")[1]
    if "none" in flags:
        assert read_labels(out).set_index("key")["distance"][71234] == 0
        assert "is tiny, with one row" in section(page, "warnings")
        assert "'x5' dominates" in section(page, "warnings")


def test_unusual_rows_are_those_farthest_from_their_centres(fit):
    out, page, _ = fit(frame(blobs(2000, 4, 3)[0]).assign(key=np.arange(2000)), "-k", "3", "--id", "key")
    shown = re.findall(r"<tr><td>(\d+)<", section(page, "unusual"))
    assert list(map(int, shown)) == list(read_labels(out).nlargest(12, "distance")["key"])


def test_warnings_come_first(fit):
    x = np.vstack([np.random.default_rng(0).random((960, 2)), np.random.default_rng(1).random((40, 2)) * 500])
    flags = "-k", "5", "--set", "model.max_iter=1", "--set", "model.refine=false", "--set", "model.tol=0"
    out, page, _ = fit(frame(x), *flags, "--set", "model.init=[[0,0],[1,3],[2,2],[3,1],[3,3]]")
    assert page.index('id="warnings"') < page.index('id="clusters"')
    assert "is a giant" in section(page, "warnings")
    assert "before it had converged" in section(page, "warnings")
    assert all(warning in section(page, "warnings") for warning in read_record(out)["warnings"])


@pytest.mark.parametrize(
    "columns, caption, axis",
    [
        (["age"], "The one column", "age"),
        (["age", "spend"], "The two columns of all 900 rows", "spend"),
        (["age", "spend", "plan"], "Principal components", "of the variance"),
        (["plan", "band"], "Multiple correspondence analysis", "of the variance"),
    ],
)
def test_the_map_suits_the_columns(columns, caption, axis, fit, shoppers):
    _, page, _ = fit(shoppers.assign(band=np.where(shoppers["age"] > 30, "old", "young"))[columns], "-k", "3")
    assert caption in section(page, "map")
    assert axis in pictures(page)["Map"]


@pytest.mark.parametrize(
    "x, k",
    [([[1.0, 2, 3]], 1), ([[1.0, 2, 3]] * 9, 2), ([[np.nan] * 3, [1, np.nan, 0], [2, 5, np.nan]], 2), (np.eye(3), 3)],
)
def test_tiny_and_degenerate_inputs(x, k, fit):
    _, page, _ = fit(frame(np.array(x)), "-k", k)
    assert "Map" in pictures(page)
    assert not re.search(r"\bnan\b", page.partition('id="heat"')[2].partition('id="fit"')[0])


def test_a_thousand_clusters_with_long_names_fit_in_10_mb(fit):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(4000, 30)), columns=[f"{n}{'&<' * 200}" for n in range(30)])
    table = table.mask(generator.random(table.shape) < 0.2)
    _, page, printed = fit(table, "-k", "1000", "--set", "model.refine=false", "--set", "model.init=random")
    assert len(page.encode()) < 10**7
    assert page.count("<details") == 1000
    assert "and 988 smaller clusters" in printed


def test_predict_reports_on_the_clusters_that_have_rows(fit, cli, shoppers, tmp_path):
    model, *_ = fit(shoppers, "-k", "3", "--id", "customer")
    later = write_lake(tmp_path / "later", shoppers[shoppers["age"] > 30].assign(plan="platinum"), [600])
    assert cli("predict", model, later, "--out", tmp_path / "again")[0] == 0
    page = (tmp_path / "again/report.html").read_text()
    assert "600 rows in 2 clusters" in page
    assert page.count("<details") == 2
    assert "With a new category in plan" in page


def test_drift_comes_first_and_retired_clusters_are_skipped(fit, cli, shoppers, tmp_path):
    model, *_ = fit(shoppers[["age", "spend"]], "-k", "3")
    later = write_lake(tmp_path / "later", shoppers[["age", "spend"]].query("age > 30"), [600])
    assert cli("fit", later, "-k", "2", "--warm-start", model, "--out", tmp_path / "warm")[0] == 0
    page, record = (tmp_path / "warm/report.html").read_text(), read_record(tmp_path / "warm")
    assert record["drift"]["findings"][0] in section(page, "warnings")
    assert re.findall(r'id="c(\d+)"', page) == [str(cluster) for cluster in np.flatnonzero(record["cluster_sizes"])]
    assert 0 in record["cluster_sizes"]


def test_no_report_and_no_extra_read(fit, cli, shoppers, tmp_path, monkeypatch):
    from bigclust.io.pieces import ReadPlan

    loads, load = [], ReadPlan.load
    monkeypatch.setattr(ReadPlan, "load", lambda *given: loads.append(1) or load(*given))
    out, *_ = fit(shoppers, "-k", "3")
    with_report = len(loads)
    assert cli("fit", tmp_path / "lake", "-k", "3", "--out", out, "--no-report", "--overwrite")[0] == 0
    assert not (out / "report.html").exists()
    assert len(loads) == 2 * with_report > 0


@pytest.mark.parametrize("path", ["lake", "lake/part-0.parquet", "lake/*-1.parquet", "rows.csv", "rows.npy"])
def test_the_snippet_runs(path, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, *_ = blobs(300, 3, 3)
    write_lake(tmp_path / "lake", frame(x), [100, 200])
    np.save("rows.npy", x)
    frame(x).to_csv("rows.csv", sep=";", index=False)
    assert cli("fit", path, "-k", "3", "--out", "it's here")[0] == 0
    page, names, model = (tmp_path / "it's here/report.html").read_text(), {}, bc.load("it's here")
    exec(html.unescape(re.search("<pre>(.*)</pre>", page, re.DOTALL)[1]), names)
    rows, clusters = (x, names["clusters"]) if "npy" in path else (names["data"], names["data"]["cluster"])
    np.testing.assert_array_equal(model.predict(rows), clusters)


def test_ids_of_any_type(cli, tmp_path):
    x, *_ = blobs(60, 2, 2)
    ids = {"view": pa.array(map(str, range(60)), pa.string_view()), "raw": [bytes([n]) for n in range(60)]}
    pq.write_table(pa.table({"a": x[:, 0], "b": x[:, 1], **ids}), tmp_path / "rows.parquet")
    assert cli("fit", tmp_path / "rows.parquet", "-k", "2", "--id", "view,raw", "--out", tmp_path / "out")[0] == 0
    row = read_labels(tmp_path / "out")["distance"].idxmin()
    assert f"{row}, {row:02x}" in section((tmp_path / "out/report.html").read_text(), "details")


def test_embeddings_are_described_by_their_words(shared):
    path = shared / "real/word2vec_googlenews_8k.parquet"
    data, table = bc.read(path, id="word"), pd.read_parquet(path).set_index("word")
    model = bc.KMeans(20, metric="cosine", refine=False, random_state=0).fit(data)
    profile, cosines = (
        model.profile(data),
        (table @ model.cluster_centers_.T).div(np.linalg.norm(table, axis=1), axis=0),
    )
    assert all(row.description.startswith(f"Near {row.typical_rows[0]}") for row in profile.itertuples())
    for cluster, words in profile["typical_rows"].items():
        assert words == list(cosines[cosines.idxmax(axis=1) == cluster][cluster].nlargest(5).index)


@pytest.mark.parametrize(("estimator", "fact"), [("KMeans", "inertia"), ("GaussianMixture", "bic")])
def test_the_notebook_summary(estimator, fact):
    model = getattr(bc, estimator)(3, random_state=0)
    assert "3 clusters" not in model._repr_html_()
    model.fit(np.repeat([[0.0], [5], [9]], [60, 30, 10], axis=0))
    for shown in model._repr_html_(), model._repr_mimebundle_()["text/html"]:
        assert all(text in shown for text in ("3 clusters", fact, "<td>60%</td>"))


@pytest.fixture
def marked_up(fit):
    x, labels, _ = blobs(300, 2, 3)
    names = {"x0": MARKUP, "x1": "$\\frac{ 年齢\x1b\u2066"}
    table = frame(x).rename(columns=names).assign(key=[f"<b>{n}" for n in range(300)])
    table[FORMULA] = np.array(["</td></table><i>", "@SUM(1)", "{{ 7 * 7 }}"])[labels]
    return fit(table, "-k", "2:4", "--id", "key")


def test_markup_stays_text_and_formulas_do_not_run(marked_up):
    out, page, printed = marked_up
    assert not re.search(r"<script|<img src=x|<b>\d+ ·|</table><i>|\x1b|\u2066", page)
    assert "{{ 7 * 7 }}" in page
    assert "\x1b" not in printed
    assert "Map" in pictures(page)
    with open(out / "model/centers.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {f"'{FORMULA}", "'@SUM(1)"} <= set(cells)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser(marked_up, tmp_path):
    out, page, _ = marked_up
    # The page allows no script, so a copy without that rule reports what the browser made of it.
    probe = """<script>onload = () => document.body.textContent = ["seen", document.title, document.scripts.length,
        [...document.images].filter(image => image.naturalWidth).length, document.images.length,
        performance.getEntriesByType("resource").length, document.documentElement.scrollWidth <= innerWidth,
        document.body.innerText.includes("</td></table><i>")].join("|")</script>"""
    (out / "probed.html").write_text(re.sub("<meta http-equiv[^>]*>", probe, page))
    flags = "headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"
    flags += "disable-component-update", "disable-sync", "dump-dom", "window-size=1200,900"
    flags += (f"user-data-dir={tmp_path / 'browser'}", *["no-sandbox"] * (os.geteuid() == 0))
    command = ["chromium", *(f"--{flag}" for flag in flags), (out / "probed.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    count = len(pictures(page))
    assert count >= 7
    assert f"seen|300 rows in 3 clusters|1|{count}|{count}|0|true|true" in dom
