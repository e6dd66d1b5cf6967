"""The nearest centre in SQL, in each geometry of k-means and down a tree of centres."""

from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.rules import NearestCentre, NoRuleError, Whitening
from bigclust.core.sphere import Coordinates
from bigclust.export.algebra import ZERO_SQUARES, count_observed, squared_distances, unit_length
from bigclust.export.columns import Columns
from bigclust.export.mahalanobis import mahalanobis_squares
from bigclust.export.preparation import PreparedRow
from bigclust.export.query import Expression, formula, literal
from bigclust.export.vectors import Vector, Vectors

_FAR = 1e308


def nearest_centre(vectors: Vectors, columns: Columns, row: PreparedRow, rule: NearestCentre) -> Expression:
    """Return the row's cluster."""
    x, is_blank, extra = row.x, row.is_blank, None
    match rule.embedding:
        case "none" | Whitening():
            pass
        case "unit length":
            x, squares = unit_length(vectors, x)
            extra = formula("CASE WHEN s < zero THEN 1 ELSE 0 END", s=squares, zero=ZERO_SQUARES)  # Its cosine is 0.
        case "centred unit length":  # The second centring removes the rounding that the first leaves in a constant row.
            x, squares = unit_length(vectors, _centred(vectors, _centred(vectors, x)))
            is_blank = formula("blank OR s < zero", blank=is_blank, s=squares, zero=ZERO_SQUARES)
        case Coordinates():
            x, is_blank = _on_sphere(vectors, columns, x, rule.embedding)
        case other:
            raise NoRuleError(f"its rows are mapped by {other!r}, which has no SQL form")
    if isinstance(rule.embedding, Whitening):
        squares = mahalanobis_squares(vectors, columns, x, rule.embedding, rule.centres)
    else:
        squares = squared_distances(vectors, x, rule.centres)
    if rule.prices is not None:
        squares = vectors.each(lambda s, price: formula("s + price", s=s, price=price), squares, rule.prices)
    least, nearest = _descend(vectors, vectors.keep("distance", squares), rule.parents)
    if np.isfinite(rule.limit):
        # The limit is a training row's own distance, and rounding must not put that row beyond it.
        most = float(rule.limit) * (1 + (1e-6 if rule.centres.dtype == np.float32 else 1e-10))
        is_blank = formula("blank OR s + extra > most", blank=is_blank, s=least, extra=extra or 0, most=most)
    return labelled(vectors, is_blank, nearest, rule.clusters)


def argmin(vectors: Vectors, costs: Vector) -> tuple[Expression, Expression]:
    """Return the least of a kept vector, and its first position."""
    least = vectors.let("least", vectors.least(costs))
    return least, vectors.let("best", vectors.position(costs, least))


def labelled(vectors: Vectors, has_none: Expression, position: Expression, clusters: Array) -> Expression:
    cluster = position if np.array_equal(clusters, np.arange(len(clusters))) else vectors.at(clusters, position)
    return formula("CASE WHEN has_none THEN -1 ELSE cluster END", has_none=has_none, cluster=cluster)


def tree_depth(parents: Array | None) -> int:
    """Return the most choices that a row makes on its way down."""
    depths: list[int] = []
    for parent in [-1] if parents is None else parents.tolist():
        depths.append(1 if parent < 0 else depths[parent] + 1)
    return max(depths)


def _descend(vectors: Vectors, squares: Vector, parents: Array | None) -> tuple[Expression, Expression]:
    """Return the squared distance to the centre at which a row ends, and its position."""
    if parents is None:
        return argmin(vectors, squares)

    def if_candidate(reached: Any, square: Expression, parent: Any, otherwise: Any) -> Expression:
        template = "CASE WHEN reached IN (parent, otherwise) THEN square ELSE far END"
        return formula(template, reached=reached, parent=parent, otherwise=otherwise, square=square, far=_FAR)

    # A row that has reached a leaf stays there, as its own only candidate.
    own = np.arange(len(parents))
    stays, least, reached = np.where(np.isin(own, parents), parents, own), None, -1
    for _ in range(tree_depth(parents)):
        candidates = vectors.each(partial(if_candidate, reached), squares, parents, stays)
        least, reached = argmin(vectors, vectors.keep("candidate", candidates))
    return least, reached


def _centred(vectors: Vectors, x: Vector) -> Vector:
    total, count = vectors.total(literal, x), count_observed(vectors, x)
    mean = vectors.let("mean", formula("total / NULLIF(n, 0)", total=total, n=count))
    return vectors.keep("x", vectors.each(lambda v: formula("v - mean", v=v, mean=mean), x))


def _on_sphere(vectors: Vectors, columns: Columns, x: Vector, coordinates: Coordinates) -> tuple[Vector, Expression]:
    """Return a place's unit vector, and whether it lacks either angle."""
    angles = {"lat": vectors.at(x, coordinates.latitude), "lon": vectors.at(x, coordinates.longitude)}
    turn, unit = coordinates.full_turn, 2 * np.pi / coordinates.full_turn
    limits = {"north": float(np.float32(turn / 4)), "east": float(np.float32(turn))}
    columns.faults.append(formula("ABS(lat) > north OR ABS(lon) > east", **angles, **limits))
    axes = "COS(lat * unit) * COS(lon * unit)", "COS(lat * unit) * SIN(lon * unit)", "SIN(lat * unit)"
    place = vectors.keep("x", vectors.of([formula(axis, **angles, unit=unit) for axis in axes]))
    return place, formula("lat IS NULL OR lon IS NULL", **angles)
