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
from bigclust.neighbours.cells import Cells
from bigclust.neighbours.copies import spare_copies
from bigclust.neighbours.findings import Batch, Findings
from bigclust.neighbours.probes import Probes
from bigclust.neighbours.scanning import TiledCells, scan
from bigclust.neighbours.tuning import Tuning
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.tile import aligned

# These were tuned on benchmarks/neighbours.py.
_COPIES = 4  # A task holds its targets as they arrive, sorted by cell and packed, and then a batch of queries.
_MAX_PARTITION_BYTES = 16 * BLOCK_BYTES
_BATCHES_PER_THREAD = 2
_CROWDED = 8  # A cell with this multiple of the mean number of rows may be full of copies of one row.


class _Rows(NamedTuple):
    positions: Array
    x: Array
    probes: Probes

    def at(self, rows: Array | slice) -> "_Rows":
        return _Rows(self.positions[rows], rows_at(self.x, rows), self.probes.at(rows))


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
    starts: Array
    """The first row of each block of queries, followed by their number."""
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
        query_blocks = left.split(BLOCK_BYTES // max(2 * result_bytes, 1))  # Their results must fit in a block too.
        queries = engine.shuffle(query_blocks, partial(split, tuning.reach), size, stage)
        targets = (
            queries if is_same else engine.shuffle(right, partial(split, None), right.starts[-1] * row_bytes, stage)
        )
        crowded, batch_rows = _CROWDED * right.starts[-1] / len(cells), room // 2 // (row_bytes + result_bytes)
        starts = np.array([*queries.starts, left.starts[-1]])
        return PartitionSearch(queries, targets, starts, is_same, is_shared, cells, count, crowded, batch_rows)

    def nearest(self, engine: Engine, k: int, limit: float, store: ShuffleStore) -> Findings:
        """Find the queries' `k` nearest targets under the squared distance `limit`.

        Every query is first searched in its own partition. What it finds there bounds its search in the others.
        """
        findings, partitions = Findings(store, self.starts, k), range(self.n_partitions)
        if self.is_shared:
            residents = self._residents(0, engine.map)
            search = partial(self._search_batch, findings, limit, self._index(residents, k))
            cuts = even_ranges(len(residents.x), -(-len(residents.x) // (_BATCHES_PER_THREAD * engine.plan.threads)))
            batches = [(("share", cut.start), residents.at(slice(cut.start, cut.stop))) for cut in cuts]
            return findings.with_batches(engine.map(lambda batch: search(*batch), batches, "Searching", [store]))
        search_at_home = partial(self._search_partition, findings, limit)
        findings = findings.with_batches(chain(*engine.map(search_at_home, partitions, "Searching", [store])))
        engine.map(findings.store_limits, range(len(self.starts) - 1), "Bounding the search", [store])
        search_elsewhere = partial(self._search_partition, findings, None)
        return findings.with_batches(chain(*engine.map(search_elsewhere, partitions, "Searching further", [store])))

    def within(self, metric: Metric, radius: float, sink: EdgeSink, partition: int) -> int:
        """Send the pairs within `radius` whose target is in this partition to `sink`, and return their number."""
        targets, edges = self._residents(partition), EdgeBuffer(sink, partition)
        cells, sizes = np.unique(targets.probes.homes, return_counts=True)
        for queries in chain(self._batches_at_home(partition, targets), self._batches(partition)):
            probing, spans = queries.probes.by_group(self._places(cells), len(cells))
            for (first, last), cell in zip(spans, consecutive_slices(sizes), strict=True):
                rows, names = probing[first:last], targets.positions[cell]
                pairs = pairs_within(metric, Block(queries.x[rows]), Block(targets.x[cell]), radius)
                for own, others, distances in pairs if len(rows) else ():
                    edges.add(queries.positions[rows[own]], names[others], distances, self.is_same)
        return edges.close()

    def _search_partition(self, findings: Findings, limit: float | None, partition: int) -> list[Batch]:
        """Search the queries that lie in this partition, or without a `limit` the others that probe it."""
        residents, name = self._residents(partition), f"{'visitors' if limit is None else 'residents'} {partition}"
        batches = self._batches(partition) if limit is None else self._batches_at_home(partition, residents)
        search = partial(self._search_batch, findings, limit, self._index(residents, findings.k))
        return [search((name, number), queries) for number, queries in enumerate(batches)]

    def _search_batch(
        self, findings: Findings, limit: float | None, index: _Index | None, name: tuple[str, int], queries: _Rows
    ) -> Batch:
        squares = np.empty((len(queries.x), findings.k))
        squares[:] = findings.limits(queries.positions)[:, None] if limit is None else limit
        indices = np.full(squares.shape, -1, np.int64)
        if index:
            # A row's own cell comes first, as what it finds there rules out most of the other cells' rows.
            for ranks in (0, 1), (1, len(self.cells)):
                probing = queries.probes.by_group(self._places(index.cells), len(index.cells), *ranks)
                scan(frozen(queries.x), *probing, index.tiled, index.positions, squares, indices)
        return findings.put(name, queries.positions, squares, indices, is_first=limit is not None)

    def _residents(self, partition: int, run: _Map = map) -> _Rows:
        """Return the partition's targets, sorted by cell and then by position."""
        return _gathered(list(self.targets.pieces(self.n_partitions + partition)), run)

    def _index(self, residents: _Rows, k: int) -> _Index | None:
        targets, centres = _without_spare_copies(residents, self.crowded, k), self.cells.centres
        cells, sizes = np.unique(targets.probes.homes, return_counts=True)
        if not len(cells):
            return None
        return _Index(cells, TiledCells.of(targets.x, sizes, centres.values[cells], centres.panel), targets.positions)

    def _batches_at_home(self, partition: int, residents: _Rows) -> Iterable[_Rows]:
        return [residents] if self.is_same else self._batches(self.n_partitions + partition)

    def _batches(self, destination: int) -> Iterator[_Rows]:
        """Yield batches of the queries that `_split` sent to one destination."""
        pieces = []
        for start, piece in zip(self.queries.starts, self.queries.pieces(destination), strict=True):
            pieces.append(piece)
            if sum(len(piece.members) for piece in pieces) >= self.batch_rows or start == self.queries.starts[-1]:
                batch, pieces = _gathered(pieces, map), []
                yield batch

    def _places(self, cells: Array) -> Array:
        """Return every cell's place among these, or -1."""
        places = np.full(len(self.cells), -1, np.int32)
        places[cells] = np.arange(len(cells))
        return places


def _split(cells: Cells, partitions: Array, count: int, reach: float | None, block: Block) -> list[_Piece]:
    """Return, for each partition, the block's rows that only probe it, and then for each those that lie in it."""
    rows = _Rows(block.start + np.arange(block.n_rows), block.x, cells.probes(block.x, reach))
    homes, (probing, spans) = partitions[rows.probes.homes], rows.probes.by_group(partitions, count)
    visitors = [probing[first:last][homes[probing[first:last]] != own] for own, (first, last) in enumerate(spans)]
    return [_Piece(rows, members) for members in (*visitors, *grouped(np.arange(block.n_rows), homes, count))]


def _gathered(pieces: list[_Piece], run: _Map) -> _Rows:
    """Join the pieces, and sort them by cell, so that rows that probe the same cells lie close in memory."""
    probes = Probes.joined([block.probes.at(members) for block, members in pieces])
    order, first = np.argsort(probes.homes, kind="stable"), pieces[0].block.x
    places, x = np.empty_like(order), aligned(len(order), first.shape[1], dtype=first.dtype)
    places[order] = np.arange(len(order))

    def copy(task: tuple[_Piece, slice]) -> None:
        (block, members), own = task
        _copy_rows(frozen(block.x), members.astype(np.int64), x, places[own])

    list(run(copy, list(zip(pieces, consecutive_slices(len(piece.members) for piece in pieces), strict=True))))
    positions = np.concatenate([block.positions[members] for block, members in pieces])
    return _Rows(positions[order], x, probes.at(order))


@kernel
def _copy_rows(source: Array, rows: Array, target: Array, places: Array) -> None:
    for number in range(len(rows)):
        given, copy = source[rows[number]], target[places[number]]
        for column in range(len(given)):
            copy[column] = given[column]


def _without_spare_copies(rows: _Rows, crowded: float, most: int) -> _Rows:
    homes = rows.probes.homes
    spare = spare_copies(rows.x, np.flatnonzero(np.bincount(homes)[homes] > crowded), most)
    return rows.at(np.delete(np.arange(len(rows.x)), spare)) if len(spare) else rows
