"""Linkage in which two clusters can merge only if an edge of a graph joins them, as in scikit-learn.

Ward's and centroid linkage measure between the clusters' means. The others know only the lengths of the edges.
"""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.block import Array, Block, grouped
from bigclust.core.errors import InputError
from bigclust.core.rows import take
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch
from bigclust.graph.components import connected_components
from bigclust.methods.agglomerative.linkage import OF_MEANS, along_chords

BYTES_PER_EDGE = 500  # An allowance for Python's dictionaries and heap.
_EDGE_CELLS = 2**20  # Chosen so that the differences along a batch of edges take 8 MB.


class Nodes(NamedTuple):
    """Embedded rows with their metric or, if that is None, their matrix of distances."""

    rows: Block
    metric: Metric | None

    def lengths(self, sources: Array, targets: Array) -> Array:
        """Return the length of each edge."""
        x, metric, lengths = self.rows.x, self.metric, np.empty(len(sources))
        if metric is None:
            return x[sources, targets]
        if metric.euclidean:
            for edges in np.array_split(np.arange(len(sources)), 1 + len(sources) * x.shape[1] // _EDGE_CELLS):
                differences = x[sources[edges]].astype(np.float64) - x[targets[edges]]
                lengths[edges] = metric.from_squares(np.vecdot(differences, differences))
            return lengths
        for source, edges in enumerate(grouped(np.arange(len(sources)), sources, len(x))):
            if len(edges):
                pair = take(self.rows, slice(source, source + 1), None), take(self.rows, targets[edges], None)
                lengths[edges] = metric.values(*pair)[0]
        return lengths

    def closest_pair(self, inside: Array, outside: Array) -> tuple[int, int]:
        if self.metric is None:
            own, other = divmod(int(self.rows.x[np.ix_(inside, outside)].argmin()), len(outside))
            return inside[own], outside[other]
        search = NeighbourSearch(self.metric, take(self.rows, inside, None), 1)
        search.update(take(self.rows, outside, None), 0)
        distances, nearest = search.finish()
        return inside[distances.argmin()], outside[nearest[distances.argmin(), 0]]


def edges_of(connectivity: Any, n_rows: int) -> Array:
    """Return the distinct pairs of different rows that a matrix joins in either direction, as an array of two rows."""
    from scipy import sparse

    try:
        matrix = sparse.coo_array(connectivity)
    except (TypeError, ValueError):
        raise InputError(
            f"connectivity must be a matrix, or a function that gives one, not {connectivity!r}."
        ) from None
    if matrix.shape != (n_rows, n_rows):
        raise InputError(f"connectivity has shape {matrix.shape}, but the input has {n_rows:,} rows.")
    low, high = np.sort(np.array(matrix.coords, np.int64)[:, (matrix.data != 0) & (matrix.row != matrix.col)], axis=0)
    return np.array(np.divmod(np.unique(low * n_rows + high), n_rows))


def link_connected(nodes: Nodes, edges: Array, linkage: str, apart: float | None = None) -> tuple[Dendrogram, int]:
    """Return the dendrogram, and the number of the graph's components.

    The components are joined by their closest rows or else, with `apart`, last of all and at no less than that height.
    """
    n_rows, weights = nodes.rows.n_rows, nodes.rows.mass()
    count, labels = connected_components(n_rows, *edges)
    n_components = count
    while count > 1 and apart is None:  # Borůvka's algorithm.
        bridges = [nodes.closest_pair(*map(np.flatnonzero, (labels == own, labels != own))) for own in range(count)]
        edges = np.hstack([edges, np.transpose(bridges)])
        count, labels = connected_components(n_rows, *edges)
    if linkage in OF_MEANS:
        assert nodes.metric is not None
        means = _Means(along_chords(nodes.rows, linkage, nodes.metric)[0].x, weights, linkage == "ward")
        merges = _merge_all(n_rows, count, edges, means.heights(*edges), means)
    else:
        merges = _merge_all(n_rows, count, edges, nodes.lengths(*edges), _Edges(weights, linkage))
    first, *others = np.unique(labels, return_index=True)[1].tolist()
    top = max([apart or 0, *(height for *_, height in merges)])
    left, right, heights = np.array(merges + [(first, other, top) for other in others]).reshape(-1, 3).T
    return Dendrogram.from_merges(left, right, heights, weights), n_components


class _Means:
    """Measures a merged cluster against its neighbours by their means."""

    def __init__(self, x: Array, weights: Array, is_ward: bool) -> None:
        self._means, self._weights, self._is_ward = x.astype(np.float64), weights.copy(), is_ward

    def heights(self, sources: Any, targets: Any) -> Array:
        differences = self._means[sources] - self._means[targets]
        own, other = self._weights[sources], self._weights[targets]
        return np.sqrt(
            np.vecdot(differences, differences) * (2 * own * (other / (own + other)) if self._is_ward else 1)
        )

    def merge(self, kept: int, gone: int, own: dict[int, float], other: dict[int, float]) -> dict[int, float]:
        self._weights[kept] += self._weights[gone]
        self._means[kept] += (self._means[gone] - self._means[kept]) * (self._weights[gone] / self._weights[kept])
        neighbours = list(own.keys() | other.keys())
        return dict(zip(neighbours, self.heights(kept, neighbours).tolist(), strict=True))


class _Edges:
    """Combines the two parts' distances to each neighbour that they share."""

    def __init__(self, weights: Array, linkage: str) -> None:
        self._weights, self._linkage = weights.tolist(), linkage

    def merge(self, kept: int, gone: int, own: dict[int, float], other: dict[int, float]) -> dict[int, float]:
        self._weights[kept] += self._weights[gone]
        share = self._weights[gone] / self._weights[kept]
        rules: dict[str, Callable[[float, float], float]] = {"single": min, "complete": max}
        combine = rules.get(self._linkage, lambda mine, theirs: mine + share * (theirs - mine))
        return {node: combine(own[node], length) if node in own else length for node, length in other.items()}


def _merge_all(
    n_rows: int, n_components: int, edges: Array, lengths: Array, rule: _Means | _Edges
) -> list[tuple[int, int, float]]:
    """Keep merging the closest pair of neighbours. `rule.merge` gives the merged cluster's distances that change."""
    neighbours: list[dict[int, float]] = [{} for _ in range(n_rows)]
    queue = list(zip(lengths.tolist(), *edges.tolist(), strict=True))
    for length, left, right in queue:
        neighbours[left][right] = neighbours[right][left] = length
    heapq.heapify(queue)
    merges: list[tuple[int, int, float]] = []
    while len(merges) < n_rows - n_components:
        height, kept, gone = heapq.heappop(queue)
        if neighbours[kept].get(gone) != height:  # The entry is out of date.
            continue
        if len(neighbours[kept]) < len(neighbours[gone]):
            kept, gone = gone, kept
        merges.append((kept, gone, height))
        own, other, neighbours[gone] = neighbours[kept], neighbours[gone], {}
        del own[gone], other[kept]
        for node in other:
            del neighbours[node][gone]
        for node, length in rule.merge(kept, gone, own, other).items():
            own[node] = neighbours[node][kept] = length
            heapq.heappush(queue, (length, kept, node))
    return merges
