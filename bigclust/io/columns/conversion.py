"""Converts the columns of a file's batches from the types in which they arrive to what the input schema says."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Literal, NamedTuple

import pyarrow as pa

from bigclust.core.block import Locate
from bigclust.core.errors import InputError
from bigclust.core.schema import ColumnSchema
from bigclust.io.columns.parsing import TextParser
from bigclust.io.columns.readings import Hints
from bigclust.io.columns.spellings import MISSING_WORDS, without_words
from bigclust.io.columns.types import decoded, is_date, is_plain_number, kind_of

Use = Literal["number", "range", "ranking", "list", "category", "value"]
"""A "value" is compared by a filter, or copied, so it stays whatever its schema says that it is."""
Convert = Callable[[pa.Array, Locate], pa.Array]


class Dialect(NamedTuple):
    """How one file spells its values."""

    hints: Hints = Hints()
    survey: Callable[[str], tuple] | None = None
    is_untyped: bool = False
    """Whether every cell arrives as text, so that padding and empty cells mean nothing."""


class Converter:
    """Converts the batches of one file. A column that already has a suitable type costs nothing."""

    def __init__(self, columns: Mapping[str, tuple[ColumnSchema, Use]], dialect: Dialect) -> None:
        self._columns, self._dialect = columns, dialect
        self._parsers: dict[str, Convert] = {}
        self._schema: pa.Schema | None = None
        self._steps: dict[int, Convert] = {}

    def __call__(self, rows: pa.RecordBatch, locate: Locate) -> pa.RecordBatch:
        if self._schema is None or not rows.schema.equals(self._schema):
            steps = (self._step(field.name, field.type) for field in rows.schema)
            self._schema, self._steps = rows.schema, {position: step for position, step in enumerate(steps) if step}
        if not self._steps:
            return rows
        columns = rows.columns
        for position, step in self._steps.items():
            columns[position] = step(columns[position], locate)
        return pa.record_batch(columns, rows.schema.names)

    def _step(self, name: str, arrives_as: pa.DataType) -> Convert | None:
        if name not in self._columns or pa.types.is_null(arrives_as):
            return None
        schema, use = self._columns[name]
        if use == "ranking":
            is_text = kind_of(arrives_as) == "text"
            return partial(_without, MISSING_WORDS.union(schema.missing_text)) if is_text else None
        if is_plain_number(arrives_as) and schema.kind in ("float", "integer"):  # Thousands of files may each ask this.
            return None
        found = kind_of(arrives_as)
        if use == "list":  # Lists are checked where they are read.
            return self._parser(name) if found == "text" else None
        if found != "text":
            is_scalar = {found, schema.kind} <= {"float", "integer", "boolean", "text"}
            is_alike = found == schema.kind and (found != "time" or is_date(arrives_as) == is_date(schema.type))
            suits = is_scalar or is_alike or use == "range"
            suits = suits or (found == "time" and (use == "category" or schema.kind == "text"))
            return None if suits else partial(_refuse, name, schema)
        was_text = schema.kind in ("text", "other") or "string" in schema.type
        unparsed = partial(_without, MISSING_WORDS)
        if use == "range" and schema.kind == "vector":  # Intervals look like lists of two numbers.
            return unparsed
        if (use == "category" and was_text) or (use == "value" and schema.kind in ("text", "other")):
            return partial(_without, ("", *schema.missing_text)) if self._dialect.is_untyped else None
        # An interval is not a number, and a new level need not be one.
        if use == "range" or (use == "category" and schema.kind in ("integer", "boolean")):
            return partial(_first_that_fits, self._parser(name), unparsed)
        return self._parser(name)

    def _parser(self, name: str) -> Convert:
        if name not in self._parsers:
            parse = TextParser(name, self._columns[name][0], self._dialect.hints, self._dialect.survey)
            self._parsers[name] = lambda cells, locate: parse(decoded(cells), locate)
        return self._parsers[name]


def _without(words: Collection[str], cells: pa.Array, _: Locate) -> pa.Array:
    return without_words(decoded(cells), words)


def _first_that_fits(first: Convert, second: Convert, cells: pa.Array, locate: Locate) -> pa.Array:
    try:
        return first(cells, locate)
    except InputError:
        return second(cells, locate)


def _refuse(name: str, schema: ColumnSchema, values: pa.Array, locate: Locate) -> pa.Array:
    if values.null_count == len(values):  # pandas gives a column of missing values the type float.
        return pa.nulls(len(values))
    row = values.is_valid().index(True).as_py()
    raise InputError(f"Column {name!r} of {locate(row)} has type {values.type}, but must be like {schema.type}.")
