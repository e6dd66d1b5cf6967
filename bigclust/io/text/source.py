"""Text files as one table. A fit reads them once for their types and once for their rows; a model knows the types."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from bigclust.core.block import FileRows
from bigclust.core.errors import InputError
from bigclust.core.schema import ColumnSchema, InputSchema
from bigclust.core.source import spelled_as_in
from bigclust.io.columns.conversion import Dialect
from bigclust.io.columns.inference import Evidence, infer
from bigclust.io.columns.readings import Hints, Reading
from bigclust.io.columns.spellings import MISSING_WORDS
from bigclust.io.files import File, FileBacked
from bigclust.io.filters import Span
from bigclust.io.locations import for_each_file
from bigclust.io.options import ReadOptions
from bigclust.io.partitions import Partitions
from bigclust.io.pieces import Piece, Request
from bigclust.io.table import TableSource
from bigclust.io.unification import select_columns

_MOST_NOTES = 10


class TextFile(Protocol):
    """One file of a text format, whose first lines have been examined."""

    @property
    def file(self) -> File: ...

    @property
    def names(self) -> list[str]: ...

    def batches(self, tell: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        """Yield all the columns, and call `tell` with whatever the user should know of the file."""


class FileSurvey(NamedTuple):
    """What a whole file has shown."""

    n_rows: int
    columns: dict[str, Evidence]
    hints: Hints
    remarks: list[str]


class TextSource(TableSource, FileBacked):
    has_stored_types = False
    is_untyped = False
    """Whether the format gives every cell as text."""

    def __init__(self, name: str, files: Sequence[File], options: ReadOptions) -> None:
        super().__init__(name, options)
        self.files = files

    @abstractmethod
    def examine(self, file: File) -> TextFile | None:
        """Examine the first lines of a file. Return None if it has nothing but blank ones."""

    def new_evidence(self, name: str) -> Evidence:
        return Evidence(MISSING_WORDS.union(self.missing.given(name) or ()))

    def hints_for(self, table: Any) -> Hints:
        return self.dialect.hints

    @cached_property
    def tables(self) -> list[Any]:
        if not (tables := [table for table in for_each_file(self.examine, self.files) if table]):
            raise InputError(self.why_empty())
        return tables

    @cached_property
    def surveys(self) -> list[FileSurvey]:
        """The outcome of reading every cell, for each of `tables`."""
        surveys = for_each_file(lambda table: _survey(table, self.hints_for(table), self.new_evidence), self.tables)
        if not any(survey.n_rows for survey in surveys):
            raise InputError(f"There are no rows in {self.name}.")
        return surveys

    @cached_property
    def partitions(self) -> Partitions:  # type: ignore[override]
        return Partitions.from_folders([table.file for table in self.tables], self.file_schemas().values())

    @property
    def n_rows(self) -> int | None:  # type: ignore[override]
        return None if self.stored_schema else sum(survey.n_rows for survey in self.surveys)

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        notes = [] if self.stored_schema else [remark for survey in self.surveys for remark in survey.remarks]
        return notes[:_MOST_NOTES]

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        return {table.file.location.shown: pa.schema((n, pa.string()) for n in table.names) for table in self.tables}

    @cached_property
    def schema(self) -> InputSchema:
        schema = TableSource.schema.func(self)  # type: ignore[attr-defined]
        # In Namibia's row, NA is a country. It is a missing value only if the numbers of this input use it as one.
        numbers = (one for survey in self.surveys for one in survey.columns.values() if one.example and one.viable)
        words = sorted({word for evidence in numbers for word in evidence.words_seen} & MISSING_WORDS - {""})
        text = {name: one for name, one in schema.columns.items() if one.kind == "text" and self.missing.detects(name)}
        return schema.with_columns(
            {name: replace(one, missing_text=(*one.missing_text, *words)) for name, one in text.items()}
        )

    def column_schema(self, name: str) -> ColumnSchema:
        own = None if self.stored_schema else self.schema.columns.get(name)
        return own or super().column_schema(name)

    def manifest(self) -> list[dict[str, Any]]:
        """Under a model's schema the rows have not been counted, and are None."""
        if self.stored_schema:
            return [{**file.record(), "rows": None} for file in self.files]
        rows = {table.file.name: survey.n_rows for table, survey in zip(self.tables, self.surveys, strict=True)}
        return [{**file.record(), "rows": rows.get(file.name, 0)} for file in self.files]

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for number, table in enumerate(self.tables):
            if could_match(number, lambda _: None):
                hints, n_rows = self.hints_for(table), None if self.stored_schema else self.surveys[number].n_rows
                dialect = Dialect(hints, partial(_survey_of, table, hints), self.is_untyped)
                yield Piece(table.file.name, 0, n_rows, partial(_read, table), dialect, self.partitions.of_file(number))

    def text_bytes(self, names: Iterable[str]) -> int:
        return 0  # A text file is read a few megabytes at a time, however long its cells are.

    def evidence(self, name: str) -> Iterator[tuple[Evidence, Hints]]:
        """Yield what each file's cells show of one column."""
        for survey in self.surveys:
            with suppress(KeyError):
                yield survey.columns.get(name) or survey.columns[spelled_as_in(survey.columns, [name])[0]], survey.hints

    def _infer(self, name: str) -> Reading:
        return super()._infer(name) if name in self.partitions.constants else infer(name, list(self.evidence(name)))


def _read(table: TextFile, request: Request) -> Iterator[pa.RecordBatch]:
    return (select_columns(rows, request.columns) for rows in table.batches(lambda _: None))


def _survey(table: TextFile, hints: Hints, new: Callable[[str], Evidence]) -> FileSurvey:
    columns, n_rows, remarks = {name: new(name) for name in table.names}, 0, list[str]()
    for rows in table.batches(remarks.append):
        run = FileRows(table.file.location.shown, range(n_rows, n_rows + rows.num_rows))
        for name, cells in zip(rows.schema.names, rows.columns, strict=True) if rows.num_rows else ():
            (columns.get(name) or columns.setdefault(name, new(name))).see(cells, run.locate, n_rows)
        n_rows += rows.num_rows
    for name, evidence in columns.items():
        if evidence.stray and not evidence.is_damaged:
            remarks.append(f"Column {name!r} is read as text, because of {evidence.stray}.")
    # A column that leaves no doubt about the decimal mark settles it for the others.
    marks = {evidence.viable[0] for evidence in columns.values() if evidence.viable in (["."], [","])}
    return FileSurvey(
        n_rows, columns, hints._replace(decimal=hints.decimal or (marks.pop() if len(marks) == 1 else None)), remarks
    )


def _survey_of(table: TextFile, hints: Hints, name: str) -> tuple[Evidence, Hints]:
    survey = _survey(table, hints, lambda _: Evidence(keeps_codes=False))
    return survey.columns[spelled_as_in(survey.columns, [name])[0]], survey.hints
