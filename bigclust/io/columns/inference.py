"""Infers what a column of text means from its cells, since a type may show only in the last row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Locate
from bigclust.core.schema import ColumnSchema
from bigclust.io.columns.readings import Hints, Reading
from bigclust.io.columns.spellings import (
    CURRENCY,
    DAY_FIRST,
    MISSING_WORDS,
    MONTH_FIRST,
    NUMBERS,
    SPELLINGS,
    is_spelled,
    rivals,
    without_words,
)
from bigclust.io.columns.types import decoded, describe, is_spark_vector, kind_of
from bigclust.io.columns.vectors import first_length

_CODE = r"^0\d\d+$|^0[xX]|^\d{19,}$"  # As a number, such a cell would lose some of what it says.
_NUMBER = rf"^[-+]?({CURRENCY} ?)?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?( ?({CURRENCY}|%))?$"
# These were chosen by judgement.
_FEW_STRAYS = 0.1
_MANY_VALUES = 50
_LONG_VECTOR = 8


@dataclass
class Evidence:
    """What the cells of one column, in one file, have shown so far."""

    missing_words: frozenset[str] = MISSING_WORDS
    keeps_codes: bool = True
    """Whether whole numbers with leading zeros make the column text."""
    viable: list[str] = field(default_factory=lambda: list(SPELLINGS))
    """The spellings that fit every cell. If none does, the column is text."""
    words_seen: set[str] = field(default_factory=set)
    example: str | None = None
    has_fractions: bool = False
    is_varied: bool = False
    """Whether it has too many distinct values to be a category."""
    width: int = 0
    nested_type: pa.DataType | None = None
    has_totals: bool = False
    """Whether a word such as "Total" is among its ordinary values."""
    are_whole_ids: bool = True
    """For an id column, whether integers would keep every id as it is written."""
    stray: str = ""
    """Names the cell that ended what had seemed to be numbers or vectors."""

    @property
    def is_damaged(self) -> bool:
        """Whether these are measurements with a fault among them. An interval is not a fault."""
        is_interval = self.stray.startswith("'[") and not self.width
        return bool(self.stray) and (self.has_fractions or self.is_varied) and not is_interval

    def see(self, cells: pa.Array, locate: Locate, n_earlier: int = 0) -> None:
        """Take in more cells, which follow `n_earlier` others."""
        if not self.viable or cells.null_count == len(cells):
            return
        if kind_of(cells.type) != "text":
            self._see_typed(cells)
            return
        values = without_words(cells := decoded(cells), self.missing_words)
        if values.null_count > cells.null_count:
            self.words_seen.update(
                pc.utf8_trim_whitespace(cells.filter(values.is_null())).drop_null().unique().to_pylist()
            )
        if values.null_count == len(values):
            return
        self.is_varied = self.is_varied or len(values[:4096].unique()) > _MANY_VALUES
        could_be_numbers = "." in self.viable
        self._narrow(values)
        if self.viable == ["vector"]:
            self._check_lengths(values, locate)
        elif could_be_numbers and not self.viable:
            self._find_stray(values, locate, n_earlier)
        if "whole" not in self.viable and not self.has_fractions:
            marked = values.filter(pc.match_substring_regex(values, r"\d[.,]\d"))
            self.has_fractions = len(marked) > 0 and bool(self.stray or {".", ","} & set(self.viable))
            self.example = marked[0].as_py() if len(marked) else self.example
        self.example = self.example or values.drop_null()[0].as_py()

    def _narrow(self, values: pa.Array) -> None:
        if "whole" in self.viable and is_spelled("whole", values):
            self.viable = [name for name in self.viable if name in NUMBERS]
        else:
            numbers = [name for name in self.viable if name in NUMBERS[1:] and is_spelled(name, values)]
            self.viable = numbers or [name for name in self.viable if name not in NUMBERS and is_spelled(name, values)]
        if self.keeps_codes and {".", ","} <= set(self.viable) and pc.match_substring_regex(values, _CODE).true_count:
            self.viable = []

    def _see_typed(self, values: pa.Array) -> None:
        """JSON gives values their types, which may still differ from row to row."""
        kind = kind_of(values.type)
        fitting = {"integer": NUMBERS, "float": (".",), "boolean": ("truth",), "vector": ("vector",)}.get(kind, ())
        self.viable = [name for name in self.viable if name in fitting]
        self.example, self.has_fractions = self.example or str(values.type), self.has_fractions or kind == "float"
        self.width = self.width or (first_length(values) if kind == "vector" else 0)
        if kind == "other" or is_spark_vector(values.type):
            self.nested_type = values.type

    def _check_lengths(self, values: pa.Array, locate: Locate) -> None:
        """Short lists of differing lengths are sets of tags. Among long ones, an odd length is a fault."""
        lengths = SPELLINGS["vector"].parse(values).value_lengths()
        self.width = self.width or next(iter(lengths.drop_null()[:1].to_pylist()), 0)
        if (row := pc.index(pc.not_equal(lengths, self.width), True).as_py()) >= 0:
            self.viable = []
            if self.width >= _LONG_VECTOR:
                self.stray = f"a list of {lengths[row]} values, and not of {self.width}, at {locate(row)}"

    def _find_stray(self, values: pa.Array, locate: Locate, n_earlier: int) -> None:
        numeric = pc.match_substring_regex(values, _NUMBER)
        if 0 < numeric.false_count <= max(_FEW_STRAYS * (n_earlier + numeric.true_count), numeric.true_count > 2):
            row = pc.index(numeric, False).as_py()
            self.stray = f"{values[row].as_py()!r} at {locate(row)}"
        elif "..." in (first := values.drop_null()[0].as_py()) and first[0] + first[-1] == "[]":
            self.stray, self.width, self.has_fractions = f"a list that was shortened to {first!r}", 1, True


class SpellingChoice(NamedTuple):
    spelling: str
    fault: str = ""
    """Why another spelling is as likely, and what would settle it."""


def decide(name: str, viable: Sequence[str], evidence: Evidence, hints: Hints) -> SpellingChoice:
    """Choose among the `viable` spellings of a column in one file."""
    if list(viable[:2]) == [".", ","] and evidence.has_fractions:
        is_usual = hints.delimiter == "," or (hints.delimiter != ";" and "," not in str(evidence.example))
        if mark := hints.decimal or ("." if is_usual else None):
            return SpellingChoice(mark)
        doubt = f"Column {name!r} has {evidence.example!r}, whose mark may be decimal or not: set input.csv.decimal."
        return SpellingChoice(".", doubt)
    if viable[0] in DAY_FIRST and viable[-1] in MONTH_FIRST:
        if hints.day_first is not None:
            return SpellingChoice(viable[0 if hints.day_first else -1])
        doubt = f"Column {name!r} has dates like {evidence.example!r}, day or month first: set input.csv.day_first."
        return SpellingChoice(viable[0], doubt)
    return SpellingChoice(viable[0])


def infer(name: str, by_file: Sequence[tuple[Evidence, Hints]]) -> Reading:
    """Decide how to read a column. Files settle each other's doubts, and text in one makes it text in all."""
    seen = [(evidence, hints) for evidence, hints in by_file if evidence.example or not evidence.viable]
    width = next((evidence.width for evidence, _ in seen if evidence.width), 0)
    if nested := next((evidence.nested_type for evidence, _ in seen if evidence.nested_type), None):
        return Reading.of(describe(name, nested)._replace(width=width or 1), nested)
    if not all(evidence.viable for evidence, _ in seen):
        stray = next((evidence.stray for evidence, _ in seen if evidence.is_damaged), "")
        column = describe(name, pa.string())._replace(
            fault=stray and f"Column {name!r} holds numbers, but has {stray}."
        )
        return Reading.of(column._replace(is_damaged=bool(stray)), pa.string())

    shared = set(SPELLINGS).intersection(*(evidence.viable for evidence, _ in seen))
    decisions = []
    for evidence, hints in seen:
        viable = [spelling for spelling in evidence.viable if spelling in shared] or evidence.viable
        decisions.append(decide(name, viable, evidence, hints))
    # The spelling that could be mistaken for another is the one worth storing.
    spellings = sorted(dict.fromkeys(one.spelling for one in decisions), key=lambda one: not rivals(one)) or ["whole"]
    kind, arrow_type, _ = SPELLINGS[spellings[0]]
    kinds = {"float" if spelling in NUMBERS else SPELLINGS[spelling].kind for spelling in spellings}
    mixes_times = "clock" in spellings and len(spellings) > 1
    if len(kinds) > 1 or mixes_times or (kind == "vector" and width < 2 and not all(e.has_fractions for e, _ in seen)):
        return Reading.of(describe(name, pa.string()), pa.string())
    column = describe(name, arrow_type)._replace(fault=next((one.fault for one in decisions if one.fault), ""))
    if kind == "vector":
        column = column._replace(width=width, type="list in a string")
    is_unanimous = not set(rivals(spellings[0])) & set(spellings)
    return Reading(
        column, ColumnSchema(kind, column.type, column.width, spellings[0] if is_unanimous else None), arrow_type
    )


def infer_declared_text(name: str, values: pa.Array, locate: Locate, hints: Hints) -> Reading | None:
    """Infer from its first `values` what a column means whose format says that it is text. None leaves it as text."""
    (evidence := Evidence()).see(values, locate)
    reading = infer(name, [(evidence, hints)])
    # Its owner may mean a few numbers, or whole ones, as labels.
    has_many = evidence.is_varied or 2 * len(decoded(values).unique()) > len(values)
    is_measured = has_many and (evidence.has_fractions or bool(evidence.words_seen - {""}))
    if reading.column.is_damaged:
        return reading if evidence.is_varied and (evidence.has_fractions or evidence.width) else None
    kind = reading.column.kind
    if reading.column.fault or not (kind in ("time", "vector") or (kind in ("float", "integer") and is_measured)):
        return None
    type_name = reading.column.type.removesuffix(" in a string") + " in a string"
    column = reading.column._replace(type=type_name)
    return Reading(column, ColumnSchema(kind, type_name, column.width, reading.schema.spelling), reading.type)
