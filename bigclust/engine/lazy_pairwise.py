"""Pairwise results as lazy Dask arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, Part, Upstream, read_part
from bigclust.engine.bands import bands, cut_band, parts_of, tile_shape
from bigclust.engine.tasks import input_nodes

# Small parts are joined so that a side of a lazy matrix has no more than about this many chunks. A heuristic.
_KEPT_CHUNKS = 128


def lazy_matrix(left: Blocks, right: Blocks, function: Callable[[Block, Block], Array], dtype: np.dtype[Any]) -> Any:
    """Return a Dask array of `function` on each pair of bands. Tasks are made only for the chunks that are used."""
    import dask.array as da

    down, across = tile_shape(left, right, parse_bytes(dask.config.get("array.chunk-size")) // dtype.itemsize)
    rows = _band_array(left, down)
    columns = rows if right is left else _band_array(right, across)
    name, meta = f"bigclust-matrix-{uuid4().hex}", np.empty((0, 0), dtype)
    return da.blockwise(function, "ij", rows, "i", columns, "j", name=name, meta=meta, align_arrays=False)


def self_contained(blocks: Blocks) -> Blocks:
    """Make each part compute its own Dask inputs whenever it is read, so that Dask need not hold any of them."""
    graph = {key: task for some in blocks.graphs for key, task in some.items()}
    parts = []
    for source in blocks.parts:
        keys = [given.key for given in source.inputs if isinstance(given, Upstream)]
        parts.append(Part(partial(_computed, source, cull(graph, keys)[0]), source.n_rows) if keys else source)
    return replace(blocks, parts=parts, graphs=())


def _computed(source: Part, graph: Mapping[Hashable, Any]) -> Iterable[Block]:
    wanted = [given.key for given in source.inputs if isinstance(given, Upstream)]
    values = iter(dask.get(graph, wanted, callbacks=[]))
    return source.load(*(next(values) if isinstance(given, Upstream) else given for given in source.inputs))


def _band_array(blocks: Blocks, most: int) -> Any:
    """Wrap the bands in a Dask array, so that `blockwise` can pair them. Each chunk is really a `Block`."""
    import dask.array as da

    name = f"bigclust-band-{uuid4().hex}"
    tasks = {key: task for graph in blocks.graphs for key, task in graph.items()}
    keys = [(f"bigclust-part-{name}", number) for number in range(len(blocks.parts))]
    for key, source, start in zip(keys, blocks.parts, blocks.starts, strict=False):
        tasks[key] = Task(key, _whole_part, source.load, start, input_nodes(source.inputs))
    cuts = bands(blocks, max(1, min(most // 2, blocks.starts[-1] // _KEPT_CHUNKS)), most)
    for number, rows in enumerate(cuts):
        tasks[name, number] = Task((name, number), cut_band, rows, *map(TaskRef, keys[parts_of(blocks, rows)]))
    return da.Array(tasks, name, (tuple(map(len, cuts)),), meta=np.empty(0))


def _whole_part(load: Callable[..., Iterable[Block]], start: int, inputs: list[Any]) -> list[Block]:
    return list(read_part(load, start, *inputs))
