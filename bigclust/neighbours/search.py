"""The searches for the nearest rows and for those within a radius, which are approximate where that helps."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks, Part
from bigclust.core.engine import Engine
from bigclust.core.errors import SettingError, check_number, listing
from bigclust.core.random import Seed
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.metrics import METRICS, Metric
from bigclust.distances.neighbours import Neighbours, without_selves
from bigclust.distances.reductions import EdgeSink, Nearest, WithinRadius
from bigclust.graph.components import Edges
from bigclust.neighbours.cells import Cells
from bigclust.neighbours.cost import tell_if_slow
from bigclust.neighbours.findings import Findings
from bigclust.neighbours.partitions import PartitionSearch
from bigclust.neighbours.tuning import Tuner
from bigclust.simd import heap

# These were tuned on benchmarks/neighbours.py.
_FEWEST_TARGETS, _FEWEST_QUERIES = 20_000, 5000  # With fewer, the exact search is about as fast.
_ROUNDING = 1e-9
_SEED = Seed(0).child("neighbours")


def check_recall(recall: float | None, function: PairwiseFunction | None = None) -> None:
    """Raise unless `recall` is None, or is a share that an approximate search can aim for, under any `function`."""
    if recall is None:
        return
    check_number("recall", recall, strictly=True)
    if recall > 1:
        raise SettingError("recall", f"recall is a share of the true neighbours, such as 0.95, not {recall!r}.")
    if function is not None and not (isinstance(function, Metric) and function.euclidean):
        able = listing(name for name in METRICS if Metric(name).euclidean)
        raise SettingError("recall", f"An approximate search needs one of the metrics {able}. Give no recall.")


def nearest_rows(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, k: int, recall: float | None, radius: float = np.inf
) -> tuple[Blocks, float]:
    """Find about the share `recall` of each left row's `k` nearest right rows, or with None all of them.

    Both sides are cached, embedded and complete. If they are one object, no row is its own neighbour. Returns blocks as
    `Nearest` gives them, and the recall that was measured on a sample. Rows beyond `radius` may be left out.
    """
    if recall is not None and (found := approximate_nearest(engine, left, right, metric, k, recall, radius)):
        return found
    tell_if_slow(engine, left, right, _can_index(left, right, metric), _why_exact(left, right, metric, recall))
    return engine.tiles(left, right, Nearest(metric, k, left is right)), 1.0


def approximate_nearest(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, k: int, recall: float, radius: float = np.inf
) -> tuple[Blocks, float] | None:
    """Do as `nearest_rows` does, or return None if an index would not help. The blocks outlive the engine."""
    is_same, cells = left is right, _cells(engine, left, right, metric, recall, k + 1)
    tuning = cells and Tuner(engine, left, right, metric, cells, _SEED).for_nearest(k + is_same, radius, recall)
    if not (cells and tuning):
        return None
    search = PartitionSearch.after_shuffle(engine, left, right, cells, tuning, 16 * (k + 1))
    store = engine.new_store(left.starts[-1] * min(search.n_partitions, 2) * 16 * (k + 1))
    limit = np.inf if np.isinf(radius) else np.nextafter(metric.to_squares(radius) * (1 + _ROUNDING), np.inf)
    load = partial(_load_lists, search.nearest(engine, k + is_same, limit, store), metric, is_same)
    parts = [Part(partial(load, block), n_rows) for block, n_rows in enumerate(np.diff(search.starts).tolist())]
    return Blocks(parts, 2 * k, np.dtype(np.float64)), tuning.recall


def listed_edges(radius: float, lists: Block) -> Edges:
    """Return the pairs within `radius` that a block from `nearest_rows` lists."""
    distances, targets = Nearest.split(lists.x)
    rows, ranks = np.nonzero((targets >= 0) & (distances <= radius))
    return Edges(lists.start + rows, targets[rows, ranks], distances[rows, ranks])


def rows_within(
    engine: Engine, left: Blocks, right: Blocks, metric: Metric, radius: float, recall: float | None, sink: EdgeSink
) -> tuple[int, float]:
    """Send about the share `recall` of the pairs within `radius` to `sink`. Return their number, and the recall."""
    cells = _cells(engine, left, right, metric, recall, 0)
    tuning = recall and cells and Tuner(engine, left, right, metric, cells, _SEED).for_radius(radius, recall)
    if not (cells and tuning):
        tell_if_slow(engine, left, right, False, _why_exact(left, right, metric, recall))
        found = engine.tiles(left, right, WithinRadius(metric, radius, sink, left is right))
        return engine.fold(found, _total, operator.add, None, "Writing edges"), 1.0
    search = PartitionSearch.after_shuffle(engine, left, right, cells, tuning, 0)
    within = partial(search.within, metric, radius, sink)
    return sum(engine.map(within, range(search.n_partitions), "Writing edges")), tuning.recall


def _cells(engine: Engine, left: Blocks, right: Blocks, metric: Metric, recall: float | None, k: int) -> Cells | None:
    """Return the cells of the right rows, or None if the search is to be exact."""
    is_large = right.starts[-1] >= _FEWEST_TARGETS and left.starts[-1] >= _FEWEST_QUERIES
    is_wanted = recall and recall < 1 and is_large
    return Cells.fit(engine, right, k, _SEED) if is_wanted and _can_index(left, right, metric) else None


def _can_index(left: Blocks, right: Blocks, metric: Metric) -> bool:
    return metric.euclidean and not (left.sparse or right.sparse)


def _why_exact(left: Blocks, right: Blocks, metric: Metric, recall: float | None) -> str:
    if not _can_index(left, right, metric):
        return "An approximate one needs dense rows, and a metric such as euclidean or cosine."
    if recall is None or recall == 1:
        return "With --recall 0.95, an approximate one finds nearly the same neighbours far sooner."
    return f"On these rows, an approximate one would be no faster at a recall of {recall:g}."


def _total(_: None, counts: Block) -> int:
    return int(counts.x.sum())


def _load_lists(findings: Findings, metric: Metric, is_same: bool, block: int) -> Iterator[Block]:
    start, (squares, indices) = int(findings.starts[block]), findings.heaps(block)
    heap.sort(squares, indices)
    found = Neighbours(np.where(indices < 0, np.inf, metric.from_squares(squares)), indices)
    yield Block(np.hstack(without_selves(found, start) if is_same else found), start=start)
