"""A query that adds a column to a table by way of named intermediate values, in each dialect's form."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import sqlglot
from sqlglot import exp

from bigclust.core.errors import InputError, listing

Expression: TypeAlias = Any
"""A node of sqlglot. Wherever one is taken, a Python number or text stands for itself, and None for NULL."""

PREFIX = "_bc_"
_POSTGRES_NAME_BYTES = 63
_MAX_CHAIN = 32  # A longer sum is grouped in brackets, since databases limit an expression's depth.


def literal(value: Any) -> Expression:
    """Return a constant as a node. A node is copied, since it can have only one parent."""
    if isinstance(value, exp.Expression):
        return value.copy()
    if isinstance(value, str):  # No control character reaches the query's text, or the terminal that shows it.
        parts = enumerate(re.split(r"([\x00-\x1f\x7f])", value))
        nodes = [
            call("CHR", ord(part)) if n % 2 else exp.Literal.string(part) for n, part in parts if part or not value
        ]
        return chained(exp.DPipe, nodes)
    if value is None:
        return exp.Null()
    # An exponent makes the number a double where it would otherwise be a decimal.
    text = np.format_float_scientific(value, trim="-", exp_digits=1) if isinstance(value, float) else str(int(value))
    return exp.Literal(this=text, is_string=False)


def formula(template: str, **values: Any) -> Expression:
    """Return a template in PostgreSQL's syntax, with `values` in place of its names. Those are never parsed."""
    tree = exp.Paren(this=_parsed(template).copy())
    for name in list(tree.find_all(exp.Column)):
        node = literal(values[name.name])
        name.replace(_bracketed(node) if isinstance(name.parent, exp.Binary | exp.Unary | exp.In) else node)
    return tree.this.pop()


def column(name: str) -> Expression:
    """Return a column of the user's table."""
    return exp.Column(this=exp.to_identifier(name, quoted=True))


def double(value: Any) -> Expression:
    return formula("CAST(v AS DOUBLE PRECISION)", v=value)


def array(values: Iterable[Any]) -> Expression:
    return exp.Array(expressions=list(map(literal, values)))


def call(function: str, *arguments: Any) -> Expression:
    """Call a function that has this name in the query's dialect."""
    return exp.Anonymous(this=function, expressions=list(map(literal, arguments)))


def chained(operator: Any, terms: Sequence[Expression]) -> Expression:
    """Join nodes, which have no parents yet, by an associative operator."""
    if len(terms) > _MAX_CHAIN:
        groups = (terms[first : first + _MAX_CHAIN] for first in range(0, len(terms), _MAX_CHAIN))
        return chained(operator, [exp.Paren(this=chained(operator, group)) for group in groups])
    result = terms[0]
    for term in terms[1:]:
        result = operator(this=result, expression=term)
    return result


class Query:
    """Each value is computed in the first stage at which all that it uses is known."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.notes: list[str] = []
        """Comments for the top of the query. They hold no text of the user's."""
        self._stages: list[list[Expression]] = []
        self._stage_of: dict[str, int] = {}
        self._numbers = count(1)

    def new_name(self, purpose: str = "") -> str:
        return f"{PREFIX}{purpose}{next(self._numbers)}"

    def let(self, purpose: str, value: Any) -> Expression:
        """Have `value` computed once for each row, and return the column that holds it."""
        if not isinstance(value, exp.Expression) or isinstance(value, exp.Column):
            return value
        stage = max((self._stage_of[used] + 1 for used in self._used_in(value)), default=0)
        if stage == len(self._stages):
            self._stages.append([])
        self._stage_of[name := self.new_name(purpose)] = stage
        self._stages[stage].append(_named(value, name, quoted=False))
        return exp.column(name)

    def check_names(self, names: Sequence[str]) -> None:
        """Raise if the query could not tell some of the table's columns apart, from each other or from its own."""
        if taken := [name for name in names if name.lower().startswith(PREFIX) or "\0" in name or not name]:
            raise InputError(f"A query cannot use the column {listing(taken)}. Rename it, and fit again.")
        seen: dict[bytes, str] = {}
        for name in names if self.dialect == "postgres" else ():
            cut = name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore").encode()
            if (other := seen.setdefault(cut, name)) != name:
                raise InputError(f"PostgreSQL keeps 63 bytes of a name, so it cannot tell {other!r} from {name!r}.")

    def sql(self, table: Sequence[str], result: Expression, name: str) -> str:
        """Return the query that gives the table's columns, and `result` under `name`."""
        *within, last = [exp.to_identifier(part, quoted=True) for part in table]
        source = exp.Table(this=last, **dict(zip(("db", "catalog"), reversed(within), strict=False)))
        select = (self._in_subquery if self.dialect == "postgres" else self._beside_columns)(source, result, name)
        layout = {"pretty": True, "max_text_width": sys.maxsize}  # Each value gets one line.
        text = select.sql(self.dialect, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE, **layout)
        return "".join(f"-- {note}\n" for note in self.notes) + text + "\n"

    def _beside_columns(self, table: Expression, result: Expression, name: str) -> Expression:
        stages = [exp.select(exp.Star(), *values, copy=False) for values in self._stages]
        return self._chain(table, stages, exp.select(self._own_columns(name), _named(result, name), copy=False))

    def _in_subquery(self, table: Expression, result: Expression, name: str) -> Expression:
        """PostgreSQL's `*` cannot leave columns out, and a SELECT may have 1,664, so a stage passes on what is needed.

        OFFSET 0 stops it from computing a value anew at each use.
        """
        stages, needed = [], self._used_in(result)
        for values in reversed(self._stages):
            needed -= {value.alias for value in values}
            stages.append(exp.select(*map(exp.column, sorted(needed)), *values, copy=False).offset(0, copy=False))
            needed = needed.union(*map(self._used_in, values))
        subquery = exp.Subquery(this=self._chain(None, stages[::-1], exp.select(result, copy=False)))
        return exp.select(exp.Star(), _named(subquery, name), copy=False).from_(table, copy=False)

    def _chain(self, source: Expression, stages: Sequence[Expression], last: Expression) -> Expression:
        """Have each stage select from the one before it."""
        for stage in stages:
            last.with_(name := self.new_name("stage"), stage.from_(source, copy=False) if source else stage, copy=False)
            source = exp.to_table(name)
        return last.from_(source, copy=False)

    def _used_in(self, value: Expression) -> set[str]:
        return {used.name for used in value.find_all(exp.Column)} & self._stage_of.keys()

    def _own_columns(self, added: str) -> Expression:
        """DuckDB would rename the second of two columns of one name, and leave stale labels under the first."""
        if self.dialect != "duckdb":
            return exp.Star(except_=list(map(exp.column, self._stage_of)))
        name = exp.column("name")
        is_own = formula(
            "LOWER(name) <> LOWER(added) AND LEFT(name, n) <> prefix",
            name=name,
            added=added,
            n=len(PREFIX),
            prefix=PREFIX,
        )
        return exp.Columns(this=exp.Lambda(this=is_own, expressions=[name.this], colon=True))


@cache
def _parsed(template: str) -> Expression:
    return sqlglot.parse_one(template, "postgres")


def _named(value: Expression, name: str, *, quoted: bool = True) -> Expression:
    return exp.Alias(this=value, alias=exp.to_identifier(name, quoted=quoted))


def _bracketed(node: Expression) -> Expression:
    return exp.Paren(this=node) if isinstance(node, exp.Binary | exp.Not | exp.Neg | exp.In) else node
