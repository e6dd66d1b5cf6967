"""Converts between blocks and lazy Dask collections."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, Upstream, read_part
from bigclust.engine.tasks import input_nodes


def to_array(blocks: Blocks, function: Callable[[Block], Array], dtype: Any, width: int | None = None) -> Any:
    """Return a Dask array of `function` applied to each block, with one chunk for each part.

    The array has `width` columns, or one dimension if `width` is None.
    """
    import dask.array as da

    name, trailing = f"bigclust-{uuid4().hex}", () if width is None else (width,)
    empty, shared = np.empty((0, *trailing), dtype), f"function-{name}"
    tasks: dict[Hashable, Any] = {shared: DataNode(shared, function)}
    for graph in blocks.graphs:
        tasks.update(graph)
    for number, part in enumerate(blocks.parts):
        key, start = (name, number, *(0 for _ in trailing)), blocks.starts[number]
        tasks[key] = Task(key, _apply, TaskRef(shared), part.load, start, empty, input_nodes(part.inputs))
    lengths = tuple(np.nan if part.n_rows is None else part.n_rows for part in blocks.parts)
    if not lengths:
        return da.from_array(empty)
    return da.Array(tasks, name, (lengths, *((size,) for size in trailing)), meta=empty)


def store(blocks: Blocks, function: Callable[[Block], Array], target: Any, threads: int) -> None:
    """Write `function` of each block to a Zarr array. Zarr has no locks, so each chunk is written by a single task."""
    rows = to_array(blocks, function, target.dtype, *target.shape[1:])
    rows.rechunk(target.chunks).store(target, lock=False, num_workers=threads)


def upstreams(collection: Any) -> tuple[list[Upstream], dict[Hashable, Any]]:
    """Return the keys of a Dask collection's chunks or partitions, in order, and the graph that computes them."""
    delayed = collection.to_delayed().ravel() if hasattr(collection, "chunks") else collection.to_delayed()
    return [Upstream(chunk.key) for chunk in delayed], dict(delayed[0].__dask_graph__())


def alongside(blocks: Blocks, values: Any, attach: Callable[[Block, Array], Block]) -> Blocks:
    """Call `attach` with each block and its rows of `values`, a NumPy or Dask array.

    Every part's length must be known.
    """
    graphs, starts = blocks.graphs, blocks.starts
    if isinstance(values, np.ndarray):
        pieces: list[Any] = np.split(values, starts[1:-1])
    else:
        pieces, graph = upstreams(values.rechunk((tuple(np.diff(starts).tolist()), *values.shape[1:])))
        graphs = (*graphs, graph)
    parts = [
        part._replace(load=partial(_attached, attach, part.load), inputs=(piece, *part.inputs), key=None)
        for part, piece in zip(blocks.parts, pieces, strict=True)
    ]
    return replace(blocks, parts=parts, graphs=graphs)


def _apply(function: Callable[[Block], Array], load: Any, start: int, empty: Array, inputs: list[Any]) -> Array:
    return np.concatenate([empty, *map(function, read_part(load, start, *inputs))], dtype=empty.dtype)


def _attached(attach: Callable[[Block, Array], Block], load: Any, values: Array, *inputs: Any) -> Iterable[Block]:
    first = 0
    for block in load(*inputs):
        yield attach(block, values[first : first + block.n_rows])
        first += block.n_rows
