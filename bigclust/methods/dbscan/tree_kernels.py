"""What DBSCAN asks of two KD-trees, which may be the same one. No search lists a point's neighbours.

`reach` is the radius, as a power of the `norm`; see `kdtree`.
"""

import numpy as np

from bigclust.simd.disjoint_sets import find, unite
from bigclust.simd.jit import inline, kernel
from bigclust.simd.kdtree import LEAF, KDTree, box_distances, leaf_to_box, leaf_to_point
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, bits, load_first, lowest_bit, store, where

_MIXED, _EMPTY = -1, -2


@inline
def _span(tree: KDTree, node: int) -> tuple[int, int]:
    """Its first point, and how many it has."""
    return at(tree.spans, 2 * node), at(tree.spans, 2 * node + 1) - at(tree.spans, 2 * node)


@inline
def _nearer_child(tree: KDTree, node: int, boxes: Array, box: int, norm: int) -> tuple[int, int]:
    """A node's children, the one nearer to a box first."""
    child = np.int64(at(tree.children, node))
    swap = box_distances(boxes, box, tree.boxes, child + 1, norm) < box_distances(boxes, box, tree.boxes, child, norm)
    return child + swap, child + 1 - swap


@kernel
def add_weights(
    tree: KDTree, totals: Array, other: KDTree, weights: Array, norm: int, reach: float, enough: float
) -> None:
    """Add to each point's total the weights of the other's points in reach, stopping once it has `enough`."""
    masses, stack, lanes = np.zeros(len(other.spans)), np.empty(len(other.spans) + 1, np.int64), np.empty(LEAF)
    for node in range(len(masses) - 1, -1, -1):
        child = other.children[node]
        if child:
            masses[node] = masses[child] + masses[child + 1]
        else:
            for point in range(other.spans[node, 0], other.spans[node, 1]):
                masses[node] += at(weights, point)
    for leaf in range(len(tree.spans)):
        if tree.children[leaf] or box_distances(tree.boxes, leaf, other.boxes, 0, norm)[0] > reach:
            continue
        first, count = _span(tree, leaf)
        sums, stack[0], depth = load_first(totals, first, count, LEAF), 0, 1
        while depth:
            wanting = bits(sums < enough) & ((1 << count) - 1)
            if not wanting:
                break
            depth -= 1
            node = stack[depth]
            least, most = box_distances(tree.boxes, leaf, other.boxes, node, norm)
            if least > reach:
                continue
            if most <= reach:
                sums = sums + masses[node]
            elif not wanting & bits(leaf_to_box(tree.columns, first, count, other.boxes, node, norm) <= reach):
                continue
            elif other.children[node]:
                stack[depth + 1], stack[depth] = _nearer_child(other, node, tree.boxes, leaf, norm)
                depth += 2
            else:
                for point in range(other.spans[node, 0], other.spans[node, 1]):
                    near = leaf_to_point(tree.columns, first, count, other.columns, point, norm) <= reach
                    sums = where(near, sums + at(weights, point), sums)
        store(lanes, 0, sums)
        for lane in range(count):
            store(totals, first + lane, at(lanes, lane))


@inline
def _settle(tree: KDTree, node: int, members: Array, soles: Array, parents: Array) -> int:
    """Note in `soles`, and return, a member of the one set that all the node's points are in, if there is one."""
    sole = at(soles, node)
    if sole != _MIXED:
        return sole
    first, count = _span(tree, node)
    child = at(tree.children, node)
    if not count:
        sole = _EMPTY
    elif child:
        left, right = at(soles, child), at(soles, child + 1)
        if min(left, right) == _EMPTY or (min(left, right) >= 0 and find(parents, left) == find(parents, right)):
            sole = max(left, right)
    else:
        sole = find(parents, at(members, first))
        for point in range(first + 1, first + count):
            if find(parents, at(members, point)) != sole:
                return _MIXED
    store(soles, node, sole)
    return sole


@inline
def _unite_node(tree: KDTree, node: int, members: Array, soles: Array, parents: Array, member: int) -> None:
    first, count = _span(tree, node)
    for point in range(first, first + (count if at(soles, node) == _MIXED else 1)):
        unite(parents, member, at(members, point))
    store(soles, node, member)


@kernel
def link(
    tree: KDTree, members: Array, other: KDTree, others: Array, same: bool, parents: Array, norm: int, reach: float
) -> None:
    """Unite the set `members[i]` with the set `others[j]` wherever point i is in reach of the other's point j.

    Two nodes that are known to lie in one set are skipped, so dense data takes less time than sparse.
    """
    soles = np.full(len(tree.spans), _MIXED)
    other_soles = soles if same else np.full(len(other.spans), _MIXED)
    stack = np.empty((len(soles) + len(other_soles), 2), np.int64)
    if not same:
        for node in range(len(other_soles) - 1, -1, -1):
            _settle(other, node, others, other_soles, parents)
    # Within one tree, each node's halves are joined after their own. Between two, the roots are.
    for top in range(len(soles) - 1, -1, -1):
        child = tree.children[top]
        stack[0, 0], stack[0, 1] = (child, child + 1) if same and child else (top, top)
        depth = int(same or top == 0)
        while depth:
            depth -= 1
            node, facing = stack[depth, 0], stack[depth, 1]
            least, most = box_distances(tree.boxes, node, other.boxes, facing, norm)
            if least > reach:
                continue
            sole = _settle(tree, node, members, soles, parents)
            other_sole = _settle(other, facing, others, other_soles, parents)
            if min(sole, other_sole) == _EMPTY:
                continue
            if min(sole, other_sole) >= 0 and find(parents, sole) == find(parents, other_sole):
                continue
            (first, count), (other_first, other_count) = _span(tree, node), _span(other, facing)
            if most <= reach:
                _unite_node(tree, node, members, soles, parents, members[first])
                _unite_node(other, facing, others, other_soles, parents, members[first])
            elif tree.children[node] and (count >= other_count or not other.children[facing]):
                stack[depth + 1, 0], stack[depth, 0] = _nearer_child(tree, node, other.boxes, facing, norm)
                stack[depth + 1, 1] = facing
                depth += 2
            elif other.children[facing]:
                stack[depth + 1, 1], stack[depth, 1] = _nearer_child(other, facing, tree.boxes, node, norm)
                stack[depth + 1, 0] = node
                depth += 2
            else:
                close = bits(leaf_to_box(tree.columns, first, count, other.boxes, facing, norm) <= reach)
                close &= (1 << count) - 1
                while close:
                    point, close = first + lowest_bit(close), close & (close - 1)
                    powers = leaf_to_point(other.columns, other_first, other_count, tree.columns, point, norm)
                    near = bits(powers <= reach) & ((1 << other_count) - 1)
                    if same and node == facing:
                        near &= (1 << (point - first)) - 1
                    while near:
                        unite(parents, at(members, point), at(others, other_first + lowest_bit(near)))
                        near = near & (near - 1) if other_sole == _MIXED else 0
                        close = close if min(sole, other_sole) == _MIXED else 0
        _settle(tree, top, members, soles, parents)


@inline
def _beats(score: float, point: int, least: float, best: int, ranks: Array) -> bool:
    return score < least or (score == least and (best < 0 or ranks[point] < ranks[best]))


@kernel
def keep_nearest(queries: Array, points: Array, distances: Array, ranks: Array, least: Array, found: Array) -> None:
    """As `nearest`, from pairs that are already measured."""
    for pair in range(len(queries)):
        query = queries[pair]
        if _beats(distances[pair], points[pair], least[query], found[query], ranks):
            least[query], found[query] = distances[pair], points[pair]


@kernel
def nearest(tree: KDTree, ranks: Array, queries: Array, norm: int, powers: Array, found: Array) -> None:
    """For each query that has a point within its entry of `powers`, lower that to the nearest one and name it.

    Ties go to the lowest rank. `queries` has a row for each column, and NaN in it is as near as can be.
    """
    box, stack, lanes = np.empty((1, 2, len(queries))), np.empty(len(tree.spans) + 1, np.int64), np.empty(LEAF)
    for query in range(len(powers)):
        for column in range(len(queries)):
            value = queries[column, query]
            box[0, 0, column], box[0, 1, column] = (value, value) if value == value else (-np.inf, np.inf)
        best, power, stack[0], depth = -1, powers[query], 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            least, most = box_distances(box, 0, tree.boxes, node, norm)
            if least > power:
                continue
            first, count = _span(tree, node)
            if least == most and box_distances(tree.boxes, node, tree.boxes, node, norm)[1] == 0:
                count = 1  # They are all one point.
            elif tree.children[node]:
                stack[depth + 1], stack[depth] = _nearer_child(tree, node, box, 0, norm)
                depth += 2
                continue
            measured = leaf_to_point(tree.columns, first, count, queries, query, norm)
            store(lanes, 0, measured)
            near = bits(measured <= power) & ((1 << count) - 1)
            while near:
                lane, near = lowest_bit(near), near & (near - 1)
                if _beats(lanes[lane], first + lane, power, best, ranks):
                    best, power = first + lane, lanes[lane]
        powers[query], found[query] = power, best


@kernel
def route(points: Array, chances: Array, keys: Array, cuts: Array, children: Array, out: Array) -> None:
    """Send each point down a tree of `cuts`, each a value in the column `keys[node]` and a chance that breaks ties.

    `children[node]` holds both children, a leaf being the complement of its number.
    """
    for point in range(len(points)):
        node = 0
        while node >= 0:
            value, cut = at(points, point * points.shape[1] + at(keys, node)), at(cuts, 2 * node)
            is_past = (value > cut) | ((value == cut) & (at(chances, point) >= at(cuts, 2 * node + 1)))
            node = at(children, 2 * node + is_past)
        out[point] = ~node
