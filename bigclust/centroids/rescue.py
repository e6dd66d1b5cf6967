"""Gives a centre to a few far rows that a summary undercounted, when exact figures show that it pays."""

import numpy as np

from bigclust.centroids.inertia import Audit
from bigclust.centroids.lloyd import completed
from bigclust.core.block import Array
from bigclust.core.blocks import even_ranges
from bigclust.core.points import Points

_GROUPS_TRIED = 16


def far_rows_wanted(width: int) -> int:
    return min(256, max(8, 2**18 // width))


def rescue(centres: Array, result: Audit) -> Array | None:
    """Centres of lower cost, two being merged to free one for far rows; None if that would gain nothing."""
    if len(centres) < 2 or not len(result.far.labels):
        return None
    gain, place = _best_group(centres, result)
    loss, kept, freed = cheapest_merge(centres, result.weights)
    if gain <= loss + 1e-9 * result.cost:
        return None
    pair, moved = [kept, freed], centres.copy()
    moved[kept] = np.average(centres[pair], axis=0, weights=result.weights[pair] + 1e-300)
    moved[freed] = place
    return moved


def _best_group(centres: Array, result: Audit) -> tuple[float, Array]:
    """The most that one new centre is sure to save among the far rows, and where it stands."""
    far = result.far
    x = completed(far, centres)
    members = (Points(x[:_GROUPS_TRIED]).squares(x) < far.squares) * far.weights
    places = (members @ x / members.sum(axis=1, keepdims=True)).astype(x.dtype)
    gains = np.maximum(far.squares - Points(places).squares(x), 0) @ far.weights
    return gains.max(), places[gains.argmax()]


def cheapest_merge(centres: Array, weights: Array) -> tuple[float, int, int]:
    """The least that merging two clusters adds to the cost (Ward 1963), and which they are."""
    best = np.inf, 0, 0
    for rows in even_ranges(len(centres), 256):
        own = weights[rows, None]
        losses = Points(centres[rows]).squares(centres) * (own * weights / (own + weights + 1e-300))
        losses[np.arange(len(rows)), rows] = np.inf
        row, column = divmod(int(losses.argmin()), len(centres))
        best = min(best, (losses[row, column], rows[row], column))
    return best
