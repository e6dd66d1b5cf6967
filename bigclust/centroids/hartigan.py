"""Hartigan's method for k-means on a few weighted points: move one point at a time to its best group.

It needs only the squared distances. A group's inertia is the sum over its pairs of `weight * weight * square`, divided
by the group's weight.
"""

import numpy as np

from bigclust.core.points import Points
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array

_MAX_SWEEPS = 30  # A safeguard, chosen generously.


def group_points(x: Array, weights: Array, n_groups: int, n_starts: int, generator: np.random.Generator) -> Array:
    """Return the labels of the best grouping from `n_starts` random orders of the points. No group is empty."""
    orders, labels = generator.random((n_starts, len(x))).argsort(), np.zeros(len(x), np.int32)
    _best_grouping(Points(x).squares(x), weights, orders, n_groups, labels)
    return labels


@inline
def _add_point(squares: Array, point: int, weight: float, group: int, sums: Array, totals: Array) -> None:
    """Add a point to a group, or remove it if `weight` is negative.

    `sums[group, point]` is the weighted sum of squared distances from the point to the group's members. `totals` holds
    each group's weight, and its sum over pairs.
    """
    totals[0, group] += weight
    totals[1, group] += weight * sums[group, point]
    for other in range(len(squares)):
        sums[group, other] += weight * squares[point, other]


@inline
def _cost_increase(point: int, weight: float, group: int, sums: Array, totals: Array) -> float:
    mass, pairs = totals[0, group], totals[1, group]
    return (pairs + weight * sums[group, point]) / (mass + weight) - pairs / mass


@kernel
def _best_grouping(squares: Array, weights: Array, orders: Array, n_groups: int, best: Array) -> None:
    """Run from each of `orders`, whose first points start the groups, and put the best labels in `best`."""
    count, least_cost, labels = len(weights), np.inf, np.empty_like(best)
    for order in orders:
        sums, totals, sizes = np.zeros((n_groups, count)), np.zeros((2, n_groups)), np.zeros(n_groups)
        for sweep in range(_MAX_SWEEPS):
            moved = False
            for turn, point in enumerate(order):
                weight, own = weights[point], labels[point] if sweep else -1
                if sweep and sizes[own] == 1:
                    continue
                if sweep:
                    _add_point(squares, point, -weight, own, sums, totals)
                    sizes[own] -= 1
                chosen, lowest = turn % n_groups, np.inf
                for group in range(n_groups if sweep or turn >= n_groups else 0):
                    increase = _cost_increase(point, weight, group, sums, totals)
                    if increase < lowest:
                        chosen, lowest = group, increase
                _add_point(squares, point, weight, chosen, sums, totals)
                labels[point], moved = chosen, moved or chosen != own
                sizes[chosen] += 1
            if not moved:
                break
        cost = 0.0
        for group in range(n_groups):
            cost += totals[1, group] / totals[0, group]
        if cost < least_cost:
            least_cost = cost
            for point in range(count):
                best[point] = labels[point]
