"""Reads a column of rankings, which list items from the best down, as a column of ranks for each item.

The items that a ranking leaves out are tied for the last places, and share the mean of their ranks.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array
from bigclust.core.errors import InputError, suggestion
from bigclust.io.columns.types import decoded, from_numpy, is_list, kind_of, to_numpy

_ARROWS = "->", "=>", "→", "≻", ";", "|", "\n"  # Each stands for ">".
_BRACKETS = r"^\[([^\[\]]*)\]$|^\(([^()]*)\)$"
_TIED_LAST = r"[,>]\s*\{[^{}]*\}$"  # PrefLib lists the items that were left out in this way.
_BETWEEN_QUOTES = r"""['"](\s*,\s*|\s+)['"]"""
_NUMBERED = r"(^|[\s,;>]+)\d+[.)]\s+"
_NOT_A_NAME = re.compile(r"[\[\]{}<=~]")
_MOST_CHARACTERS_SHOWN = 80

Locate = Callable[[int], str]


class _Mentions(NamedTuple):
    """The items that some rankings name, one after another."""

    names: list[str]
    codes: Array
    """The position in `names` of each mention."""
    lengths: Array
    """The number of mentions in each row."""


def items_named(column: str, cells: pa.Array, known: Sequence[str], locate: Locate) -> pa.Array:
    """Return the distinct items in the cells. `known` items are not split at their commas or spaces."""
    return pa.array(_mentions(column, decoded(cells), known, locate).names, pa.string())


def put_ranks(items: Sequence[str], column: str, cells: pa.Array, out: Array, locate: Locate) -> None:
    """Write each item's rank, from 1, to its column of `out`. A missing or empty ranking is a row of NaN."""
    names, codes, lengths = _mentions(column, cells := decoded(cells), items, locate)
    positions = {item: position for position, item in enumerate(items)}
    columns = np.array([positions.get(name, -1) for name in names], np.intp)[codes]
    rows = np.repeat(np.arange(len(cells)), lengths)
    if (unknown := np.flatnonzero(columns < 0)).size:
        name = names[codes[unknown[0]]]
        raise _malformed(column, cells, rows[unknown[0]], locate, f"{name!r} is no item. {suggestion(name, items)}")
    ranks = np.arange(1, len(rows) + 1) - np.repeat(lengths.cumsum() - lengths, lengths)
    out[:] = np.where(lengths > 0, (lengths + 1 + len(items)) / 2, np.nan)[:, None]
    out[rows, columns] = ranks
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
    names = [_name(text or "", is_text) for text in mentions.dictionary.cast(pa.string()).to_pylist()]
    codes, lengths = to_numpy(mentions.indices), np.nan_to_num(to_numpy(pc.list_value_length(lists))).astype(np.intp)
    is_blank = np.array([name in ("", "nan") for name in names], bool)
    is_bad = np.array([is_text and bool(_NOT_A_NAME.search(name)) and name not in known for name in names], bool)
    if not (is_blank.any() or is_bad.any()):
        return _Mentions(names, codes, lengths)
    # Blanks may pad the end of a list, but no item may follow one.
    rows, is_item = np.repeat(np.arange(len(cells)), lengths), ~is_blank[codes]
    follows_blank = np.append(False, is_item[1:] & ~is_item[:-1] & (rows[1:] == rows[:-1]))
    if (faults := np.flatnonzero(is_bad[codes] | follows_blank)).size:
        why = "a ranking lists items from the best down, with no gaps or ties, as in 'tea > coffee > milk'."
        raise _malformed(column, cells, rows[faults[0]], locate, why)
    kept, codes = np.unique(codes[is_item], return_inverse=True)
    return _Mentions([names[code] for code in kept], codes, np.bincount(rows[is_item], minlength=len(cells)))


def _split(cells: pa.Array, known: Sequence[str]) -> pa.Array:
    """Split each cell at its arrows. A cell with none is split at its commas, and one with neither at its spaces."""
    cells = pc.utf8_trim_whitespace(cells)
    if _has(cells, "[("):
        cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, _BRACKETS, r"\1\2"))
    if _has(cells, "{"):
        cells = pc.replace_substring_regex(cells, _TIED_LAST, "")
    if _has(cells, "'\""):
        cells = pc.replace_substring_regex(cells, _BETWEEN_QUOTES, ">")
    if _has(cells, ".)") and (is_numbered := pc.match_substring_regex(cells, r"^1[.)]\s")).true_count:
        cells = pc.if_else(is_numbered, pc.utf8_ltrim(pc.replace_substring_regex(cells, _NUMBERED, ">"), ">"), cells)
    for arrow in _ARROWS:
        if _has(cells, arrow[0]):
            cells = pc.replace_substring(cells, arrow, ">")
    is_one_item = pc.is_in(pc.utf8_trim(cells, "'\"") if _has(cells, "'\"") else cells, pa.array(known, pa.string()))
    is_done = pc.or_(pc.match_substring(cells, ">"), is_one_item)
    if is_done.false_count:
        weak = pc.replace_substring(cells, ",", ">")
        if not any(" " in item for item in known) and (has_comma := pc.match_substring(cells, ",")).false_count:
            weak = pc.if_else(has_comma, weak, pc.binary_join(pc.utf8_split_whitespace(cells), ">"))
        cells = pc.if_else(is_done, cells, weak)
    is_empty = pc.equal(pc.binary_length(cells), from_numpy(np.zeros(1, np.int32))[0])
    return pc.split_pattern(pc.if_else(is_empty, None, pc.utf8_rtrim(cells, "> ")), ">")  # Forms end a list with ";".


def _has(cells: pa.Array, characters: str) -> bool:
    """Return False only if no cell has any of the characters. It is far quicker than a search of each cell."""
    text = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character.encode() in text for character in characters)


def _name(text: str, is_text: bool) -> str:
    """Return an item's name without padding or quotes, and a whole number without its fraction."""
    return re.sub(r"^(\d+)\.0*$", r"\1", text.strip().strip("'\"" * is_text).strip())


def _malformed(column: str, cells: pa.Array, row: int, locate: Locate, why: str) -> InputError:
    shown = repr(cells[int(row)].as_py())
    shown = shown if len(shown) <= _MOST_CHARACTERS_SHOWN else f"{shown[:_MOST_CHARACTERS_SHOWN]}..."
    return InputError(f"Column {column!r} of {locate(int(row))} is {shown}, but {why}")
