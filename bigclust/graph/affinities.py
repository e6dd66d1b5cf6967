"""A square matrix of affinities that the user gives, read as an undirected graph."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Block, Matrix, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError
from bigclust.graph.adjacency import Entries, ShuffledEntries, entries_of, summed
from bigclust.simd.jit import kernel

_BYTES_PER_EDGE = 160  # An estimate that covers the copies made while the graph is coarsened.


class Affinities(NamedTuple):
    """A symmetric matrix with an empty diagonal."""

    blocks: Blocks
    n_entries: int
    largest: float
    row_weights: Array


class _Survey(NamedTuple):
    n_entries: int
    largest: float
    asymmetry: int
    """A hash of the matrix less that of its transpose."""

    def merge(self, other: "_Survey") -> "_Survey":
        asymmetry = (self.asymmetry + other.asymmetry) % 2**64
        return _Survey(self.n_entries + other.n_entries, max(self.largest, other.largest), asymmetry)


def read_affinities(engine: Engine, blocks: Blocks) -> Affinities:
    """Validate a cached matrix and, unless it is symmetric already, average it with its transpose."""
    if blocks.profile.n_rows != blocks.width:
        raise InputError(
            "affinity='precomputed' takes a square matrix, or a table with the columns source, target and distance, "
            f"but the input has {blocks.profile.n_rows:,} rows and {blocks.width:,} columns."
        )
    weights = np.concatenate(collect(engine, blocks, call, Block.mass))
    if (survey := engine.fold(blocks, _survey, _Survey.merge, None, "Reading the graph")).asymmetry:
        blocks = ShuffledEntries.of(engine, blocks, _halves, blocks.width).matrix(engine, summed)
        survey = engine.fold(blocks, _survey, _Survey.merge, None, "Reading the graph")
    return Affinities(blocks, survey.n_entries, survey.largest, weights)


def gather_affinities(engine: Engine, blocks: Blocks, n_clusters: int) -> tuple[Matrix, Array]:
    """Return the affinity matrix, made symmetric and without its diagonal, and the weights of the rows."""
    graph = read_affinities(engine, blocks)
    nbytes = _BYTES_PER_EDGE * graph.n_entries + (100 + 24 * n_clusters) * blocks.width
    engine.reserve(nbytes, f"a graph of {blocks.width:,} rows and {graph.n_entries:,} edges")
    return stack(collect(engine, graph.blocks, call, links, "Reading the graph")), graph.row_weights


def affinities(block: Block) -> Matrix:
    """Return the block as a CSR array, in which a missing affinity is no edge."""
    x = sparse.csr_array(np.nan_to_num(block.x) if block.has_missing else block.x, dtype=np.float64)
    if (bad := np.flatnonzero(x.data < 0)).size:
        place = f" in {block.locate(int(np.searchsorted(x.indptr, bad[0], 'right')) - 1)}" if block.runs else ""
        raise InputError(
            f"An affinity cannot be negative, but column {x.indices[bad[0]]} has {x.data[bad[0]]:g}{place}."
        )
    return x


def links(block: Block) -> Matrix:
    """Return the `affinities` of a block of the matrix itself, without self-loops or stored zeros."""
    rows, columns, values = entries_of(x := affinities(block), block.start)
    if (is_link := (rows != columns) & (values > 0)).all():
        return x
    starts = np.append(0, is_link.cumsum())[x.indptr].astype(x.indptr.dtype)
    return sparse.csr_array((values[is_link], columns[is_link], starts), x.shape)


def _survey(_: None, block: Block) -> _Survey:
    rows, columns, values = entries_of(links(block), block.start)
    asymmetry = _asymmetry(rows, np.array(columns), np.array(values).view(np.int64))
    return _Survey(len(values), values.max(initial=0), asymmetry % 2**64)


def _halves(block: Block) -> Entries:
    rows, columns, values = entries_of(links(block), block.start)
    return Entries(rows, columns, values / 2).both_ways()


@kernel
def _asymmetry(rows: Array, columns: Array, words: Array) -> int:
    """Sum a hash of each entry and its pair of nodes, negated below the diagonal."""
    total = np.int64(0)
    for entry in range(len(rows)):
        row, column, digest = np.int64(rows[entry]), np.int64(columns[entry]), np.int64(0)
        for word in min(row, column) << 32 | max(row, column), words[entry], np.int64(0):
            digest = (digest ^ word ^ (digest >> 29 & 0x7FFFFFFFF)) * 0x2545F4914F6CDD1D
        total += digest if row < column else -digest
    return int(total)
