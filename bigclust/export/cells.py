"""Reads one cell of a table in SQL, as text or as a number."""

from collections.abc import Mapping
from functools import cached_property

from bigclust.core.schema import ColumnSchema
from bigclust.export.query import Expression, Query, array, call, column, double, formula
from bigclust.io.columns.spellings import CURRENCY, MISSING_WORDS, NUMBERS

_PARSED_SPELLINGS = *NUMBERS, "truth", "ISO", "ISO with a zone"
_TYPE_FUNCTIONS = {"duckdb": "TYPEOF", "postgres": "PG_TYPEOF"}
_TEXT_TYPES = "'VARCHAR', 'text', 'character varying', 'character'"
_HAS_ZONE = ":.*[-+A-Za-z]"  # A sign or a letter after a time's clock.


class CellReader:
    """A column that training parsed from text may have its proper type in the table, or may still be text.

    A database leaves it as text if it loads a file that has a word such as NA, or a currency sign, among the numbers.
    """

    def __init__(self, query: Query, schemas: Mapping[str, ColumnSchema]) -> None:
        self._query, self._schemas = query, schemas

    def text(self, name: str) -> Expression:
        """Return the cell as text. A number or a time that is held as text gets a plain spelling, or NULL."""
        text, schema = formula("CAST(v AS TEXT)", v=column(name)), self._schemas[name]
        if not self._may_be_text(name):
            return text
        trimmed, words = call("TRIM", text), self._missing_words
        if further := sorted(set(schema.missing_text) - MISSING_WORDS):
            words = call("ARRAY_CAT", words, array(further))
        value = formula(
            "CASE WHEN NOT is_text THEN text WHEN among_words IS NULL THEN plain END",
            is_text=self._is_text(name),
            text=text,
            among_words=call("ARRAY_POSITION", words, trimmed),
            plain=_plain_number(trimmed, schema.spelling) if schema.spelling in NUMBERS else trimmed,
        )
        return self._query.let("text", value)

    def number(self, name: str) -> Expression:
        """Return the cell as a double. A time counts as seconds."""
        kind, value, may_be_text = self._schemas[name].kind, column(name), self._may_be_text(name)
        if kind == "time":
            if may_be_text:  # EXTRACT from a column of text is an error even in a branch that is not taken.
                return self._query.let("number", _seconds(self.text(name)))
            return double(formula("EXTRACT(EPOCH FROM v)", v=value))
        if kind == "boolean":
            return double(formula("CAST(CAST(v AS BOOLEAN) AS INT)", v=self.text(name) if may_be_text else value))
        if not may_be_text:
            return double(value)
        choices = {"is_text": self._is_text(name), "parsed": double(self.text(name)), "typed": double(value)}
        return self._query.let("number", formula("CASE WHEN is_text THEN parsed ELSE typed END", **choices))

    def _may_be_text(self, name: str) -> bool:
        return self._schemas[name].spelling in _PARSED_SPELLINGS and self._query.dialect in _TYPE_FUNCTIONS

    def _is_text(self, name: str) -> Expression:
        kind = call(_TYPE_FUNCTIONS[self._query.dialect], column(name))
        return formula(f"CAST(kind AS TEXT) IN ({_TEXT_TYPES})", kind=kind)

    @cached_property
    def _missing_words(self) -> Expression:
        return self._query.let("missing", array(sorted(MISSING_WORDS)))


def _plain_number(text: Expression, spelling: str | None) -> Expression:
    """Remove currency signs, percent signs and thousands separators, and make the decimal mark a point."""
    mark, separator = (",", ".") if spelling == "," else (".", ",")
    unwanted = f"{CURRENCY}|%|[{separator}' ]([0-9]{{3}})"
    return call("REPLACE", call("REGEXP_REPLACE", text, unwanted, r"\1", "g"), mark, ".")


def _seconds(text: Expression) -> Expression:
    """Parse a time in ISO 8601. The session's time zone plays no part."""
    zoned = call("DATE_PART", "epoch", formula("CAST(v AS TIMESTAMPTZ)", v=text))
    naive = call("DATE_PART", "epoch", formula("CAST(v AS TIMESTAMP)", v=text))
    return formula("CASE WHEN v ~ zone THEN zoned ELSE naive END", v=text, zone=_HAS_ZONE, zoned=zoned, naive=naive)
