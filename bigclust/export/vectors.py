"""Arithmetic on a row's vectors in SQL: written out term by term, or on the database's arrays for a large model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sqlglot import exp

from bigclust.core.block import Array
from bigclust.export.query import Expression, Query, array, call, chained, double, formula, literal

Vector: TypeAlias = Any
"""What a `Vectors` has made, or a NumPy array of constants."""
Function: TypeAlias = Callable[..., Expression]


class Vectors(ABC):
    """The operations from which every formula is built. Positions count from 0, and a missing value is NULL."""

    def __init__(self, query: Query) -> None:
        self.query, self.let = query, query.let

    def square(self, value: Expression) -> Expression:
        """Return the square of a term of a `total`. PostgreSQL would raise an error if it underflowed or overflowed."""
        if self.query.dialect == "postgres":
            return formula("POWER(LEAST(GREATEST(ABS(v), 1e-153), 1e150), 2)", v=value)
        return formula("v * v", v=value)

    @abstractmethod
    def of(self, values: Sequence[Expression]) -> Vector: ...

    @abstractmethod
    def from_list(self, column: Expression, width: int) -> Vector:
        """Return the values of a list column, as doubles."""

    @abstractmethod
    def joined(self, vectors: Sequence[Vector]) -> Vector: ...

    @abstractmethod
    def keep(self, purpose: str, vector: Vector) -> Vector:
        """Have a vector computed once for each row."""

    @abstractmethod
    def each(self, function: Function, *vectors: Vector) -> Vector:
        """Apply `function` element by element."""

    @abstractmethod
    def total(self, function: Function, *vectors: Vector) -> Expression:
        """Sum the results of `each` that are not NULL."""

    def for_rows(self, function: Function, *tables: Array) -> Vector:
        """Apply `function` to each row of some constants. A matrix gives it a vector, and a vector a number."""
        return self.each(function, *tables)

    @abstractmethod
    def at(self, vector: Vector, position: Any) -> Expression:
        """Return one element, or NULL if the position is NULL or past the end."""

    @abstractmethod
    def summed_entries(self, codes: Vector, widths: Sequence[int]) -> Function:
        """Return a function of a vector that has a run of entries for each code. It sums those that the codes pick."""

    @abstractmethod
    def least(self, vector: Vector) -> Expression: ...

    @abstractmethod
    def position(self, vector: Vector, value: Expression) -> Expression:
        """Return the first position at which a kept vector has this value."""

    @abstractmethod
    def is_among(self, value: Expression, numbers: Array) -> Expression: ...

    @abstractmethod
    def look_up(self, value: Expression, table: Mapping[Any, int]) -> Expression:
        """Return the entry for a text or a number, or NULL."""


class Unrolled(Vectors):
    """A vector is a list of expressions. Every database takes these, and runs them fastest while they are few."""

    def of(self, values: Sequence[Expression]) -> Vector:
        return list(values)

    def from_list(self, column: Expression, width: int) -> Vector:
        return [double(_element(column, n + 1)) for n in range(width)]

    def joined(self, vectors: Sequence[Vector]) -> Vector:
        return [value for vector in vectors for value in vector]

    def keep(self, purpose: str, vector: Vector) -> Vector:
        return [self.let(purpose, value) for value in vector]

    def each(self, function: Function, *vectors: Vector) -> Vector:
        return [function(*values) for values in zip(*vectors, strict=True)]

    def total(self, function: Function, *vectors: Vector) -> Expression:
        return chained(exp.Add, [formula("COALESCE(v, 0)", v=term) for term in self.each(function, *vectors)])

    def at(self, vector: Vector, position: Any) -> Expression:
        if isinstance(position, Integral):
            return vector[position]
        return _case(position, list(enumerate(vector))) if len(vector) else literal(None)

    def summed_entries(self, codes: Vector, widths: Sequence[int]) -> Function:
        return lambda entries: self.total(self.at, np.split(entries, np.cumsum(widths)[:-1]), codes)

    def least(self, vector: Vector) -> Expression:
        return call("LEAST", *vector) if len(vector) > 1 else literal(vector[0])

    def position(self, vector: Vector, value: Expression) -> Expression:
        return _case(value, [(own, number) for number, own in enumerate(vector)])

    def is_among(self, value: Expression, numbers: Array) -> Expression:
        return exp.In(this=literal(value), expressions=list(map(literal, numbers)))

    def look_up(self, value: Expression, table: Mapping[Any, int]) -> Expression:
        return _case(value, list(table.items()))


class Arrays(Vectors):
    """A vector is an array of doubles. The query's size is then that of its constants, whatever k times the columns."""

    _BRACKETS: str
    _POSITION: str

    @abstractmethod
    def positions(self, length: int) -> Vector:
        """Return the whole numbers below `length`."""

    def of(self, values: Sequence[Expression]) -> Vector:
        return formula("CAST(v AS DOUBLE PRECISION[])", v=array(values))

    def from_list(self, column: Expression, width: int) -> Vector:
        blank = self._node(np.full(width, np.nan))
        return formula("COALESCE(CAST(v AS DOUBLE PRECISION[]), blank)", v=column, blank=blank)

    def joined(self, vectors: Sequence[Vector]) -> Vector:
        return chained(exp.DPipe, vectors)

    def keep(self, purpose: str, vector: Vector) -> Vector:
        return self.let(purpose, vector)

    def at(self, vector: Vector, position: Any) -> Expression:
        after = position + 1 if isinstance(position, int) else formula("CAST(n AS INT) + 1", n=position)
        return _element(self._node(vector), after)

    def summed_entries(self, codes: Vector, widths: Sequence[int]) -> Function:
        def place(code: Expression, first: Expression, width: Expression) -> Expression:
            return formula("CASE WHEN code >= 0 AND code < n THEN first + code END", code=code, first=first, n=width)

        places = self.keep("place", self.each(place, codes, np.cumsum(widths) - widths, np.array(widths)))
        return lambda entries: self.total(lambda position: self.at(entries, position), places)

    def position(self, vector: Vector, value: Expression) -> Expression:
        return formula("n - 1", n=call(self._POSITION, self._node(vector), value))

    def is_among(self, value: Expression, numbers: Array) -> Expression:
        return formula("n IS NOT NULL", n=self.position(numbers, value))

    def look_up(self, value: Expression, table: Mapping[Any, int]) -> Expression:
        is_text = isinstance(next(iter(table)), str)
        keys = array(table) if is_text else np.array(list(table))
        return formula("CAST(v AS INT)", v=self.at(np.array(list(table.values())), self.position(keys, value)))

    def _node(self, vector: Vector) -> Expression:
        """Write constants as one text, which a database parses many times as fast as a list of numbers."""
        if not isinstance(vector, np.ndarray):
            return literal(vector)
        text = (
            str(vector.tolist()).replace(" ", "").replace("nan", "NULL").translate(str.maketrans("[]", self._BRACKETS))
        )
        return formula(f"CAST(v AS DOUBLE PRECISION{'[]' * vector.ndim})", v=exp.Literal.string(text))


class DuckDBLists(Arrays):
    _BRACKETS, _POSITION = "[]", "LIST_POSITION"

    def positions(self, length: int) -> Vector:
        return call("RANGE", length)

    def each(self, function: Function, *vectors: Vector) -> Vector:
        element, place = (exp.column(self.query.new_name()) for _ in range(2))
        body = function(element, *(_element(self._node(other), place) for other in vectors[1:]))
        names = [element.this.copy(), place.this.copy()][: len(vectors)]
        return call(
            "LIST_TRANSFORM", self._node(vectors[0]), exp.Lambda(this=literal(body), expressions=names, colon=True)
        )

    def total(self, function: Function, *vectors: Vector) -> Expression:
        return call("COALESCE", call("LIST_SUM", self.each(function, *vectors)), 0)

    def least(self, vector: Vector) -> Expression:
        return call("LIST_MIN", vector)


class PostgresArrays(Arrays):
    _BRACKETS, _POSITION = "{}", "ARRAY_POSITION"

    def positions(self, length: int) -> Vector:
        return exp.Array(expressions=[exp.select(call("GENERATE_SERIES", 0, length - 1))])

    def each(self, function: Function, *vectors: Vector) -> Vector:
        return exp.Array(expressions=[self._select(function, vectors)])

    def total(self, function: Function, *vectors: Vector) -> Expression:
        summed = self._select(lambda *values: formula("COALESCE(SUM(v), 0)", v=function(*values)), vectors)
        return exp.Subquery(this=summed)

    def for_rows(self, function: Function, *tables: Array) -> Vector:
        rows = [exp.Tuple(expressions=list(map(self._cell, row))) for row in zip(*tables, strict=True)]
        return exp.Array(expressions=[self._select_from(exp.Values(expressions=rows), len(tables), function)])

    def least(self, vector: Vector) -> Expression:
        return exp.Subquery(this=self._select(lambda value: call("MIN", value), [vector]))

    def _select(self, function: Function, vectors: Sequence[Vector]) -> Expression:
        return self._select_from(exp.Unnest(expressions=list(map(self._node, vectors))), len(vectors), function)

    def _select_from(self, rows: Expression, width: int, function: Function) -> Expression:
        """A scan of UNNEST or VALUES alone keeps their order."""
        table, *names = (exp.to_identifier(self.query.new_name()) for _ in range(width + 1))
        value = literal(function(*(exp.column(name) for name in names)))
        rows.set("alias", exp.TableAlias(this=table, columns=names))
        return exp.select(value, copy=False).from_(rows, copy=False)

    def _cell(self, value: Any) -> Expression:
        return self._node(value) if np.ndim(value) else double(float(value))


ARRAYS: dict[str, Callable[[Query], Arrays]] = {"duckdb": DuckDBLists, "postgres": PostgresArrays}


def _element(vector: Expression, place: Any) -> Expression:
    """Return an array's element, counting from 1."""
    vector = literal(vector) if isinstance(vector, exp.Column) else exp.Paren(this=literal(vector))
    return exp.Bracket(this=vector, expressions=[literal(place)], offset=1, safe=True)


def _case(value: Expression, pairs: Sequence[tuple[Any, Any]]) -> Expression:
    return exp.Case(this=literal(value), ifs=[exp.If(this=literal(key), true=literal(then)) for key, then in pairs])
