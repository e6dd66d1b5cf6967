"""The settings of Leiden, and the fit: build or read the graph, and find its communities."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array, Block, ratio, stack
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.core.rows import rows_among, subset
from bigclust.core.summary import stratified
from bigclust.distances.metrics import resolve
from bigclust.distances.reductions import Nearest
from bigclust.graph.adjacency import Entries, ShuffledEntries, entries_of, summed
from bigclust.graph.affinities import links, read_affinities
from bigclust.graph.edge_lists import graph_of_edges
from bigclust.graph.leiden import Communities
from bigclust.graph.multilevel import communities_of_blocks, memory_needed
from bigclust.graph.weighted import heaviest_first, renumbered
from bigclust.methods.leiden.model import CommunityModel, GraphCommunities, RowCommunities, completed
from bigclust.neighbours.copies import first_copies
from bigclust.neighbours.cost import has_few_pairs
from bigclust.neighbours.search import check_recall, nearest_rows

# The sample that votes has at most so many rows and bytes, and yet some rows of every community. All heuristics.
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
    weights_edges: ClassVar[bool] = True

    def check(self) -> None:
        check_number("resolution", self.resolution, strictly=True)
        check_count("n_neighbors", self.n_neighbors)
        check_choice("affinity", self.affinity, ("nearest_neighbors", "precomputed"))
        check_recall(self.recall)  # Under a metric that has no index, the search is exact.
        if not resolve(self.metric, self.metric_params).definition.takes_numbers:
            raise InputError(f"Leiden cannot use the metric {self.metric!r}. Give it an edge list from `distances`.")
        if self.takes_graph() and (self.metric != "euclidean" or self.metric_params):
            raise InputError("A precomputed graph has no use for a metric. Give one or the other.")

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        if self.takes_graph() or not n_rows:
            return None
        return memory_needed(n_rows, 2 * n_rows * self.n_neighbors)

    def keeps_units(self) -> bool:
        return self.takes_graph() or bool(self.metric_params)

    def takes_graph(self) -> bool:
        return self.affinity == "precomputed"

    def graph_of(self, engine: Engine, edges: Blocks) -> Blocks:
        return graph_of_edges(engine, edges)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> CommunityModel:
        if not blocks.profile.n_usable:
            raise InputError("No row has both a value and a weight above zero.")
        return self._of_graph(engine, blocks, seed) if self.takes_graph() else self._of_rows(engine, blocks, seed)

    def _of_graph(self, engine: Engine, blocks: Blocks, seed: Seed) -> GraphCommunities:
        blocks, n_entries, largest, weights = read_affinities(engine, blocks)
        graph = blocks.map(partial(_weighted_links, largest, _relative(weights)))
        found = self._communities(engine, graph, n_entries, seed)
        if not found.degrees.any():
            raise InputError("The graph has no edge of positive weight between two different nodes.")
        fields = self._fields(found, np.where(found.degrees > 0, np.arange(len(weights)), -1), weights)
        return GraphCommunities(**fields, voters=fields["training_labels"]["cluster"])

    def _of_rows(self, engine: Engine, blocks: Blocks, seed: Seed) -> RowCommunities:
        """Make a node of each distinct row. Otherwise the copies of a row would be each other's only neighbours."""
        profile, metric = blocks.profile, resolve(self.metric, self.metric_params).fit(engine, blocks)
        if reservation := self.reservation(profile.n_rows):
            engine.reserve(*reservation)
        weights = np.concatenate(collect(engine, blocks, call, Block.usable_mass))
        rows = subset(engine, blocks, usable := np.flatnonzero(weights))
        rows = rows.map(partial(completed, mean=profile.mean)) if profile.has_missing else rows
        rows = engine.cache(metric.embed_all(rows), "Preparing")
        firsts, nodes = first_copies(engine, rows, np.arange(len(usable))), np.full(len(weights), -1, np.int32)
        rows, nodes[usable] = subset(engine, rows, np.flatnonzero(np.bincount(firsts))), renumbered(firsts)
        copies = np.bincount(nodes[usable]).astype(np.int32)
        mean_weights = _relative(np.bincount(nodes[usable], weights[usable] / weights.max()) / copies)
        del firsts, usable

        k = max(min(self.n_neighbors, len(copies) - 1), 1)
        is_cheap = has_few_pairs(len(copies), rows.width)  # The exact graph gives slightly better communities.
        nearest, recall = nearest_rows(engine, rows, rows, metric, k, None if is_cheap else self.recall)
        lists = engine.cache(nearest.map(_positions, width=k))
        shuffled = ShuffledEntries.of(engine, lists, partial(_listed_links, copies, mean_weights), len(copies))
        graph, n_entries = shuffled.matrix(engine, summed), shuffled.n_entries
        diagonal = 2.0 * np.concatenate(collect(engine, lists, _links_among_copies, (copies, self.n_neighbors)))
        diagonal *= 1 if mean_weights is None else np.square(mean_weights)
        del nearest, lists, shuffled
        fields = self._fields(self._communities(engine, graph, n_entries, seed, diagonal), nodes, weights)

        labels = np.empty(len(copies), np.int32)
        labels[nodes[nodes >= 0]] = fields["training_labels"]["cluster"][nodes >= 0]
        voters = stratified(labels, min(_MAX_VOTERS, _MAX_VOTER_BYTES // rows.row_bytes), k, seed.child("voters"))
        sample = stack(collect(engine, rows, rows_among, voters, "Sampling"))
        return RowCommunities(
            **fields,
            voters=labels[voters],
            metric=metric,
            n_neighbors=k,
            sample=sample,
            mean=profile.mean,
            recall=recall,
        )

    def _communities(
        self, engine: Engine, graph: Blocks, n_entries: int, seed: Seed, diagonal: Array | float = 0
    ) -> Communities:
        work = partial(communities_of_blocks, engine, graph, n_entries, self.resolution, seed, diagonal)
        return engine.checkpointed("Finding communities", work)

    def _fields(self, found: Communities, nodes: Array, weights: Array) -> dict[str, Any]:
        """Return the fields that every model has. `nodes` has each row's node, or -1."""
        is_linked = nodes >= 0
        nodes, weights = nodes[is_linked], weights[is_linked]
        labels = renumbered(found.labels[nodes])
        labels = np.argsort(heaviest_first(labels, weights, labels.max() + 1)).astype(np.int32)[labels]
        clusters, shares = np.full(len(is_linked), -1, np.int32), np.zeros(len(is_linked), np.float32)
        clusters[is_linked], shares[is_linked] = labels, (1 - ratio(found.outer_degrees, found.degrees))[nodes]
        return {
            "weights": np.bincount(labels, weights),
            "modularity": found.modularity(self.resolution),
            "training_labels": {"cluster": clusters, "probability": shares},
        }


def _relative(weights: Array) -> Array | None:
    """Scale the weights to at most 1, or return None if they are all equal."""
    return None if weights.min() == weights.max() else weights / weights.max()


def _weighted(row_weights: Array | None, entries: Entries) -> Array:
    """Return each link times the weights of both its rows."""
    rows, columns, values = entries
    return (values if row_weights is None else values * (row_weights[rows] * row_weights[columns])).astype(np.float32)


def _weighted_links(largest: float, row_weights: Array | None, block: Block) -> Block:
    x = links(block)
    weights = _weighted(row_weights, entries_of(x, block.start)._replace(values=x.data / largest))
    x = type(x)((weights, x.indices, x.indptr), x.shape)
    if not x.data.all():
        (x := x.copy()).eliminate_zeros()
    return block.with_x(x, has_missing=False)


def _positions(found: Block) -> Block:
    return found.with_x(Nearest.split(found.x).indices.astype(np.float64))


def _listed(copies: Array, lists: Block) -> Entries:
    """Count the links from each node to those that it lists. Their copies pair off, so the fewer set the number."""
    rows = np.arange(lists.start, lists.start + lists.n_rows, dtype=np.int32).repeat(lists.x.shape[1])
    columns = lists.x.ravel().astype(np.int32)
    return Entries(rows, columns, np.minimum(copies[rows], copies[columns])).at(np.flatnonzero(columns >= 0))


def _links_among_copies(state: tuple[Array, int], lists: Block) -> Array:
    """Count the links that each node's rows have left over for each other, if each makes `n_neighbors`."""
    (copies, n_neighbors), listed = state, _listed(state[0], lists)
    own = copies[lists.start : lists.start + lists.n_rows].astype(np.int64)
    return (own > 1) * (own * n_neighbors - np.bincount(listed.rows - lists.start, listed.values, lists.n_rows))


def _listed_links(copies: Array, node_weights: Array | None, lists: Block) -> Entries:
    """Link each node both ways to those that it lists, so that two nodes that list each other are linked twice."""
    listed = _listed(copies, lists)
    return listed._replace(values=_weighted(node_weights, listed)).both_ways()
