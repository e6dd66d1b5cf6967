"""An edge list, as the input whose rows are its nodes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Block, FileRows
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.source import Selection
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.fitted import MOST_DESCRIBED_NODES
from bigclust.fit.row_counts import counted
from bigclust.io.arrays import ArraySource
from bigclust.prepare.roles import Roles, check_readable

_ENDS = "source", "target"
_MOST_POSITIONS = 2**27  # Larger numbers are taken for ids. No driver would hold a graph of so many nodes.
_MOST_NODES_PER_EDGE = 20  # With more, nine in ten of the nodes would have no edge.


class _GraphSource(ArraySource):
    """The square matrix of a graph that is in blocks already."""

    in_memory = sparse = True

    def __init__(self, graph: Blocks) -> None:
        super().__init__("the graph", (graph.width, graph.width), graph.dtype)
        self._graph = graph

    def blocks(self, selection: Selection) -> Blocks:
        profile = self._graph.profile if self._graph.width > MOST_DESCRIBED_NODES else None
        return self._graph.map(_with_row_numbers, known_profile=profile)


def as_graph(engine: Engine, dataset: Dataset, method: Method) -> Dataset:
    """Return the square matrix, if the method takes one and `dataset` is an edge list. Its weights are the edges'.

    Small numbers are the nodes' positions. Text and other numbers are ids, which the result has as its `nodes`.
    """
    if not (method.takes_graph() and set(_ENDS) <= set(dataset.source.names)):
        return dataset
    known = {column.name: column for column in dataset.source.columns}
    if replace(dataset.roles, weight=()) != Roles():
        raise InputError(
            "The labels of an edge list are those of its nodes, so weight is the only role a column can have."
        )
    names = (*_ENDS, "distance") if "distance" in known else _ENDS
    check_readable(known[name] for name in names)
    is_text = any(known[name].kind == "text" for name in _ENDS)
    numbers = names[2:] if is_text else names
    if wrong := [name for name in numbers if known[name].kind not in ("integer", "float")]:
        raise InputError(f"Column {wrong[0]!r} of an edge list must hold numbers, not {known[wrong[0]].type}.")
    weight = next(iter(dataset.roles.weight), None)
    if weight is None and method.weights_edges and "weight" in known and known["weight"].kind in ("integer", "float"):
        weight = "weight"
        engine.progress.tell("Using the column 'weight' for the weights of the edges.")
    selection = Selection(numbers, (1,) * len(numbers), "float64", weight=weight)
    with explaining_emptiness(dataset):
        edges = None if is_text else engine.cache(dataset.source.blocks(selection))
        if edges is not None and _has_positions(edges):
            return Dataset(_GraphSource(method.graph_of(engine, edges)), Roles())
        named = replace(selection, numbers=names[2:], widths=(1,) * len(names[2:]), ids=_ENDS)
        nodes, edges = _numbered(engine, counted(engine, dataset.source.blocks(named)))
        return Dataset(_GraphSource(method.graph_of(engine, engine.cache(edges))), Roles(), nodes)


def with_nodes(block: Block, nodes: Array) -> Block:
    """Give a block of a graph's rows the ids of their nodes, to be copied beside the labels."""
    return block._replace(ids=pa.table({"node": nodes}))


def _has_positions(edges: Blocks) -> bool:
    """Whether the ends are positions. Where edges have distances, they may join only a few of some table's rows."""
    low, high = edges.profile.low[:2].min(), edges.profile.high[:2].max()
    most = _MOST_POSITIONS if edges.width == 3 else min(_MOST_POSITIONS, _MOST_NODES_PER_EDGE * edges.profile.n_rows)
    return not (low < -1 or high >= most)  # Searches mark a missing neighbour by -1, which is refused.


def _with_row_numbers(block: Block) -> Block:
    return block._replace(runs=(FileRows("", range(block.start, block.start + block.n_rows)),))


def _numbered(engine: Engine, edges: Blocks) -> tuple[Array, Blocks]:
    """Return the sorted ids of the nodes, and the edges with their ends as positions among those."""
    ids = engine.fold(edges, _distinct_ends, _union, None, "Reading the nodes").sort()
    numbered = edges.map(partial(_with_positions, ids), width=edges.width + 2, names=None)
    return ids.to_numpy(zero_copy_only=False), numbered


def _distinct_ends(_: None, block: Block) -> pa.Array:
    for name in _ENDS:
        if block.ids[name].null_count:
            row = int(np.argmax(block.ids[name].is_null()))
            raise InputError(f"An edge needs both of its nodes, but {block.locate(row)} has no {name}.")
    return _union(*(_plain(block, name).unique() for name in _ENDS))


def _plain(block: Block, name: str) -> pa.ChunkedArray:
    """Return a column of ids in a type in which it compares rightly with the other, however each was stored."""
    ids = block.ids[name]
    if pa.types.is_dictionary(ids.type):
        ids = ids.cast(ids.type.value_type)
    if ids.type == pa.uint64() or not (pa.types.is_integer(ids.type) or pa.types.is_floating(ids.type)):
        return ids
    try:
        return ids.cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(f"The nodes in {name!r} must be text or whole numbers: {error}.") from error


def _union(left: pa.Array, right: pa.Array) -> pa.Array:
    kind = left.type if left.type == right.type and not pa.types.is_string(left.type) else pa.large_string()
    return pa.chunked_array([left.cast(kind), right.cast(kind)]).unique()


def _with_positions(ids: pa.Array, block: Block) -> Block:
    ends = pa.chunked_array([chunk for name in _ENDS for chunk in _plain(block, name).cast(ids.type).chunks], ids.type)
    if pa.types.is_integer(ids.type):  # This spares building a hash table of all the ids for each block.
        positions = np.searchsorted(ids.to_numpy(), ends.to_numpy())
    else:
        positions = pc.index_in(ends, ids).to_numpy()
    return block.with_x(np.column_stack([*positions.reshape(2, -1), block.x]).astype(np.float64))._replace(ids=None)
