"""Reads cells of text as numbers, times, and sets or intervals of categories."""

import math
import re
from collections.abc import Sequence

MISSING = "", "?"
_SEPARATOR = re.compile(r"\s*[,;:]\s*|\s+")
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_LARGEST = 1e99


def number_of(cell: str) -> float:
    """A time of day gives its seconds. Raises `ValueError`."""
    if (cell := cell.strip()) in MISSING:
        return math.nan
    if ":" in cell and (clock := _CLOCK.fullmatch(cell)):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3] or 0)
    if abs(value := float(cell)) > _LARGEST:
        raise ValueError(cell)
    return value


def members_of(cell: str, order: Sequence[str] | None = None) -> list[str]:
    """The categories that an uncertain cell may be; none if it is missing. Raises `ValueError`.

    With an `order`, an interval stands for all the categories from one of its ends to the other.
    """
    bare = cell.strip()
    if order is not None and bare.startswith("[") and cell not in order:
        low, high = map(order.index, _two_ends(bare))
        members = list(order[low : high + 1])
    elif bare.startswith("{") and bare.endswith("}"):
        members = [member.strip() for member in bare[1:-1].split(",")]
    else:
        members = [] if bare in MISSING else [cell]
    if bare not in MISSING and (not members or any(not member or {*member} & {*"{}"} for member in members)):
        raise ValueError(cell)
    return list(dict.fromkeys(members))


def is_vague(cell: str) -> bool:
    return cell.strip() in MISSING or cell.lstrip().startswith(("[", "{"))


def in_order(names: Sequence[str]) -> list[str] | None:
    """By value, if all are numbers."""
    try:
        return sorted(names, key=float)
    except ValueError:
        return None


def _two_ends(cell: str) -> list[str]:
    inside = cell[1:-1].strip()
    ends = [end.strip() for end in inside.split(",")] if "," in inside else _SEPARATOR.split(inside)
    if not cell.endswith("]") or len(ends) != 2:
        raise ValueError(cell)
    return ends
