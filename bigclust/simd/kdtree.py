"""A KD-tree whose leaves are each one vector, and the boxes and distances that its searches share.

Distances are compared as powers: the sum of squares under norm 2, the sum under 1, and the largest gap under 0.
Points and boxes sum their columns in one order, so rounding never lets a box contradict a point in it.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import absolute, at, load_first, maximum, splat, store

LEAF = 32
"""The most points in a leaf. It is the same on every processor, as trees travel between workers."""
_PROBES = 12


class Tree(NamedTuple):
    columns: Array
    """The points as float64, with a row for each column. Every node's points are consecutive."""
    spans: Array
    """Each node's first point, and the one after its last."""
    children: Array
    """Each node's first child, which the second follows; 0 for a leaf. Children come after their parent."""
    boxes: Array
    """`[node, 0]` is the low corner and `[node, 1]` the high one. An empty node is infinitely far from all."""


def build(points: Array) -> tuple[Tree, Array]:
    """A tree, and which of `points` each of its points is."""
    columns, count = np.array(points.T, np.float64, order="C"), len(points)
    order, spans, children = np.arange(count, dtype=np.int32), *(np.empty((2 * count + 1, n), np.int32) for n in (2, 1))
    n_nodes = _grow(columns, order, spans, children.ravel(), np.empty(count + 1, np.int32))
    return _boxed(columns, spans[:n_nodes].copy(), children[:n_nodes, 0].copy()), order


def prune(tree: Tree, kept: Array) -> Tree:
    """The tree of the points that the mask `kept` marks."""
    places = np.zeros(len(kept) + 1, np.int32)
    np.cumsum(kept, out=places[1:])
    return _boxed(tree.columns.compress(kept, axis=1), places[tree.spans], tree.children)


def _boxed(columns: Array, spans: Array, children: Array) -> Tree:
    tree = Tree(columns, spans, children, np.empty((len(spans), 2, len(columns))))
    _fit_boxes(tree)
    return tree


@inline
def _widest(columns: Array, first: int, last: int, step: int) -> tuple[int, float]:
    """Among every `step`th point, the column of most spread and a value that splits it; -1 if all are equal."""
    best, pivot, widest = -1, 0.0, 0.0
    for column in range(len(columns)):
        low, high, total, count = np.inf, -np.inf, 0.0, 0
        for point in range(first, last, step):
            value = at(columns, column * columns.shape[1] + point)
            low, high, total, count = min(low, value), max(high, value), total + value, count + 1
        if high - low > widest:
            best, widest, pivot = column, high - low, total / count if low < total / count <= high else high
    return best, pivot


@inline
def _sift(values: Array, offset: int, keys: Array, key_offset: int, count: int, pivot: float) -> int:
    """Move forward the values whose keys are below `pivot`, with no branch to mispredict. Returns their count."""
    below = 0
    for point in range(count):
        is_below, value = at(keys, key_offset + point) < pivot, at(values, offset + point)
        store(values, offset + point, at(values, offset + below))
        store(values, offset + below, value)
        below += is_below
    return below


@kernel
def _grow(columns: Array, order: Array, spans: Array, children: Array, stack: Array) -> int:
    width, count = columns.shape
    spans[0, 0], spans[0, 1], stack[0], depth, n_nodes = 0, count, 0, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        first, last = np.int64(spans[node, 0]), np.int64(spans[node, 1])
        children[node], size = 0, last - first
        if size <= LEAF:
            continue
        key, pivot, middle = -1, 0.0, first + size // 2
        for step in (size // _PROBES, np.int64(1)):
            if key < 0:
                key, pivot = _widest(columns, first, last, step)
        if key >= 0:
            middle = first + _sift(order, first, columns, key * count + first, size, pivot)
            for turn in range(key + 1, key + 1 + width):  # The key moves last.
                _sift(columns, turn % width * count + first, columns, key * count + first, size, pivot)
        children[node] = n_nodes
        spans[n_nodes, 0], spans[n_nodes, 1], spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = first, middle, middle, last
        stack[depth], stack[depth + 1] = n_nodes + 1, n_nodes
        depth, n_nodes = depth + 2, n_nodes + 2
    return n_nodes


@kernel
def _fit_boxes(tree: Tree) -> None:
    columns, spans, children, boxes = tree
    for node in range(len(spans) - 1, -1, -1):
        child = children[node]
        for column in range(len(columns)):
            low, high = np.inf, -np.inf
            if child:
                low = min(boxes[child, 0, column], boxes[child + 1, 0, column])
                high = max(boxes[child, 1, column], boxes[child + 1, 1, column])
            else:
                for point in range(spans[node, 0], spans[node, 1]):
                    value = at(columns, column * columns.shape[1] + point)
                    low, high = min(low, value), max(high, value)
            boxes[node, 0, column], boxes[node, 1, column] = low, high


@inline
def box_powers(boxes: Array, node: int, others: Array, other: int, norm: int) -> tuple[float, float]:
    """Between two boxes: the least distance and the greatest."""
    width, least, most = boxes.shape[2], 0.0, 0.0
    for column in range(width):
        mine, theirs = 2 * node * width + column, 2 * other * width + column
        under, over = at(others, theirs) - at(boxes, mine + width), at(boxes, mine) - at(others, theirs + width)
        near, far = max(under, over, 0.0), -min(under, over)
        if norm == 2:
            near, far = near * near, far * far
        least, most = (least + near, most + far) if norm else (max(least, near), max(most, far))
    return least, most


@inline
def _raised(powers: Any, gaps: Any, norm: int) -> Any:
    return powers + gaps * gaps if norm == 2 else powers + gaps if norm else maximum(powers, gaps)


@inline
def leaf_to_point(columns: Array, first: int, count: int, others: Array, point: int, norm: int) -> Any:
    """From `count` consecutive points to one of `others`, over the columns that it has. Spare lanes hold junk."""
    powers = splat(np.float64(0), LEAF)
    for column in range(len(columns)):
        value = at(others, column * others.shape[1] + point)
        if value == value:
            values = load_first(columns, column * columns.shape[1] + first, count, LEAF)
            powers = _raised(powers, absolute(values - value), norm)
    return powers


@inline
def leaf_to_box(columns: Array, first: int, count: int, boxes: Array, node: int, norm: int) -> Any:
    width, powers = len(columns), splat(np.float64(0), LEAF)
    for column in range(width):
        values = load_first(columns, column * columns.shape[1] + first, count, LEAF)
        low, high = at(boxes, 2 * node * width + column), at(boxes, (2 * node + 1) * width + column)
        powers = _raised(powers, maximum(maximum(low - values, values - high), 0.0), norm)
    return powers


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
