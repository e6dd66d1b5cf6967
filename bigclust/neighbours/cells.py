"""The Voronoi cells of an inverted file, and their grouping into partitions."""

import math
from dataclasses import dataclass

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import uniform_sample
from bigclust.distances.neighbours import top_k

# These were tuned on the token vectors of benchmarks/neighbours.py.
_CELLS_PER_ROOT = 1.5  # The cells number this multiple of the square root of the rows.
_ROWS_PER_CENTRE, _LLOYD_STEPS = 24, 3
_FIRST_PROBES = 10  # Most rows need fewer, and the others are searched again for more.
_LEAST_EXCESS = 0.05  # This bounds the probes of a row that is equally far from all the centres.
_STRIP_CELLS, _POWER_STEPS = 2**18, 8


@dataclass(frozen=True)
class Cells:
    centres: Points
    counts: Array
    """The rows of a sample in each cell. The cell holds at least as many."""
    costs: Array
    """Each cell's share of the sample, if the copies of a row count once."""
    fewest_rows: int
    """A row probes enough cells to be sure of meeting so many rows."""

    def __len__(self) -> int:
        return len(self.counts)

    @staticmethod
    def fit(engine: Engine, blocks: Blocks, fewest_rows: int, seed: Seed) -> "Cells":
        """Place centres by a few Lloyd steps from random rows, which keeps the cells about equally full."""
        count = math.ceil(_CELLS_PER_ROOT * math.sqrt(blocks.starts[-1]))
        engine.reserve(3 * _ROWS_PER_CENTRE * count * blocks.row_bytes, f"a sample for {count:,} cells")
        drawn = uniform_sample(engine, blocks, _ROWS_PER_CENTRE * count, seed.child("cells")).x
        firsts: dict[bytes, int] = {}
        copies = np.bincount([firsts.setdefault(row.tobytes(), place) for place, row in enumerate(drawn)])
        rows = Block(drawn[np.flatnonzero(copies)])
        start = rows.x[seed.generator().permutation(rows.n_rows)[:count]]
        found = InMemoryLloyd(engine, rows, count).converge(start, _LLOYD_STEPS).without_empty()
        centres = Points(found.centres.astype(blocks.dtype))
        counts = np.bincount(centres.nearest(rows)[0], copies[copies > 0], len(centres))
        return Cells(centres, counts, found.weights / len(drawn), fewest_rows)

    def homes(self, x: Array) -> Array:
        """Return the cell that each row lies in."""
        return self.centres.search(x, np.arange(len(x), dtype=np.int32)).labels

    def remoteness(self, squares: Array, cells: Array) -> Array:
        """Rate each row's nearest `cells`, at the sorted `squares`, by how unlikely they are to hold its neighbours.

        A row deep inside its cell needs few probes, and one between many cells needs many. Against the same number for
        every row, this halves the comparisons that a recall takes.
        """
        # A row that is its cell's centre, as a much repeated one is, takes its scale from the next centre.
        scales = np.maximum(squares[:, :1], _LEAST_EXCESS * squares[:, 1:2].max(axis=1, initial=0, keepdims=True))
        ratings = (ratio(squares - squares[:, :1], scales) + _LEAST_EXCESS) * np.sqrt(np.arange(squares.shape[1]))
        counts = self.counts[cells]
        return np.where(counts.cumsum(axis=1) - counts < self.fewest_rows, 0, ratings)

    def probes(self, x: Array, reach: float) -> Array:
        """Return, for each row, the cells of at most this `remoteness`, nearest first and padded with -1."""
        pending, width, rounds = np.arange(len(x)), _FIRST_PROBES, []
        while len(pending):
            width, unfinished = min(width, len(self)), []
            for cut in even_ranges(len(pending), max(_STRIP_CELLS // width, 1)):
                rows = pending[cut.start : cut.stop]
                squares, cells = top_k(
                    Block(x[cut.start : cut.stop] if len(pending) == len(x) else x[rows]), self.centres, width
                )
                is_probed = self.remoteness(squares, cells) <= reach
                rounds.append((rows, np.where(is_probed, cells, -1)[:, : is_probed.sum(axis=1).max()].astype(np.int32)))
                unfinished.append(rows[is_probed[:, -1] & (width < len(self))])
            pending, width = np.concatenate(unfinished), 4 * width
        probes = np.full((len(x), max(cells.shape[1] for _, cells in rounds)), -1, np.min_scalar_type(-len(self)))
        for rows, cells in rounds:
            probes[rows, : cells.shape[1]] = cells
        return probes

    def partitions(self, count: int) -> Array:
        """Return the partition of each cell. Partitions are about equally full, and keep nearby cells together."""
        partitions = np.empty(len(self), np.int32)

        def bisect(cells: Array, first: int, n_parts: int) -> None:
            if n_parts == 1 or len(cells) < 2:
                partitions[cells] = first
                return
            cells, half = cells[np.argsort(_principal_component(self.centres.values[cells]))], n_parts // 2
            filled = np.cumsum(self.counts[cells])
            cut = int(np.clip(np.searchsorted(filled, filled[-1] * half / n_parts), 1, len(cells) - 1))
            bisect(cells[:cut], first, half)
            bisect(cells[cut:], first + half, n_parts - half)

        bisect(np.arange(len(partitions)), 0, count)
        return partitions


def _principal_component(x: Array) -> Array:
    """Return the rows' rough coordinates along their first principal axis, by power iteration."""
    x = x.astype(np.float64) - x.mean(axis=0)
    x /= np.abs(x).max() or 1
    coordinates = x @ x[0]
    for _ in range(_POWER_STEPS):
        coordinates = x @ (coordinates / (np.abs(coordinates).max() or 1) @ x)
    return coordinates
