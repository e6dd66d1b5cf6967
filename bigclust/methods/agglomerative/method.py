"""Agglomerative clustering in two stages: summarise the rows as micro-clusters, and then link those by weight."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.hierarchy.model import TreeModel, check_cuts
from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.centroids.micro_clusters import fit_micro_clusters
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.core.rows import whole
from bigclust.distances.metrics import Metric, resolve
from bigclust.distances.precomputed import gather_distances, is_precomputed
from bigclust.methods.agglomerative.connectivity import BYTES_PER_EDGE, Nodes, edges_of, link_connected
from bigclust.methods.agglomerative.exact_cut import ExactCut
from bigclust.methods.agglomerative.extents import measure_extents
from bigclust.methods.agglomerative.grid_graph import GRID_GRAPHS, grid_graph
from bigclust.methods.agglomerative.linkage import OF_MEANS, check_linkage, link, link_matrix, matrix_needed
from bigclust.methods.agglomerative.medoids import summarise_by_medoids
from bigclust.methods.agglomerative.model import ExactlyCutModel, RowTreeModel
from bigclust.methods.agglomerative.selection import AgglomerativeFamily

_OF_FARTHEST_ROWS = "complete", "minimax"


class _Summary(NamedTuple):
    """The leaves that stand for the rows."""

    embedded: Blocks
    router: KMeansTree
    leaves: Block
    spreads: Array
    """As `link` takes them."""
    ward_resolution: float
    fields: dict[str, Any]
    """What the model keeps of them."""


@dataclass(eq=False, repr=False)
class AgglomerativeParameters:
    """The parameters of `bigclust.AgglomerativeClustering`, which describes them."""

    n_clusters: int | None = None
    _: KW_ONLY
    metric: Any = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    connectivity: Any = None
    linkage: str = "ward"
    distance_threshold: float | None = None
    levels: Sequence[int] = ()
    heights: Sequence[float] = ()
    summary_size: int = 4096
    random_state: Any = None


class AgglomerativeMethod(AgglomerativeParameters, Method):
    name: ClassVar[str] = "hierarchical"
    may_have_rule: ClassVar[bool] = True

    def model_family(self) -> Any:
        if self.has_a_leaf_for_each_row:
            raise InputError("k cannot be chosen with connectivity or precomputed distances. Fit once, and use cut.")
        return AgglomerativeFamily

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return self._metric().definition.takes_text

    def check(self) -> None:
        if is_precomputed(self.metric) and self.linkage in OF_MEANS:
            raise InputError(f"{self.linkage.title()} linkage needs rows. Precomputed distances need another linkage.")
        if self.connectivity is not None and self.linkage == "minimax":
            raise InputError("Minimax linkage needs all the distances, so it cannot be combined with connectivity.")
        if isinstance(self.connectivity, str):
            check_choice("connectivity", self.connectivity, GRID_GRAPHS)
            if is_precomputed(self.metric):
                raise InputError(f"connectivity={self.connectivity!r} needs a cube, and not precomputed distances.")
        check_linkage(self.linkage, self._metric())
        check_cuts(self.n_clusters, self.distance_threshold, self.levels, self.heights)
        check_count("summary_size", self.summary_size)
        if self._max_clusters() > self.summary_size and not self.has_a_leaf_for_each_row:
            raise InputError(
                f"A summary of {self.summary_size:,} cannot be cut into {self._max_clusters():,} clusters. "
                "Raise summary_size."
            )

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        if self.has_a_leaf_for_each_row:
            return None
        needed = matrix_needed(min(self.summary_size, n_rows or self.summary_size), self.linkage, self._metric())
        return needed and (needed[0], f"{needed[1]} (lower summary_size)")

    def keeps_units(self) -> bool:
        metric = self._metric()
        has_matrix = any(hasattr(value, "shape") for value in metric.parameters.values())
        return is_precomputed(self.metric) or bool(self._heights()) or has_matrix or metric.name == "jaccard"

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> TreeModel:
        check_enough_rows(blocks, self._max_clusters())
        metric = self._metric().fit(engine, blocks)
        if self.has_a_leaf_for_each_row:
            return self._link_rows(engine, blocks, metric, seed)
        summary = self._summarise(engine, blocks, metric, seed)
        resolution, radii = self._resolution(engine, summary, metric)
        engine.reserve(*self.reservation(blocks.n_rows) or (0, "the tree"))
        too_fine = [height for height in self._heights() if resolution and height <= resolution]
        cuts = {each: ExactCut(metric, self.linkage, each, self.summary_size).fit(engine, blocks) for each in too_fine}
        work = partial(link, engine, summary.leaves, self.linkage, metric, summary.spreads, radii)
        tree = engine.checkpointed("Building the dendrogram", work)
        make: Any = partial(ExactlyCutModel, exact_cuts=cuts) if cuts else TreeModel
        return make(tree, metric, summary.router, resolution=resolution or None, **summary.fields, **self._cuts(tree))

    def _link_rows(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> RowTreeModel:
        """Build the exact dendrogram, with the rows or their distances in the driver's memory."""
        fields: dict[str, Any] = {"is_precomputed": is_precomputed(self.metric)}
        edges, apart = None, None
        if isinstance(self.connectivity, str):
            count = None if self.distance_threshold is not None else self.n_clusters or 2
            cells, fields["left_out"], edges, fields["n_attached"] = grid_graph(
                engine, blocks, self.connectivity, count
            )
            blocks, apart = engine.cache(cells, "Preparing"), max(self._heights(), default=0)
        n_rows = blocks.profile.n_rows
        if is_precomputed(self.metric):
            nodes, router = Nodes(gather_distances(engine, blocks), None), KMeansTree.flat(np.empty((0, 0)))
        else:
            engine.reserve(6 * n_rows * blocks.widened_row_bytes, f"{n_rows:,} connected rows")
            summary = replace(self, summary_size=n_rows)._summarise(engine, blocks, metric, seed)
            if summary.leaves.n_rows < n_rows:
                raise InputError("With connectivity, every row needs all its values and a weight above zero.")
            nodes, router, fields = Nodes(summary.leaves, metric), summary.router, fields | summary.fields
        if self.connectivity is None:
            tree, count = link_matrix(nodes.rows.x, self.linkage, nodes.rows.mass()), 1
        else:
            if edges is None:
                graph = self.connectivity(whole(engine, blocks).x) if callable(self.connectivity) else self.connectivity
                edges = edges_of(graph, n_rows)
            engine.reserve(BYTES_PER_EDGE * edges.shape[1], f"a graph of {edges.shape[1]:,} edges")
            work = partial(link_connected, nodes, edges, self.linkage, apart)
            tree, count = engine.checkpointed("Building the dendrogram", work)
        return RowTreeModel(tree, metric, router, n_connected_components=count, **fields, **self._cuts(tree))

    def _cuts(self, tree: Dendrogram) -> dict[str, Any]:
        """Return the model's fields that say where the tree is cut."""
        height = self.distance_threshold
        count = (self.n_clusters or 2) if height is None else tree.count_at(height)
        return {"count": count, "threshold": height, "levels": tuple(self.levels), "heights": tuple(self.heights)}

    def _summarise(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> _Summary:
        # Minimax linkage uses medoids, so that its prototypes are real rows.
        summarise = self._by_means if metric.euclidean and self.linkage != "minimax" else self._by_medoids
        return summarise(engine, blocks, metric, seed)

    def _by_means(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> _Summary:
        blocks = engine.cache(metric.embed_all(blocks), "Preparing")
        check_enough_rows(blocks, self._max_clusters())
        micro = fit_micro_clusters(engine, blocks, self.summary_size, seed, self._max_clusters())
        fields = {"means": micro.means, "spreads": micro.spreads} if metric.has_mean else {}
        ward = micro.highest_ward_merge() * (metric.coordinates.radius if metric.coordinates else 1)
        return _Summary(blocks, micro.kmeans_tree, Block(micro.means, micro.weights), micro.spreads, ward, fields)

    def _by_medoids(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> _Summary:
        router, rows, weights, margins = summarise_by_medoids(engine, blocks, metric, self.summary_size, seed)
        embedded = replace(metric.embed_all(blocks), known_profile=blocks.profile)
        leaves = router.leaf_rows()._replace(weights=weights)
        return _Summary(embedded, router, leaves, margins, np.inf, {"medoids": rows})

    def _resolution(self, engine: Engine, summary: _Summary, metric: Metric) -> tuple[float, Array | None]:
        """Return the height above which cuts hold for rows, or 0 if all do, and the radii that `link` then needs."""
        if summary.embedded.profile.n_usable <= self.summary_size:
            return 0, None
        if self.linkage == "ward":
            return summary.ward_resolution, None
        extents = measure_extents(engine, summary.embedded, summary.router, summary.leaves, metric)
        resolution = extents.highest_merge(self.linkage, metric, summary.leaves.mass())
        if not resolution or self.linkage in ("average", "centroid"):
            return resolution, None
        # Bounds make worse clusters than estimates do, so they are used only if a height has been asked for.
        if self.linkage in _OF_FARTHEST_ROWS and max(self._heights(), default=0) > resolution:
            return resolution, extents.radii
        return np.inf, None

    def _heights(self) -> list[float]:
        main = [] if self.distance_threshold is None else [self.distance_threshold]
        return sorted({*map(float, [*main, *self.heights])}, reverse=True)

    def _metric(self) -> Metric:
        return resolve("euclidean" if is_precomputed(self.metric) else self.metric, self.metric_params)

    @property
    def has_a_leaf_for_each_row(self) -> bool:
        return self.connectivity is not None or is_precomputed(self.metric)

    def _max_clusters(self) -> int:
        return max([self.n_clusters or (2 if self.distance_threshold is None else 1), *self.levels])
