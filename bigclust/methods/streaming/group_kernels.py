"""Means, splits and merges of all the groups of some weighted items at once."""

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.kdtree import LEAF, leaf_to_point
from bigclust.simd.tile import Array
from bigclust.simd.vector import (
    HALF,
    at,
    convert,
    fma,
    load,
    load_first,
    minimum,
    splat,
    store,
    total,
    where,
)


@kernel
def move_to_means(x: Array, masses: Array, labels: Array, centres: Array, totals: Array, squares: Array) -> float:
    """Move the `centres` to the means of their rows, and return the cost that this saves.

    `squares` get the rows' distances before the move, and `totals` the clusters' weights and costs after it.
    """
    count, width = centres.shape
    span = -(-width // HALF) * HALF
    sums, saved = np.zeros(count * span), 0.0
    for row in range(len(x)):
        label, mass, powers = at(labels, row), at(masses, row), splat(np.float64(0), HALF)
        for column in range(0, width, HALF):
            gap = convert(load_first(x, row * width + column, width - column, HALF), np.float64)
            gap = gap - convert(load_first(centres, label * width + column, width - column, HALF), np.float64)
            store(sums, label * span + column, fma(gap, mass, load(sums, label * span + column, HALF)))
            powers = fma(gap, gap, powers)
        store(squares, row, total(powers))
        store(totals, label, at(totals, label) + mass)
        store(totals, count + label, at(totals, count + label) + mass * at(squares, row))
    for label in range(count):
        weight = totals[0, label]
        if weight > 0:
            moved = 0.0
            for column in range(width):
                step = at(sums, label * span + column) / weight
                store(centres, label * width + column, at(centres, label * width + column) + step)
                moved += step * step
            totals[1, label], saved = max(totals[1, label] - weight * moved, 0.0), saved + weight * moved
    return saved


@kernel
def face_apart(x: Array, odds: Array, labels: Array, luck: Array, halves: Array) -> None:
    """`halves` has each centre twice. Put one on a row drawn by `odds`, and the other at its mirror image."""
    totals = np.zeros(len(luck))
    for row in range(len(x)):
        totals[labels[row]] += odds[row]
    for label in range(len(luck)):
        luck[label] *= totals[label]
    for row in range(len(x)):
        label = labels[row]
        if 0 <= luck[label] < odds[row]:
            for column in range(x.shape[1]):
                halves[2 * label, column] += halves[2 * label, column] - x[row, column]
                halves[2 * label + 1, column] = x[row, column]
        luck[label] -= odds[row]


@kernel
def take_sides(x: Array, labels: Array, halves: Array, sides: Array) -> None:
    """For each row, the nearer of its cluster's two `halves`."""
    for row in range(len(x)):
        first = 2 * at(labels, row)
        store(
            sides, row, first + (squared_distance(x, row, halves, first + 1) < squared_distance(x, row, halves, first))
        )


@inline
def _cheapest_partner(columns: Array, weights: Array, item: int, lanes: Array) -> tuple[int, float]:
    weight, least, starts = at(weights, item), splat(np.inf, LEAF), splat(np.float64(0), LEAF)
    store(weights, item, 0)
    for first in range(0, len(weights), LEAF):
        others = load(weights, first, LEAF)
        costs = leaf_to_point(columns, first, LEAF, columns, item, 2) * (others / (others + weight) * weight)
        costs = where(others > 0, minimum(costs, 1e308), np.inf)
        starts, least = where(costs < least, first, starts), minimum(costs, least)
    store(weights, item, weight)
    store(lanes, 0, least)
    store(lanes, LEAF, starts)
    best = 0
    for lane in range(LEAF):
        best = lane if at(lanes, lane) < at(lanes, best) else best
    return int(at(lanes, LEAF + best)) + best, at(lanes, best)


@kernel
def merge_cheapest(columns: Array, weights: Array, costs: Array, pairs: Array, prices: Array) -> None:
    """Ward's first merges, as `pairs` of members and the `prices` that they add to the cost.

    `columns` are the items' means, transposed. They and `weights` are padded with zeros to `LEAF`, and are used up.
    So are `costs`, which start at no more than each item's price with any heavier one.
    """
    count, lanes, partners, merge = len(costs), np.empty(2 * LEAF), np.full(len(costs), -1), 0
    while merge < len(prices):
        kept = 0
        for item in range(count):
            kept = item if at(costs, item) < at(costs, kept) else kept
        gone = partners[kept]
        if gone < 0:  # A merge makes nothing cheaper, so an outdated cost is a lower bound until it matters.
            partners[kept], costs[kept] = _cheapest_partner(columns, weights, kept, lanes)
            continue
        pairs[0, merge], pairs[1, merge], prices[merge] = kept, gone, costs[kept]
        weights[kept] += weights[gone]
        for column in range(len(columns)):
            columns[column, kept] += (columns[column, gone] - columns[column, kept]) * (weights[gone] / weights[kept])
        weights[gone], costs[gone], merge = 0, np.inf, merge + 1
        for item in range(count):
            partner = at(partners, item)
            store(partners, item, -1 if (partner == kept) | (partner == gone) else partner)
