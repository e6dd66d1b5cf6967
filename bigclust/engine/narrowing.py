"""Stores vectors that came as int8, uint8 or float16 in that type again, so that more of them fit in the cache."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.simd.jit import frozen, kernel

_NARROW_TYPES = np.int8, np.uint8, np.float16
_MIN_WIDTH = 32  # A pass over narrower rows is so quick that widening them would slow it much. It is a heuristic.
_ROWS_TRIED_FIRST = 64


class NarrowBlock(NamedTuple):
    """A block whose numbers are held in a narrower type, without any loss."""

    block: Block
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return self.block.nbytes

    def widened(self) -> Block:
        return self.block._replace(x=_widened(self.block.x, self.dtype))


def narrowed(block: Block) -> Block | NarrowBlock:
    """Return the block in the narrowest type that gives back every bit of it."""
    x = block.x
    if isinstance(x, np.ndarray) and x.shape[1] >= _MIN_WIDTH:
        for dtype in _NARROW_TYPES:
            if _converted(x[:_ROWS_TRIED_FIRST], dtype) is not None and (narrow := _converted(x, dtype)) is not None:
                return NarrowBlock(block._replace(x=narrow), x.dtype)
    return block


def _converted(x: Array, dtype: Any) -> Array | None:
    with np.errstate(over="ignore", invalid="ignore"):
        narrow, bits = x.astype(dtype), f"u{x.itemsize}"
    return narrow if np.array_equal(_widened(narrow, x.dtype).view(bits), x.view(bits)) else None


def _widened(x: Array, dtype: np.dtype[Any]) -> Array:
    if x.dtype != np.float16:
        return x.astype(dtype)
    out = np.empty(x.shape, dtype)  # A table is several times as fast as NumPy's conversion.
    _look_up(_all_float16(dtype), frozen(x).view(np.uint16).ravel(), out.ravel())
    return out


@cache
def _all_float16(dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(dtype)


@kernel
def _look_up(table: Array, codes: Array, out: Array) -> None:
    for position in range(len(codes)):
        out[position] = table[codes[position]]
