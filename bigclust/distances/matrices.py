"""The whole matrix, written as `Engine.tiles` goes. Neither reduction leaves any numbers behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.reduction import Reduction
from bigclust.core.summary import take
from bigclust.distances.base import PairwiseFunction
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen


@dataclass(frozen=True, eq=False)
class IntoArray(Reduction):
    """For threads that share `out`."""

    measure: PairwiseFunction
    out: Array

    width = 0

    def begin(self, band: Block) -> Array:
        return np.empty((band.n_rows, 0))

    def meet(self, state: Array, band: Block, other: Block) -> None:
        self.measure.fill(band, other, self.out[band.start :, other.start :])


@dataclass(frozen=True, eq=False)
class IntoChunks(Reduction):
    """Writes each chunk of a stored array whole, and from one task."""

    measure: PairwiseFunction
    out: Any
    symmetric: bool
    """Both sides are the same rows and chunks are square, so those below the diagonal are mirror images."""

    width = 0

    @property
    def band_rows(self) -> int:
        return self.out.chunks[0]

    def begin(self, band: Block) -> Array:
        """The chunk being filled, which may take several blocks."""
        return np.empty((band.n_rows, self.out.chunks[1]), self.out.dtype)

    def meet(self, state: Array, band: Block, other: Block) -> None:
        across, end = state.shape[1], other.start + other.n_rows
        skipped = band.start if self.symmetric else 0
        for first in range(max(other.start // across * across, skipped), end, across):
            last = min(first + across, self.out.shape[1])
            columns = take(other, slice(max(first - other.start, 0), last - other.start), None)
            self.measure.fill(band, columns, state[:, max(other.start - first, 0) :])
            if last <= end:
                self._write(state[:, : last - first], band.start, first)

    def finish(self, state: Array, band: Block) -> Array:
        return np.empty((band.n_rows, 0))

    def _write(self, tile: Array, row: int, column: int) -> None:
        rows, columns = slice(row, row + tile.shape[0]), slice(column, column + tile.shape[1])
        self.out[rows, columns] = tile
        if self.symmetric and row != column:
            mirror = np.empty(tile.shape[::-1], tile.dtype)
            interleave(frozen(tile), mirror, 0)
            self.out[columns, rows] = mirror
