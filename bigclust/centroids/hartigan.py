"""Hartigan's moves among a few weighted points, from their squared distances alone.

A group costs the sum over its pairs of `weight * weight * square`, over its own weight.
"""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array

_MOST_SWEEPS = 30


@inline
def _shift(squares: Array, point: int, weight: float, group: int, pulls: Array, totals: Array) -> None:
    """Add a point to a group or, with its weight negated, take it out."""
    totals[0, group] += weight
    totals[1, group] += weight * pulls[group, point]
    for other in range(len(squares)):
        pulls[group, other] += weight * squares[point, other]


@inline
def _rise(point: int, weight: float, group: int, pulls: Array, totals: Array) -> float:
    mass, pairs = totals[0, group], totals[1, group]
    return (pairs + weight * pulls[group, point]) / (mass + weight) - pairs / mass


@kernel
def regroup(squares: Array, weights: Array, orders: Array, n_groups: int, best: Array) -> None:
    """Fill in the `best` labels of those reached from each of `orders`, whose first points found the groups."""
    count, least, labels = len(weights), np.inf, np.empty_like(best)
    for order in orders:
        pulls, totals, sizes = np.zeros((n_groups, count)), np.zeros((2, n_groups)), np.zeros(n_groups)
        for sweep in range(_MOST_SWEEPS):
            moved = False
            for turn, point in enumerate(order):
                weight, own = weights[point], labels[point] if sweep else -1
                if sweep and sizes[own] == 1:
                    continue
                if sweep:
                    _shift(squares, point, -weight, own, pulls, totals)
                    sizes[own] -= 1
                chosen, lowest = turn % n_groups, np.inf
                for group in range(n_groups if sweep or turn >= n_groups else 0):
                    rise = _rise(point, weight, group, pulls, totals)
                    if rise < lowest:
                        chosen, lowest = group, rise
                _shift(squares, point, weight, chosen, pulls, totals)
                labels[point], moved = chosen, moved or chosen != own
                sizes[chosen] += 1
            if not moved:
                break
        cost = 0.0
        for group in range(n_groups):
            cost += totals[1, group] / totals[0, group]
        if cost < least:
            least = cost
            for point in range(count):
                best[point] = labels[point]
