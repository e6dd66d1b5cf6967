"""Blocks: a recipe for all the rows of an input, in order, that holds none of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import LARGEST, Block
from bigclust.core.errors import InputError
from bigclust.core.profile import Profile

BLOCK_BYTES = 32 * 2**20
SPARSE_ROW_BYTES = 1024
"""What a sparse row is taken to need, where nothing tells."""
_MOST_ROWS = 2**18
_FEWEST_BYTES = 2 * 2**20
_FEWEST_BLOCKS = 8


def block_rows(row_bytes: int, n_rows: int | None = None) -> int:
    """How many rows go in a block. It depends on the data alone, so that every machine gives one result."""
    row_bytes = max(row_bytes, 1)
    rows = min(BLOCK_BYTES // row_bytes, _MOST_ROWS)
    if n_rows is not None:
        rows = min(rows, max(-(-n_rows // _FEWEST_BLOCKS), _FEWEST_BYTES // row_bytes))
    return max(rows, 1)


def even_ranges(n_rows: int, most: int) -> list[range]:
    """Cut rows into as few, and as equal, ranges of at most `most` as can be."""
    count = -(-n_rows // most)
    return [range(*ends) for ends in pairwise(n_rows * cut // max(count, 1) for cut in range(count + 1))]


class Upstream(NamedTuple):
    """An input that Dask must compute: its key in one of `Blocks.graphs`."""

    key: Hashable


class Part(NamedTuple):
    """What one task reads: usually one block, or several where the input cannot be entered midway."""

    load: Callable[..., Iterable[Block]]
    """Small and picklable. Called with `inputs`; gives no empty block."""
    n_rows: int | None
    inputs: tuple[Any, ...] = ()
    """Whatever is too heavy to send with every pass: data from the caller's memory, or an `Upstream`."""
    key: Hashable | None = None
    """Set where an engine's cache may hold the block."""


@dataclass(frozen=True)
class Blocks:
    parts: Sequence[Part]
    width: int
    dtype: np.dtype[Any]
    sparse: bool = False
    names: Sequence[str] | None = None
    """The names of the columns of `x`, where they have any."""
    text_names: Sequence[str] = ()
    graphs: tuple[Mapping[Any, Any], ...] = ()
    """The Dask graphs behind the parts' `Upstream` inputs."""
    borrowed: bool = False
    """The blocks are views of the caller's array, so holding them costs no memory."""
    on_driver: bool = False
    known_profile: Profile | None = None
    source_lengths: Sequence[int] = ()
    """Of cached blocks: the rows in each part of the recipe that they came from."""

    @property
    def profile(self) -> Profile:
        assert self.known_profile is not None, "only cached blocks have a profile"
        return self.known_profile

    @cached_property
    def starts(self) -> list[int]:
        """Each part's first row in the whole input, then the row count; -1 where not yet known."""
        starts = [0]
        for part in self.parts:
            starts.append(-1 if part.n_rows is None or starts[-1] < 0 else starts[-1] + part.n_rows)
        return starts

    @property
    def n_rows(self) -> int | None:
        return None if self.starts[-1] < 0 else self.starts[-1]

    @property
    def row_bytes(self) -> int:
        return SPARSE_ROW_BYTES if self.sparse else self.width * self.dtype.itemsize

    @property
    def widened_row_bytes(self) -> int:
        """In float64."""
        return SPARSE_ROW_BYTES if self.sparse else 8 * self.width

    def name(self, column: int) -> str:
        return f"column {column}" if self.names is None else f"column {self.names[column]!r}"

    def check_size(self, profile: Profile) -> None:
        if (huge := np.flatnonzero(np.maximum(-profile.low, profile.high) > LARGEST)).size:
            raise InputError(f"The values of {self.name(huge[0])} pass {LARGEST}, so their squares would overflow.")

    def with_lengths(self, lengths: Sequence[int | None]) -> "Blocks":
        return replace(self, parts=[part._replace(n_rows=n) for part, n in zip(self.parts, lengths, strict=True)])

    def map(self, function: Callable[[Block], Block], **changes: Any) -> "Blocks":
        """Apply a row-for-row `function` in the task that reads each block. `changes` describe its result."""
        parts = [part._replace(load=partial(_mapped, function, part.load)) for part in self.parts]
        changes = {"borrowed": False, "known_profile": None, **changes}
        return replace(self, parts=parts, **changes)


def read_part(load: Callable[..., Iterable[Block]], start: int, *inputs: Any) -> Iterator[Block]:
    """A part's blocks, each told its position."""
    for block in load(*inputs):
        yield block if block.start == start else block._replace(start=start)
        start += block.n_rows if start >= 0 else 0


def _mapped(function: Callable[[Block], Block], load: Callable[..., Iterable[Block]], *inputs: Any) -> Any:
    return map(function, load(*inputs))
