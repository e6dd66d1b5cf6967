"""Stores the neighbours that the partitions find, and merges them for each block of queries."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, grouped, rows_at
from bigclust.core.shuffle import ShuffleStore
from bigclust.simd.heap import offer
from bigclust.simd.jit import kernel


class Batch(NamedTuple):
    """The entry of the store that has what some queries found, in a value for each of some blocks."""

    name: tuple[str, int]
    blocks: range
    is_first: bool
    """Whether this was the queries' first search. It gives whole heaps, and any later one only what it adds to them."""


class Findings(NamedTuple):
    store: ShuffleStore
    starts: Array
    """The first row of each block of queries, followed by their number."""
    k: int
    batches: tuple[Batch, ...] = ()

    def with_batches(self, batches: Iterable[Batch]) -> "Findings":
        return self._replace(batches=(*self.batches, *batches))

    def put(self, name: tuple[str, int], positions: Array, squares: Array, indices: Array, is_first: bool) -> Batch:
        """Store the heaps of the queries at `positions`."""
        if not is_first:
            rows, places = np.nonzero(indices >= 0)
            positions, squares, indices = positions[rows], squares[rows, places], indices[rows, places]
        blocks, members = self._by_block(positions)
        self.store.put(name, *([rows_at(column, rows) for column in (positions, squares, indices)] for rows in members))
        return Batch(name, blocks, is_first)

    def store_limits(self, block: int) -> None:
        """Store the squared distance that a further neighbour of each of the block's rows must lie below."""
        self.store.put(("limits", block), np.nextafter(self.heaps(block)[0][:, 0], np.inf))

    def limits(self, positions: Array) -> Array:
        limits = np.empty(len(positions))
        for block, rows in zip(*self._by_block(positions), strict=True):
            limits[rows] = self.store.get(("limits", block))[positions[rows] - self.starts[block]]
        return limits

    def heaps(self, block: int) -> tuple[Array, Array]:
        """Return the squared distances and the positions of the neighbours of a block's rows, as heaps."""
        start, stop = self.starts[block : block + 2]
        squares, indices = np.empty((stop - start, self.k)), np.empty((stop - start, self.k), np.int64)
        for positions, *theirs in self._values(block, is_first=True):
            squares[positions - start], indices[positions - start] = theirs
        for positions, *theirs in self._values(block, is_first=False):
            _offer_pairs(squares, indices, positions - start, *theirs)
        return squares, indices

    def _values(self, block: int, is_first: bool) -> Iterator[Any]:
        batches = (batch for batch in self.batches if batch.is_first == is_first and block in batch.blocks)
        return (self.store.get(batch.name, block - batch.blocks.start) for batch in batches)

    def _by_block(self, positions: Array) -> tuple[range, list[Array]]:
        """Return the blocks that the positions span, and the places of those in each."""
        if not len(positions):
            return range(0), []
        blocks = np.searchsorted(self.starts, positions, "right") - 1
        span = range(blocks.min(), blocks.max() + 1)
        return span, grouped(np.arange(len(blocks)), blocks - span.start, len(span))


@kernel
def _offer_pairs(squares: Array, indices: Array, rows: Array, more_squares: Array, more_indices: Array) -> None:
    for pair in range(len(rows)):
        offer(squares, indices, rows[pair], more_squares[pair], more_indices[pair])
