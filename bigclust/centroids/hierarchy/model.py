"""A fitted hierarchy, which agglomerative and bisecting clustering share."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.core.block import Array, Block, grouped
from bigclust.core.errors import InputError, check_count, check_number, listing
from bigclust.core.method import Model, Remedies
from bigclust.core.points import Points
from bigclust.core.rows import take
from bigclust.core.rules import NearestCentre, NoRuleError
from bigclust.core.stored import SAVED_IF_SET, stored
from bigclust.core.sums import Sums
from bigclust.distances.metrics import Metric

_CUTS = "n_clusters", "distance_threshold", "levels", "heights"


@stored("hierarchy", kmeans_tree="router")
@dataclass(frozen=True)
class TreeModel(Model):
    """A k-means tree that routes rows to leaves, a dendrogram over those leaves, and where the dendrogram is cut."""

    tree: Dendrogram
    metric: Metric
    kmeans_tree: KMeansTree
    """It routes rows that the metric has embedded."""
    count: int
    """The number of clusters asked for. A dendrogram with too few leaves gives fewer."""
    levels: Sequence[int] = ()
    heights: Sequence[float] = ()
    """`levels` and `heights` are further cuts, by count and by height. Each adds a column to the labels."""
    means: Array | None = None
    spreads: Array | None = None
    """Each leaf's mean, and its rows' mean squared distance from it. Both are None if the metric has no means."""
    medoids: Array | None = None
    """Each leaf's medoid, if the rows were summarised by medoids."""
    _: KW_ONLY
    threshold: float | None = field(default=None, metadata=SAVED_IF_SET)
    """The height from which `count` was taken, if it was."""
    resolution: float | None = field(default=None, metadata=SAVED_IF_SET)
    """Only a cut above this height holds for the rows, and not just for the leaves. With None, every cut does."""

    fields_in_rule = "threshold", "resolution"
    _for_finer_cuts = "Fit again with this distance_threshold, or with a larger summary_size."

    @property
    def measures_from_centres(self) -> bool:
        return self.means is not None

    def row_metric(self) -> Metric:
        return self.metric

    def dendrogram(self) -> Dendrogram | None:
        return self.tree

    @property
    def n_clusters(self) -> int:
        return min(self.count, self.tree.n_leaves)

    def leaves(self, block: Block) -> Array:
        return self._route(block, self.metric.embed(block))

    def clusters(self, block: Block) -> Array:
        return self._tables["cluster"][self.leaves(block)]

    def label(self, block: Block) -> dict[str, Array]:
        """The `distance` is to the cluster's mean if there is one, and otherwise to the row's leaf."""
        embedded = self.metric.embed(block)
        leaves = self._route(block, embedded)
        columns = {name: table[leaves] for name, table in self._tables.items()}
        clusters = columns.pop("cluster")
        distances = self._distances(embedded, leaves, clusters)
        return {"cluster": clusters, "distance": distances.astype(block.x.dtype), **columns}

    def labelling_rule(self) -> NearestCentre:
        if self.metric.name != "euclidean" or any(one is not None for one in self.metric.parameters.values()):
            raise NoRuleError("a hierarchy has a SQL form only under the plain Euclidean metric")
        tree = self.kmeans_tree
        clusters = self._tables["cluster"][np.maximum(tree.targets, -1)]
        return NearestCentre(tree.centres, clusters, parents=tree.parents())

    def cost(self, block: Block) -> float:
        """Return the weighted sum of the rows' squared distances."""
        return float(np.nansum(block.weighted(np.square(self.label(block)["distance"], dtype=np.float64))))

    def table(self, n_clusters: int) -> Array:
        """Return the cluster of each leaf, followed by -1, so that indexing with leaf -1 gives cluster -1."""
        return np.append(self.tree.cut(n_clusters), np.int32(-1))

    def exact_heights(self) -> list[float]:
        """Return the heights at which the rows themselves were clustered."""
        return []

    def clusters_at(self, block: Block, height: float) -> Array:
        """Return each row's cluster at one of `exact_heights`."""
        raise NotImplementedError

    def check_heights(self, heights: Iterable[float]) -> None:
        """Raise `InputError` for a height that is no valid cut, or that the leaves are too wide to keep."""
        for height in heights:
            check_number("The height of a cut", height)
            if self.resolution is not None and height <= self.resolution and height not in self.exact_heights():
                limit = "at any height" if np.isinf(self.resolution) else f"at or below {self.resolution:.4g}"
                raise InputError(
                    f"Each leaf of this tree holds many rows, so a cut at {height:g} would not hold for them, nor "
                    f"would one {limit}. {self._for_finer_cuts}"
                )

    def recut(self, n_clusters: int) -> Self:
        """Return the same hierarchy, cut into another number of clusters."""
        return self.with_settings(n_clusters=n_clusters)[0]

    def with_settings(self, **settings: Any) -> tuple[Self, dict[str, Any]]:
        if fixed := [name for name in settings if name not in _CUTS]:
            raise InputError(f"A tree must be fitted again to change {listing(fixed)}. It can change {listing(_CUTS)}.")
        check_cuts(**settings)
        count: Any = settings.get("n_clusters")
        height: Any = settings.get("distance_threshold")
        if (most := max([count or 1, *settings.get("levels", ())])) > self.tree.n_leaves:
            raise InputError(f"A tree of {self.tree.n_leaves:,} leaves cannot be cut into {most:,} clusters.")
        self.check_heights([*settings.get("heights", ()), *([] if height is None else [height])])
        further: dict[str, Any] = {name: tuple(settings[name]) for name in ("levels", "heights") if name in settings}
        if count is None and height is None:
            return replace(self, **further), further
        model = replace(self, count=count or self.tree.count_at(height), threshold=height, **further)
        return model, {**model._cut_parameters(height), **further}

    @cached_property
    def centres(self) -> Array:
        """Each cluster's mean, in the metric's coordinates."""
        assert self.means is not None
        leaves = Block(self.means, self.tree.weights[: self.tree.n_leaves])
        return Sums.of(leaves, self._tables["cluster"][:-1], self.n_clusters).means(self.means[: self.n_clusters])

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"n_leaves": self.tree.n_leaves}
        if self.means is not None and self.spreads is not None:
            squares = self.spreads + Points(self.centres).squares_to(self.means, self._tables["cluster"][:-1])
            facts["inertia"] = float((squares * self.tree.weights[: self.tree.n_leaves]).sum())
        return facts

    def cluster_weights(self) -> Array | None:
        return self.tree.weights[self.tree.nodes(self.n_clusters)]

    def remedies(self) -> Remedies:
        return Remedies(
            "The others may be only outliers, which single, average and centroid linkage split off first. Cut the tree "
            "into more clusters, or try Ward linkage or HDBSCAN."
        )

    def cautions(self) -> list[str]:
        if self.threshold is not None:
            if self.n_clusters == 1:
                return [f"At distance_threshold={self.threshold:g} there is only one cluster. Try a lower one."]
            if self.threshold and not self._n_merged():
                return [f"At distance_threshold={self.threshold:g} every row is its own cluster. Try a higher one."]
        # Equal rows are all routed to one leaf.
        distinct = self.tree.count_at(np.finfo(float).tiny)
        if distinct < (wanted := max([self.count if self.threshold is None else 1, *self.levels])):
            return [f"Only {distinct} distinct rows were found, so there are fewer than {wanted} clusters."]
        return []

    def _distances(self, embedded: Block, leaves: Array, clusters: Array) -> Array:
        if self.means is None:
            return distances_to(self.metric, embedded, self.kmeans_tree.leaf_rows(), leaves)
        return distances_to(self.metric, embedded, Block(self.centres), clusters)

    def _n_merged(self) -> int:
        """Count the merges under the cut. Any leaf of many rows is one."""
        return self.tree.n_leaves - self.n_clusters + (self.resolution is not None)

    def _cut_parameters(self, height: float | None) -> dict[str, Any]:
        return {"n_clusters": self.count if height is None else None, "distance_threshold": height}

    def _route(self, block: Block, embedded: Block) -> Array:
        leaves = self.kmeans_tree.route(embedded)
        if block.has_missing and embedded is not block and not block.text:
            # Some metrics embed even a row that has no values.
            leaves[block.is_blank()] = -1
        return leaves

    @cached_property
    def _tables(self) -> dict[str, Array]:
        counts = {
            "cluster": self.count,
            **{f"cluster_{count}": count for count in self.levels},
            **{height_column(height): self.tree.count_at(height) for height in self.heights},
        }
        return {name: self.table(min(count, self.tree.n_leaves)) for name, count in counts.items()}


def height_column(height: float) -> str:
    """Return the name of the label column for a cut at `height`."""
    return f"cluster_at_{height:.15g}"


def check_cuts(n_clusters: Any = None, distance_threshold: Any = None, levels: Any = (), heights: Any = ()) -> None:
    """Raise `InputError` for settings that describe no cut."""
    if n_clusters is not None and distance_threshold is not None:
        raise InputError("Give n_clusters or distance_threshold, not both. levels and heights add further cuts.")
    if n_clusters is not None:
        check_count("n_clusters", n_clusters)
    if distance_threshold is not None:
        check_number("distance_threshold", distance_threshold)
    for name, values, check in ("levels", levels, check_count), ("heights", heights, check_number):
        if not isinstance(values, list | tuple | range | np.ndarray):
            raise InputError(f"{name} must be a list, not {values!r}.")
        for value in values:
            check(f"Each of {name}", value)


def distances_to(metric: Metric, block: Block, centres: Block, labels: Array) -> Array:
    """Return the distance from each embedded row to the centre that it is labelled with, or NaN for label -1."""
    if metric.euclidean:
        return np.where(labels < 0, np.nan, metric.from_squares(Points(centres.x).squares_to(block.x, labels)))
    distances = np.full(block.n_rows, np.nan)
    for centre, rows in enumerate(grouped(np.arange(block.n_rows), labels + 1, centres.n_rows + 1)[1:]):
        if len(rows):
            distances[rows] = metric.values(take(centres, slice(centre, centre + 1), None), take(block, rows, None))[0]
    return distances
