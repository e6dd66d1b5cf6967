"""Reads a table's columns in SQL as the input schema reads them: their types, missing values and categories."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any

import numpy as np
from sqlglot import exp

from bigclust.core.block import LARGEST, Array
from bigclust.core.rules import NoRuleError
from bigclust.core.schema import ColumnSchema
from bigclust.export.cells import CellReader
from bigclust.export.query import Expression, call, column, double, formula
from bigclust.export.vectors import Vector, Vectors
from bigclust.prepare.categories import parse_level

MISSING = -1
"""The code of a missing category."""
_NEGLIGIBLE = 1e-170  # Far below any range that can be clustered. Smaller values could make a product underflow.
_SPACES = "".join(filter(str.isspace, map(chr, [*range(0x1C), 0x20, *range(0x100, 0x3001)])))
_NUMBER = r"^[-+]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})?$"
_INFINITY = "CAST('Infinity' AS DOUBLE PRECISION)"
# NaN is in no range, whether a database sorts it last or compares it with nothing.
_BOUNDED = f"""CASE WHEN ABS(v) < least THEN 0 WHEN ABS(v) <= most THEN v
    WHEN ABS(v) < {_INFINITY} THEN SIGN(v) * most END"""


class Columns:
    """The columns of the table that is labelled."""

    def __init__(self, vectors: Vectors, schemas: Mapping[str, ColumnSchema]) -> None:
        self._vectors, self._schemas, self._cells = vectors, schemas, CellReader(vectors.query, schemas)
        self.faults: list[Expression] = []
        """Conditions under which `predict` would refuse a row."""

    def numbers(self, widths: Mapping[str, int]) -> Vector:
        """Return the values of the numeric and list columns, with NULL for NaN and for markers."""
        vectors, parts = self._vectors, []
        for is_list, names in groupby(widths, lambda name: widths[name] > 1 or self._schemas[name].kind == "vector"):
            if is_list:
                parts += [self._list(name, widths[name]) for name in names]
            else:
                parts.append(vectors.of([self._unmarked(name, self._cells.number(name)) for name in names]))
        x = vectors.keep("read", vectors.joined(parts))
        is_infinite = f"CASE WHEN ABS(v) = {_INFINITY} THEN 1 END"
        n_infinite = vectors.let("infinite", vectors.total(lambda v: formula(is_infinite, v=v), x))
        self.faults.append(formula("n > 0", n=n_infinite))
        return vectors.keep("x", vectors.each(lambda v: formula(_BOUNDED, v=v, least=_NEGLIGIBLE, most=LARGEST), x))

    def code(
        self, name: str, levels: Sequence[str], by_value: Mapping[object, int], other: int, *, is_verbatim: bool
    ) -> Expression:
        """Return a row's position among `levels`, or `other` for any other level.

        `by_value` has the positions of the levels that may also be spelled in other ways.
        """
        schema, text = self._schemas[name], self._cells.text(name)
        missing, exact = dict.fromkeys(schema.missing_text, MISSING), {level: n for n, level in enumerate(levels)}
        if schema.kind not in ("text", "other"):  # Databases spell numbers and times in their own ways.
            respelled = (exact if is_verbatim else {}) | missing | {"nan": MISSING}
            by_value = {**by_value, **{parse_level(level): position for level, position in respelled.items()}}
        level = text if is_verbatim else _trimmed(text)
        searches = [  # The first that finds the cell decides.
            (text, missing),
            (level, exact if is_verbatim else _with_decomposed(exact.items()) | {"": MISSING}),
            (call("LOWER", level), _with_decomposed(_in_lower_case(levels, by_value))),
            self._by_value(name, level, levels, by_value),
        ]
        searches = [(value, self._expressible(table)) for value, table in searches]
        found = [self._vectors.look_up(value, table) for value, table in searches if table]
        code = call("COALESCE", *found, other) if found else other
        return formula(f"CASE WHEN text IS NULL THEN {MISSING} ELSE code END", text=text, code=code)

    def _by_value(self, name: str, level: Expression, levels: Sequence[str], by_value: Mapping[object, int]) -> Any:
        """Return the column as a number, and the positions of the numbers or times that a double holds exactly."""
        if self._schemas[name].kind == "time":
            if not all(isinstance(parse_level(own), datetime) for own in levels):
                raise NoRuleError(f"the categories of {name!r} are times that have no date")
            times = ((value, n) for value, n in by_value.items() if isinstance(value, datetime))
            return self._cells.number(name), {
                time.replace(tzinfo=time.tzinfo or UTC).timestamp(): n for time, n in times
            }
        numbers = {
            float(value): n for value, n in by_value.items() if isinstance(value, Decimal) and abs(value) < 2**53
        }
        return formula("CASE WHEN v ~ pattern THEN number END", v=level, pattern=_NUMBER, number=double(level)), numbers

    def _expressible(self, table: Mapping[Any, int]) -> Mapping[Any, int]:
        """PostgreSQL's text cannot hold NUL, so no row there has such a level."""
        return {key: n for key, n in table.items() if self._vectors.query.dialect != "postgres" or "\0" not in str(key)}

    def _list(self, name: str, width: int) -> Vector:
        self.faults.append(formula("n <> width", n=exp.ArraySize(this=column(name)), width=width))
        return self._vectors.each(lambda v: self._unmarked(name, v), self._vectors.from_list(column(name), width))

    def _unmarked(self, name: str, value: Expression) -> Expression:
        if not len(markers := _in_both_precisions(self._schemas[name].all_missing_numbers())):
            return value
        low, high = markers[markers <= 0].max(initial=-LARGEST), markers[markers > 0].min(initial=LARGEST)
        template = "CASE WHEN v > low AND v < high THEN v WHEN NOT is_marker THEN v END"
        return formula(template, v=value, low=low, high=high, is_marker=self._vectors.is_among(value, markers))


def _trimmed(text: Expression) -> Expression:
    return formula("TRIM(BOTH spaces FROM REPLACE(text, fixed, ' '))", text=text, fixed="\xa0", spaces=_SPACES)


def _in_lower_case(levels: Sequence[str], by_value: Mapping[object, int]) -> Iterable[tuple[str, int]]:
    """A database's LOWER is not Python's case folding, so both are listed."""
    for value, position in by_value.items():
        if isinstance(value, str):
            yield value, position
            if position != MISSING and levels[position].casefold() == value:
                yield levels[position].lower(), position


def _with_decomposed(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Also list each text with its accents as separate characters, since not every database can compose them."""
    return {own: position for text, position in pairs for own in (text, unicodedata.normalize("NFD", text))}


def _in_both_precisions(markers: Sequence[float]) -> Array:
    exact = np.array(markers, np.float64)
    rounded = exact[np.abs(exact) <= np.finfo(np.float32).max].astype(np.float32)
    return np.unique(np.append(np.clip(exact, -np.finfo(float).max, np.finfo(float).max), rounded))
