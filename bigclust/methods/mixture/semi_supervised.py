"""Semi-supervised fitting: the components to which a row with a known class, or set of classes, may belong."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call
from bigclust.core.errors import InputError, listing
from bigclust.methods.mixture.parsing import parse_levels, parse_set, sorted_numerically
from bigclust.prepare.categories import fit_categories
from bigclust.simd.jit import frozen

KnownClasses = tuple[str | None, ...]
"""For each component, the known class that it stands for, if any."""


def count_known(engine: Engine, blocks: Blocks) -> dict[str, float]:
    """Return the total weight of the rows with each distinct label. A label is a class or a set of classes."""
    if not engine.fold(replace(blocks, parts=blocks.parts[:1]), call, operator.or_, _has_known):
        return {}
    [labels] = fit_categories(engine, blocks.map(_known_as_text, text_names=["known"]))
    weights = zip(labels.levels, labels.weights.tolist(), strict=True)
    return {label: weight for label, weight in weights if _classes_in(label)}


def assign_classes(labels: Mapping[str, float], n_components: int | None) -> KnownClasses:
    """Give each known class a component.

    If every class is the number of a component, it gets that one. Otherwise the classes take the first components, in
    sorted order.
    """
    names = sorted({name for label in labels for name in _classes_in(label)})
    count = max(len(names), 1) if n_components is None else n_components
    if len(names) > count:
        raise InputError(f"There are {len(names):,} known classes ({listing(names)}), but only {count} components.")
    numbers = list(map(str, range(count)))
    if set(names) <= set(numbers):
        return tuple(number if number in names else None for number in numbers)
    return (*(sorted_numerically(names) or names), *[None] * (count - len(names)))


@lru_cache(maxsize=16)
def log_allowed(labels: tuple[str, ...], classes: KnownClasses) -> Array:
    """Return a table with 0 where a label allows a component, and minus infinity where it does not.

    It has a row for each component. The first column is for unlabelled rows, and the others are for `labels`.
    """
    table = np.zeros((len(classes), 1 + len(labels)))
    for code, label in enumerate(labels):
        with suppress(ValueError):  # No row has a malformed label, or `count_known` would have refused it.
            names = _classes_in(label)
            if any(allowed := [name in names for name in classes]):
                table[:, code + 1] = np.where(allowed, 0, -np.inf)
    return frozen(table)


def _classes_in(label: str) -> list[str]:
    return [] if label == "-1" else parse_set(label)


def _has_known(block: Block) -> bool:
    return block.known is not None


def _known_as_text(block: Block) -> Block:
    assert block.known is not None
    if (row := parse_levels(block.known, _classes_in)[1]) is not None:
        label = block.known.levels[block.known.codes[row]]
        raise InputError(
            f"The known class of {block.locate(row)} is {label!r}, but must be a class, or a set such as {{a,b}}."
        )
    return block._replace(text=(block.known,))
