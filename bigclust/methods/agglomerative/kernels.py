"""Agglomeration on a square distance matrix, by the algorithms that Müllner (2011) sets out.

A cluster is stored in the row of one of its leaves. A merge rewrites only that row, because every cell of a column
would miss the cache. Any other row replays the merges that it has missed when it is next read, which gives the same
values. Ties are broken and updates are rounded as in SciPy, so the dendrograms agree on integer data too.
"""

from typing import NamedTuple

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.tiled_points import first_least
from bigclust.simd.vector import at, prefetch, store

COMPLETE, AVERAGE, WARD, CENTROID, MINIMAX = range(5)


class MergeLog(NamedTuple):
    """The merges in the order in which they were made. Each moves the cluster of row `gone` into row `kept`."""

    gone: Array
    kept: Array
    heights: Array
    gone_weights: Array
    kept_weights: Array
    prototypes: Array

    @staticmethod
    def empty(n_leaves: int) -> "MergeLog":
        gone, kept, prototypes = np.empty((3, n_leaves - 1), np.int64)
        heights, gone_weights, kept_weights = np.empty((3, n_leaves - 1))
        return MergeLog(gone, kept, heights, gone_weights, kept_weights, prototypes)


@inline
def _lance_williams(rule: int, to_a: float, to_b: float, between: float, a: float, b: float, own: float) -> float:
    """Return the distance from a cluster of weight `own` to the union of two others (Lance and Williams 1967)."""
    if rule == AVERAGE:
        return (a * to_a + b * to_b) / (a + b)
    if rule == WARD:
        share = 1.0 / (a + b + own)
        square = (own + a) * share * to_a * to_a + (own + b) * share * to_b * to_b - own * share * between * between
    elif rule == CENTROID:
        square = (a * to_a * to_a + b * to_b * to_b - a * b * between * between / (a + b)) / (a + b)
    else:
        return to_a if to_a > to_b else to_b
    return np.sqrt(square if square > 0 else 0.0)


@inline
def _replay_merges(
    rule: int, matrix: Array, cluster: int, weights: Array, seen: Array, log: MergeLog, count: int
) -> None:
    """Apply to the row of `cluster` those of the first `count` merges that it has not seen."""
    row, own = matrix[cluster], weights[cluster]
    if count - seen[cluster] > len(row) // 64:  # The row has left the cache, and is faster to prefetch whole.
        for column in range(0, len(row), 8):
            prefetch(row, column)
    for merge in range(seen[cluster], count):
        gone, kept = at(log.gone, merge), at(log.kept, merge)
        a, b = at(log.gone_weights, merge), at(log.kept_weights, merge)
        store(row, kept, _lance_williams(rule, at(row, gone), at(row, kept), at(log.heights, merge), a, b, own))
        store(row, gone, np.inf)
    seen[cluster] = count


@inline
def _merge(
    rule: int, matrix: Array, gone: int, kept: int, weights: Array, seen: Array, log: MergeLog, count: int
) -> None:
    _replay_merges(rule, matrix, gone, weights, seen, log, count)
    _replay_merges(rule, matrix, kept, weights, seen, log, count)
    source, row = matrix[gone], matrix[kept]
    a, b, height = weights[gone], weights[kept], row[gone]
    for other in range(len(row)):  # The diagonal and the columns of merged clusters are infinite, and stay so.
        store(row, other, _lance_williams(rule, at(source, other), at(row, other), height, a, b, at(weights, other)))
    log.gone[count], log.kept[count], log.heights[count] = gone, kept, height
    log.gone_weights[count], log.kept_weights[count] = a, b
    weights[kept], seen[kept] = a + b, count + 1


@inline
def _minimax_row(farthest: Array, cluster: int, owners: Array, radii: Array, active: Array, row: Array) -> None:
    """Fill `row` with the minimax radii of the unions with `cluster`. The least is exact, and none is too small.

    `farthest[c, leaf]` is the distance from `leaf` to the farthest leaf of cluster c. `radii` holds that distance
    within each leaf's own cluster.
    """
    row[:] = np.inf
    best = np.inf
    for leaf in range(len(owners)):
        if owners[leaf] != cluster:
            radius = max(farthest[cluster, leaf], radii[leaf])
            row[owners[leaf]], best = min(row[owners[leaf]], radius), min(best, radius)
    for leaf in range(len(owners)):
        if owners[leaf] == cluster and radii[leaf] <= best:
            for other in range(len(owners)):
                if active[other] and other != cluster:
                    radius = max(farthest[other, leaf], radii[leaf])
                    row[other], best = min(row[other], radius), min(best, radius)


@inline
def _merge_minimax(
    farthest: Array, gone: int, kept: int, owners: Array, radii: Array, log: MergeLog, count: int
) -> None:
    prototype = -1
    for leaf in range(len(owners)):
        farthest[kept, leaf] = max(farthest[kept, leaf], farthest[gone, leaf])
        if owners[leaf] == gone or owners[leaf] == kept:
            owners[leaf], radii[leaf] = kept, farthest[kept, leaf]
            if prototype < 0 or radii[leaf] < radii[prototype]:
                prototype = leaf
    log.gone[count], log.kept[count], log.heights[count] = gone, kept, radii[prototype]
    log.prototypes[count] = prototype


@kernel
def nearest_neighbour_chain(rule: int, matrix: Array, weights: Array, log: MergeLog) -> None:
    """Follow nearest neighbours until two are mutual, and merge those. Overwrites `matrix` and `weights`.

    This is valid for linkages under which a merge brings no cluster nearer. The diagonal must be infinite, or 0 for
    minimax linkage.
    """
    n = len(matrix)
    chain, seen, active = np.empty(n, np.int64), np.zeros(n, np.int64), np.ones(n, np.bool_)
    owners, radii, spare = np.arange(n), np.zeros(n), np.empty(n)
    length = first = 0
    for count in range(n - 1):
        if length == 0:
            while not active[first]:
                first += 1
            chain[0], length = first, 1
        while True:
            top = chain[length - 1]
            if rule == MINIMAX:
                _minimax_row(matrix, top, owners, radii, active, spare)
            else:
                _replay_merges(rule, matrix, top, weights, seen, log, count)
            row = spare if rule == MINIMAX else matrix[top]
            nearest = first_least(row)
            if length > 1 and row[chain[length - 2]] <= row[nearest]:
                break
            chain[length], length = nearest, length + 1
        length -= 2
        gone, kept = min(top, chain[length]), max(top, chain[length])
        active[gone] = False
        if rule == MINIMAX:
            _merge_minimax(matrix, gone, kept, owners, radii, log, count)
        else:
            _merge(rule, matrix, gone, kept, weights, seen, log, count)


@kernel
def centroid_linkage(matrix: Array, weights: Array, log: MergeLog) -> None:
    """Always merge the closest pair. Each cluster keeps a lower bound, which is checked when it is the smallest."""
    n = len(matrix)
    seen, bounds = np.zeros(n, np.int64), np.zeros(n)
    for count in range(n - 1):
        while True:
            cluster = first_least(bounds)
            _replay_merges(CENTROID, matrix, cluster, weights, seen, log, count)
            nearest = first_least(matrix[cluster])
            if matrix[cluster, nearest] <= bounds[cluster]:
                break
            bounds[cluster] = matrix[cluster, nearest]
        gone, kept = min(cluster, nearest), max(cluster, nearest)
        _merge(CENTROID, matrix, gone, kept, weights, seen, log, count)
        # Every new distance is in the merged cluster's row, so only its own bound can have become too high.
        bounds[gone], bounds[kept] = np.inf, 0


@kernel
def weigh_for_ward(matrix: Array, weights: Array) -> None:
    """Turn distances into the heights at which Ward's method would join that many copies of each point."""
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            matrix[row, column] *= np.sqrt(2 / (1 / weights[row] + 1 / weights[column]))
