"""The compiled loop that compares each row of a block with the centres near its own."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import (
    LANES,
    at,
    bits,
    convert,
    fma,
    load,
    load_first,
    lowest_bit,
    prefetch,
    splat,
    store,
    total,
    totals,
)

GROUP = 8
"""The number of candidates that a row is compared with at once."""
BATCH = 16
"""So many rows of one cluster share a group of candidates while it is in the fastest cache."""

_ROWS_AHEAD = 4  # How far ahead to prefetch. It is a heuristic.
# Hartigan's rule favours small clusters. All rows move at once here, so without damping too many would join the same
# one. A candidate therefore counts as this many rows heavier. With 0, clusters of four rows diverged.
_DAMPING = 4


class Candidates(NamedTuple):
    """What a step needs to know of each cluster."""

    centres: Array
    """Their columns are padded to `LANES`."""
    masses: Array
    normals: Array
    thresholds: Array
    """A row is in the second half of its cluster if `(row - centre) · normal` is above the threshold."""
    groups: Array
    """The candidates, with shape (n_clusters, n_groups, `GROUP`). Nearer groups come first."""
    reach: Array
    """A row whose squared distance from its centre is at most this cannot be nearer to any centre of the group."""


@kernel
def reassign(
    x: Array, weights: Array, old: Array, candidates: Candidates, batch: Array, new: Array, squares: Array
) -> None:
    """Choose each row's `new` half among its own cluster and that cluster's candidates, by Hartigan's rule.

    `squares` receives the squared distances to the `old` centres. Empty `weights` mean all 1. `batch` is working memory
    for `BATCH` padded rows.
    """
    order, starts = _order_by_cluster(old, len(candidates.masses))
    chosen, costs, lanes = np.empty(BATCH, np.int32), np.empty(BATCH), np.empty(GROUP)
    for own in range(len(candidates.masses)):
        for first in range(at(starts, own), at(starts, own + 1), BATCH):
            rows, mass = order[first : min(first + BATCH, at(starts, own + 1))], at(candidates.masses, own)
            for place, row in enumerate(rows):
                ahead = at(order, min(first + place + _ROWS_AHEAD, len(order) - 1))
                squares[row] = _fetch(x, row, ahead, candidates.centres, own, batch, place)
                rest = mass - _weight(weights, row)
                chosen[place], costs[place] = own, squares[row] * mass / rest if rest > 1e-3 * mass else 0
            for group in range(own * candidates.reach.shape[1], (own + 1) * candidates.reach.shape[1]):
                _offer_group(batch, rows, weights, squares, candidates, group, chosen, costs, lanes)
            for place, row in enumerate(rows):
                new[row] = _half(batch, place, candidates, at(chosen, place))


@kernel
def _order_by_cluster(halves: Array, n_clusters: int) -> tuple[Array, Array]:
    """Return the rows in order of cluster, and where each cluster starts. This is a counting sort."""
    order, starts = np.empty(len(halves), np.int32), np.zeros(n_clusters + 2, np.int32)
    for half in halves:
        starts[half // 2 + 2] += 1
    for cluster in range(n_clusters):
        starts[cluster + 2] += starts[cluster + 1]
    for row, half in enumerate(halves):
        order[starts[half // 2 + 1]] = row
        starts[half // 2 + 1] += 1
    return order, starts


@inline
def _weight(weights: Array, row: int) -> float:
    return at(weights, row) if len(weights) else 1.0


@inline
def _add_square(values: Any, centres: Array, offset: int, squares: Any) -> Any:
    difference = values - load(centres, offset, LANES)
    return fma(difference, difference, squares)


@inline
def _fetch(x: Array, row: int, ahead: int, centres: Array, own: int, batch: Array, place: int) -> float:
    """Copy a row into the batch, and return its squared distance from its `own` centre."""
    width, span = x.shape[1], centres.shape[1]
    squares = splat(centres.dtype.type(0), LANES)
    for column in range(0, width, LANES):
        prefetch(x, ahead * width + column)
        values = load_first(x, row * width + column, width - column, LANES)
        store(batch, place * span + column, values)
        squares = _add_square(values, centres, own * span + column, squares)
    return total(squares)


@inline
def _offer_group(
    batch: Array,
    rows: Array,
    weights: Array,
    squares: Array,
    candidates: Candidates,
    group: int,
    chosen: Array,
    costs: Array,
    lanes: Array,
) -> None:
    """Update `chosen` and `costs` for each row of the batch that would add less inertia to a cluster of the group."""
    first = group * GROUP
    for member in range(GROUP):
        store(lanes, member, at(candidates.masses, at(candidates.groups, first + member)))
    masses = load(lanes, 0, GROUP)
    for place in range(len(rows)):
        if at(squares, at(rows, place)) <= at(candidates.reach, group):
            continue
        weight = _weight(weights, at(rows, place))
        damped = masses + _DAMPING * weight
        added = (
            _squares_to_group(batch, place, candidates.centres, candidates.groups, first) * damped / (damped + weight)
        )
        store(lanes, 0, added)
        pending = bits(added < at(costs, place))
        while pending:
            member = lowest_bit(pending)
            pending &= pending - 1
            if at(lanes, member) < at(costs, place):
                store(costs, place, at(lanes, member))
                store(chosen, place, at(candidates.groups, first + member))


@inline
def _squares_to_group(batch: Array, place: int, centres: Array, groups: Array, first: int) -> Any:
    span = centres.shape[1]
    a = b = c = d = e = f = g = h = splat(centres.dtype.type(0), LANES)
    for column in range(0, span, LANES):
        values = load(batch, place * span + column, LANES)
        a = _add_square(values, centres, at(groups, first) * span + column, a)
        b = _add_square(values, centres, at(groups, first + 1) * span + column, b)
        c = _add_square(values, centres, at(groups, first + 2) * span + column, c)
        d = _add_square(values, centres, at(groups, first + 3) * span + column, d)
        e = _add_square(values, centres, at(groups, first + 4) * span + column, e)
        f = _add_square(values, centres, at(groups, first + 5) * span + column, f)
        g = _add_square(values, centres, at(groups, first + 6) * span + column, g)
        h = _add_square(values, centres, at(groups, first + 7) * span + column, h)
    return convert(totals((a, b, c, d, e, f, g, h)), np.float64)


@inline
def _half(batch: Array, place: int, candidates: Candidates, cluster: int) -> int:
    """Return the half of `cluster` in which a row of the batch lies."""
    span, width = candidates.centres.shape[1], candidates.normals.shape[1]
    products = splat(batch.dtype.type(0), LANES)
    for column in range(0, span, LANES):
        residual = load(batch, place * span + column, LANES) - load(candidates.centres, cluster * span + column, LANES)
        normal = load_first(candidates.normals, cluster * width + column, width - column, LANES)
        products = fma(residual, normal, products)
    return 2 * cluster + (total(products) > at(candidates.thresholds, cluster))
