"""Communities of high modularity, by the Leiden algorithm (Traag, Waltman and van Eck 2019).

At each level, nodes move to the neighbouring community that raises the modularity most. Each community is then refined
into connected parts, and those parts become the nodes of the next level. The graph's node weights must be its
degrees, self-loops included, as `WeightedGraph.of` makes them by default.
"""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Matrix
from bigclust.core.random import Seed
from bigclust.graph.weighted import WeightedGraph, csr_arrays, heaviest_first, renumbered
from bigclust.simd import disjoint_sets
from bigclust.simd.jit import frozen, inline, kernel

# These were chosen to keep the modularity within 0.5% of igraph's on the graphs of benchmarks/communities.py.
_MAX_ITERATIONS = 10
_TOL = 1e-3  # An iteration that adds less modularity than this is the last.
_MAX_STARTS, _EDGES_FOR_STARTS = 10, 10**5  # A small graph is cheap to solve again, and its result varies most.
_ROUNDING = 1e-12  # A move must gain this share of the node's degree, or rounding could move it back and forth.


class Communities(NamedTuple):
    """Each node's community, its degree, and the weight of its edges to other communities."""

    labels: Array
    degrees: Array
    outer_degrees: Array

    def modularity(self, resolution: float = 1.0) -> float:
        """Return the share of the edges' weight that lies within communities, less `resolution` times its expectation.

        This is the modularity of Newman and Girvan (2004), with the resolution of Reichardt and Bornholdt (2006).
        """
        if not (total := self.degrees.sum()):
            return 0.0
        shares = np.bincount(self.labels, self.degrees) / total
        return float(1 - self.outer_degrees.sum() / total - resolution * np.square(shares).sum())


def leiden(graph: WeightedGraph, resolution: float, seed: Seed) -> Array:
    """Return each node's community. Communities are connected, and are numbered from the heaviest down."""
    if not graph.adjacency.nnz:
        return np.arange(len(graph), dtype=np.int32)
    n_starts = min(max(_EDGES_FOR_STARTS // graph.adjacency.nnz, 1), _MAX_STARTS)
    starts = (_converge(graph, resolution, seed.child("start", start).generator()) for start in range(n_starts))
    labels = max(starts, key=lambda found: found[0])[1]
    parents = np.arange(len(graph))
    _unite_within(*graph.arrays()[:2], labels, parents)
    count = disjoint_sets.number_sets(parents)
    return np.argsort(heaviest_first(parents, graph.node_weights, count)).astype(np.int32)[parents]


def modularity(graph: WeightedGraph, labels: Array, resolution: float = 1.0) -> float:
    return Communities(labels, graph.node_weights, outer_degrees(graph.adjacency, labels)).modularity(resolution)


def outer_degrees(rows: Matrix, labels: Array, first: int = 0) -> Array:
    """Return the weight of the edges to other communities, for the adjacency rows of the nodes from `first` on."""
    return _outer_degrees(*map(frozen, (*csr_arrays(rows), labels.astype(np.int32, copy=False))), first)


def _converge(graph: WeightedGraph, resolution: float, generator: np.random.Generator) -> tuple[float, Array]:
    """Iterate from single nodes until the modularity stops rising, and return it with the labels."""
    score, labels = -np.inf, np.arange(len(graph), dtype=np.int32)
    for _ in range(_MAX_ITERATIONS):
        labels = _iterate(graph, labels, resolution / graph.node_weights.sum(), generator)
        earlier, score = score, modularity(graph, labels, resolution)
        if score - earlier < _TOL:
            break
    return score, labels


def _iterate(graph: WeightedGraph, labels: Array, penalty: float, generator: np.random.Generator) -> Array:
    """Improve `labels` through all the levels. `penalty` is the resolution over the sum of the degrees."""
    nodes, labels = np.arange(len(graph), dtype=np.int32), labels.copy()
    while True:
        order = generator.permutation(len(graph)).astype(np.int32)
        _move_nodes(*graph.arrays(), penalty, order.copy(), labels)
        labels = renumbered(labels).astype(np.int32)
        parts = renumbered(_refine(*graph.arrays(), penalty, order, labels)).astype(np.int32)
        if (n_parts := parts.max() + 1) == len(graph):
            return labels[nodes]
        coarse_labels = np.empty(n_parts, np.int32)
        coarse_labels[parts] = labels
        graph, labels, nodes = graph.contract(parts), coarse_labels, parts[nodes]


@inline
def _best_group(
    own: int, stay_gain: float, rate: float, groups: Array, links: Array, volumes: Array
) -> tuple[np.intp, float]:
    """Return the one of `groups` that a node gains most by joining, and that gain. Their `links` are reset to 0."""
    best, most = np.intp(own), stay_gain
    for group in groups:
        gain = links[group] - rate * volumes[group]
        if gain > most:
            best, most = np.intp(group), gain
        links[group] = 0
    return best, most


@kernel
def _move_nodes(
    starts: Array, neighbours: Array, edge_weights: Array, degrees: Array, penalty: float, queue: Array, labels: Array
) -> None:
    """Move each node of the circular `queue` to its best community. Neighbours that it leaves behind queue again."""
    n_nodes = len(labels)
    volumes, sizes, links = np.zeros(n_nodes), np.zeros(n_nodes, np.int32), np.zeros(n_nodes)
    for node in range(n_nodes):
        volumes[labels[node]] += degrees[node]
        sizes[labels[node]] += 1
    unused, touched, is_queued = (
        np.empty(n_nodes, np.int32),
        np.empty(n_nodes + 1, np.int32),
        np.ones(n_nodes, np.bool_),
    )
    n_unused = np.count_nonzero(sizes == 0)
    unused[:n_unused] = np.flatnonzero(sizes == 0)
    head, tail = 0, n_nodes
    while head < tail:
        node, n_touched = queue[head % n_nodes], 0
        head, is_queued[node], own = head + 1, False, np.intp(labels[node])
        for edge in range(starts[node], starts[node + 1]):
            touched[n_touched] = label = labels[neighbours[edge]]
            n_touched += (links[label] == 0) & (edge_weights[edge] > 0)
            links[label] += edge_weights[edge]
        volumes[own] -= degrees[node]
        rate, margin = penalty * degrees[node], _ROUNDING * degrees[node]
        best, gain = _best_group(
            own, links[own] - rate * volumes[own] + margin, rate, touched[:n_touched], links, volumes
        )
        if gain < 0 and sizes[own] > 1:  # The node is better off alone.
            n_unused -= 1
            best = np.intp(unused[n_unused])
        volumes[best] += degrees[node]
        if best == own:
            continue
        labels[node], sizes[own], sizes[best] = best, sizes[own] - 1, sizes[best] + 1
        if sizes[own] == 0:
            unused[n_unused], volumes[own], n_unused = own, 0, n_unused + 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if not is_queued[other] and labels[other] != best:
                queue[tail % n_nodes], is_queued[other], tail = other, True, tail + 1


@kernel
def _refine(
    starts: Array, neighbours: Array, edge_weights: Array, degrees: Array, penalty: float, order: Array, labels: Array
) -> Array:
    """Split each community into connected parts: in `order`, each node that is still alone joins its best part."""
    n_nodes = len(labels)
    parts, volumes, is_alone = np.arange(n_nodes).astype(np.int32), degrees.copy(), np.ones(n_nodes, np.bool_)
    links, touched = np.zeros(n_nodes), np.empty(n_nodes + 1, np.int32)
    for node in order:
        if not is_alone[node]:
            continue
        n_touched = 0
        for edge in range(starts[node], starts[node + 1]):
            if labels[neighbours[edge]] == labels[node]:
                touched[n_touched] = part = parts[neighbours[edge]]
                n_touched += (links[part] == 0) & (edge_weights[edge] > 0)
                links[part] += edge_weights[edge]
        best, _ = _best_group(np.intp(node), 0.0, penalty * degrees[node], touched[:n_touched], links, volumes)
        if best != node:
            parts[node], is_alone[node], is_alone[best] = best, False, False
            volumes[best] += degrees[node]
    return parts


@kernel
def _outer_degrees(starts: Array, neighbours: Array, edge_weights: Array, labels: Array, first: int) -> Array:
    totals = np.zeros(len(starts) - 1)
    for node in range(len(totals)):
        for edge in range(starts[node], starts[node + 1]):
            totals[node] += edge_weights[edge] * (labels[neighbours[edge]] != labels[first + node])
    return totals


@kernel
def _unite_within(starts: Array, neighbours: Array, labels: Array, parents: Array) -> None:
    """Unite the two ends of every edge that lies within a community."""
    for node in range(len(labels)):
        for other in neighbours[starts[node] : starts[node + 1]]:
            if other < node and labels[other] == labels[node]:
                disjoint_sets.unite(parents, node, np.intp(other))
