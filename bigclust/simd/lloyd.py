"""The bookkeeping of Lloyd steps: which rows must look again, and each cluster's running sum."""

from typing import Any

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.nearest import NearestBounds, search_into
from bigclust.simd.screen import Panel, fill_panel
from bigclust.simd.tile import TILE, Array
from bigclust.simd.vector import HALF, at, convert, load, load_first, prefetch, splat, store, where

# Bounds are float32, so each update is rounded outwards.
_UP, _DOWN = np.float32(1 + 2**-22), np.float32(1 - 2**-22)
_AHEAD = 8


@kernel
def age_bounds(labels: Array, upper: Array, lower: Array, drift: Array, others: Any, due: Array) -> int:
    """Loosen each row's bounds by the centres' drift (Hamerly 2010), and list in `due` those that cross.

    `drift[label + 1]` is the drift of a row's own centre, and `others` bounds that of the rest.
    """
    count = 0
    for row in range(len(labels)):
        own = (at(upper, row) + at(drift, at(labels, row) + 1)) * _UP
        rest = (at(lower, row) - others) * _DOWN
        store(upper, row, own)
        store(lower, row, rest)
        store(due, count, row)
        count += not own < rest
    return count


@kernel
def split_due(due: Array, upper: Array, lower: Array, refund: Any, hopeful: Array) -> int:
    """Move to `hopeful` the rows whose bounds only the fastest centres broke, and give them `refund` back."""
    count = 0
    for position in range(len(due)):
        row = at(due, position)
        bound = at(lower, row)
        refunded = bound + refund - (abs(bound) + refund) * np.float32(2**-20)
        store(lower, row, refunded)
        store(hopeful, count, row)
        store(due, position - count, row)
        count += at(upper, row) < refunded
    return count


@kernel
def meet_movers(
    rows: Array,
    found: NearestBounds,
    movers: Array,
    labels: Array,
    upper: Array,
    lower: Array,
    due: Array,
    count: int,
) -> int:
    """Bring the fastest centres' new distances into the bounds, and append to `due` the rows that cross."""
    for position in range(len(rows)):
        row = at(rows, position)
        is_own = at(movers, at(found.labels, position)) == at(labels, row)
        own = min(at(upper, row), at(found.upper, position)) if is_own else at(upper, row)
        rest = min(at(lower, row), at(found.lower, position) if is_own else at(found.floor, position))
        store(upper, row, own)
        store(lower, row, rest)
        store(due, count, row)
        count += not own < rest
    return count


@kernel
def record(rows: Array, found: NearestBounds, labels: Array, upper: Array, lower: Array) -> int:
    """Take over new labels and bounds. Packs the rows that changed into `rows`, old labels into `found`."""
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
    """Add in twice float64's precision (Knuth's two-sum), so that the order of arrivals leaves no trace."""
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
    """Move `x[rows]` from their `old` clusters' totals to their new ones. Empty `weights` are all 1.

    A row of `sums` holds the weighted sums, padded to `HALF`, then as many lanes of total weight
    or, if it has room, the weight observed in each column.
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
    """Put how far each centre moved in `drift[1:]`, rounded up, and return the most."""
    most = np.float32(0)
    for centre in range(len(new)):
        square = squared_distance(old, centre, new, centre)
        moved = np.float32(np.sqrt(square)) * _UP + np.float32(1e-37) if square else np.float32(0)
        store(drift, centre + 1, moved)
        most = max(most, moved)
    return min(most, np.float32(1e38))


@kernel
def recentre(sums: Array, weights: Array, old: Array, new: Array) -> None:
    """Divide `sums` by `weights`, which has one column or one for each. Keeps `old` where nothing was seen."""
    for centre in range(len(old)):
        for column in range(old.shape[1]):
            weight = weights[centre, min(column, weights.shape[1] - 1)]
            mean, before = sums[centre, column] / weight, old[centre, column]
            # The mean of equal rows can miss them in the last bits; their centre must rest on them.
            new[centre, column] = mean if weight > 0 and abs(mean - before) > abs(before) * 2e-15 else before


@kernel
def take_steps(
    x: Array,
    weights: Array,
    marks: tuple[Array, Array, Array],
    totals: tuple[Array, Array, Array],
    centres: Array,
    panel: Panel,
    allowance: float,
    limits: tuple[float, float],
    shifts: Array,
) -> tuple[int, bool]:
    """The kernels above in a loop, for complete rows whose `marks` and `totals` are those of `centres`.

    `panel` is a view of `centres`, and all stay in step. Stops before a step from an empty cluster, or after one whose
    squared moves, plain or weighted, are within `limits`. Returns how many `shifts` it filled, and whether it settled.
    """
    (labels, upper, lower), (sums, _, counts), count = marks, totals, len(centres)
    moved, masses, drift = np.empty_like(centres), np.empty((count, 1)), np.zeros(count + 1, np.float32)
    due, bounds = np.empty(len(x), np.int32), np.empty((3, len(x) + TILE), np.float32)
    found = NearestBounds(np.empty(len(x) + TILE, np.int32), bounds[0], bounds[1], bounds[2])
    for step in range(len(shifts)):
        for centre in range(count):
            if not counts[centre]:
                return step, False
            masses[centre, 0] = sums[centre, sums.shape[1] - HALF] if len(weights) else counts[centre]
        recentre(sums, masses, panel.points, moved)
        most, shift, gain = measure_drift(panel.points, moved, drift), 0.0, 0.0
        for centre in range(count):
            square = squared_distance(moved, centre, centres, centre)
            shift, gain = shift + square, gain + square * masses[centre, 0]
        for cell in range(centres.size):
            store(centres, cell, at(moved, cell))
        shifts[step], panel = shift, Panel(*(panel[:-2] + fill_panel(*panel[:-2])))
        rows = due[: age_bounds(labels, upper, lower, drift, most, due) if most else 0]
        # A literal True would have Numba compile the search a second time.
        search_into(x, rows, panel, np.bool_(True), allowance, found.labels, bounds)
        transfer(x, weights, rows[: record(rows, found, labels, upper, lower)], found.labels, labels, *totals)
        if shift <= limits[0] or gain <= limits[1]:
            return step + 1, True
    return len(shifts), False
