"""Reductions of a distance matrix for `Engine.tiles`: nearest neighbours, radius searches and sums by cluster.

    rows = metric.embed_all(cached)  # Cache these too if they are read more than once.
    found = engine.tiles(rows, rows, Nearest(metric, 10))  # Lazy blocks, with a row for each left row.

The blocks of the result keep the `start`, `weights` and `known` of the left rows, but have other boundaries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.reduction import Reduction
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.compiled.dense import add_by_label
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import Neighbours, NeighbourSearch, pairs_within, without_selves
from bigclust.simd.jit import frozen

_BATCH_EDGES = 2**20  # About this many edges go into one file. It is a heuristic.

EdgeSink = Callable[[tuple[int, int], Array, Array, Array], None]
"""Receives a batch of edges: a name, which stays the same on a retry, then the sources, targets, distances."""


@dataclass(frozen=True)
class Nearest(Reduction):
    """Gives each left row's `k` nearest right rows: `k` columns of distances, then `k` of positions."""

    metric: Metric
    k: int = 1
    others_only: bool = False
    """Whether both sides are the same rows, so that a row must not be its own neighbour."""

    can_merge = True

    @property
    def width(self) -> int:
        return 2 * self.k

    @staticmethod
    def split(values: Array) -> Neighbours:
        """Split the columns of a result into distances and positions."""
        k = values.shape[1] // 2
        return Neighbours(values[:, :k], values[:, k:].astype(np.int64))

    def begin(self, band: Block) -> NeighbourSearch:
        return NeighbourSearch(self.metric, band, self.k + self.others_only)

    def update(self, state: NeighbourSearch, band: Block, other: Block) -> None:
        state.update(other, other.start)

    def merge(self, earlier: NeighbourSearch, later: NeighbourSearch) -> NeighbourSearch:
        return earlier.merged(later)

    def finish(self, state: NeighbourSearch, band: Block) -> Array:
        found = state.finish()
        return np.hstack(without_selves(found, band.start) if self.others_only else found)


@dataclass
class EdgeBuffer:
    """Gathers one task's edges into batches for `sink`. `task` is a number that no other task of the search has."""

    sink: EdgeSink
    task: int
    pending: list[tuple[Array, Array, Array]] = field(default_factory=list)
    n_pending: int = 0
    n_batches: int = 0
    n_sent: int = 0

    def add(self, sources: Array, targets: Array, distances: Array, others_only: bool) -> None:
        kept = sources != targets if others_only else slice(None)
        self.pending.append((sources[kept], targets[kept], distances[kept]))
        self.n_pending += len(self.pending[-1][0])
        self._flush(_BATCH_EDGES)

    def close(self) -> int:
        """Send what is left, and return the number of all the edges sent."""
        self._flush(1)
        return self.n_sent

    def _flush(self, fewest: int) -> None:
        if self.n_pending >= fewest:
            self.sink((self.task, self.n_batches), *map(np.concatenate, zip(*self.pending, strict=True)))
            self.n_sent += self.n_pending
            self.pending, self.n_pending, self.n_batches = [], 0, self.n_batches + 1


@dataclass(frozen=True)
class WithinRadius(Reduction):
    """Sends the pairs that are at most `radius` apart to `sink`, and gives each left row's number of pairs."""

    metric: Metric
    radius: float
    sink: EdgeSink
    others_only: bool = False
    """Whether both sides are the same rows, so that a row must not be paired with itself."""

    width = 1

    def begin(self, band: Block) -> tuple[Array, EdgeBuffer]:
        return np.zeros(band.n_rows), EdgeBuffer(self.sink, band.start)

    def update(self, state: tuple[Array, EdgeBuffer], band: Block, other: Block) -> None:
        counts, edges = state
        for rows, columns, distances in pairs_within(self.metric, band, other, self.radius):
            sources, targets = rows + band.start, columns + other.start
            np.add.at(counts, rows[sources != targets] if self.others_only else rows, 1.0)
            edges.add(sources, targets, distances, self.others_only)

    def finish(self, state: tuple[Array, EdgeBuffer], band: Block) -> Array:
        counts, edges = state
        edges.close()
        return counts[:, None]


@dataclass(frozen=True)
class ClusterSums(Reduction):
    """Gives each left row's weighted sum of distances, or of kernel values, to each cluster of the right rows.

    The right blocks get their clusters from `with_clusters`. The sums are kept in float64.
    """

    function: PairwiseFunction
    n_clusters: int

    can_merge = True

    @property
    def width(self) -> int:
        return self.n_clusters

    def begin(self, band: Block) -> Array:
        return np.zeros((self.n_clusters, band.n_rows))

    def update(self, state: Array, band: Block, other: Block) -> None:
        assert other.known is not None and other.known.codes.max() < self.n_clusters
        labels, weights = frozen(other.known.codes), frozen(other.mass())
        for members, rows, values in self.function.pieces(other, band):
            add_by_label(frozen(values), labels[members], weights[members], rows.start, state)

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later

    def finish(self, state: Array, band: Block) -> Array:
        return np.ascontiguousarray(state.T)


def with_clusters(block: Block, labels: Array) -> Block:
    """Return the block with its rows' clusters in `known.codes`. A label of -1 means no cluster."""
    return block._replace(known=CategoryCodes(labels.astype(np.int32), []))
