"""Compares each row with the rows of the cells that it probes.

A shuffle sends each target to the partition of its cell, and each query to every partition that it probes. A task holds
one partition's targets, and streams its queries past them. What a row finds depends only on its probes, so the number
of partitions can follow the memory budget.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, grouped, rows_at, stack
from bigclust.core.blocks import BLOCK_BYTES, Blocks, Part
from bigclust.core.engine import Engine
from bigclust.core.errors import SettingError, check_number, listing
from bigclust.core.memory import RESERVED
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.shuffle import Shuffled, ShuffleStore
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.compiled.neighbours import update_heaps
from bigclust.distances.metrics import METRICS, Metric
from bigclust.distances.neighbours import Neighbours, pairs_within, without_selves
from bigclust.distances.reductions import EdgeBuffer, EdgeSink, Nearest, WithinRadius
from bigclust.neighbours.cells import Cells
from bigclust.neighbours.tuning import Tuner, Tuning
from bigclust.simd import heap

# These were tuned on benchmarks/neighbours.py.
_FEWEST_TARGETS, _FEWEST_QUERIES = 20_000, 5000  # With fewer, the exact search is about as fast.
_COPIES = 4  # A task holds its targets as they arrive, sorted by cell, and packed for the screen.
_MAX_PARTITION_BYTES = 16 * BLOCK_BYTES
_CROWDED = 8  # A cell with this multiple of the mean number of rows may be full of copies of one row.
_MAX_EXACT_WORK, _PAIR_OVERHEAD = 10**11, 32
_ROUNDING = 1e-9
_SEED = Seed(0).child("neighbours")


class _Rows(NamedTuple):
    positions: Array
    x: Array
    cells: Array
    """Each row's probes, or for a target only the cell that it lies in."""

    def at(self, rows: Array) -> "_Rows":
        return _Rows(*(rows_at(column, rows) for column in self))


class _Piece(NamedTuple):
    """Some of a block's rows. A store in memory holds only this reference, and any other store gets a copy."""

    block: _Rows
    members: Array

    def __reduce__(self) -> Any:
        return _Rows, tuple(self.block.at(self.members))


def check_recall(recall: float | None, function: PairwiseFunction) -> None:
    """Raise unless `recall` is None, or is a share that an approximate search under `function` can aim for."""
    if recall is None:
        return
    check_number("recall", recall, strictly=True)
    if recall > 1:
        raise SettingError("recall", f"recall is a share of the true neighbours, such as 0.95, not {recall!r}.")
    if not (isinstance(function, Metric) and function.euclidean):
        able = listing(name for name in METRICS if Metric(name).euclidean)
        raise SettingError("recall", f"An approximate search needs one of the metrics {able}. Give no recall.")


def has_few_pairs(n_rows: int, width: int) -> bool:
    """Return whether measuring all the pairs of these rows takes under about a second."""
    return n_rows**2 * (width + _PAIR_OVERHEAD) <= _MAX_EXACT_WORK


def nearest_rows(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, k: int, recall: float | None, radius: float = np.inf
) -> tuple[Blocks, float]:
    """Find about the share `recall` of each left row's `k` nearest right rows, or with None all of them.

    Both sides are cached, embedded and complete. If they are one object, no row is its own neighbour. Returns blocks as
    `Nearest` gives them, and the recall that was measured on a sample. Rows beyond `radius` may be left out.
    """
    found = None if recall is None else approximate_nearest(engine, left, right, metric, k, recall, radius)
    return found or (engine.tiles(left, right, Nearest(metric, k, left is right)), 1.0)


def approximate_nearest(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, k: int, recall: float, radius: float = np.inf
) -> tuple[Blocks, float] | None:
    """Do as `nearest_rows` does, or return None if an index would not help. The blocks outlive the engine."""
    is_same, cells = left is right, _cells(engine, left, right, metric, recall, k + 1)
    tuning = cells and Tuner(engine, left, right, metric, cells, _SEED).for_nearest(k + is_same, radius, recall)
    if not (cells and tuning):
        return None
    search = _PartitionSearch.after_shuffle(engine, left, right, cells, tuning, 16 * (k + 1))
    store = engine.new_store(int(left.starts[-1] * min(tuning.n_probes, search.n_partitions) * 16 * (k + 1)))
    limit = np.inf if np.isinf(radius) else np.nextafter(metric.to_squares(radius) * (1 + _ROUNDING), np.inf)
    engine.map(partial(search.nearest, k + is_same, limit, store), range(search.n_partitions), "Searching", [store])
    merge = partial(_merged, store, search.n_partitions, metric, k, is_same)
    spans = pairwise([*search.queries.starts, left.starts[-1]])
    parts = [Part(partial(merge, start, stop - start), stop - start) for start, stop in spans]
    return Blocks(parts, 2 * k, np.dtype(np.float64)), tuning.recall


def rows_within(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, radius: float, recall: float | None, sink: EdgeSink
) -> tuple[int, float]:
    """Send about the share `recall` of the pairs within `radius` to `sink`. Return their number, and the recall."""
    cells = _cells(engine, left, right, metric, recall, 0)
    tuning = recall and cells and Tuner(engine, left, right, metric, cells, _SEED).for_radius(radius, recall)
    if not (cells and tuning):
        found = engine.tiles(left, right, WithinRadius(metric, radius, sink, left is right))
        return engine.fold(found, _total, operator.add, None, "Writing edges"), 1.0
    search = _PartitionSearch.after_shuffle(engine, left, right, cells, tuning, 0)
    within = partial(search.within, metric, radius, sink, left is right)
    return sum(engine.map(within, range(search.n_partitions), "Writing edges")), tuning.recall


def _cells(engine: Engine, left: Blocks, right: Blocks, metric: Metric, recall: float | None, k: int) -> Cells | None:
    """Return the cells of the right rows, or None if the search is to be exact."""
    is_large = right.starts[-1] >= _FEWEST_TARGETS and left.starts[-1] >= _FEWEST_QUERIES
    is_possible = metric.euclidean and not (left.sparse or right.sparse)
    return Cells.fit(engine, right, k, _SEED) if recall and recall < 1 and is_large and is_possible else None


def _total(_: None, counts: Block) -> int:
    return int(counts.x.sum())


@dataclass(frozen=True)
class _PartitionSearch:
    """The tasks that follow the shuffle, each of which takes the number of a partition."""

    queries: Shuffled
    targets: Shuffled
    n_partitions: int
    crowded: float
    batch_rows: int

    @staticmethod
    def after_shuffle(
        engine: Engine, left: Blocks, right: Blocks, cells: Cells, tuning: Tuning, result_bytes: int
    ) -> "_PartitionSearch":
        """Shuffle both sides. A task will keep `result_bytes` for each of its queries."""
        plan, row_bytes = engine.plan, right.row_bytes + 8 + int(16 * tuning.n_probes)
        room = min(max((plan.budget - RESERVED) // (2 * _COPIES * plan.threads), BLOCK_BYTES), _MAX_PARTITION_BYTES)
        engine.reserve(_COPIES * room * min(plan.threads, right.starts[-1] * row_bytes / room), "the neighbour search")
        needed = math.ceil(right.starts[-1] * (row_bytes + result_bytes) / room)
        count = min(-(-needed // plan.threads) * plan.threads, len(cells))
        split, stage = partial(_split, cells, cells.partitions(count), count), f"Sorting rows into {count} partitions"
        size = left.starts[-1] * row_bytes
        askers = left.split(BLOCK_BYTES // max(2 * result_bytes, 1))  # The results of a block must fit in one too.
        queries = targets = engine.shuffle(askers, partial(split, tuning.reach, left is right), size, stage)
        if left is not right:
            targets = engine.shuffle(right, partial(split, None, True), right.starts[-1] * row_bytes, stage)
        crowded = _CROWDED * right.starts[-1] / len(cells)
        return _PartitionSearch(queries, targets, count, crowded, BLOCK_BYTES // 2 // (row_bytes + result_bytes))

    def nearest(self, k: int, limit: float, store: ShuffleStore, partition: int) -> None:
        """Store, for each block, heaps of its queries' `k` nearest targets under the squared distance `limit`."""
        cells = {
            cell: _distinct(rows, k) if len(rows.x) > self.crowded else rows for cell, rows in self._cells(partition)
        }
        panels = {cell: Points(rows.x).panel for cell, rows in cells.items()}
        for starts, queries in self._batches(partition):
            squares, indices = np.full((len(queries.x), k), limit), np.full((len(queries.x), k), -1, np.int64)
            # A row's own cell comes first, as what it finds there rules out most of the other cells' rows.
            for probes in queries.cells[:, :1], queries.cells[:, 1:]:
                for cell, rows in _by_cell(probes, list(cells)):
                    update_heaps(queries.x, rows, panels[cell], cells[cell].positions, squares, indices)
            cuts = np.searchsorted(queries.positions, starts[1:])
            for start, *found in zip(
                starts, *(np.split(a, cuts) for a in (queries.positions, squares, indices)), strict=True
            ):
                store.put((f"nearest {partition}", start), found)

    def within(self, metric: Metric, radius: float, sink: EdgeSink, others_only: bool, partition: int) -> int:
        """Send the pairs within `radius` whose target is in this partition to `sink`, and return their number."""
        cells, edges = dict(self._cells(partition)), EdgeBuffer(sink, partition)
        for _, queries in self._batches(partition):
            for cell, rows in _by_cell(queries.cells, list(cells)):
                for own, others, distances in pairs_within(
                    metric, Block(queries.x[rows]), Block(cells[cell].x), radius
                ):
                    edges.add(queries.positions[rows[own]], cells[cell].positions[others], distances, others_only)
        return edges.close()

    def _cells(self, partition: int) -> Iterator[tuple[int, _Rows]]:
        targets = _joined([*map(_copied, self.targets.pieces(self.n_partitions + partition))])
        return ((cell, targets.at(rows)) for cell, rows in _by_cell(targets.cells, np.unique(targets.cells).tolist()))

    def _batches(self, partition: int) -> Iterator[tuple[list[int], _Rows]]:
        """Yield the partition's queries from enough blocks to fill the kernel's tiles, with those blocks' starts."""
        starts, pieces = [], []
        for start, piece in zip(self.queries.starts, self.queries.pieces(partition), strict=True):
            starts.append(start)
            pieces.append(_copied(piece))
            if sum(len(piece.x) for piece in pieces) >= self.batch_rows or start == self.queries.starts[-1]:
                yield starts, _joined(pieces)
                starts, pieces = [], []


def _split(
    cells: Cells, partitions: Array, count: int, reach: float | None, is_target: bool, block: Block
) -> list[_Piece]:
    """Return the block's queries for each partition, or none without a `reach`, and then its targets for each."""
    probes = cells.homes(block.x)[:, None] if reach is None else cells.probes(block.x, reach)
    rows, reached = _Rows(block.start + np.arange(block.n_rows), block.x, probes), np.append(partitions, -1)[probes]
    probing = () if reach is None else _by_cell(reached, list(range(count)))
    queries = {partition: members[np.diff(members, prepend=-1) > 0] for partition, members in probing}
    targets = dict(_by_cell(reached[:, :1], list(range(count)))) if is_target else {}
    sides = (rows, queries), (rows._replace(cells=probes[:, :1]), targets)
    return [_Piece(side, members.get(partition, np.arange(0))) for side, members in sides for partition in range(count)]


def _by_cell(probes: Array, cells: list[int]) -> Iterator[tuple[int, Array]]:
    """Yield each of the ascending `cells` that is probed, with the int32 numbers of the rows that probe it."""
    if not (probes.size and cells):
        return
    places = np.full(max(int(probes.max()), cells[-1]) + 2, -1, np.int32)
    places[cells] = np.arange(len(cells))
    rows, ranks = np.nonzero((probed := places[probes]) >= 0)
    for cell, members in zip(cells, grouped(rows.astype(np.int32), probed[rows, ranks], len(cells)), strict=True):
        if len(members):
            yield cell, members


def _copied(piece: _Piece | _Rows) -> _Rows:
    return piece.block.at(piece.members) if isinstance(piece, _Piece) else piece


def _joined(pieces: list[_Rows]) -> _Rows:
    positions, values, probes = zip(*pieces, strict=True)
    width = max(some.shape[1] for some in probes)
    padded = [np.pad(some, [(0, 0), (0, width - some.shape[1])], constant_values=-1) for some in probes]
    return _Rows(stack(positions), stack(values), stack(padded))


def _distinct(rows: _Rows, most: int) -> _Rows:
    """Keep the first `most` copies of each row. Later ones are nobody's neighbours, and would take quadratic time."""
    keys = np.ascontiguousarray(rows.x).view(f"V{rows.x[0].nbytes}")[:, 0]
    order = np.argsort(keys, kind="stable")
    is_spare = np.append(np.zeros(min(most, len(keys)), bool), keys[order[most:]] == keys[order[:-most]])
    return rows.at(np.sort(order[~is_spare]))


def _merged(
    store: ShuffleStore, n_partitions: int, metric: Metric, k: int, is_same: bool, start: int, n_rows: int
) -> Iterator[Block]:
    """Load one block of the result, from what each partition found for its rows."""
    squares, indices = np.full((n_rows, k + is_same), np.inf), np.full((n_rows, k + is_same), -1, np.int64)
    for partition in range(n_partitions):
        positions, *theirs = store.get((f"nearest {partition}", start))
        heap.merge(squares, indices, positions - start, *theirs)
    heap.sort(squares, indices)
    found = Neighbours(np.where(indices < 0, np.inf, metric.from_squares(squares)), indices)
    yield Block(np.hstack(without_selves(found, start) if is_same else found), start=start)
