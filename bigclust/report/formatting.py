"""Formats numbers and names for people."""

import re
from collections.abc import Mapping, Sequence

_LONGEST_NAME = 48
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def figure(value: float, digits: int = 3) -> str:
    """To so many significant digits, and with no exponent where people would write none."""
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        value, digits = round(value), 13
    return f"{value + 0.0:{',' if abs(value) >= 10_000 else ''}.{digits}g}"


def percent(share: float) -> str:
    """Never rounds some to none, or most to all."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.99 < share < 1 else f"{share:.0%}"


def brief(text: str, most: int = _LONGEST_NAME) -> str:
    """Short enough for a cell, and `escaped`."""
    return escaped(text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}") or '""'


def escaped(text: str) -> str:
    """Spells out what would command a terminal, reorder the text around it, or fail to encode."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def series(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns of which each thing is said."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name or "the array")
    return groups
