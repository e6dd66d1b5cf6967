"""CSV and TSV files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigclust.core.block import Locate
from bigclust.core.errors import InputError
from bigclust.core.schema import InputSchema
from bigclust.core.source import spelled_as_in
from bigclust.io.columns.ids import are_whole_numbers
from bigclust.io.columns.inference import Evidence
from bigclust.io.columns.readings import Hints
from bigclust.io.files import File
from bigclust.io.text.compression import decompressed
from bigclust.io.text.csv_layout import ROW_NAMES, CsvLayout, find_layout, swallowed_rows, undecodable
from bigclust.io.text.source import TextSource

_BATCH_BYTES = 2**22
_TOTALS = pa.array(
    [
        case(word) + colon
        for word in ("total", "totals", "grand total", "sum")
        for case in (str.lower, str.upper, str.title, str.capitalize)
        for colon in ("", ":")
    ]
)
_COLUMNS_THAT_NAME_TOTALS = 3
_QUOTING_ADVICE = 'Set input.csv.quoting to none if quotes are plain text, or to backslash if one is written as \\".'


class CsvFile(NamedTuple):
    file: File
    layout: CsvLayout
    encoding: str
    may_end_in_totals: bool
    """False where training showed that a word such as "Total" is an ordinary value."""

    @property
    def names(self) -> list[str]:
        return self.layout.names

    def batches(self, tell: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        """Yield cells as text. A row with nothing in any cell is no row."""
        n_rows, n_blank, n_totals, last = 0, 0, 0, pa.record_batch({})
        for cells in self.file.read(self._parse):
            if (blank := _blank_rows(cells)) is not None:
                cells, n_blank = cells.filter(pc.invert(blank)), n_blank + blank.true_count
            self._check_quotes(cells, n_rows)
            n_rows += cells.num_rows
            n_totals += sum(count_totals(column) for column in cells.columns[:_COLUMNS_THAT_NAME_TOTALS])
            last = cells[-1:] if cells.num_rows else last
            yield cells
        shown = self.file.location.shown
        for column in last.columns[:_COLUMNS_THAT_NAME_TOTALS] if n_totals == 1 and self.may_end_in_totals else ():
            if count_totals(column):
                raise InputError(f"The last row of {shown} ({column[0].as_py()!r}) seems to hold totals. Remove it.")
        if count := self.layout.n_title_lines:
            tell(f"Skipped the {count} line(s) above the table in {shown}.")
        if not self.layout.has_header:
            tell(f"{shown} has no header, so its columns are called x0, x1 and so on.")
        if n_blank:
            tell(f"Skipped {n_blank:,} row(s) of {shown} that have nothing in any cell.")

    def _check_quotes(self, cells: pa.RecordBatch, n_earlier: int) -> None:
        for position, column in enumerate(cells.columns):
            if (text := column.buffers()[2]) is None or b"\n" not in text.to_pybytes():
                continue
            for row in pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist():
                if count := swallowed_rows(column[row].as_py(), position, self.layout):
                    raise InputError(
                        f"Column {self.names[position]!r} of {self.file.location.shown}, row {n_earlier + row} opens "
                        f"a quote that takes in the next {count:,} row(s). {_QUOTING_ADVICE}"
                    )

    def _parse(self, stream: Any) -> Iterator[pa.RecordBatch]:
        (delimiter, quoting), rejected = (self.layout.delimiter, self.layout.quoting), []

        def judge(row: Any) -> str:
            if not row.text.replace(delimiter, "").strip():
                return "skip"
            rejected.append(row)
            return "error"

        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=_BATCH_BYTES,
            skip_rows=self.layout.n_skipped,
            column_names=self.names,
            encoding=self.encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quoting != "none" and '"',
            escape_char=quoting == "backslash" and "\\",
            newlines_in_values=True,
            invalid_row_handler=judge,
        )
        converting = pa.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string()))
        try:
            yield from pa.csv.open_csv(decompressed(self.file, stream), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise undecodable(self.file, self.encoding) from error
            if rejected:
                raise self._explained(rejected[0], error) from error
            if "Empty CSV file" not in str(error) and self.layout.first_rows:
                raise

    def _explained(self, row: Any, error: Exception) -> InputError:
        """Return the error for a row with the wrong number of cells."""
        is_short_line = row.actual_columns < row.expected_columns and "\n" not in row.text
        if is_short_line and self.file.ends_with(row.text.encode(self.encoding)):
            return self.file.truncated("its last line has too few cells")
        advice = f"\n{_QUOTING_ADVICE}" if '"' in row.text else ""
        return InputError(f"Cannot read {self.file.location.shown}: {error}{advice}")


class _CsvEvidence(Evidence):
    def see(self, cells: pa.Array, locate: Locate, n_earlier: int = 0) -> None:
        super().see(cells, locate, n_earlier)
        self.has_totals = self.has_totals or (not self.viable and count_totals(cells) > 0)
        self.are_whole_ids = self.are_whole_ids and are_whole_numbers(cells)


class CsvSource(TextSource):
    is_untyped = True

    @property
    def index_columns(self) -> frozenset[str]:  # type: ignore[override]
        """An unnamed first column holds the names of the rows, unless its values repeat, as a category's would."""
        layout = self.tables[0].layout
        firsts = [row[0].strip() for row in layout.first_rows]
        is_index = layout.names[0] == ROW_NAMES and (all(map(str.isdecimal, firsts)) or len(set(firsts)) == len(firsts))
        return frozenset([ROW_NAMES] if is_index else [])

    @cached_property
    def schema(self) -> InputSchema:
        options, layouts = self.options.csv, [table.layout for table in self.tables]
        marks = {survey.hints.decimal for survey in self.surveys} - {None}
        csv = {
            "delimiters": tuple(dict.fromkeys(layout.delimiter for layout in layouts)),
            "header": any(layout.has_header for layout in layouts),
            "encoding": options.encoding,
            "decimal": marks.pop() if len(marks) == 1 else None,
            "day_first": options.day_first,
            "quoting": next((layout.quoting for layout in layouts if layout.quoting != "double"), "double"),
            "has_totals": any(one.has_totals for survey in self.surveys for one in survey.columns.values()),
        }
        return replace(TextSource.schema.func(self), csv=csv)  # type: ignore[attr-defined]

    def examine(self, file: File) -> CsvFile | None:
        options = replace(self.options.csv, encoding=self.options.csv.encoding or self._learnt.get("encoding"))
        layout = find_layout(file, options, self.stored_schema or InputSchema({}))
        return layout and CsvFile(file, layout, options.encoding or "utf-8", not self._learnt.get("has_totals"))

    def file_schemas(self) -> Any:
        """A file that has only a header may have been saved with any columns."""
        filled = {table.file.location.shown for table in self.tables if table.layout.first_rows}
        return {name: schema for name, schema in super().file_schemas().items() if name in filled or not filled}

    def hints_for(self, table: CsvFile) -> Hints:
        hints, delimiter = self.dialect.hints, table.layout.delimiter
        hints = hints._replace(delimiter=delimiter)
        if hints.day_first is None:
            hints = hints._replace(day_first=self._learnt.get("day_first"))
        if delimiter in self._learnt.get("delimiters", ()):
            return hints._replace(decimal=hints.decimal or self._learnt["decimal"])
        # Another delimiter means another writer, which may well have another decimal mark.
        return hints._replace(distrusted=(*hints.distrusted, ".", ",")) if self.stored_schema else hints

    def new_evidence(self, name: str) -> Evidence:
        is_id = name.casefold() in map(str.casefold, self.options.ids)
        return _CsvEvidence(super().new_evidence(name).missing_words, are_whole_ids=is_id)

    @property
    def _learnt(self) -> Any:
        return self.stored_schema.csv if self.stored_schema else {}

    def _own_id_type(self, name: str) -> pa.DataType:
        """Ids are integers if that loses nothing. Under a model's schema, only the first rows can be asked."""
        if name in self.partitions.constants:
            return super()._own_id_type(name)
        if not self.stored_schema:
            return pa.int64() if all(evidence.are_whole_ids for evidence, _ in self.evidence(name)) else pa.string()
        for table in self.tables:
            [own] = spelled_as_in(table.names, [name])
            position, rows = table.names.index(own) if own in table.names else None, table.layout.first_rows
            cells = [row[position] for row in rows if position is not None and len(row) == len(table.names)]
            if not are_whole_numbers(pa.array(cells, pa.string())):
                return pa.string()
        return pa.int64()


def count_totals(cells: pa.Array) -> int:
    """Count the cells that say "Total", or something like it."""
    return pc.is_in(cells, _TOTALS).true_count


def _blank_rows(cells: pa.RecordBatch) -> pa.Array | None:
    """Mark the rows with nothing in any cell. Return None if there are none."""
    blank = None
    for column in cells.columns:
        empty = pc.equal(pc.binary_length(pc.utf8_trim_whitespace(column)), 0)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return None
    return blank
