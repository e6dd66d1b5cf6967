"""Finds the delimiter and the header of a CSV file, below any title."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import Any, NamedTuple

from bigclust.core.errors import InputError
from bigclust.core.schema import InputSchema
from bigclust.io.columns.spellings import MISSING_WORDS
from bigclust.io.files import File
from bigclust.io.options import CsvOptions
from bigclust.io.text.compression import first_lines

_DELIMITERS = ",", ";", "\t", "|"
_QUOTINGS: dict[str, Any] = {"double": {}, "backslash": {"escapechar": "\\"}, "none": {"quoting": csv.QUOTE_NONE}}
_HEAD_BYTES = 2**16
_HEAD_LINES = 200
_LONGEST_CELL = 2**24
_SNIFFED_CHARACTERS = 2**13
_LIMIT_LOCK = threading.Lock()
ROW_NAMES = "column_1"
"""The name of a first column that has none, as pandas and R save the names of the rows."""


class CsvLayout(NamedTuple):
    delimiter: str
    n_skipped: int
    """The lines before the first row: any title, and the header."""
    names: list[str]
    has_header: bool
    first_rows: list[list[str]]
    n_title_lines: int = 0
    quoting: str = "double"


class _Head(NamedTuple):
    lines: list[str]
    n_comments: int
    quoting: str


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def find_layout(file: File, options: CsvOptions, expected: InputSchema) -> CsvLayout | None:
    """Return the layout, or None for a file of nothing but blank lines.

    `expected` is the schema of a model's training input, which outranks whatever the file's own first rows suggest.
    """
    lines, n_comments = _first_lines(file, options.encoding or "utf-8")
    if not "".join(lines).strip():
        return None
    quoting = options.quoting or _quoting("".join(lines), expected.csv.get("quoting", "double"))
    layout = _find_layout(file, _Head(lines, n_comments, quoting), options, expected)
    return layout and layout._replace(quoting=quoting)


def _quoting(text: str, usual: str) -> str:
    """Spark and MySQL put a backslash before a quote within a cell, where the standard doubles the quote."""
    if usual == "none":
        return usual
    if re.search(r'[^,;\t|"\r\n\\]""[^,;\t|\r\n]', text) or re.search(r'\\""[^,;\t|\r\n]', text):
        return "double"
    return "backslash" if re.search(r'(^|[,;\t|])"[^"\r\n]*\\"[^,;\t|"\r\n]', text, re.MULTILINE) else usual


def _find_layout(file: File, head: _Head, options: CsvOptions, expected: InputSchema) -> CsvLayout | None:
    usual = dict.fromkeys([*expected.csv.get("delimiters", ()), *_DELIMITERS, " "])
    delimiters = [options.delimiter] if options.delimiter else list(usual)
    if options.header is not False and (layout := _expected_header(head, delimiters, expected.columns)):
        return layout
    if not expected.csv.get("header", True) and not options.header:
        width = sum(name[:1] == "x" and name[1:].isdecimal() for name in expected.columns)
        for delimiter in delimiters:
            rows = _rows(head, delimiter)
            if (first := next((n for n, row in enumerate(rows) if len(row.cells) == width), None)) is not None:
                return _without_header(delimiter, rows, first)
    delimiter = options.delimiter or _sniff(file, head)
    if not (rows := _rows(head, delimiter)):
        return None
    return _guess(delimiter, rows, options.header, _first_below_comments(rows, head.n_comments))


def _first_below_comments(rows: list[_Row], n_comments: int) -> int:
    """Return the first row that may belong to the table. The last line of a comment does, unless a header follows."""
    first = sum(row.first_line < n_comments for row in rows)
    if not 0 < first < len(rows):
        return 0
    names = _numeric_cells(rows[first].cells, [row.cells for row in rows[first + 1 :]])
    return first if names and not any(map(_is_number, names)) else first - 1


def swallowed_rows(cell: str, position: int, layout: CsvLayout) -> int:
    """Count the rows in a cell of several lines, which a stray quote at its start has joined to its own row."""
    lines = (layout.delimiter * position + cell).splitlines()
    rows, width = [line.split(layout.delimiter) for line in lines if line.strip()], len(layout.names)
    if len(rows) < 2 or width == 1 or any(len(row) < width for row in rows[:-1]) or len(rows[-1]) <= position:
        return 0
    # Prose has commas too, but has no numbers where the table has them.
    numbers = [cell for row in rows for cell in _numeric_cells(row[:width], layout.first_rows)]
    is_regular = len(rows) > 3 and all(len(row) == width for row in rows[:-1])
    return len(rows) - 1 if (all(map(_is_number, numbers)) if numbers else is_regular) else 0


def undecodable(file: File, encoding: str) -> InputError:
    return InputError(
        f"{file.location.shown} is not {encoding} text. Save it as UTF-8, "
        "or name its encoding, as in --set input.csv.encoding=cp1252 (or utf-16)."
    )


def _first_lines(file: File, encoding: str) -> tuple[list[str], int]:
    """Return the first lines, and how many of them are a comment."""
    text = first_lines(file, _HEAD_BYTES).decode(encoding, errors="replace").removeprefix("\ufeff")
    if "\0" in text or "\ufffd" in text[:-1]:
        raise undecodable(file, encoding)
    lines = io.StringIO(text.removesuffix("\ufffd"), newline="").readlines()[:_HEAD_LINES]
    # NumPy saves a header as the last line of a comment.
    n_comments = len(lines) - len([*dropwhile(lambda line: line.startswith("# "), lines)])
    return [line.removeprefix("# ") if n + 1 == n_comments else line for n, line in enumerate(lines)], n_comments


def _rows(head: _Head, delimiter: str) -> list[_Row]:
    reader, rows, previous = csv.reader(head.lines, delimiter=delimiter, **_QUOTINGS[head.quoting]), [], 0
    with _allowing_long_cells():
        for cells in reader:
            if "".join(cells).strip() and not cells[0].startswith("sep="):
                rows.append(_Row(previous, reader.line_num, cells))
            previous = reader.line_num
    return rows


@contextmanager
def _allowing_long_cells() -> Iterator[None]:
    """Raise the `csv` module's limit on a cell, which holds for the whole process, and then restore it."""
    with _LIMIT_LOCK:
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def _expected_header(head: _Head, delimiters: Sequence[str], names: Collection[str]) -> CsvLayout | None:
    """Find the row that has the most of a model's column names, under whichever delimiter gives the most."""
    wanted, best, most = {name.casefold() for name in names}, None, 0
    for delimiter in delimiters if wanted else ():
        if most > 1:
            break
        rows = _rows(head, delimiter) if delimiter in "".join(head.lines) or not most else []
        for number, row in enumerate(rows):
            # A header of numbers, such as 0, 1, 2, must not be matched by a row of data further down.
            found = wanted.intersection(name.casefold() for name in _names(row.cells))
            if len(found) > most and (number == 0 or not any(map(_is_number, found))):
                best, most = _with_header(delimiter, rows, number), len(found)
    return best


def _guess(delimiter: str, rows: list[_Row], has_header: bool | None, start: int) -> CsvLayout:
    width = Counter(len(row.cells) for row in reversed(rows[start:])).most_common(1)[0][0]
    # A title that was saved from a spreadsheet is as wide as the table, but has few cells filled.
    filled = [sum(bool(cell.strip()) for cell in row.cells) * (len(row.cells) == width) for row in rows]
    filled[:start] = [0] * start
    first = next(n for n, count in enumerate(filled) if count > min(max(filled) - 1, max(1, max(filled) // 2)))
    if width == 2 and first and filled[first - 1] and not rows[first - 1].cells[0]:  # An index has no name.
        first -= 1
    below = [row.cells for row in rows[first + 1 :]]
    if has_header or (has_header is None and _is_header(rows[first].cells, below)):
        return _with_header(delimiter, rows, first)
    while first and filled[first - 1] and not _is_title(rows[first - 1].cells, [rows[first].cells, *below]):
        first -= 1
    above = rows[first - 1].cells if first > start else []
    # R's header lacks a cell for the row names. Some writers end only the header, or only the rows, with a delimiter.
    is_one_off = len(above) == width - 1 or (len(above) == width + 1 and not above[-1])
    if has_header is None and is_one_off and all(above[: width - 1]) and (width > 2 or rows[first].cells[0] == "1"):
        return _with_header(delimiter, rows, first - 1)
    return _without_header(delimiter, rows, first)


def _with_header(delimiter: str, rows: list[_Row], number: int) -> CsvLayout:
    cells, below = rows[number].cells, [row.cells for row in rows[number + 1 :]]
    width = Counter(map(len, below)).most_common(1)[0][0] if below else len(cells)
    if width == len(cells) + 1:
        cells = ["", *cells] if any(row[-1].strip() for row in below) else [*cells, ""]
    elif width == len(cells) - 1 and not cells[-1].strip():
        cells = cells[:-1]
    return CsvLayout(delimiter, rows[number].last_line, _names(cells), True, below, number)


def _without_header(delimiter: str, rows: list[_Row], first: int) -> CsvLayout:
    names = [f"x{position}" for position in range(len(rows[first].cells))]
    return CsvLayout(delimiter, rows[first].first_line, names, False, [row.cells for row in rows[first:]], first)


def _names(cells: list[str]) -> list[str]:
    return [cell.strip() or f"column_{position + 1}" for position, cell in enumerate(cells)]


def _sniff(file: File, head: _Head) -> str:
    import clevercsv

    sample = ""
    for line in filter(str.strip, head.lines[head.n_comments :] or head.lines):
        sample += line if len(line) < 2**16 or not sample else ""  # Detection is slow on huge cells.
        if len(sample) > _SNIFFED_CHARACTERS and sample.count("\n") > 4:
            break
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=_DELIMITERS)
    in_first_line = [delimiter for delimiter in _DELIMITERS if delimiter in sample.partition("\n")[0]]
    if delimiter := (dialect and dialect.delimiter) or next(iter(in_first_line), ""):
        return delimiter
    # NumPy and R separate cells by spaces unless they are told otherwise.
    rows = [row.cells for row in _rows(head, " ")[1:]]
    if rows and all(sum(map(_is_number, cells)) > 1 for cells in rows[:: 1 + len(rows) // 3]):
        if len(set(map(len, rows))) > 1:
            raise InputError(
                f"The columns of {file.location.shown} are lined up with spaces. Save it with commas or tabs."
            )
        return " "
    return ","


def _numeric_cells(cells: list[str], below: list[list[str]]) -> list[str]:
    """Return the filled cells of a row in the columns in which the rows below hold numbers."""
    numeric = [n for n in range(len(cells)) if any(n < len(row) and _is_number(row[n]) for row in below[:20])]
    return [cells[position].strip() for position in numeric if cells[position].strip() not in MISSING_WORDS]


def _is_title(cells: list[str], below: list[list[str]]) -> bool:
    numbers = _numeric_cells(cells, below)
    return not numbers or not all(map(_is_number, numbers))


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """A row is the header unless it holds a number wherever the rows below do."""
    if _is_title(cells, below):
        return True
    # Years, or pandas' 0, 1, 2 and so on, name columns.
    numbers = _numeric_cells(cells, below)
    whole = [float(number) for number in numbers] if all(map(str.isdecimal, numbers)) else []
    are_years = len(whole) > 1 and whole[0] >= 1800 and whole[-1] <= 2200 and whole == sorted(set(whole))
    return are_years or whole == list(range(len(numbers)))


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return any(map(str.isdigit, cell))
