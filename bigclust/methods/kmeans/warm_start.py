"""Warm starts: fitting from an earlier model, so that its clusters keep their ids."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.coreset import summary_size
from bigclust.centroids.inertia import evaluate_inertia
from bigclust.centroids.lloyd import InMemoryLloyd, Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.seeding import kmeans_plus_plus
from bigclust.centroids.split_merge import most_useful_centres
from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample

_NOTABLE_MOVE = 0.1  # A move is reported above this share of the rows' typical distance. It is a matter of taste.


def fit_warm_start(
    lloyd: Lloyd, earlier: KMeansModel, n_clusters: int, max_iter: int, tolerance: Tolerance, seed: Seed
) -> KMeansModel:
    """Take Lloyd steps from the centres of `earlier`, and record how the clusters changed."""
    start, ids = _starting_centres(lloyd, earlier, n_clusters, seed)
    [(state, n_iter, converged)] = lloyd.run([start], max_iter, tolerance)
    _, state, result = lloyd.finish([state])
    figures = earlier.geometry.total_cost(result.inertia, lloyd.blocks), n_iter, converged, state.shifts
    n_ids = max(earlier.n_clusters, int(ids.max()) + 1)
    model = KMeansModel(earlier.geometry, state.centres.values, result.weights, *figures, ids=ids, n_ids=n_ids)
    return replace(model, changes=_changes(earlier, model))


def _starting_centres(lloyd: Lloyd, earlier: KMeansModel, n_clusters: int, seed: Seed) -> tuple[Array, Array]:
    """Return centres and their ids: the earlier ones that still have rows, with others removed or added to suit."""
    engine, blocks = lloyd.engine, lloyd.blocks
    [found] = evaluate_inertia(engine, blocks, [LloydState(Points(earlier.embedded))], 1)
    centres, ids = earlier.embedded[found.weights > 0], earlier.cluster_ids[found.weights > 0]
    if len(centres) == n_clusters:
        return centres, ids
    summary = sample(engine, blocks, summary_size(blocks, n_clusters), seed.child("sample"))
    if len(centres) > n_clusters:
        kept = most_useful_centres(InMemoryLloyd(engine, summary, n_clusters), centres, n_clusters)
        return centres[kept], ids[kept]
    added = kmeans_plus_plus(summary, n_clusters - len(centres), blocks.profile.mean, seed, beside=centres)
    return np.concatenate([centres, added]), np.append(ids, earlier.n_clusters + np.arange(len(added), dtype=np.int32))


def _changes(earlier: KMeansModel, model: KMeansModel) -> dict[str, Any]:
    """Describe for run.json which clusters moved, are new or were retired. Moves are in prepared units."""
    kept, before, after = np.intersect1d(earlier.cluster_ids, model.cluster_ids, return_indices=True)
    moves = np.linalg.norm(model.embedded[after] - earlier.embedded[before], axis=1)
    usual = np.sqrt(model.inertia / model.geometry.cost_scale / model.weights.sum())
    return {
        "moved": {str(id_): float(move) for id_, move in zip(kept, moves, strict=True) if move > _NOTABLE_MOVE * usual},
        "new": np.setdiff1d(model.cluster_ids, kept).tolist(),
        "retired": np.setdiff1d(earlier.cluster_ids, kept).tolist(),
    }
