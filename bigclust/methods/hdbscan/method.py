"""HDBSCAN on micro-clusters. It is exact if each is one row, and otherwise as fine as the micro-clusters allow."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.micro_clusters import MicroClusters, fit_micro_clusters
from bigclust.core.block import WEIGHT_ROUNDING, Array, Block, stack
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.effective_rows import effective_rows
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError, check_choice, check_count, check_flag, check_number, listing
from bigclust.core.method import Method
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import as_blocks
from bigclust.distances.metrics import METRICS, Metric, resolve
from bigclust.distances.neighbours import top_k
from bigclust.graph.spanning_tree import spanning_tree
from bigclust.methods.hdbscan.condensed import condense, select_clusters
from bigclust.methods.hdbscan.model import HDBSCANModel

_USUAL_SIZE = 5  # The default of scikit-learn.
# The rest were simply chosen.
_MICRO_CLUSTERS_PER_DENSITY = 4  # A density over fewer would reflect how they were split, and not the data.
_MICRO_CLUSTERS_PER_TASK, _MOST_NEIGHBOURS = 1024, 2**20
_LARGEST_SUMMARY = 2**18


@dataclass(eq=False, repr=False)
class HDBSCANParameters:
    """The parameters of `bigclust.HDBSCAN`, which describes them."""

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


class HDBSCANMethod(HDBSCANParameters, Method):
    name: ClassVar[str] = "hdbscan"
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
        if not resolve(self.metric, self.metric_params).euclidean:
            able = listing(name for name in METRICS if Metric(name).euclidean)
            raise InputError(f"HDBSCAN summarises rows by their means, so its metric must be one of {able}.")

    def keeps_units(self) -> bool:
        return bool(self.cluster_selection_epsilon or self.metric_params)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> HDBSCANModel:
        weight = blocks.profile.weight
        if isinstance(self.min_cluster_size, str):  # In a large table, any five equal rows would be a cluster.
            n_rows, row_weight = effective_rows(engine, blocks)
            count = max(_USUAL_SIZE, round(n_rows**0.5))
            min_size, min_samples = count * row_weight, self.min_samples or _USUAL_SIZE * row_weight
            engine.progress.tell(f"Using min_cluster_size={min_size:g}, from the square root of the number of rows.")
        else:
            min_size, min_samples = self.min_cluster_size, self.min_samples or self.min_cluster_size
        if weight < min_samples * (1 - WEIGHT_ROUNDING):
            raise InputError(f"min_samples={min_samples:g} exceeds the total weight of the rows: n_samples={weight:g}.")
        metric = resolve(self.metric, self.metric_params).fit(engine, blocks)
        micro = fit_micro_clusters(engine, engine.cache(metric.embed_all(blocks), "Preparing"), self.summary_size, seed)
        resolution = _resolution(micro)
        if resolution > min(min_samples, min_size):
            engine.progress.tell(f"On this summary, min_samples and min_cluster_size act as at least {resolution:g}.")

        state = micro, Points(micro.means), max(min_samples, resolution)
        pieces = as_blocks(Block(micro.means), -(-len(micro) // _MICRO_CLUSTERS_PER_TASK))
        cores = stack(collect(engine, pieces, _squared_core_distances, state))
        left, right, squares = spanning_tree(micro.means, micro.spreads, cores)
        tree = Dendrogram.from_edges(left, right, metric.from_squares(squares), micro.weights)
        condensed = condense(tree, metric.from_squares(cores), max(min_size, resolution) * (1 - WEIGHT_ROUNDING))
        epsilon, most = self.cluster_selection_epsilon, self.max_cluster_size or np.inf
        owners = select_clusters(condensed, self.cluster_selection_method, epsilon, most, self.allow_single_cluster)

        chosen = np.unique(owners[owners >= 0])
        chosen = chosen[np.argsort(-np.round(condensed.weights[chosen] / weight, 12), kind="stable")]
        numbers = np.full(len(owners) + 1, -1, np.int32)
        numbers[chosen] = np.arange(len(chosen))
        # The root never merges with another, so it keeps only the rows that stay in it to its end.
        bounds = np.where(chosen > 0, condensed.births[chosen], epsilon or condensed.deaths[0])
        clusters = numbers[owners[condensed.branches]]
        return HDBSCANModel(
            metric, micro, tree, clusters, condensed.exits, bounds, condensed.deaths[chosen], resolution
        )


def _resolution(micro: MicroClusters) -> float:
    """Return the smallest weight over which a density can be estimated. Micro-clusters of equal rows are exact."""
    return _MICRO_CLUSTERS_PER_DENSITY * float(micro.weights[micro.spreads > 0].sum()) / len(micro)


def _squared_core_distances(state: tuple[MicroClusters, Points, float], piece: Block) -> Array:
    """Return the squared core distances of some micro-clusters.

    Each is the mean squared distance between its rows and those of the neighbour that brings the weight to
    `min_samples`.
    """
    micro, points, min_samples = state
    size, cores, pending = len(micro), np.empty(piece.n_rows), np.arange(piece.n_rows)
    k = int(min_samples / max(micro.weights.mean() / 2, micro.weights.min())) + 1
    while len(pending):
        k, unfinished = min(k, size), []
        for cut in even_ranges(len(pending), 1 + _MOST_NEIGHBOURS // k):
            rows = pending[cut.start : cut.stop]
            squares, nearest = top_k(piece.x[rows], points, k)
            n_too_light = (micro.weights[nearest].cumsum(axis=1) < min_samples * (1 - WEIGHT_ROUNDING)).sum(axis=1)
            last = np.arange(len(rows)), np.minimum(n_too_light, k - 1)
            cores[rows] = squares[last] + micro.spreads[piece.start + rows] + micro.spreads[nearest[last]]
            unfinished.append(rows[(n_too_light == k) & (k < size)])
        pending, k = np.concatenate(unfinished), 4 * k
    return cores
