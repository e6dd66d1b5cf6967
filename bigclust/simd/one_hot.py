"""Distances and sums of one-hot encoded rows, computed from their codes."""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import HALF, at, fma, load, splat, store


@inline
def _squares_to_all(numbers: Array, slots: Array, row: int, points: Array, table: Array, out: Array) -> None:
    """Write one row's squared distance to every point. `points` and `table` have a padded column for each point."""
    stride, n_numbers, n_text = table.shape[1], numbers.shape[1], slots.shape[1]
    for first in range(0, stride, HALF):
        squares = splat(np.float64(0), HALF)
        for column in range(n_numbers):
            value = np.float64(at(numbers, row * n_numbers + column))
            if value == value:
                difference = load(points, column * stride + first, HALF) - value
                squares = fma(difference, difference, squares)
        for column in range(n_text):
            squares = squares + load(table, at(slots, row * n_text + column) * stride + first, HALF)
        store(out, first, squares)


@kernel
def two_nearest(
    numbers: Array, slots: Array, rows: Array, points: Array, table: Array, count: int, labels: Array, least: Array
) -> None:
    """Write the nearest of `count` points to each of `rows`, and the two least squared distances."""
    squares = np.empty(table.shape[1])
    for position in range(len(rows)):
        _squares_to_all(numbers, slots, rows[position], points, table, squares)
        label, best, second = 0, np.inf, np.inf
        for point in range(count):
            square = at(squares, point)
            label = point if square < best else label
            best, second = min(best, square), min(second, max(best, square))
        labels[position], least[0, position], least[1, position] = label, best, second


@kernel
def to_labelled(numbers: Array, slots: Array, points: Array, table: Array, labels: Array, out: Array) -> None:
    """Write each row's squared distance to the point that its label names, or 0 if the label is negative."""
    for row in range(len(slots)):
        label, square = labels[row], 0.0
        for column in range(numbers.shape[1] if label >= 0 else 0):
            difference = points[column, label] - numbers[row, column]
            square += difference * difference if difference == difference else 0.0
        for column in range(slots.shape[1] if label >= 0 else 0):
            square += at(table, slots[row, column] * table.shape[1] + label)
        out[row] = square


@kernel
def count_slots(slots: Array, weights: Array, labels: Array, totals: Array) -> None:
    """Add each row's weight to `totals[label, slot]`, for each of its slots. No `weights` means 1."""
    for row in range(len(slots)):
        if labels[row] >= 0:
            weight, first = weights[row] if len(weights) else 1.0, labels[row] * totals.shape[1]
            for column in range(slots.shape[1]):
                place = first + at(slots, row * slots.shape[1] + column)
                store(totals, place, at(totals, place) + weight)
