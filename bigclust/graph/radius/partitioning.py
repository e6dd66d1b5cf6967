"""Assigns rows to partitions. The choice changes how long the search takes, and never what it finds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.sums import Sums
from bigclust.graph.radius.kd_tree import KDTreeSearch
from bigclust.graph.radius.kd_tree_kernels import route
from bigclust.graph.radius.search import MetricSearch
from bigclust.simd.jit import frozen

_DRAWN_PER_PARTITION = 256  # The partitions then differ in size by about 6%, which is 1 / sqrt(256).
_DRAWN_PER_CELL, _LLOYD_STEPS = 32, 5  # Both are heuristics.
_SEED = Seed(0).child("pages")


class Partitioning(NamedTuple):
    n_partitions: int
    assign: Callable[[Block], Array]


def by_position(n_rows: int, partition_rows: int) -> Partitioning:
    """Partition the rows into consecutive runs."""
    return Partitioning(-(-n_rows // partition_rows), partial(_consecutive, partition_rows))


def by_location(engine: Engine, blocks: Blocks, search: KDTreeSearch, partition_rows: int) -> Partitioning:
    """Partition space at the quantiles of a sample, so that partitions are small where the rows are dense.

    Rows that lie exactly on a split are divided at random, so even equal rows fill the partitions evenly.
    """
    partitioning, share = by_position(blocks.profile.n_rows, partition_rows), _DRAWN_PER_PARTITION / partition_rows
    drawn = np.concatenate(collect(engine, blocks, _draw, (search, share), "Sampling"))
    n_partitions = min(partitioning.n_partitions, len(drawn))
    if n_partitions < 2:
        return partitioning
    nodes: list[tuple[int, Array, list[int]]] = []

    def cut(points: Array, first: int, count: int) -> int:
        if count == 1:
            return ~first
        low, high = np.percentile(points[:, :-1], (10, 90), axis=0)
        key, half = int(np.argmax(high - low)), count // 2
        points, middle = points[np.lexsort((points[:, -1], points[:, key]))], len(points) * half // count
        node, children = len(nodes), list[int]()
        nodes.append((key, points[middle, [key, -1]], children))
        children += cut(points[:middle], first, half), cut(points[middle:], first + half, count - half)
        return node

    cut(drawn, 0, n_partitions)
    keys, cuts, children = map(np.array, zip(*nodes, strict=True))
    return Partitioning(n_partitions, partial(_routed, search, keys, cuts, children))


def by_cells(engine: Engine, blocks: Blocks, search: MetricSearch, partition_rows: int) -> Partitioning:
    """Partition space by k-means, which unlike splits on single columns keeps clusters of many columns apart.

    A cell with too many rows is divided at random.
    """
    partitioning, share = by_position(blocks.profile.n_rows, partition_rows), _DRAWN_PER_CELL / partition_rows
    drawn = np.concatenate(collect(engine, blocks, _draw, (search, share), "Sampling"))
    if (count := min(partitioning.n_partitions, len(drawn))) < 2:
        return partitioning
    rows = Block(np.ascontiguousarray(drawn[np.argsort(drawn[:, -1]), :-1]))
    centres = rows.x[:count]
    for _ in range(_LLOYD_STEPS):
        centres = Sums.of(rows, Points(centres).nearest(rows)[0], count).means(centres)
    used, sizes = np.unique(Points(centres).nearest(rows)[0], return_counts=True)
    firsts = np.append(0, np.ceil(sizes / _DRAWN_PER_CELL).cumsum()).astype(np.int32)
    return Partitioning(int(firsts[-1]), partial(_in_cells, search, centres[used], firsts))


def _in_cells(search: MetricSearch, centres: Array, firsts: Array, block: Block) -> Array:
    x = search.metric.embed(block).x
    cells = Points(centres.astype(x.dtype)).search(x, np.arange(len(x), dtype=np.int32)).labels
    return firsts[cells] + (_SEED.uniform(block) * np.diff(firsts)[cells]).astype(np.int32)


def _consecutive(partition_rows: int, block: Block) -> Array:
    return np.arange(block.start, block.start + block.n_rows) // partition_rows


def _draw(state: tuple[MetricSearch, float], block: Block) -> Array:
    """Sample complete rows, and return them embedded, with their random tiebreakers as one more column."""
    search, share = state
    rows = _SEED.child("drawn").uniform(block) < share
    points = np.column_stack([search.metric.embed(block).x[rows], _SEED.uniform(block)[rows]])
    return points[block.is_complete()[rows]]


def _routed(search: KDTreeSearch, keys: Array, cuts: Array, children: Array, block: Block) -> Array:
    partitions, points = np.empty(block.n_rows, np.int32), search.metric.embed(block).x.astype(np.float64, copy=False)
    route(frozen(points), _SEED.uniform(block), frozen(keys), frozen(cuts), frozen(children), partitions)
    return partitions
