"""Prepared rows whose one-hot columns are kept as codes, so that their size does not grow with the levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigclust.simd import one_hot
from bigclust.simd.jit import frozen
from bigclust.simd.tile import padded
from bigclust.simd.vector import HALF

Array = NDArray[Any]
EXTRA_SLOTS = 2
"""After a slot for each one-hot column of a categorical one come a slot for all zeros and one for a missing value."""


@dataclass(frozen=True)
class OneHotRows:
    """A matrix of numeric columns followed by one-hot columns. Indexing it, or `np.asarray`, gives dense rows."""

    numbers: Array
    slots: Array
    """For each row and categorical column, its slot. The slots are numbered through all the categorical columns."""
    widths: tuple[int, ...]
    """The number of one-hot columns of each categorical column."""
    value: float

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.numbers.shape[1] + sum(self.widths)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.numbers.dtype

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.slots.nbytes

    def __len__(self) -> int:
        return len(self.numbers)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self[:].astype(dtype or self.dtype, copy=False)

    def __getitem__(self, rows: Array | slice) -> Array:
        slots, first = self.slots[rows], self.numbers.shape[1]
        x = np.zeros((len(slots), self.shape[1]), self.dtype)
        x[:, :first] = self.numbers[rows]
        for own, start, width in zip(slots.T, self._starts, self.widths, strict=False):
            levels = own - start
            hot = np.flatnonzero(levels < width)
            x.ravel()[hot * x.shape[1] + (first + levels[hot])] = self.value
            if len(hot) < len(x):
                x[levels > width, first : first + width] = np.nan
            first += width
        return x

    def is_missing(self) -> Array:
        """Mark the missing cells, with one column for each numeric or categorical column."""
        return np.hstack([np.isnan(self.numbers), self.slots == self._starts[1:] - 1])

    def tables(self, points: Array) -> tuple[Array, Array]:
        """Return the points' numeric columns, and what each slot adds to a squared distance. Points are columns."""
        points = np.pad(points.T.astype(np.float64), [(0, 0), (0, padded(len(points), HALF) - len(points))])
        first, value = self.numbers.shape[1], float(self.dtype.type(self.value))
        table, levels = np.zeros((self._starts[-1], points.shape[1])), points[first:]
        table[self._level_slots] = levels**2
        table[self._starts[1:] - EXTRA_SLOTS] = norms = np.add.reduceat(table, self._starts[:-1])
        others = np.maximum(norms.repeat(self.widths, axis=0) - levels**2, 0)
        table[self._level_slots] = others + (levels - value) ** 2
        return np.ascontiguousarray(points[:first]), table

    def two_nearest(self, rows: Array, points: Array) -> tuple[Array, Array]:
        """Return the nearest point to each of `rows`, and the two least squared distances, with shape (2, rows)."""
        labels, least = np.empty(len(rows), np.int32), np.empty((2, len(rows)))
        arrays = map(frozen, (self.numbers, self.slots, rows, *self.tables(points)))
        one_hot.two_nearest(*arrays, len(points), labels, least)
        return labels, least

    def squares_to(self, points: Array, labels: Array) -> Array:
        out = np.empty(len(self))
        one_hot.to_labelled(*map(frozen, (self.numbers, self.slots, *self.tables(points), labels)), out)
        return out

    def level_sums(self, weights: Array, labels: Array, n_clusters: int) -> tuple[Array, Array]:
        """Return each cluster's weighted sums of the one-hot columns, and the weight of its rows that have them."""
        totals = np.zeros((n_clusters, self._starts[-1]))
        one_hot.count_slots(frozen(self.slots), weights, frozen(labels), totals)
        totals[:, self._starts[1:] - 1] = 0
        seen = np.add.reduceat(totals, self._starts[:-1], axis=1).repeat(self.widths, axis=1)
        return totals[:, self._level_slots] * float(self.dtype.type(self.value)), seen

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(width + EXTRA_SLOTS for width in self.widths)])

    @cached_property
    def _level_slots(self) -> Array:
        return np.arange(sum(self.widths)) + EXTRA_SLOTS * np.arange(len(self.widths)).repeat(self.widths)
