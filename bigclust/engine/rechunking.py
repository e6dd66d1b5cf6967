"""Reads an N-d array in other chunks than its own, decoding each of its own at most about twice.

An array with one chunk for each time step has a piece of every block in every chunk. It is read once into a shuffle
store, by tasks of the graph on which the blocks depend, so that lazy results need no engine. The number of pieces would
grow as the square of the array's size, so a large one passes through chunks of intermediate shapes.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task

from bigclust.core.block import Array
from bigclust.core.blocks import BLOCK_BYTES, Upstream
from bigclust.core.errors import InputError
from bigclust.core.grid import Box, box_at, boxes_of, chunk_counts, shape_of
from bigclust.engine.lazy import upstreams
from bigclust.engine.shuffle import SHARED_DIRECTORY, FolderShuffleStore
from bigclust.engine.tasks import RECHUNKING, input_nodes

_MOST_DECODES = 2  # A shuffle costs about one more decoding: a write and a read of the raw values.
_MOST_PIECES = 512  # A piece of a block then has 64 kB, and takes about as long to read as to find.
_DONE = "done", 0


class BoxReader(NamedTuple):
    """`read(*inputs)` gives the values of one new chunk."""

    read: Callable[..., Array]
    inputs: tuple[Any, ...] = ()


def rechunk(values: Any, chunks: tuple[int, ...]) -> tuple[list[BoxReader], Mapping[Any, Any]]:
    """Return a reader for each new chunk in C order, and the graph behind their inputs.

    `values` is a NumPy or Dask array, or one that is read by slicing and has regular `chunks`.
    """
    if isinstance(values, np.ndarray):
        return [BoxReader(np.asanyarray, (values[box],)) for box in boxes_of(chunks, values.shape)], {}
    own = values.chunksize if hasattr(values, "dask") else values.chunks
    if math.prod(map(_decodes, values.shape, own, chunks)) <= _MOST_DECODES:
        return _direct(values, chunks)
    tiles = _tile_shape(values, own, chunks)
    if math.prod(values.shape) * values.dtype.itemsize <= BLOCK_BYTES:
        import dask.array as da

        meta = np.empty(0, values.dtype)
        return _direct(
            values if hasattr(values, "dask") else da.from_array(values, tiles, name=False, meta=meta), chunks
        )
    readers, graph = _direct(values, tiles)
    for before, after in pairwise(_route(tiles, chunks)):
        shuffle = _Shuffle(FolderShuffleStore(), values.shape, values.dtype, before, after)
        graph = filling = _FillingGraph(shuffle, readers, graph)
        filled = (Upstream(filling.key),)
        readers = [BoxReader(partial(shuffle.gather, box), filled) for box in boxes_of(after, values.shape)]
    return readers, graph


def _direct(values: Any, chunks: tuple[int, ...]) -> tuple[list[BoxReader], Mapping[Any, Any]]:
    """Read each new chunk from the array's own."""
    if not hasattr(values, "dask"):
        return [BoxReader(partial(values.__getitem__, box)) for box in boxes_of(chunks, values.shape)], {}
    keys, graph = upstreams(values.rechunk(chunks, method="tasks"))
    return [BoxReader(np.asanyarray, (key,)) for key in keys], graph


def _route(first: tuple[int, ...], last: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return shapes of chunks in geometric progression. Each is cut into at most about `_MOST_PIECES` for the next."""
    n_pieces = min(math.prod(first), math.prod(last)) / math.prod(map(min, first, last))
    between = np.geomspace(first, last, 1 + math.ceil(math.log(n_pieces, _MOST_PIECES)))[1:-1]
    return [first, *map(tuple, between.round().astype(int).tolist()), last]


def _decodes(size: int, own: int, wanted: int) -> float:
    """Return how often the values along one axis would be decoded, on average, if each new chunk were read alone."""
    starts = np.arange(0, size, wanted)
    ends = np.minimum(-(-np.minimum(starts + wanted, size) // own) * own, size)
    return float((ends - starts // own * own).sum() / size)


def _tile_shape(values: Any, own: Sequence[int], wanted: Sequence[int]) -> tuple[int, ...]:
    """Join chunks into tiles of about a block's size, first along the axes that the new chunks span whole."""
    tile = list(map(min, own, values.shape))
    for axis in sorted(range(len(tile)), key=lambda axis: (wanted[axis] < values.shape[axis], -axis)):
        room = BLOCK_BYTES // (math.prod(tile) * values.dtype.itemsize)
        tile[axis] = min(tile[axis] * max(room, 1), values.shape[axis])
    return tuple(tile)


class _Shuffle(NamedTuple):
    """Each tile is stored as the pieces that it has of the new chunks."""

    store: FolderShuffleStore
    shape: tuple[int, ...]
    dtype: Any
    tiles: tuple[int, ...]
    chunks: tuple[int, ...]

    def scatter(self, number: int, tile: Box, read: Callable[..., Array], inputs: Sequence[Any]) -> None:
        if not self.store.is_visible():
            raise InputError(
                f"The chunks of this array are exchanged through {self.store.parent}, which a worker cannot see. "
                f"Set Dask's {SHARED_DIRECTORY} to a folder that all share."
            )
        if _DONE not in self.store:  # A task that is run again must not truncate a file that others are reading.
            values = read(*inputs)
            boxes = (box_at(index, self.chunks, self.shape) for index in product(*_overlapped(tile, self.chunks)))
            self.store.put(("tile", number), *(values[_within(tile, box)] for box in boxes))

    def finish(self, *_: None) -> None:
        self.store.put(_DONE)

    def gather(self, box: Box, _: None) -> Array:
        values, counts = np.empty(shape_of(box), self.dtype), chunk_counts(self.tiles, self.shape)
        own = [span.start for span in _overlapped(box, self.chunks)]
        for index in product(*_overlapped(box, self.tiles)):
            spans = _overlapped(tile := box_at(index, self.tiles, self.shape), self.chunks)
            position = np.ravel_multi_index(list(map(range.index, spans, own)), list(map(len, spans)))
            name = "tile", int(np.ravel_multi_index(index, counts))
            values[_within(box, tile)] = self.store.get(name, int(position))
        return values


class _FillingGraph(Mapping[Hashable, Any]):
    """The tasks that fill a shuffle's store. Once they have run, later passes are given a graph without them."""

    def __init__(self, shuffle: _Shuffle, tiles: Sequence[BoxReader], graph: Mapping[Any, Any]) -> None:
        self.key, self._store = f"{RECHUNKING}-{uuid4().hex}", shuffle.store
        scatters = [
            Task(
                (f"{self.key}-tile", number), partial(shuffle.scatter, number, box, tile.read), input_nodes(tile.inputs)
            )
            for number, (tile, box) in enumerate(zip(tiles, boxes_of(shuffle.tiles, shuffle.shape), strict=True))
        ]
        self._tasks = {**graph, **{task.key: task for task in scatters}}
        self._tasks[self.key] = Task(self.key, shuffle.finish, *(task.ref() for task in scatters))

    def __iter__(self) -> Iterator[Hashable]:
        if _DONE in self._store:
            self._tasks = {self.key: DataNode(self.key, None)}
        return iter(self._tasks)

    def __getitem__(self, key: Hashable) -> Any:
        return self._tasks[key]

    def __len__(self) -> int:
        return len(self._tasks)


def _overlapped(box: Box, chunks: Sequence[int]) -> list[range]:
    """Return, along each axis, the indices of the chunks that a box overlaps."""
    return [range(span.start // length, -(-span.stop // length)) for span, length in zip(box, chunks, strict=True)]


def _within(box: Box, other: Box) -> Box:
    """Return the part of `other` that lies in `box`, counted from the corner of `box`."""
    pairs = zip(box, other, strict=True)
    return tuple(slice(max(span.start - own.start, 0), span.stop - own.start) for own, span in pairs)
