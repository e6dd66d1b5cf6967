"""Tests the nearest-point search against SciPy, on shapes and values chosen to defeat its lower bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bigclust.core.block import Block
from bigclust.core.points import Points
from bigclust.simd.partial_distances import SlicedPoints

KINDS = {
    "normal": lambda g, shape: g.normal(size=shape),
    "ties": lambda g, shape: g.integers(0, 2, shape),
    "heavy tails": lambda g, shape: g.standard_cauchy(shape) ** 3,
    "far from the origin": lambda g, shape: g.normal(size=shape) + 1e6,
    "two far groups": lambda g, shape: g.normal(size=shape) + 1e5 * g.integers(0, 2, (shape[0], 1)),
    "tiny": lambda g, shape: g.normal(size=shape) * 1e-30,
    "huge": lambda g, shape: g.normal(size=shape) * 1e30,
    "one dominant column": lambda g, shape: g.normal(size=shape) * ([1e4] + [1] * (shape[1] - 1)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_bounds_are_exact(kind, dtype):
    generator = np.random.default_rng(0)
    drawn = np.exp(generator.uniform(0, np.log([700, 300, 400]), (12, 3))).astype(int)
    for n_rows, width, count in (*drawn, (77, 171, 10), (33, 400, 1)):
        values = KINDS[kind](generator, (n_rows + count, width)).astype(dtype)
        x, points = values[:n_rows], values[n_rows:]
        distances = cdist(x, points)
        found = Points(points).search(x, np.arange(n_rows, dtype=np.int32))
        own = distances[np.arange(n_rows), found.labels]
        assert_allclose(own, distances.min(axis=1), rtol=1e-14)
        if kind == "ties":
            assert_array_equal(found.labels, distances.argmin(axis=1))
        assert (found.floor <= own).all()
        assert (own <= found.upper).all()
        distances[np.arange(n_rows), found.labels] = np.inf
        assert (found.lower <= distances.min(axis=1)).all()


@pytest.mark.parametrize(("width", "count"), [(70, 90), (190, 5)])
def test_missing_values_are_left_out_of_the_distance(width, count):
    generator = np.random.default_rng(1)
    x, points = generator.normal(size=(300, width)), generator.normal(size=(count, width))
    x[generator.random(x.shape) < 0.01], x[5] = np.nan, np.nan
    expected = np.nansum((x[:, None] - points) ** 2, axis=2)
    labels, squares = Points(points).nearest(Block(x, has_missing=True))
    assert_array_equal(labels, np.where(np.arange(300) == 5, -1, expected.argmin(axis=1)))
    assert_allclose(squares, expected.min(axis=1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_search_by_partial_distances_is_exact_whatever_the_guesses(kind, dtype):
    generator = np.random.default_rng(0)
    for n_rows, width, count in (1, 128, 5), (150, 130, 203), (70, 300, 400):
        points = KINDS[kind](generator, (count, width)).astype(dtype)
        points[-1] = points[0]
        near = generator.integers(count, size=n_rows, dtype=np.int32)
        x = np.where(
            generator.random((n_rows, width)) < generator.random((n_rows, 1)) ** 3, points[near - 1], points[near]
        )
        guesses = np.where(generator.random(n_rows) < 0.8, near, np.int32(count - 1))
        rows, distances = np.arange(n_rows, dtype=np.int32)[::-1], cdist(x, points)[::-1]
        found = SlicedPoints(points).search(x, rows, guesses[rows], Points(points).squares_to(x, guesses)[rows])
        assert_array_equal(found.labels, Points(points).search(x, rows.copy()).labels)
        own = distances[np.arange(n_rows), found.labels]
        assert_allclose(own, distances.min(axis=1), rtol=1e-14)
        assert ((found.floor <= own) & (own <= found.upper)).all()
        distances[np.arange(n_rows), found.labels] = np.inf
        assert (found.lower <= distances.min(axis=1)).all()
