"""Connected components, spanning forests, and the shortest edges that would join components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.points import Points
from bigclust.simd import disjoint_sets
from bigclust.simd.jit import kernel


class Edges(NamedTuple):
    sources: Array
    targets: Array
    lengths: Array

    @staticmethod
    def none() -> "Edges":
        return Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))

    @staticmethod
    def joined(pieces: Sequence["Edges"]) -> "Edges":
        return Edges(*map(np.concatenate, zip(*pieces, strict=True)))

    def at(self, places: Array | slice) -> "Edges":
        return Edges(*(column[places] for column in self))


def connected_components(n_nodes: int, sources: Array, targets: Array) -> tuple[int, Array]:
    """Return the number of components of an undirected graph, and the component of each node.

    Components are numbered in the order of their lowest nodes. For a dense or sparse matrix, pass `*matrix.nonzero()`.
    """
    labels = np.arange(n_nodes)
    disjoint_sets.unite_pairs(labels, sources, targets)
    return disjoint_sets.number_sets(labels), labels


@kernel
def spanning_forest(n_nodes: int, sources: Array, targets: Array) -> Array:
    """Mark each edge that makes no cycle with those before it. Of edges sorted by length, this is a minimum forest."""
    parents, is_kept = np.arange(n_nodes), np.empty(len(sources), np.bool_)
    for edge in range(len(sources)):
        left, right = (
            disjoint_sets.find(parents, np.intp(sources[edge])),
            disjoint_sets.find(parents, np.intp(targets[edge])),
        )
        parents[max(left, right)], is_kept[edge] = min(left, right), left != right
    return is_kept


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
