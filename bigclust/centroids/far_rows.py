"""Gives a centre to a few far rows that the summary undercounted, when figures from all rows show that it helps."""

import numpy as np

from bigclust.centroids.inertia import Evaluation, FarRows
from bigclust.centroids.ward import ward_merges
from bigclust.core.block import Array
from bigclust.core.points import Points

_N_CANDIDATES = 16  # How many of the farthest rows are tried as the new centre. It is a heuristic.


def n_far_rows(width: int) -> int:
    """Return how many far rows a pass should keep, so that they take little memory."""
    return min(256, max(8, 2**18 // width))


def centres_for_far_rows(centres: Array, result: Evaluation) -> Array | None:
    """Merge two clusters and move the freed centre to the far rows. Return None unless that lowers the inertia."""
    if len(centres) < 2 or not len(result.far.labels):
        return None
    gain, position = _best_new_centre(centres, result.far)
    merge = ward_merges(centres, result.weights, len(centres) - 1)
    if gain <= merge.costs[0] + 1e-9 * result.inertia:
        return None
    pair, moved = merge.pairs[:, 0], centres.copy()
    moved[pair] = np.average(centres[pair], axis=0, weights=result.weights[pair] + 1e-300), position
    return moved


def _best_new_centre(centres: Array, far: FarRows) -> tuple[float, Array]:
    """Return the most that one new centre is sure to save among the far rows, and its position."""
    x = far.imputed(centres)
    members = (Points(x[:_N_CANDIDATES]).squares(x) < far.squares) * far.weights
    means = (members @ x / members.sum(axis=1, keepdims=True)).astype(x.dtype)
    gains = np.maximum(far.squares - Points(means).squares(x), 0) @ far.weights
    return gains.max(), means[gains.argmax()]
