"""HDBSCAN on micro-clusters: exact where each is one row, and otherwise as sharp as they allow."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.micro_clusters import MicroClusters, fit_micro_clusters
from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError, check_choice, check_count, check_flag, check_number, listing
from bigclust.core.method import Method, Model
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import as_blocks
from bigclust.distances.metrics import METRICS, Metric, resolve
from bigclust.distances.neighbours import top_k
from bigclust.graph.spanning_tree import spanning_tree
from bigclust.methods.hdbscan.condensed import condense, select

_CELLS_PER_ESTIMATE = 4  # A density over fewer micro-clusters would show how they were cut, and not the data.
_CELLS_PER_TASK, _MOST_NEIGHBOURS = 1024, 2**20
_USUAL_SIZE = 5
_LARGEST_SUMMARY = 2**18


@stored("hdbscan")
@dataclass(frozen=True)
class HDBSCANModel(Model):
    metric: Metric
    micro: MicroClusters
    tree: Dendrogram
    """Single linkage of the micro-clusters, by mutual reachability."""
    owners: Array
    """The cluster of each micro-cluster, or -1."""
    exits: Array
    """The distance below which each micro-cluster is no longer in it."""
    bounds: Array
    """For each cluster, the distance beyond which it merges with another."""
    peaks: Array
    """For each cluster, the distance at its densest."""
    resolution: float
    """The least weight over which the summary can tell a density; 0 if it is exact."""

    @property
    def uses_cosine_distance(self) -> bool:
        return self.metric.name == "cosine"

    @property
    def is_scale_invariant(self) -> bool:
        return self.metric.name == "mahalanobis"

    @property
    def n_clusters(self) -> int:
        return len(self.bounds)

    def label(self, block: Block) -> dict[str, Array]:
        """A row joins its micro-cluster's cluster, at no higher a density than its distance from it allows."""
        block = self.metric.embed(block)
        cells = self.micro.kmeans_tree.route(block)
        squares = Points(self.micro.means).squares_to(block.x, cells.copy())
        heights = np.maximum(self.metric.from_squares(squares), self.exits[cells])
        clusters = self.owners[cells]
        clusters[(cells < 0) | (heights > np.append(self.bounds, 0)[clusters])] = -1
        peaks = np.append(self.peaks, 0)[clusters]
        chances = np.divide(peaks, heights, out=(clusters >= 0).astype(float), where=heights > peaks)
        return {"cluster": clusters, "probability": chances}

    def strengths(self, block: Block) -> Array:
        return self.label(block)["probability"]

    def facts(self) -> dict[str, Any]:
        return {"exact": not self.resolution, "summary_size": len(self.micro), "resolution": self.resolution}

    def cautions(self) -> list[str]:
        return [] if self.n_clusters else ["All rows are noise. Lower min_cluster_size, or set allow_single_cluster."]


@dataclass(eq=False, repr=False)
class HDBSCANMethod(Method):
    name: ClassVar[str] = "hdbscan"
    pipeline_defaults: ClassVar[Mapping[str, Any]] = {"min_cluster_size": "auto"}

    min_cluster_size: int | str = _USUAL_SIZE
    min_samples: int | None = None
    cluster_selection_epsilon: float = 0.0
    max_cluster_size: int | None = None
    metric: str = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    _: KW_ONLY
    cluster_selection_method: str = "eom"
    allow_single_cluster: bool = False
    summary_size: int = 2**14
    random_state: Any = 0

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
        if not resolve(self.metric, self.metric_params).euclidean:
            able = listing(name for name in METRICS if Metric(name).euclidean)
            raise InputError(f"HDBSCAN summarises rows by their means, so its metric must be one of {able}.")

    def keeps_units(self) -> bool:
        return bool(self.cluster_selection_epsilon or self.metric_params) or self.metric.startswith("haversine")

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> HDBSCANModel:
        weight = blocks.profile.weight
        if isinstance(self.min_cluster_size, str):  # In a large table, any five equal rows would be a cluster.
            min_size, min_samples = max(_USUAL_SIZE, round(weight**0.5)), self.min_samples or _USUAL_SIZE
            engine.progress.tell(f"Using min_cluster_size={min_size}, the root of the rows' total weight.")
        else:
            min_size, min_samples = self.min_cluster_size, self.min_samples or self.min_cluster_size
        if weight < min_samples:
            raise InputError(f"min_samples={min_samples} is more than all the rows weigh: n_samples={weight:g}.")
        metric = resolve(self.metric, self.metric_params).fit(engine, blocks)
        micro = fit_micro_clusters(engine, engine.cache(metric.embed_all(blocks), "Preparing"), self.summary_size, seed)
        resolution = _resolution(micro)
        if resolution > min(min_samples, min_size):
            engine.progress.tell(f"On this summary, min_samples and min_cluster_size act as at least {resolution:.0f}.")

        state = micro, Points(micro.means), max(min_samples, resolution)
        pieces = as_blocks(Block(micro.means), -(-len(micro) // _CELLS_PER_TASK))
        cores = stack(collect(engine, pieces, _core_squares, state))
        left, right, squares = spanning_tree(micro.means, micro.spreads, cores)
        tree = Dendrogram.from_edges(left, right, metric.from_squares(squares), micro.weights)
        condensed = condense(tree, metric.from_squares(cores), max(min_size, resolution))
        epsilon, most = self.cluster_selection_epsilon, self.max_cluster_size or np.inf
        owners = select(condensed, self.cluster_selection_method, epsilon, most, self.allow_single_cluster)

        chosen = np.unique(owners[owners >= 0])
        chosen = chosen[np.argsort(-condensed.weights[chosen], kind="stable")]
        numbers = np.full(len(owners) + 1, -1, np.int32)
        numbers[chosen] = np.arange(len(chosen))
        # The root never merges with another, so it keeps only the rows that stay in it to its end.
        bounds = np.where(chosen > 0, condensed.births[chosen], epsilon or condensed.deaths[0])
        clusters = numbers[owners[condensed.branches]]
        return HDBSCANModel(
            metric, micro, tree, clusters, condensed.exits, bounds, condensed.deaths[chosen], resolution
        )


def _resolution(micro: MicroClusters) -> float:
    """Micro-clusters of equal rows lose nothing."""
    return _CELLS_PER_ESTIMATE * float(micro.weights[micro.spreads > 0].sum()) / len(micro)


def _core_squares(state: tuple[MicroClusters, Points, float], piece: Block) -> Array:
    """The mean squared distance from each micro-cluster's rows to those of the one that completes `min_samples`."""
    micro, points, min_samples = state
    size, cores, pending = len(micro), np.empty(piece.n_rows), np.arange(piece.n_rows)
    k = int(min_samples / max(micro.weights.mean() / 2, micro.weights.min())) + 1
    while len(pending):
        k, unfinished = min(k, size), []
        for cut in even_ranges(len(pending), 1 + _MOST_NEIGHBOURS // k):
            rows = pending[cut.start : cut.stop]
            squares, nearest = top_k(piece.x[rows], points, k)
            wanting = (micro.weights[nearest].cumsum(axis=1) < min_samples * (1 - 1e-12)).sum(axis=1)
            last = np.arange(len(rows)), np.minimum(wanting, k - 1)
            cores[rows] = squares[last] + micro.spreads[piece.start + rows] + micro.spreads[nearest[last]]
            unfinished.append(rows[(wanting == k) & (k < size)])
        pending, k = np.concatenate(unfinished), 4 * k
    return cores
