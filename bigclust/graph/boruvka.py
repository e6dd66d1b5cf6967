"""The nearest neighbours and the minimum spanning tree of a KD-tree's points, which suits points of few columns.

The tree is found by Borůvka's algorithm on the KD-tree (March, Ram and Gray 2010): in each round, every component takes
its shortest edge to another. Points are numbered in the tree's order, and distances are reduced; see `simd.kdtree`.
"""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine, collect
from bigclust.core.rows import as_blocks
from bigclust.distances.neighbours import Neighbours
from bigclust.graph.components import Edges, connected_components, spanning_forest
from bigclust.simd import heap
from bigclust.simd.jit import inline, kernel
from bigclust.simd.kdtree import LEAF, KDTree, box_distances, leaf_to_box, leaf_to_point, nearer_child, span
from bigclust.simd.vector import at, bits, load, load_first, lowest_bit, maximum, store

_PIECES = 16  # The tasks of a round. Their number decides between edges of equal length, so it is fixed.
_MIXED = -1


class _Forest(NamedTuple):
    cores: Array
    components: Array
    node_cores: Array
    """The least core distance under each node."""
    node_components: Array
    """The component of all the points under each node, or `_MIXED`."""


def nearest_points(tree: KDTree, norm: int, points: Array, k: int) -> Neighbours:
    """Return the `k` nearest of the tree's points to some of them. A point finds itself, or else copies of itself."""
    found = Neighbours(np.full((len(points), k), np.inf), np.full((len(points), k), -1, np.int64))
    _offer_nearest(tree, norm, points, *found)
    heap.sort(*found)
    return found


def kd_spanning_tree(engine: Engine, tree: KDTree, norm: int, cores: Array) -> Edges:
    """Return the minimum spanning tree, in which no edge is shorter than the entry in `cores` of either of its ends."""
    leaves = np.flatnonzero(tree.children == 0)
    pieces = as_blocks(Block(leaves[:, None].astype(np.float64)), _PIECES)
    count, components, found = len(cores), np.arange(len(cores), dtype=np.int32), [Edges.none()]
    while count > 1:
        engine.progress.advance("Linking the rows", len(cores) - count, len(cores))
        forest = _Forest(cores, components, *_node_summaries(tree, cores, components))
        offers = Edges.joined(collect(engine, pieces, _shortest_edges, (tree, norm, forest, count)))
        order = np.argsort(offers.lengths, kind="stable")[::-1]
        chosen = np.empty(count, np.int64)
        chosen[components[offers.sources[order]]] = order
        offers = offers.at(chosen)
        ends = components[offers.sources], components[offers.targets]
        found.append(offers.at(spanning_forest(count, *ends)))
        count, merged = connected_components(count, *ends)
        components = merged.astype(np.int32)[components]
    return Edges.joined(found)


def _shortest_edges(state: tuple[KDTree, int, _Forest, int], leaves: Block) -> Edges:
    """Return, for each component with points in some leaves, the shortest edge from those to another component."""
    tree, norm, forest, count = state
    lengths, ends = np.full(count, np.inf), np.empty((2, count), np.int32)
    _search_leaves(tree, norm, forest, leaves.x[:, 0].astype(np.int64), lengths, *ends)
    return Edges(ends[0], ends[1], lengths).at(np.flatnonzero(lengths < np.inf))


@kernel
def _offer_nearest(tree: KDTree, norm: int, points: Array, distances: Array, indices: Array) -> None:
    width, k = len(tree.columns), distances.shape[1]
    box, stack, lanes = np.empty((1, 2, width)), np.empty(len(tree.spans) + 1, np.int64), np.empty(LEAF)
    for row, point in enumerate(points):
        for column in range(width):
            box[0, 0, column] = box[0, 1, column] = tree.columns[column, point]
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if box_distances(box, 0, tree.boxes, node, norm)[0] >= at(distances, row * k):
                continue
            if at(tree.children, node):
                stack[depth + 1], stack[depth] = nearer_child(tree, node, box, 0, norm)
                depth += 2
                continue
            first, count = span(tree, node)
            measured = leaf_to_point(tree.columns, first, count, tree.columns, point, norm)
            store(lanes, 0, measured)
            near = bits(measured < at(distances, row * k)) & ((1 << count) - 1)
            while near:
                lane, near = lowest_bit(near), near & (near - 1)
                heap.offer(distances, indices, row, at(lanes, lane), first + lane)


@kernel
def _node_summaries(tree: KDTree, cores: Array, components: Array) -> tuple[Array, Array]:
    node_cores, node_components = np.empty(len(tree.spans)), np.empty(len(tree.spans), np.int32)
    for node in range(len(tree.spans) - 1, -1, -1):
        first, count = span(tree, node)
        own_cores, own_components = cores, components
        if tree.children[node]:
            first, count, own_cores, own_components = (
                np.int32(tree.children[node]),
                np.int64(2),
                node_cores,
                node_components,
            )
        least, common = np.inf, own_components[first]
        for member in range(first, first + count):
            least = min(least, at(own_cores, member))
            common = common if at(own_components, member) == common else np.int32(_MIXED)
        node_cores[node], node_components[node] = least, common
    return node_cores, node_components


@inline
def _improve(tree: KDTree, norm: int, forest: _Forest, point: int, leaf: int, lanes: Array, lengths: Array) -> int:
    """Lower the length of the point's component to that of its shortest edge into a leaf. Return that end, or -1."""
    (first, count), component, best = span(tree, leaf), at(forest.components, point), -1
    reach = leaf_to_point(tree.columns, first, count, tree.columns, point, norm)
    reach = maximum(maximum(reach, load_first(forest.cores, first, count, LEAF)), at(forest.cores, point))
    is_own = bits(load_first(forest.components, first, count, LEAF) == component)
    shorter = bits(reach < at(lengths, component)) & ~is_own & ((1 << count) - 1)
    store(lanes, 0, reach)
    while shorter:
        lane, shorter = lowest_bit(shorter), shorter & (shorter - 1)
        if at(lanes, lane) < at(lengths, component):
            store(lengths, component, at(lanes, lane))
            best = first + lane
    return best


@kernel
def _search_leaves(
    tree: KDTree, norm: int, forest: _Forest, leaves: Array, lengths: Array, sources: Array, targets: Array
) -> None:
    """Take each leaf's points through the tree together, into the nodes where any of them may find a shorter edge."""
    stack, lanes, limits = np.empty(len(tree.spans) + 1, np.int64), np.empty(LEAF), np.empty(LEAF)
    for leaf in leaves:
        first, count = span(tree, leaf)
        cores, components = (
            load_first(forest.cores, first, count, LEAF),
            load_first(forest.components, first, count, LEAF),
        )
        stack[0], depth, is_stale = 0, 1, True
        while depth:
            for lane in range(count if is_stale else 0):
                store(limits, lane, at(lengths, at(forest.components, first + lane)))
            depth, is_stale = depth - 1, False
            node, limit = stack[depth], load(limits, 0, LEAF)
            pending = bits(maximum(cores, at(forest.node_cores, node)) < limit) & ((1 << count) - 1)
            pending &= ~bits(components == at(forest.node_components, node))
            if pending:
                pending &= bits(leaf_to_box(tree.columns, first, count, tree.boxes, node, norm) < limit)
            if pending and at(tree.children, node):
                stack[depth + 1], stack[depth] = nearer_child(tree, node, tree.boxes, leaf, norm)
                depth += 2
                continue
            while pending:
                point, pending = first + lowest_bit(pending), pending & (pending - 1)
                target = _improve(tree, norm, forest, point, node, lanes, lengths)
                if target >= 0:
                    component, is_stale = at(forest.components, point), True
                    sources[component], targets[component] = point, target
