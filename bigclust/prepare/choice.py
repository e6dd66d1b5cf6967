"""Selects the columns to cluster by, and records why each of the others is left out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bigclust.core.block import CategoryCodes
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Declared
from bigclust.core.source import Column, Selection, Source
from bigclust.prepare.judging import DESCRIBED, FREE_TEXT, first_rows, misleading_columns
from bigclust.prepare.rankings import find_rankings, may_hold_rankings
from bigclust.prepare.roles import Roles, check_readable

Chooser = Literal["judge", "numbers", "numbers and text"]
"""Which columns to use if the user names none.

"judge" takes those that look useful. The other two take all columns, and "numbers" raises an error for text.
"""

WIDE_VECTOR = 16
"""A vector column of this many values is taken for an embedding. It was chosen to exceed a colour's or a box's."""
BESIDE_VECTOR = f"would swamp the vectors, and {DESCRIBED}"
DESCRIBED_CATEGORY = f"is a category that {DESCRIBED}"
_AN_ID, _NOT_NAMED = "is an id, copied beside the labels", "is not among the columns named"


def choose(
    engine: Engine, source: Source, roles: Roles, chooser: Chooser, declared: Declared
) -> tuple[Selection, dict[str, str]]:
    """Return the selection, and the reason why each other column is left out."""
    roles.check_types(source)
    known = {column.name: column for column in source.columns}
    named = dict.fromkeys(
        name for name in roles.columns + roles.coordinates + roles.categorical if name not in roles.describe
    )
    left_out: dict[str, str] = {}
    for column in source.columns:
        if column.name not in named and (reason := _reason_to_leave_out(column, source, roles)):
            left_out[column.name] = reason
    order = named if roles.columns or roles.coordinates else known
    used = [known[name] for name in order if name not in left_out]
    # A method that reads intervals or sets from a column of text gets the text, even if it would pass for vectors.
    used = [_as_text(column) if column.name in declared.as_text | declared.ranges else column for column in used]
    rankings = find_rankings(engine, source, used, declared)
    used = [_as_ranks(column, rankings[column.name]) if column.name in rankings else column for column in used]
    kept = {*named, *declared.names, *rankings}
    if chooser == "judge" and source.has_names:
        unnamed = [column for column in used if column.name not in kept]
        left_out.update(misleading_columns(engine, source, unnamed, len(used)))
        used = [column for column in used if column.name not in left_out]
    if not (roles.columns or roles.coordinates):
        left_out.update(dict.fromkeys(_beside_embeddings(used, kept), BESIDE_VECTOR))
        used = [column for column in used if column.name not in left_out]
    if declared.compares_shapes and chooser == "judge":
        text = [column.name for column in used if column.kind == "text" and column.name not in kept]
        left_out.update(dict.fromkeys(text, DESCRIBED_CATEGORY))
        used = [column for column in used if column.name not in left_out]
    check_readable(used)
    if declared.compares_ranks and not rankings:
        _check_scores(engine, source, used, roles)
    for column in used:
        _check_usable(column, roles, text_allowed=chooser != "numbers")
    if not used:
        reasons = "; ".join(f"{name!r} {reason}" for name, reason in list(left_out.items())[:12])
        raise InputError(f"{source.name} has no column to cluster by: {reasons or 'it has no columns'}.")
    ranges = _ranges(engine, source, [column for column in used if column.name not in roles.categorical], declared)
    used = [column._replace(kind="float", width=2) if column.name in ranges else column for column in used]
    as_text = {*roles.categorical, *declared.as_text} - {*ranges, *rankings}
    if declared.booleans_as_text:
        as_text |= {column.name for column in used if column.kind == "boolean"} - declared.names
    numbers = [column for column in used if column.kind != "text" and column.name not in as_text]
    selection = Selection(
        numbers=tuple(column.name for column in numbers),
        widths=tuple(column.width for column in numbers),
        dtype="float32" if all(column.narrow for column in numbers) else "float64",
        text=tuple(column.name for column in used if column.kind == "text" or column.name in as_text),
        ids=roles.id,
        weight=next(iter(roles.weight), None),
        known=next(iter(roles.known), None),
        ranges=ranges,
        rankings=tuple(rankings.items()),
        by=roles.by,
    )
    return replace(selection, markers=selection.markers_in(source.schema)), left_out


def is_described(reason: str) -> bool:
    """Return whether the report profiles a column that was left out for this reason."""
    return reason.endswith(DESCRIBED)


def may_give_keywords(reason: str) -> bool:
    """Return whether a column that was left out for this reason gives keywords, if it holds free text."""
    return reason in (FREE_TEXT, _AN_ID, _NOT_NAMED)


def _beside_embeddings(used: Sequence[Column], named: set[str]) -> list[str]:
    """Return the other columns if some are embeddings. One scaled column varies as much as a whole unit vector."""
    others = [column for column in used if column.kind != "vector" or column.width < WIDE_VECTOR]
    return [column.name for column in others if column.name not in named] if len(others) < len(used) else []


def _as_text(column: Column) -> Column:
    is_text = column.kind == "vector" and "string" in column.type
    return column._replace(kind="text", width=1) if is_text else column


def _as_ranks(column: Column, items: Sequence[str]) -> Column:
    """Describe a column as it is read into ranks. Lists of several lengths are then no fault."""
    return column._replace(kind="float", width=len(items), narrow=True, fault="" if column.is_damaged else column.fault)


def _check_scores(engine: Engine, source: Source, used: Sequence[Column], roles: Roles) -> None:
    """Raise unless the columns hold numbers that can be ranked within each row."""
    is_unsuitable = roles.categorical or any(may_hold_rankings(engine, source, column) for column in used)
    if is_unsuitable or sum(column.width for column in used) < 2:
        raise InputError(
            "Rank correlation compares several columns of numbers, or one column of rankings. "
            "Name them in --columns, or in bigclust.read."
        )


def _ranges(engine: Engine, source: Source, used: Sequence[Column], declared: Declared) -> tuple[str, ...]:
    """Return the columns to read as intervals. Text that could hold intervals or sets is judged by its first rows."""
    columns = [column for column in used if column.name in declared.ranges and column.width <= 2]
    ambiguous = tuple(c.name for c in columns if c.kind == "text" and c.name in declared.as_text and source.n_rows != 0)
    head = first_rows(engine, source, Selection((), (), "float64", ambiguous)) if ambiguous else None
    text = dict(zip(ambiguous, head.text, strict=True)) if head else {}
    return tuple(column.name for column in columns if column.name not in text or _holds_ranges(text[column.name]))


def _holds_ranges(column: CategoryCodes) -> bool:
    """Return whether the cells are mostly numbers and intervals, and not only numbers and sets."""
    first_characters = [
        first for code in column.codes[column.codes >= 0] if (first := column.levels[code].lstrip("? ")[:1])
    ]
    numeric = sum(first in "[+-.0123456789" for first in first_characters)
    return 2 * numeric >= len(first_characters) and ("[" in first_characters or "{" not in first_characters)


def _reason_to_leave_out(column: Column, source: Source, roles: Roles) -> str | None:
    reasons = {
        "names the groups": column.name in roles.by,
        DESCRIBED_CATEGORY: column.name in roles.describe and column.name in roles.categorical,
        DESCRIBED: column.name in roles.describe,
        "is excluded": column.name in roles.exclude,
        _AN_ID: column.name in roles.id,
        "holds the weights": column.name in roles.weight,
        "holds the known classes": column.name in roles.known,
        _NOT_NAMED: roles.columns or roles.coordinates,
        "is a partition column": column.partition,
        "is the index of a saved DataFrame": column.name in source.index_columns,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _check_usable(column: Column, roles: Roles, *, text_allowed: bool) -> None:
    categorical = column.name in roles.categorical
    if column.kind == "other" or (categorical and column.kind == "vector" and "string" not in column.type):
        raise InputError(f"Column {column.name!r} has type {column.type}, which cannot be clustered. Exclude it.")
    if column.kind == "text" and not (text_allowed or categorical):
        raise InputError(
            f"Column {column.name!r} holds text. Leave it out, name it in bigclust.read(categorical=...), "
            "or transform the table with bigclust.Prepare()."
        )
