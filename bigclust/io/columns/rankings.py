"""Reads a column of rankings, which list items from the best down, as a column of ranks for each item.

The items that a ranking leaves out are tied for the last places, and share the mean of their ranks.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Locate
from bigclust.core.errors import InputError, suggestion
from bigclust.core.source import RANKING_SEPARATORS
from bigclust.io.columns.types import cell_found, decoded, is_list, kind_of, to_numpy

_CUT = "\0"  # It marks where a cell is to be split.
_PRINTED_LIST = r"""(?s)^(?:array\()?\[(['"].*|[^\[\]]*)\]\)?$|^c?\((['"].*|[^()]*)\)$"""
_NUMPY_SCALAR = r"np\.\w+\(('[^']*'|[^()]*)\)"
_TIED_LAST = r"[,>]\s*\{[^{}]*\}$"  # PrefLib lists the items that were left out in this way.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_PLACE = r"#?\d+(?:(?:st|nd|rd|th)?[.):]\s|[.)][A-Z]| - [A-Za-z])|#\d+ [A-Za-z]"  # As in "1. tea" or "#1 tea".
_NOT_A_NAME = re.compile(r"[\[\]{}<=~]|\D:\s*\d{1,3}$|\(\d{1,3}\)$")  # It holds a tie, or a rank as in "tea: 2".
_PADDING = "", "nan", "-1"
_PADDING_IN_TEXT = *_PADDING, "NaN", "NA", "<NA>", "None", "null", "NULL"
_FORM = (
    "a ranking lists items from the best down, with no gaps, ties or scores, as in 'tea > coffee > milk'. "
    "If {!r} is the name of an item, list the column's items."
)


class _Piece(NamedTuple):
    """What stands between two separators."""

    name: str
    """It is empty for padding."""
    place: int = 0
    """The item's number in a numbered list."""
    is_malformed: bool = False


class _Mentions(NamedTuple):
    """The items that some rankings name, one after another."""

    names: list[str]
    codes: Array
    """The position in `names` of each mention."""
    lengths: Array
    """The number of mentions in each row."""


def items_named(column: str, cells: pa.Array, known: Sequence[str], locate: Locate) -> pa.Array:
    """Return the distinct items in the cells. `known` items are not split at their separators or spaces."""
    return pa.array(sorted(set(_mentions(column, decoded(cells), known, locate).names)), pa.string())


def put_ranks(items: Sequence[str], column: str, cells: pa.Array, out: Array, locate: Locate) -> None:
    """Write each item's rank, from 1, to its column of `out`. A missing or empty ranking is a row of NaN."""
    names, codes, lengths = _mentions(column, cells := decoded(cells), items, locate)
    positions = {item: position for position, item in enumerate(items)}
    columns = np.array([positions.get(name, -1) for name in names], np.intp)[codes]
    rows = np.repeat(np.arange(len(cells)), lengths)
    if (unknown := np.flatnonzero(columns < 0)).size:
        name = names[codes[unknown[0]]]
        raise _malformed(column, cells, rows[unknown[0]], locate, f"{name!r} is no item. {suggestion(name, items)}")
    out[:] = np.where(lengths > 0, (lengths + 1 + len(items)) / 2, np.nan)[:, None]
    out[rows, columns] = ranks = _ranks(lengths)
    if (repeats := np.flatnonzero(out[rows, columns] != ranks)).size:
        raise _malformed(column, cells, rows[repeats[0]], locate, f"it ranks {names[codes[repeats[0]]]!r} twice.")


def _mentions(column: str, cells: pa.Array, known: Sequence[str], locate: Locate) -> _Mentions:
    if cells.null_count == len(cells):
        return _Mentions([], np.arange(0), np.zeros(len(cells), np.intp))
    is_text = not is_list(cells.type)
    if kind_of(cells.type if is_text else cells.type.value_type) not in ("text", "integer", "float"):
        row = cells.is_valid().index(True).as_py()
        raise _malformed(column, cells, row, locate, f"a ranking is a list or text, and this is {cells.type}.")
    lists = _split(cells.cast(pa.string()), known) if is_text else cells
    mentions = decoded(lists.flatten())
    mentions = (mentions.cast(pa.string()) if pa.types.is_null(mentions.type) else mentions).dictionary_encode("encode")
    texts = [(text or "").strip() for text in mentions.dictionary.cast(pa.string()).to_pylist()]
    pieces = [_read_piece(text, is_text, known) for text in texts]
    codes, lengths = to_numpy(mentions.indices), np.nan_to_num(to_numpy(pc.list_value_length(lists))).astype(np.intp)
    if all(piece.name and not piece.place and not piece.is_malformed for piece in pieces):
        return _Mentions([piece.name for piece in pieces], codes, lengths)
    is_item, places, is_fault = np.array([(bool(name), *rest) for name, *rest in pieces])[codes].T
    rows, is_item = np.repeat(np.arange(len(cells)), lengths), is_item > 0
    is_gap = np.append(~is_item[:-1] & is_item[1:] & (rows[1:] == rows[:-1]), False)
    if (faults := np.flatnonzero(is_fault | is_gap | ((places > 0) & (places != _ranks(lengths))))).size:
        raise _malformed(column, cells, rows[faults[0]], locate, _FORM.format(texts[codes[faults[0]]]))
    kept, codes = np.unique(codes[is_item], return_inverse=True)
    return _Mentions([pieces[code].name for code in kept], codes, np.bincount(rows[is_item], minlength=len(cells)))


def _ranks(lengths: Array) -> Array:
    """Return each mention's position in its row, from 1."""
    return np.arange(1, lengths.sum() + 1) - np.repeat(lengths.cumsum() - lengths, lengths)


def _split(cells: pa.Array, known: Sequence[str]) -> pa.Array:
    """Split each cell by the first rule that fits it: numbers, quotes, each separator in turn, and lastly spaces."""
    text = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()

    def may_have(*marks: str) -> bool:  # It is far quicker than a search of each cell.
        return any(mark.encode() in text for mark in marks)

    cells = pc.utf8_rtrim(pc.utf8_trim_whitespace(cells), "; ")  # Forms end a list with ";".
    is_pending = pc.invert(pc.is_in(cells, pa.array(known, pa.string())))

    def cut(fits: pa.Array, mark: Callable[..., pa.Array], *arguments: str) -> None:
        nonlocal cells, is_pending
        if (fits := pc.and_(fits, is_pending)).true_count:
            cells, is_pending = pc.if_else(fits, mark(cells, *arguments), cells), pc.and_not(is_pending, fits)

    if may_have(*".):#-") and not any(re.match(_PLACE, item) for item in known):
        is_numbered = pc.match_substring_regex(cells, f"^(?:{_PLACE})")
        cut(is_numbered, pc.replace_substring_regex, rf"[\s,;>|]+({_PLACE})", rf"{_CUT}\1")
    if may_have(*"[("):
        cells = pc.if_else(is_pending, _unwrapped(cells, may_have("np.")), cells)
    if may_have("{"):
        cells = pc.replace_substring_regex(cells, _TIED_LAST, "")
    if may_have(*"'\""):
        has_quoted = pc.match_substring_regex(cells, rf"""(^|,)\s*({_QUOTED})\s*($|[,'"])""")
        cut(has_quoted, pc.replace_substring_regex, rf"({_QUOTED})\s*,?\s*|([^,]*),\s*", rf"\1\2{_CUT}")
    for separator in filter(may_have, RANKING_SEPARATORS):
        cut(pc.match_substring(cells, separator), pc.replace_substring, separator, _CUT)
    if not any(" " in item for item in known):
        cut(is_pending, lambda words: pc.binary_join(pc.utf8_split_whitespace(words), _CUT))
    return pc.split_pattern(pc.utf8_rtrim(cells, _CUT), _CUT)


def _unwrapped(cells: pa.Array, has_numpy_scalars: bool) -> pa.Array:
    """Return what is inside the lists that Python, NumPy or R printed. NumPy breaks a long one into lines."""
    cells = pc.replace_substring_regex(cells, _NUMPY_SCALAR, r"\1") if has_numpy_scalars else cells
    inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, _PRINTED_LIST, r"\1\2"))
    return pc.if_else(pc.equal(inside, cells), cells, pc.replace_substring(inside, "\n", " "))


def _read_piece(text: str, is_text: bool, known: Sequence[str]) -> _Piece:
    """A name that is known, or in quotes, is taken as it stands."""
    if text in known:
        return _Piece(text)
    if is_text and re.fullmatch(_QUOTED, text):
        with suppress(ValueError):
            return _Piece(json.loads(text).strip().encode().decode())  # Half a surrogate pair raises.
        return _Piece(text[1:-1].strip())
    if is_text and re.match(_PLACE, text):
        _, place, rest = re.split(r"(\d+)(?:st|nd|rd|th)?[\s.):-]+", text, maxsplit=1)
        return _read_piece(rest, is_text, known)._replace(place=int(min(float(place), 2**31)))
    name = re.sub(r"^(-?\d+)\.0*$", r"\1", text)
    if name not in known and name in (_PADDING_IN_TEXT if is_text else _PADDING):
        return _Piece("")
    return _Piece(name, is_malformed=is_text and bool(_NOT_A_NAME.search(name)))


def _malformed(column: str, cells: pa.Array, row: int, locate: Locate, why: str) -> InputError:
    return InputError(f"{cell_found(column, locate(int(row)), cells[int(row)])}, but {why}")
