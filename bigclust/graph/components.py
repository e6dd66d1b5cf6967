"""Connected components, and the shortest edges that would join them."""

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.points import Points
from bigclust.simd import disjoint_sets


def connected_components(n_nodes: int, sources: Array, targets: Array) -> tuple[int, Array]:
    """Return the number of components of an undirected graph, and the component of each node.

    Components are numbered in the order of their lowest nodes. For a dense or sparse matrix, pass `*matrix.nonzero()`.
    """
    labels = np.arange(n_nodes)
    disjoint_sets.unite_pairs(labels, sources, targets)
    return disjoint_sets.number_sets(labels), labels


def connecting_edges(x: Matrix, components: Array) -> dict[tuple[int, int], float]:
    """Join the components of the points `x` by a minimum spanning tree, with Borůvka's algorithm.

    Returns the Euclidean length of each new edge, keyed by its two ends in both orders.
    """
    edges: dict[tuple[int, int], float] = {}
    while (count := components.max() + 1) > 1:
        nearest_component = np.empty(count, int)
        for component in range(count):
            inside, outside = np.flatnonzero(components == component), np.flatnonzero(components != component)
            nearest, squares = Points(x[outside]).nearest(Block(x[inside]))
            source, target = inside[squares.argmin()], outside[nearest[squares.argmin()]]
            edges[source, target] = edges[target, source] = np.sqrt(squares.min())
            nearest_component[component] = components[target]
        components = connected_components(count, np.arange(count), nearest_component)[1][components]
    return edges
