"""A lazy description of all the blocks of an input: how to load each of them, in order."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import LARGEST, SMALLEST, Array, Block
from bigclust.core.errors import InputError
from bigclust.core.grid import Grid
from bigclust.core.profile import Profile

# These sizes were chosen to keep a task's memory small, and its overhead low beside its work.
BLOCK_BYTES = 32 * 2**20
SPARSE_ROW_BYTES = 1024
"""The assumed size of a sparse row, where the real size is not known."""
_MAX_BLOCK_ROWS = 2**18
# To occupy more cores, a small input is cut into each of these numbers of blocks, unless they would have fewer than
# these bytes. With 32 blocks of 4 MB, Lloyd steps on two cores took a third longer.
_CUTS = (8, 2 * 2**20), (32, 8 * 2**20)


def block_rows(row_bytes: int, n_rows: int | None = None) -> int:
    """Return the number of rows in a block. It depends only on the data, so every machine gives the same result."""
    row_bytes = max(row_bytes, 1)
    rows = min(BLOCK_BYTES // row_bytes, _MAX_BLOCK_ROWS)
    if n_rows is not None:
        rows = min(rows, *(max(-(-n_rows // n_blocks), nbytes // row_bytes) for n_blocks, nbytes in _CUTS))
    return max(rows, 1)


def even_ranges(n_rows: int, most: int) -> list[range]:
    """Split `n_rows` rows into the fewest ranges of at most `most` rows, with nearly equal lengths."""
    count = -(-n_rows // most)
    return [range(*ends) for ends in pairwise(n_rows * cut // max(count, 1) for cut in range(count + 1))]


def even_slices(n_rows: int, most: int) -> list[slice]:
    """Return `even_ranges` as slices, which index an array without copying it."""
    return [slice(rows.start, rows.stop) for rows in even_ranges(n_rows, most)]


class Upstream(NamedTuple):
    """An input that Dask must compute, identified by its key in one of `Blocks.graphs`."""

    key: Hashable


class Part(NamedTuple):
    """What one task reads. This is usually one block, or several if the input cannot be read from the middle."""

    load: Callable[..., Iterable[Block]]
    """A small, picklable function that is called with `inputs`. It yields no empty block."""
    n_rows: int | None
    inputs: tuple[Any, ...] = ()
    """Arguments that are too large to send with every pass: data in the caller's memory, or an `Upstream`."""
    key: Hashable | None = None
    """The block's key in an engine's cache, if it may be cached."""


@dataclass(frozen=True)
class Blocks:
    """The parts of an input, in order, and the shape and type of the blocks that they load."""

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
    """Whether the blocks are views of the caller's array, so that caching them costs no memory."""
    on_driver: bool = False
    known_profile: Profile | None = None
    source_lengths: Sequence[int] = ()
    """For cached blocks, the number of rows in each part of the `Blocks` that they were read from."""
    grid: Grid | None = None
    """For the rows of a cube, the grid whose cells they are."""

    @property
    def profile(self) -> Profile:
        assert self.known_profile is not None, "only cached blocks have a profile"
        return self.known_profile

    @cached_property
    def starts(self) -> list[int]:
        """The position of each part's first row, followed by the total row count. Unknown entries are -1."""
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
        """The size of a row after conversion to float64."""
        return SPARSE_ROW_BYTES if self.sparse else 8 * self.width

    def name(self, column: int) -> str:
        """Name a column of `x`, for an error message."""
        return f"column {column}" if self.names is None else f"column {self.names[column]!r}"

    def check_size(self, profile: Profile) -> None:
        """Raise if the squares of the values would overflow or underflow."""
        if (huge := np.flatnonzero(np.maximum(-profile.low, profile.high) > LARGEST)).size:
            raise InputError(f"The values of {self.name(huge[0])} exceed {LARGEST}, so their squares would overflow.")
        if (profile.high - profile.low).max(initial=0) < SMALLEST:
            check_ranges(profile, self.names)

    def with_lengths(self, lengths: Sequence[int | None]) -> "Blocks":
        """Return these blocks with the number of rows in each part."""
        return replace(self, parts=[part._replace(n_rows=n) for part, n in zip(self.parts, lengths, strict=True)])

    def map(self, function: Callable[[Block], Block], **changes: Any) -> "Blocks":
        """Apply a row-wise `function` in the task that reads each block. `changes` are the fields that it alters."""
        parts = [part._replace(load=partial(_mapped, function, part.load)) for part in self.parts]
        changes = {"borrowed": False, "known_profile": None, **changes}
        return replace(self, parts=parts, **changes)

    def split(self, most_rows: int) -> "Blocks":
        """Cut the blocks into pieces of at most `most_rows`. The pieces of a cached block are parts of their own."""
        parts = []
        for part in self.parts:
            if part.n_rows is not None and part.n_rows <= most_rows:
                parts.append(part)
            elif part.key is None or part.n_rows is None:
                parts.append(part._replace(load=partial(_pieces, most_rows, part.load)))
            else:
                cuts = even_ranges(part.n_rows, most_rows)
                loads = (partial(_mapped, partial(Block.cut, rows=rows), part.load) for rows in cuts)
                parts += [part._replace(load=load, n_rows=len(rows)) for load, rows in zip(loads, cuts, strict=True)]
        return replace(self, parts=parts)


def check_ranges(profile: Profile, names: Sequence[str] | None, among: Array | bool = True) -> None:
    """Raise if any column in the mask `among` varies, but by too little for float64 to hold its variance."""
    ranges = profile.high - profile.low
    if tiny := np.flatnonzero((ranges > 0) & (ranges < SMALLEST) & among).tolist():
        column = names[tiny[0]] if names else tiny[0]
        raise InputError(
            f"The values of column {column!r} differ by less than {SMALLEST}, so "
            "their squares would underflow. Multiply them by a constant."
        )


def _pieces(most_rows: int, load: Callable[..., Iterable[Block]], *inputs: Any) -> Iterator[Block]:
    return (block.cut(rows) for block in load(*inputs) for rows in even_ranges(block.n_rows, most_rows))


def read_part(load: Callable[..., Iterable[Block]], start: int, *inputs: Any) -> Iterator[Block]:
    """Yield the blocks of a part, with `Block.start` set."""
    for block in load(*inputs):
        yield block if block.start == start else block._replace(start=start)
        start += block.n_rows if start >= 0 else 0


def _mapped(function: Callable[[Block], Block], load: Callable[..., Iterable[Block]], *inputs: Any) -> Any:
    return map(function, load(*inputs))
