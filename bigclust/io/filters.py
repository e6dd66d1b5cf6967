"""Row filters, in the form that pandas and PyArrow take: `[(column, op, value), ...]`, or a list of such lists."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array
from bigclust.core.errors import InputError, suggestion
from bigclust.core.schema import ColumnSchema
from bigclust.core.source import spelled_as_in
from bigclust.io.columns.conversion import Use
from bigclust.io.columns.readings import Reading
from bigclust.io.columns.spellings import SPELLINGS
from bigclust.io.columns.types import decoded, is_date, kind_of

_FUNCTIONS = {
    "==": "equal",
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "in": "is_in",
    "not in": "is_in",
}
_COULD_HOLD: dict[str, Callable[[Any, Any, Any], bool]] = {
    "equal": lambda low, high, value: low <= value <= high,
    "less": lambda low, high, value: low < value,
    "less_equal": lambda low, high, value: low <= value,
    "greater": lambda low, high, value: high > value,
    "greater_equal": lambda low, high, value: high >= value,
}
_ARROW_ERRORS = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError

Span = Callable[[str], pa.Array | None]
"""Gives a column's least and greatest value in some rows, where they are known."""


class Condition(NamedTuple):
    column: str
    op: str
    values: pa.Array

    def could_hold(self, span: Span) -> bool:
        """Return False only if no row in the span can satisfy it. Negations always could, since spans omit NaN."""
        test = _COULD_HOLD.get("equal" if self.op == "in" else _FUNCTIONS[self.op])
        if test is None or (ends := span(self.column)) is None:
            return True
        if (kind_of(ends.type) == "text") != (kind_of(self.values.type) == "text"):  # Text sorts in another order.
            return True
        with suppress(TypeError, OverflowError, *_ARROW_ERRORS):
            ends, values = _comparable(ends, self.values)
            return any(test(ends[0].as_py(), ends[1].as_py(), value) for value in values.to_pylist())
        return True

    def mask(self, rows: pa.RecordBatch) -> Array:
        """Mark the rows that satisfy it. A null satisfies nothing, as in SQL."""
        try:
            column, values = _comparable(decoded(rows[self.column]), self.values)
            if self.op.endswith("in"):
                found = pc.is_in(column, values)
                result = pc.and_(pc.is_valid(column), found if self.op == "in" else pc.invert(found))
            else:
                result = pc.call_function(_FUNCTIONS[self.op], [column, values[0]]).fill_null(False)
        except _ARROW_ERRORS as error:
            raise InputError(f"The filter on column {self.column!r} cannot be applied: {error}") from None
        return result.to_numpy(zero_copy_only=False)


class Filter:
    def __init__(self, filters: Sequence[Any], names: Sequence[str], reading: Callable[[str], Reading]) -> None:
        """Check `filters` against a table that has these `names`, and that reads each column as `reading` says."""
        self.text = str(filters)
        if not isinstance(filters, list | tuple) or not all(isinstance(x, list | tuple) and x for x in filters):
            raise InputError(f"filters must be a list of [column, operator, value], not {filters!r}.")
        alternatives = filters if isinstance(filters[0][0], list | tuple) else [filters]
        self._alternatives = [[_parse(term, names, reading) for term in terms] for terms in alternatives]
        self.schemas: dict[str, tuple[ColumnSchema, Use]] = {
            term.column: (reading(term.column).schema, "value") for terms in self._alternatives for term in terms
        }

    def could_match(self, span: Span) -> bool:
        return any(all(term.could_hold(span) for term in terms) for terms in self._alternatives)

    def mask(self, rows: pa.RecordBatch) -> Array:
        alternatives = (reduce(operator.and_, (term.mask(rows) for term in terms)) for terms in self._alternatives)
        return reduce(operator.or_, alternatives)


def _parse(term: Any, names: Sequence[str], reading: Callable[[str], Reading]) -> Condition:
    if not isinstance(term, list | tuple) or len(term) != 3:
        raise InputError(f"Each filter must be [column, operator, value], not {term!r}.")
    [name], (_, op, value) = spelled_as_in(names, [str(term[0])]), term
    if name not in names:
        raise InputError(f"The filter {list(term)} names no column of the input. {suggestion(name, names)}")
    if str(op) not in _FUNCTIONS:
        raise InputError(f"The filter {list(term)} has an unknown operator. {suggestion(op, _FUNCTIONS)}")
    if op.endswith("in") != isinstance(value, list | tuple | set) or value is None:
        wanted = "a list of values" if op.endswith("in") else "one value"
        raise InputError(f"The filter {list(term)} needs {wanted}.")
    column, schema, kind = reading(name)
    if column.fault:
        raise InputError(column.fault)
    try:
        values = pa.array(list(value) if op.endswith("in") else [value])
        is_text = schema.kind == "text" and "dictionary" not in schema.type
        return Condition(name, op, _as_type(values, pa.string() if is_text else kind, is_ordered=op[0] in "<>"))
    except (ValueError, OverflowError, *_ARROW_ERRORS) as error:
        raise InputError(f"The filter {list(term)} does not suit a column of type {column.type}: {error}") from None


def _as_type(values: pa.Array, kind: pa.DataType, *, is_ordered: bool) -> pa.Array:
    """Convert a filter's values to the kind of its column, or raise if comparing them would mislead."""
    given, wanted = kind_of(values.type), kind_of(kind)
    if pa.types.is_null(kind) or pa.types.is_null(values.type):
        return values
    if wanted == "text" and given != "text" and (is_ordered or given not in ("integer", "time")):
        raise ValueError("the column is text. Quote the value to compare it as text.")
    if wanted == "time" and given != "text" and given != "time":
        raise ValueError("give a date or a time, such as '2024-01-31'.")
    if pa.types.is_time(kind) and given == "text":
        values = SPELLINGS["clock"].parse(values)
    if is_date(kind) and given == "text":
        try:
            values = values.cast(pa.timestamp("us", "UTC"))
        except pa.ArrowInvalid:  # The text names no time zone.
            values = pa.array(np.array(values.to_pylist(), "datetime64[us]"))
    if is_date(kind) and is_date(values.type):
        return _comparable(pa.array([], kind), values)[1]
    widest = {"integer": pa.int64(), "float": pa.float64()}
    return values if given in widest and wanted in widest else values.cast(widest.get(wanted, kind))


def _comparable(column: pa.Array, values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Bring a batch's column, whose type may differ from file to file, and a filter's values to one type."""
    if pa.types.is_null(column.type):
        return column.cast(values.type), values
    if pa.types.is_null(values.type):
        return column, values.cast(column.type)
    if is_date(column.type) and is_date(values.type):
        # A time without a zone is taken to be in the other side's zone.
        zone = getattr(column.type, "tz", None) or getattr(values.type, "tz", None)
        sides = [side.cast(pa.timestamp("us", getattr(side.type, "tz", None)), safe=False) for side in (column, values)]
        column, values = (pc.assume_timezone(side, zone) if zone and not side.type.tz else side for side in sides)
        return column, values.cast(column.type)
    kinds = {kind_of(column.type), kind_of(values.type)}
    if kinds <= {"integer", "float"} and "float" in kinds:
        # In single precision, 0.1 is what the column has for 0.1.
        common = pa.float32() if column.type in (pa.float32(), pa.float16()) else pa.float64()
        return _as_float(column, common), _as_float(values, common)
    if kind_of(values.type) == "text":
        return column.cast(pa.large_string()), values.cast(pa.large_string())
    return column, values


def _as_float(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Go by way of text for decimals, so that each becomes the float nearest to it."""
    return (values.cast(pa.string()) if pa.types.is_decimal(values.type) else values).cast(kind, safe=False)
