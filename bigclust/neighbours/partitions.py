"""Compares each row with the rows of the cells that it probes.

A shuffle sends each target to the partition of its cell, and each query to every partition that it probes. A task holds
one partition's targets, and streams its queries past them. Where both sides are the same rows, a target is also a query
of its own partition. What a row finds depends only on its probes, so the number of partitions can follow the budget.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, consecutive_slices, grouped, rows_at
from bigclust.core.blocks import BLOCK_BYTES, Blocks, even_ranges
from bigclust.core.engine import Engine
from bigclust.core.memory import RESERVED
from bigclust.core.shuffle import Shuffled, ShuffleStore
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import pairs_within
from bigclust.distances.reductions import EdgeBuffer, EdgeSink
from bigclust.neighbours.cells import Cells, stacked_probes
from bigclust.neighbours.scanning import TiledCells, scan
from bigclust.neighbours.tuning import Tuning
from bigclust.simd.jit import frozen, kernel

# These were tuned on benchmarks/neighbours.py.
_COPIES = 4  # A task holds its targets as they arrive, sorted by cell and packed, and then a batch of queries.
_MAX_PARTITION_BYTES = 16 * BLOCK_BYTES
_CROWDED = 8  # A cell with this multiple of the mean number of rows may be full of copies of one row.


class _Rows(NamedTuple):
    positions: Array
    x: Array
    cells: Array
    """Each row's probes, the first of which is the cell that it lies in."""

    def at(self, rows: Array | slice) -> "_Rows":
        return _Rows(*(rows_at(column, rows) for column in self))


class _Piece(NamedTuple):
    """Some of a block's rows. A store in memory holds only this reference, and any other store gets a copy."""

    block: _Rows
    members: Array

    def __reduce__(self) -> Any:
        return _Piece, (self.block.at(self.members), np.arange(len(self.members)))


class _Index(NamedTuple):
    cells: Array
    tiled: TiledCells
    positions: Array


_Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class PartitionSearch:
    """The work that follows the shuffle."""

    queries: Shuffled
    targets: Shuffled
    is_same: bool
    is_shared: bool
    """Whether the rows are in the driver's memory as one partition, which all its threads search."""
    cells: Cells
    n_partitions: int
    crowded: float
    batch_rows: int

    @staticmethod
    def after_shuffle(
        engine: Engine, left: Blocks, right: Blocks, cells: Cells, tuning: Tuning, result_bytes: int
    ) -> "PartitionSearch":
        """Shuffle both sides. A task will keep `result_bytes` for each of its queries."""
        plan, row_bytes = engine.plan, right.row_bytes + 8 + int(16 * tuning.n_probes)
        room = min(max((plan.budget - RESERVED) // (2 * _COPIES * plan.threads), BLOCK_BYTES), _MAX_PARTITION_BYTES)
        engine.reserve(_COPIES * room * min(plan.threads, right.starts[-1] * row_bytes / room), "the neighbour search")
        needed = math.ceil(right.starts[-1] * (row_bytes + result_bytes) / room)
        is_same, size = left is right, left.starts[-1] * row_bytes
        is_shared = is_same and result_bytes > 0 and needed <= 2 * plan.threads and engine.new_store(size).is_in_memory
        count = 1 if is_shared else min(-(-needed // plan.threads) * plan.threads, len(cells))
        split, stage = partial(_split, cells, cells.partitions(count), count), "Partitioning"
        askers = left.split(BLOCK_BYTES // max(2 * result_bytes, 1))  # The results of a block must fit in one too.
        queries = targets = engine.shuffle(askers, partial(split, tuning.reach, is_same), size, stage)
        if not is_same:
            targets = engine.shuffle(right, partial(split, None, True), right.starts[-1] * row_bytes, stage)
        crowded, batch_rows = _CROWDED * right.starts[-1] / len(cells), room // 2 // (row_bytes + result_bytes)
        return PartitionSearch(queries, targets, is_same, is_shared, cells, count, crowded, batch_rows)

    def nearest(self, engine: Engine, k: int, limit: float, store: ShuffleStore) -> list[str]:
        """Find heaps of the queries' `k` nearest targets under the squared distance `limit`, and return their names.

        Under each name and each block's start, the store has some of the block's positions, and their heaps.
        """
        if not self.is_shared:
            task = partial(self._search_partition, k, limit, store)
            return [*chain(*engine.map(task, range(self.n_partitions), "Searching", [store]))]
        residents = self._residents(0, engine.map)
        search = partial(self._search_batch, k, limit, store, self._index(residents, k), self.queries.starts)
        cuts = even_ranges(len(residents.x), -(-len(residents.x) // engine.plan.threads))
        batches = [(f"share {cut.start}", residents.at(slice(cut.start, cut.stop))) for cut in cuts]
        return engine.map(lambda batch: search(*batch), batches, "Searching", [store])

    def within(self, metric: Metric, radius: float, sink: EdgeSink, partition: int) -> int:
        """Send the pairs within `radius` whose target is in this partition to `sink`, and return their number."""
        targets, edges = self._residents(partition), EdgeBuffer(sink, partition)
        cells, sizes = np.unique(targets.cells[:, 0], return_counts=True)
        for *_, queries in self._batches(partition, targets):
            probing, spans = self._by_cell(queries.cells, cells)
            for (first, last), cell in zip(spans, consecutive_slices(sizes), strict=True):
                rows, names = probing[first:last], targets.positions[cell]
                pairs = pairs_within(metric, Block(queries.x[rows]), Block(targets.x[cell]), radius)
                for own, others, distances in pairs if len(rows) else ():
                    edges.add(queries.positions[rows[own]], names[others], distances, self.is_same)
        return edges.close()

    def _search_partition(self, k: int, limit: float, store: ShuffleStore, partition: int) -> list[str]:
        residents = self._residents(partition)
        search = partial(self._search_batch, k, limit, store, self._index(residents, k))
        return [*dict.fromkeys(search(*batch) for batch in self._batches(partition, residents))]

    def _search_batch(
        self,
        k: int,
        limit: float,
        store: ShuffleStore,
        index: _Index | None,
        starts: Sequence[int],
        name: str,
        queries: _Rows,
    ) -> str:
        squares, indices = np.full((len(queries.x), k), limit), np.full((len(queries.x), k), -1, np.int64)
        if index:
            # A row's own cell comes first, as what it finds there rules out most of the other cells' rows.
            for probes in queries.cells[:, :1], queries.cells[:, 1:]:
                probing = self._by_cell(probes, index.cells)
                scan(frozen(queries.x), *probing, index.tiled, index.positions, squares, indices)
        blocks = np.searchsorted(starts, queries.positions, "right") - 1
        for start, rows in zip(starts, grouped(np.arange(len(blocks)), blocks, len(starts)), strict=True):
            store.put((name, start), [rows_at(column, rows) for column in (queries.positions, squares, indices)])
        return name

    def _residents(self, partition: int, run: _Map = map) -> _Rows:
        """Return the partition's targets, sorted by cell and then by position."""
        return _gathered(list(self.targets.pieces(self.n_partitions + partition)), run)

    def _index(self, residents: _Rows, k: int) -> _Index | None:
        targets, centres = _without_spare_copies(residents, self.crowded, k), self.cells.centres
        cells, sizes = np.unique(targets.cells[:, 0], return_counts=True)
        if not len(cells):
            return None
        return _Index(cells, TiledCells.of(targets.x, sizes, centres.values[cells], centres.panel), targets.positions)

    def _batches(self, partition: int, residents: _Rows) -> Iterator[tuple[Sequence[int], str, _Rows]]:
        """Yield batches of queries, each after the starts of the blocks that it is from, and a name."""
        if self.is_same:
            yield self.queries.starts, f"residents {partition}", residents
        starts, pieces = [], []
        for start, piece in zip(self.queries.starts, self.queries.pieces(partition), strict=True):
            starts.append(start)
            pieces.append(piece)
            if sum(len(piece.members) for piece in pieces) >= self.batch_rows or start == self.queries.starts[-1]:
                yield starts, f"queries {partition}", _gathered(pieces, map)
                starts, pieces = [], []

    def _by_cell(self, probes: Array, cells: Array) -> tuple[Array, Array]:
        places = np.full(len(self.cells), -1, np.int32)
        places[cells] = np.arange(len(cells))
        return _by_group(frozen(probes.astype(np.int32)), places, len(cells))


def _split(
    cells: Cells, partitions: Array, count: int, reach: float | None, is_target: bool, block: Block
) -> list[_Piece]:
    """Return the block's queries for each partition, or none without a `reach`, and then its targets for each."""
    probes = cells.homes(block.x)[:, None] if reach is None else cells.probes(block.x, reach)
    rows, none = _Rows(block.start + np.arange(block.n_rows), block.x, probes), [np.arange(0)] * count
    homes, (probing, spans) = partitions[probes[:, 0]], _by_group(frozen(probes.astype(np.int32)), partitions, count)
    queries = [probing[first:last] for first, last in spans]
    if is_target:
        queries = [members[homes[members] != partition] for partition, members in enumerate(queries)]
    targets = grouped(np.arange(block.n_rows), homes, count) if is_target else none
    return [_Piece(rows, members) for members in (*queries, *targets)]


@kernel
def _by_group(probes: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """List, once each and in order, the rows that probe each group of cells. Also return each list's start and stop.

    `groups` gives each cell's group, or -1.
    """
    spans, rows = np.zeros((count, 2), np.int64), np.empty(0, np.int32)
    for is_counted in False, True:
        if is_counted:
            rows = np.empty(spans[:, 1].sum(), np.int32)
            spans[:, 0] = np.cumsum(spans[:, 1]) - spans[:, 1]
            spans[:, 1] = spans[:, 0]
        latest = np.full(count, -1)
        for row in range(len(probes)):
            for cell in probes[row]:
                if cell < 0:
                    break
                group = groups[cell]
                if group >= 0 and latest[group] != row:
                    if is_counted:
                        rows[spans[group, 1]] = row
                    latest[group] = row
                    spans[group, 1] += 1
    return rows, spans


def _gathered(pieces: list[_Piece], run: _Map) -> _Rows:
    """Join the pieces, and sort them by cell, so that rows that probe the same cells lie close in memory."""
    probes = stacked_probes([rows_at(block.cells, members) for block, members in pieces])
    order, first = np.argsort(probes[:, 0], kind="stable"), pieces[0].block.x
    places, x = np.empty_like(order), np.empty((len(order), first.shape[1]), first.dtype)
    places[order] = np.arange(len(order))

    def copy(task: tuple[_Piece, slice]) -> None:
        (block, members), own = task
        _copy_rows(frozen(block.x), members.astype(np.int64), x, places[own])

    list(run(copy, list(zip(pieces, consecutive_slices(len(piece.members) for piece in pieces), strict=True))))
    positions = np.concatenate([block.positions[members] for block, members in pieces])
    return _Rows(positions[order], x, rows_at(probes, order))


@kernel
def _copy_rows(source: Array, rows: Array, target: Array, places: Array) -> None:
    for number in range(len(rows)):
        given, copy = source[rows[number]], target[places[number]]
        for column in range(len(given)):
            copy[column] = given[column]


def _without_spare_copies(rows: _Rows, crowded: float, most: int) -> _Rows:
    """Keep the first `most` copies of each row. Later ones are nobody's neighbours, and would take quadratic time."""
    suspects = np.flatnonzero(np.bincount(rows.cells[:, 0])[rows.cells[:, 0]] > crowded)
    keys = rows.x[suspects].view(f"V{rows.x.shape[1] * rows.x.itemsize}")[:, 0]
    order = np.argsort(keys, kind="stable")
    spare = suspects[order[most:][keys[order[most:]] == keys[order[:-most]]]]
    return rows.at(np.delete(np.arange(len(rows.x)), spare)) if len(spare) else rows
