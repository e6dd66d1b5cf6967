"""Looks for a gap between neighbouring clusters, or in a single column.

This finds what a comparison of variances can miss: a small cluster, or a split in one column of many.
"""

import numpy as np

from bigclust.core.block import Array, is_sparse
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.report.coordinates import group_means
from bigclust.report.verdict.noise import smoothed
from bigclust.report.verdict.rows import SampledRows

# These were tuned on the cases of benchmarks/verdict.py.
_MAX_PAIRS, _MANY_CLUSTERS = 8, 48
_MIN_ROWS_PER_COLUMN = 8  # With fewer, a fit can find a direction in which noise has a gap.
_INSIDE = 0.9
_MAX_DEPTH, _MIN_DEVIATIONS = 0.5, 4
_MIN_DISTINCT = 40  # Ratings and codes have gaps between their few values.


def has_valley(pool: SampledRows, seed: Seed) -> bool:
    """Return whether, along the line between some two neighbouring centres, the rows are far sparser midway."""
    x, is_labelled = pool.numbers, pool.clusters >= 0
    names, labels, counts = np.unique(pool.clusters[is_labelled], return_inverse=True, return_counts=True)
    if is_sparse(x) or len(names) < 2 or not 0 < x.shape[1] <= len(x) / _MIN_ROWS_PER_COLUMN:
        return False
    x = smoothed(x, seed.generator())
    centres = group_means(x[is_labelled], labels)
    largest = np.argsort(-counts, kind="stable")[:_MAX_PAIRS]
    nearest = np.argsort(Points(centres[largest]).squares(centres), axis=1, kind="stable")[:, 1]
    pairs = np.column_stack([largest, nearest])
    histograms = [_counts_between(x, centres[pair], np.isin(pool.clusters, names[pair])) for pair in pairs]
    if len(names) > _MANY_CLUSTERS:  # Each has too few rows to show a gap by itself.
        distinct = np.unique(np.sort(pairs, axis=1), axis=0, return_index=True)[1]
        histograms.append(np.sum([histograms[number] for number in distinct], axis=0))
    return any(map(_dips, histograms))


def is_bimodal(column: Array) -> bool:
    """Return whether a column's values are far sparser midway between the two centres that fit them best."""
    values = np.sort(column[np.isfinite(column)]).astype(np.float64)
    if np.count_nonzero(np.diff(values)) < _MIN_DISTINCT:
        return False
    values, sizes = (values - values.mean()) / np.ptp(values), np.arange(1, len(values))
    cut = 1 + (np.square(values.cumsum()[:-1]) / (sizes * sizes[::-1])).argmax()
    low, high = values[:cut].mean(), values[cut:].mean()
    return _dips(_five_bins((values - low) / (high - low)))


def _counts_between(x: Array, ends: Array, is_member: Array) -> Array:
    """Count the rows along a cylinder that is as wide as the two clusters."""
    start, line = ends[0], ends[1] - ends[0]
    if not (squared_length := line @ line):
        return np.zeros(5, int)
    along = (x @ line - start @ line) / squared_length
    across = Points(start[None]).squares(x)[0] - np.square(along) * squared_length
    is_inside = across <= np.quantile(across[is_member], _INSIDE) + 1e-9 * squared_length
    return _five_bins(along[is_inside])


def _five_bins(along: Array) -> Array:
    """Count the values around 0, 1 and each quarter between them."""
    return np.histogram(along, 5, (-1 / 8, 9 / 8))[0]


def _dips(counts: Array) -> bool:
    first, *between, last = counts
    peak, valley = min(first, last), min(between)
    return bool(valley < _MAX_DEPTH * peak and peak - valley > _MIN_DEVIATIONS * np.sqrt(peak + valley))
