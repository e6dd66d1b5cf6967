"""What metrics and kernels share: a map of each row, and then a value for each pair of mapped rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing, suggestion
from bigclust.core.summary import as_block, take
from bigclust.simd.tile import TILE

if TYPE_CHECKING:
    from bigclust.distances.metrics import Metric

Parameters = Mapping[str, Any]
NO_PARAMETERS: Parameters = MappingProxyType({})

_PIECE_SIDE = 512


@dataclass(frozen=True, eq=False)
class PairwiseFunction(ABC):
    name: str | Callable[..., float]
    """A key of its table, or the user's function of two rows, which cannot be saved."""
    parameters: Parameters = field(default_factory=dict)

    @property
    @abstractmethod
    def basis(self) -> "Metric":
        """The metric whose rule says what data it takes."""

    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        """Check that it suits `blocks`, and learn a covariance or ranges from them. Only then need they be cached."""
        return self

    def embed(self, block: Block) -> Block:
        """The rows in the coordinates that `values` works in. Often the block itself."""
        return block

    def embed_all(self, blocks: Blocks) -> Blocks:
        """Lazily; the same `blocks` where there is nothing to map."""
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
        """Every pair of a few embedded rows, as a fresh array of either float type."""

    def pieces(self, x: Block, y: Block) -> Iterator[tuple[slice, slice, Array]]:
        """The matrix of embedded blocks, in pieces that fit the processor's cache: rows, columns and values."""
        across = min(max(y.n_rows, 1), _PIECE_SIDE)
        down = _PIECE_SIDE**2 // max(across, TILE)
        if 0 < x.n_rows <= down and y.n_rows == across:
            yield slice(0, x.n_rows), slice(0, across), self.values(x, y)
            return
        others = [(cut, take(y, cut, None)) for cut in _cuts(y.n_rows, across)]
        for rows in _cuts(x.n_rows, down):
            own = take(x, rows, None)
            for columns, other in others:
                yield rows, columns, self.values(own, other)

    def uses_blas(self, x: Block, y: Block) -> bool:
        """Whether `fill` is mostly one matrix product, for which BLAS has threads of its own."""
        return False

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Write the matrix of embedded blocks into `out`."""
        for rows, columns, values in self.pieces(x, y):
            out[rows, columns] = values
        return out

    def between(self, x: Block, y: Block, dtype: Any) -> Array:
        """The matrix of embedded blocks."""
        return self.fill(x, y, np.empty((x.n_rows, y.n_rows), dtype))

    def matrix(self, x: Block | Matrix, y: Block | Matrix | None = None) -> Array:
        """Every row of `x` against every row of `y`, or of `x`, on this thread. float32 if both are."""
        left = as_block(x)
        right = left if y is None else as_block(y)
        if left.x.shape[1] != right.x.shape[1]:
            raise InputError(f"X has {left.x.shape[1]} columns, but Y has {right.x.shape[1]}.")
        embedded, dtype = self.embed(left), np.result_type(left.x.dtype, right.x.dtype)
        return self.between(embedded, embedded if y is None else self.embed(right), dtype)


def with_defaults(owner: str, given: Parameters | None, defaults: Parameters) -> dict[str, Any]:
    """Refuses a parameter that has no default. None stands for the default."""
    if given is None:
        return dict(defaults)
    if not isinstance(given, Mapping):
        raise InputError(f"The parameters of {owner} must be a mapping of names to values, not {given!r}.")
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := [name for name in given if name not in defaults]:
        hint = suggestion(unknown[0], defaults) if defaults else "It takes none."
        raise InputError(f"There is no parameter {listing(unknown)} of {owner}. {hint}")
    return {**defaults, **given}


def _cuts(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]
