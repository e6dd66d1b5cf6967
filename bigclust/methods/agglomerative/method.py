"""Agglomerative clustering in two stages: summarise the rows as micro-clusters, and then link those by weight."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.hierarchy.model import TreeModel, check_cuts
from bigclust.centroids.micro_clusters import fit_micro_clusters
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_count
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.distances.metrics import Metric, resolve
from bigclust.methods.agglomerative.linkage import check_linkage, link, matrix_needed
from bigclust.methods.agglomerative.medoids import summarise_by_medoids
from bigclust.methods.agglomerative.selection import AgglomerativeFamily


@dataclass(eq=False, repr=False)
class AgglomerativeParameters:
    """The parameters of `bigclust.AgglomerativeClustering`, which describes them."""

    n_clusters: int | None = None
    _: KW_ONLY
    metric: Any = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    linkage: str = "ward"
    distance_threshold: float | None = None
    levels: Sequence[int] = ()
    heights: Sequence[float] = ()
    summary_size: int = 4096
    random_state: Any = None


class AgglomerativeMethod(AgglomerativeParameters, Method):
    name: ClassVar[str] = "hierarchical"

    def model_family(self) -> Any:
        return AgglomerativeFamily

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return self._metric().definition.takes_text

    def check(self) -> None:
        if isinstance(self.metric, str) and self.metric == "precomputed":
            raise InputError("A matrix of distances has no rows to summarise or predict. Give it to bigclust.linkage.")
        check_linkage(self.linkage, self._metric())
        check_cuts(self.n_clusters, self.distance_threshold, self.levels, self.heights)
        check_count("summary_size", self.summary_size)
        if self._max_clusters() > self.summary_size:
            raise InputError(
                f"A summary of {self.summary_size:,} cannot be cut into {self._max_clusters():,} clusters. "
                "Raise summary_size."
            )

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        needed = matrix_needed(min(self.summary_size, n_rows or self.summary_size), self.linkage, self._metric())
        return needed and (needed[0], f"{needed[1]} (lower summary_size)")

    def keeps_units(self) -> bool:
        metric = self._metric()
        has_lengths = self.distance_threshold is not None or len(self.heights) > 0
        has_matrix = any(hasattr(value, "shape") for value in metric.parameters.values())
        return has_lengths or has_matrix or metric.name == "jaccard"

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> TreeModel:
        check_enough_rows(blocks, self._max_clusters())
        metric = self._metric().fit(engine, blocks)
        # Minimax linkage uses medoids, so that its prototypes are real rows.
        build = self._over_means if metric.euclidean and self.linkage != "minimax" else self._over_medoids
        model = build(engine, blocks, metric, seed)
        height = self.distance_threshold
        count = (self.n_clusters or 2) if height is None else model.tree.count_at(height)
        return replace(model, count=count, levels=tuple(self.levels), heights=tuple(self.heights))

    def _over_means(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> TreeModel:
        blocks = engine.cache(metric.embed_all(blocks), "Preparing")
        check_enough_rows(blocks, self._max_clusters())
        micro = fit_micro_clusters(engine, blocks, self.summary_size, seed, self._max_clusters())
        engine.reserve(*self.reservation(blocks.n_rows) or (0, "the tree"))
        tree = self._link(engine, Block(micro.means, micro.weights), metric, micro.spreads)
        model = TreeModel(tree, metric, micro.kmeans_tree, 1)
        return replace(model, means=micro.means, spreads=micro.spreads) if metric.has_mean else model

    def _over_medoids(self, engine: Engine, blocks: Blocks, metric: Metric, seed: Seed) -> TreeModel:
        kmeans_tree, rows, weights, margins = summarise_by_medoids(engine, blocks, metric, self.summary_size, seed)
        engine.reserve(*self.reservation(blocks.n_rows) or (0, "the tree"))
        tree = self._link(engine, kmeans_tree.leaf_rows()._replace(weights=weights), metric, margins)
        return TreeModel(tree, metric, kmeans_tree, 1, medoids=rows)

    def _link(self, engine: Engine, leaves: Block, metric: Metric, spreads: Array) -> Dendrogram:
        return engine.checkpointed(
            "Building the dendrogram", partial(link, engine, leaves, self.linkage, metric, spreads)
        )

    def _metric(self) -> Metric:
        return resolve(self.metric, self.metric_params)

    def _max_clusters(self) -> int:
        return max([self.n_clusters or (2 if self.distance_threshold is None else 1), *self.levels])
