"""Parses a column of text as its schema says, or names the cell that does not fit."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from bigclust.core.block import Locate
from bigclust.core.errors import InputError
from bigclust.core.schema import ColumnSchema
from bigclust.io.columns.inference import Evidence, decide
from bigclust.io.columns.readings import Hints
from bigclust.io.columns.spellings import (
    DAY_FIRST,
    MISSING_WORDS,
    SPELLINGS,
    first_misfit,
    is_spelled,
    rivals,
    without_words,
)
from bigclust.io.columns.types import cell_found, is_date

Survey = Callable[[str], tuple[Evidence, Hints]]
"""Reads a whole file, for what its cells show of one column."""

_WANTED = {"time": "a date or time", "vector": "a list of numbers", "boolean": "true or false"}


class TextParser:
    """Parses one column of one file, a batch at a time.

    The stored spelling comes first. Cells that do not fit it may have any spelling that contradicts neither it nor the
    file's earlier cells, so a cell is never given two values depending on the rows around it.
    """

    def __init__(self, name: str, schema: ColumnSchema, hints: Hints, survey: Survey | None) -> None:
        self._name, self._kind, self._hints, self._survey = name, schema.kind, hints, survey
        self._words, self._has_own_words = MISSING_WORDS.union(schema.missing_text), bool(schema.missing_text)
        self._spelling = None if schema.spelling in hints.distrusted else schema.spelling
        self._ruled_out, self._is_date = set(rivals(self._spelling)), is_date(schema.type)

    def __call__(self, cells: pa.Array, locate: Locate) -> pa.Array:
        if self._spelling in ("whole", ".") and not self._has_own_words:
            with suppress(pa.ArrowInvalid):  # Most batches are plain numbers, which need no trimming.
                cells[:64].cast(kind := SPELLINGS[self._spelling].type)
                return cells.cast(kind)
        values = without_words(cells, self._words)
        if values.null_count == len(values):
            return pa.nulls(len(values))
        if self._spelling:
            with suppress(pa.ArrowInvalid):
                return SPELLINGS[self._spelling].parse(values)
        self._spelling = self._other_spelling(values, locate)
        self._ruled_out.update(rivals(self._spelling))
        return SPELLINGS[self._spelling].parse(values)

    def _other_spelling(self, values: pa.Array, locate: Locate) -> str:
        allowed = [name for name in SPELLINGS if name not in self._ruled_out and self._suits(name)]
        if self._kind == "vector":
            viable, evidence = [name for name in allowed if is_spelled(name, values)], Evidence()
        else:
            (evidence := Evidence(self._words, keeps_codes=False, viable=list(allowed))).see(values, locate)
            viable = evidence.viable
        if not viable:
            row = first_misfit(values, lambda some: any(is_spelled(name, some) for name in allowed))
            raise InputError(self._misfit(values[row : row + 1], locate(row)))
        spelling, fault = decide(self._name, viable, evidence, self._hints)
        if fault and self._survey:
            whole_file, hints = self._survey(self._name)
            viable = [name for name in viable if name in whole_file.viable] or viable
            spelling, fault = decide(self._name, viable, evidence, hints)
        if fault:
            raise InputError(f"{locate(values.to_pylist().index(evidence.example))}: {fault}")
        return spelling

    def _suits(self, spelling: str) -> bool:
        kinds = {self._kind, SPELLINGS[spelling].kind}
        if kinds == {"time"}:
            return is_date(SPELLINGS[spelling].type) == self._is_date
        return len(kinds) == 1 or not kinds & {"time", "vector"}

    def _misfit(self, cell: pa.Array, place: str) -> str:
        found = cell_found(self._name, place, cell[0])
        if not any(is_spelled(name, cell) for name in self._ruled_out):
            wanted = _WANTED.get(str(self._kind), "a number")
            return f"{found}, but must be {wanted}. If that marks a missing value, name it in --missing."
        if self._kind == "time":
            order = "month" if self._ruled_out.issuperset(DAY_FIRST) else "day"
            return f"{found}, but the column is read with the {order} first. Set input.csv.day_first to change that."
        mark = "," if "." in self._ruled_out else "."
        return (
            f"{found}, but the column is read with {mark!r} as its decimal mark. Set input.csv.decimal to change that."
        )
