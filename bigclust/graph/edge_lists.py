"""Turns an edge list, a table of `source`, `target` and optionally `distance`, into the blocks of a square matrix."""

from functools import partial

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.graph.adjacency import Entries, ShuffledEntries, summed

_BYTES_PER_NODE = 60  # What any method keeps for each node, at the least.
# These two are heuristics.
_SHARPNESS = 2
_FAINTEST = 1e-3  # The smallest affinity of an edge, which keeps an outlier tied to its neighbours.


def distances_of_edges(engine: Engine, table: Blocks, eps: float | None = None) -> Blocks:
    """Return the sparse matrix of a cached edge list's distances up to `eps`. A repeated pair has its least."""
    if table.width != 3:
        raise InputError("This method needs the column 'distance' beside 'source' and 'target'.")
    shuffled = ShuffledEntries.of(engine, table, partial(_distances, eps), _count_nodes(engine, table))
    return shuffled.matrix(engine, partial(Entries.combined, combine=np.minimum))


def graph_of_edges(engine: Engine, table: Blocks) -> Blocks:
    """Return the symmetric affinity matrix of a cached edge list.

    Each distance becomes a Gaussian affinity, scaled by the mean length of the edges at both its ends. Repeated edges
    add up, and then the stronger of the two directions counts.
    """
    shuffled = ShuffledEntries.of(engine, table, _directed_weights, _count_nodes(engine, table))
    scales = np.concatenate(shuffled.map(engine, _mean_lengths)) if table.width == 3 else None
    return shuffled.matrix(engine, partial(_affinities, scales))


def _count_nodes(engine: Engine, table: Blocks) -> int:
    n_nodes = int(max(table.profile.high[:2].max(), 0)) + 1
    engine.reserve(_BYTES_PER_NODE * n_nodes, f"a graph of {n_nodes:,} rows")
    return n_nodes


def _edges(block: Block, values: Array, is_wanted: Array | bool = True) -> Entries:
    """Validate the edges, and return those that are wanted and are not self-loops."""
    x = block.x
    with np.errstate(invalid="ignore"):
        sources, targets = x[:, 0].astype(np.int32), x[:, 1].astype(np.int32)
    if not (x.min() >= 0 and (is_whole := (sources == x[:, 0]) & (targets == x[:, 1])).all()):
        bad = np.argmax(~is_whole if x.min() >= 0 else ~(x >= 0).all(axis=1))
        raise InputError(
            "An edge needs two row positions and a distance of at least 0, "
            f"but {block.locate(int(bad))} has {x[bad].tolist()}."
        )
    return Entries(sources, targets, values).at(np.flatnonzero((sources != targets) & is_wanted))


def _distances(eps: float | None, block: Block) -> Entries:
    if block.weights is not None:
        raise InputError("This method weights rows and not edges, so an edge list cannot have a weight column.")
    return _edges(block, block.x[:, 2], eps is None or block.x[:, 2] <= eps)


def _directed_weights(block: Block) -> Entries:
    """Return each edge both ways. Its values are its weight, negated where it is reversed, and any distance."""
    weights = np.ones(block.n_rows, np.int8) if block.weights is None else block.weights
    edges = _edges(block, np.column_stack([weights, block.x[:, 2]]) if block.x.shape[1] == 3 else weights[:, None])
    return edges.both_ways(edges.values * np.array([-1, 1], np.int8)[: edges.values.shape[1]])


def _mean_lengths(entries: Entries, band: range) -> Array:
    totals, counts = (np.bincount(entries.rows - band.start, each, len(band)) for each in (entries.values[:, 1], None))
    return ratio(totals, counts) + np.finfo(float).tiny


def _affinities(scales: Array | None, entries: Entries) -> Entries:
    rows, columns, values = entries
    weights = values[:, 0].astype(np.float64)
    if scales is not None:
        exponents = (values[:, 1] / scales[rows]) * (values[:, 1] / scales[columns]) * -_SHARPNESS
        weights *= np.maximum(np.exp(exponents), _FAINTEST)
    rows, columns, both = summed(Entries(rows, columns, np.column_stack([weights, -weights]).clip(0)))
    strengths = np.maximum(both[:, 0], both[:, 1])
    return Entries(rows, columns, strengths).at(np.flatnonzero(strengths))
