from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

import bigclust as bc
from bigclust.core.block import Block
from bigclust.distances.metrics import resolve
from bigclust.engine import open_engine
from bigclust.methods.agglomerative.linkage import link

IN_SCIPY = "single", "complete", "average", "ward", "centroid"
X = np.random.default_rng(0).normal(size=(150, 5))


def assert_same_tree(actual, expected):
    assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(actual[:, 2], expected[:, 2], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", IN_SCIPY)
@pytest.mark.parametrize(("n", "width"), [(2, 1), (3, 2), (33, 40), (64, 1), (1100, 3)])
def test_trees_equal_scipys(method, n, width):
    x = (np.random.default_rng(n).normal(size=(n, width)) + 100).astype(np.float32 if n == 33 else np.float64)
    assert_same_tree(bc.linkage(x, method), hierarchy.linkage(x, method))


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_ties_are_broken_as_in_scipy(method):
    x = np.random.default_rng(1).integers(6, size=(300, 3))
    expected = hierarchy.linkage(x, method)
    assert_same_tree(bc.linkage(x, method), expected)
    assert_same_tree(bc.linkage(pdist(x), method), expected)


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "cosine", "correlation", "sqeuclidean"])
def test_other_metrics(method, metric):
    assert_same_tree(bc.linkage(X, method, metric), hierarchy.linkage(X, method, metric))


def test_other_inputs():
    expected, square = hierarchy.linkage(X, "average"), cdist(X, X)
    assert_same_tree(bc.linkage(square, "average", "precomputed"), expected)
    assert_array_equal(square, cdist(X, X))
    assert_same_tree(bc.linkage(sparse.csr_array(X), "average"), expected)
    assert_same_tree(bc.linkage(pd.DataFrame(X), "average"), expected)
    assert_same_tree(bc.linkage(X[:20], "average", lambda a, b: abs(a - b).sum()), bc.linkage(X[:20], "average", "l1"))
    assert bc.linkage(X[:1], "ward").shape == (0, 4)


def test_edit_distance_between_words():
    words = pd.DataFrame({"word": ["kitten", "sitting", "mitten", "a"]})
    assert bc.linkage(words, "complete", "levenshtein").tolist() == [[0, 2, 1, 2], [1, 4, 3, 3], [3, 5, 7, 4]]


@pytest.mark.parametrize("method", IN_SCIPY)
@pytest.mark.parametrize("seed", range(3))
def test_weights_equal_repeated_rows(method, seed):
    weights = np.random.default_rng(seed).integers(1, 5, len(X))
    weighted, repeated = bc.linkage(X, method, weights=weights), hierarchy.linkage(X.repeat(weights, axis=0), method)
    assert hierarchy.is_valid_linkage(weighted)
    firsts = np.cumsum(weights) - 1
    assert_allclose(
        squareform(hierarchy.cophenet(weighted)), squareform(hierarchy.cophenet(repeated))[firsts][:, firsts]
    )


@pytest.mark.parametrize("seed", range(4))
def test_minimax_follows_its_definition(seed):
    x = np.random.default_rng(seed).normal(size=(24, 2))
    distances = cdist(x, x, "cityblock")
    matrix, prototypes = bc.linkage(x, "minimax", "manhattan", return_prototypes=True)
    clusters = {leaf: [leaf] for leaf in range(len(x))}

    def radius(members):
        return distances[np.ix_(members, members)].max(axis=1).min()

    for merge, (a, b, height, _) in enumerate(matrix):
        assert height == pytest.approx(min(radius(p + q) for p, q in combinations(clusters.values(), 2)))
        members = clusters[len(x) + merge] = clusters.pop(a) + clusters.pop(b)
        assert prototypes[merge] in members
        assert distances[prototypes[merge], members].max() == pytest.approx(height)


@pytest.mark.parametrize("method", [*IN_SCIPY, "minimax"])
def test_equal_points(method):
    matrix = bc.linkage(np.ones((40, 2)), method)
    assert hierarchy.is_valid_linkage(matrix)
    assert not matrix[:, 2].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, "ward", "cosine"), "Ward linkage .* not 'cosine'"),
        ((X, "wart"), "Did you mean 'ward'"),
        ((X, "ward", "euclidean", np.arange(150)), "point 0 has 0"),
        ((X, "ward", "euclidean", [1, 2]), "there are 150 points"),
        ((X, "average", "precomputed"), "square matrix"),
        ((np.ones(4), "average"), "square matrix"),
        ((np.array([1, np.nan, 1]), "average"), "points 0 and 2 cannot be nan"),
        ((np.triu(np.ones((3, 3)), 1), "average", "precomputed"), "not symmetric"),
        ((np.array([[1, 2], [3, np.nan]]), "average"), "Row 1 has no value in column 1"),
        ((np.array([[np.nan, 2], [3, np.nan]]), "average", "nan_euclidean"), "between points 0 and 1"),
        ((np.zeros((2_000_000, 1)), "ward"), "too small for the distances between 2,000,000 leaves"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(bc.InputError, match=message):
        bc.linkage(*arguments)


@pytest.mark.parametrize("width", [1, 5, 40])
def test_ward_over_means_needs_no_matrix_and_gives_the_same_tree(width):
    generator = np.random.default_rng(width)
    x, weights = generator.normal(size=(333, width)), generator.integers(1, 4, 333)
    with open_engine() as engine:
        tree = link(engine, Block(x, weights * 1.0), "ward", resolve("euclidean"), spreads=np.ones(len(x)))
    assert_allclose(tree.matrix, bc.linkage(x, "ward", weights=weights))
