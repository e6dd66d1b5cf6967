"""Suggests `eps` from the k-distance curve: the sorted distances from rows to their `min_samples`th neighbours."""

import math

import numpy as np

from bigclust.core.block import WEIGHT_ROUNDING, Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.random import Seed
from bigclust.core.rows import part, some_complete
from bigclust.core.summary import sample
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import neighbours

# Both are heuristics.
_PROBES = 1024
_MOST_NEIGHBOURS = 2**20

_Nearest = tuple[Array, Array]
"""The distances from each sampled row to its nearest rows, and the weights of those rows."""


def k_distances(engine: Engine, blocks: Blocks, metric: Metric, min_samples: float, seed: Seed) -> tuple[Array, Array]:
    """Return the curve for a sample of rows in ascending order, and the weights of those rows.

    A row's k-distance is the smallest radius around it that holds a weight of `min_samples`, among all the rows.
    """
    profile = blocks.profile
    # Twice the number of average rows that weigh enough leaves room for light neighbours.
    k = math.ceil(2 * min_samples * (1 - WEIGHT_ROUNDING) * profile.n_usable / profile.weight)
    k = min(k, profile.n_rows, _MOST_NEIGHBOURS // 32)
    probes = some_complete(sample(engine, blocks, min(_PROBES, _MOST_NEIGHBOURS // k), seed))
    distances, weights = engine.fold(blocks, _nearest, _merge_nearest, (metric, probes, k), "Choosing eps")
    n_too_light = (weights.cumsum(axis=1) < min_samples * (1 - WEIGHT_ROUNDING)).sum(axis=1)
    ends = np.minimum(n_too_light, np.isfinite(distances).sum(axis=1) - 1)
    radii = distances[np.arange(len(ends)), ends]
    return np.sort(radii), probes.mass()[np.argsort(radii, kind="stable")]


def knee(curve: Array, weights: Array) -> float:
    """Return the value at which an ascending curve lies farthest below its chord (Satopää et al. 2011).

    The result is always above 0.
    """
    below = curve[0] + (curve[-1] - curve[0]) * (weights.cumsum() / weights.sum()) - curve
    value = curve[below.argmax()] if below.max() > 0 else curve[-1]
    # The row that lies at the knee should be a core point however its distance is rounded.
    return float(value) * (1 + 1e-6) or float(np.finfo(np.float64).tiny)


def _nearest(state: tuple[Metric, Block, int], block: Block) -> _Nearest:
    metric, probes, k = state
    if block.has_missing or block.weights is not None:
        block = part(block, np.flatnonzero(block.complete_mass()))._replace(has_missing=False)
    if not block.n_rows:
        return np.full((probes.n_rows, k), np.inf), np.zeros((probes.n_rows, k))
    distances, rows = neighbours(metric, probes, block, k)
    return distances, np.where(rows < 0, 0, block.mass()[rows])


def _merge_nearest(left: _Nearest, right: _Nearest) -> _Nearest:
    distances, weights = np.hstack([left[0], right[0]]), np.hstack([left[1], right[1]])
    kept = np.argsort(distances, axis=1, kind="stable")[:, : left[0].shape[1]]
    return np.take_along_axis(distances, kept, 1), np.take_along_axis(weights, kept, 1)
