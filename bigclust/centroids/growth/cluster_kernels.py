"""The compiled loops that keep the sums of the clusters' halves, and choose which clusters to split and merge."""

import numpy as np

from bigclust.core.sums import Sums
from bigclust.simd.distance import squared_distance
from bigclust.simd.heap import offer
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, fma, load_first, splat, total


@kernel
def add_moves(x: Array, weights: Array, rows: Array, halves: Array, slots: Array, centres: Array, out: Sums) -> None:
    """Subtract each of `rows` from its old half in `halves[0]`, unless that is -1, and add it to that in `halves[1]`.

    `slots` gives the position in `out` of each half. Empty `weights` mean all 1.
    """
    for position, row in enumerate(rows):
        weight = weights[row] if len(weights) else 1.0
        for half, sign in ((halves[0, position], -1), (halves[1, position], 1)):
            if half >= 0 and weight > 0:
                slot = slots[half]
                out.weights[slot, 0] += sign * weight
                out.counts[slot] += sign
                _add_difference(out.sums[slot], sign * weight, x[row], centres[half // 2])


@kernel
def regroup(centres: Array, sums: Sums, targets: Array, new_centres: Array, out: Sums) -> None:
    """Add the sums of each half to those of its target half, about that half's centre in `new_centres`."""
    for half, target in enumerate(targets):
        out.weights[target, 0] += sums.weights[half, 0]
        out.counts[target] += sums.counts[half]
        source, residual = sums.sums[half], out.sums[target]
        for column in range(len(source)):
            residual[column] += source[column]
        _add_difference(residual, sums.weights[half, 0], centres[half // 2], new_centres[target // 2])


@kernel
def recentre(old: Array, sums: Sums, spherical: bool, new: Array, masses: Array) -> None:
    """Put the clusters' means in `new` and their weights in `masses`, and make `sums` relative to those means.

    A spherical mean is scaled to unit length, and its weight is multiplied by the length that it had. The Euclidean
    formulas for the cost of a merge or a move then hold on the sphere too, to first order.
    """
    real = old.dtype.type
    for half in range(len(sums.counts)):
        if sums.counts[half] == 0 or sums.weights[half, 0] <= 0:  # Only rounding errors are left.
            sums.sums[half], sums.weights[half] = 0, 0
    for cluster in range(len(old)):
        before, centre, left, right = old[cluster], new[cluster], sums.sums[2 * cluster], sums.sums[2 * cluster + 1]
        left_weight, right_weight = sums.weights[2 * cluster, 0], sums.weights[2 * cluster + 1, 0]
        mass = left_weight + right_weight
        factor = real(1 / mass if mass else 0)
        for column in range(len(centre)):
            centre[column] = before[column] + (left[column] + right[column]) * factor
        length = np.sqrt(_dot(centre, centre)) if spherical else 0.0
        if length > 0:
            for column in range(len(centre)):
                centre[column] /= length
        masses[cluster] = mass * length if length > 0 else mass
        _add_difference(left, left_weight, before, centre)
        _add_difference(right, right_weight, before, centre)


@kernel
def bisect(sums: Sums, masses: Array, fallback: Array, normals: Array, thresholds: Array, gains: Array) -> None:
    """Find the plane midway between the means of each cluster's halves, and what splitting the cluster would save.

    If a half is empty, the plane passes through the centre with the normal `fallback`.
    """
    real = normals.dtype.type
    for cluster, normal in enumerate(normals):
        left, right = sums.sums[2 * cluster], sums.sums[2 * cluster + 1]
        left_weight, right_weight = sums.weights[2 * cluster, 0], sums.weights[2 * cluster + 1, 0]
        if left_weight and right_weight:
            per_left, per_right = real(1 / left_weight), real(1 / right_weight)
            for column in range(len(normal)):
                normal[column] = right[column] * per_right - left[column] * per_left
            thresholds[cluster] = (_dot(normal, left) / left_weight + _dot(normal, right) / right_weight) / 2
            gains[cluster] = left_weight / masses[cluster] * right_weight * _dot(normal, normal)
        else:
            for column in range(len(normal)):
                normal[column] = fallback[column]
            thresholds[cluster] = gains[cluster] = 0


@kernel
def nearest_among(x: Array, centres: Array, candidates: Array, squares: Array, indices: Array) -> None:
    """Offer each row's sorted `candidates` among the centres to its heap, passing over any repeats."""
    for row, own in enumerate(candidates):
        for place, other in enumerate(own):
            if place == 0 or other != own[place - 1]:
                offer(squares, indices, row, squared_distance(x, row, centres, other), other)


@kernel
def cheapest_merges(centres: Array, masses: Array, neighbours: Array, partners: Array, costs: Array) -> None:
    """Find the neighbour with which each cluster merges most cheaply, and that cost by Ward's formula."""
    for own in range(len(centres)):
        partners[own], costs[own] = own, np.inf
        for other in neighbours[own]:
            cost = squared_distance(centres, own, centres, other) / (1 / masses[own] + 1 / masses[other])
            if other != own and cost < costs[own]:
                partners[own], costs[own] = other, cost


@kernel
def choose_splits(
    splits: Array, gains: Array, merges: Array, partners: Array, costs: Array, n_free: int, n_parts: Array
) -> None:
    """Set `n_parts` to 2 for the clusters to split, and to 0 for those to merge into their partners.

    `splits` and `merges` list the clusters from the most promising. After the first `n_free` splits, each one must save
    more than a merge costs. No cluster takes part in two changes.
    """
    is_taken, position = np.zeros(len(gains), np.bool_), 0
    for cluster in splits:
        if is_taken[cluster]:
            continue
        is_taken[cluster] = True
        if n_free > 0:
            n_free -= 1
        else:
            while position < len(merges) and (is_taken[merges[position]] or is_taken[partners[merges[position]]]):
                position += 1
            if position == len(merges) or costs[merges[position]] >= gains[cluster]:
                return
            merged = merges[position]
            n_parts[merged], is_taken[merged], is_taken[partners[merged]] = 0, True, True
        n_parts[cluster] = 2


@inline
def _add_difference(out: Array, weight: float, values: Array, centre: Array) -> None:
    factor = out.dtype.type(weight)
    for column in range(len(out)):
        out[column] += factor * (values[column] - centre[column])


@inline
def _dot(left: Array, right: Array) -> float:
    products = splat(left.dtype.type(0), LANES)
    for column in range(0, len(left), LANES):
        count = len(left) - column
        products = fma(load_first(left, column, count, LANES), load_first(right, column, count, LANES), products)
    return total(products)
