"""Bands: rows cut to suit work on pairs, whatever their blocks. How they are read, and their lazy matrix."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from bigclust.core.block import Array, Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, Part, Upstream, even_ranges, read_part
from bigclust.core.summary import join, part
from bigclust.engine.tasks import input_nodes

_LEVEL_BYTES = 64
_KEPT_CHUNKS = 128  # Along each side of a lazy matrix. Beyond that, small parts are joined.


def row_bytes(blocks: Blocks) -> int:
    return blocks.row_bytes + _LEVEL_BYTES * len(blocks.text_names)


def bands(blocks: Blocks, least: int, most: int) -> list[range]:
    """The parts' own rows, joined until they number `least`, and cut where they pass `most`."""
    cuts = [0]
    for stop in blocks.starts:
        if stop - cuts[-1] >= least or cuts[-1] < stop == blocks.n_rows:
            cuts.append(stop)
    spans = ((first, rows) for first, stop in pairwise(cuts) for rows in even_ranges(stop - first, most))
    return [range(first + rows.start, first + rows.stop) for first, rows in spans]


def parts_of(blocks: Blocks, rows: range) -> slice:
    return slice(bisect_right(blocks.starts, rows.start) - 1, bisect_left(blocks.starts, rows.stop))


def cut_band(rows: range, *parts: Iterable[Block]) -> Block:
    """Reads no further than it must."""
    pieces = []
    for block in chain(*parts):
        cut = slice(max(rows.start - block.start, 0), rows.stop - block.start)
        if cut.start < block.n_rows:
            pieces.append(part(block, cut))
        if cut.stop <= block.n_rows:
            break
    return join(pieces)._replace(start=rows.start)


def tile_shape(left: Blocks, right: Blocks, cells: int) -> tuple[int, int]:
    """The most nearly square tile of at most `cells` whose rows, on either side, fit a block."""
    down, across = (max(1, min(side.starts[-1], BLOCK_BYTES // row_bytes(side))) for side in (left, right))
    across = min(across, max(math.isqrt(cells), cells // down))
    return (across if left is right else min(down, max(1, cells // across))), across


def lazy_matrix(left: Blocks, right: Blocks, function: Callable[[Block, Block], Array], dtype: np.dtype[Any]) -> Any:
    """A Dask array of `function` of each pair of bands. Its tasks are made only for the chunks that are asked for."""
    import dask.array as da

    down, across = tile_shape(left, right, parse_bytes(dask.config.get("array.chunk-size")) // dtype.itemsize)
    rows = _band_array(left, down)
    columns = rows if right is left else _band_array(right, across)
    name, meta = f"bigclust-matrix-{uuid4().hex}", np.empty((0, 0), dtype)
    return da.blockwise(function, "ij", rows, "i", columns, "j", name=name, meta=meta, align_arrays=False)


def on_threads(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """Their results. This thread takes the first: if it slept, short calls would often end up sharing a core."""
    with ThreadPoolExecutor(max(len(calls) - 1, 1), "bigclust") as pool:
        others = [pool.submit(call) for call in calls[1:]]
        return [calls[0](), *(other.result() for other in others)]


def self_contained(blocks: Blocks) -> Blocks:
    """Each part computes its own Dask inputs whenever it is read, so that Dask need hold none of them."""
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
    """A Dask array in name only: each chunk is a band."""
    import dask.array as da

    name = f"bigclust-band-{uuid4().hex}"
    tasks = {key: task for graph in blocks.graphs for key, task in graph.items()}
    keys = [(f"bigclust-part-{name}", number) for number in range(len(blocks.parts))]
    for key, source, start in zip(keys, blocks.parts, blocks.starts, strict=False):
        tasks[key] = Task(key, _whole_part, source.load, start, input_nodes(source))
    cuts = bands(blocks, max(1, min(most // 2, blocks.starts[-1] // _KEPT_CHUNKS)), most)
    for number, rows in enumerate(cuts):
        tasks[name, number] = Task((name, number), cut_band, rows, *map(TaskRef, keys[parts_of(blocks, rows)]))
    return da.Array(tasks, name, (tuple(map(len, cuts)),), meta=np.empty(0))


def _whole_part(load: Callable[..., Iterable[Block]], start: int, inputs: list[Any]) -> list[Block]:
    return list(read_part(load, start, *inputs))
