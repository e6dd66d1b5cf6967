"""Exact hierarchical clustering of points or distances that fit in memory."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.block import LARGEST, Array
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.profile import Profile
from bigclust.core.rows import as_blocks, whole
from bigclust.distances.metrics import Metric, resolve
from bigclust.distances.precomputed import ROUNDING, is_precomputed, symmetrised
from bigclust.engine import open_engine
from bigclust.fit.dataset import as_dataset
from bigclust.fit.training import prepare
from bigclust.methods.agglomerative.linkage import check_linkage, link, link_matrix, matrix_needed
from bigclust.prepare.recipe import Needs, Recipe


def linkage(
    points: Any,
    method: str = "single",
    metric: Any = "euclidean",
    weights: Any = None,
    *,
    metric_params: Mapping[str, Any] | None = None,
    return_prototypes: bool = False,
) -> Any:
    """Compute the exact dendrogram of weighted points, as a SciPy linkage matrix.

    Parameters
    ----------
    points : any input that `bigclust.read` takes, or distances
        Distances are a condensed vector, as from SciPy's `pdist`, or a square matrix with `metric="precomputed"`.
    method : "single", "complete", "average", "ward", "centroid" or "minimax", default="single"
        How the distance between two clusters is defined.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`, or "precomputed". Ward and centroid linkage need Euclidean or Mahalanobis
        distance, and take given distances to be Euclidean.
    weights : array of positive numbers, optional
        A point of weight 3 counts as three copies of itself.
    metric_params : dict, optional
        The metric's parameters.
    return_prototypes : bool, default=False
        Whether to return the prototypes of minimax linkage too.

    Returns
    -------
    matrix : array of shape (n_points - 1, 4)
        For each merge: its two nodes, its height, and the number of points under it, whatever their weights.
    prototypes : array of shape (n_points - 1,)
        The position of the point at the centre of each merge. It is returned only with `return_prototypes`.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.linkage([[0.0], [1.0], [5.0]], "average").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 4.5, 3.0]]
    """
    is_condensed = isinstance(points, np.ndarray | list | tuple) and np.ndim(points) == 1
    measure = None if is_precomputed(metric) or is_condensed else resolve(metric, metric_params)
    check_linkage(method, measure)
    if return_prototypes and method != "minimax":
        raise InputError(f"Only minimax linkage has prototypes, and not {method} linkage.")
    with open_engine(local=True) as engine:
        if measure is None:
            matrix = _distances(engine, points)
            tree = link_matrix(matrix, method, _weights(weights, len(matrix)))
        else:
            tree = _link_rows(engine, points, method, measure, weights)
    if return_prototypes and tree.prototypes is not None:
        return tree.matrix, tree.prototypes[tree.n_leaves :]
    return tree.matrix


def _link_rows(engine: Engine, points: Any, method: str, metric: Metric, weights: Any) -> Dendrogram:
    dataset = as_dataset(points)

    def require_room(n_rows: int, width: int) -> None:
        needed = matrix_needed(n_rows, method, None if dataset.source.sparse else metric)
        engine.reserve(*needed or (32 * n_rows * width, f"{n_rows:,} points"))

    require_room(dataset.source.n_rows or 0, 1)
    takes_text = metric.definition.takes_text
    needs = Needs("numbers and text" if takes_text else "numbers", takes_text=takes_text)
    prepared = prepare(engine, dataset, Recipe(scale="none"), needs)
    blocks = prepared.preparation.apply_all(prepared.raw)
    require_room(prepared.profile.n_rows, blocks.width)
    rows = whole(engine, blocks)
    rows = rows._replace(weights=_weights(rows.weights if weights is None else weights, rows.n_rows))
    if rows.has_missing and not metric.definition.takes_missing and (gaps := np.argwhere(np.isnan(rows.x))).size:
        raise InputError(
            f"Row {gaps[0, 0]} has no value in {blocks.name(gaps[0, 1])}. Every point needs a place in the tree: "
            "use a metric that takes missing values, such as 'nan_euclidean' or 'gower'."
        )
    metric = metric.fit(engine, replace(as_blocks(rows), names=blocks.names, text_names=blocks.text_names))
    replace(blocks, names=None).check_size(Profile.of(embedded := metric.embed(rows)))
    return link(engine, embedded, method, metric)


def _distances(engine: Engine, given: Any) -> Array:
    """Check the given distances, and return them as a new square matrix that may be overwritten."""
    from scipy.spatial.distance import squareform

    shape = np.shape(given)
    n = (1 + math.isqrt(1 + 8 * shape[0])) // 2 if len(shape) == 1 else max(shape, default=0)
    if not n or shape not in ((n, n), (n * (n - 1) // 2,)):
        raise InputError(f"Distances must be a square matrix, or a vector of n(n - 1)/2 values, not of shape {shape}.")
    engine.reserve(8 * n * n, f"the distances between {n:,} leaves")
    matrix = squareform(np.asarray(given, np.float64)) if len(shape) == 1 else np.array(given, np.float64, order="C")
    if -ROUNDING * matrix.max() <= matrix.min() < 0:
        np.maximum(matrix, 0, out=matrix)
    if not 0 <= matrix.min() <= matrix.max() <= LARGEST:
        row, column = np.argwhere(~((matrix >= 0) & (matrix <= LARGEST)))[0]
        raise InputError(f"The distance between points {row} and {column} cannot be {matrix[row, column]}.")
    return symmetrised(matrix) if len(shape) == 2 else matrix


def _weights(given: Any, n_points: int) -> Array:
    weights = np.ones(n_points) if given is None else np.array(given, np.float64)
    if weights.shape != (n_points,):
        raise InputError(f"weights has shape {weights.shape}, but there are {n_points:,} points.")
    if (bad := np.flatnonzero(~((weights > 0) & (weights < np.inf)))).size:
        raise InputError(f"Every point needs a finite weight above zero, but point {bad[0]} has {weights[bad[0]]}.")
    return weights
