import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise as reference

import bigclust as bc
from bigclust.core.block import Block
from bigclust.core.rows import as_blocks
from bigclust.core.stored import decode, encode
from bigclust.distances import kernel_functions as kernels
from bigclust.distances import metrics
from bigclust.engine import open_engine

SMOOTH = [
    *((name, {}) for name in ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]),
    *(("minkowski", {"p": p}) for p in [0.5, 1, 2.5, 3, np.inf]),
    *((name, {}) for name in ["hamming", "seuclidean", "mahalanobis", "braycurtis", "canberra"]),
]
BINARY = "jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"


def halves(width, dtype="float64", n_rows=160):
    return np.split(np.random.default_rng(width).normal(size=(n_rows, width)).round(1).astype(dtype), [103])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "parameters"), SMOOTH)
def test_metrics_match_scipy(name, parameters, dtype):
    x, y = halves(157, dtype, 500)
    found, expected = bc.pairwise_distances(x, y, name, **parameters), cdist(x.astype(float), y, name, **parameters)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=max(8 * np.finfo(dtype).eps, 1e-14))
    square = bc.pairwise_distances(y, metric=name, **parameters)
    assert not square.diagonal().any()
    np.testing.assert_array_equal(square, square.T)


@pytest.mark.parametrize("name", ["euclidean", "cityblock", "cosine", "correlation", "mahalanobis"])
def test_near_duplicates_far_from_the_origin_keep_their_digits(name):
    x = (halves(6)[0] + 1e4 * np.arange(6)).astype(np.float32)
    y = x + np.float32(0.01) * halves(6)[0][::-1].astype(np.float32)
    # SciPy's own cosines are good only to float64's rounding of 1.
    expected = cdist(x.astype(float), y.astype(float), name)
    np.testing.assert_allclose(bc.pairwise_distances(x, y, name), expected, rtol=5e-7, atol=1e-15)


@pytest.mark.parametrize("name", [name for name, rule in metrics.METRICS.items() if "w" in rule.defaults])
def test_weights_match_scipy(name):
    x, y = ((half > 0) * 1.0 if name in BINARY else half for half in halves(21))
    parameters = {"w": np.arange(21) % 5 / 3, **({"p": 3} if name == "minkowski" else {})}
    expected = cdist(x, y, name.replace("manhattan", "cityblock"), **parameters)
    for form in np.asarray, sparse.csr_array if metrics.METRICS[name].takes_sparse else da.from_array:
        np.testing.assert_allclose(bc.pairwise_distances(form(x), form(y), name, **parameters), expected, atol=1e-14)
    nearest = bc.nearest_neighbors(x, y, 1, name, **parameters)[0]
    np.testing.assert_allclose(nearest[:, 0], expected.min(axis=1), atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binary_metrics_and_counts(dtype):
    x, y = (half.clip(0) for half in halves(7, dtype))
    for name in BINARY:
        expected = np.where(cdist(x > 0, y > 0) > 0, cdist(x > 0, y > 0, name), 0)
        np.testing.assert_allclose(bc.pairwise_distances(x, y, name), expected, atol=1e-6)
    np.testing.assert_allclose(bc.pairwise_kernels(x, y, "chi2"), reference.chi2_kernel(x, y), rtol=1e-5)
    with pytest.raises(bc.InputError, match="row 1 has a negative"):
        bc.pairwise_distances([[1, 2], [3, -1]], metric="chi2")


def test_mahalanobis_takes_the_covariance():
    x, covariance = halves(3)[0], np.array([[2, 1, 0], [1, 3, 0], [0, 0, 0.5]])
    expected = cdist(x, x, "mahalanobis", VI=np.linalg.inv(covariance))
    np.testing.assert_allclose(bc.pairwise_distances(x, metric="mahalanobis", V=covariance), expected, atol=1e-12)
    with pytest.raises(bc.InputError, match="V is singular"):
        bc.pairwise_distances(x, metric="mahalanobis", V=np.ones((3, 3)))


@pytest.mark.parametrize(("name", "power"), [("euclidean", 0.5), ("manhattan", 1)])
def test_methods_take_column_weights(name, power):
    x, weights = np.random.default_rng(0).normal(size=(200, 3)), np.array([4, 0.25, 0])
    for make in partial(bc.DBSCAN, eps=0.3), partial(bc.AgglomerativeClustering, 5, linkage="average"):
        found = make(metric=name, metric_params={"w": weights}).fit(x)
        np.testing.assert_array_equal(found.labels_, make(metric=name).fit(x * weights**power).labels_)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 31, 3), (7, 33, 130), (3, 70, 4000), (600, 530, 2)])
def test_every_cut_of_tiles_panels_and_pieces(shape):
    x, y = np.split(np.random.default_rng(0).normal(size=(shape[0] + shape[1], shape[2])), shape[:1])
    np.testing.assert_allclose(bc.pairwise_distances(x, y), cdist(x, y), rtol=1e-13)


def test_sparse_columns_that_share_a_bucket():
    x = halves(8)[0].clip(0)
    spread = sparse.csr_array(x)
    spread = sparse.csr_array((spread.data, spread.indices << 20, spread.indptr), shape=(103, 8 << 20))
    np.testing.assert_allclose(bc.pairwise_distances(spread), cdist(x, x), atol=1e-14)
    np.testing.assert_allclose(bc.pairwise_kernels(spread), x @ x.T, atol=1e-14)


def test_wide_rows_at_every_angle():
    x = halves(200, "float32")[0]
    y = x + np.geomspace(1e-4, 1, 103, dtype=np.float32)[:, None] * x[::-1]
    np.testing.assert_allclose(bc.pairwise_distances(x, y, "cosine"), cdist(x, y, "cosine"), rtol=1e-6, atol=1e-15)
    square = bc.pairwise_distances(np.vstack([x, y] * 7), metric="cosine")
    np.testing.assert_array_equal(square, square.T)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_small_difference_far_from_the_origin_is_exact(form):
    x = form(np.array([[4096, 4096], [4096, 4096.5]], np.float32))
    assert bc.pairwise_distances(x).tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_squares_beyond_float32(scale):
    x, y = (half * np.float32(scale) for half in halves(5, "float32"))
    np.testing.assert_allclose(bc.pairwise_distances(x, y), cdist(x, y), rtol=2e-7)


def test_a_matrix_of_any_rank():
    (x, y), factor = halves(5), halves(3)[0][:5]
    np.testing.assert_allclose(bc.pairwise_distances(x, y, M=factor @ factor.T), cdist(x @ factor, y @ factor), 1e-9)
    inverse = factor @ factor.T + np.eye(5)
    expected = cdist(x, y, "mahalanobis", VI=inverse)
    np.testing.assert_allclose(bc.pairwise_distances(x, y, "mahalanobis", VI=inverse), expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_set_metrics(form):
    x, y = (half > 0.5 for half in halves(9))
    for name in "jaccard", "dice":
        expected = np.nan_to_num(cdist(x, y, name))
        np.testing.assert_allclose(bc.pairwise_distances(form(x), form(y), name), expected, rtol=1e-7)
    np.testing.assert_array_equal(bc.pairwise_kernels(form(x * 3.0), form(y), "matching"), x.astype(int) @ y.T)


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_sparse_and_dense_sides_mix(name):
    x, y = (np.where(half > 0, half, 0) + np.eye(len(half), 30) for half in halves(30))
    y[:9] = x[:9] + 1e-7
    expected = cdist(x, y, name)
    for left, right in (sparse.csr_array(x), y), (x, sparse.csr_matrix(y)), map(sparse.csr_array, (x, y)):
        np.testing.assert_allclose(bc.pairwise_distances(left, right, name), expected, atol=1e-14)


def test_rows_without_a_direction():
    x = np.array([[0, 0, 0], [0.1, 0.1, 0.1], [1, 2, 3]])
    np.testing.assert_allclose(bc.pairwise_distances(x, metric="cosine")[0], [0, 1, 1])
    np.testing.assert_allclose(bc.pairwise_distances(x, metric="correlation")[1], [0, 0, 1])


def test_haversine():
    places = np.random.default_rng(0).uniform(-1, 1, (60, 2)) * [90, 180]
    places[:4] = [90, 0], [-90, 5], [10, 179.9999], [10, -179.9999]
    expected = reference.haversine_distances(np.radians(places))
    np.testing.assert_allclose(bc.pairwise_distances(np.radians(places), metric="haversine"), expected, rtol=1e-8)
    np.testing.assert_allclose(bc.pairwise_distances(places, metric="haversine_km"), expected * 6371.0088, rtol=1e-8)


def test_gower_takes_mixed_and_missing_columns():
    x = pd.DataFrame({"age": [20, 60, np.nan], "flat": 1.0, "town": ["Bath", None, "York"]})
    y = pd.DataFrame({"town": ["York", "Ayr"], "flat": 1.0, "age": [30, 100]})
    expected = [[(1 / 8 + 1) / 3, 2 / 3], [3 / 16, 1 / 4], [0, 1 / 2]]
    np.testing.assert_allclose(bc.pairwise_distances(x, y, "gower"), expected)
    np.testing.assert_allclose(bc.pairwise_distances(x, y, "gower", ranges=[10, 1])[1], [0.5, 0.5])
    assert bc.nearest_neighbors(x, y, 1, "gower")[1].ravel().tolist() == [0, 0, 0]
    assert bc.pairwise_distances([["a", "b"], ["a", "c"]], metric="hamming").tolist() == [[0, 0.5], [0.5, 0]]


def test_nan_euclidean():
    x, y = (np.where(half > 0.3, np.nan, half) for half in halves(4))
    expected = reference.nan_euclidean_distances(x, y)
    np.testing.assert_allclose(bc.pairwise_distances(x, y, "nan_euclidean"), expected, atol=1e-7)


def test_edit_distance():
    words = ["kitten", "sitting", "", "kitten", "naïve"]
    assert bc.pairwise_distances(words, pd.Series(["kitten", "naive"]), "levenshtein").T.tolist() == [
        [0, 3, 6, 0, 5],
        [5, 6, 5, 5, 1],
    ]
    assert bc.nearest_neighbors(words, None, 1, "edit")[1].ravel().tolist() == [3, 0, 4, 0, 0]
    np.testing.assert_allclose(
        bc.pairwise_kernels(words, metric="exponential", distance="edit")[0, 1], np.exp(-3), 1e-6
    )


def test_a_callable_metric():
    def weighed(row, other, weights):
        return np.abs(row - other) @ weights

    x, y = halves(2, n_rows=110)
    expected = cdist(x, y, "cityblock", w=[1, 5])
    np.testing.assert_allclose(bc.pairwise_distances(da.from_array(x, 50), y, weighed, weights=[1, 5]), expected)
    np.testing.assert_allclose(bc.pairwise_kernels(x, y, np.dot), x @ y.T, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, {}) for name in ["rbf", "laplacian", "linear", "polynomial", "sigmoid", "cosine"]),
        ("rbf", {"gamma": 0.3}),
        ("poly", {"gamma": 0.3, "degree": 2, "coef0": -1}),
    ],
)
def test_kernels_match_scikit_learn(name, parameters):
    x, y = halves(7)
    expected = reference.pairwise_kernels(x, y, name, **parameters)
    np.testing.assert_allclose(bc.pairwise_kernels(x, y, name, **parameters), expected, atol=1e-13)


def test_exponential_of_any_distance():
    x, y = halves(7)
    np.testing.assert_allclose(bc.pairwise_kernels(x, y, "exponential"), np.exp(-cdist(x, y)))
    found = bc.pairwise_kernels(x, y, "exponential", gamma=2, distance="minkowski", distance_params={"p": 3})
    np.testing.assert_allclose(found, np.exp(-2 * cdist(x, y, "minkowski", p=3)))


@pytest.mark.parametrize("name", [name for name, rule in metrics.METRICS.items() if rule.takes_numbers])
def test_metrics_can_be_stored_and_have_their_declared_properties(name):
    x = halves(2 if "haversine" in name else 4)[0][:40].clip(0 if name == "chi2" else -1.5, 1.5)
    with open_engine(local=True) as engine:
        metric = metrics.resolve(name).fit(engine, as_blocks(Block(x)))
    matrix, arrays = metric.matrix(x), {}
    for copy in decode(encode(metric, arrays), arrays), pickle.loads(pickle.dumps(metric)):
        np.testing.assert_array_equal(copy.matrix(x), matrix)
    assert (matrix >= 0).all()
    correlations = "cosine", "correlation", "spearman", "kendall"
    if name not in ("sqeuclidean", *correlations, "braycurtis", "chi2", "dice", "yule", "nan_euclidean", "gower"):
        assert (matrix <= (matrix[:, :, None] + matrix).min(axis=1) + 1e-9).all()
    if metric.euclidean:
        squares = cdist(*[metric.embed(Block(x)).x] * 2, "sqeuclidean")
        np.testing.assert_allclose(metric.to_squares(matrix), squares, atol=1e-12)


def test_methods_compare_observed_columns():
    x, y = np.array([[1, np.nan, 3]]), np.array([[0.0, 5, 1]])
    for name, expected in ("sqeuclidean", 5), ("manhattan", 3), ("chebyshev", 2), ("hamming", 1):
        assert metrics.resolve(name).matrix(x, y) == expected
    assert kernels.resolve("linear").matrix(x, y) == 3


X = halves(3)[0]
WITH_NAN = np.where(np.arange(309).reshape(103, 3) == 307, np.nan, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"p": 3}, "no parameter 'p' of the metric 'euclidean'"),
        ({"metric": "minkowski", "p": 0}, "p must be a number above 0"),
        ({"Y": X[:, :2]}, "X has 3 columns, but Y has 2"),
        ({"X": pd.DataFrame(X, columns=[*"abc"]), "Y": pd.DataFrame(X, columns=[*"abd"])}, "lacks the column 'c'"),
        ({"X": pd.DataFrame({"a": [1]}), "Y": pd.DataFrame({"a": [1], "b": [2]})}, "differ in the column 'b'"),
        ({"X": X[:, [0, 1, 1]], "metric": "mahalanobis"}, "covariance is singular.*column [12]"),
        ({"X": X * [1, 0, 1], "metric": "seuclidean"}, "is 0 for column 1"),
        ({"M": -np.eye(3)}, "not positive semidefinite"),
        ({"M": np.eye(2)}, r"M has shape \(2, 2\), but the data has 3"),
        ({"w": [1, 2]}, "w has 2 weights, but the data has 3 columns"),
        ({"w": [1, -2, 1]}, "a weight of at least 0"),
        ({"w": [1, 2, 1], "M": np.eye(3)}, "not both"),
        ({"X": X * 1e200}, "squares would overflow"),
        ({"Y": X + np.inf}, "infinit"),
        ({"M": "big"}, "M must be an array of finite numbers"),
        ({"X": [[0, 0], [51.5, 0]], "metric": "haversine"}, "latitude 51.5 of row 1 is impossible.*haversine_km"),
        ({"X": [[120, 10]], "metric": "haversine_km"}, "latitude 120 of row 0.*-90 to 90"),
        ({"metric": "haversine"}, "takes 2 columns"),
        ({"Y": WITH_NAN}, "Column 1 of row 102 is missing.*gower"),
        ({"X": [["a"], [None]], "metric": "hamming"}, "row 1 is missing"),
        ({"metric": "levenshtein"}, "compares text alone"),
        ({"X": sparse.csr_array(X), "metric": "chebyshev"}, "would make sparse rows dense"),
        ({"X": X[:0]}, "no rows"),
        ({"X": np.broadcast_to(np.float32(0), (10**7, 1))}, "10,000,000 x 10,000,000 .* 400 TB.*nearest_neighbors"),
    ],
)
def test_clear_errors(arguments, message):
    with pytest.raises(bc.InputError, match=message):
        bc.pairwise_distances(**{"X": X, **arguments})
