"""What a stream knows as of its last update: a sample of its rows, the micro-clusters, and the clusters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.core.block import Array, Block
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.methods.streaming.kernels import ALLOWANCE, THRESHOLD, WEIGHT
from bigclust.methods.streaming.sample import MIN_WEIGHT, Piece, joined, refine
from bigclust.methods.streaming.settings import StreamSettings
from bigclust.simd.tile import padded
from bigclust.simd.vector import LANES

# These were tuned on benchmarks/streaming.py.
_MIN_ALLOWANCE = 0.015
_REFINING_STEPS, _REFINING_TOL = 30, 1e-4


@stored("stream-event")
@dataclass(frozen=True)
class Event:
    """A change in the clusters of a stream."""

    kind: str
    """One of "emerged", "split" and "retired"."""
    cluster: int | None
    """The cluster's id, or None if it has emerged but is still too light to deserve a centre."""
    other: int | None
    """The cluster that this one was split from, or that holds the rows of a retired or a light one."""
    row: int
    """The length of the stream when the change was noticed."""
    weight: float
    centre: tuple[float, ...]

    def by_id(self, ids: ClusterIds) -> "Event":
        cluster, other = (None if own is None else int(ids.of(own)) for own in (self.cluster, self.other))
        return Event(self.kind, cluster, other, self.row, self.weight, self.centre)

    def __str__(self) -> str:
        what = "a cluster" if self.cluster is None else f"cluster {self.cluster}"
        how = {"emerged": "within", "split": "from", "retired": "into"}[self.kind]
        other = "" if self.other is None else f" {how} cluster {self.other}"
        return f"By row {self.row:,}, {what} {self.kind}{other}, with a weight of {self.weight:,.0f}."


@stored("stream-groups")
@dataclass(frozen=True)
class ClusterMoments:
    """The mean, total weight and inertia of each of some clusters. None of them is empty."""

    centres: Array
    weights: Array
    costs: Array

    @staticmethod
    def of(partition: Partition) -> "ClusterMoments":
        return ClusterMoments(partition.centres, partition.weights, partition.costs)

    def __len__(self) -> int:
        return len(self.weights)

    def __reduce__(self) -> Any:
        # `moments` is not pickled, as its padding depends on the processor.
        return ClusterMoments, (self.centres, self.weights, self.costs)

    @cached_property
    def points(self) -> Points:
        return Points(self.centres)

    @cached_property
    def weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def cost(self) -> float:
        return float(self.costs.sum())

    @cached_property
    def thresholds(self) -> Array:
        """The squared distance beyond which a row is an outlier: three standard deviations, for a round cluster."""
        spreads = self.costs / self.weights
        usual = np.sort(spreads)[len(spreads) // 2]  # A cluster with few sampled rows seems tighter than it is.
        return np.maximum(spreads, usual) * (1 + 3 * (2 / self.centres.shape[1]) ** 0.5)

    @cached_property
    def moments(self) -> tuple[Array, Any]:
        """The mean of all the rows, padded to `LANES`, and the inverse of their typical distance from it."""
        width, dtype = self.centres.shape[1], self.centres.dtype
        rows, labels = Block(self.centres, self.weights), np.zeros(len(self), np.int32)
        whole = Partition.from_labels(rows, labels, self.centres[:1], self.costs)
        mean = np.zeros(padded(width, LANES), dtype)
        mean[:width] = whole.centres[0]
        return mean, dtype.type(min(max(whole.cost / self.weight, MIN_WEIGHT) ** -0.5, float(np.finfo(dtype).max)))

    def decayed(self, factor: float) -> "ClusterMoments":
        return ClusterMoments(self.centres, np.maximum(self.weights * factor, MIN_WEIGHT), self.costs * factor)


@stored(
    "stream-standing",
    micro="cells",
    outlier_rates="far",
    parents="owners",
    merge_cost="price",
    cost_limit="ceiling",
    last_recluster="overhauled",
    pending="unreviewed",
    visible="shown",
    is_refined="is_polished",
)
@dataclass(frozen=True)
class StreamState:
    """The micro-clusters follow the rows closely, and each of them belongs to one cluster."""

    settings: StreamSettings
    micro: ClusterMoments
    outlier_rates: Array
    """The mean outlier score of each micro-cluster's rows."""
    parents: Array
    """The position in `clusters` of each micro-cluster's cluster."""
    clusters: ClusterMoments
    ids: Array
    last_active: Array
    """The length of the stream when each cluster last received a fair share of the rows."""
    sample: tuple[Piece, ...] = ()
    row: int = 0
    weight: float = 0.0
    """The exact weight of the whole stream. All other weights are estimates."""
    merge_cost: float = 0.0
    """The inertia that merging the cheapest pair of clusters would add."""
    cost_limit: float = 0.0
    """The mean cost above which a retired id is used again. It is 0 unless an inactive cluster was retired."""
    last_recluster: tuple[int, float, float] = 0, 0.0, 0.0
    """The stream's length and weight at the last reclustering, and the mean cost that triggers the next."""
    pending: tuple[Piece, ...] = ()
    """Rows that came after the last update, and so far count only in `refined_clusters`."""
    visible: tuple[int, float] = 0, 0.0
    """The stream's length and weight including the pending rows."""
    is_refined: bool = False
    events: tuple[Event, ...] = ()
    """The most recent events, oldest first."""

    @staticmethod
    def empty(settings: StreamSettings, width: int) -> "StreamState":
        none = ClusterMoments(np.empty((0, width), settings.dtype), np.empty(0), np.empty(0))
        numbers = np.empty(0, np.int32)
        return StreamState(settings, none, np.empty(0), numbers, none, numbers, np.empty(0, np.int64))

    @property
    def n_wanted(self) -> int:
        """The number of clusters, less any that were retired as inactive and have not been replaced."""
        return len(self.ids) if self.cost_limit else self.settings.n_clusters

    @property
    def mean_cost(self) -> float:
        return self.clusters.cost / self.clusters.weight

    @cached_property
    def offsets(self) -> Array:
        """The squared distance from each micro-cluster to its cluster's centre."""
        return self.clusters.points.squares_to(self.micro.centres, self.parents)

    @cached_property
    def n_sampled(self) -> int:
        return sum(len(piece[1]) for piece in self.sample)

    @cached_property
    def refined_clusters(self) -> ClusterMoments:
        """The clusters after Lloyd steps on the sample. They are not fed back, so reading them changes nothing."""
        if self.is_refined:
            return self.clusters
        row, weight = self.visible
        rows = Block(*joined((*self.sample, *self.pending), self.settings, row)[:2])
        lloyd = InMemoryLloyd(None, rows, len(self.ids))
        fit = refine(lloyd, self.clusters.centres, _REFINING_STEPS, self.clusters.cost, _REFINING_TOL)
        scale = weight / fit.weights.sum()
        return ClusterMoments(fit.centres, np.maximum(fit.weights * scale, MIN_WEIGHT), fit.costs * scale)

    def new_monitor(self) -> Array:
        monitor = np.zeros((len(self.micro), 4))
        monitor[:, THRESHOLD], monitor[:, WEIGHT] = self.micro.thresholds, self.micro.weights
        monitor[:, ALLOWANCE] = _MIN_ALLOWANCE + np.minimum(2 * self.outlier_rates, 0.5)
        return monitor
