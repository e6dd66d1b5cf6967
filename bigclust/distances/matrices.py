"""Reductions that write out the whole pairwise matrix as a side effect. Their results have no columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.reduction import Reduction
from bigclust.core.rows import take
from bigclust.distances.base import PairwiseFunction
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen


@dataclass(frozen=True, eq=False)
class IntoArray(Reduction):
    """Writes the matrix into a NumPy array, which all the tasks must share."""

    function: PairwiseFunction
    out: Array

    width = 0
    can_merge = True

    def begin(self, band: Block) -> Array:
        return np.empty((band.n_rows, 0))

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier

    def update(self, state: Array, band: Block, other: Block) -> None:
        self.function.fill(band, other, self.out[band.start :, other.start :])


@dataclass(frozen=True, eq=False)
class IntoChunks(Reduction):
    """Writes the matrix into a Zarr array. Each chunk is written whole, and by one task."""

    function: PairwiseFunction
    out: Any
    symmetric: bool
    """Whether both sides are the same rows. Chunks are then square, and those below the diagonal are transposes."""

    width = 0

    @property
    def band_rows(self) -> int:
        return self.out.chunks[0]

    def begin(self, band: Block) -> Array:
        """Return the buffer of the current chunk, which may take several right blocks to fill."""
        return np.empty((band.n_rows, self.out.chunks[1]), self.out.dtype)

    def update(self, state: Array, band: Block, other: Block) -> None:
        across, end = state.shape[1], other.start + other.n_rows
        skipped = band.start if self.symmetric else 0
        for first in range(max(other.start // across * across, skipped), end, across):
            last = min(first + across, self.out.shape[1])
            columns = take(other, slice(max(first - other.start, 0), last - other.start), None)
            self.function.fill(band, columns, state[:, max(other.start - first, 0) :])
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
