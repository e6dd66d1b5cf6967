"""Local search that improves a partition of a graph by moving one node at a time."""

import numpy as np

from bigclust.core.block import Array
from bigclust.graph.weighted import WeightedGraph
from bigclust.simd.jit import kernel

# Both limits were simply chosen. The second keeps rounding errors from moving a node back and forth.
_MOST_SWEEPS = 30
_LEAST_GAIN = 1e-14


def refine_cut(graph: WeightedGraph, labels: Array) -> Array:
    """Return the labels after moving nodes to neighbouring clusters for as long as that lowers the cut cost.

    No cluster is emptied.
    """
    clusters, labels = graph.contract(labels), labels.astype(np.int32)
    totals = np.stack([clusters.degrees(), clusters.node_weights, np.bincount(labels)])
    _move_nodes(*graph.arrays(), labels, totals)
    return labels


@kernel
def _move_nodes(
    starts: Array, neighbours: Array, edge_weights: Array, weights: Array, labels: Array, totals: Array
) -> None:
    """Update `labels` in place. The rows of `totals` hold each cluster's cut, weight and number of nodes."""
    cuts, sizes, counts, to_cluster = totals[0], totals[1], totals[2], np.zeros(totals.shape[1])
    for _ in range(_MOST_SWEEPS):
        moved = False
        for node in range(len(labels)):
            own, weight, degree = np.intp(labels[node]), weights[node], 0.0
            for edge in range(starts[node], starts[node + 1]):
                to_cluster[labels[neighbours[edge]]] += edge_weights[edge]
                degree += edge_weights[edge]
            best, least, own_cut, best_cut = own, -_LEAST_GAIN, cuts[own] - degree + 2 * to_cluster[own], 0.0
            leaving = own_cut / (sizes[own] - weight) - cuts[own] / sizes[own]
            can_leave = counts[own] > 1 and sizes[own] > weight
            for edge in range(starts[node], starts[node + 1]):
                other = np.intp(labels[neighbours[edge]])
                if can_leave and other != own and to_cluster[other] > 0:
                    cut = cuts[other] + degree - 2 * to_cluster[other]
                    change = leaving + cut / (sizes[other] + weight) - cuts[other] / sizes[other]
                    if change < least:
                        best, least, best_cut = other, change, cut
                to_cluster[other] = 0
            if best != own:
                cuts[own], sizes[own], counts[own] = own_cut, sizes[own] - weight, counts[own] - 1
                cuts[best], sizes[best], counts[best] = best_cut, sizes[best] + weight, counts[best] + 1
                labels[node], moved = best, True
        if not moved:
            break
