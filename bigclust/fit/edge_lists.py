"""An edge list, as the input whose rows are its nodes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.source import Selection
from bigclust.core.summary import as_blocks, join
from bigclust.fit.dataset import Dataset, explaining_emptiness, read
from bigclust.fit.weights import counted
from bigclust.prepare.roles import Roles, check_readable

_ENDS = "source", "target"
_MOST_POSITIONS = 2**27  # Larger numbers are taken for ids. No driver would hold a graph of so many nodes.
_BYTES_PER_NAMED_EDGE = 160  # Two long ids, with their positions.


def as_graph(engine: Engine, dataset: Dataset, method: Method) -> Dataset:
    """Return the square matrix, if the method takes one and `dataset` is an edge list. Its weights are the edges'.

    Small numbers are the nodes' positions. Text and large numbers are ids, which the result has as its `nodes`.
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
    selection = Selection(numbers, (1,) * len(numbers), "float64", weight=next(iter(dataset.roles.weight), None))
    with explaining_emptiness(dataset):
        edges = None if is_text else engine.cache(dataset.source.blocks(selection))
        if edges is not None and edges.profile.high[:2].max() < _MOST_POSITIONS:
            return read(method.graph_of(engine, edges))
        named = replace(selection, numbers=names[2:], widths=(1,) * len(names[2:]), ids=_ENDS)
        nodes, edges = _numbered(engine, counted(engine, dataset.source.blocks(named)))
        return replace(read(method.graph_of(engine, edges)), nodes=nodes)


def with_nodes(block: Block, nodes: Array) -> Block:
    """Give a block of a graph's rows the ids of their nodes, to be copied beside the labels."""
    return block._replace(ids=pa.table({"node": nodes}))


def _numbered(engine: Engine, edges: Blocks) -> tuple[Array, Blocks]:
    """Return the sorted ids of the nodes, and the edges with their ends as positions among those."""
    engine.reserve(_BYTES_PER_NAMED_EDGE * edges.starts[-1], f"the ids of {edges.starts[-1]:,} edges")
    pieces = collect(engine, edges, call, _with_checked_ends, "Reading the nodes")
    ends = [piece.ids[name] for name in _ENDS for piece in pieces]
    kind = ends[0].type if all(end.type == ends[0].type for end in ends) else pa.large_string()
    ids = pa.chunked_array([chunk for end in ends for chunk in end.cast(kind).chunks], kind)
    nodes, rest = ids.unique().sort(), join(pieces)
    positions = pc.index_in(ids, nodes).to_numpy().reshape(2, -1).T
    return nodes.to_numpy(zero_copy_only=False), as_blocks(Block(np.column_stack([positions, rest.x]), rest.weights))


def _with_checked_ends(block: Block) -> Block:
    for name in _ENDS:
        if block.ids[name].null_count:
            row = int(np.argmax(block.ids[name].is_null()))
            raise InputError(f"An edge needs both of its nodes, but {block.locate(row)} has no {name}.")
    return block
