"""Which columns to cluster by, and why the others are left out."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.core.method import Declared
from bigclust.core.source import Column, Selection, Source
from bigclust.prepare.roles import Roles, check_readable

Chooser = Literal["judge", "numbers", "numbers and text"]
"""With no columns named: leave out what looks useless; or take all, text being an error or not."""

_HEAD_ROWS = 20_000
_FEWEST_ROWS_TO_JUDGE = 20
_MANY_LEVELS = 50
# The last word of a column's name.
_ID_WORDS = frozenset({"id", "uuid", "guid", "pk", "rowid", "rownames", "idx", "ssn"})
_CODE_WORDS = frozenset({"code", "key", "zip", "zipcode", "postcode", "fips", "sku", "ean", "isbn", "phone"})
_THING_WORDS = frozenset(
    {
        "no",
        "nr",
        "num",
        "number",
        "ref",
        "serial",
        "account",
        "card",
        "client",
        "customer",
        "device",
        "employee",
    }
    | {"flight", "invoice", "item", "member", "order", "patient", "product", "route", "session", "station"}
    | {"store", "ticket", "transaction", "user", "vehicle"}
)


def choose(
    engine: Engine, source: Source, roles: Roles, chooser: Chooser, declared: Declared
) -> tuple[Selection, dict[str, str]]:
    """The selection, and the reason for each column that is not in it."""
    known = {column.name: column for column in source.columns}
    named = dict.fromkeys(roles.columns + roles.coordinates + roles.categorical)
    left_out: dict[str, str] = {}
    for column in source.columns:
        if column.name not in named and (reason := _ruled_out(column, source, roles)):
            left_out[column.name] = reason
    order = named if roles.columns or roles.coordinates else known
    used = [known[name] for name in order if name not in left_out]
    check_readable(known, [column.name for column in used])
    if chooser == "judge" and source.has_names:
        unnamed = [column for column in used if column.name not in {*named, *declared.names}]
        left_out.update(_judge(engine, source, unnamed, len(used)))
        used = [column for column in used if column.name not in left_out]
    for column in used:
        _check_usable(column, roles, text_allowed=chooser != "numbers")
    if not used:
        reasons = "; ".join(f"{name!r} {reason}" for name, reason in list(left_out.items())[:12])
        raise InputError(f"{source.name} has no column to cluster by: {reasons or 'it has no columns'}.")
    ranges = _ranges(engine, source, [column for column in used if column.name not in roles.categorical], declared)
    used = [column._replace(kind="float", width=2) if column.name in ranges else column for column in used]
    as_text = {*roles.categorical, *declared.as_text} - set(ranges)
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
    )
    return selection, left_out


def _ranges(engine: Engine, source: Source, used: Sequence[Column], declared: Declared) -> tuple[str, ...]:
    columns = [column for column in used if column.name in declared.ranges and column.width <= 2]
    doubtful = tuple(c.name for c in columns if c.kind == "text" and c.name in declared.as_text and source.n_rows != 0)
    head = source.head(Selection((), (), "float64", doubtful), _HEAD_ROWS) if doubtful else None
    text = dict(zip(doubtful, collect(engine, head, _itself, None)[0].text, strict=True)) if head else {}
    return tuple(column.name for column in columns if column.name not in text or _holds_ranges(text[column.name]))


def _holds_ranges(column: CategoryCodes) -> bool:
    """Mostly numbers and intervals, and not numbers and sets alone."""
    firsts = [first for code in column.codes[column.codes >= 0] if (first := column.levels[code].lstrip("? ")[:1])]
    numeric = sum(first in "[+-.0123456789" for first in firsts)
    return 2 * numeric >= len(firsts) and ("[" in firsts or "{" not in firsts)


def _ruled_out(column: Column, source: Source, roles: Roles) -> str | None:
    reasons = {
        "is excluded": column.name in roles.exclude,
        "is an id, copied beside the labels": column.name in roles.id,
        "holds the weights": column.name in roles.weight,
        "holds the known classes": column.name in roles.known,
        "is not among the columns named": roles.columns or roles.coordinates,
        "is a partition column": column.partition,
        "is a pandas index": column.name in source.index_columns,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _check_usable(column: Column, roles: Roles, *, text_allowed: bool) -> None:
    categorical = column.name in roles.categorical
    if column.kind == "other" or (categorical and column.kind == "vector"):
        raise InputError(f"Column {column.name!r} has type {column.type}, which cannot be clustered. Exclude it.")
    if column.kind == "text" and not (text_allowed or categorical):
        raise InputError(
            f"Column {column.name!r} holds text. Leave it out, name it in bigclust.read(categorical=...), "
            "or transform the table with bigclust.Prepare()."
        )


def _judge(engine: Engine, source: Source, columns: Sequence[Column], n_used: int) -> dict[str, str]:
    """Those of `columns` that would mislead, told by their names and their first rows."""
    reasons = {c.name: f"has type {c.type}, which cannot be clustered" for c in columns if c.kind == "other"}
    whole = [c.name for c in columns if c.kind == "integer" or (c.kind == "float" and _last_word(c.name) in _ID_WORDS)]
    text = [column.name for column in columns if column.kind == "text"]
    dates = [column.name for column in columns if column.kind == "time" and re.search("timestamp|date", column.type)]
    if source.n_rows == 0 or not (whole or dates or text):
        return reasons
    selection = Selection((*whole, *dates), (1,) * len(whole + dates), "float64", tuple(text))
    rows = min(_HEAD_ROWS, max(1000, 2**21 // (selection.width + 1)))
    [head] = collect(engine, source.head(selection, rows), _itself, None)
    verdicts = [_judge_numbers(name, values, source.n_rows) for name, values in zip(whole, head.x.T, strict=False)]
    verdicts += map(_judge_dates, head.x.T[len(whole) :])
    verdicts += map(_judge_text, text, head.text)
    judged = {name: verdict for name, verdict in zip(whole + dates + text, verdicts, strict=True) if verdict}
    # Rather than leave nothing, keep numbers whose only fault is to follow the rows' order.
    if len(reasons) + len(judged) == n_used:
        judged = {name: why for name, why in judged.items() if name in text or _last_word(name) in _ID_WORDS}
    return reasons | judged


def _judge_numbers(name: str, values: Array, n_rows: int | None) -> str | None:
    values, word = values[~np.isnan(values)], _last_word(name)
    if not len(values) or (values != np.round(values)).any():
        return None
    if word in _ID_WORDS:
        return "is named like an id"
    distinct = len(np.unique(values))
    if (word in _CODE_WORDS and distinct > 2) or (word in _THING_WORDS and distinct > _MANY_LEVELS):
        return "looks like a code, and not a quantity"
    if distinct == len(values) >= _FEWEST_ROWS_TO_JUDGE:
        steps = np.diff(values)
        counts_up = steps.min() > 0 and np.median(steps) == steps.min()
        if counts_up or np.ptp(values) < 1.1 * max(n_rows or 0, len(values)):
            return "looks like a row number"
    return None


def _judge_dates(values: Array) -> str | None:
    """Clusters of when rows arrived would fit none that arrive later."""
    values = values[~np.isnan(values)]
    follows_rows = len(values) >= _FEWEST_ROWS_TO_JUDGE and np.abs(np.diff(values)).mean() <= 0.2 * values.std()
    return "is a date that advances as rows are added" if follows_rows else None


def _judge_text(name: str, column: CategoryCodes) -> str | None:
    if _last_word(name) in _ID_WORDS:
        return "is named like an id"
    counts = np.sort(np.bincount(column.codes[column.codes >= 0]))[::-1]
    total, distinct = counts.sum(), np.count_nonzero(counts)
    mostly_unique = distinct > total / 2 and total >= _FEWEST_ROWS_TO_JUDGE
    if mostly_unique or counts[:_MANY_LEVELS].sum() < total / 3:
        some = column.levels[:_MANY_LEVELS]
        if all(re.fullmatch(r"[-+]?[\d.,]+ ?[^\d\s]{1,8}", level) for level in some):
            return f"holds numbers with a unit, such as {some[0]!r}: remove the unit to use it"
        return "has too many distinct values, like free text or an id"
    return None


def _last_word(name: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return words[-1].lower() if words else ""


def _itself(_: None, block: Block) -> Block:
    return block
