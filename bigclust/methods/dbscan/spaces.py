"""Three ways of finding which rows of two pages are within `eps`: KD-trees, pairwise tiles, or a given graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, FileRows, Matrix, is_sparse
from bigclust.core.errors import InputError
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.core.summary import as_block, take
from bigclust.distances.metrics import SQUARES, Metric
from bigclust.methods.dbscan import tile_kernels as within
from bigclust.methods.dbscan import tree_kernels as reach
from bigclust.simd import disjoint_sets as sets
from bigclust.simd import kdtree

Index = Any
"""A page's rows, in whatever form a space searches."""
Queries = Any
"""Rows, in whatever form a space searches for."""
Pairs = Iterator[tuple[Array, Array, Array]]
"""Positions in one page, positions in another and their scores, a bounded number at a time."""

_NORMS: dict[Any, int] = {"manhattan": 1, "chebyshev": 0}


def suits_tree(metric: Metric) -> bool:
    return metric.euclidean or metric.name in _NORMS


@dataclass(frozen=True)
class Space(ABC):
    eps: float

    @property
    def limit(self) -> float:
        """`eps` as a score, which is what `nearest` compares."""
        return self.eps

    def distances(self, scores: Array) -> Array:
        return scores

    def complete(self, block: Block) -> Array:
        """A mask of the rows that are fitted."""
        return np.ones(block.n_rows, bool)

    def placeable(self, block: Block) -> Array:
        """The rows that can be labelled."""
        return np.arange(block.n_rows)

    @abstractmethod
    def queries(self, block: Block) -> Queries: ...

    def queries_among(self, index: Index, kept: Array) -> Queries:
        return self.subset(index, kept)

    @property
    def metric_name(self) -> Any:
        return "precomputed"

    def pack(self, block: Block) -> Matrix:
        """What a page keeps of the rows."""
        return block.x

    @abstractmethod
    def index(self, x: Matrix, rows: Array) -> tuple[Index, Array]:
        """Of packed rows and their places in the input. Also gives the order in which the index holds them."""

    @abstractmethod
    def subset(self, index: Index, kept: Array) -> Index:
        """Of the rows that a mask marks."""

    def box(self, index: Index) -> Array:
        """Low and high corners, outside which no embedded row is in reach. Without columns, it rules out nothing."""
        return np.empty((2, 0))

    def enter(self, queries: Queries, box: Array) -> bool:
        """Whether any may lie in a box."""
        return True

    def ranks(self, x: Matrix, rows: Array) -> Array:
        """Of equally near rows, the one of lowest rank is the nearest."""
        return rows.astype(np.float64)

    @abstractmethod
    def add_weights(self, index: Index, totals: Array, other: Index, weights: Array, enough: float) -> None:
        """Add to each total the `weights` of the other's rows in reach. Totals of `enough` may stop growing."""

    @abstractmethod
    def link(self, index: Index, members: Array, other: Index, others: Array, parents: Array) -> None:
        """Unite, in `parents`, the sets of all rows that are in reach of each other."""

    @abstractmethod
    def nearest(self, index: Index, ranks: Array, queries: Queries, scores: Array) -> Array:
        """The nearest row to each query, whose score is lowered; -1 where none is within that score."""


@dataclass(frozen=True)
class _Measured(Space):
    metric: Metric

    @property
    def metric_name(self) -> Any:
        return self.metric.name

    def complete(self, block: Block) -> Array:
        return ~block.is_blank() if self.metric.definition.takes_missing else block.is_complete()

    def placeable(self, block: Block) -> Array:
        return self.metric.embed(block).valued() if block.has_missing else super().placeable(block)

    def ranks(self, x: Matrix, rows: Array) -> Array:
        """By where the rows lie, so that their order has no say."""
        direction = np.random.default_rng(0).uniform(1, 2, x.shape[1])
        return (np.nan_to_num(x) if self.metric.definition.takes_missing else x) @ direction

    @property
    def limit(self) -> float:
        """A metric that grows with the squared distance between embedded rows is scored by that."""
        if not self.metric.euclidean:
            return self.eps
        with np.errstate(over="ignore"):
            return float(min(self.metric.to_squares(self.eps), np.finfo(np.float64).max))

    def distances(self, scores: Array) -> Array:
        return self.metric.from_squares(scores).clip(max=self.eps) if self.metric.euclidean else scores

    def _embedded(self, x: Matrix, rows: Array) -> Block:
        return self.metric.embed(as_block(x)._replace(runs=(FileRows("", rows),)))


@stored("dbscan-trees")
@dataclass(frozen=True)
class Trees(_Measured):
    @property
    def norm(self) -> int:
        return 2 if self.metric.euclidean else _NORMS[self.metric.name]

    def queries(self, block: Block) -> Array:
        return np.array(self.metric.embed(block).x.T, np.float64, order="C")

    def queries_among(self, index: kdtree.KDTree, kept: Array) -> Array:
        return index.columns.compress(kept, axis=1)

    def index(self, x: Matrix, rows: Array) -> tuple[kdtree.KDTree, Array]:
        return kdtree.build(self._embedded(x, rows).x)

    def subset(self, index: kdtree.KDTree, kept: Array) -> kdtree.KDTree:
        return kdtree.prune(index, kept)

    def box(self, index: kdtree.KDTree) -> Array:
        margin = self.limit ** (1 / max(self.norm, 1)) * (1 + 1e-9)
        return np.nextafter(index.boxes[0] + [[-margin], [margin]], [[-np.inf], [np.inf]])

    def enter(self, queries: Array, box: Array) -> bool:
        return not ((queries < box[0, :, None]) | (queries > box[1, :, None])).any(axis=0).all()

    def add_weights(self, index: Index, totals: Array, other: Index, weights: Array, enough: float) -> None:
        reach.add_weights(index, totals, other, weights, self.norm, self.limit, enough)

    def link(self, index: Index, members: Array, other: Index, others: Array, parents: Array) -> None:
        reach.link(index, members, other, others, index is other, parents, self.norm, self.limit)

    def nearest(self, index: Index, ranks: Array, queries: Array, scores: Array) -> Array:
        found = np.empty(len(scores), np.int64)
        reach.nearest(index, ranks, queries, self.norm, scores, found)
        return found


class _Paired(Space):
    """Works from the pairs in reach, which it drops as soon as it has used them."""

    @abstractmethod
    def pairs(self, index: Index, other: Index) -> Pairs: ...

    def add_weights(self, index: Index, totals: Array, other: Index, weights: Array, enough: float) -> None:
        wanting = totals < enough
        places = np.flatnonzero(wanting)
        for mine, theirs, _ in self.pairs(self.subset(index, wanting), other):
            np.add.at(totals, places[mine], weights[theirs])

    def link(self, index: Index, members: Array, other: Index, others: Array, parents: Array) -> None:
        for mine, theirs, _ in self.pairs(index, other):
            sets.unite_pairs(parents, members[mine], others[theirs])

    def nearest(self, index: Index, ranks: Array, queries: Queries, scores: Array) -> Array:
        found = np.full(len(scores), -1)
        for asking, rows, distances in self.pairs(queries, index):
            reach.keep_nearest(asking, rows, distances.astype(np.float64), ranks, scores, found)
        return found


@stored("dbscan-tiles")
@dataclass(frozen=True)
class Tiles(_Paired, _Measured):
    def queries(self, block: Block) -> Block:
        return self.metric.embed(block)

    def index(self, x: Matrix, rows: Array) -> tuple[Block, Array]:
        return self._embedded(x, rows), np.arange(len(rows))

    def subset(self, index: Block, kept: Array) -> Block:
        return take(index, np.flatnonzero(kept), None)

    def add_weights(self, index: Block, totals: Array, other: Block, weights: Array, enough: float) -> None:
        if sides := self._screenable(index, other):
            within.add_weights(sides[0], totals, sides[1], weights, self.limit, enough)
        else:
            super().add_weights(index, totals, other, weights, enough)

    def link(self, index: Block, members: Array, other: Block, others: Array, parents: Array) -> None:
        if sides := self._screenable(index, other):
            within.link(sides[0], members, sides[1], others, parents, self.limit, index is other)
        else:
            super().link(index, members, other, others, parents)

    def nearest(self, index: Block, ranks: Array, queries: Block, scores: Array) -> Array:
        if not ((sides := self._screenable(queries, index)) and index.n_rows):
            return super().nearest(index, ranks, queries, scores)
        order = np.argsort(ranks, kind="stable")
        found, squares = Points(sides[1][order]).nearest(queries.with_x(sides[0]))
        is_nearer = squares <= scores
        scores[is_nearer] = squares[is_nearer]
        return np.where(is_nearer, order[found], -1)

    def _screenable(self, *sides: Block) -> list[Array]:
        """Their rows in one type, if the screens can take them."""
        if not self.metric.euclidean or any(is_sparse(side.x) for side in sides):
            return []
        return [side.x.astype(np.result_type(*(side.x for side in sides)), copy=False) for side in sides]

    def pairs(self, index: Block, other: Block) -> Pairs:
        for rows, columns, values in (SQUARES if self.metric.euclidean else self.metric).pieces(index, other):
            mine, theirs = np.divmod(np.flatnonzero(values <= self.limit), values.shape[1])
            yield mine + rows.start, theirs + columns.start, values[mine, theirs]


class _Nodes(NamedTuple):
    rows: Array
    edges: Matrix
    """CSR, with a column for each row of the input."""


@stored("dbscan-graph")
@dataclass(frozen=True)
class Graph(_Paired):
    """The input is a square matrix of distances. If sparse, a pair that is given neither way is out of reach."""

    def queries(self, block: Block) -> _Nodes:
        return _Nodes(np.arange(-block.n_rows, 0), self.pack(block))  # No edge leads to these numbers.

    def pack(self, block: Block) -> Matrix:
        from scipy import sparse

        x = block.x
        if (least := np.nanmin(x.data if is_sparse(x) else x, initial=0)) < 0:
            row = int((x < 0).nonzero()[0][0])
            raise InputError(f"Distances cannot be negative, but {block.locate(row)} has {least:g}.")
        if is_sparse(x):
            entries = x.tocoo()
            kept = entries.data <= self.eps
            return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), x.shape)
        places = np.nonzero(x <= self.eps)
        return sparse.csr_array((x[places], places), x.shape)

    def index(self, x: Matrix, rows: Array) -> tuple[_Nodes, Array]:
        return _Nodes(rows, x), np.arange(len(rows))

    def subset(self, index: _Nodes, kept: Array) -> _Nodes:
        return _Nodes(index.rows[kept], index.edges[kept])

    def pairs(self, index: _Nodes, other: _Nodes) -> Pairs:
        outward, inward = _edges(index.edges, other.rows), _edges(other.edges, index.rows)
        _, *selves = np.intersect1d(index.rows, other.rows, assume_unique=True, return_indices=True)
        mine = np.concatenate([outward[0], inward[1], selves[0]])
        theirs = np.concatenate([outward[1], inward[0], selves[1]])
        _, distinct = np.unique(mine * len(other.rows) + theirs, return_index=True)
        distances = np.concatenate([outward[2], inward[2], np.zeros(len(selves[0]))])
        yield mine[distinct], theirs[distinct], distances[distinct]


def _edges(edges: Matrix, targets: Array) -> tuple[Array, Array, Array]:
    """Those that end at one of the ascending `targets`. Unlike indexing, this takes no array as long as a row."""
    entries = edges.tocoo()
    kept = np.flatnonzero(np.isin(entries.col, targets))
    return entries.row[kept].astype(np.int64), np.searchsorted(targets, entries.col[kept]), entries.data[kept]
