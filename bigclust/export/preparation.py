"""A fitted preparation in SQL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bigclust.export.algebra import count_observed, projected, unit_length
from bigclust.export.columns import MISSING, Columns
from bigclust.export.query import Expression, formula
from bigclust.export.vectors import Vector, Vectors
from bigclust.prepare.categories import UNSEEN, truth_positions
from bigclust.prepare.linear import Affine
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.scaling import Scaling


class PreparedRow(NamedTuple):
    x: Vector
    """The prepared columns, or None if there are only codes."""
    is_blank: Expression
    """Whether every value of `x` was missing."""


def prepared_row(vectors: Vectors, columns: Columns, preparation: Preparation) -> PreparedRow:
    selection, parts = preparation.selection, []
    if selection.numbers:
        x = columns.numbers(dict(zip(selection.numbers, selection.widths, strict=True)))
        parts.append(_scaled(vectors, x, preparation.scaling) if preparation.scaling else x)
    if selection.text and preparation.one_hot_value is not None:
        parts.append(_one_hot(vectors, columns, preparation))
    if not parts:
        return PreparedRow(None, formula("TRUE"))
    x = vectors.joined(parts)
    if preparation.column_weights is not None:
        x = vectors.each(lambda v, factor: formula("v * factor", v=v, factor=factor), x, preparation.column_factors)
    x = vectors.keep("x", x)
    is_blank = formula("n = 0", n=count_observed(vectors, x))
    if preparation.affine:
        x = _transformed(vectors, x, preparation.affine)
    return PreparedRow(unit_length(vectors, x)[0] if preparation.normalize else x, is_blank)


def category_code(columns: Columns, preparation: Preparation, position: int, levels: Sequence[str]) -> Expression:
    """Return a text column's position among some of its levels, which is `len(levels)` for any other."""
    name, known = preparation.selection.text[position], preparation.categories[position]
    if name in preparation.verbatim:
        return columns.code(name, levels, truth_positions(levels), len(levels), is_verbatim=True)
    wanted = {level: n for n, level in enumerate(levels)}
    spellings = known.positions_by_value.items() if known.is_complete else ()
    by_value = {value: wanted[known.levels[n]] for value, n in spellings if known.levels[n] in wanted}
    # A mixture has a level for the rest if its column had more levels than can be stored.
    other = wanted.get(UNSEEN, len(levels)) if preparation.one_hot_value is None else len(levels)
    return columns.code(name, levels, by_value, other, is_verbatim=False)


def _scaled(vectors: Vectors, x: Vector, scaling: Scaling) -> Vector:
    def scaled(v: Expression, shift: Any, scale: Any, tail_mean: Any, tail_scale: Any) -> Expression:
        linear = formula("(v - shift) * scale", v=v, shift=shift, scale=scale)
        if not len(scaling.heavy) or (isinstance(tail_scale, float) and not tail_scale):
            return linear
        tail = "LEAST(GREATEST((ASINH(linear) - mean) * scale, -clip), clip)"
        template = f"CASE WHEN scale = 0 THEN linear WHEN v IS NOT NULL THEN {tail} END"
        return formula(template, v=v, linear=linear, mean=tail_mean, scale=tail_scale, clip=scaling.clip)

    tail_means, tail_scales = np.zeros((2, len(scaling.shift)))  # A scale of 0 marks a column with no heavy tail.
    tail_means[scaling.heavy], tail_scales[scaling.heavy] = scaling.heavy_mean, scaling.heavy_scale
    shifts, scales = scaling.shift.astype(np.float64), scaling.scale.astype(np.float64)
    return vectors.each(scaled, x, shifts, scales, tail_means, tail_scales)


def _one_hot(vectors: Vectors, columns: Columns, preparation: Preparation) -> Vector:
    """Any level without a column of its own has the code of the column that the infrequent levels share."""
    frequent = enumerate(known.levels[: known.n_frequent] for known in preparation.categories)
    codes = vectors.keep("code", vectors.of([category_code(columns, preparation, n, levels) for n, levels in frequent]))

    def value(column: Any, level: Any) -> Expression:
        template = f"CAST(CASE code WHEN level THEN hot WHEN {MISSING} THEN NULL ELSE 0 END AS DOUBLE PRECISION)"
        return formula(template, code=vectors.at(codes, column), level=level, hot=preparation.one_hot_value)

    widths = preparation.one_hot_widths
    return vectors.each(value, np.arange(len(widths)).repeat(widths), np.concatenate(list(map(np.arange, widths))))


def _transformed(vectors: Vectors, x: Vector, affine: Affine) -> Vector:
    centre, matrix, offset, fill = (
        np.asarray(one, np.float64) for one in (affine.centre, affine.matrix, affine.offset, affine.fill_values)
    )
    if matrix.ndim == 1:
        constants = np.broadcast_arrays(centre, matrix, offset)
        each = vectors.each(lambda v, c, m, o: formula("(v - c) * m + o", v=v, c=c, m=m, o=o), x, *constants)
        return vectors.keep("x", each)
    centred = vectors.each(lambda v, f, c: formula("COALESCE(v, f) - c", v=v, f=f, c=c), x, fill, centre)
    return projected(vectors, vectors.keep("x", centred), matrix, offset)
