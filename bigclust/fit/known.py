"""Attaches the `known` argument of semi-supervised fitting to an input's blocks."""

from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.engine.lazy import alongside
from bigclust.fit.row_counts import counted
from bigclust.fit.weights import one_for_each_row
from bigclust.prepare.categories import category_name

_COLLECTIONS = set, frozenset, list, tuple


def with_known(known: Any, engine: Engine, blocks: Blocks) -> Blocks:
    """Return the blocks with `Block.known` set.

    `known` has a class, a set of classes or -1 for each row. It may also be a boolean matrix that marks each row's
    possible classes.
    """
    blocks = counted(engine, blocks)
    if isinstance(known, list | tuple):
        known = np.fromiter(known, object, len(known))
    if getattr(known, "ndim", 1) != 2 or (blocks.grid and sorted(known.shape) == sorted(blocks.grid.shape)):
        return alongside(blocks, one_for_each_row("known", known, blocks), _attach)
    known = known if hasattr(known, "chunks") else np.asarray(known)
    if known.dtype != bool or len(known) != blocks.n_rows:
        raise InputError(
            f"known is {known.dtype} of shape {known.shape}, but a table of classes must be boolean, "
            f"with {blocks.n_rows} rows."
        )
    return alongside(blocks, known, _attach)


def _attach(block: Block, known: Array) -> Block:
    if known.dtype.hasobject:
        known = np.array([_label(value) for value in known])
    distinct, codes = np.unique(known, return_inverse=True, axis=0 if known.ndim == 2 else None)
    values = [np.flatnonzero(row).tolist() for row in distinct] if known.ndim == 2 else distinct.tolist()
    return block._replace(known=CategoryCodes(codes.astype(np.int32), list(map(_label, values))))


def _label(value: Any) -> str:
    """Return a class or a set of classes as a column of text would hold it, or empty text if it is unknown."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, _COLLECTIONS):
        if any(isinstance(member, bool) for member in value):
            value = np.flatnonzero(list(value)).tolist()
        names = sorted(map(_label, value))
        return "{" + ",".join(names) + "}" if len(names) > 1 else "".join(names)
    return "" if value is None or (value == value) is not True else category_name(value)
