"""The weighted sample that represents the stream, and the operations on its rows."""

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.two_means import Splits, two_means
from bigclust.core.block import Array, Block, grouped
from bigclust.core.rows import take
from bigclust.methods.streaming.kernels import resample_weights
from bigclust.methods.streaming.settings import StreamSettings

MIN_WEIGHT = np.finfo(np.float64).tiny
"""Decay never takes a weight below this, so that means stay defined."""
_MAX_PIECES = 48  # More pieces than this are joined. It is a heuristic.
_SPLIT_STEPS = 2  # Enough to rank the splits, since Lloyd steps over all clusters follow.

Piece = tuple[Array, Array, int]
"""Sampled rows, their weights, and the length of the stream at which those weights applied."""


def joined(pieces: tuple[Piece, ...], settings: StreamSettings, row: int) -> Piece:
    """Join the pieces, with their weights decayed to a stream of length `row`."""
    xs, weights, rows = zip(*pieces, strict=True)
    if settings.half_life:
        weights = tuple(np.maximum(w * settings.decay(row - r), MIN_WEIGHT) for w, r in zip(weights, rows, strict=True))
    return np.concatenate(xs) if len(xs) > 1 else xs[0], np.concatenate(weights), row


def appended(pieces: tuple[Piece, ...], more: tuple[Piece, ...], settings: StreamSettings) -> tuple[Piece, ...]:
    pieces += more
    return pieces if len(pieces) <= _MAX_PIECES else (joined(pieces, settings, pieces[-1][2]),)


def downsample(rows: Block, partition: Partition, size: int, generator: np.random.Generator) -> tuple[Block, Array]:
    """Keep about `size` rows by importance sampling. Return them with new weights, and their positions."""
    masses, uniform = rows.mass().copy(), generator.random(partition.n_clusters)
    resample_weights(masses, partition.labels, partition.squares, partition.weights, float(size), uniform)
    kept = np.flatnonzero(masses > 0)
    return take(rows, kept, masses[kept]), kept


def refine(lloyd: InMemoryLloyd, centres: Array, max_iter: int, cost: float, tol: float = 3e-4) -> Partition:
    """Take Lloyd steps until one saves at most `tol` of `cost`. The centres end at their rows' means."""
    last = lloyd.converge(centres, max_iter - 1, tol * cost)
    return Partition.from_labels(lloyd.rows, last.labels, last.centres)


def split_clusters(rows: Block, partition: Partition, generator: np.random.Generator) -> Splits:
    """Find a quick split in two of every cluster. None may be empty."""
    members = grouped(rows.valued(), partition.labels, partition.n_clusters)
    return two_means(rows, members, generator, _SPLIT_STEPS)
