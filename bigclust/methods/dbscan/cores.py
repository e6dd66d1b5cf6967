"""A fitted DBSCAN model, which is its core points, and the search for the nearest of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.method import Model
from bigclust.core.paged_table import PagedTable
from bigclust.core.shuffle import ShuffleStore
from bigclust.core.stored import UNSAVED, stored
from bigclust.core.summary import take
from bigclust.methods.dbscan.spaces import Index, Queries, Space


class Cores(NamedTuple):
    """The core points of one page."""

    searchable: Index
    ranks: Array
    groups: Array


def nearest_cores(space: Space, queries: Queries, count: int, pages: Iterable[Cores]) -> tuple[Array, Array]:
    """The group of each query's nearest core point, and the distance to it; -1 and NaN if none is in reach."""
    groups, ranks, scores = np.full(count, -1, np.int32), np.full(count, np.inf), np.full(count, space.limit)
    for cores in pages:
        lowered = scores.copy()
        found = space.nearest(cores.searchable, cores.ranks, queries, lowered)
        rows = np.flatnonzero(found >= 0)
        rows = rows[(lowered[rows] < scores[rows]) | (cores.ranks[found[rows]] < ranks[rows])]
        groups[rows], ranks[rows], scores = cores.groups[found[rows]], cores.ranks[found[rows]], lowered
    return groups, np.where(groups < 0, np.nan, space.distances(scores))


class Verdicts(NamedTuple):
    """What training found for each row. Every page shelved, for each part of the input, its share of the rows."""

    shelf: ShuffleStore
    n_pages: int
    starts: Array
    """Of the parts, then the row count."""
    clusters: Array
    """Of each group of core points, and then -1."""

    def of(self, block: Block) -> tuple[Array, Array]:
        parts = range(
            np.searchsorted(self.starts, block.start, "right") - 1,
            np.searchsorted(self.starts, block.start + block.n_rows),
        )
        first, count = self.starts[parts.start], self.starts[parts.stop] - self.starts[parts.start]
        groups, distances = np.full(count, -1, np.int32), np.full(count, np.nan, block.x.dtype)
        for part in parts:
            for page in range(self.n_pages):
                rows, *found = self.shelf.get(("verdicts", page), part)
                groups[rows - first], distances[rows - first] = found
        own = slice(block.start - first, block.start - first + block.n_rows)
        return self.clusters[groups[own]], distances[own]


@stored("dbscan")
@dataclass(frozen=True)
class DBSCANModel(Model):
    space: Space
    cores: PagedTable
    """Each core point's `row` in the training input, its `cluster`, and its prepared values `x`."""
    boxes: Array
    """`Space.box` of each page of `cores`."""
    n_found: int
    n_core_points: int
    min_samples: int
    k_distances: Array | None = None
    """The curve from which `eps` was taken, unless it was given."""
    verdicts: Verdicts | None = field(default=None, metadata=UNSAVED)

    @property
    def uses_cosine_distance(self) -> bool:
        return self.space.metric_name == "cosine"

    @property
    def is_scale_invariant(self) -> bool:
        return self.space.metric_name == "mahalanobis"

    @property
    def n_clusters(self) -> int:
        return self.n_found

    def label(self, block: Block) -> dict[str, Array]:
        """`distance` is to the nearest core point."""
        clusters, distances = np.full(block.n_rows, -1, np.int32), np.full(block.n_rows, np.nan, block.x.dtype)
        rows = self.space.placeable(block)
        queries = self.space.queries(block if len(rows) == block.n_rows else take(block, rows, None))
        pages = (self._cores(page) for page, box in enumerate(self.boxes) if self.space.enter(queries, box))
        clusters[rows], distances[rows] = nearest_cores(self.space, queries, len(rows), pages)
        return {"cluster": clusters, "distance": distances}

    def for_training_rows(self) -> Model:
        return self if self.verdicts is None else _Remembered(self, self.verdicts)

    def facts(self) -> dict[str, Any]:
        return {"eps": self.space.eps, "min_samples": self.min_samples, "n_core_points": self.n_core_points}

    def cautions(self) -> list[str]:
        if self.n_found:
            return []
        return [f"No row has min_samples within eps={self.space.eps:g}, so all are noise. Try a larger eps, or 'auto'."]

    def _cores(self, number: int) -> Cores:
        page = self.cores.pages[number]()
        index, order = self.space.index(page["x"], page["row"])
        return Cores(index, self.space.ranks(page["x"], page["row"])[order], page["cluster"][order])


@dataclass(frozen=True)
class _Remembered(Model):
    """Looks labels up by position, which spares every block a search of every page."""

    model: DBSCANModel
    verdicts: Verdicts

    @property
    def n_clusters(self) -> int:
        return self.model.n_clusters

    def label(self, block: Block) -> dict[str, Array]:
        clusters, distances = self.verdicts.of(block)
        if (rows := np.flatnonzero(~self.model.space.complete(block))).size:
            clusters[rows], distances[rows] = self.model.label(take(block, rows, None)).values()
        return {"cluster": clusters, "distance": distances}
