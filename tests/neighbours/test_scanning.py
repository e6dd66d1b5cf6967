"""The kernels of the approximate search are exact, on rows that strain their bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bigclust.core.points import Points
from bigclust.neighbours.cells import Cells
from bigclust.neighbours.scanning import TiledCells, scan
from bigclust.simd import heap
from bigclust.simd.jit import frozen


def strained(width, dtype):
    """Yield rows that are plain, far from 0, of uneven scales, much repeated, and with vast outliers."""
    generator = np.random.default_rng(width)
    x = generator.normal(size=(300, width))
    outliers = np.where(np.arange(300)[:, None] % 37 == 5, 1e30, 1)
    for rows in x, x + 1e4, x * np.geomspace(1e-4, 1e4, width), x[generator.integers(9, size=300)], x * outliers:
        yield rows.astype(dtype)


@pytest.mark.parametrize(("width", "dtype"), [(1, "float64"), (19, "float32"), (70, "float32"), (128, "float64")])
def test_a_scan_finds_the_nearest_points(width, dtype):
    for x in strained(width, dtype):
        cells = TiledCells.evenly(x, 130, Points(x[:5]).panel)
        squares, indices = np.full((75, 6), np.inf), np.full((75, 6), -1)
        spans = np.tile([0, 75], (3, 1))
        scan(frozen(x[:75]), np.arange(75, dtype=np.int32), spans, cells, np.arange(300), squares, indices)
        heap.sort(squares, indices)
        expected = cdist(x[:75], x, "sqeuclidean")
        assert_allclose(squares, np.sort(expected)[:, :6], rtol=1e-12)
        is_copy = squares == 0
        assert_array_equal(indices[is_copy], np.argsort(expected, kind="stable")[:, :6][is_copy])


@pytest.mark.parametrize("width", [3, 70])
def test_rows_probe_the_cells_that_tuning_expects(width):
    x = np.random.default_rng(0).normal(size=(201, width)).astype(np.float32)
    penalties = np.linspace(0, width / 2, 50)
    cells = Cells(Points(x[:50]), penalties, np.full(50, 2.0), np.full(50, 0.02), fewest_rows=5)
    order = np.argsort(cdist(x, x[:50], "sqeuclidean") + penalties)
    is_probed = np.take_along_axis(cells.remoteness(x), order, axis=1) <= 0.8
    probes = cells.probes(x, 0.8)
    assert_array_equal(probes.cells, order[is_probed])
    assert_array_equal(np.diff(probes.starts), is_probed.sum(axis=1))
    assert_array_equal(cells.homes(x), order[:, 0])
    assert is_probed[:, :3].all()
