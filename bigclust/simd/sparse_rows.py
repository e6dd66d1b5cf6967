"""Distances from sparse rows to dense points, and sums of sparse rows. Both are computed in float64."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import Array, padded
from bigclust.simd.vector import HALF, at, fma, load, maximum, minimum, splat, store, where

ROUNDING = 1e-14
"""A squared distance below this share of the two squared norms is rounding error, from a row that equals the point."""


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, in the types that the kernels take."""

    values: Array
    columns: Array
    starts: Array

    @staticmethod
    def of(x: Any) -> "SparseRows":
        columns, starts = x.indices.astype(np.int32, copy=False), x.indptr.astype(np.int64, copy=False)
        return SparseRows(frozen(x.data), frozen(columns), frozen(starts))


class TransposedPoints(NamedTuple):
    """A column and a squared norm for each point. They are padded to whole vectors with points at infinity."""

    table: Array
    norms: Array

    @staticmethod
    def of(points: Array) -> "TransposedPoints":
        size = padded(len(points), HALF)
        _transpose(frozen(points), found := TransposedPoints(np.empty((points.shape[1], size)), np.zeros(size)))
        found.norms[len(points) :] = np.inf
        return found


@kernel
def _transpose(points: Array, out: TransposedPoints) -> None:
    (count, width), size = points.shape, len(out.norms)
    for first in range(0, size, HALF):
        norms = splat(0.0, HALF)
        for column in range(width):
            for point in range(first, first + HALF):
                value = at(points, point * width + column) if point < count else 0.0
                store(out.table, column * size + point, value)
            values = load(out.table, column * size + first, HALF)
            norms = fma(values, values, norms)
        store(out.norms, first, norms)


@inline
def _squares(x: SparseRows, row: int, points: TransposedPoints, first: int) -> Any:
    """Return the squared distances from a row to the `HALF` points from `first` on."""
    products, norm = splat(0.0, HALF), splat(0.0, HALF)
    for place in range(at(x.starts, row), at(x.starts, row + 1)):
        value = splat(np.float64(at(x.values, place)), HALF)
        products = fma(load(points.table, at(x.columns, place) * len(points.norms) + first, HALF), value, products)
        norm = fma(value, value, norm)
    both = norm + load(points.norms, first, HALF)
    squares = fma(products, -2.0, both)
    return where(squares < both * ROUNDING, 0.0, squares)


@kernel
def two_nearest(x: SparseRows, rows: Array, points: TransposedPoints, labels: Array, least: Array) -> None:
    """Write the nearest point to each of `rows`, and the two least squared distances. Ties go to the lower index."""
    lanes = np.empty((3, HALF))
    for position in range(len(rows)):
        firsts, best, second = splat(0.0, HALF), splat(np.inf, HALF), splat(np.inf, HALF)
        for first in range(0, len(points.norms), HALF):
            squares = _squares(x, at(rows, position), points, first)
            firsts = where(squares < best, np.float64(first), firsts)
            best, second = minimum(squares, best), minimum(maximum(squares, best), second)
        for number, values in enumerate((firsts, best, second)):
            store(lanes, number * HALF, values)
        label, nearest, runner_up = 0, np.inf, np.inf
        for lane in range(HALF):
            point, square = int(at(lanes, lane)) + lane, at(lanes, HALF + lane)
            label = point if (square < nearest) | ((square == nearest) & (point < label)) else label
            nearest, runner_up = min(square, nearest), min(max(square, nearest), runner_up, at(lanes, 2 * HALF + lane))
        labels[position], least[0, position], least[1, position] = label, nearest, runner_up


@kernel
def to_labelled(x: SparseRows, points: TransposedPoints, labels: Array, out: Array) -> None:
    """Write each row's squared distance to the point that its label names, or 0 if the label is negative."""
    lanes = np.empty(HALF)
    for row, label in enumerate(labels):
        store(lanes, 0, _squares(x, row, points, max(label, 0) // HALF * HALF))
        out[row] = lanes[label % HALF] if label >= 0 else 0.0


@kernel
def add_rows(x: SparseRows, weights: Array, labels: Array, totals: Array) -> None:
    """Add each weighted row to `totals[label]`. Rows labelled -1 are left out."""
    for row, label in enumerate(labels):
        for place in range(x.starts[row], x.starts[row + 1] if label >= 0 else 0):
            cell = label * totals.shape[1] + at(x.columns, place)
            store(totals, cell, at(totals, cell) + at(weights, row) * at(x.values, place))
