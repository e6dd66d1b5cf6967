"""Recognises columns that would mislead a clustering: ids, codes, free text, and dates that follow the rows."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.rows import whole
from bigclust.core.source import Column, Selection, Source

# These were chosen by judgement, and checked on the public data sets.
_HEAD_ROWS = 20_000
_HEAD_CELLS = 2**21
_FEWEST_ROWS_TO_JUDGE = 20
_MANY_LEVELS = 50

DESCRIBED = "is only described in the report"
FREE_TEXT = "has too many distinct values, like free text or an id"
OCCASION = f"says when a row was recorded, and {DESCRIBED}"
_NAMED_LIKE_AN_ID, _LIKE_A_CODE = "is named like an id", "looks like a code, and not a quantity"

_ID_WORDS = {"id", "uuid", "guid", "pk", "rowid", "rownames", "idx", "ssn"}
_CODE_WORDS = {"code", "key", "zip", "zipcode", "postcode", "fips", "sku", "ean", "isbn", "phone"}
_NUMBER_WORDS = {"no", "nr", "num", "number", "ref", "serial"}
_ENTITY_WORDS = {
    *("account", "card", "client", "customer", "device", "employee", "flight", "invoice", "item", "member", "order"),
    *("patient", "product", "route", "session", "station", "store", "ticket", "transaction", "user", "vehicle"),
}
_CLASS_WORDS = {"category", "class", "cluster", "group", "kind", "label", "segment", "stage", "target", "type"}
_OCCASION_WORDS = {"batch", "fold", "replicate", "wave"}
_RECORDING_WORDS = {
    *("calendar", "census", "collected", "collection", "data", "financial", "fiscal", "measurement", "obs"),
    *("observation", "observed", "of", "record", "recorded", "report", "reporting", "sample", "sampling", "study"),
    "survey",
}
_QUANTITY_WORDS = {
    *("per", "of", "by", "in", "on", "at", "to", "for", "from", "since", "until", "each"),
    *("n", "num", "count", "total", "sum", "avg", "average", "mean", "median", "min", "max"),
}
"""Before its last word, these show that a name describes a quantity, as in `revenue_per_user`."""


def first_rows(engine: Engine, source: Source, selection: Selection, most: int = _HEAD_ROWS) -> Block:
    """Read the first rows of a table, before any filter."""
    return whole(engine, source.head(selection, min(most, max(1000, _HEAD_CELLS // (selection.width + 1)))))


def is_year_of_record(name: str, low: float, high: float) -> bool:
    """Return whether a column with this range is like `year` or `survey_year`, and not like `year_built`."""
    rest = set(_words(name)) - _RECORDING_WORDS
    return rest in ({"year"}, {"yr"}) and 1800 <= low < high <= 2200


def names_a_category(name: str) -> bool:
    """Return whether the name of a column of whole numbers says that they are codes or classes, and not quantities."""
    *_, last = _words(name) or [""]
    return last in _CLASS_WORDS | _CODE_WORDS | _OCCASION_WORDS or _is_named_like_an_id(name)


def is_like_free_text(column: CategoryCodes) -> bool:
    """Return whether a column has too many distinct values to be a category."""
    counts = np.sort(np.bincount(column.codes[column.codes >= 0]))[::-1]
    total, distinct = counts.sum(), np.count_nonzero(counts)
    mostly_unique = distinct > total / 2 and total >= _FEWEST_ROWS_TO_JUDGE
    return bool(mostly_unique or counts[:_MANY_LEVELS].sum() < total / 3)


def misleading_columns(engine: Engine, source: Source, columns: Sequence[Column], n_used: int) -> dict[str, str]:
    """Return those of `columns` that should be left out, each with the reason. `n_used` counts all columns in use."""
    unusable = {c.name: f"has type {c.type}, which cannot be clustered" for c in columns if c.kind == "other"}
    judged = _judge(engine, source, [column for column in columns if not column.fault])
    for column in columns:  # A fault must not stop the run over a column that would be left out anyway.
        if column.fault and column.kind != "other":
            judged |= _judge_faulty(engine, source, column)
    # Rather than leave nothing, keep the numbers whose only fault is to follow the order of the rows.
    if len(unusable) + len(judged) == n_used:
        text = {column.name for column in columns if column.kind == "text"}
        judged = {name: why for name, why in judged.items() if name in text or _is_named_like_an_id(name)}
    return unusable | judged


def _judge(engine: Engine, source: Source, columns: Sequence[Column]) -> dict[str, str]:
    # pandas turns whole numbers into floats as soon as one is missing.
    numbers = [c.name for c in columns if c.kind == "integer" or (c.kind == "float" and _may_name_a_code(c.name))]
    text = [column.name for column in columns if column.kind == "text"]
    dates = [column.name for column in columns if column.kind == "time" and re.search("timestamp|date", column.type)]
    if source.n_rows == 0 or not (numbers or dates or text):
        return {}
    selection = Selection((*numbers, *dates), (1,) * len(numbers + dates), "float64", tuple(text))
    head = first_rows(engine, source, selection)
    verdicts = [_judge_numbers(name, values, source.n_rows) for name, values in zip(numbers, head.x.T, strict=False)]
    verdicts += map(_judge_dates, head.x.T[len(numbers) :])
    verdicts += map(_judge_text, text, head.text)
    return {name: verdict for name, verdict in zip(numbers + dates + text, verdicts, strict=True) if verdict}


def _judge_faulty(engine: Engine, source: Source, column: Column) -> dict[str, str]:
    words = _words(column.name)
    if _is_named_like_an_id(column.name):
        return {column.name: _NAMED_LIKE_AN_ID}
    if words and words[-1] in _CODE_WORDS | _NUMBER_WORDS and _may_name_a_code(column.name):
        return {column.name: _LIKE_A_CODE}
    if not column.is_damaged:  # As text, damaged measurements would pass for free text.
        with suppress(InputError):
            return _judge(engine, source, [column])
    return {}


def _judge_numbers(name: str, values: Array, n_rows: int | None) -> str | None:
    values = values[~np.isnan(values)]
    if not len(values) or (values != np.round(values)).any():
        return None
    if _is_named_like_an_id(name):
        return _NAMED_LIKE_AN_ID
    distinct, counts = np.unique(values, return_counts=True)
    if 1 < len(distinct) <= _MANY_LEVELS and _is_named_like_an_occasion(name):
        return OCCASION
    if len(distinct) == len(values) >= _FEWEST_ROWS_TO_JUDGE:
        steps = np.diff(values)
        counts_up = steps.min() > 0 and np.median(steps) == steps.min()
        if counts_up or np.ptp(values) < 1.1 * max(n_rows or 0, len(values)):
            return "looks like a row number"
    return _LIKE_A_CODE if _is_code(name, distinct, counts) else None


def _is_code(name: str, distinct: Array, counts: Array) -> bool:
    """Return whether whole numbers are codes. Their frequencies decide if they can, and otherwise the name does."""
    if distinct[0] < -1 or not _may_name_a_code(name):
        return False
    *earlier, last = _words(name)
    if last in _CODE_WORDS:
        return len(distinct) > 2
    if len(distinct) <= _MANY_LEVELS:
        return False
    has_fixed_length = distinct[0] >= 10**4 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    if _is_irregular(distinct, counts):
        return True
    if _is_peaked(distinct, counts) and not has_fixed_length:
        return False
    names_an_entity = (earlier[-1] if earlier and last in _NUMBER_WORDS else "".join([*earlier, last])) in _ENTITY_WORDS
    return has_fixed_length or names_an_entity or last in ("ref", "serial")


def _is_irregular(distinct: Array, counts: Array) -> bool:
    """Return whether neighbouring values have unrelated frequencies, as those of codes do and of quantities do not."""
    is_adjacent = np.diff(distinct) == np.diff(distinct).min()
    left, right = counts[:-1][is_adjacent], counts[1:][is_adjacent]
    # For two Poisson counts with one mean, this ratio averages 1.
    return len(left) >= 10 and np.median(np.square(left - right) / (left + right)) > 2


def _is_peaked(distinct: Array, counts: Array) -> bool:
    """Return whether the values crowd round a centre and thin out in a tail, as measurements do."""
    low, first, third, high = np.quantile(distinct, [0.005, 0.25, 0.75, 0.995], weights=counts, method="inverted_cdf")
    # The middle half of a uniform distribution spans half of its range, and that of a normal one about a quarter.
    return bool(third - first < 0.35 * (high - low))


def _judge_dates(values: Array) -> str | None:
    """Leave out a date that follows the rows, since clusters of arrival times would fit no later row."""
    values = values[~np.isnan(values)]
    follows_rows = len(values) >= _FEWEST_ROWS_TO_JUDGE and np.abs(np.diff(values)).mean() <= 0.2 * values.std()
    return "is a date that advances as rows are added" if follows_rows else None


def _judge_text(name: str, column: CategoryCodes) -> str | None:
    if _is_named_like_an_id(name):
        return _NAMED_LIKE_AN_ID
    if not is_like_free_text(column):
        return None
    some = column.levels[:_MANY_LEVELS]
    if all(re.fullmatch(r"[-+]?[\d.,]+ ?[^\d\s]{1,8}", level) for level in some):
        return f"holds numbers with a unit, such as {some[0]!r}: remove the unit to use it"
    return FREE_TEXT


def _words(name: str) -> list[str]:
    """Split snake case and camel case. Digits stay with their word, so that `NO2` is not the word `no`."""
    return [word.lower() for word in re.findall(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)(?:_?\d+)?", name)]


def _is_named_like_an_id(name: str) -> bool:
    *earlier, last = _words(name) or [""]
    return re.sub(r"_?\d$", "", last) in _ID_WORDS and "per" not in earlier


def _is_named_like_an_occasion(name: str) -> bool:
    rest = set(_words(name)) - _RECORDING_WORDS - {"no", "nr", "number"}
    return len(rest) == 1 and rest <= _OCCASION_WORDS


def _may_name_a_code(name: str) -> bool:
    *earlier, last = _words(name) or [""]
    is_suggestive = last in _CODE_WORDS | _NUMBER_WORDS | _ENTITY_WORDS and _QUANTITY_WORDS.isdisjoint(earlier)
    return is_suggestive or _is_named_like_an_id(name)
