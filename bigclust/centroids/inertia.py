"""The exact cost of some centres over all rows, with the rows that they serve worst."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.centroids.bounds import bounds_for
from bigclust.core.block import Array, Block, Matrix, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.iterate import fold_each
from bigclust.core.points import Points
from bigclust.core.summary import as_block


class Centres(NamedTuple):
    points: Points
    slot: int = 0
    """Restarts that share passes each keep a ledger of their own."""
    shifts: tuple[float, ...] = ()
    """The sum of the centres' squared moves, in each step that led here."""


class FarRows(NamedTuple):
    """Farthest first, and in the input's order among equals."""

    x: Matrix
    weights: Array
    labels: Array
    squares: Array

    def pick(self, rows: Array) -> "FarRows":
        return FarRows(*(field[rows] for field in self))

    def block(self) -> Block:
        return as_block(self.x)._replace(weights=self.weights)


class Audit(NamedTuple):
    cost: float
    weights: Array
    """Of each cluster."""
    far: FarRows
    n_far: int


def audit(engine: Engine, blocks: Blocks, runs: Sequence[Centres], n_far: int) -> list[Audit]:
    return fold_each(engine, blocks, _audit, _merge, [(run, n_far) for run in runs], "Measuring")


def _audit(state: tuple[Centres, int], block: Block) -> Audit:
    (points, slot, _), n_far = state
    with bounds_for(block, points, slot) as ledger:
        squares = points.squares_to(block.x, ledger.labels)
        if block.weights is not None:
            squares[block.weights == 0] = 0
        rows = _largest(squares, n_far)
        weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
        far = FarRows(block.x[rows], weights, ledger.labels[rows], squares[rows])
        return Audit(float(block.weighted(squares).sum()), ledger.tally.weights(), far, n_far)


def _merge(left: Audit, right: Audit) -> Audit:
    far = FarRows(*map(stack, zip(left.far, right.far, strict=True)))
    far = far.pick(_largest(far.squares, left.n_far))
    return Audit(left.cost + right.cost, left.weights + right.weights, far, left.n_far)


def _largest(values: Array, count: int) -> Array:
    """The positions of the `count` largest positive values."""
    # The largest of each of `count` slices bound the answer from below, far faster than a partition would.
    whole = len(values) - len(values) % count
    floor = values[:whole].reshape(count, -1).max(axis=1).min() if whole > 16 * count else 0
    rows = np.flatnonzero(values >= floor if floor > 0 else values)
    return rows[np.argsort(-values[rows], kind="stable")[:count]]
