"""Reads a column of numbers and intervals, such as `0.3` and `[0.25 0.45]`, as two columns of ends."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Locate
from bigclust.core.errors import InputError
from bigclust.io.columns.spellings import first_misfit
from bigclust.io.columns.types import cell_found

_INTERVAL = r"^\[\s*(?P<low>[^\s,;:]+)\s*[\s,;:]\s*(?P<high>[^\s,;:]+)\s*\]$"


def read_ranges(name: str, cells: pa.Array, locate: Locate) -> Array:
    """Return the two ends of each cell. A number is both ends, and NaN is an open end or a missing cell."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if (ends := _ends(cells)) is not None:
        return ends
    first = first_misfit(cells, lambda some: _ends(some) is not None)
    raise InputError(
        f"{cell_found(name, locate(first), cells[first])}, but must be a number, or an interval such as [0.25 0.45]."
    )


def _ends(cells: pa.Array) -> Array | None:
    """Return None if any cell is malformed."""
    ends = np.full((len(cells), 2), np.nan)
    is_interval = pc.starts_with(cells, "[").fill_null(False)
    is_number = pc.and_not(pc.not_equal(pc.utf8_trim(cells, "?"), "").fill_null(False), is_interval)
    intervals = pc.extract_regex(cells.filter(is_interval), _INTERVAL)
    try:
        numbers, low, high = (_floats(text) for text in (cells.filter(is_number), *intervals.flatten()))
    except pa.ArrowInvalid:
        return None
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        return None
    ends[np.asarray(is_number)] = numbers[:, None]
    ends[np.asarray(is_interval)] = np.nan_to_num(np.column_stack([low, high]), posinf=np.nan, neginf=np.nan)
    return ends


def _floats(text: pa.Array) -> Array:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
