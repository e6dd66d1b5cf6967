"""Squared Mahalanobis distances in SQL, also for a row with missing values."""

from functools import partial

import numpy as np

from bigclust.core.block import Array
from bigclust.core.rules import Whitening
from bigclust.export.algebra import count_observed, projected, squared_distances
from bigclust.export.columns import Columns
from bigclust.export.query import Expression, formula
from bigclust.export.vectors import Arrays, Vector, Vectors

_MAX_MARGINAL_WIDTH = 48  # A marginal Mahalanobis distance takes two stages for each column, and cubic time.


def mahalanobis_squares(vectors: Vectors, columns: Columns, x: Vector, whitening: Whitening, centres: Array) -> Vector:
    (origin, matrix), width = whitening, len(whitening.origin)
    centred = vectors.keep("x", vectors.each(lambda v, o: formula("v - o", v=v, o=o), x, origin.astype(np.float64)))
    squares = squared_distances(vectors, projected(vectors, centred, matrix, np.zeros(matrix.shape[1])), centres)
    is_partial = vectors.let("partial", formula("n BETWEEN 1 AND most", n=count_observed(vectors, x), most=width - 1))
    if not isinstance(vectors, Arrays) or width > _MAX_MARGINAL_WIDTH:
        columns.faults.append(is_partial)
        vectors.query.notes.append("A row that lacks some of its values gets NULL, where bigclust would label it.")
        return squares
    offsets, covariance = np.linalg.solve(matrix.T, centres.T).T, np.linalg.inv(matrix @ matrix.T)
    marginal = _marginal_squares(vectors, centred, is_partial, offsets, covariance)
    return formula(
        "CASE WHEN is_partial THEN marginal ELSE whole END", is_partial=is_partial, marginal=marginal, whole=squares
    )


def _marginal_squares(vectors: Arrays, x: Vector, is_partial: Expression, centres: Array, covariance: Array) -> Vector:
    """Return the squared distances in the observed columns, by Gaussian elimination that skips the missing ones.

    The state is a flattened matrix: the covariance, above each centre's residuals. A step removes its first row and
    column, and adds the squares of the residuals that it removes, over the pivot.
    """
    k, width = centres.shape
    steps: list[tuple[int, Vector, Expression]] = []

    def start(n: Expression, constant: Expression) -> Expression:
        own = vectors.at(x, formula("n % width", n=n, width=width))
        template = "CASE WHEN n < first THEN constant ELSE COALESCE(own, 0) - constant END"
        return formula(template, n=n, first=width**2, constant=constant, own=own)

    def eliminated(state: Vector, gain: Expression, size: int, n: Expression) -> Expression:
        first = formula("((n - n % rest) / rest + 1) * size", n=n, rest=size - 1, size=size)
        column = formula("n % rest + 1", n=n, rest=size - 1)
        cell, left, top = (vectors.at(state, at) for at in (formula("a + b", a=first, b=column), first, column))
        return formula("cell - left_ * (top * gain)", cell=cell, left_=left, top=top, gain=gain)

    def kept(state: Vector) -> Vector:
        return vectors.keep("state", formula("CASE WHEN is_partial THEN state END", is_partial=is_partial, state=state))

    def summed(centre: Expression) -> Expression:
        rows = (formula("(centre + size) * size", centre=centre, size=size) for size, _, _ in steps)
        residuals = vectors.of([vectors.at(state, row) for row, (_, state, _) in zip(rows, steps, strict=True)])
        gains = vectors.of([gain for _, _, gain in steps])
        return vectors.total(
            lambda r, gain: vectors.square(formula("r * SQRT(gain)", r=r, gain=gain)), residuals, gains
        )

    state = kept(vectors.each(start, vectors.positions((width + k) * width), np.vstack([covariance, centres]).ravel()))
    for size in range(width, 0, -1):
        template = "CASE WHEN v IS NOT NULL AND pivot > 0 THEN 1 / pivot ELSE 0 END"
        gain = vectors.let("gain", formula(template, v=vectors.at(x, width - size), pivot=vectors.at(state, 0)))
        steps.append((size, state, gain))
        if size > 1:
            cells = vectors.positions((size - 1 + k) * (size - 1))
            state = kept(vectors.each(partial(eliminated, state, gain, size), cells))
    return vectors.each(summed, vectors.positions(k))
