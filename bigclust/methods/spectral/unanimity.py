"""Finds the rows whose nearest landmarks all belong to one cluster, without finding those landmarks."""

import numpy as np

from bigclust.simd.jit import frozen, kernel
from bigclust.simd.screen import INFINITY, TINY, Panel, group_scores, open_tile
from bigclust.simd.tile import GROUP, TILE, Array, scratch
from bigclust.simd.vector import at, fma, load, maximum, minimum, splat, store, where


def unanimous_clusters(x: Array, landmarks: Panel, labels: Array, n_neighbors: int) -> Array:
    """Return the cluster of each row for which the screen proves it, and -1 for the others."""
    padded_labels, clusters = np.resize(labels, len(landmarks.floats)), np.empty(len(x) + TILE, np.int32)
    _find(
        frozen(x), np.arange(len(x), dtype=np.int32), landmarks, padded_labels.astype(np.int32), n_neighbors, clusters
    )
    return clusters[: len(x)]


@kernel
def _find(x: Array, rows: Array, panel: Panel, labels: Array, n_neighbors: int, clusters: Array) -> None:
    tile, packed = scratch(len(panel.origin) * TILE), scratch(panel.words.shape[1] * TILE)
    scores, coarse = scratch(len(labels) * TILE), panel.words.size > 0
    for first in range(0, len(rows), TILE):
        squares, base, step, margin = open_tile(x, rows, first, panel, coarse, tile, packed)
        # `rival` is the least score of any landmark outside the cluster that has the best one.
        cluster, best, rival = splat(np.int32(-1), TILE), splat(INFINITY, TILE), splat(INFINITY, TILE)
        for group in range(0, len(labels), GROUP):
            for member, score in enumerate(group_scores(tile, packed, panel, group, coarse, step, margin)):
                label = at(labels, group + member)
                store(scores, (group + member) * TILE, score)
                rival = where(cluster == label, rival, minimum(maximum(score, best), rival))
                cluster, best = where(score < best, label, cluster), minimum(score, best)
        # A score is a lower bound. Count the landmarks whose upper bound is still below the rival's.
        limit, n_nearer = rival + (base - base) - 4 * (squares * panel.rounding + TINY), splat(np.int32(0), TILE)
        for point in range(len(panel.points)):
            norm = at(panel.norms, point)
            upper = fma(margin, 2 * norm, load(scores, point * TILE, TILE)) + 4 * norm * norm * panel.rounding
            n_nearer = where(upper < limit, n_nearer + 1, n_nearer)
        store(clusters, first, where(n_nearer >= n_neighbors, cluster, -1))
