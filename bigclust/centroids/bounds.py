"""What one block remembers between Lloyd steps, so that a step touches only rows that might change."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.points import Points
from bigclust.core.profile import kernel_weights
from bigclust.core.sums import Tally
from bigclust.simd import lloyd
from bigclust.simd.jit import frozen
from bigclust.simd.nearest import search
from bigclust.simd.screen import make_panel, rechecks_allowed

_FEWEST_CENTRES_FOR_MOVERS = 32
_FEWEST_CELLS_PER_ROW = 2**13  # With less to multiply, fetching a row is most of its cost, and twice is too dear.
_FEWEST_CELLS_FOR_MOVERS = 2**22  # Below this many multiplications, choosing the movers costs more than it saves.
_MOST_STEPS_AT_ONCE = 1024


class HamerlyBounds:
    """Exact labels, bounds and sums for the centres that it last saw, whichever those were."""

    def __init__(self, block: Block, centres: Array) -> None:
        self.labels = np.full(block.n_rows, -1, np.int32)
        self.tally = Tally(block, len(centres))
        self._upper = np.zeros(block.n_rows, np.float32)
        self._lower = np.full(block.n_rows, np.inf, np.float32)  # Rows with no values stay so, and are never due.
        self._centres: Array | None = None
        self.shape = centres.shape

    @property
    def nbytes(self) -> int:
        return 3 * self.labels.nbytes + self.tally.nbytes

    def advance(self, block: Block, centres: Points) -> None:
        due = block.valued() if self._centres is None else self._due(block, self._centres, centres.values)
        self._centres = centres.values
        if len(due):
            found = centres.search(block.x, due)
            if moved := lloyd.record(due, found, self.labels, self._upper, self._lower):
                self.tally.transfer(block, due[:moved], found.labels, self.labels)

    def take_steps(self, block: Block, most: int, min_shift: float, min_gain: float) -> tuple[Array, Array, bool]:
        """Whole Lloyd steps, where this dense and complete block is all the rows. An empty cluster ends them early.

        Returns the centres, each step's squared moves, and whether the last was within the limits.
        """
        assert self._centres is not None
        self._centres, shifts = self._centres.copy(), np.empty(min(most, _MOST_STEPS_AT_ONCE))
        rows = frozen(block.x), kernel_weights(block), (self.labels, self._upper, self._lower), self.tally.arrays
        centres = self._centres, make_panel(self._centres), rechecks_allowed(*self.shape)
        count, settled = lloyd.take_steps(*rows, *centres, (float(min_shift), float(min_gain)), shifts)
        return self._centres, shifts[:count], settled

    def _due(self, block: Block, old: Array, new: Array) -> Array:
        """The rows whose nearest centre may have changed."""
        drift, due = np.zeros(len(new) + 1, np.float32), np.empty(block.n_rows, np.int32)
        most = np.float32(0 if old is new else lloyd.measure_drift(frozen(old), frozen(new), drift))
        if most == 0:
            return due[:0]
        count = lloyd.age_bounds(self.labels, self._upper, self._lower, drift, most, due)
        if movers_pay(count, *new.shape) and not is_sparse(block.x):
            count = self._meet_movers(block, new, drift[1:], due, count)
        return due[:count]

    def _meet_movers(self, block: Block, centres: Array, drift: Array, due: Array, count: int) -> int:
        """Where a few centres moved far and the rest hardly, measure due rows against just those few."""
        order = np.argsort(-drift).astype(np.int32)
        size = min(int(np.count_nonzero(drift)), len(drift) // 6)
        most, rest = drift[order[0]], drift[order[size]]
        if not 4 * rest < most < 1e37:
            return count
        movers, hopeful = order[:size], np.empty(count, np.int32)
        n_hopeful = lloyd.split_due(due[:count], self._upper, self._lower, most - rest, hopeful)
        rows = hopeful[:n_hopeful]
        found = search(block.x, rows, make_panel(centres[movers]), settle=False)
        return lloyd.meet_movers(rows, found, movers, self.labels, self._upper, self._lower, due, count - n_hopeful)


def movers_pay(n_rows: int, n_centres: int, width: int) -> bool:
    is_dear = n_centres >= _FEWEST_CENTRES_FOR_MOVERS and n_centres * (width + 32) >= _FEWEST_CELLS_PER_ROW
    return is_dear and n_rows * n_centres * width >= _FEWEST_CELLS_FOR_MOVERS


@contextmanager
def bounds_for(block: Block, centres: Points, slot: Hashable) -> Iterator[HamerlyBounds]:
    """The block's ledger in `slot`, brought up to `centres`. It goes back to the memo unless the task fails."""
    ledger = block.memo.take(("lloyd", slot))
    if ledger is None or ledger.shape != centres.values.shape:
        ledger = HamerlyBounds(block, centres.values)
    ledger.advance(block, centres)
    yield ledger
    block.memo.put(("lloyd", slot), ledger, ledger.nbytes)


def nearest(centres: Points, block: Block, slot: Hashable = 0) -> tuple[Array, Array]:
    """As `Points.nearest`, through a ledger."""
    with bounds_for(block, centres, slot) as ledger:
        return ledger.labels.copy(), centres.squares_to(block.x, ledger.labels)
