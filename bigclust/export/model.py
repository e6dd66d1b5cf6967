"""Puts a model's preparation and its rule together in one query."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from bigclust.core.errors import InputError
from bigclust.core.rules import NearestCentre, Rule, Whitening
from bigclust.export.centres import nearest_centre, tree_depth
from bigclust.export.columns import Columns
from bigclust.export.densities import most_probable
from bigclust.export.preparation import prepared_row
from bigclust.export.query import Query, chained, formula
from bigclust.export.vectors import ARRAYS, Unrolled, Vectors
from bigclust.prepare.preparation import Preparation

_MAX_TERMS_BESIDE_ARRAYS = 1000  # Terms run faster than arrays, but a stage must fit in PostgreSQL's 1,664 columns.
_MAX_TERMS = 10_000  # Chosen to keep a query near a megabyte, where warehouses set their limits.


def labelling_query(preparation: Preparation, rule: Rule, dialect: str, table: Sequence[str], name: str) -> str:
    """Return a query that gives the table's columns, and each row's cluster under `name`."""
    query, selection = Query(dialect), preparation.selection
    query.check_names([*selection.numbers, *selection.text, name])
    if dialect not in ARRAYS:
        query.notes.append(f"bigclust's queries for {dialect} have never been run. Compare its labels with predict's.")
    vectors = _vectors_for(query, preparation, rule)
    columns = Columns(vectors, preparation.schema.columns)
    row = prepared_row(vectors, columns, preparation)
    if isinstance(rule, NearestCentre):
        cluster = nearest_centre(vectors, columns, row, rule)
    else:
        cluster = most_probable(vectors, columns, preparation, row, rule)
    if columns.faults:
        is_faulty = chained(exp.Or, columns.faults)
        cluster = formula("CASE WHEN is_faulty THEN NULL ELSE cluster END", is_faulty=is_faulty, cluster=cluster)
    return query.sql(table, formula("CAST(cluster AS INT)", cluster=cluster), name)


def _vectors_for(query: Query, preparation: Preparation, rule: Rule) -> Vectors:
    n_terms = _n_terms(rule) + 2 * preparation.width + (preparation.affine.matrix.size if preparation.affine else 0)
    is_whitened = isinstance(rule, NearestCentre) and isinstance(rule.embedding, Whitening)
    if query.dialect in ARRAYS and (is_whitened or n_terms > _MAX_TERMS_BESIDE_ARRAYS):
        return ARRAYS[query.dialect](query)
    if n_terms > _MAX_TERMS:
        raise InputError(
            f"This model needs {n_terms:,} terms, and a query for {query.dialect} may have {_MAX_TERMS:,}. Use fewer "
            f"clusters or columns, or export it for {' or '.join(ARRAYS)}."
        )
    return Unrolled(query)


def _n_terms(rule: Rule) -> int:
    if isinstance(rule, NearestCentre):
        n_whitening = rule.embedding.matrix.size if isinstance(rule.embedding, Whitening) else 0
        return rule.centres.size + len(rule.centres) * tree_depth(rule.parents) + n_whitening
    return sum(max(part.size for part in term if isinstance(part, np.ndarray)) for term in rule.terms)
