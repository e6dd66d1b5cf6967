"""The default k-means fit, which `KMeans` uses and from which other methods start."""

import itertools

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.effort import EFFORTS, Effort
from bigclust.centroids.far_rows import centres_for_far_rows, n_far_rows
from bigclust.centroids.geometry import EUCLIDEAN, Geometry
from bigclust.centroids.growth.search import GrowingSearch, can_grow, n_seeds
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import check_count, check_number
from bigclust.core.iterate import IterationResult, successive_bests
from bigclust.core.method import check_enough_rows
from bigclust.core.random import Seed

_DEFAULT_INIT = Initialisation()
_MAX_RELOCATIONS = 8  # Each one costs some passes over all rows. The limit is a heuristic.
# These were tuned on planted clusters with 10% to 50% of their values missing.
_MANY_MISSING, _N_IMPUTATIONS, _STEPS_PER_IMPUTATION = 0.05, 3, 3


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

    With few clusters, the starting centres are found on a summary, and exact Lloyd steps over all rows follow. With
    many, they are found by the growing search. The inertia and the clusters' weights are exact either way.
    """
    check_enough_rows(blocks, n_clusters)
    lloyd, effort, may_lack_rows = Lloyd(engine, blocks, geometry.spherical), EFFORTS[init.effort], init.searches
    if init.searches and can_grow(blocks, n_clusters):
        effort = effort.for_growing(n_clusters, blocks.width)
        tolerance = Tolerance.relative_to(blocks, tol, effort.min_gain)
        outcomes, may_lack_rows = _grow(lloyd, n_clusters, init, effort, max_iter, tolerance, seed)
    else:
        tolerance = Tolerance.relative_to(blocks, tol, 0 if init.is_given else effort.min_gain)
        outcomes = lloyd.run(init.starts(engine, blocks, n_clusters, geometry, seed), max_iter, tolerance)
    best, state, result = lloyd.finish([outcome.state for outcome in outcomes], n_far_rows(blocks.width))
    shifts, converged = state.shifts, outcomes[best].converged
    for _ in range(_MAX_RELOCATIONS if may_lack_rows else 0):
        if len(shifts) == max_iter or (start := centres_for_far_rows(state.centres.values, result)) is None:
            break
        [outcome] = lloyd.run([start], max_iter - len(shifts), tolerance)
        _, trial, after = lloyd.finish([outcome.state], result.n_far)
        if not after.inertia < result.inertia:
            break
        state, result, shifts, converged = trial, after, shifts + trial.shifts, outcome.converged
    inertia = geometry.total_cost(result.inertia, blocks)
    return KMeansModel(geometry, state.centres.values, result.weights, inertia, len(shifts), converged, shifts)


def _grow(
    lloyd: Lloyd, n_clusters: int, init: Initialisation, effort: Effort, max_iter: int, tolerance: Tolerance, seed: Seed
) -> tuple[list[IterationResult[LloydState]], bool]:
    """Return the outcomes of the leading restarts of the growing search, and whether it saw only a sample."""
    starts = init.rough_starts(lloyd.engine, lloyd.blocks, n_seeds(n_clusters), lloyd.spherical, seed)
    search = GrowingSearch(lloyd, n_clusters, effort, starts[0], seed)
    runs = [search.run(start, max_iter, tolerance, own) for start, own in zip(starts, init.restarts(seed), strict=True)]
    leaders = [runs[number][1] for number in successive_bests([inertia for inertia, _ in runs])]
    profile = lloyd.blocks.profile
    if profile.seen.mean() < (1 - _MANY_MISSING) * profile.weight:
        # The seeds are too rough to fill in so many values well, so the search goes on with values from its centres.
        for number, own in itertools.product(range(len(leaders)), range(_N_IMPUTATIONS)):
            [outcome] = lloyd.run([leaders[number].state.centres.values], _STEPS_PER_IMPUTATION, tolerance)
            centres, again = outcome.state.centres.values, seed.child("imputation", own)
            search = GrowingSearch(lloyd, n_clusters, effort, centres, again)
            leaders[number] = search.run(centres, max_iter, tolerance, again)[1]
    if search.is_sampled or not tolerance.relative_gain:
        leaders = lloyd.run([leader.state.centres.values for leader in leaders], max_iter, tolerance)
    return leaders, search.is_sampled
