"""Decides which columns are read as rankings, and finds the items that they rank."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from bigclust.core.block import Block
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.method import Declared
from bigclust.core.source import ARRAY, RANKING_SEPARATORS, Column, Selection, Source
from bigclust.prepare.judging import first_rows

_MAX_ITEMS = 256  # This was chosen because the work on a row grows with the square of the number of items.
_MOST_NAMES_SOUGHT = 4 * _MAX_ITEMS  # The first search also finds the words of some names.


def find_rankings(
    engine: Engine, source: Source, used: Sequence[Column], declared: Declared
) -> dict[str, tuple[str, ...]]:
    """Return the items of each of the `used` columns that holds rankings."""
    if declared.rankings and ARRAY in source.names:
        raise InputError("An array or a series cannot hold rankings. Give a table that has a column of them.")
    rankings = {column.name: declared.rankings[column.name] for column in used if column.name in declared.rankings}
    if declared.compares_ranks and len(used) == 1:
        schema = source.schema.columns.get(used[0].name)  # The ranking "3,5" passes for a number with a decimal comma.
        if (schema and schema.spelling == ",") or may_hold_rankings(engine, source, used[0]):
            rankings.setdefault(used[0].name, ())
    for name, items in rankings.items():
        if clash := [column.name for column in used if column.name.startswith(f"{name}[")]:
            raise InputError(f"Column {clash[0]!r} is named like an item of the ranking {name!r}. Exclude it.")
        rankings[name] = items or _find_items(engine, source, name)
    return rankings


def may_hold_rankings(engine: Engine, source: Source, column: Column) -> bool:
    """Return whether a column is text, or lists of anything but scores. Scores have fractions or repeats."""
    if column.kind != "vector" or column.name == ARRAY:
        return column.kind in ("text", "other")
    with suppress(InputError):  # Lists of several lengths cannot be read as a vector.
        x = np.sort(first_rows(engine, source, Selection((column.name,), (column.width,), "float64")).x)
        return not (x % 1 > 0).any() and 2 * int((np.diff(x) == 0).any(axis=1).sum()) <= len(x)
    return True


def sorted_items(items: Collection[str]) -> tuple[str, ...]:
    """Return whole numbers in the order of their values, and then other names in alphabetical order."""
    return tuple(sorted(items, key=lambda item: (len(item) if item.isdecimal() else np.inf, item)))


def _find_items(engine: Engine, source: Source, name: str) -> tuple[str, ...]:
    def search(known: Collection[str]) -> frozenset[str]:
        blocks = source.blocks(Selection((), (), "float64", (name,), rankings=((name, tuple(known)),)))
        return engine.fold(blocks, _items, _union, None, "Finding the ranked items")

    items = search(())
    # A ranking of only "green tea" was split in two, before that was known to be one item.
    compounds = {item for item in items if any(mark in item for mark in (" ", *RANKING_SEPARATORS))}
    if compounds and len(items) <= _MOST_NAMES_SOUGHT:
        items = search(compounds)
    items -= {item for item in items if _is_tie(item, items)}  # Reading the rows then reports it, with its place.
    if not 2 <= len(items) <= _MAX_ITEMS:
        found = f"over {_MAX_ITEMS}, such as {listing(sorted(items)[:3])}" if len(items) > 2 else len(items)
        raise InputError(f"The rankings in column {name!r} must name from 2 to {_MAX_ITEMS} items, but name {found}.")
    _check_separated(engine, source, name, ordered := sorted_items(items))
    return ordered


def _is_tie(item: str, items: frozenset[str]) -> bool:
    """Return whether a name only joins other names, as "b, c" does in "a > b, c"."""
    return any(mark in item and {part.strip() for part in item.split(mark)} <= items for mark in RANKING_SEPARATORS)


def _check_separated(engine: Engine, source: Source, name: str, items: tuple[str, ...]) -> None:
    """Raise if whole rankings, such as "a-b-c" and "b-a-c" or "312" and "231", have been taken for single items."""
    if len({"".join(sorted(item)) for item in items}) == len(items):
        return
    ranks = first_rows(engine, source, Selection((name,), (len(items),), "float32", rankings=((name, items),))).x
    ranks = ranks[~np.isnan(ranks[:, 0])]
    if len(items) > 2 and len(ranks) and ((ranks == 1) | (ranks == len(items) / 2 + 1)).all():
        raise InputError(
            f"The rankings in column {name!r} each name one item, such as {listing(items[:3])}. "
            "Put '>' or commas between the items or, if these are their names, list the column's items."
        )


def _items(_: None, block: Block) -> frozenset[str]:
    return frozenset(block.text[0].levels)


def _union(left: frozenset[str], right: frozenset[str]) -> frozenset[str]:
    return left if len(left) > _MOST_NAMES_SOUGHT else left | right
