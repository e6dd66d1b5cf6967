"""The settings of Leiden, and the fit: build or read the graph, and find its communities on the driver."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array, Block, Matrix, ratio, stack
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.core.summary import rows_among, stratified, subset
from bigclust.distances.metrics import resolve
from bigclust.distances.reductions import Nearest
from bigclust.graph.affinities import gather_affinities, graph_of_edges
from bigclust.graph.leiden import leiden, modularity, outer_degrees
from bigclust.graph.weighted import WeightedGraph, heaviest_first
from bigclust.methods.leiden.model import CommunityModel, GraphCommunities, RowCommunities, completed
from bigclust.neighbours.search import check_recall, has_few_pairs, nearest_rows

_BYTES_PER_NEIGHBOUR, _BYTES_PER_ROW = 48, 120  # What the graph and its first coarsening take, by their arrays' sizes.
# The sample that votes has at most so many rows and bytes, and yet some rows of every community. These were chosen.
_MAX_VOTERS, _MAX_VOTER_BYTES = 2**16, 2 * BLOCK_BYTES


@dataclass(eq=False, repr=False)
class LeidenParameters:
    """The parameters of `bigclust.Leiden`, which describes them."""

    resolution: float = 1.0
    _: KW_ONLY
    n_neighbors: int = 15
    metric: str = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    affinity: str = "nearest_neighbors"
    recall: float | None = 0.9
    random_state: Any = 0


class LeidenMethod(LeidenParameters, Method):
    name: ClassVar[str] = "leiden"
    takes_sparse: ClassVar[bool] = True

    def check(self) -> None:
        check_number("resolution", self.resolution, strictly=True)
        check_count("n_neighbors", self.n_neighbors)
        check_choice("affinity", self.affinity, ("nearest_neighbors", "precomputed"))
        check_recall(self.recall, resolve("euclidean"))  # Under a metric that has no index, the search is exact.
        if not resolve(self.metric, self.metric_params).definition.takes_numbers:
            raise InputError(f"Leiden cannot use the metric {self.metric!r}. Give it an edge list from `distances`.")
        if self.takes_graph() and (self.metric != "euclidean" or self.metric_params):
            raise InputError("A precomputed graph has no use for a metric. Give one or the other.")

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        if self.takes_graph() or not n_rows:
            return None
        return n_rows * (_BYTES_PER_NEIGHBOUR * self.n_neighbors + _BYTES_PER_ROW), f"the graph of {n_rows:,} rows"

    def keeps_units(self) -> bool:
        return self.takes_graph() or bool(self.metric_params)

    def takes_graph(self) -> bool:
        return self.affinity == "precomputed"

    def graph_of(self, engine: Engine, edges: Blocks) -> Matrix:
        return graph_of_edges(engine, edges)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> CommunityModel:
        if not blocks.profile.n_usable:
            raise InputError("No row has both a value and a weight above zero.")
        return self._of_graph(engine, blocks, seed) if self.takes_graph() else self._of_rows(engine, blocks, seed)

    def _of_graph(self, engine: Engine, blocks: Blocks, seed: Seed) -> GraphCommunities:
        affinity, weights = gather_affinities(engine, blocks, 0)
        used, relative = np.flatnonzero(weights), weights[weights > 0] / weights.max()
        graph = WeightedGraph.of(affinity[used][:, used] * relative * relative[:, None])
        found = self._communities(engine, graph, weights, seed)
        return GraphCommunities(**found, voters=found["training_labels"]["cluster"])

    def _of_rows(self, engine: Engine, blocks: Blocks, seed: Seed) -> RowCommunities:
        profile, metric = blocks.profile, resolve(self.metric, self.metric_params).fit(engine, blocks)
        if reservation := self.reservation(profile.n_rows):
            engine.reserve(*reservation)
        weights = np.concatenate(collect(engine, blocks, call, Block.usable_mass))
        rows = subset(engine, blocks, np.flatnonzero(weights))
        rows = rows.map(partial(completed, mean=profile.mean)) if profile.has_missing else rows
        rows = engine.cache(metric.embed_all(rows), "Preparing")
        k = max(min(self.n_neighbors, profile.n_usable - 1), 1)
        is_cheap = has_few_pairs(profile.n_usable, rows.width)  # The exact graph gives slightly better communities.
        nearest, recall = nearest_rows(engine, rows, rows, metric, k, None if is_cheap else self.recall)
        neighbours = np.concatenate(collect(engine, nearest, call, _positions, "Building the graph"))
        graph = WeightedGraph.of_neighbours(neighbours, weights[weights > 0])
        del nearest, neighbours
        found = self._communities(engine, graph, weights, seed)
        labels = found["training_labels"]["cluster"][weights > 0]
        voters = stratified(labels, min(_MAX_VOTERS, _MAX_VOTER_BYTES // rows.row_bytes), k, seed.child("voters"))
        sample = stack(collect(engine, rows, rows_among, voters, "Sampling"))
        return RowCommunities(
            **found,
            voters=labels[voters],
            metric=metric,
            n_neighbors=k,
            sample=sample,
            mean=profile.mean,
            recall=recall,
        )

    def _communities(self, engine: Engine, graph: WeightedGraph, weights: Array, seed: Seed) -> dict[str, Any]:
        """Return the fields that every model has. The graph's nodes are the rows whose `weights` are positive."""
        labels = engine.checkpointed("Finding communities", partial(leiden, graph, self.resolution, seed))
        is_node, count = weights > 0, labels.max() + 1
        labels = np.argsort(heaviest_first(labels, weights[is_node], count)).astype(np.int32)[labels]
        clusters, shares = np.full(len(weights), -1, np.int32), np.zeros(len(weights), np.float32)
        clusters[is_node], shares[is_node] = labels, 1 - ratio(outer_degrees(graph, labels), graph.node_weights)
        return {
            "weights": np.bincount(labels, weights[is_node]),
            "modularity": modularity(graph, labels, self.resolution),
            "training_labels": {"cluster": clusters, "probability": shares},
        }


def _positions(found: Block) -> Array:
    return Nearest.split(found.x).indices.astype(np.int32)
