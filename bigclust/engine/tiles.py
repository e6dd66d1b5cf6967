"""Blocks against blocks. One task takes a band of the left rows through all the right blocks, holding one at a time.

So tasks grow with the rows, and not with the pairs. Where Dask must hand the right blocks over, the way is cut into
legs, each a task that depends on a few of them. Where the left rows are too few to share out, they are one band,
whose legs run side by side.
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

_LEG_BYTES = 4 * BLOCK_BYTES
_FEWEST_ROWS = 256
_AMPLE_ROWS = 8192  # In a band of fewer, reading and preparing each right block shows beside meeting it.
_AMPLE_PAIRS = 2**32  # In a task of fewer, reading the band does.
_FEWEST_BANDS, _MOST_BANDS = 8, 1024
_STATE_BYTES = 16  # For each number of the result.

_Held = tuple[Block, Any]
"""A band and its state."""


class _Reader(NamedTuple):
    load: Callable[..., Iterable[Block]]
    start: int
    inputs: tuple[Upstream, ...]
    nbytes: int


class _Leg(NamedTuple):
    reduction: Reduction
    readers: Sequence[_Reader]


class _Graph(dict[Hashable, Any]):
    def __init__(self) -> None:
        self._token = uuid4().hex

    def data(self, value: Any) -> Upstream:
        """Sent once to a worker, however many tasks take it."""
        key = f"bigclust-given-{self._token}", len(self)
        self[key] = DataNode(key, value)
        return Upstream(key)

    def task(self, function: Callable[..., Any], *inputs: Upstream) -> Upstream:
        key = f"bigclust-tiles-{self._token}", len(self)
        self[key] = Task(key, function, *(TaskRef(given.key) for given in inputs))
        return Upstream(key)


def tiles(left: Blocks, right: Blocks, reduction: Reduction, held: Container[Hashable] = ()) -> Blocks:
    """See `Engine.tiles`. Parts whose keys are `held` are at hand wherever a task runs, and need no inputs."""
    graph, count = _Graph(), left.starts[-1]
    own = _readers(left, held, graph)
    others = own if right is left else _readers(right, held, graph)
    most = max(1, BLOCK_BYTES // (row_bytes(left) + _STATE_BYTES * reduction.width))
    if reduction.merges and 0 < count <= min(most, _AMPLE_ROWS) and len(own) < len(others):
        parts = [_side_by_side(graph, reduction, range(count), own, others)]
    else:
        legs = [(graph.data(_Leg(reduction, leg)), *_inputs(leg)) for leg in _legs(others)]
        cuts = _bands(left, right, reduction, most)
        parts = [_in_turn(graph, rows, own[parts_of(left, rows)], legs) for rows in cuts]
    graphs, on_driver = (*left.graphs, *right.graphs, graph), left.on_driver and right.on_driver
    return Blocks(parts, reduction.width, np.dtype(np.float64), graphs=graphs, on_driver=on_driver)


def _bands(left: Blocks, right: Blocks, reduction: Reduction, most: int) -> list[range]:
    """They depend on the inputs alone, never on the threads or the memory."""
    count = left.starts[-1]
    if size := reduction.band_rows:
        return [range(first, min(first + size, count)) for first in range(0, count, size)]
    ample = max(_AMPLE_ROWS, _AMPLE_PAIRS // max(right.starts[-1], 1), count // _MOST_BANDS)
    size = min(most, ample, max(_FEWEST_ROWS, -(-count // _FEWEST_BANDS)))
    return bands(left, 1 + size // 2, size)


def _in_turn(graph: _Graph, rows: range, own: Sequence[_Reader], legs: Sequence[tuple[Upstream, ...]]) -> Part:
    opening: Callable[..., _Held] = partial(_begin, rows, own)
    before = _inputs(own)
    for leg, *inputs in legs[:-1]:
        opening, before = _resume, (graph.task(partial(_travel, opening), leg, *before, *inputs),)
    leg, *inputs = legs[-1]
    return Part(partial(_arrive, opening), len(rows), (leg, *before, *inputs))


def _side_by_side(graph: _Graph, reduction: Reduction, rows: range, own: list[_Reader], others: list[_Reader]) -> Part:
    nowhere = graph.data(_Leg(reduction, ()))
    begun = graph.task(partial(_travel, partial(_begin, rows, own)), nowhere, *_inputs(own))
    travel, merge = partial(_travel, _resume), partial(_merge, reduction)
    level = [graph.task(travel, graph.data(_Leg(reduction, [other])), begun, *other.inputs) for other in others]
    while len(level) > 1:
        pairs = [level[first : first + 2] for first in range(0, len(level), 2)]
        level = [graph.task(merge, *pair) if pair[1:] else pair[0] for pair in pairs]
    return Part(partial(_arrive, _resume), len(rows), (nowhere, *level))


def _readers(blocks: Blocks, held: Container[Hashable], graph: _Graph) -> list[_Reader]:
    assert blocks.n_rows is not None, "tiles need the lengths of the parts"
    readers = []
    for part, start in zip(blocks.parts, blocks.starts, strict=False):
        needed = () if part.key in held else part.inputs
        inputs = tuple(given if isinstance(given, Upstream) else graph.data(given) for given in needed)
        readers.append(_Reader(part.load, start, inputs, (part.n_rows or 0) * row_bytes(blocks)))
    return readers


def _legs(readers: Sequence[_Reader]) -> Iterator[list[_Reader]]:
    leg: list[_Reader] = []
    handed = 0
    for reader in readers:
        if handed >= _LEG_BYTES:
            yield leg
            leg, handed = [], 0
        leg.append(reader)
        handed += reader.nbytes if reader.inputs else 0
    yield leg


def _inputs(readers: Sequence[_Reader]) -> tuple[Upstream, ...]:
    return tuple(given for reader in readers for given in reader.inputs)


def _read(readers: Sequence[_Reader], inputs: Iterator[Any]) -> Iterator[Block]:
    """Takes its share of `inputs` at once, and reads lazily."""
    return chain(*(read_part(reader.load, reader.start, *islice(inputs, len(reader.inputs))) for reader in readers))


def _begin(rows: range, readers: Sequence[_Reader], reduction: Reduction, inputs: Iterator[Any]) -> _Held:
    band = cut_band(rows, _read(readers, inputs))
    return band, reduction.begin(band)


def _resume(_: Reduction, inputs: Iterator[Any]) -> _Held:
    band, state = next(inputs)
    return band, deepcopy(state)  # Other tasks, or this one again, may start from the same state.


def _travel(opening: Callable[..., _Held], leg: _Leg, *given: Any) -> _Held:
    inputs = iter(given)
    band, state = opening(leg.reduction, inputs)
    for other in _read(leg.readers, inputs):
        leg.reduction.meet(state, band, other)
    return band, state


def _merge(reduction: Reduction, earlier: _Held, later: _Held) -> _Held:
    return earlier[0], reduction.merge(earlier[1], later[1])


def _arrive(opening: Callable[..., _Held], leg: _Leg, *given: Any) -> list[Block]:
    band, state = _travel(opening, leg, *given)
    values = leg.reduction.finish(state, band)
    return [band.with_x(values, has_missing=bool(np.isnan(values).any()))._replace(text=())]
