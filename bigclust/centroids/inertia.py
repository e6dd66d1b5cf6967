"""The exact inertia of some centres over all rows, with the rows that lie farthest from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.centroids.bounds import LloydState, bounds_for
from bigclust.core.block import Array, Block, Matrix, dense, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.iterate import fold_each


class FarRows(NamedTuple):
    """Rows in descending order of distance from their centres. Ties keep the input's order."""

    x: Matrix
    weights: Array
    labels: Array
    squares: Array

    def take(self, rows: Array) -> "FarRows":
        return FarRows(*(field[rows] for field in self))

    def imputed(self, centres: Array) -> Array:
        """Return the rows as a dense array, with each missing value taken from the row's centre."""
        x = dense(self.x)
        return np.where(np.isnan(x), centres[self.labels], x)


class Evaluation(NamedTuple):
    """What one pass over all rows shows about a set of centres."""

    inertia: float
    weights: Array
    """The total weight of each cluster."""
    far: FarRows
    n_far: int


def evaluate_inertia(engine: Engine, blocks: Blocks, states: Sequence[LloydState], n_far: int) -> list[Evaluation]:
    """Evaluate each of `states` in one shared pass, keeping its `n_far` farthest rows."""
    return fold_each(engine, blocks, _evaluate, _merge, [(state, n_far) for state in states], "Computing the inertia")


def _evaluate(task: tuple[LloydState, int], block: Block) -> Evaluation:
    state, n_far = task
    with bounds_for(state, block) as bounds:
        squares = state.centres.squares_to(block.x, bounds.labels)
        if block.weights is not None:
            squares[block.weights == 0] = 0
        rows = _largest(squares, n_far)
        weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
        far = FarRows(block.x[rows], weights, bounds.labels[rows], squares[rows])
        return Evaluation(float(block.weighted(squares).sum()), bounds.weights(block), far, n_far)


def _merge(left: Evaluation, right: Evaluation) -> Evaluation:
    far = FarRows(*map(stack, zip(left.far, right.far, strict=True)))
    far = far.take(_largest(far.squares, left.n_far))
    return Evaluation(left.inertia + right.inertia, left.weights + right.weights, far, left.n_far)


def _largest(values: Array, count: int) -> Array:
    """Return the positions of the `count` largest positive values."""
    # The smallest of the maxima of `count` slices is a lower bound, and is far faster to find than a partition.
    whole = len(values) - len(values) % count
    floor = values[:whole].reshape(count, -1).max(axis=1).min() if whole > 16 * count else 0
    rows = np.flatnonzero(values >= floor if floor > 0 else values)
    return rows[np.argsort(-values[rows], kind="stable")[:count]]
