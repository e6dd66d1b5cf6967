"""Numbers that stand for a missing value, such as -9999, and their replacement by NaN."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bigclust.simd.jit import frozen, kernel

_NINES = [10.0**digits - 1 for digits in range(2, 11)]
_FILL_VALUES = 1e20, 1e30, 1e34, 1e35, 1e36, 9.969209968386869e36, 1e38, 3.4e38, float(np.finfo(np.float32).max)
_MAGNITUDES = (
    *_NINES,
    *(round(nines + 0.9, 1) for nines in _NINES[:4]),
    *(7777.0, 8888.0, 9998.0, 99998.0, 999998.0),
    *(32767.0, 2147483647.0, 2.0**63),
    *_FILL_VALUES,
)
# With two decimals, only the negative ones are markers: 99.99 is a price.
_NEGATIVE_ONLY = 99.99, 999.99, 9999.99, 999.999, 888.0, 777.0, 32768.0, 2147483648.0
_DATES = (
    *("0001-01-01", "1000-01-01", "1582-10-14", "1600-01-01", "1601-01-01", "1753-01-01", "1800-01-01"),
    *("1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01", "1904-01-01", "1969-12-31T23:59:59", "1970-01-01"),
    *("2099-12-31", "2199-12-31", "2999-12-31", "3000-01-01", "4712-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
    *(f"9999-12-31T23:59:{seconds}" for seconds in ("00", "59", "59.997", "59.999", "59.999999")),
)

NUMBER_MARKERS = np.unique([*_MAGNITUDES, 65535, 2**32 - 1, *np.negative([*_MAGNITUDES, *_NEGATIVE_ONLY])])
"""The values that instruments, surveys and file formats conventionally write in place of a measurement."""
DATE_MARKERS = np.array(_DATES, "datetime64[us]").astype(np.int64) / 1e6
"""The first and last days of databases' and spreadsheets' calendars, in seconds from 1970."""
UNMISTAKABLE = 9999
"""A smaller positive marker, such as 99, is also a common real value."""
_FEWEST_CELLS_AT_ONCE = 512
_YEAR = 365.25 * 86_400


def is_far(values: NDArray[np.float64], low: float, high: float, *, is_date: bool = False) -> NDArray[np.bool_]:
    """Mark the `values` that are far outside a column whose other values span `low` to `high`."""
    gap, width = np.maximum(low - values, values - high), high - low
    if is_date:  # Birth dates span most of a century, and still do not come close to 1900.
        return gap > max(width / 5, 10 * _YEAR)
    # A heavy tail makes the range useless for comparison, but a large negative count or amount is still impossible.
    is_impossible = (low >= 0) & (values <= -99)
    return is_impossible | (gap > np.where(values < 0, 1, 2) * width)


def conventional_markers_outside(low: float, high: float, *, is_date: bool) -> tuple[float, ...]:
    """Return the markers that cannot be real values of a column which spanned `low` to `high` in training."""
    markers = DATE_MARKERS if is_date else NUMBER_MARKERS[(NUMBER_MARKERS >= UNMISTAKABLE) | (NUMBER_MARKERS <= -999)]
    return tuple(markers[is_far(markers, low, high, is_date=is_date)].tolist())


def spelled(value: float, *, is_date: bool) -> str:
    """Write a marker as the user would type it."""
    return str(np.datetime64(int(value), "s").astype("datetime64[D]")) if is_date else f"{value:.10g}"


class Scan(NamedTuple):
    """The result of a fast first pass over some numbers."""

    has_nan: bool = False
    is_suspect: bool = False
    """Whether they may hold a marker or an infinity, and so need a second pass."""

    def merge(self, other: "Scan") -> "Scan":
        return Scan(self.has_nan or other.has_nan, self.is_suspect or other.is_suspect)


class MarkerTable:
    """The markers of each column of a matrix."""

    def __init__(self, markers: Sequence[Sequence[float]], widths: Sequence[int], dtype: str) -> None:
        """Each of `markers` holds for as many neighbouring columns as the matching one of `widths`."""
        self._markers, self._widths, self._dtype = markers, widths, dtype

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return MarkerTable, (self._markers, self._widths, self._dtype)

    def scan(self, x: NDArray[np.floating]) -> Scan:
        """Check whether `x` has NaN, or any value as far from 0 as a marker."""
        return Scan(*_scan(frozen(x).reshape(-1), *self._repeated_bounds))

    def masked(self, x: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return `x` with NaN in place of each marker. It is copied only if it has one."""
        table, groups, below, above = self._arrays
        cells = _marked_cells(frozen(x), table, groups, below, above)
        if len(cells):
            x = x.copy()
            x.reshape(-1)[cells] = np.nan
        return x

    @cached_property
    def _repeated_bounds(self) -> tuple[NDArray[np.floating], ...]:
        """The bounds, repeated so that several short rows are scanned as one and fill the vector lanes."""
        return tuple(np.tile(bounds, -(-_FEWEST_CELLS_AT_ONCE // len(bounds))) for bounds in self._arrays[2:])

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.floating], NDArray[np.intp], NDArray[np.floating], NDArray[np.floating]]:
        """The distinct sets of markers, each column's set, and each column's nearest markers on either side of 0."""
        distinct = {markers: number for number, markers in enumerate(dict.fromkeys(map(tuple, self._markers)))}
        table = np.full((len(distinct), max(map(len, distinct))), np.nan)
        for markers, number in distinct.items():
            table[number, : len(markers)] = markers
        with np.errstate(over="ignore"):  # A column may have been stored in single precision at some time.
            rounded = table.astype(np.float32)
        rounded[np.isinf(rounded) & np.isfinite(table)] = np.nan
        both = rounded if self._dtype == "float32" else np.hstack([table, rounded])
        groups = np.repeat([distinct[tuple(markers)] for markers in self._markers], self._widths)
        below = np.where(both <= 0, both, -np.inf).max(axis=1)[groups]
        above = np.where(both > 0, both, np.inf).min(axis=1)[groups]
        return both, groups, below, above


@kernel
def _scan(values: NDArray[np.floating], below: NDArray[np.floating], above: NDArray[np.floating]) -> tuple[bool, bool]:
    has_nan = is_suspect = False
    for first in range(0, len(values), len(below)):
        some = values[first : first + len(below)]
        for position in range(len(some)):
            has_nan |= some[position] != some[position]
            is_suspect |= (some[position] <= below[position]) | (some[position] >= above[position])
    return has_nan, is_suspect


@kernel
def _marked_cells(
    x: NDArray[np.floating],
    table: NDArray[np.floating],
    groups: NDArray[np.intp],
    below: NDArray[np.floating],
    above: NDArray[np.floating],
) -> NDArray[np.int64]:
    cells, count = np.empty(x.size, np.int64), 0  # Only the pages that are written take memory.
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            value = x[row, column]
            if value <= below[column] or value >= above[column]:
                for position in range(table.shape[1]):
                    if value == table[groups[column], position]:
                        cells[count] = row * x.shape[1] + column
                        count += 1
                        break
    return cells[:count]
