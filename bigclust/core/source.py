"""What every kind of input has in common: named columns, from which blocks can be read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bigclust.core.block import Block, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError
from bigclust.core.stored import stored
from bigclust.simd.columns import all_finite
from bigclust.simd.jit import frozen

Kind = Literal["float", "integer", "boolean", "time", "vector", "text", "other"]
NUMERIC: frozenset[Kind] = frozenset({"float", "integer", "boolean", "time", "vector"})
ENDS = "low", "high"
ARRAY = ""
"""The name of the one column, of kind "vector", that a plain array has."""


class Column(NamedTuple):
    name: str
    kind: Kind
    type: str
    """As the source spells it."""
    width: int = 1
    narrow: bool = False
    """Whether float32 holds its values."""
    partition: bool = False
    """Whether its values come from folder names."""
    fault: str = ""
    """Why it cannot be read, such as files that disagree about it."""


@stored("selection")
@dataclass(frozen=True)
class Selection:
    """Which columns make up a block."""

    numbers: tuple[str, ...]
    widths: tuple[int, ...]
    dtype: str
    text: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    weight: str | None = None
    known: str | None = None
    ranges: tuple[str, ...] = ()
    """Those of `numbers` that may hold intervals, and give their two ends."""

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def categorical(self) -> tuple[str, ...]:
        """The columns to read as categories."""
        return self.text if self.known is None else (*self.text, self.known)

    @property
    def names(self) -> list[str] | None:
        """A name for each column of `Block.x`; None for a plain array."""
        if self.numbers == (ARRAY,):
            return None
        return [
            name if width == 1 else f"{name}[{position}]"
            for name, width in zip(self.numbers, self.widths, strict=True)
            for position in (ENDS if name in self.ranges else range(width))
        ]


class Source(ABC):
    name: str
    """For messages and run.json. Never holds a credential."""
    columns: Sequence[Column]
    n_rows: int | None
    """Where it is known without reading."""
    has_names = True
    """Whether columns are known by name, and not by position."""
    index_columns: frozenset[str] = frozenset()
    """Those in which pandas saved an index."""
    notes: Sequence[str] = ()
    """What the user should know of how it was read."""
    passed_over: Collection[str] = ()
    """Files of the manifest whose rows `blocks` is to leave out."""
    is_logged = False
    """Whether a log says which files are current, so that one can be gone though it still exists."""
    in_memory = False
    sparse = False

    @abstractmethod
    def blocks(self, selection: Selection) -> Blocks:
        """The rows, each block having passed through `checked`."""

    def head(self, selection: Selection, n_rows: int) -> Blocks:
        """At most one block, of the first rows before any filter. Only tables are asked."""
        raise NotImplementedError

    def manifest(self) -> list[dict[str, Any]]:
        """The files behind the rows, each with what would show that it changed."""
        return []

    def check_unchanged(self) -> None:
        """Raise if a file is no longer as the manifest has it."""
        return

    def visibility_check(self) -> Callable[[], bool] | None:
        """Tells whether the process that calls it can see this input."""
        return None

    def why_empty(self) -> str:
        return f"There are no rows in {self.name}."


def check_weights(block: Block, name: str) -> None:
    if block.weights is not None and (bad := np.flatnonzero(~(block.weights >= 0) | np.isinf(block.weights))).size:
        raise InputError(
            f"Weights must be finite and at least 0, but {name} is {block.weights[bad[0]]} at {block.locate(bad[0])}."
        )


def checked(block: Block, selection: Selection, *, is_finite: bool = False) -> Block:
    """Note whether a freshly read block has gaps, and refuse infinities and impossible weights."""
    check_weights(block, f"column {selection.weight!r}")
    sparse = is_sparse(block.x)
    values = block.x.data[None] if sparse else block.x
    if is_finite or all_finite(frozen(values)):
        return block
    if (bad := np.argwhere(~np.isfinite(values) if sparse else np.isinf(values))).size:
        row, column = bad[0]
        value = values[row, column]
        if sparse:
            row, column = np.searchsorted(block.x.indptr, column, "right") - 1, block.x.indices[column]
        name = int(column) if selection.names is None else selection.names[column]
        found = "NaN, which sparse input cannot hold" if np.isnan(value) else f"infinity (in {selection.dtype})"
        raise InputError(f"Column {name!r} of {block.locate(row)} is {found}. Correct it, or filter the row out.")
    return block._replace(has_missing=True)
