"""Linkage: the dendrogram over weighted points that fit in memory."""

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.ward import ward_merges
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError, check_choice
from bigclust.core.rows import as_blocks
from bigclust.distances.metrics import Metric, resolve
from bigclust.graph.spanning_tree import spanning_tree
from bigclust.methods.agglomerative import kernels
from bigclust.methods.agglomerative.kernels import MergeLog

LINKAGES = "ward", "average", "complete", "single", "centroid", "minimax"
OF_MEANS = "ward", "centroid"
_CHAIN_RULES = {
    "ward": kernels.WARD,
    "average": kernels.AVERAGE,
    "complete": kernels.COMPLETE,
    "minimax": kernels.MINIMAX,
}
_ROWS_PER_TASK = 1024  # A heuristic.
_MAX_WARD_COLUMNS = 64  # With more columns, measuring pairs repeatedly is slower than filling a matrix.


def check_linkage(linkage: str, metric: Metric | None) -> None:
    check_choice("linkage", linkage, LINKAGES)
    if linkage in OF_MEANS and metric is not None and not (metric.has_mean or metric.coordinates):
        raise InputError(
            f"{linkage.title()} linkage measures between means, so it needs the Euclidean, Mahalanobis or haversine "
            f"metric, not {metric.name!r}. Average linkage takes any metric."
        )


def matrix_needed(n_points: int, linkage: str, metric: Metric | None) -> tuple[int, str] | None:
    """Return the size and description of the matrix that `link` holds. Euclidean single linkage needs none."""
    if linkage == "single" and metric is not None and metric.euclidean:
        return None
    return 8 * int(n_points) ** 2, f"the distances between {n_points:,} leaves"


def link(
    engine: Engine,
    points: Block,
    linkage: str,
    metric: Metric,
    spreads: Array | None = None,
    radii: Array | None = None,
) -> Dendrogram:
    """Return the dendrogram over embedded `points` of positive weight.

    Points that represent groups of rows come with `spreads`: mean squared distances for means, or margins for medoids.
    With their `radii` too, complete and minimax linkage take the greatest distance that their rows could be apart.
    """
    points, metric = along_chords(points, linkage, metric)
    weights, spreads = points.mass(), spreads if spreads is not None and spreads.any() else None
    is_dense_euclidean = metric.euclidean and not is_sparse(points.x)
    # The means of groups, unlike rows, have no ties that must be broken as SciPy breaks them.
    if linkage == "ward" and is_dense_euclidean and spreads is not None and points.x.shape[1] <= _MAX_WARD_COLUMNS:
        _, (left, right), costs = ward_merges(points.x, weights)
        return Dendrogram.from_edges(left, right, metric.from_squares(2 * costs), weights)
    points = points.with_x(points.x.astype(np.float64, copy=False))
    if linkage == "single" and is_dense_euclidean:
        left, right, squares = _spanning_edges(points.x)
        return Dendrogram.from_edges(left, right, metric.from_squares(squares), weights)
    matrix = np.empty((points.n_rows, points.n_rows))
    # These two linkages measure between rows, which lie farther apart than their centres do.
    spreads = spreads if linkage in ("average", "complete") else None
    if spreads is not None and metric.has_mean:
        # Only the spread at right angles to the line between two means adds to the average unsquared distance.
        spreads = spreads * (1 - 1 / points.x.shape[1])
    tasks = as_blocks(points, -(-points.n_rows // _ROWS_PER_TASK))
    collect(engine, tasks, _fill_rows, (matrix, points, metric, spreads, radii))
    return link_matrix(_symmetric(matrix, points, metric), linkage, weights)


def link_rows(points: Block, linkage: str, metric: Metric) -> Dendrogram:
    """Return the dendrogram over a few embedded rows, on the calling thread."""
    points, metric = along_chords(points.with_x(points.x.astype(np.float64, copy=False)), linkage, metric)
    matrix = np.empty((points.n_rows, points.n_rows))
    _fill_rows((matrix, points, metric, None, None), points._replace(start=0))
    return link_matrix(_symmetric(matrix, points, metric), linkage, points.mass())


def link_matrix(matrix: Array, linkage: str, weights: Array) -> Dendrogram:
    """Return the dendrogram for finite distances, which must be exactly symmetric. Overwrites `matrix`."""
    merges = MergeLog.empty(len(matrix))
    np.fill_diagonal(matrix, 0 if linkage == "minimax" else np.inf)
    if linkage == "single":
        _prim(matrix, merges)
    elif linkage == "centroid":
        kernels.centroid_linkage(matrix, weights.copy(), merges)
        return Dendrogram.from_merges(merges.gone, merges.kept, merges.heights, weights)
    else:
        if linkage == "ward" and (weights != 1).any():
            kernels.weigh_for_ward(matrix, weights.copy())
        kernels.nearest_neighbour_chain(_CHAIN_RULES[linkage], matrix, weights.copy(), merges)
    tree = Dendrogram.from_edges(merges.gone, merges.kept, merges.heights, weights)
    if linkage != "minimax":
        return tree
    centres = merges.prototypes[np.argsort(merges.heights, kind="stable")]
    return Dendrogram(tree.matrix, tree.weights, np.concatenate([np.arange(len(matrix)), centres]))


def mirror(matrix: Array) -> None:
    """Copy the upper triangle to the lower. Any asymmetry could make a nearest-neighbour chain loop for ever."""
    for row in range(len(matrix)):
        matrix[row, :row] = matrix[:row, row]


def along_chords(points: Block, linkage: str, metric: Metric) -> tuple[Block, Metric]:
    """Means of places lie inside the sphere, so the linkages of means measure straight through it."""
    if linkage in OF_MEANS and metric.coordinates:
        return points.with_x(points.x * metric.coordinates.radius), resolve("euclidean")
    return points, metric


def _symmetric(matrix: Array, points: Block, metric: Metric) -> Array:
    if is_sparse(points.x) or not isinstance(metric.name, str):
        mirror(matrix)
    return matrix


def _fill_rows(state: tuple[Array, Block, Metric, Array | None, Array | None], block: Block) -> None:
    matrix, points, metric, spreads, radii = state
    own = slice(block.start, block.start + block.n_rows)
    for rows, columns, values in metric.pieces(block, points):
        if radii is not None:
            both = radii[own][rows, None] + radii[columns]
            values = (
                metric.from_squares((metric.to_squares(values) ** 0.5 + both) ** 2)
                if metric.euclidean
                else values + both
            )
        elif spreads is not None:
            # The mean squared distance between two groups' rows is that of their means, plus both spreads.
            both = spreads[own][rows, None] + spreads[columns]
            values = metric.from_squares(metric.to_squares(values) + both) if metric.euclidean else values + both
        if not metric.euclidean and not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0] + (own.start + rows.start, columns.start)
            raise InputError(f"The metric {metric.name!r} gives no finite distance between points {row} and {column}.")
        matrix[own][rows, columns] = values


def _spanning_edges(x: Array) -> tuple[Array, Array, Array]:
    """Return the edges of single linkage. As in SciPy, each leaf is joined to the one reached before it."""
    _, leaves, squares = spanning_tree(x, *np.zeros((2, len(x))))
    return np.append(0, leaves)[:-1], leaves, squares


def _prim(matrix: Array, merges: MergeLog) -> None:
    """Run Prim's algorithm. Each leaf is joined to the one reached before it, which is in the right cluster by then."""
    distances, outside, leaf = np.full(len(matrix), np.inf), np.ones(len(matrix), bool), 0
    for merge in range(len(matrix) - 1):
        merges.gone[merge], outside[leaf], distances[leaf] = leaf, False, np.inf
        leaf = int(np.minimum(distances, matrix[leaf], out=distances, where=outside).argmin())
        merges.kept[merge], merges.heights[merge] = leaf, distances[leaf]
