"""The compiled loops of the KD-tree search, on two trees that may be the same. They never list neighbours.

`limit` is the radius as a reduced distance under `norm`; see `simd.kdtree`.
"""

import numpy as np

from bigclust.simd.disjoint_sets import find, unite
from bigclust.simd.jit import inline, kernel
from bigclust.simd.kdtree import LEAF, KDTree, box_distances, leaf_to_box, leaf_to_point, nearer_child, span
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, bits, load_first, lowest_bit, store, where

_MIXED, _EMPTY = -1, -2


@kernel
def add_weights(
    tree: KDTree, totals: Array, other: KDTree, weights: Array, norm: int, limit: float, enough: float
) -> None:
    """Add to each point's total the weights of the points of `other` within `limit`, stopping at `enough`."""
    node_weights, stack, lanes = np.zeros(len(other.spans)), np.empty(len(other.spans) + 1, np.int64), np.empty(LEAF)
    for node in range(len(node_weights) - 1, -1, -1):
        child = other.children[node]
        if child:
            node_weights[node] = node_weights[child] + node_weights[child + 1]
        else:
            for point in range(other.spans[node, 0], other.spans[node, 1]):
                node_weights[node] += at(weights, point)
    for leaf in range(len(tree.spans)):
        if tree.children[leaf] or box_distances(tree.boxes, leaf, other.boxes, 0, norm)[0] > limit:
            continue
        first, count = span(tree, leaf)
        sums, stack[0], depth = load_first(totals, first, count, LEAF), 0, 1
        while depth:
            unfinished = bits(sums < enough) & ((1 << count) - 1)
            if not unfinished:
                break
            depth -= 1
            node = stack[depth]
            least, most = box_distances(tree.boxes, leaf, other.boxes, node, norm)
            if least > limit:
                continue
            if most <= limit:
                sums = sums + node_weights[node]
            elif not unfinished & bits(leaf_to_box(tree.columns, first, count, other.boxes, node, norm) <= limit):
                continue
            elif other.children[node]:
                stack[depth + 1], stack[depth] = nearer_child(other, node, tree.boxes, leaf, norm)
                depth += 2
            else:
                for point in range(other.spans[node, 0], other.spans[node, 1]):
                    near = leaf_to_point(tree.columns, first, count, other.columns, point, norm) <= limit
                    sums = where(near, sums + at(weights, point), sums)
        store(lanes, 0, sums)
        for lane in range(count):
            store(totals, first + lane, at(lanes, lane))


@inline
def _common_set(tree: KDTree, node: int, members: Array, node_sets: Array, parents: Array) -> int:
    """Return a member of the one set that holds all the node's points, or else `_MIXED` or `_EMPTY`.

    The answer is cached in `node_sets`.
    """
    node_set = at(node_sets, node)
    if node_set != _MIXED:
        return node_set
    first, count = span(tree, node)
    child = at(tree.children, node)
    if not count:
        node_set = _EMPTY
    elif child:
        left, right = at(node_sets, child), at(node_sets, child + 1)
        if min(left, right) == _EMPTY or (min(left, right) >= 0 and find(parents, left) == find(parents, right)):
            node_set = max(left, right)
    else:
        node_set = find(parents, at(members, first))
        for point in range(first + 1, first + count):
            if find(parents, at(members, point)) != node_set:
                return _MIXED
    store(node_sets, node, node_set)
    return node_set


@inline
def _unite_node(tree: KDTree, node: int, members: Array, node_sets: Array, parents: Array, member: int) -> None:
    first, count = span(tree, node)
    for point in range(first, first + (count if at(node_sets, node) == _MIXED else 1)):
        unite(parents, member, at(members, point))
    store(node_sets, node, member)


@kernel
def link(
    tree: KDTree, members: Array, other: KDTree, others: Array, same: bool, parents: Array, norm: int, limit: float
) -> None:
    """Unite the sets `members[i]` and `others[j]` wherever point i is within `limit` of point j of `other`.

    This is a dual-tree traversal. It skips two nodes that are known to lie in one set, so dense data is the quickest.
    """
    node_sets = np.full(len(tree.spans), _MIXED)
    other_node_sets = node_sets if same else np.full(len(other.spans), _MIXED)
    stack = np.empty((len(node_sets) + len(other_node_sets), 2), np.int64)
    if not same:
        for node in range(len(other_node_sets) - 1, -1, -1):
            _common_set(other, node, others, other_node_sets, parents)
    # Within one tree, the two children of each node are linked from the leaves up. Between two trees, the roots are.
    for top in range(len(node_sets) - 1, -1, -1):
        child = tree.children[top]
        stack[0, 0], stack[0, 1] = (child, child + 1) if same and child else (top, top)
        depth = int(same or top == 0)
        while depth:
            depth -= 1
            node, other_node = stack[depth, 0], stack[depth, 1]
            least, most = box_distances(tree.boxes, node, other.boxes, other_node, norm)
            if least > limit:
                continue
            node_set = _common_set(tree, node, members, node_sets, parents)
            other_set = _common_set(other, other_node, others, other_node_sets, parents)
            if min(node_set, other_set) == _EMPTY:
                continue
            if min(node_set, other_set) >= 0 and find(parents, node_set) == find(parents, other_set):
                continue
            (first, count), (other_first, other_count) = span(tree, node), span(other, other_node)
            if most <= limit:
                _unite_node(tree, node, members, node_sets, parents, members[first])
                _unite_node(other, other_node, others, other_node_sets, parents, members[first])
            elif tree.children[node] and (count >= other_count or not other.children[other_node]):
                stack[depth + 1, 0], stack[depth, 0] = nearer_child(tree, node, other.boxes, other_node, norm)
                stack[depth + 1, 1] = other_node
                depth += 2
            elif other.children[other_node]:
                stack[depth + 1, 1], stack[depth, 1] = nearer_child(other, other_node, tree.boxes, node, norm)
                stack[depth + 1, 0] = node
                depth += 2
            else:
                close = bits(leaf_to_box(tree.columns, first, count, other.boxes, other_node, norm) <= limit)
                close &= (1 << count) - 1
                while close:
                    point, close = first + lowest_bit(close), close & (close - 1)
                    distances = leaf_to_point(other.columns, other_first, other_count, tree.columns, point, norm)
                    near = bits(distances <= limit) & ((1 << other_count) - 1)
                    if same and node == other_node:
                        near &= (1 << (point - first)) - 1
                    while near:
                        unite(parents, at(members, point), at(others, other_first + lowest_bit(near)))
                        near = near & (near - 1) if other_set == _MIXED else 0
                        close = close if min(node_set, other_set) == _MIXED else 0
        _common_set(tree, top, members, node_sets, parents)


@inline
def _is_nearer(score: float, point: int, least: float, best: int, ranks: Array) -> bool:
    return score < least or (score == least and (best < 0 or ranks[point] < ranks[best]))


@kernel
def keep_nearest(queries: Array, points: Array, distances: Array, ranks: Array, least: Array, found: Array) -> None:
    """Do as `nearest` does, from pairs whose distances are already known."""
    for pair in range(len(queries)):
        query = queries[pair]
        if _is_nearer(distances[pair], points[pair], least[query], found[query], ranks):
            least[query], found[query] = distances[pair], points[pair]


@kernel
def nearest(tree: KDTree, ranks: Array, queries: Array, norm: int, distances: Array, found: Array) -> None:
    """Find each query's nearest point within its entry of `distances`, or -1, and lower that entry to match.

    Ties go to the lowest rank. `queries` is transposed, and its missing values are left out of the distances.
    """
    box, stack, lanes = np.empty((1, 2, len(queries))), np.empty(len(tree.spans) + 1, np.int64), np.empty(LEAF)
    for query in range(len(distances)):
        for column in range(len(queries)):
            value = queries[column, query]
            box[0, 0, column], box[0, 1, column] = (value, value) if value == value else (-np.inf, np.inf)
        best, power, stack[0], depth = -1, distances[query], 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            least, most = box_distances(box, 0, tree.boxes, node, norm)
            if least > power:
                continue
            first, count = span(tree, node)
            if least == most and box_distances(tree.boxes, node, tree.boxes, node, norm)[1] == 0:
                count = 1  # All the node's points are equal.
            elif tree.children[node]:
                stack[depth + 1], stack[depth] = nearer_child(tree, node, box, 0, norm)
                depth += 2
                continue
            measured = leaf_to_point(tree.columns, first, count, queries, query, norm)
            store(lanes, 0, measured)
            near = bits(measured <= power) & ((1 << count) - 1)
            while near:
                lane, near = lowest_bit(near), near & (near - 1)
                if _is_nearer(lanes[lane], first + lane, power, best, ranks):
                    best, power = first + lane, lanes[lane]
        distances[query], found[query] = power, best


@kernel
def route(points: Array, tiebreakers: Array, keys: Array, cuts: Array, children: Array, out: Array) -> None:
    """Send each point down a tree of splits, and write the number of its leaf to `out`.

    A node splits column `keys[node]` at `cuts[node, 0]`, and points equal to that by their tiebreakers at `cuts[node,
    1]`. `children[node]` holds both children, with a leaf given as the bitwise complement of its number.
    """
    for point in range(len(points)):
        node = 0
        while node >= 0:
            value, cut = at(points, point * points.shape[1] + at(keys, node)), at(cuts, 2 * node)
            is_past = (value > cut) | ((value == cut) & (at(tiebreakers, point) >= at(cuts, 2 * node + 1)))
            node = at(children, 2 * node + is_past)
        out[point] = ~node
