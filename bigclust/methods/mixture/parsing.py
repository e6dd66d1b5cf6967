"""Parses cells of text as numbers, times of day, and sets or intervals of categories."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigclust.core.block import CategoryCodes

MISSING = "", "?"
_SEPARATOR = re.compile(r"\s*[,;:]\s*|\s+")
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_MAX_MAGNITUDE = 1e99


def parse_number(cell: str) -> float:
    """Return a number, or the seconds of a time of day. Raises `ValueError` for other text."""
    if (cell := cell.strip()) in MISSING:
        return math.nan
    if ":" in cell and (clock := _CLOCK.fullmatch(cell)):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3] or 0)
    if abs(value := float(cell)) > _MAX_MAGNITUDE:
        raise ValueError(cell)
    return value


def parse_set(cell: str, order: Sequence[str] | None = None) -> list[str]:
    """Return the categories that an uncertain cell may be, or none for a missing value.

    With an `order`, an interval stands for all the categories from one of its ends to the other. Raises `ValueError`
    for a malformed cell.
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


def parse_levels(column: CategoryCodes, parse: Callable[[str], Any]) -> tuple[list[Any], int | None]:
    """Parse each level of a column. Also return the first row, if any, whose level `parse` rejects.

    A rejected level becomes NaN. It is no error in itself, since a block may list levels that none of its rows has.
    """
    values, malformed = [], []
    for code, level in enumerate(column.levels):
        try:
            values.append(parse(level))
        except ValueError:
            values.append(np.nan)
            malformed.append(code)
    rows = np.flatnonzero(np.isin(column.codes, malformed)) if malformed else np.arange(0)
    return values, int(rows[0]) if len(rows) else None


def is_uncertain(cell: str) -> bool:
    """Return whether a cell is missing, a set or an interval."""
    return cell.strip() in MISSING or cell.lstrip().startswith(("[", "{"))


def sorted_numerically(names: Sequence[str]) -> list[str] | None:
    """Return the names sorted by value, or None unless all of them are numbers."""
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
