"""The Voronoi cells of an inverted file, and their grouping into partitions."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import uniform_sample
from bigclust.distances.neighbours import top_k
from bigclust.neighbours.probes import Probes
from bigclust.neighbours.scanning import TiledCells, bound_group, least_bound, new_group, take_bound
from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import screen_limit
from bigclust.simd.tile import GROUP

# These were tuned on the token vectors of benchmarks/neighbours.py.
_CELLS_PER_ROOT = 1.5  # The cells number this multiple of the square root of the rows.
_ROWS_PER_CENTRE, _LLOYD_STEPS = 24, 3
_LEAST_EXCESS = 0.05  # This bounds the probes of a row that is equally far from all the centres.
_PENALTY = 1 / 3  # A share of the mean squared distance from a centre to its rows.
_POWER_STEPS = 8


@dataclass(frozen=True)
class Cells:
    centres: Points
    penalties: Array
    """These are added to the squared distances to the centres, as a wide cell's rows lie farther than its centre."""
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
        labels, squares = centres.nearest(rows)
        # A centre is too near to the few rows that placed it, so the gap to the next centre counts as one of them.
        gaps = np.nan_to_num(top_k(centres.values, centres, 2).distances[:, 1], posinf=0)
        spreads = (np.bincount(labels, squares, len(centres)) + gaps) / found.weights
        cells = Cells(centres, _PENALTY * spreads, found.weights, found.weights, fewest_rows)
        homes = cells.homes(rows.x)
        counts, distinct = (np.bincount(homes, each, len(cells)) for each in (copies[copies > 0], None))
        return replace(cells, counts=counts, costs=distinct / len(drawn))

    def homes(self, x: Array) -> Array:
        """Return the cell that each row lies in."""
        return self.probes(x, None).homes

    def remoteness(self, x: Array) -> Array:
        """Rate every cell for each row, by how unlikely it is to hold the row's neighbours.

        A row deep inside its cell needs few probes, and one between many cells needs many. Against the same number for
        every row, this halves the comparisons that a recall takes.
        """
        squares = self.centres.squares(x).T + self.penalties
        return _remoteness(frozen(squares), np.argsort(squares, axis=1, kind="stable"), self.counts, self.fewest_rows)

    def probes(self, x: Array, reach: float | None) -> Probes:
        """Return, for each row, the cells of at most this `remoteness`, nearest first, or else only its own."""
        limits = (0, -1.0) if reach is None else (self.fewest_rows, reach)
        return Probes(*_probe(frozen(x), self._tiled, self.penalties, self.counts, *limits))

    @property
    def _tiled(self) -> TiledCells:
        return TiledCells.evenly(self.centres.values, len(self), self.centres.panel).with_penalties(self.penalties)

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


@inline
def _rating(squares: Array, rank: int) -> float:
    """Rate the cell at a `rank` from 1 on, given a row's sorted squared distances to the centres."""
    # A row that is its cell's centre, as a much repeated one is, takes its scale from the next centre.
    scale = max(squares[0], _LEAST_EXCESS * squares[1])
    return (((squares[rank] - squares[0]) / scale if scale else 0.0) + _LEAST_EXCESS) * np.sqrt(rank)


@kernel
def _remoteness(squares: Array, cells: Array, counts: Array, fewest_rows: int) -> Array:
    ratings = np.zeros(squares.shape)
    for row in range(len(squares)):
        n_met, ascending = 0.0, squares[row][cells[row]]
        for rank in range(1, squares.shape[1]):
            n_met += counts[cells[row, rank - 1]]
            ratings[row, cells[row, rank]] = _rating(ascending, rank) if n_met >= fewest_rows else 0.0
    return ratings


@inline
def _insert(squares: Array, cells: Array, size: int, square: float, cell: int) -> None:
    """Insert a cell among the first `size`, which are sorted by their squares and then by their numbers."""
    while size and (squares[size - 1] > square or (squares[size - 1] == square and cells[size - 1] > cell)):
        squares[size], cells[size], size = squares[size - 1], cells[size - 1], size - 1
    squares[size], cells[size] = square, cell


@kernel
def _probe(
    x: Array, centres: TiledCells, penalties: Array, counts: Array, fewest_rows: int, reach: float
) -> tuple[Array, Array]:
    group, rows, count = new_group(centres), np.arange(len(x)), len(counts)
    squares, cells = np.empty(count), np.empty(count, np.int32)
    probes, starts = np.empty(len(x) + count, np.int32), np.zeros(len(x) + 1, np.int64)
    for row in range(len(x)):
        member, end = row % GROUP, starts[row]
        if not member:
            bound_group(x, rows, row, centres, 0, group)
        if end + count > len(probes):
            probes = np.concatenate((probes, probes))
        size, n_met, bound = 0, 0.0, least_bound(group, member, count)
        for rank in range(count if reach >= 0 else 1):
            # A rank is settled once the least bound of the other centres lies beyond it.
            while size < count and (size <= rank or bound <= screen_limit(squares[rank], centres.panel)):
                cell = take_bound(group, member, bound)
                _insert(squares, cells, size, squared_distance(x, row, centres.points, cell) + penalties[cell], cell)
                size, bound = size + 1, least_bound(group, member, count)
            if rank and n_met >= fewest_rows and _rating(squares, rank) > reach:
                break
            probes[end], n_met, end = cells[rank], n_met + counts[cells[rank]], end + 1
        starts[row + 1] = end
    return probes[: starts[-1]].copy(), starts


def _principal_component(x: Array) -> Array:
    """Return the rows' rough coordinates along their first principal axis, by power iteration."""
    x = x.astype(np.float64) - x.mean(axis=0)
    x /= np.abs(x).max() or 1
    coordinates = x @ x[0]
    for _ in range(_POWER_STEPS):
        coordinates = x @ (coordinates / (np.abs(coordinates).max() or 1) @ x)
    return coordinates
