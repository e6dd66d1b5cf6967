"""Novelty detection: tells a cluster that the stream has never had from a new way of dividing the old ones."""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.partition import Partition
from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.methods.streaming.sample import joined
from bigclust.methods.streaming.state import StreamState

MIN_SEPARATION = 4.5  # In standard deviations. Neighbouring pieces of one cluster lie at most about 3.5 apart.
# These were tuned on the trials in benchmarks/streaming.py.
_MIN_ROWS = 6
_MIN_HISTORY_ROWS, _HISTORY_ROWS_PER_CLUSTER = 512, 8
_MAX_PAST_SHARE, _MAX_PAST_RATE = 1 / 2, 1 / 16


class Novelty(NamedTuple):
    """A new cluster, with the heaviest of the micro-clusters that hold it."""

    micro_cluster: int
    weight: float
    centre: Array


def find_novelties(old: StreamState, rows: Block, micro: Partition, row: int) -> list[Novelty]:
    """Find micro-clusters of new rows that lie apart from the old ones, where the sample has almost no rows.

    `rows` are the means of the old micro-clusters followed by the new rows, and `micro` is their partition.
    """
    n_old, width = old.micro.centres.shape
    counts = np.bincount(micro.labels[n_old:], minlength=len(micro.centres))
    past = np.bincount(micro.labels[:n_old], rows.mass()[:n_old], len(counts))
    new = np.flatnonzero((counts >= _MIN_ROWS) & (past <= _MAX_PAST_SHARE / 4 * micro.weights))
    if not n_old or not len(new):
        return []
    # Each is compared with the nearest of the old micro-clusters and the heavier new ones.
    new = new[np.argsort(-micro.weights[new], kind="stable")]
    references = np.concatenate([old.micro.centres, micro.centres[new]])
    squares = Points(micro.centres[new]).squares(references)
    spreads = np.concatenate([old.micro.costs / old.micro.weights, micro.costs[new] / micro.weights[new]])
    found: dict[int, list[int]] = {}
    history = None
    for own, candidate in enumerate(new.tolist(), n_old):
        squares_from = squares[own - n_old]
        reference, home = int(squares_from[:own].argmin()), int(squares_from[:n_old].argmin())
        # With many columns, sampling noise alone puts the mean of a few rows far from everything.
        noise = 2 * spreads[own] / (counts[candidate] - 1)
        is_apart = (squares_from[reference] - noise) * width > MIN_SEPARATION**2 * max(spreads[own], spreads[reference])
        if is_apart:
            members = rows.x[micro.labels == candidate]
            is_apart = _is_narrow(
                _project(members, references[own], references[reference]), None, 1 - noise / squares_from[reference]
            )
        if is_apart:
            history = history or _history(old, row)
            x, weights, labels = history
            near = labels == home
            positions, weights = _project(x[near], references[home], references[own]), weights[near]
            rate = rows.mass()[:n_old].sum() / rows.mass()[n_old:].sum()
            limit = micro.weights[candidate] * max(_MAX_PAST_SHARE, _MAX_PAST_RATE * rate)
            if weights[positions > 0.75].sum() <= limit and _is_narrow(positions, weights, 1):
                found[own] = [candidate]
        elif reference in found:  # Pieces of one new cluster are reported together.
            found[reference].append(candidate)
            found[own] = found[reference]
    groups = [group for own, group in found.items() if group[0] == new[own - n_old]]
    return [_novelty(micro, group) for group in groups]


def _novelty(micro: Partition, group: list[int]) -> Novelty:
    weights = micro.weights[group]
    weight = float(weights.sum())
    return Novelty(group[0], weight, np.einsum("i,ij->j", weights / weight, micro.centres[group]))


def _project(x: Array, start: Array, end: Array) -> Array:
    """Return the rows' positions along the line that has `start` at 0 and `end` at 1."""
    direction = np.subtract(end, start, dtype=np.float64)
    return np.einsum("ij,j->i", x - start, direction / (direction @ direction))


def _is_narrow(positions: Array, weights: Array | None, square: float) -> bool:
    """Return whether the positions lie so near 0 that a squared distance of `square` counts as separate."""
    weights = np.ones(len(positions)) if weights is None else weights
    return bool(MIN_SEPARATION**2 * (weights @ np.square(positions)) <= square * weights.sum())


def _history(old: StreamState, row: int) -> tuple[Array, Array, Array]:
    """Return a subsample of the past, with its weights and micro-clusters.

    The rows of the last two updates are left out, because they may be the first rows of the same new cluster.
    """
    sample = old.sample[: max(len(old.sample) - 2, 1)]
    step = 1 + old.n_sampled // max(_MIN_HISTORY_ROWS, _HISTORY_ROWS_PER_CLUSTER * len(old.micro))
    x, weights, _ = joined(tuple((x[::step], w[::step], then) for x, w, then in sample), old.settings, row)
    return x, weights * step, old.micro.points.search(x, np.arange(len(x), dtype=np.int32)).labels
