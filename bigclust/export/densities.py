"""The most probable component of a mixture in SQL. It sums logarithms, so that nothing underflows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sqlglot import exp

from bigclust.core.block import Array
from bigclust.core.rules import CategoryTerm, CircularTerm, GaussianTerm, MostProbable, NoRuleError, PoissonTerm
from bigclust.export.algebra import dot, is_observed
from bigclust.export.centres import argmin, labelled
from bigclust.export.columns import MISSING, Columns
from bigclust.export.preparation import PreparedRow, category_code
from bigclust.export.query import Expression, chained, formula, literal
from bigclust.export.vectors import Vector, Vectors
from bigclust.prepare.preparation import Preparation


class _Cost(NamedTuple):
    """A part of minus the log-density: a function of one component's row of each of some tables."""

    function: Callable[..., Expression]
    tables: list[Array]


def most_probable(
    vectors: Vectors, columns: Columns, preparation: Preparation, row: PreparedRow, rule: MostProbable
) -> Expression:
    """Return the row's cluster."""
    costs, linear, discrete, is_blank = [], [], [], row.is_blank
    for term in rule.terms:
        match term:
            case GaussianTerm():
                costs.append(_gaussian(vectors, row.x, term, preparation.width))
            case PoissonTerm():
                count = vectors.at(row.x, term.column)
                columns.faults.append(formula("v < 0 OR v > FLOOR(v)", v=count))
                linear += [(is_observed(count), term.rates), (count, -np.log(term.rates))]
            case CircularTerm():
                value, unit = vectors.at(row.x, term.column), math.tau / term.period
                waves = (formula(wave, v=value, unit=unit) for wave in ("COS(v * unit)", "SIN(v * unit)"))
                linear += zip([is_observed(value), *waves], -term.coefficients.T, strict=True)
            case CategoryTerm():
                discrete.append(term)
            case _:
                raise NoRuleError(f"its {type(term).__name__} has no SQL form")
    costs += [_linear(vectors, linear)] if linear else []
    if discrete:
        codes = vectors.keep(
            "code", vectors.of([_code(vectors, columns, preparation, row.x, term) for term in discrete])
        )
        n_given = vectors.total(lambda code: formula(f"CASE WHEN code <> {MISSING} THEN 1 END", code=code), codes)
        is_blank = formula("blank AND n = 0", blank=is_blank, n=n_given)
        costs.append(_discrete(vectors, columns, codes, discrete))
    used = rule.weights > 0

    def of_component(prior: Expression, *rows: Any) -> Expression:
        remaining = iter(rows)
        parts = [literal(cost.function(*(next(remaining) for _ in cost.tables))) for cost in costs]
        return chained(exp.Add, [literal(prior), *parts])

    tables = (table[used].astype(np.float64) for cost in costs for table in cost.tables)
    totals = vectors.keep("cost", vectors.for_rows(of_component, -np.log(rule.weights[used]), *tables))
    return labelled(vectors, is_blank, argmin(vectors, totals)[1], rule.clusters[used])


def _gaussian(vectors: Vectors, x: Vector, term: GaussianTerm, width: int) -> _Cost:
    if len(term.columns) < width:
        x = vectors.keep("x", vectors.of([vectors.at(x, column) for column in term.columns.tolist()]))

    def of_column(mean: Any, v: Expression, scale: Any, norm: Any) -> Expression:
        square = vectors.square(formula("(v - mean) * scale", v=v, mean=mean, scale=scale))
        return formula("CASE WHEN v IS NOT NULL THEN square + norm END", v=v, square=square, norm=norm)

    tables = [term.means, (2 * term.variances) ** -0.5, np.log(math.tau * term.variances) / 2]
    return _Cost(lambda means, *rest: vectors.total(of_column, means, x, *rest), tables)


def _linear(vectors: Vectors, pairs: list[tuple[Expression, Array]]) -> _Cost:
    """Return the cost that is linear in some features, each of which is paired with its coefficients."""
    features = vectors.keep("feature", vectors.of([feature for feature, _ in pairs]))
    return _Cost(lambda row: dot(vectors, row, features), [np.column_stack([own for _, own in pairs])])


def _discrete(vectors: Vectors, columns: Columns, codes: Vector, terms: list[CategoryTerm]) -> _Cost:
    widths, probabilities = [len(term.levels) for term in terms], np.hstack([term.probabilities for term in terms])
    for position, term in enumerate(terms):
        if term.is_closed:
            columns.faults.append(formula("code = other", code=vectors.at(codes, position), other=len(term.levels)))
    # As in `predict`, a probability of 0 is no evidence.
    return _Cost(vectors.summed_entries(codes, widths), [-np.log(np.where(probabilities > 0, probabilities, 1))])


def _code(vectors: Vectors, columns: Columns, preparation: Preparation, x: Vector, term: CategoryTerm) -> Expression:
    if term.is_text:
        return category_code(columns, preparation, term.column, term.levels)
    value, levels = vectors.at(x, term.column), {float(level): n for n, level in enumerate(term.levels)}
    template = f"CASE WHEN v IS NULL THEN {MISSING} ELSE COALESCE(found, other) END"
    return formula(template, v=value, found=vectors.look_up(value, levels) if levels else None, other=len(levels))
