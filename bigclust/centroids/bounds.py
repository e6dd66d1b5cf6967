"""Hamerly bounds: what a block remembers between Lloyd steps, so that a step skips rows that cannot change cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.points import Points
from bigclust.core.sums import RunningSums, SparseSums
from bigclust.simd import lloyd
from bigclust.simd.jit import frozen
from bigclust.simd.nearest import search
from bigclust.simd.screen import make_panel

# A separate search of the fastest centres pays only above these sizes, which were tuned on the benchmarks.
_MIN_CENTRES = 32
_MIN_WORK_PER_ROW = 2**13
_MIN_WORK = 2**22
_MOST_ROWS = 0.75
# A block keeps running sums only if they are small, or if it has this many rows for each cluster. Otherwise they would
# outweigh its rows, and summing afresh costs little beside the search.
_MIN_ROWS_PER_SUM, _FEW_SUMS = 32, 2**16


class LloydState(NamedTuple):
    """The centres of one run of Lloyd's algorithm."""

    centres: Points
    slot: int = 0
    """The key of this run's bounds in each block's memo. Runs that share passes have different slots."""
    shifts: tuple[float, ...] = ()
    """The sum of the centres' squared moves in each step so far."""
    extra: Any = None
    """Anything else that a variant of the algorithm carries from step to step."""
    guesses: Array | None = None
    """A centre near each row of the input, if one is known. It makes the first search of a block faster."""

    def squared_moves(self, centres: Array) -> Array:
        return self.centres.squares_to(centres, np.arange(len(centres), dtype=np.int32))

    def moved_to(self, centres: Array, extra: Any = None) -> "LloydState":
        shift = float(self.squared_moves(centres).sum())
        return LloydState(Points(centres), self.slot, (*self.shifts, shift), extra)


class HamerlyBounds:
    """A block's exact labels and cluster sums, with the two distance bounds of Hamerly (2010) for each row.

    It records the centres that it last saw, so it can be advanced to any others. A stale copy gives the same result
    as a fresh one, and a task that is retried cannot count a row twice.
    """

    def __init__(self, block: Block, centres: Array) -> None:
        self.labels = np.full(block.n_rows, -1, np.int32)
        keeps_sums = centres.size <= _FEW_SUMS or len(centres) * _MIN_ROWS_PER_SUM <= block.n_rows
        self._tally = RunningSums(block, len(centres)) if keeps_sums and not is_sparse(block.x) else None
        self._upper = np.zeros(block.n_rows, np.float32)
        self._lower = np.full(block.n_rows, np.inf, np.float32)  # A row with no values keeps this, and is skipped.
        self._centres: Array | None = None
        self.shape = centres.shape

    @property
    def nbytes(self) -> int:
        return 3 * self.labels.nbytes + (self._tally.nbytes if self._tally else 0)

    def sums(self, block: Block) -> SparseSums:
        """Return the weighted sum of the rows in each cluster."""
        if self._tally:
            return SparseSums.from_dense(self._tally.sums())
        return SparseSums.of(block, self.labels, self.shape[0])

    def weights(self, block: Block) -> Array:
        """Return the total weight of each cluster."""
        if self._tally:
            return self._tally.weights()
        return np.bincount(self.labels + 1, block.mass(), self.shape[0] + 1)[1:]

    def advance(self, block: Block, centres: Points, guesses: Array | None = None) -> None:
        """Update the labels, bounds and sums for new centres. `guesses` is as in `LloydState`."""
        if self._centres is centres.values:
            return
        if self._centres is None:
            rows = block.valued()
            guesses = None if guesses is None else guesses[block.start : block.start + block.n_rows]
        else:
            rows = self._rows_to_search(block, self._centres, centres.values)
            # A search from guesses leaves weaker lower bounds, so it is kept for when the bounds spare few rows anyway.
            guesses = self.labels if len(rows) > _MOST_ROWS * block.n_rows else None
        self._centres = centres.values
        if len(rows):
            found = centres.search(block.x, rows) if guesses is None else centres.search_from(block, rows, guesses)
            n_changed = lloyd.record_search(rows, found, self.labels, self._upper, self._lower)
            if n_changed and self._tally:
                self._tally.transfer(block, rows[:n_changed], found.labels, self.labels)

    def _rows_to_search(self, block: Block, old: Array, new: Array) -> Array:
        """Loosen the bounds by the centres' moves, and return the rows whose nearest centre may have changed."""
        drift, rows = np.zeros(len(new) + 1, np.float32), np.empty(block.n_rows, np.int32)
        max_drift = np.float32(lloyd.measure_drift(frozen(old), frozen(new), drift))
        if max_drift == 0:
            return rows[:0]
        count = lloyd.loosen_bounds(self.labels, self._upper, self._lower, drift, max_drift, rows)
        k, width = new.shape
        is_large = k >= _MIN_CENTRES and k * (width + 32) >= _MIN_WORK_PER_ROW and count * k * width >= _MIN_WORK
        if is_large and isinstance(block.x, np.ndarray):
            count = self._search_fastest_centres(block, new, drift[1:], rows, count)
        return rows[:count]

    def _search_fastest_centres(self, block: Block, centres: Array, drift: Array, rows: Array, count: int) -> int:
        """If only a few centres moved far, tighten the bounds by measuring the rows against just those centres.

        Returns how many of `rows` still need a full search, and puts them first.
        """
        order = np.argsort(-drift).astype(np.int32)
        size = min(int(np.count_nonzero(drift)), len(drift) // 6)
        fast_drift, slow_drift = drift[order[0]], drift[order[size]]
        if not 4 * slow_drift < fast_drift < 1e37:
            return count
        fastest, near = order[:size], np.empty(count, np.int32)
        n_near = lloyd.separate_rows(rows[:count], self._upper, self._lower, fast_drift - slow_drift, near)
        found = search(block.x, near[:n_near], make_panel(centres[fastest]), settle=False)
        bounds = self.labels, self._upper, self._lower
        return lloyd.tighten_bounds(near[:n_near], found, fastest, *bounds, rows, count - n_near)


@contextmanager
def bounds_for(state: LloydState, block: Block) -> Iterator[HamerlyBounds]:
    """Lend the block's bounds, advanced to the centres of `state`. They return to the memo unless the task fails."""
    bounds = block.memo.take(("lloyd", state.slot))
    if bounds is None or bounds.shape != state.centres.values.shape:
        bounds = HamerlyBounds(block, state.centres.values)
    bounds.advance(block, state.centres, state.guesses)
    yield bounds
    block.memo.put(("lloyd", state.slot), bounds, bounds.nbytes)


def has_bounds(block: Block) -> bool:
    """Return whether the first run of Lloyd's algorithm has left its bounds on this block."""
    return ("lloyd", 0) in block.memo


def assign_rows(state: LloydState, block: Block) -> tuple[Array, Array]:
    """Return each row's nearest centre and its squared distance, as `Points.nearest` does, using the bounds."""
    with bounds_for(state, block) as bounds:
        return bounds.labels.copy(), state.centres.squares_to(block.x, bounds.labels)


def cluster_sums(state: LloydState, block: Block) -> SparseSums:
    """Return the weighted sum of the rows that are nearest to each centre."""
    with bounds_for(state, block) as bounds:
        return bounds.sums(block)
