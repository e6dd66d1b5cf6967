"""Decides which columns are read as rankings, and finds the items that they rank."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from bigclust.core.block import Block
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.method import Declared
from bigclust.core.source import ARRAY, Column, Selection, Source
from bigclust.prepare.judging import first_rows

_MAX_ITEMS = 256  # This was chosen because the work on a row grows with the square of the number of items.


def find_rankings(
    engine: Engine, source: Source, used: Sequence[Column], declared: Declared
) -> dict[str, tuple[str, ...]]:
    """Return the items of each of the `used` columns that holds rankings."""
    if declared.rankings and ARRAY in source.names:
        raise InputError("An array or a series cannot hold rankings. Give a table that has a column of them.")
    rankings = {column.name: declared.rankings[column.name] for column in used if column.name in declared.rankings}
    if declared.compares_ranks and len(used) == 1 and may_hold_rankings(engine, source, used[0]):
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
    if len(items) <= _MAX_ITEMS * 4 and (compounds := {item for item in items if " " in item or "," in item}):
        items = search(compounds)
    # In "a > b, c", the comma is a tie. Reading the rows reports it with its place.
    items -= {item for item in items if "," in item and {part.strip() for part in item.split(",")} <= items}
    if not 2 <= len(items) <= _MAX_ITEMS:
        found = f"over {_MAX_ITEMS}, such as {listing(sorted(items)[:3])}" if len(items) > 2 else len(items)
        raise InputError(f"The rankings in column {name!r} must name from 2 to {_MAX_ITEMS} items, but name {found}.")
    return sorted_items(items)


def _items(_: None, block: Block) -> frozenset[str]:
    return frozenset(block.text[0].levels)


def _union(left: frozenset[str], right: frozenset[str]) -> frozenset[str]:
    return left if len(left) > _MAX_ITEMS * 4 else left | right
