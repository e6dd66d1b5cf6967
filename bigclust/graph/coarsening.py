"""Coarsening: ways to choose the groups of nodes that `WeightedGraph.contract` then merges."""

import numpy as np

from bigclust.core.block import Array
from bigclust.graph.weighted import WeightedGraph, renumbered
from bigclust.simd.jit import kernel


def heavy_edge_groups(graph: WeightedGraph, fewest: int, generator: np.random.Generator) -> Array:
    """Group the nodes by heavy-edge matching, and return the group of each.

    A node whose strong neighbours are all matched joins one of their groups. The number of groups is therefore at most
    about half the number of nodes, but never below `fewest`.
    """
    leaders = np.full(len(graph), -1)
    _match(*graph.arrays(), generator.permutation(len(graph)), len(graph) - fewest, leaders)
    return renumbered(np.where(leaders < 0, np.arange(len(graph)), leaders))


def greedy_groups(graph: WeightedGraph, count: int) -> Array:
    """Keep merging the two groups whose union lowers the cut cost most, until `count` are left.

    Returns the group of each node. The time is cubic in the number of nodes, so the graph should be small.
    """
    edge_weights, weights, groups = graph.adjacency.toarray(), graph.node_weights.copy(), np.arange(len(graph))
    while len(weights) > count:
        cut = edge_weights.sum(axis=1)
        changes = (np.add.outer(cut, cut) - 2 * edge_weights) / np.add.outer(weights, weights)
        changes -= np.add.outer(cut / weights, cut / weights)
        np.fill_diagonal(changes, np.inf)
        kept, removed = sorted(divmod(int(changes.argmin()), len(weights)))
        weights[kept] += weights[removed]
        edge_weights[kept] = edge_weights[:, kept] = edge_weights[kept] + edge_weights[removed]
        edge_weights[kept, kept] = 0
        edge_weights, weights = np.delete(np.delete(edge_weights, removed, 0), removed, 1), np.delete(weights, removed)
        groups = np.where(groups == removed, kept, groups - (groups > removed))
    return groups


@kernel
def _match(
    starts: Array, neighbours: Array, edge_weights: Array, weights: Array, order: Array, most: int, leaders: Array
) -> None:
    """Give up to `most` nodes the leader of a neighbour, visiting them in `order`.

    A node takes an unmatched neighbour if that edge is at least half as strong as its strongest, and otherwise the
    strongest. `leaders` starts as -1, which a node that stays alone keeps.
    """
    for node in order:
        if leaders[node] >= 0 or most == 0:
            continue
        best, free, best_strength, free_strength = -1, -1, 0.0, 0.0
        for edge in range(starts[node], starts[node + 1]):
            other = neighbours[edge]
            strength = edge_weights[edge] / weights[node] + edge_weights[edge] / weights[other]
            if strength > best_strength:
                best, best_strength = other, strength
            if strength > free_strength and leaders[other] < 0:
                free, free_strength = other, strength
        if best >= 0:
            partner = free if free >= 0 and 2 * free_strength >= best_strength else best
            if leaders[partner] < 0:
                leaders[partner] = partner
            leaders[node] = leaders[partner]
            most -= 1
