"""The moves of local search that add and remove centres, for rows of any kind.

For dense, complete rows, `two_means` and `ward` also give the exact gain of a split and the exact cost of a merge.
"""

import operator

import numpy as np

from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.partition import Partition
from bigclust.core.block import Array, Block, dense
from bigclust.core.points import Points
from bigclust.core.random import draw


def add_centres(
    rows: Block, partition: Partition, count: int, generator: np.random.Generator, step: float = 1 / 8, noise: float = 0
) -> Array:
    """Return the centres, followed by a new one in each of up to `count` of the costliest clusters.

    A new centre lies `step` of the way from the old one to one of its rows, drawn by D² sampling. The clusters' costs
    are first multiplied by log-normal factors of spread `noise`.
    """
    costs = partition.costs * generator.lognormal(0, noise, partition.n_clusters)
    worst = np.argsort(-costs, kind="stable")[: min(count, np.count_nonzero(costs))]
    odds = rows.weighted(partition.squares)
    members = (np.flatnonzero(partition.labels == cluster) for cluster in worst)
    drawn = [own[draw(generator, odds[own], 1)[0]] for own in members]
    directions = np.nan_to_num(dense(rows.x[drawn]) - partition.centres[worst])
    return np.concatenate([partition.centres, partition.centres[worst] + step * directions])


def most_useful_centres(lloyd: Lloyd, centres: Array, count: int, cap: float = np.inf) -> Array:
    """Return a mask of the `count` centres to keep.

    A centre's utility is the inertia that would be added if its rows went to their second nearest centre.
    Squared distances count up to `cap` at most.
    """
    utility: Array = lloyd.engine.fold(lloyd.blocks, _utility, operator.add, (Points(centres, coarse=False), cap))
    kept, protected = np.ones(len(centres), bool), np.zeros(len(centres), bool)
    order, surplus = np.argsort(utility, kind="stable"), len(centres) - count
    for centre in (*order, *order):
        if surplus and kept[centre] and not protected[centre]:
            # Each of two close centres has a low utility only while the other stays, so one is protected.
            kept[centre], surplus = False, surplus - 1
            protected[np.where(kept, Points(centres[centre, None]).squares(centres)[0], np.inf).argmin()] = True
        protected[centre] = False
        if not surplus:
            break
    return kept


def _utility(task: tuple[Points, float], block: Block) -> Array:
    centres, cap = task
    found = centres.search(block.x, np.arange(block.n_rows, dtype=np.int32))
    first, second = (np.minimum(np.square(bound, dtype=np.float64), cap) for bound in (found.upper, found.lower))
    return np.bincount(found.labels, block.weighted(np.maximum(second - first, 0)), len(centres))
