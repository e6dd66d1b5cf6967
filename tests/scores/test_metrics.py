import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as theirs
from sklearn.metrics.cluster import contingency_matrix

import bigclust as bc
from tests.support import blobs, frame, on, write_lake

OF_ROWS = "calinski_harabasz_score", "davies_bouldin_score", "silhouette_score"
OF_LABELS = "adjusted_rand_score", "normalized_mutual_info_score"


@pytest.fixture(scope="module")
def data():
    x, labels, _ = blobs(400, 5, 4, spread=2)
    labels[:20], labels[20] = -1, 9  # Noise is a label like any other, and one row is alone.
    return x, labels


@pytest.mark.parametrize("name", OF_ROWS)
@pytest.mark.parametrize("form", ["numpy", "float32", "dask", "sparse", "words", "filtered", "files"])
def test_scores_agree_with_scikit_learn(name, form, data, tmp_path):
    x, labels = data
    table = frame(np.vstack([x, x + 1e3]))
    given = {
        "numpy": lambda: (x, labels),
        "float32": lambda: (x.astype("float32"), labels),
        "dask": lambda: (da.from_array(x, ((0, 150, 0, 1, 249), 3)), da.from_array(labels, 77)),
        "sparse": lambda: (sparse.csr_array(x), list(labels)),
        "words": lambda: (frame(x), pd.Series(labels).map("c{}".format)),
        "filtered": lambda: (dd.from_pandas(table, 5).query("x0 < 500"), labels),
        "files": lambda: (write_lake(tmp_path, frame(x), [100, 0, 300]), labels),
    }[form]()
    assert getattr(bc.metrics, name)(*given) == pytest.approx(getattr(theirs, name)(x, labels), rel=1e-6)


@pytest.mark.parametrize("name", [*OF_ROWS, "within_inertia", "between_inertia"])
def test_whole_weights_equal_repeated_rows(name, data):
    x, labels = data
    score, repeats = getattr(bc.metrics, name), np.random.default_rng(0).integers(4, size=len(x))
    expected = getattr(theirs, name, score)(x.repeat(repeats, axis=0), labels.repeat(repeats))
    assert score(x, labels, sample_weight=repeats) == pytest.approx(expected)
    assert score(bc.read(frame(x).assign(w=repeats), weight="w"), labels) == pytest.approx(expected)


def test_weights_that_sum_to_one_are_not_taken_as_counts(data):
    x, labels = data
    shares = np.full(len(x), 1 / len(x))
    for name, given in [*((name, x) for name in OF_ROWS), *((name, labels // 2) for name in OF_LABELS)]:
        score = getattr(bc.metrics, name)(given, labels, sample_weight=shares)
        assert score == pytest.approx(getattr(theirs, name)(given, labels))


def test_inertias_add_up_far_from_the_origin_and_with_missing_values(data):
    x, labels = data
    x = (x + 1e5).astype("float32")
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    x[30] = np.nan
    table = frame(x.astype(float))
    within = ((table - table.groupby(labels).transform("mean")) ** 2).sum().sum()
    chunked = da.from_array(x, (37, 5))
    assert bc.metrics.within_inertia(chunked, labels) == pytest.approx(within)
    assert bc.metrics.between_inertia(chunked, labels) == pytest.approx(
        ((table - table.mean()) ** 2).sum().sum() - within
    )


@pytest.mark.parametrize("metric, settings", [("cosine", {}), ("manhattan", {}), ("minkowski", {"p": 3})])
def test_silhouette_takes_any_metric(metric, settings, data):
    expected = theirs.silhouette_score(*data, metric=metric, **settings)
    assert bc.metrics.silhouette_score(*data, metric=metric, **settings) == pytest.approx(expected)


def test_the_sampled_silhouette_is_unbiased_and_reports_its_standard_error(monkeypatch):
    monkeypatch.setattr("bigclust.scores.silhouette._MIN_REFERENCES", 1)  # So that they are a sample too.
    x, labels, _ = blobs(4000, 3, 5, spread=2)
    exact = theirs.silhouette_score(x, labels)
    values, errors = np.transpose(
        [bc.metrics.silhouette_estimate(x, labels, sample_size=100, random_state=seed) for seed in range(40)]
    )
    assert abs(values.mean() - exact) < 3 * errors.mean() / np.sqrt(len(values))
    assert 0.7 < values.std() / errors.mean() < 1.4
    chunked = bc.metrics.silhouette_score(da.from_array(x, (999, 3)), labels, sample_size=100, random_state=0)
    assert chunked == pytest.approx(values[0])
    assert bc.metrics.silhouette_estimate(x, labels, sample_size=4000) == (pytest.approx(exact), 0)


def test_an_estimator_stands_for_its_labels(data):
    x, _ = data
    model = bc.KMeans(4, random_state=0, tol=0).fit(x)
    assert bc.metrics.within_inertia(x, model) == pytest.approx(model.inertia_)
    assert bc.metrics.silhouette_score(x, model) == pytest.approx(theirs.silhouette_score(x, model.labels_))


@pytest.mark.parametrize("seed", range(12))
def test_agreement_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    n = generator.choice([1, 2, 7, 300])
    left, right = (generator.integers(-1, generator.choice([0, 3, 1000]), size=n) for _ in range(2))
    right, repeats = right * 10**9 if seed % 2 else right.astype(str), generator.integers(1, 4, size=n)
    for weights, times in (None, 1), (repeats, repeats):
        given, expected = (da.from_array(left, 50), right), (left.repeat(times), right.repeat(times))
        score = bc.metrics.adjusted_rand_score(*given, sample_weight=weights)
        assert score == pytest.approx(theirs.adjusted_rand_score(*expected))
        table = bc.metrics.contingency_matrix(*given, sample_weight=weights)
        np.testing.assert_array_equal(table, contingency_matrix(*expected))
        for how in "arithmetic", "geometric", "min", "max":
            score = bc.metrics.normalized_mutual_info_score(*given, average_method=how, sample_weight=weights)
            assert score == pytest.approx(theirs.normalized_mutual_info_score(*expected, average_method=how))


def test_labels_of_many_blocks_and_unknown_length():
    generator = np.random.default_rng(0)
    left = generator.integers(5, size=700_000)
    right, lazy = np.where(generator.random(len(left)) < 0.7, left, 0), da.from_array(left, 123_456)
    kept = left > 0
    score = bc.metrics.adjusted_rand_score(lazy[lazy > 0], right[kept])
    assert score == pytest.approx(theirs.adjusted_rand_score(left[kept], right[kept]))
    assert bc.metrics.contingency_matrix(left, right, sparse=True).dtype == np.int64


def test_scores_on_a_cluster(cluster, data):
    x, labels = data
    with on(cluster):
        for name, given in [*((name, x) for name in OF_ROWS), ("adjusted_rand_score", labels // 2)]:
            score = getattr(bc.metrics, name)(da.from_array(given, 150), da.from_array(labels, 99))
            assert score == pytest.approx(getattr(theirs, name)(given, labels))


def test_bad_input_is_refused(data):
    x, labels = data
    for call, message in [
        (lambda: bc.metrics.calinski_harabasz_score(x, labels[1:]), "labels has shape"),
        (lambda: bc.metrics.davies_bouldin_score(x, labels * 0), "Number of labels is 1"),
        (lambda: bc.metrics.silhouette_score(x, np.arange(len(x))), "Number of labels is 400"),
        (lambda: bc.metrics.silhouette_score(x, labels, metric="eucldean"), "Did you mean"),
        (lambda: bc.metrics.silhouette_score(da.zeros((10**8, 2)), da.zeros(10**8)), "Give a sample_size"),
        (lambda: bc.metrics.within_inertia(x, bc.KMeans()), "has been fitted"),
        (lambda: bc.metrics.adjusted_rand_score([1.0, np.nan], [1, 2]), "missing"),
        (lambda: bc.metrics.adjusted_rand_score(["a", None], [1, 2]), "missing"),
        (lambda: bc.metrics.adjusted_rand_score([], []), "at least one"),
        (lambda: bc.metrics.adjusted_rand_score([1, 2], [1, 2], sample_weight=[1, -1]), "at least 0"),
    ]:
        with pytest.raises(bc.InputError, match=message):
            call()
