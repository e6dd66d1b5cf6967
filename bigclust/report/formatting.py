"""Formats numbers and names for people."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from bigclust.report.shortlist import RowLocation

_MAX_NAME_LENGTH = 48  # It fits a table's cell.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def figure(value: float, digits: int = 3) -> str:
    """Format a number to `digits` significant digits, with no exponent where people would write none."""
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        value, digits = round(value), 13
    return f"{value + 0.0:{',' if abs(value) >= 10_000 else ''}.{digits}g}"


def percent(share: float) -> str:
    """Format a share as a percentage, without ever rounding it to 0% or 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.99 < share < 1 else f"{share:.0%}"


def brief(text: str, length: int = _MAX_NAME_LENGTH) -> str:
    """Return `escaped` text, shortened in the middle to about `length` characters."""
    return escaped(text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}") or '""'


def escaped(text: str) -> str:
    """Escape the characters that would control a terminal, reorder the text around them, or fail to encode."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def join_with_and(items: Sequence[str]) -> str:
    """Join items as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert a mapping from column names to reasons, giving the names that have each reason."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name or "the array")
    return groups


def row_name(name: Any, with_file: bool) -> str:
    """Format one of `KeptRows.names`."""
    if isinstance(name, RowLocation):
        return f"{brief(name.file, 80)}, row {name.row}" if with_file else f"row {name.row}"
    values = name if isinstance(name, tuple) else (name,)
    return brief(", ".join(value.hex() if isinstance(value, bytes) else str(value) for value in values), 80)
