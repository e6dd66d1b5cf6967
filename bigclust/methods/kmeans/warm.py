"""Starting from an earlier model, so that its clusters keep their ids."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.inertia import Centres, audit
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.local_search import LocalSearch
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.seeding import kmeans_plus_plus
from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample

_NOTABLE_MOVE = 0.1  # Of the rows' usual distance from their centres.


class Start(NamedTuple):
    centres: Array
    ids: Array


def warm_start(lloyd: Lloyd, earlier: KMeansModel, n_clusters: int, summary_size: int, seed: Seed) -> Start:
    """The earlier centres, less those with no rows, and with as many removed or added as `n_clusters` asks."""
    engine, blocks = lloyd.engine, lloyd.blocks
    [found] = audit(engine, blocks, [Centres(Points(earlier.embedded))], 1)
    centres, ids = earlier.embedded[found.weights > 0], earlier.cluster_ids[found.weights > 0]
    if len(centres) != n_clusters:
        summary = sample(engine, blocks, summary_size, seed.child("sample"))
        if len(centres) > n_clusters:
            kept = LocalSearch(engine, summary, n_clusters, lloyd.spherical).keepers(centres, n_clusters)
            return Start(centres[kept], ids[kept])
        added = kmeans_plus_plus(summary, n_clusters - len(centres), blocks.profile.mean, seed, beside=centres)
        centres = lloyd.project(np.concatenate([centres, added]))
        ids = np.concatenate([ids, earlier.n_clusters + np.arange(len(added), dtype=np.int32)])
    return Start(centres, ids)


def changes(earlier: KMeansModel, model: KMeansModel) -> dict[str, Any]:
    """For run.json. Moves are in prepared units."""
    kept, before, after = np.intersect1d(earlier.cluster_ids, model.cluster_ids, return_indices=True)
    moves = np.linalg.norm(model.embedded[after] - earlier.embedded[before], axis=1)
    usual = np.sqrt(model.inertia * (2 if model.geometry.spherical else 1) / model.weights.sum())
    return {
        "moved": {str(id_): float(move) for id_, move in zip(kept, moves, strict=True) if move > _NOTABLE_MOVE * usual},
        "new": np.setdiff1d(model.cluster_ids, kept).tolist(),
        "retired": np.setdiff1d(earlier.cluster_ids, kept).tolist(),
    }
