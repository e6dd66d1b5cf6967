"""Partial labels: which components each row with a known class may belong to."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call
from bigclust.core.errors import InputError, listing
from bigclust.methods.mixture.cells import in_order, members_of
from bigclust.prepare.categories import fit_categories
from bigclust.simd.jit import frozen

Classes = tuple[str | None, ...]
"""For each component, the known class that it stands for, if any."""

_UNKNOWN = "-1"


def classes_in(cell: str) -> list[str]:
    return [] if cell == _UNKNOWN else members_of(cell)


def count_known(engine: Engine, blocks: Blocks) -> dict[str, float]:
    """The weight behind each distinct cell that says something of a row's class."""
    if not engine.fold(replace(blocks, parts=blocks.parts[:1]), call, operator.or_, _has_known):
        return {}
    [cells] = fit_categories(engine, blocks.map(_known_as_text, text_names=["known"]))
    return {cell: weight for cell, weight in zip(cells.levels, cells.weights.tolist(), strict=True) if classes_in(cell)}


def name_components(cells: Mapping[str, float], n_components: int | None) -> Classes:
    """Classes that are all components' numbers keep them. Any others take the first components, in order."""
    names = sorted({name for cell in cells for name in classes_in(cell)})
    count = max(len(names), 1) if n_components is None else n_components
    if len(names) > count:
        raise InputError(f"There are {len(names):,} known classes ({listing(names)}), but only {count} components.")
    numbers = list(map(str, range(count)))
    if set(names) <= set(numbers):
        return tuple(number if number in names else None for number in numbers)
    return (*(in_order(names) or names), *[None] * (count - len(names)))


def log_allowed(cells: Sequence[str], classes: Classes) -> Array:
    """0 or minus infinity, with a row for each component, a column for unknown rows, and then one for each cell."""
    return _log_allowed(tuple(cells), classes)


@lru_cache(maxsize=16)
def _log_allowed(cells: tuple[str, ...], classes: Classes) -> Array:
    table = np.zeros((len(classes), 1 + len(cells)))
    for code, cell in enumerate(cells):
        try:
            names = classes_in(cell)
        except ValueError:  # No row holds it, or `count_known` would have refused.
            continue
        if any(allowed := [name in names for name in classes]):
            table[:, code + 1] = np.where(allowed, 0, -np.inf)
    return frozen(table)


def _has_known(block: Block) -> bool:
    return block.known is not None


def _known_as_text(block: Block) -> Block:
    assert block.known is not None
    for code, cell in enumerate(block.known.levels):
        try:
            classes_in(cell)
        except ValueError:
            if (rows := np.flatnonzero(block.known.codes == code)).size:
                fault = f"The known class of {block.locate(rows[0])} is {cell!r}"
                raise InputError(fault + ", but must be a class, or a set such as {a,b}.") from None
    return block._replace(text=(block.known,))
