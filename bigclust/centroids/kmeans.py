"""The default k-means fit, which `KMeans` uses and from which other methods start."""

from bigclust.centroids.far_rows import centres_for_far_rows, n_far_rows
from bigclust.centroids.geometry import EUCLIDEAN, Geometry
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import check_count, check_number
from bigclust.core.method import check_enough_rows
from bigclust.core.random import Seed

_DEFAULT_INIT = Initialisation()
_MAX_RELOCATIONS = 8  # Each one costs some passes over all rows. The limit is a heuristic.


def check_kmeans_settings(n_clusters: int, init: Initialisation, max_iter: int, tol: float) -> None:
    """Raise `InputError` for settings that `fit_kmeans` cannot take."""
    check_count("n_clusters", n_clusters)
    check_count("max_iter", max_iter)
    check_number("tol", tol)
    init.check(n_clusters)


def fit_kmeans(
    engine: Engine,
    blocks: Blocks,
    n_clusters: int,
    seed: Seed,
    init: Initialisation = _DEFAULT_INIT,
    max_iter: int = 300,
    tol: float = 1e-4,
    geometry: Geometry = EUCLIDEAN,
) -> KMeansModel:
    """Fit k-means to cached blocks that are already in the coordinates of `geometry`.

    The starting centres are found on a summary, and exact Lloyd steps over all rows follow.
    """
    check_enough_rows(blocks, n_clusters)
    lloyd, tolerance = Lloyd(engine, blocks, geometry.spherical), Tolerance.relative_to(blocks, tol)
    outcomes = lloyd.run(init.starts(engine, blocks, n_clusters, geometry, seed), max_iter, tolerance)
    best, state, result = lloyd.finish([outcome.state for outcome in outcomes], n_far_rows(blocks.width))
    shifts, converged = state.shifts, outcomes[best].converged
    for _ in range(_MAX_RELOCATIONS if init.refine and not init.is_given else 0):
        if len(shifts) == max_iter or (start := centres_for_far_rows(state.centres.values, result)) is None:
            break
        [outcome] = lloyd.run([start], max_iter - len(shifts), tolerance)
        _, trial, after = lloyd.finish([outcome.state], result.n_far)
        if not after.inertia < result.inertia:
            break
        state, result, shifts, converged = trial, after, shifts + trial.shifts, outcome.converged
    inertia = geometry.total_cost(result.inertia, blocks)
    return KMeansModel(geometry, state.centres.values, result.weights, inertia, len(shifts), converged, shifts)
