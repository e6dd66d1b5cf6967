import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from bigclust.core.points import Points
from bigclust.distances.metrics import resolve
from bigclust.distances.neighbours import neighbours, top_k


def ranked(distances, k):
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def awkward(generator, n_rows, width):
    x = generator.normal(size=(n_rows, width))
    return [
        x,
        x.round(),  # Ties everywhere.
        x + 1e5,
        x * 1e-3 + generator.integers(3, size=(n_rows, 1)) * 100,
        x * np.exp(3 * generator.normal(size=(n_rows, 1))),
        np.sort(x, axis=0)[::-1] * 1e-20,
        x[generator.integers(5, size=n_rows)] * 1e25,
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("width", "n_points", "k"), [(1, 7, 7), (2, 1501, 1), (33, 2050, 10), (130, 300, 70)])
@pytest.mark.parametrize("max_points_without_heaps", [0, 4096])
def test_top_k_is_exact(width, n_points, k, dtype, max_points_without_heaps, monkeypatch):
    monkeypatch.setattr("bigclust.distances.neighbours.MAX_POINTS", max_points_without_heaps)
    monkeypatch.setattr("bigclust.distances.compiled.neighbours._SPAN_CELLS", 1)
    for rows in awkward(np.random.default_rng(width), n_points + 45, width):
        x, y = rows[:75].astype(dtype), rows[45:].astype(dtype)
        squares, indices = ranked(cdist(x, y, "sqeuclidean"), k)
        found = top_k(x, Points(y), k)
        np.testing.assert_allclose(found.distances, squares, rtol=1e-13)
        np.testing.assert_array_equal(found.indices, indices)


def test_missing_values_and_too_few_points():
    x = np.array([[np.nan, 1], [np.nan, np.nan], [0, 0]])
    squares, indices = top_k(x, Points(np.array([[0.0, 3], [9, 1]])), 3)
    assert indices.tolist() == [[1, 0, -1], [-1, -1, -1], [0, 1, -1]]
    assert top_k(x[2:], Points(np.array([[0.0, 3], [9, 1]])), 3).indices.tolist() == [[0, 1, -1]]
    assert squares.tolist() == [[0, 4, np.inf], [np.inf] * 3, [9, 82, np.inf]]


@pytest.mark.parametrize(
    ("name", "form"), [("cityblock", np.array), ("cosine", np.array), ("cosine", sparse.csr_array)]
)
def test_neighbours_under_other_metrics(name, form):
    x, y = np.split(np.random.default_rng(0).normal(size=(1500, 5)), [300])
    distances, indices = ranked(cdist(x, y, name), 4)
    found = neighbours(resolve(name), form(x), form(y), 4)
    np.testing.assert_allclose(found.distances, distances, atol=1e-14)
    np.testing.assert_array_equal(found.indices, indices)
