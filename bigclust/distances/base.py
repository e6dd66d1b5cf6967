"""The base class of distance metrics and kernel functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, listing, suggestion
from bigclust.core.rows import as_block, take
from bigclust.simd.tile import TILE

Parameters = Mapping[str, Any]
NO_PARAMETERS: Parameters = MappingProxyType({})

_PIECE_SIDE = 512  # Chosen so that a piece of the matrix, of 1 or 2 MiB, stays in the processor's cache.


@dataclass(frozen=True, eq=False)
class PairwiseFunction(ABC):
    """A function of two rows, evaluated for all pairs at once.

    It works in two stages. `embed` maps each row on its own, and `values` applies a formula to every pair of embedded
    rows.
    """

    name: str | Callable[..., float]
    """A key of `METRICS` or `KERNELS`, or else the user's function of two rows, which cannot be saved."""
    parameters: Parameters = field(default_factory=dict)

    @abstractmethod
    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        """Check that the function suits `blocks`, and return it with anything that it learns, such as a covariance.

        The blocks need to be cached only if it learns something.
        """

    @abstractmethod
    def embed(self, block: Block) -> Block:
        """Map rows into the coordinates that `values` works in. The result may be the block itself."""

    def embed_all(self, blocks: Blocks) -> Blocks:
        """Embed all the blocks lazily. If there is nothing to map, `blocks` itself is returned."""
        text = (CategoryCodes(np.zeros(1, np.int32), [""]),) * len(blocks.text_names)
        probe = Block(np.zeros((1, blocks.width), blocks.dtype), text=text)
        if (embedded := self.embed(probe)) is probe:
            return blocks
        text_names = blocks.text_names if embedded.text else ()
        return blocks.map(
            self.embed, width=embedded.x.shape[1], dtype=embedded.x.dtype, names=None, text_names=text_names
        )

    @abstractmethod
    def values(self, x: Block, y: Block) -> Array:
        """Return the matrix of two small embedded blocks, as a new float32 or float64 array."""

    def pieces(self, x: Block, y: Block) -> Iterator[tuple[slice, slice, Array]]:
        """Yield the matrix of two embedded blocks in small pieces, as (row slice, column slice, values)."""
        n_columns = min(max(y.n_rows, 1), _PIECE_SIDE)
        n_rows = _PIECE_SIDE**2 // max(n_columns, TILE)
        others = [(cut, take(y, cut, None)) for cut in _slices(y.n_rows, n_columns)]
        for rows in _slices(x.n_rows, n_rows):
            own = take(x, rows, None)
            for columns, other in others:
                yield rows, columns, self.values(own, other)

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Write the matrix of two embedded blocks into the top left corner of `out`, and return `out`."""
        for rows, columns, values in self.pieces(x, y):
            out[rows, columns] = values
        return out

    def between(self, x: Block, y: Block, dtype: Any) -> Array:
        """Return the whole matrix of two embedded blocks."""
        return self.fill(x, y, np.empty((x.n_rows, y.n_rows), dtype))

    def matrix(self, x: Block | Matrix, y: Block | Matrix | None = None) -> Array:
        """Embed `x` and `y`, which defaults to `x`, and compute their matrix on this thread.

        The result is float32 if both inputs are.
        """
        left = as_block(x)
        right = left if y is None else as_block(y)
        if left.x.shape[1] != right.x.shape[1]:
            raise InputError(f"X has {left.x.shape[1]} columns, but Y has {right.x.shape[1]}.")
        embedded, dtype = self.embed(left), np.result_type(left.x.dtype, right.x.dtype)
        return self.between(embedded, embedded if y is None else self.embed(right), dtype)


def look_up(
    kind: str, name: str, given: Parameters | None, table: Mapping[str, Any], aliases: Mapping[str, str]
) -> tuple[str, dict[str, Any]]:
    """Return the key of a metric or a kernel in its table, and its parameters with their defaults filled in.

    A value of None stands for the default. An unknown name or parameter raises `InputError`.
    """
    check_choice(kind, name, [*table, *aliases])
    key, given = aliases.get(name, name), {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError(f"The parameters of the {kind} {name!r} must be a mapping of names to values, not {given!r}.")
    defaults = table[key].defaults
    given = {parameter: value for parameter, value in given.items() if value is not None}
    if unknown := [parameter for parameter in given if parameter not in defaults]:
        hint = suggestion(unknown[0], defaults) if defaults else "It takes none."
        raise InputError(f"There is no parameter {listing(unknown)} of the {kind} {name!r}. {hint}")
    return key, {**defaults, **given}


def _slices(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]
