"""Measures each cluster's silhouette, and its stability: the mean Jaccard overlap of Hennig's clusterboot (2007).

A method's settings, such as a radius, mean something else on a sample, and some methods would take too long. So each
resample is clustered by k-means and, for a model with no centres, also by growing regions through dense rows.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, is_sparse, ratio
from bigclust.core.blocks import even_slices
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.report.principal_axes import reduced
from bigclust.report.verdict import kmeans
from bigclust.report.verdict.rows import SampledRows
from bigclust.scores.silhouette import widths
from bigclust.simd.jit import kernel

# These were tuned against a full clusterboot, on the cases of benchmarks/verdict.py.
MAX_ROWS_FOR_REGIONS = 4096
_N_RESAMPLES = 8
_FRESH_STEPS, _GIVEN_STEPS = 16, 7
_WIDTHS = 24, 64
_POOR_FIT, _POOR_FIT_OF_ONE_CLUSTER = 0.01, 0.25  # A poor fit's extra cost, as a share of all or of one cluster's.
_SEEDS_PER_REGION = 2
_STRIP_CELLS = 2**20

KMEANS, REGIONS = "k-means", "region growing"
Reclustering = Callable[[Array, Array, Seed], Array]
"""Takes the distinct rows of a resample and their weights, and returns their new clusters."""


class Stability(NamedTuple):
    overlaps: Array
    """Each cluster's mean Jaccard overlap with its best match."""
    by: str
    """What clustered the resamples."""


def silhouettes(rows: SampledRows) -> Array:
    """Return the mean silhouette of each cluster. The rows must be sorted by cluster, and all be in one."""
    _, firsts, labels = np.unique(rows.clusters, return_index=True, return_inverse=True)
    x, weights, sizes = rows.x, rows.weights, np.bincount(labels, rows.weights)
    x, values = x if is_sparse(x) else kmeans.centred(x, rows.dtype), []
    for own in even_slices(rows.n_rows, 1 + _STRIP_CELLS // rows.n_rows):
        sums = np.add.reduceat(np.sqrt(Points(x[own]).squares(x)) * weights, firsts, axis=1)
        values.append(widths(sums, labels[own], sizes, weights[own]))
    return np.bincount(labels, weights * np.concatenate(values)) / sizes


def stability(rows: SampledRows, ways: Collection[str], seed: Seed) -> Stability:
    """Return the overlaps under whichever of the `ways` to recluster finds the clusters again more often."""
    labels = np.unique(rows.clusters, return_inverse=True)[1]
    k = int(labels.max()) + 1
    x = kmeans.centred(reduced(rows.x, int(np.clip(k, *_WIDTHS))), rows.dtype)

    def by_kmeans(drawn: Array, weights: Array, seed: Seed) -> Array:
        # A quick fit can miss a plain cluster that a thorough one never would. The given clusters show if it has.
        block = Block(x[drawn], weights)
        fresh = kmeans.from_scratch(block, k, seed, _FRESH_STEPS)
        given = kmeans.from_clusters(block, labels[drawn], _GIVEN_STEPS)
        is_poor = fresh.cost > given.cost * (1 + min(_POOR_FIT, _POOR_FIT_OF_ONE_CLUSTER / k))
        return given.labels if is_poor else fresh.labels

    def by_regions(drawn: Array, weights: Array, seed: Seed) -> Array:
        order, own = seed.generator().permutation(len(drawn)), labels[drawn]
        seeds = np.concatenate([order[own[order] == label][:_SEEDS_PER_REGION] for label in range(k)])
        found, costs = own.copy(), np.full(len(drawn), np.inf)
        costs[seeds] = 0
        _grow_regions(squares, drawn, costs, found)
        return found

    results = [Stability(_mean_overlaps(labels, rows.weights, by_kmeans, seed), KMEANS)] if KMEANS in ways else []
    if REGIONS in ways:
        squares = Points(x).squares(x)
        results.append(Stability(_mean_overlaps(labels, rows.weights, by_regions, seed), REGIONS))
    return max(results, key=lambda result: result.overlaps.mean())


def _mean_overlaps(labels: Array, weights: Array, recluster: Reclustering, seed: Seed) -> Array:
    k = labels.max() + 1
    totals, n_present = np.zeros(k), np.zeros(k)
    for number in range(_N_RESAMPLES):
        bootstrap = seed.child(number).generator().integers(len(labels), size=len(labels))
        drawn, repeats = np.unique(bootstrap, return_counts=True)
        found = recluster(drawn, weights[drawn] * repeats, seed.child(number, "start"))
        shared = np.bincount(labels[drawn] * k + found, weights[drawn], k * k).reshape(k, k)
        totals += ratio(shared, shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared).max(axis=1)
        n_present += shared.any(axis=1)
    return ratio(totals, n_present)


@kernel
def _grow_regions(squares: Array, rows: Array, costs: Array, labels: Array) -> None:
    """Give each of `rows` the label of the seed, marked by a cost of 0, from which it is cheapest to reach.

    This is Dijkstra's algorithm. A step costs the fourth power of its length, so paths stay in dense regions.
    """
    waiting, n_waiting, nearest = np.arange(len(rows)), len(rows), int(np.argmin(costs))
    while n_waiting:
        reached, n_waiting = waiting[nearest], n_waiting - 1
        waiting[nearest], least = waiting[n_waiting], np.inf
        for place in range(n_waiting):
            other = waiting[place]
            cost = costs[reached] + squares[rows[reached], rows[other]] ** 2
            if cost < costs[other]:
                costs[other], labels[other] = cost, labels[reached]
            if costs[other] < least:
                nearest, least = place, costs[other]
