"""Seeding within rows that are in memory, by D² sampling (k-means++, Arthur and Vassilvitskii 2007) or at random.

D² sampling draws each row with odds equal to its weight times its squared distance from the rows drawn so far.
`d2_sample` does so for any distance, and `seeding_kernels` has a compiled version for dense Euclidean rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bigclust.centroids.seeding_kernels import greedy_d2_sample
from bigclust.core.block import Array, Block, dense, filled, is_sparse
from bigclust.core.errors import InputError
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.simd.jit import frozen
from bigclust.simd.tiled_points import as_tiles

_MIN_WORK_FOR_BATCHES = 10**7  # Multiplications. It is a heuristic.

Selector = Callable[[Array, Array], tuple[Array, Array]]
"""Takes the drawn rows and all rows' squared distances, and returns the rows to keep and the new distances."""


def d2_sample(
    mass: Array,
    count: int,
    generator: np.random.Generator,
    select: Selector,
    n_trials: int | None = None,
    squares: Array | None = None,
) -> Array:
    """Return the positions of up to `count` distinct rows. `squares` are the distances to any earlier centres.

    Each round draws `n_trials` rows, or by default a batch that doubles in size, and `select` keeps some of them.
    """
    chosen, odds = np.empty(0, np.intp), mass if squares is None else mass * squares
    while len(chosen) < count and odds.any():
        size = 1 if squares is None else n_trials or min(max(len(chosen), 1), count - len(chosen))
        kept, squares = select(draw(generator, odds, size), np.full(len(mass), np.inf) if squares is None else squares)
        chosen, odds = np.append(chosen, kept), mass * squares
    return chosen


def keep_distinct(nearest: Callable[[Array], tuple[Array, Array]], drawn: Array, squares: Array) -> tuple[Array, Array]:
    """Select every distinct row. `nearest(rows)` gives each row's nearest among `rows`, and its squared distance."""
    drawn = np.unique(drawn)
    labels, to_drawn = nearest(drawn)
    return drawn[np.unique(labels[drawn])], np.minimum(squares, to_drawn)  # Equal rows all go to the first of them.


def n_greedy_trials(n_clusters: int) -> int:
    """Return how many candidates greedy k-means++ compares for each centre. The rule is scikit-learn's."""
    return 2 + int(math.log(n_clusters))


def kmeans_plus_plus(summary: Block, n_clusters: int, mean: Array, seed: Seed, beside: Array | None = None) -> Array:
    """Choose centres by greedy k-means++, in addition to any `beside`. Rows are repeated if too few are distinct.

    Missing values are taken from `mean`.
    """
    rows = imputed_rows(summary, mean)
    squares = None if beside is None else Points(beside).nearest(rows)[1]
    chosen = _greedy_rows(rows, n_clusters, n_greedy_trials(n_clusters), seed.generator(), squares)
    return dense(rows.x[np.resize(chosen, n_clusters)])


def quick_centres(rows: Block, count: int, generator: np.random.Generator) -> Array:
    """Choose up to `count` distinct centres among complete rows. This is faster than greedy k-means++, and rougher."""
    if not is_sparse(rows.x) and rows.x.size * count <= _MIN_WORK_FOR_BATCHES:
        return rows.x[_greedy_rows(rows, count, 1, generator)]
    select = partial(keep_distinct, lambda drawn: Points(dense(rows.x[drawn])).nearest(rows))
    return dense(rows.x[d2_sample(rows.mass(), count, generator, select)])


def random_centres(summary: Block, n_clusters: int, mean: Array, seed: Seed) -> Array:
    """Draw rows by weight, without replacement. Missing values are taken from `mean`."""
    order = np.argsort(seed.generator().exponential(size=summary.n_rows) / summary.mass())
    return dense(filled(summary.x[np.resize(order, n_clusters)], mean))


def imputed_rows(block: Block, mean: Array) -> Block:
    """Replace each missing value with its column's mean."""
    return block.with_x(filled(block.x, mean), has_missing=False) if block.has_missing else block


def _greedy_rows(
    rows: Block, count: int, n_trials: int, generator: np.random.Generator, squares: Array | None = None
) -> Array:
    def keep_best(drawn: Array, squares: Array) -> tuple[Array, Array]:
        after = np.minimum(Points(rows.x[drawn]).squares(rows.x), squares)
        best = np.einsum("ij,j->i", after, rows.mass()).argmin()
        return drawn[best], after[best]

    if is_sparse(rows.x):
        return d2_sample(rows.mass(), count, generator, keep_best, n_trials, squares)
    squares = np.full(rows.n_rows, np.inf) if squares is None else squares
    uniform, chosen = 1 - generator.random((count, n_trials)), np.empty(count, np.int64)
    return chosen[: greedy_d2_sample(as_tiles(frozen(rows.x)), frozen(rows.mass()), squares, uniform, chosen)]


def centres_from(init: Callable[..., Any], rows: Block, count: int, generator: np.random.Generator) -> Array:
    """Call the user's `init(X, n_clusters, random_state)`, as scikit-learn does, and check what it gives."""
    found = init(rows.x.copy(), count, random_state=np.random.RandomState(generator.integers(2**32)))
    centres = np.array(found.toarray() if hasattr(found, "toarray") else found, rows.x.dtype, order="C")
    if centres.shape != (shape := (count, rows.x.shape[1])) or not np.isfinite(centres).all():
        raise InputError(f"init must give finite centres of shape {shape}, but its result has shape {centres.shape}.")
    return centres
