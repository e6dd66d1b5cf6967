"""The kernels of a Lloyd step: they maintain Hamerly bounds, and each cluster's running sum."""

from typing import Any

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.nearest import NearestBounds
from bigclust.simd.tile import Array
from bigclust.simd.vector import HALF, at, convert, load, load_first, prefetch, splat, store, where

# Bounds are float32, so each update is rounded outwards.
_UP, _DOWN = np.float32(1 + 2**-22), np.float32(1 - 2**-22)
_AHEAD = 8  # How many rows ahead to prefetch. It is a heuristic.


@kernel
def loosen_bounds(labels: Array, upper: Array, lower: Array, drift: Array, max_drift: Any, to_search: Array) -> int:
    """Loosen each row's bounds by the centres' drift (Hamerly 2010). List and count the rows whose bounds cross.

    `drift[label + 1]` is how far a row's own centre moved, and `max_drift` bounds how far any other did.
    """
    count = 0
    for row in range(len(labels)):
        own = (at(upper, row) + at(drift, at(labels, row) + 1)) * _UP
        rest = (at(lower, row) - max_drift) * _DOWN
        store(upper, row, own)
        store(lower, row, rest)
        store(to_search, count, row)
        count += not own < rest
    return count


@kernel
def separate_rows(to_search: Array, upper: Array, lower: Array, excess: Any, separated: Array) -> int:
    """Move to `separated`, and count, the rows whose bounds crossed only because of the fastest centres.

    `excess` is how much farther those centres moved than the rest. It is added back to the lower bounds.
    """
    count = 0
    for position in range(len(to_search)):
        row = at(to_search, position)
        bound = at(lower, row)
        restored = bound + excess - (abs(bound) + excess) * np.float32(2**-20)
        store(lower, row, restored)
        store(separated, count, row)
        store(to_search, position - count, row)
        count += at(upper, row) < restored
    return count


@kernel
def tighten_bounds(
    rows: Array,
    found: NearestBounds,
    fastest: Array,
    labels: Array,
    upper: Array,
    lower: Array,
    to_search: Array,
    count: int,
) -> int:
    """Update the bounds with a search of the `fastest` centres. Append to `to_search` the rows whose bounds cross."""
    for position in range(len(rows)):
        row = at(rows, position)
        is_own = at(fastest, at(found.labels, position)) == at(labels, row)
        own = min(at(upper, row), at(found.upper, position)) if is_own else at(upper, row)
        rest = min(at(lower, row), at(found.lower, position) if is_own else at(found.floor, position))
        store(upper, row, own)
        store(lower, row, rest)
        store(to_search, count, row)
        count += not own < rest
    return count


@kernel
def record_search(rows: Array, found: NearestBounds, labels: Array, upper: Array, lower: Array) -> int:
    """Store new labels and bounds, and count the rows that changed cluster.

    Those rows are moved to the front of `rows`, and their old labels to the front of `found.labels`.
    """
    count = 0
    for position in range(len(rows)):
        row = at(rows, position)
        old, new = at(labels, row), at(found.labels, position)
        store(labels, row, new)
        store(upper, row, at(found.upper, position))
        store(lower, row, at(found.lower, position))
        store(rows, count, row)
        store(found.labels, count, old)
        count += old != new
    return count


@inline
def _add(sums: Array, residues: Array, offset: int, values: Any) -> None:
    """Add in twice float64's precision (Knuth's two-sum), so that the result does not depend on the order."""
    before = load(sums, offset, HALF)
    after = before + values
    taken = after - before
    residue = (before - (after - taken)) + (values - taken) + load(residues, offset, HALF)
    rounded = after + residue
    store(sums, offset, rounded)
    store(residues, offset, residue - (rounded - after))


@kernel
def transfer(
    x: Array,
    weights: Array,
    rows: Array,
    old: Array,
    labels: Array,
    sums: Array,
    residues: Array,
    counts: Array,
) -> None:
    """Move `x[rows]` from the sums of their `old` clusters to those of their new ones. Empty `weights` mean all 1.

    A row of `sums` holds the weighted sums, padded to `HALF`, and then `HALF` copies of the total weight. If the rows
    have missing values, the weight observed in each column follows.
    """
    width, stride = x.shape[1], sums.shape[1]
    span = -(-width // HALF) * HALF
    for position in range(len(rows)):
        row = at(rows, position)
        for column in range(0, width, HALF):
            prefetch(x, at(rows, min(position + _AHEAD, len(rows) - 1)) * width + column)
        weight = at(weights, row) if len(weights) else 1.0
        if weight == 0:
            continue
        for cluster, sign in ((at(labels, row), 1), (at(old, position), -1)):
            if cluster < 0:
                continue
            store(counts, cluster, at(counts, cluster) + sign)
            signed = splat(sign * weight, HALF)
            for column in range(0, width, HALF):
                values = convert(load_first(x, row * width + column, width - column, HALF), np.float64)
                observed = values == values
                _add(sums, residues, cluster * stride + column, where(observed, values * signed, 0))
                if stride > span + HALF:
                    _add(sums, residues, cluster * stride + span + HALF + column, where(observed, signed, 0))
            if len(weights):
                _add(sums, residues, cluster * stride + span, signed)


@kernel
def measure_drift(old: Array, new: Array, drift: Array) -> np.float32:
    """Put the distance that each centre moved in `drift[1:]`, rounded up, and return the largest."""
    max_drift = np.float32(0)
    for centre in range(len(new)):
        square = squared_distance(old, centre, new, centre)
        moved = np.float32(np.sqrt(square)) * _UP + np.float32(1e-37) if square else np.float32(0)
        store(drift, centre + 1, moved)
        max_drift = max(max_drift, moved)
    return min(max_drift, np.float32(1e38))


@kernel
def recentre(sums: Array, weights: Array, old: Array, new: Array) -> None:
    """Divide `sums` by `weights`, which has one column or one for each. Where a weight is 0, `old` is kept."""
    for centre in range(len(old)):
        for column in range(old.shape[1]):
            weight = weights[centre, min(column, weights.shape[1] - 1)]
            mean, before = sums[centre, column] / weight, old[centre, column]
            # The mean of equal rows can differ from them in the last bits, but their centre must equal them.
            new[centre, column] = mean if weight > 0 and abs(mean - before) > abs(before) * 2e-15 else before


@kernel
def add_rows(values: Array, rows: Array, out: Array) -> None:
    """Add each row of `values` to the row of `out` that `rows` names."""
    for position, row in enumerate(rows):
        source, target = values[position], out[row]
        for column in range(len(source)):
            target[column] += source[column]
