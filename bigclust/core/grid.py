"""The grid of a cube: the dimensions that are not features. Each cell that has any value is a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block

Box = tuple[slice, ...]


class Coordinate(NamedTuple):
    """Labels along some dimensions of a cube, such as latitudes."""

    dims: tuple[str, ...]
    values: Any
    """An array that may not have been read. Its values are as stored, and `attributes` may say how to decode them."""
    attributes: Mapping[str, Any]
    levels: tuple[str, ...] = ()
    """If it is a stacked index, the coordinates that it combines."""


@dataclass(frozen=True)
class Grid:
    """Cells are numbered in C order, and a block's `runs` hold the numbers of its rows' cells."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    """The shape of the box of consecutive cells from which one block is read."""
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    has_names: bool = True
    """Whether the input named its dimensions."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def box_around(self, cell: int) -> Box:
        """Return the chunk that holds a cell."""
        return box_at(np.array(np.unravel_index(cell, self.shape)) // self.chunks, self.chunks, self.shape)

    def cells_in(self, box: Box) -> range:
        """Return the numbers of the cells of a chunk."""
        first = int(np.ravel_multi_index([span.start for span in box], self.shape))
        return range(first, first + math.prod(shape_of(box)))

    def boxes(self) -> list[Box]:
        """Return all the chunks, in C order."""
        return boxes_of(self.chunks, self.shape)


def consecutive_chunks(shape: Sequence[int], most_cells: int) -> tuple[int, ...]:
    """Return the shape of nearly equal boxes of at most `most_cells`, each of which is consecutive in C order."""
    chunks: list[int] = []
    for size in reversed(shape):
        n_chunks = math.ceil(size / max(most_cells, 1))
        chunks.insert(0, math.ceil(size / n_chunks))
        most_cells //= size
    return tuple(chunks)


def box_at(index: Any, chunks: Sequence[int], shape: Sequence[int]) -> Box:
    """Return the chunk of an array that has this index along each axis."""
    axes = zip(map(int, index), chunks, shape, strict=True)
    return tuple(slice(number * length, min((number + 1) * length, size)) for number, length, size in axes)


def chunk_counts(chunks: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """Return the number of chunks along each axis."""
    return tuple(-(-size // length) for length, size in zip(chunks, shape, strict=True))


def boxes_of(chunks: Sequence[int], shape: Sequence[int]) -> list[Box]:
    """Return all the chunks of an array, in C order."""
    return [box_at(index, chunks, shape) for index in np.ndindex(chunk_counts(chunks, shape))]


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def cell_numbers(block: Block) -> Array:
    """Return the number of each row's cell."""
    [(_, cells)] = block.runs
    return np.arange(cells.start, cells.stop) if isinstance(cells, range) else cells
