"""A graph of any size, as the sparse blocks of its adjacency matrix. A shuffle makes them from edges in any order."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, grouped
from bigclust.core.blocks import Blocks, Part, block_rows
from bigclust.core.engine import Engine
from bigclust.core.profile import Profile
from bigclust.core.shuffle import Shuffled, ShuffleStore

# These were chosen to keep a task that sorts a block's entries within its share of the memory.
_ENTRIES_PER_BLOCK, _BYTES_PER_ENTRY = 2**20, 16
_BINS = 2**16


class Entries(NamedTuple):
    """Entries of a square matrix. A place may be given more than once."""

    rows: Array
    columns: Array
    values: Array
    """A value for each entry, or a row of them."""

    def at(self, places: Array) -> "Entries":
        return Entries(*(column.take(places, axis=0) for column in self))

    def both_ways(self, reversed_values: Array | None = None) -> "Entries":
        """Add the transposed entries, with the same values unless others are given."""
        values = np.concatenate([self.values, self.values if reversed_values is None else reversed_values])
        return Entries(np.concatenate([self.rows, self.columns]), np.concatenate([self.columns, self.rows]), values)

    def combined(self, combine: np.ufunc) -> "Entries":
        """Sort the entries by row and column, and combine the values of each place in their order."""
        order = _stable_order(self.columns)
        rows, columns, values = self.at(order[_stable_order(self.rows[order])])
        firsts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(columns, prepend=-1))
        return Entries(rows[firsts], columns[firsts], combine.reduceat(values, firsts))


class ShuffledEntries(NamedTuple):
    """Entries that have been sorted into bands of consecutive rows."""

    shuffled: Shuffled
    starts: list[int]
    """The first row of each band, followed by the number of rows."""
    n_entries: int

    @staticmethod
    def of(engine: Engine, blocks: Blocks, entries_of: Callable[[Block], Entries], n_nodes: int) -> "ShuffledEntries":
        """Shuffle the entries that some cached blocks give, into bands with about equally many."""
        step = -(-n_nodes // _BINS)
        counts = engine.fold(blocks, _counts, operator.add, (entries_of, step), "Counting the edges")
        firsts = np.arange(0, n_nodes, step)
        load = (counts.cumsum() - counts)[: len(firsts)] / _ENTRIES_PER_BLOCK + firsts / block_rows(1)
        starts = [*firsts[np.unique(load.astype(np.int64), return_index=True)[1]].tolist(), n_nodes]
        bands = np.searchsorted(starts, firsts, "right") - 1
        split, count = partial(_split, entries_of, step, bands), int(counts.sum())
        return ShuffledEntries(engine.shuffle(blocks, split, _BYTES_PER_ENTRY * count, "Sorting edges"), starts, count)

    def map(self, engine: Engine, function: Callable[[Entries, range], Any], stage: str = "") -> list[Any]:
        """Return `function` of the entries and the rows of each band."""
        return engine.map(partial(self._apply, function), range(len(self.starts) - 1), stage)

    def matrix(self, engine: Engine, combine: Callable[[Entries], Entries]) -> Blocks:
        """Return the blocks of the matrix. `combine` sorts a band's entries, and leaves one value in each place."""
        n_nodes, store = self.starts[-1], engine.new_store(_BYTES_PER_ENTRY * self.n_entries)
        build = partial(self._apply, partial(_store_band, store, combine))
        engine.map(build, range(len(self.starts) - 1), "Building the graph", [store])
        parts = [
            Part(partial(_load_band, store, start, n_nodes), stop - start) for start, stop in pairwise(self.starts)
        ]
        return Blocks(parts, n_nodes, np.dtype(np.float64), sparse=True, known_profile=_blank_profile(n_nodes))

    def _apply(self, function: Callable[[Entries, range], Any], band: int) -> Any:
        entries = Entries(*map(np.concatenate, zip(*self.shuffled.pieces(band), strict=True)))
        return function(entries, range(*self.starts[band : band + 2]))


def entries_of(x: Matrix, start: int) -> Entries:
    """Return the entries of some CSR rows, the first of which is row `start` of the whole matrix."""
    rows = np.arange(start, start + x.shape[0], dtype=np.int32).repeat(np.diff(x.indptr))
    return Entries(rows, x.indices.astype(np.int32, copy=False), x.data)


def summed(entries: Entries) -> Entries:
    return entries.combined(np.add)


def _stable_order(keys: Array) -> Array:
    """Sorting each key together with its position is several times as fast as NumPy's stable `argsort`."""
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()
    return packed & (2**32 - 1)


def _counts(state: tuple[Callable[[Block], Entries], int], block: Block) -> Array:
    return np.bincount(state[0](block).rows // state[1], minlength=_BINS)


def _split(entries_of: Callable[[Block], Entries], step: int, bands: Array, block: Block) -> list[tuple[Array, ...]]:
    entries = entries_of(block)
    members = grouped(np.arange(len(entries.rows), dtype=np.int32), bands[entries.rows // step], bands[-1] + 1)
    return [tuple(entries.at(places)) for places in members]


def _store_band(store: ShuffleStore, combine: Callable[[Entries], Entries], entries: Entries, band: range) -> None:
    rows, columns, values = combine(entries)
    row_starts = np.searchsorted(rows, np.arange(band.start, band.stop + 1, dtype=np.int32)).astype(np.int32)
    store.put(("band", band.start), (values, columns, row_starts))


def _load_band(store: ShuffleStore, start: int, n_nodes: int) -> Iterator[Block]:
    from scipy import sparse

    values, columns, row_starts = store.get(("band", start))
    yield Block(sparse.csr_array((values, columns, row_starts), (len(row_starts) - 1, n_nodes)), start=start)


def _blank_profile(n_nodes: int) -> Profile:
    """Return a profile that only counts the rows. Measuring a column for each node would outweigh the blocks."""
    seen, zeros, ones = (np.broadcast_to(float(value), n_nodes) for value in (n_nodes, 0, 1))
    return Profile(n_nodes, n_nodes, float(n_nodes), seen, zeros, zeros, zeros, ones, has_missing=False)
