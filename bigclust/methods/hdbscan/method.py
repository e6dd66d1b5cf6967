"""The settings of HDBSCAN, and the fit: link the rows or a summary of them, and select clusters from the hierarchy."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.centroids.micro_clusters import MicroClusters, fit_micro_clusters
from bigclust.core.block import WEIGHT_ROUNDING, Array, Block, Matrix, stack
from bigclust.core.blocks import Blocks
from bigclust.core.effective_rows import effective_rows
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import (
    InputError,
    NoCompleteRowError,
    check_choice,
    check_count,
    check_flag,
    check_number,
)
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.core.rows import part, rows_among, subset, take
from bigclust.core.summary import sample, stratified
from bigclust.distances.metrics import Metric, resolve
from bigclust.distances.precomputed import gather_distances, is_precomputed
from bigclust.graph.edge_lists import distances_of_edges
from bigclust.graph.radius.brute_force import BruteForceSearch
from bigclust.graph.radius.planning import brute_force_search
from bigclust.graph.ratings import weight_beyond_ties
from bigclust.methods.hdbscan.centres import centroids, medoids
from bigclust.methods.hdbscan.condensed import condense, select_clusters
from bigclust.methods.hdbscan.linking import link_rows, uses_kd_tree
from bigclust.methods.hdbscan.model import HDBSCANModel, LinkedRowsModel, RowHDBSCANModel
from bigclust.methods.hdbscan.reachability import Hierarchy, Reachability

_USUAL_SIZE = 5  # The default of scikit-learn.
# The rest are heuristics.
_MICRO_CLUSTERS_PER_DENSITY = 4  # A density over fewer would reflect how they were split, and not the data.
_USUAL_SUMMARY, _LARGEST_SUMMARY = 2**14, 2**18
_MOST_LINKED_ROWS, _MOST_NEIGHBOURS = 2_500_000, 2**28  # So many rows can be linked within a budget of 1 GB.
_MOST_KEPT_BYTES, _FEWEST_KEPT = 2**27, 5  # Of the rows that label new ones, in all and from each cluster.
_ROWS_PER_MICRO_CLUSTER = 4  # In the sample from which medoids are taken.


@dataclass(eq=False, repr=False)
class HDBSCANParameters:
    """The parameters of `bigclust.HDBSCAN`, which describes them."""

    min_cluster_size: int | str = _USUAL_SIZE
    min_samples: int | None = None
    cluster_selection_epsilon: float = 0.0
    max_cluster_size: int | None = None
    metric: Any = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    alpha: float = 1.0
    _: KW_ONLY
    cluster_selection_method: str = "eom"
    allow_single_cluster: bool = False
    store_centers: str | None = None
    summary_size: int = _USUAL_SUMMARY
    use_summary: bool | str = "auto"
    random_state: Any = 0


class HDBSCANMethod(HDBSCANParameters, Method):
    name: ClassVar[str] = "hdbscan"
    takes_sparse: ClassVar[bool] = True
    pipeline_defaults: ClassVar[Mapping[str, Any]] = {"min_cluster_size": "auto"}

    def check(self) -> None:
        if self.min_cluster_size != "auto":
            check_count("min_cluster_size", self.min_cluster_size, 2)
        for name in "min_samples", "max_cluster_size":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_number("cluster_selection_epsilon", self.cluster_selection_epsilon)
        check_choice("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        check_flag("allow_single_cluster", self.allow_single_cluster)
        check_count("summary_size", self.summary_size, 2)
        if self.summary_size > _LARGEST_SUMMARY:
            raise InputError(f"summary_size can be at most {_LARGEST_SUMMARY:,}, as time grows with its square.")
        if self.use_summary != "auto":
            check_flag("use_summary", self.use_summary)
        check_number("alpha", self.alpha, strictly=True)
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if self.takes_graph() or self.takes_text:
                raise InputError(f"store_centers needs rows of numbers, so it cannot go with metric={self.metric!r}.")
        self._metric()

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return self._metric().definition.takes_text

    def keeps_units(self) -> bool:
        return bool(self.cluster_selection_epsilon or self.metric_params) or self.metric in ("precomputed", "jaccard")

    def takes_graph(self) -> bool:
        return is_precomputed(self.metric)

    def graph_of(self, engine: Engine, edges: Blocks) -> Blocks:
        return distances_of_edges(engine, edges)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> HDBSCANModel:
        min_size, min_samples = self._sizes(engine, blocks)
        metric, reachability = self._metric().fit(engine, blocks), Reachability(min_samples, self.alpha)
        model: HDBSCANModel
        if self._links_many_rows(blocks, metric, min_samples):
            model = self._of_many_rows(engine, blocks, metric, reachability, min_size, seed)
        elif self.takes_graph() or blocks.sparse or not metric.euclidean:
            search = None if self.takes_graph() else brute_force_search(blocks, 0, metric)
            micro, hierarchy = self._link_all_pairs(engine, blocks, search, reachability)
            selection = self._select(hierarchy, min_size)
            model = RowHDBSCANModel(metric, micro, hierarchy.tree, *selection, 0.0, search=search)
        else:
            model = self._of_summary(engine, blocks, metric, reachability, min_size, seed)
        if self.store_centers in ("centroid", "both"):
            model = replace(model, centroids=centroids(engine, blocks, model)[: model.n_clusters])
        if self.store_centers in ("medoid", "both"):
            size = _ROWS_PER_MICRO_CLUSTER * self.summary_size
            model = replace(model, medoids=medoids(engine, blocks, model, size, seed.child("medoids")))
        return model

    def _sizes(self, engine: Engine, blocks: Blocks) -> tuple[float, float]:
        """Return `min_cluster_size` and `min_samples` as weights."""
        if isinstance(self.min_cluster_size, str):  # In a large table, any five equal rows would be a cluster.
            n_rows, row_weight = effective_rows(engine, blocks)
            usual = max(_USUAL_SIZE, round(n_rows**0.5)) * row_weight
            least = 0 if self.takes_graph() else weight_beyond_ties(engine, blocks)
            min_size, min_samples = max(usual, least), self.min_samples or max(_USUAL_SIZE * row_weight, least)
            reason = "as so many rows are equal" if least > usual else "from the square root of the number of rows"
            engine.progress.tell(f"Using min_cluster_size={min_size:g}, {reason}.")
        else:
            min_size, min_samples = self.min_cluster_size, self.min_samples or self.min_cluster_size
        if (weight := blocks.profile.weight) < min_samples * (1 - WEIGHT_ROUNDING):
            raise InputError(f"min_samples={min_samples:g} exceeds the total weight of the rows: n_samples={weight:g}.")
        return min_size, min_samples

    @property
    def _asks_for_summary(self) -> bool:
        return self.summary_size != _USUAL_SUMMARY if self.use_summary == "auto" else bool(self.use_summary)

    @property
    def _gives_sizes(self) -> bool:
        return self.min_cluster_size != "auto" or self.min_samples is not None

    def _links_many_rows(self, blocks: Blocks, metric: Metric, min_samples: float) -> bool:
        """Whether to link more than `summary_size` rows one by one. The memory budget has no say in this."""
        n_rows = blocks.profile.n_usable
        if n_rows <= self.summary_size or self.takes_graph() or blocks.sparse or self._asks_for_summary:
            return False
        if not metric.euclidean:
            return uses_kd_tree(metric, blocks.width)
        n_neighbours = n_rows * min_samples / (blocks.profile.weight / n_rows)
        is_affordable = n_rows <= _MOST_LINKED_ROWS and n_neighbours <= _MOST_NEIGHBOURS
        return self.use_summary != "auto" or (self._gives_sizes and is_affordable)

    def _of_summary(
        self, engine: Engine, blocks: Blocks, metric: Metric, reachability: Reachability, min_size: float, seed: Seed
    ) -> HDBSCANModel:
        """Link at most `summary_size` micro-clusters. This is exact if the rows are no more."""
        embedded = engine.cache(metric.embed_all(blocks), "Preparing")
        micro = fit_micro_clusters(engine, embedded, self.summary_size, seed)
        resolution, least, unmet = _resolution(micro), min(reachability.min_samples, min_size), None
        if resolution > least and (self._asks_for_summary or not self._gives_sizes):
            engine.progress.tell(f"On this summary, min_samples and min_cluster_size act as at least {resolution:g}.")
        elif resolution > least:
            unmet = least
        reachability = replace(reachability, min_samples=max(reachability.min_samples, resolution))
        hierarchy = reachability.of_micro_clusters(engine, micro, metric)
        selection = self._select(hierarchy, max(min_size, resolution))
        return HDBSCANModel(metric, micro, hierarchy.tree, *selection, resolution, unmet_size=unmet)

    def _of_many_rows(
        self, engine: Engine, blocks: Blocks, metric: Metric, reachability: Reachability, min_size: float, seed: Seed
    ) -> HDBSCANModel:
        """Link the complete rows, by a KD-tree or their neighbour graph."""
        embedded = engine.cache(metric.embed_all(blocks), "Preparing")
        weights = np.concatenate(collect(engine, embedded, call, Block.complete_mass))
        linked = np.flatnonzero(weights).astype(np.int32)
        if len(linked) < 2 or weights.sum() < reachability.min_samples * (1 - WEIGHT_ROUNDING):
            raise InputError(f"Only {len(linked):,} rows have no missing value, which is too few for min_samples.")
        rows, weights = subset(engine, embedded, linked), weights[linked]
        hierarchy, recall = link_rows(engine, rows, weights, metric, reachability, seed)
        selection, leaves = self._select(hierarchy, min_size), np.full(blocks.profile.n_rows, -1, np.int32)
        leaves[linked] = np.arange(len(linked))
        sampled = stratified(selection[0] + 1, _MOST_KEPT_BYTES // rows.row_bytes, _FEWEST_KEPT, seed.child("kept"))
        return LinkedRowsModel(
            metric,
            _single_rows(np.empty((len(weights), 0)), weights),
            hierarchy.tree,
            *selection,
            0.0,
            sample=stack(collect(engine, rows, rows_among, sampled, "Sampling")),
            sampled=sampled.astype(np.int32),
            recall=recall,
            training_leaves=leaves,
        )

    def _link_all_pairs(
        self, engine: Engine, blocks: Blocks, search: BruteForceSearch | None, reachability: Reachability
    ) -> tuple[MicroClusters, Hierarchy]:
        """Link the rows themselves, where they have no means by which to be summarised."""
        if search is None:
            rows = gather_distances(engine, blocks)
            x, weights = np.empty((rows.n_rows, 0)), rows.mass()
            link = reachability.of_graph if blocks.sparse else reachability.of_rows
            hierarchy = link(rows.x if blocks.sparse else rows.x.__getitem__, weights)
        else:
            if (n_rows := blocks.profile.n_usable) > self.summary_size:
                what = "Sparse rows" if blocks.sparse else f"Under the metric {self.metric!r}, rows"
                raise InputError(
                    f"{what} cannot be summarised by their means, so all pairs of the {n_rows:,} must be measured. "
                    f"Raise summary_size={self.summary_size} to allow that, or use DBSCAN."
                )
            engine.reserve(3 * n_rows * blocks.widened_row_bytes, f"{n_rows:,} rows")
            rows = sample(engine, blocks, n_rows, Seed(0))
            if not (rows := part(rows, np.flatnonzero(search.can_fit(rows)))).n_rows:
                raise NoCompleteRowError
            x, weights = search.pack(rows), rows.mass()
            points, metric = search.index(x, np.arange(rows.n_rows))[0], search.metric
            hierarchy = reachability.of_rows(
                lambda some: metric.between(take(points, some, None), points, np.float64), weights
            )
        return _single_rows(x, weights), hierarchy

    def _select(self, hierarchy: Hierarchy, min_size: float) -> tuple[Array, Array, Array, Array]:
        """Return the model's `owners`, `exits`, `bounds` and `peaks`."""
        condensed = condense(*hierarchy, min_size * (1 - WEIGHT_ROUNDING))
        epsilon, most = self.cluster_selection_epsilon, self.max_cluster_size or np.inf
        owners = select_clusters(condensed, self.cluster_selection_method, epsilon, most, self.allow_single_cluster)
        chosen = np.unique(owners[owners >= 0])
        chosen = chosen[np.argsort(-np.round(condensed.weights[chosen] / condensed.weights[0], 12), kind="stable")]
        numbers = np.full(len(owners) + 1, -1, np.int32)
        numbers[chosen] = np.arange(len(chosen))
        # The root never merges with another, so it keeps only the rows that stay in it to its end.
        bounds = np.where(chosen > 0, condensed.births[chosen], epsilon or condensed.deaths[0])
        owners = np.where(np.isinf(condensed.exits), np.int32(-1), numbers[owners[condensed.branches]])
        return owners, condensed.exits, bounds, condensed.deaths[chosen]

    def _metric(self) -> Metric:
        return resolve("euclidean" if self.takes_graph() else self.metric, self.metric_params)


def _single_rows(x: Matrix, weights: Array) -> MicroClusters:
    """Return micro-clusters of one row each, to which nothing can be routed."""
    counts, spreads = np.ones(len(weights), np.int8), np.zeros(len(weights), np.float16)
    return MicroClusters(KMeansTree.flat(np.empty((0, 0))), x, weights, counts, spreads)


def _resolution(micro: MicroClusters) -> float:
    """Return the smallest weight over which a density can be estimated. Micro-clusters of equal rows are exact."""
    return _MICRO_CLUSTERS_PER_DENSITY * float(micro.weights[micro.spreads > 0].sum()) / len(micro)
