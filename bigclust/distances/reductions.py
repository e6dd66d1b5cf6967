"""Reductions of a distance matrix that never hold it, for `Engine.tiles`.

    rows = metric.embed_all(cached)                            # cache these too if they are met more than once
    found = engine.tiles(rows, rows, Nearest(metric, 10))      # lazy `Blocks`, with a row for each left row
    engine.fold(found, stat, merge, state)                     # in `stat`: Nearest.split(block.x)

The result's blocks keep the left rows' `start`, `weights` and `known`, but are cut differently. Map, cache or fold
them like any others. For another kind of result, subclass `core.reduction.Reduction` and loop over `metric.pieces`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.reduction import Reduction
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.compiled.dense import add_by_label
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import Neighbours, NeighbourSearch
from bigclust.simd.jit import frozen

_BATCH_EDGES = 2**20

Sink = Callable[[tuple[int, int], Array, Array, Array], None]
"""Takes a batch's name, which is the same if it comes again, and its sources, targets and distances."""


@dataclass(frozen=True)
class Nearest(Reduction):
    """Each row's `k` nearest: their distances, then their positions. Infinity and -1 where there are too few."""

    metric: Metric
    k: int = 1
    others_only: bool = False
    """Both sides are the same rows, and none is its own neighbour."""

    merges = True

    @property
    def width(self) -> int:
        return 2 * self.k

    @staticmethod
    def split(values: Array) -> Neighbours:
        k = values.shape[1] // 2
        return Neighbours(values[:, :k], values[:, k:].astype(np.int64))

    def begin(self, band: Block) -> NeighbourSearch:
        return NeighbourSearch(self.metric, band, self.k + self.others_only)

    def meet(self, state: NeighbourSearch, band: Block, other: Block) -> None:
        state.update(other, other.start)

    def merge(self, earlier: NeighbourSearch, later: NeighbourSearch) -> NeighbourSearch:
        return earlier.merged(later)

    def finish(self, state: NeighbourSearch, band: Block) -> Array:
        distances, indices = state.finish()
        if self.others_only:
            others = indices != np.arange(band.start, band.start + band.n_rows)[:, None]
            others[:, -1] &= ~others.all(axis=1)  # Earlier duplicates can crowd a row out of its own list.
            distances, indices = distances[others].reshape(-1, self.k), indices[others].reshape(-1, self.k)
        return np.hstack([distances, indices])


@dataclass
class _Edges:
    totals: Array
    pending: list[tuple[Array, Array, Array]] = field(default_factory=list)
    n_pending: int = 0
    n_batches: int = 0


@dataclass(frozen=True)
class Within(Reduction):
    """For each row, the number and the total weight of the rows within `radius`. The pairs go to `sink`, if any."""

    metric: Metric
    radius: float
    sink: Sink | None = None
    others_only: bool = False

    width = 2

    def begin(self, band: Block) -> _Edges:
        return _Edges(np.zeros((band.n_rows, 2)))

    def meet(self, state: _Edges, band: Block, other: Block) -> None:
        for rows, columns, distances in self.metric.pieces(band, other):
            sources, targets = np.divmod(np.flatnonzero(distances <= self.radius), distances.shape[1])
            if self.others_only:
                apart = sources + (band.start + rows.start) != targets + (other.start + columns.start)
                sources, targets = sources[apart], targets[apart]
            if not len(sources):
                continue
            weights = None if other.weights is None else other.weights[columns][targets]
            state.totals[rows, 0] += np.bincount(sources, None, len(distances))
            state.totals[rows, 1] += np.bincount(sources, weights, len(distances))
            if self.sink:
                found = distances[sources, targets]
                state.pending.append((sources + band.start + rows.start, targets + other.start + columns.start, found))
                state.n_pending += len(found)
                self._flush(state, band, _BATCH_EDGES)

    def finish(self, state: _Edges, band: Block) -> Array:
        self._flush(state, band, 1)
        return state.totals

    def _flush(self, state: _Edges, band: Block, fewest: int) -> None:
        if self.sink and state.n_pending >= fewest:
            self.sink((band.start, state.n_batches), *map(np.concatenate, zip(*state.pending, strict=True)))
            state.pending, state.n_pending, state.n_batches = [], 0, state.n_batches + 1


@dataclass(frozen=True)
class ClusterSums(Reduction):
    """Each row's weighted sum of distances, or of kernel values, to each cluster of the right rows.

    Those get their clusters from `with_clusters`. Sums are kept in float64.
    """

    measure: PairwiseFunction
    n_clusters: int

    merges = True

    @property
    def width(self) -> int:
        return self.n_clusters

    def begin(self, band: Block) -> Array:
        return np.zeros((self.n_clusters, band.n_rows))

    def meet(self, state: Array, band: Block, other: Block) -> None:
        assert other.known is not None and other.known.codes.max() < self.n_clusters
        labels, weights = frozen(other.known.codes), frozen(other.mass())
        for members, rows, values in self.measure.pieces(other, band):
            add_by_label(frozen(values), labels[members], weights[members], rows.start, state)

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later

    def finish(self, state: Array, band: Block) -> Array:
        return np.ascontiguousarray(state.T)


def with_clusters(block: Block, labels: Array) -> Block:
    """The block with its rows' clusters in `known.codes`; -1 is none."""
    return block._replace(known=CategoryCodes(labels.astype(np.int32), []))
