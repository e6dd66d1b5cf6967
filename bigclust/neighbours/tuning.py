"""Finds how far the probes must reach for a recall, from the exact neighbours of a sample of the rows."""

import math
import operator
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.random import Seed
from bigclust.core.rows import rows_among
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import pairs_within
from bigclust.neighbours.cells import Cells
from bigclust.neighbours.copies import spare_copies
from bigclust.neighbours.scanning import TiledCells, scan
from bigclust.simd import heap
from bigclust.simd.jit import frozen

# Tuning then takes a fixed share of the search's time. With 1,000 queries, the recall's standard error is about 0.004.
_QUERIES_PER_ROOT, _FEWEST_QUERIES, _MOST_QUERIES = 2, 500, 2000
_MARGIN = 2  # The sample's recall must pass the aim by so many standard errors.
_REACHES = np.r_[0, np.geomspace(0.05, 1000, 200), np.inf]
_FEWEST_PAIRS = 100  # Fewer say too little about the recall.
_ROWS_PER_SCAN = 2048  # Their tiles stay in the cache while all the queries meet them.
_MAX_SHARE = 0.25  # If a row must meet more of the rows than this, the exact search is about as fast.


class Tuning(NamedTuple):
    reach: float
    """The greatest `remoteness` of a cell that is probed."""
    n_probes: float
    """The mean number of probes."""
    recall: float
    """The share of the sample's true neighbours that they find."""


class _Queries(NamedTuple):
    rows: Block
    positions: Array
    """Where each is among the targets, or -1 if the targets are other rows."""
    levels: Array
    """For each query and cell, the first of `_REACHES` at which the cell is probed."""


class Tuner:
    """Counts, for each query of a sample, the true neighbours that each further reach adds."""

    def __init__(self, engine: Engine, left: Blocks, right: Blocks, metric: Metric, cells: Cells, seed: Seed) -> None:
        self._engine, self._right, self._metric, self._cells = engine, right, metric, cells
        n_rows = left.starts[-1]
        count = min(max(_QUERIES_PER_ROOT * math.isqrt(n_rows), _FEWEST_QUERIES), _MOST_QUERIES, n_rows)
        positions = np.sort(seed.generator().choice(n_rows, count, replace=False))
        sampled = collect(engine, left, _sampled, (cells, positions), "Sampling")
        x, levels = map(np.concatenate, zip(*sampled, strict=True))
        self._queries = _Queries(Block(x), positions if left is right else np.full(len(x), -1), levels)

    def for_nearest(self, k: int, radius: float, recall: float) -> Tuning | None:
        """Tune for `k` neighbours within `radius`, or return None for an exact search.

        `k` includes the row itself if it is a target. If the sample has few pairs within the radius, its closest others
        count too, and those are harder to find.
        """
        queries, stage = self._queries, "Measuring the recall"
        squares, nearest = self._engine.fold(self._right, _search, _merged, (self._cells, queries.rows.x, k), stage)
        distances = self._metric.from_squares(squares)
        is_pair = (nearest >= 0) & (nearest != queries.positions[:, None])
        if np.isfinite(radius):
            is_pair &= distances > 0  # A row's copies are always found, and so would flatter the recall.
            radius = max(radius, np.sort(distances[is_pair])[: 3 * _FEWEST_PAIRS].max(initial=0))
        own, places = np.nonzero(is_pair & (distances <= radius))
        targets, which = np.unique(nearest[own, places], return_inverse=True)
        homes = np.concatenate(collect(self._engine, self._right, _homes_at, (self._cells, targets), stage))
        return self._tuned(_counts(queries, own, homes[which]), recall)

    def for_radius(self, radius: float, recall: float) -> Tuning | None:
        """Tune for the pairs within `radius`. None means an exact search."""
        state = self._metric, self._cells, self._queries, radius
        counts = self._engine.fold(self._right, _counts_within, operator.add, state, "Measuring the recall")
        return self._tuned(counts, recall) if counts.sum() >= _FEWEST_PAIRS else None

    def _tuned(self, counts: Array, aim: float) -> Tuning | None:
        found = counts.cumsum(axis=1, dtype=np.float64)
        if not (totals := found[:, -1:]).any():
            return Tuning(0, 1, 1)
        recalls = found.sum(axis=0) / totals.sum()
        errors = np.linalg.norm(found - recalls * totals, axis=0) / totals.sum()
        last = int(np.argmax(recalls - _MARGIN * errors >= aim))
        is_probed = self._queries.levels <= last
        # A matrix product would wake BLAS's threads, which then spin beside the search.
        if (is_probed.mean(axis=0) * self._cells.costs).sum() > _MAX_SHARE:
            return None
        return Tuning(float(_REACHES[last]), float(is_probed.sum(axis=1).mean()), float(recalls[last]))


def _sampled(state: tuple[Cells, Array], block: Block) -> tuple[Array, Array]:
    x = rows_among(state[1], block)
    return x, np.searchsorted(_REACHES, state[0].remoteness(x)).astype(np.uint8)


def _homes_at(state: tuple[Cells, Array], block: Block) -> Array:
    return state[0].homes(rows_among(state[1], block))


def _search(state: tuple[Cells, Array, int], block: Block) -> tuple[Array, Array]:
    """Return heaps of the queries' nearest rows in the block."""
    cells, x, k = state
    # Only rows with equal sums can be copies.
    _, groups, sizes = np.unique(np.einsum("ij->i", block.x), return_inverse=True, return_counts=True)
    spare = spare_copies(block.x, np.flatnonzero(sizes[groups] > k), k)
    kept = np.delete(np.arange(block.n_rows), spare)
    tiled = TiledCells.evenly(block.x[kept] if len(spare) else block.x, _ROWS_PER_SCAN, cells.centres.panel)
    heaps = np.full((len(x), k), np.inf), np.full((len(x), k), -1, np.int64)
    spans, names = np.tile([0, len(x)], (len(tiled.origins), 1)), block.start + kept
    scan(frozen(x), np.arange(len(x), dtype=np.int32), spans, tiled, names, *heaps)
    return heaps


def _merged(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    squares, indices = left[0].copy(), left[1].copy()
    heap.merge(squares, indices, np.arange(len(squares)), *right)
    return squares, indices


def _counts(queries: _Queries, own: Array, homes: Array) -> Array:
    """Count the pairs by their query, and by the level of their target's cell."""
    counts = np.zeros((len(queries.levels), len(_REACHES)), np.int32)
    np.add.at(counts, (own, queries.levels[own, homes]), 1)
    return counts


def _counts_within(state: tuple[Metric, Cells, _Queries, float], block: Block) -> Array:
    metric, cells, queries, radius = state
    counts, homes = np.zeros((len(queries.levels), len(_REACHES)), np.int64), np.full(block.n_rows, -1)
    for own, targets, _ in pairs_within(metric, queries.rows, block, radius):
        new = np.unique(targets[homes[targets] < 0])
        homes[new] = cells.homes(block.x[new])
        is_other = queries.positions[own] != block.start + targets
        np.add.at(counts, (own[is_other], queries.levels[own, homes[targets]][is_other]), 1)
    return counts
