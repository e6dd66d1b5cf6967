"""The ways in which a column of text can spell numbers, truth values, times and vectors."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.schema import Kind

_WORDS = (
    "na",
    "n/a",
    "n.a.",
    "nan",
    "-nan",
    "nat",
    "none",
    "null",
    "(null)",
    "<null>",
    "[null]",
    "<na>",
    "nil",
    "missing",
)
_SPREADSHEET_ERRORS = (
    *("#N/A", "#N/A N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"),
    *("#ERROR!", "#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#N/D", "#¡DIV/0!", "#¡VALOR!", "Err:502"),
)
_ZERO_DATES = "0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000", "1/0/1900", "00/01/1900", "00.01.1900"
MISSING_WORDS = frozenset(
    {
        *(case(word) for word in _WORDS for case in (str.lower, str.upper, str.title)),
        *("", "NaN", "NaT", "\\N", "?", "-", "--", "---", "\u2013", "\u2014", ".", "..", "1.#QNAN", "-1.#IND"),
        *_SPREADSHEET_ERRORS,
        *_ZERO_DATES,
    }
)
"""What people, spreadsheets and databases write for a missing value in a column of numbers or dates."""
CURRENCY = "[$€£¥₹₩₽₺₪]"


class Spelling(NamedTuple):
    kind: Kind
    type: pa.DataType
    parse: Callable[[pa.Array], pa.Array]
    """Raises `ArrowInvalid` unless every value that is not null is spelled this way."""


@cache
def _as_array(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())


def without_words(cells: pa.Array, words: Iterable[str] = MISSING_WORDS) -> pa.Array:
    """Return the cells trimmed, with null for each of `words`."""
    cells = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(cells, _as_array(frozenset(words)))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def is_spelled(spelling: str, values: pa.Array) -> bool:
    try:
        SPELLINGS[spelling].parse(values[:64])  # Most wrong guesses fail at once.
        if len(values) > 64:
            SPELLINGS[spelling].parse(values)
    except pa.ArrowInvalid:
        return False
    return True


def first_misfit(values: pa.Array, fits: Callable[[pa.Array], bool]) -> int:
    """Return the position of the value at which `fits` first fails, given that it fails for all of them together."""
    first, last = 0, len(values)
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (middle, last) if fits(values[:middle]) else (first, middle)
    return first


def rivals(spelling: str | None) -> tuple[str, ...]:
    """Return the spellings under which some cell would have another value than under this one."""
    for one, other in ((".",), (",",)), (DAY_FIRST, MONTH_FIRST):
        if spelling in one + other:
            return other if spelling in one else one
    return ()


def _require(holds: pa.Array) -> None:
    if holds.false_count:
        raise pa.ArrowInvalid("not spelled this way")


def _whole(values: pa.Array) -> pa.Array:
    return values.cast(pa.int64())


def _decimal(mark: str, group: str, values: pa.Array) -> pa.Array:
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.float64())
    # Excel's accounting format writes zero as a dash beside the currency sign.
    values = pc.replace_substring_regex(values, rf"^({CURRENCY}\s*-|-\s*{CURRENCY})$", "0")
    values = pc.replace_substring(pc.replace_substring_regex(values, rf"\s*({CURRENCY}|%)\s*", ""), "\u2212", "-")
    values = pc.replace_substring_regex(values, r"^\((.*)\)$|^([^-]*\d)-$", r"-\1\2")
    groups = f"[{group}' \u00a0\u202f\u2019]"
    digits = rf"(\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    _require(pc.match_substring_regex(values, rf"^[-+]?({digits}|(?i:inf|infinity))$"))
    return pc.replace_substring(pc.replace_substring_regex(values, groups, ""), mark, ".").cast(pa.float64())


def _truth(values: pa.Array) -> pa.Array:
    _require(pc.match_substring_regex(values, "^(true|false)$", ignore_case=True))
    return values.cast(pa.bool_())


def _iso_time(zone: str | None, values: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.timestamp("us", zone))
    # PostgreSQL writes infinity for a date that has not come, BigQuery names the zone, and some write nanoseconds.
    values = pc.replace_substring_regex(without_words(values, ("infinity", "-infinity")), r"(\.\d{6})\d+", r"\1")
    values = pc.replace_substring_regex(values, r" ([-+]\d\d:?\d\d)$", r"\1")  # So Snowflake and SQL Server write it.
    return pc.replace_substring_regex(values, " UTC$", "Z").cast(pa.timestamp("us", zone))


def _time(date: str, values: pa.Array) -> pa.Array:
    _require(pc.match_substring_regex(values, r"(^|\D)\d{4}\b" if "%Y" in date else r"^\d\d?\D\w+\D\d\d\b"))
    clocks = "", *(f" {clock}" for clock in _CLOCKS)
    times = pc.coalesce(*(pc.strptime(values, date + clock, "us", error_is_null=True) for clock in clocks))
    _require(pc.equal(times.is_null(), values.is_null()))
    # Arrow takes 31 April for 1 May.
    before_day = re.sub("%.", r"\\w+", date.partition("%d")[0].replace(".", "[.]").replace(" ", r"\s*"))
    is_month_end = pc.match_substring_regex(values, rf"^{before_day}\s*(29|3[01])(\D|$)")
    _require(pc.invert(pc.and_(is_month_end, pc.less(pc.day(times), 29))))
    return times


def _clock(values: pa.Array) -> pa.Array:
    _require(pc.match_substring_regex(values, r"^\d\d?:\d\d(:\d\d(\.\d+)?)?( [AaPp][Mm])?$"))
    whole = pc.replace_substring_regex(values, r"\.\d+", "")
    fractions = pc.replace_substring_regex(values, r"^[\d:]+(\.\d+)?.*", r"0\1").cast(pa.float64())
    times = pc.coalesce(*(pc.strptime(whole, clock, "us", error_is_null=True) for clock in _CLOCKS))
    _require(pc.equal(times.is_null(), values.is_null()))
    ticks = pc.add(times.cast(pa.time64("us")).view(pa.int64()), pc.round(pc.multiply(fractions, 1e6)).cast(pa.int64()))
    return ticks.view(pa.time64("us"))


def _vector(values: pa.Array) -> pa.Array:
    """Parse lists as JSON, Python, NumPy and PostgreSQL print them."""
    _require(pc.and_(pc.match_substring_regex(values, r"^[\[{]"), pc.match_substring_regex(values, r"[\]}]$")))
    if pc.match_substring(values, "(").true_count:  # NumPy 2 prints each item of a list as np.float32(0.5).
        values = pc.replace_substring_regex(values, r"np\.\w+\(|\)", "")
    inner = without_words(pc.replace_substring(pc.utf8_slice_codeunits(values, 1, -1), ",", " "), ("",))
    lists = pc.ascii_split_whitespace(inner)
    try:
        items = lists.values.cast(pa.float64())
    except pa.ArrowInvalid:
        items = without_words(lists.values).cast(pa.float64())
    return pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())


_CLOCKS = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"
_DATES = "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%d%b%Y"
DAY_FIRST = "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"
MONTH_FIRST = "%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"
NUMBERS = "whole", ".", ","
SPELLINGS = {
    "whole": Spelling("integer", pa.int64(), _whole),
    ".": Spelling("float", pa.float64(), partial(_decimal, ".", ",")),
    ",": Spelling("float", pa.float64(), partial(_decimal, ",", ".")),
    "truth": Spelling("boolean", pa.bool_(), _truth),
    "ISO": Spelling("time", pa.timestamp("us"), partial(_iso_time, None)),
    "ISO with a zone": Spelling("time", pa.timestamp("us", "UTC"), partial(_iso_time, "UTC")),
    **{date: Spelling("time", pa.timestamp("us"), partial(_time, date)) for date in _DATES + DAY_FIRST + MONTH_FIRST},
    "clock": Spelling("time", pa.time64("us"), _clock),
    "vector": Spelling("vector", pa.list_(pa.float64()), _vector),
}
"""Models store these keys, so none may change its meaning."""
