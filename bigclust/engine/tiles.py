"""Builds the Dask graph that runs a `Reduction` over all pairs of rows from two inputs.

One task compares a band of left rows with all the right blocks, holding one block at a time. The number of tasks
therefore grows with the rows, and not with the pairs. If the right blocks are results of other Dask tasks, the work is
split into a chain of segments that each depend on only a few of them. If there are too few left rows for several bands,
the right blocks are processed in parallel and their states are merged.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, Part, Upstream, read_part
from bigclust.core.reduction import Reduction
from bigclust.engine.bands import bands, cut_band, parts_of, row_bytes

# These sizes were chosen with the pairwise benchmark.
_SEGMENT_BYTES = 4 * BLOCK_BYTES
_FEWEST_ROWS = 256
_PREFERRED_ROWS = 8192  # In a smaller band, reading and embedding each right block takes a noticeable share of time.
_PREFERRED_PAIRS = 2**32  # In a smaller task, reading the band itself does.
_FEWEST_BANDS, _MOST_BANDS = 8, 1024
_STATE_BYTES = 16  # The memory allowed for each number of the result.

_BandState = tuple[Block, Any]


class _PartReader(NamedTuple):
    """What a task needs in order to read one part of an input."""

    load: Callable[..., Iterable[Block]]
    start: int
    inputs: tuple[Upstream, ...]
    nbytes: int


class _Segment(NamedTuple):
    """The consecutive right parts that one task processes."""

    reduction: Reduction
    readers: Sequence[_PartReader]


class _GraphBuilder(dict[Hashable, Any]):
    def __init__(self) -> None:
        self._token = uuid4().hex

    def data(self, value: Any) -> Upstream:
        """Add a constant, which is sent to a worker once however many tasks use it."""
        key = f"bigclust-given-{self._token}", len(self)
        self[key] = DataNode(key, value)
        return Upstream(key)

    def task(self, function: Callable[..., Any], *inputs: Upstream) -> Upstream:
        key = f"bigclust-tiles-{self._token}", len(self)
        self[key] = Task(key, function, *(TaskRef(given.key) for given in inputs))
        return Upstream(key)


def tiles(left: Blocks, right: Blocks, reduction: Reduction, cached: Container[Hashable] = ()) -> Blocks:
    """Implement `Engine.tiles`. Parts whose keys are in `cached` can be read by any task, and need no inputs."""
    graph, count = _GraphBuilder(), left.starts[-1]
    own = _readers(left, cached, graph)
    others = own if right is left else _readers(right, cached, graph)
    most = max(1, BLOCK_BYTES // (row_bytes(left) + _STATE_BYTES * reduction.width))
    if reduction.can_merge and 0 < count <= min(most, _PREFERRED_ROWS) and len(own) < len(others):
        parts = [_parallel(graph, reduction, range(count), own, others)]
    else:
        segments = [(graph.data(_Segment(reduction, segment)), *_inputs(segment)) for segment in _segments(others)]
        cuts = _choose_bands(left, right, reduction, most)
        parts = [_sequential(graph, rows, own[parts_of(left, rows)], segments) for rows in cuts]
    graphs, on_driver = (*left.graphs, *right.graphs, graph), left.on_driver and right.on_driver
    return Blocks(parts, reduction.width, np.dtype(np.float64), graphs=graphs, on_driver=on_driver)


def _choose_bands(left: Blocks, right: Blocks, reduction: Reduction, most: int) -> list[range]:
    """Cut the left rows into bands. They depend on the inputs alone, and never on the threads or the memory."""
    count = left.starts[-1]
    if size := reduction.band_rows:
        return [range(first, min(first + size, count)) for first in range(0, count, size)]
    preferred = max(_PREFERRED_ROWS, _PREFERRED_PAIRS // max(right.starts[-1], 1), count // _MOST_BANDS)
    size = min(most, preferred, max(_FEWEST_ROWS, -(-count // _FEWEST_BANDS)))
    return bands(left, 1 + size // 2, size)


def _sequential(
    graph: _GraphBuilder, rows: range, own: Sequence[_PartReader], segments: Sequence[tuple[Upstream, ...]]
) -> Part:
    """Return the part that takes one band through a chain of segments."""
    get_state: Callable[..., _BandState] = partial(_begin, rows, own)
    before = _inputs(own)
    for segment, *inputs in segments[:-1]:
        get_state, before = _resume, (graph.task(partial(_run_segment, get_state), segment, *before, *inputs),)
    segment, *inputs = segments[-1]
    return Part(partial(_finish, get_state), len(rows), (segment, *before, *inputs))


def _parallel(
    graph: _GraphBuilder, reduction: Reduction, rows: range, own: list[_PartReader], others: list[_PartReader]
) -> Part:
    """Return the part that compares one band with each right part separately, and merges the states in a tree."""
    empty = graph.data(_Segment(reduction, ()))
    begun = graph.task(partial(_run_segment, partial(_begin, rows, own)), empty, *_inputs(own))
    run, merge = partial(_run_segment, _resume), partial(_merge, reduction)
    level = [graph.task(run, graph.data(_Segment(reduction, [other])), begun, *other.inputs) for other in others]
    while len(level) > 1:
        pairs = [level[first : first + 2] for first in range(0, len(level), 2)]
        level = [graph.task(merge, *pair) if pair[1:] else pair[0] for pair in pairs]
    return Part(partial(_finish, _resume), len(rows), (empty, *level))


def _readers(blocks: Blocks, cached: Container[Hashable], graph: _GraphBuilder) -> list[_PartReader]:
    assert blocks.n_rows is not None, "tiles need the lengths of the parts"
    readers = []
    for part, start in zip(blocks.parts, blocks.starts, strict=False):
        needed = () if part.key in cached else part.inputs
        inputs = tuple(given if isinstance(given, Upstream) else graph.data(given) for given in needed)
        readers.append(_PartReader(part.load, start, inputs, (part.n_rows or 0) * row_bytes(blocks)))
    return readers


def _segments(readers: Sequence[_PartReader]) -> Iterator[list[_PartReader]]:
    """Group parts so that Dask must hold only about `_SEGMENT_BYTES` of their inputs for one task."""
    segment: list[_PartReader] = []
    nbytes = 0
    for reader in readers:
        if nbytes >= _SEGMENT_BYTES:
            yield segment
            segment, nbytes = [], 0
        segment.append(reader)
        nbytes += reader.nbytes if reader.inputs else 0
    yield segment


def _inputs(readers: Sequence[_PartReader]) -> tuple[Upstream, ...]:
    return tuple(given for reader in readers for given in reader.inputs)


def _read(readers: Sequence[_PartReader], inputs: Iterator[Any]) -> Iterator[Block]:
    """Take the readers' inputs from the iterator at once, and yield their blocks lazily."""
    return chain(*(read_part(reader.load, reader.start, *islice(inputs, len(reader.inputs))) for reader in readers))


def _begin(rows: range, readers: Sequence[_PartReader], reduction: Reduction, inputs: Iterator[Any]) -> _BandState:
    band = cut_band(rows, _read(readers, inputs))
    return band, reduction.begin(band)


def _resume(_: Reduction, inputs: Iterator[Any]) -> _BandState:
    band, state = next(inputs)
    return band, deepcopy(state)  # Other tasks, or a retry of this one, may start from the same state.


def _run_segment(get_state: Callable[..., _BandState], segment: _Segment, *given: Any) -> _BandState:
    inputs = iter(given)
    band, state = get_state(segment.reduction, inputs)
    for other in _read(segment.readers, inputs):
        segment.reduction.update(state, band, other)
    return band, state


def _merge(reduction: Reduction, earlier: _BandState, later: _BandState) -> _BandState:
    return earlier[0], reduction.merge(earlier[1], later[1])


def _finish(get_state: Callable[..., _BandState], segment: _Segment, *given: Any) -> list[Block]:
    band, state = _run_segment(get_state, segment, *given)
    values = segment.reduction.finish(state, band)
    return [band.with_x(values, has_missing=bool(np.isnan(values).any()))._replace(text=())]
