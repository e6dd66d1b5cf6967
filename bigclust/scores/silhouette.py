"""The silhouette (Rousseeuw 1987), which measures how much nearer a row is to its own cluster than to the next."""

import operator
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import InputError
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks, join, whole
from bigclust.core.summary import importance_sample
from bigclust.distances.metrics import Metric
from bigclust.distances.reductions import ClusterSums
from bigclust.scores.dispersion import labels_of

DISTINCT_SILHOUETTE, STRONG_SILHOUETTE = 0.25, 0.7
"""Kaufman and Rousseeuw (1990) see no substantial structure up to the first, and strong structure above the second."""

# The size of the reference sample in `sampled`, chosen so that its error is negligible beside that of the scored rows.
_MIN_REFERENCES, _REFERENCES_PER_ROW, _MIN_REFERENCES_PER_CLUSTER = 2**15, 16, 128


class Estimate(NamedTuple):
    """A mean that was estimated from a sample."""

    value: float
    error: float
    """One standard error."""

    @staticmethod
    def of(values: Array, weights: Array) -> "Estimate":
        """Estimate a mean from a weighted sample."""
        shares = weights / weights.sum()
        mean = shares @ values
        return Estimate(float(mean), float(np.linalg.norm(shares * (values - mean))))


def widths(sums: Array, labels: Array, sizes: Array, self_weights: Array) -> Array:
    """Return each row's silhouette, from its summed distances to each cluster. A row alone in its cluster gets 0.

    `sizes` is the weight behind each column of `sums`, and `self_weights` is each row's own part of its cluster's size.
    """
    own = np.arange(len(labels)), labels
    others_weight = sizes[labels] - self_weights
    has_others = others_weight > 1e-12 * sizes[labels]
    inner = np.divide(sums[own], others_weight, out=np.zeros(len(labels)), where=has_others)
    means = np.divide(sums, sizes, out=np.full(sums.shape, np.inf), where=sizes > 0)
    means[own] = np.inf
    outer = means.min(axis=1)
    scale = np.maximum(inner, outer)
    return np.divide(outer - inner, scale, out=np.zeros(len(labels)), where=has_others & (scale > 0) & (scale < np.inf))


def within_sample(distances: Array, labels: Array, weights: Array) -> Estimate:
    """Estimate the mean silhouette from the distance matrix of a sample, whose weights average 1."""
    from scipy import sparse

    shape = labels.max() + 1, len(labels)
    members = sparse.csr_array((weights.astype(distances.dtype), (labels, np.arange(len(labels)))), shape)
    values = widths((members @ distances).T, labels, np.bincount(labels, weights), np.minimum(weights, 1))
    return Estimate.of(values, weights)


def exact(engine: Engine, labelled: Blocks, metric: Metric, sizes: Array) -> float:
    """Compute the mean silhouette from all pairs of rows. `sizes` holds the weights of the clusters."""
    embedded = engine.cache(metric.embed_all(labelled), "Preparing")
    sums = engine.tiles(embedded, embedded, ClusterSums(metric, len(sizes)))
    return float(engine.fold(sums, _total_width, operator.add, sizes, "Silhouette") / sizes.sum())


def sampled(engine: Engine, labelled: Blocks, metric: Metric, sizes: Array, n_rows: int, seed: Seed) -> Estimate:
    """Estimate the mean silhouette from about `n_rows` rows.

    Each is compared with reference rows, which are all the rows of small clusters and a large sample of the others. The
    error is that of the scored rows, as the references are so many more that they add almost none.
    """
    n_references = max(_MIN_REFERENCES, _REFERENCES_PER_ROW * n_rows)
    per_cluster, rate = max(n_references / np.count_nonzero(sizes), _MIN_REFERENCES_PER_CLUSTER), n_rows / sizes.sum()
    # A row has one random number for both draws, so every scored row is also a reference.
    rates = np.maximum(rate, ratio(per_cluster, sizes))
    row_bytes = labelled.widened_row_bytes
    engine.reserve(3 * row_bytes * min(rates @ sizes, labelled.profile.n_rows), "the silhouette's sample")
    pieces = engine.fold(labelled, _draw, add_fields, (rate, rates, seed), "Sampling")
    rows, references = (metric.embed(join(some)) for some in pieces[:2])
    if rows.n_rows < 2:
        raise InputError(f"A sample of about {n_rows} rows came out too small for a silhouette.")
    self_weights, labels = np.concatenate(pieces[2]), labels_of(rows)
    sums = engine.tiles(as_blocks(rows), as_blocks(references), ClusterSums(metric, len(sizes)))
    reference_sizes = np.bincount(labels_of(references), references.weights, len(sizes))
    values = widths(whole(engine, sums).x, labels, reference_sizes, self_weights)
    return Estimate.of(values, rows.mass())


def _total_width(sizes: Array, sums: Block) -> float:
    return sums.weighted(widths(sums.x, labels_of(sums), sizes, np.minimum(sums.mass(), 1))).sum()


def _draw(state: tuple[float, Array, Seed], block: Block) -> list[list[Any]]:
    """Sample the rows to score and the references. Also return each scored row's weight among the references."""
    (rate, rates, seed), mass = state, block.mass()
    probabilities = mass * rates[labels_of(block)]
    chosen = seed.uniform(block) < mass * rate
    self_weights = np.minimum(mass[chosen], 1) + mass[chosen] * (1 / np.minimum(probabilities[chosen], 1) - 1)
    rows, references = importance_sample(block, mass * rate, seed), importance_sample(block, probabilities, seed)
    return [[rows], [references], [self_weights]]
