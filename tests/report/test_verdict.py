"""The verdict calls noise noise, and clusters clusters, on the command line and in Python."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score, silhouette_samples

import bigclust as bc
from bigclust.report.verdict.judgement import VerdictEvidence
from bigclust.report.verdict.wording import Verdict
from tests.support import blobs, frame, read_labels, read_record

N = 2000


def correlated(generator, width=5):
    return generator.normal(size=(N, width)) @ generator.normal(size=(width, width)) / 2


NOISE = {
    "correlated": correlated,
    "uniform": lambda generator: generator.random((N, 2)),
    "skewed": lambda generator: np.exp(correlated(generator)),
    "heavy-tailed": lambda generator: generator.standard_t(2, (N, 5)),
    "counts": lambda generator: generator.poisson(1, (N, 3)),
    "categorical": lambda generator: generator.choice([*"abcd"], (N, 5), p=[0.4, 0.3, 0.2, 0.1]),
    "incomplete": lambda generator: np.where(generator.random((N, 2)) < 0.2, np.nan, correlated(generator, 2)),
    "wide": lambda generator: generator.normal(size=(300, 200)),
}


def verdict_of(fit, table, *flags):
    return read_record(fit(table, "--no-report", *flags)[0])["verdict"]


def is_warned_of(estimator, x, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator.fit(x, **options)
    return any("no clusters" in str(warning.message) for warning in caught)


def test_one_gaussian_cloud_is_called_so_everywhere(fit):
    x = np.random.default_rng(0).normal(size=(N, 6))
    out, page, printed = fit(frame(x))
    record = read_record(out)
    assert record["verdict"]["structure"] == "none"
    assert {cluster["grade"] for cluster in record["verdict"]["clusters"].values()} == {"arbitrary"}
    assert np.mean([cluster["stability"] for cluster in record["verdict"]["clusters"].values()]) < 0.6
    for text in page.partition('id="clusters"')[0], " ".join(printed.split()), record["verdict"]["summary"]:
        assert "The data shows no clusters" in text
        assert "k=8 was only the default" in text
    with pytest.warns(UserWarning, match="no clusters") as caught:
        bc.KMeans(random_state=0).fit(x)
    assert record["warnings"] == [str(caught[0].message)]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", NOISE)
def test_noise_has_no_structure(kind, fit):
    verdict = verdict_of(fit, frame(NOISE[kind](np.random.default_rng(0))), "-k", "4")
    assert (verdict["structure"], verdict["k_is_default"]) == ("none", False)


def test_the_steps_between_rounded_values_are_not_gaps(fit):
    x = np.random.default_rng(0).normal(0, 2, (1500, 2)).round()
    assert verdict_of(fit, frame(x), "--method", "leiden")["structure"] == "none"


def test_sparse_and_weighted_noise_is_warned_of():
    generator = np.random.default_rng(0)
    assert is_warned_of(bc.KMeans(4, random_state=0), sparse.random_array((600, 300), density=0.05, rng=0).tocsr())
    assert is_warned_of(bc.KMeans(4, random_state=0), correlated(generator), sample_weight=generator.random(N))


def test_weights_can_make_clusters(fit):
    x = np.random.default_rng(0).random((N, 2))
    table = frame(x).assign(mass=np.where((np.abs(x - 0.5) > 0.3).all(axis=1), 1, 1e-3))
    assert verdict_of(fit, table, "-k", "4", "--weight", "mass")["structure"] == "clear"


@pytest.mark.parametrize("name, k", [("iris", 3), ("wine", 3), ("digits", 10), ("breast_cancer", 2)])
def test_real_classes_are_not_called_noise(name, k, fit):
    x = getattr(datasets, f"load_{name}")().data
    assert verdict_of(fit, frame(x), "-k", k)["structure"] in ("clear", "weak")
    assert not is_warned_of(bc.KMeans(k, random_state=0), x)


@pytest.mark.parametrize("share, width", [(0.03, 5), (0.5, 20)], ids=["a rare cluster", "one column of many"])
def test_a_gap_is_structure(share, width):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(N, width))
    x[:, 0] = (x[:, 0] + 12 * (generator.random(N) < share)) / (1 if share < 0.5 else 5)
    assert not is_warned_of(bc.KMeans(2, random_state=0), x)


def test_a_column_with_two_modes_is_named_if_the_clusters_miss_it(fit):
    x = np.random.default_rng(0).normal(size=(1500, 16))
    x[::2, 3] += 6
    record = read_record(fit(frame(x), "--no-report", "-k", "5", "--method", "hierarchical")[0])
    assert "weak structure. Column 'x3' falls into two groups" in record["verdict"]["summary"]
    assert not record["warnings"]
    assert not is_warned_of(bc.AgglomerativeClustering(5), x / x.std(axis=0))


@pytest.mark.parametrize("level, starts", [("clear", []), ("weak", ["k=2 is a d"]), ("none", ["The data s"])])
def test_the_choice_of_k_does_not_contradict_the_verdict(level, starts):
    warnings = Verdict(VerdictEvidence(level), 2, True).reconciled_warnings(
        ["The data shows no clusters: one fits best.", "Another."]
    )
    assert [warning[:10] for warning in warnings] == [*starts, "Another."]


@pytest.mark.parametrize("spread, expected", [(2, "clear"), (0, "none")])
def test_hundreds_of_small_clusters(spread, expected, fit):
    x, _, centres = blobs(8000, 12, 600, spread=2 * spread)
    start = (centres if spread else x[:600]).tolist()
    verdict = verdict_of(fit, frame(x), "-k", "600", "--set", f"model.init={start}", "--set", "model.max_iter=3")
    assert verdict["structure"] == expected


def test_figures_agree_with_independent_ones(fit):
    """Two of three clusters only cut one blob in half, in any direction."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(900, 6)) + 30 * (np.arange(900) < 200)[:, None]
    out, *_ = fit(frame(x), "-k", "3", "--scale", "none", "--no-report")
    verdict, labels = read_record(out)["verdict"], read_labels(out)["cluster"].to_numpy()
    expected = pd.Series(silhouette_samples(x, labels)).groupby(labels).mean()
    found = pd.DataFrame(verdict["clusters"]).T.set_axis(range(3))
    np.testing.assert_allclose(found["silhouette"].astype(float), expected, atol=1e-3)
    assert (found["stability"][labels[0]], found["grade"][labels[0]]) == (1, "distinct")
    assert found["stability"].drop(labels[0]).max() < 0.75
    assert verdict["structure"] == "clear"


def test_shapes_are_stable_though_their_silhouettes_are_low(fit):
    x, _ = datasets.make_circles(800, factor=0.4, noise=0.03, random_state=0)
    verdict = verdict_of(fit, frame(x), "--method", "dbscan", "--set", "model.eps=0.15")
    assert (verdict["structure"], verdict["stability_by"]) == ("clear", "region growing")
    assert [cluster["stability"] for cluster in verdict["clusters"].values()] == [1, 1]


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_does_not_matter(unit, fit):
    x = blobs(300, 3, 3)[0]
    scaled, plain = (verdict_of(fit, frame(x * factor), "-k", "3", "--scale", "none") for factor in (unit, 1))
    assert scaled["summary"] == plain["summary"]


def faint_blobs(n_rows, width, k, spread):
    generator = np.random.default_rng(0)
    planted = generator.integers(k, size=n_rows)
    return spread * generator.normal(size=(k, width))[planted] + generator.normal(size=(n_rows, width)), planted


@pytest.mark.parametrize("shape", [(6000, 100, 60, 0.42), (12_000, 384, 15, 0.2), (12_000, 500, 2, 0.12)])
def test_clusters_that_differ_slightly_in_many_columns_are_not_called_noise(fit, shape):
    (x, planted), k = faint_blobs(*shape), shape[2]
    result = fit(frame(x), "--no-report", "-k", k)[0]
    assert adjusted_rand_score(planted, read_labels(result)["cluster"]) > 0.75
    assert read_record(result)["verdict"]["structure"] in ("weak", "clear")
    assert not is_warned_of(bc.KMeans(k, random_state=0), x)


@pytest.mark.parametrize("shape", [(6000, 100, 60), (1000, 500, 8), (4000, 100, 2)])
@pytest.mark.parametrize("skew", [np.positive, np.abs])
def test_a_fit_to_wide_noise_does_not_pass_for_faint_clusters(fit, shape, skew):
    assert verdict_of(fit, frame(skew(faint_blobs(*shape, 0)[0])), "-k", shape[2])["structure"] == "none"


def test_a_small_sample_does_not_call_many_wide_clusters_unstable(fit):
    verdict = verdict_of(fit, frame(faint_blobs(6000, 100, 60, 0.35)[0]), "-k", 60)
    grades = {cluster["grade"] for cluster in verdict["clusters"].values()}
    assert "unconfirmed" in grades
    assert not grades & {"unstable", "uncertain"}
    assert "too few rows to judge the others" in verdict["summary"]
