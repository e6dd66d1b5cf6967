"""The default k-means fit, which `KMeans` uses and from which other methods start."""

from bigclust.centroids.geometry import EUCLIDEAN, Geometry
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.rescue import far_rows_wanted, rescue
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.method import check_enough_rows
from bigclust.core.random import Seed

_MOST_RESCUES = 8


def fit_kmeans(
    engine: Engine,
    blocks: Blocks,
    n_clusters: int,
    seed: Seed,
    init: Initialisation = Initialisation(),  # noqa: B008 (it is frozen)
    *,
    max_iter: int = 300,
    tol: float = 1e-4,
    geometry: Geometry = EUCLIDEAN,
) -> KMeansModel:
    """Fit k-means to cached blocks that are already in the coordinates of `geometry`."""
    check_enough_rows(blocks, n_clusters)
    lloyd = Lloyd(engine, blocks, geometry.spherical)
    min_shift = tol * float(blocks.profile.variance.mean())
    n_far = far_rows_wanted(blocks.width)
    starts = [lloyd.project(start) for start in init.starts(engine, blocks, n_clusters, geometry, seed)]
    outcomes = lloyd.run(starts, max_iter, min_shift=min_shift)
    best, run, result = lloyd.finish([outcome.state for outcome in outcomes], n_far)
    _, n_iter, converged = outcomes[best]
    for _ in range(_MOST_RESCUES if init.refine and isinstance(init.init, str) else 0):
        if n_iter == max_iter or (start := rescue(run.points.values, result)) is None:
            break
        [outcome] = lloyd.run([lloyd.project(start)], max_iter - n_iter, min_shift=min_shift)
        _, rescued, after = lloyd.finish([outcome.state], n_far)
        if not after.cost < result.cost:
            break
        rescued = rescued._replace(shifts=run.shifts + rescued.shifts)
        run, result, n_iter, converged = rescued, after, n_iter + outcome.n_iter, outcome.converged
    inertia = geometry.total_cost(result.cost, blocks)
    return KMeansModel(geometry, run.points.values, result.weights, inertia, n_iter, converged, run.shifts)
