"""A KD-tree whose leaves fit one SIMD vector, and the distances to boxes and leaves that its searches use.

Distances are compared in reduced form, without the final root. `norm` selects the form: 2 is the squared Euclidean
distance, 1 is the Manhattan distance, and 0 is the Chebyshev distance. Points and boxes sum their columns in the same
order, so rounding never puts a point nearer than the box that holds it.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import absolute, at, load_first, maximum, splat, store

LEAF = 32
"""The largest number of points in a leaf. It is the same on every processor, as trees travel between workers."""
_SPLIT_SAMPLE = 12  # About this many points decide where a node is split. The value was simply chosen.


class KDTree(NamedTuple):
    columns: Array
    """The points, transposed and in float64. The points of every node are consecutive."""
    spans: Array
    """The start and the stop of each node's points."""
    children: Array
    """Each node's first child, or 0 for a leaf. The second child follows the first, and both follow their parent."""
    boxes: Array
    """Each node's bounding box, as its low and high corners. An empty node is infinitely far from everything."""


def build(points: Array) -> tuple[KDTree, Array]:
    """Build a tree. Also return, for each of the tree's points, its position in `points`."""
    columns, count = np.array(points.T, np.float64, order="C"), len(points)
    order, spans, children = np.arange(count, dtype=np.int32), *(np.empty((2 * count + 1, n), np.int32) for n in (2, 1))
    n_nodes = _split_nodes(columns, order, spans, children.ravel(), np.empty(count + 1, np.int32))
    return _with_boxes(columns, spans[:n_nodes].copy(), children[:n_nodes, 0].copy()), order


def prune(tree: KDTree, kept: Array) -> KDTree:
    """Return a tree with the same nodes that holds only the points marked by the mask `kept`."""
    places = np.zeros(len(kept) + 1, np.int32)
    np.cumsum(kept, out=places[1:])
    return _with_boxes(tree.columns.compress(kept, axis=1), places[tree.spans], tree.children)


def _with_boxes(columns: Array, spans: Array, children: Array) -> KDTree:
    tree = KDTree(columns, spans, children, np.empty((len(spans), 2, len(columns))))
    _fit_boxes(tree)
    return tree


@inline
def _widest_column(columns: Array, first: int, last: int, step: int) -> tuple[int, float]:
    """Return the column with the widest range among every `step`th point, and a value at which to split it.

    The column is -1 if all those points are equal.
    """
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
def _partition(values: Array, offset: int, keys: Array, key_offset: int, count: int, pivot: float) -> int:
    """Move the values whose keys are below `pivot` to the front, without branching, and return their count."""
    below = 0
    for point in range(count):
        is_below, value = at(keys, key_offset + point) < pivot, at(values, offset + point)
        store(values, offset + point, at(values, offset + below))
        store(values, offset + below, value)
        below += is_below
    return below


@kernel
def _split_nodes(columns: Array, order: Array, spans: Array, children: Array, stack: Array) -> int:
    """Split nodes depth first, reordering `columns` and `order` in place, and return the number of nodes."""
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
        for step in (size // _SPLIT_SAMPLE, np.int64(1)):
            if key < 0:
                key, pivot = _widest_column(columns, first, last, step)
        if key >= 0:
            middle = first + _partition(order, first, columns, key * count + first, size, pivot)
            for turn in range(key + 1, key + 1 + width):  # The key column is reordered last.
                _partition(columns, turn % width * count + first, columns, key * count + first, size, pivot)
        children[node] = n_nodes
        spans[n_nodes, 0], spans[n_nodes, 1], spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = first, middle, middle, last
        stack[depth], stack[depth + 1] = n_nodes + 1, n_nodes
        depth, n_nodes = depth + 2, n_nodes + 2
    return n_nodes


@kernel
def _fit_boxes(tree: KDTree) -> None:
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
def box_distances(boxes: Array, node: int, others: Array, other: int, norm: int) -> tuple[float, float]:
    """Return the smallest and the largest reduced distance between two boxes."""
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
def span(tree: KDTree, node: int) -> tuple[int, int]:
    """Return a node's first point and its number of points."""
    return at(tree.spans, 2 * node), at(tree.spans, 2 * node + 1) - at(tree.spans, 2 * node)


@inline
def nearer_child(tree: KDTree, node: int, boxes: Array, box: int, norm: int) -> tuple[int, int]:
    """Return a node's two children, with the one nearer to a box first."""
    child = np.int64(at(tree.children, node))
    swap = box_distances(boxes, box, tree.boxes, child + 1, norm) < box_distances(boxes, box, tree.boxes, child, norm)
    return child + swap, child + 1 - swap


@inline
def _accumulate(distances: Any, differences: Any, norm: int) -> Any:
    return (
        distances + differences * differences
        if norm == 2
        else distances + differences
        if norm
        else maximum(distances, differences)
    )


@inline
def leaf_to_point(columns: Array, first: int, count: int, others: Array, point: int, norm: int) -> Any:
    """Return the reduced distances from `count` consecutive points to one point of `others`.

    That point's missing columns are skipped. Lanes from `count` on are meaningless.
    """
    distances = splat(np.float64(0), LEAF)
    for column in range(len(columns)):
        value = at(others, column * others.shape[1] + point)
        if value == value:
            values = load_first(columns, column * columns.shape[1] + first, count, LEAF)
            distances = _accumulate(distances, absolute(values - value), norm)
    return distances


@inline
def leaf_to_box(columns: Array, first: int, count: int, boxes: Array, node: int, norm: int) -> Any:
    """Return the reduced distances from `count` consecutive points to the box of `node`."""
    width, distances = len(columns), splat(np.float64(0), LEAF)
    for column in range(width):
        values = load_first(columns, column * columns.shape[1] + first, count, LEAF)
        low, high = at(boxes, 2 * node * width + column), at(boxes, (2 * node + 1) * width + column)
        distances = _accumulate(distances, maximum(maximum(low - values, values - high), 0.0), norm)
    return distances
