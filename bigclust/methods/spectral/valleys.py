"""A second graph on the landmarks, in which cuts follow the valleys of the density.

Local scaling hides the density, so background noise joins shapes as firmly as their own rows do. Weakening the edges of
sparse landmarks repairs that, but can also cut off the fringe of a cluster. The partitioner therefore consults both.
"""

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Matrix

# These were tuned on the tuning families of benchmarks/shapes.py.
_SMOOTHING_STEPS = 12  # How often the log-density is averaged over neighbours, to give that of a landmark's region.
_STANDARD_ERRORS = 0.5  # A landmark must be this much less dense than its region to count as a valley.
_POWER, _WEAKEST = 3, 1e-4
_RESOLVED_DIMENSION, _FADING = 3, 4  # Above this intrinsic dimension, the landmarks are too few to resolve a valley.
_TINY = np.finfo(float).tiny


def weaken_valleys(affinity: Matrix, distances: Array, neighbours: Array, n_rows: int) -> Matrix:
    """Weaken the edges of landmarks that are less dense than their region.

    `distances` and `neighbours` are each landmark's nearest landmarks, of which there are at least three, itself first.
    """
    regional = density = np.log(affinity.sum(axis=1)) - 2 * np.log(distances.mean(axis=1) + _TINY)
    for _ in range(_SMOOTHING_STEPS):
        regional = regional[neighbours].mean(axis=1)
    standard_error = (n_rows / len(neighbours) * neighbours.shape[1]) ** -0.5
    deficits = np.maximum(regional - density - _STANDARD_ERRORS * standard_error, 0)
    logs = np.log(distances + _TINY)
    inverse_dimension = (logs[:, -1:] - logs[:, 1:-1]).mean()  # By maximum likelihood (Levina and Bickel 2004).
    power = _POWER * min(_RESOLVED_DIMENSION * inverse_dimension, 1) ** _FADING
    factors, edges = np.exp(-power * deficits).clip(_WEAKEST), affinity.tocoo()
    return sparse.csr_array(
        (edges.data * np.minimum(factors[edges.row], factors[edges.col]), edges.coords), edges.shape
    )
