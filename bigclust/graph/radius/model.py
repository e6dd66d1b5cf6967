"""Clusters that consist of core points. A row is labelled by the nearest of them, if that is within the radius."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.method import Model
from bigclust.core.paged_table import PagedTable
from bigclust.core.rows import take
from bigclust.core.shuffle import ShuffleStore
from bigclust.core.sphere import Coordinates
from bigclust.core.stored import UNSAVED, stored
from bigclust.distances.metrics import Metric
from bigclust.graph.radius.search import Index, MetricSearch, Queries, RadiusSearch


class CorePoints(NamedTuple):
    """The indexed core points of one partition."""

    index: Index
    ranks: Array
    groups: Array
    """The connected component of each point: within the partition during training, and its cluster afterwards."""


def nearest_cores(
    search: RadiusSearch, queries: Queries, count: int, partitions: Iterable[CorePoints]
) -> tuple[Array, Array]:
    """Return the group of each query's nearest core point and the distance to it, or -1 and NaN beyond `eps`."""
    groups, ranks, reduced = np.full(count, -1, np.int32), np.full(count, np.inf), np.full(count, search.limit)
    for cores in partitions:
        lowered = reduced.copy()
        found = search.nearest(cores.index, cores.ranks, queries, lowered)
        rows = np.flatnonzero(found >= 0)
        rows = rows[(lowered[rows] < reduced[rows]) | (cores.ranks[found[rows]] < ranks[rows])]
        groups[rows], ranks[rows], reduced = cores.groups[found[rows]], cores.ranks[found[rows]], lowered
    return groups, np.where(groups < 0, np.nan, search.distances(reduced))


class FittedRowLabels(Protocol):
    def of(self, block: Block) -> tuple[Array, Array]:
        """Return the clusters and distances of a block of the training rows. Rows that were not fitted get -1."""


class StoredLabels(NamedTuple):
    """The labels that training found, which each partition stored in one piece for each input block."""

    store: ShuffleStore
    n_partitions: int
    starts: Array
    """The first row of each input block, and then the number of rows."""
    clusters: Array
    """The cluster of each group of core points, and then -1 for noise."""

    def of(self, block: Block) -> tuple[Array, Array]:
        parts = range(
            np.searchsorted(self.starts, block.start, "right") - 1,
            np.searchsorted(self.starts, block.start + block.n_rows),
        )
        first, count = self.starts[parts.start], self.starts[parts.stop] - self.starts[parts.start]
        groups, distances = np.full(count, -1, np.int32), np.full(count, np.nan, block.x.dtype)
        for part in parts:
            for partition in range(self.n_partitions):
                rows, *found = self.store.get(("labels", partition), part)
                groups[rows - first], distances[rows - first] = found
        own = slice(block.start - first, block.start - first + block.n_rows)
        return self.clusters[groups[own]], distances[own]


@stored("core points", search="space")
@dataclass(frozen=True)
class CorePointModel(Model):
    search: RadiusSearch
    cores: PagedTable
    """Each core point's `row` in the training input, its `cluster` and its prepared values `x`."""
    boxes: Array
    """The `RadiusSearch.box` of each page of `cores`."""
    n_found: int
    n_core_points: int
    _: KW_ONLY
    training_labels: FittedRowLabels | None = field(default=None, metadata=UNSAVED)
    training_weights: Array | None = field(default=None, metadata=UNSAVED)
    """The weight of each cluster, and then of the noise."""

    @property
    def n_clusters(self) -> int:
        return self.n_found

    def label(self, block: Block) -> dict[str, Array]:
        """Return each row's cluster, and the distance to its nearest core point."""
        clusters, distances = np.full(block.n_rows, -1, np.int32), np.full(block.n_rows, np.nan, block.x.dtype)
        rows = self.search.can_label(block)
        queries = self.search.queries(block if len(rows) == block.n_rows else take(block, rows, None))
        pages = (self._cores(page) for page, box in enumerate(self.boxes) if self.search.may_reach(queries, box))
        clusters[rows], distances[rows] = nearest_cores(self.search, queries, len(rows), pages)
        return {"cluster": clusters, "distance": distances}

    def row_metric(self) -> Metric | None:
        return self.search.metric if isinstance(self.search, MetricSearch) else None

    def for_training_rows(self) -> Model:
        return self if self.training_labels is None else _TrainingRowsModel(self, self.training_labels)

    def in_memory(self) -> Self:
        return replace(self, cores=self.cores.in_memory(), training_labels=None)

    def cluster_weights(self) -> Array | None:
        return None if self.training_weights is None else self.training_weights[:-1]

    def noise_share(self) -> float:
        weights = self.training_weights
        return 0.0 if weights is None else float(ratio(weights[-1], weights.sum()))

    def _cores(self, number: int) -> CorePoints:
        page = self.cores.pages[number]()
        index, order = self.search.index(page["x"], page["row"])
        return CorePoints(index, self.search.ranks(page["x"], page["row"])[order], page["cluster"][order])


@dataclass(frozen=True)
class _TrainingRowsModel(Model):
    """Looks the training rows' labels up by position, so that a block need not search every partition."""

    model: CorePointModel
    training_labels: FittedRowLabels

    @property
    def n_clusters(self) -> int:
        return self.model.n_clusters

    @property
    def columns_are_affinities(self) -> bool:
        return self.model.columns_are_affinities

    def coordinates(self) -> Coordinates | None:
        return self.model.coordinates()

    def label(self, block: Block) -> dict[str, Array]:
        clusters, distances = self.training_labels.of(block)
        if (rows := np.flatnonzero(~self.model.search.can_fit(block))).size:
            clusters[rows], distances[rows] = self.model.label(take(block, rows, None)).values()
        return {"cluster": clusters, "distance": distances}
