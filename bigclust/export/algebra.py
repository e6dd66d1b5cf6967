"""Lengths, products and distances of vectors in SQL, over their observed values."""

import numpy as np

from bigclust.core.block import Array
from bigclust.export.query import Expression, formula
from bigclust.export.vectors import Vector, Vectors

ZERO_SQUARES = 1e-300
"""A smaller sum of squares counts as 0. See `Vectors.square`."""
_NEGLIGIBLE_FACTOR = 1e-50  # A matrix's entries below this share of the largest could make a product underflow.


def count_observed(vectors: Vectors, x: Vector) -> Expression:
    return vectors.let("observed", vectors.total(is_observed, x))


def is_observed(value: Expression) -> Expression:
    """Return 1, or NULL for a missing value."""
    return formula("CASE WHEN v IS NOT NULL THEN 1 END", v=value)


def unit_length(vectors: Vectors, x: Vector) -> tuple[Vector, Expression]:
    """Return the vector at unit length, unless it is all zeros, and its squared length before."""
    squares = vectors.let("squares", vectors.total(vectors.square, x))
    length = vectors.let("length", formula("CASE WHEN s < zero THEN 1 ELSE SQRT(s) END", s=squares, zero=ZERO_SQUARES))
    return vectors.keep("x", vectors.each(lambda v: formula("v / length", v=v, length=length), x)), squares


def projected(vectors: Vectors, centred: Vector, matrix: Array, offset: Array) -> Vector:
    """Return `centred @ matrix + offset`, in which a missing value counts as 0."""
    matrix = np.where(np.abs(matrix) < _NEGLIGIBLE_FACTOR * np.abs(matrix).max(), 0, matrix)

    def component(column: Vector, shift: Expression) -> Expression:
        return formula("dot + shift", dot=dot(vectors, column, centred), shift=shift)

    return vectors.keep("x", vectors.for_rows(component, matrix.T.astype(np.float64), offset.astype(np.float64)))


def squared_distances(vectors: Vectors, x: Vector, centres: Array) -> Vector:
    def to_centre(centre: Vector) -> Expression:
        return vectors.total(lambda c, v: vectors.square(formula("v - c", v=v, c=c)), centre, x)

    return vectors.for_rows(to_centre, centres.astype(np.float64))


def dot(vectors: Vectors, left: Vector, right: Vector) -> Expression:
    return vectors.total(lambda a, b: formula("a * b", a=a, b=b), left, right)
