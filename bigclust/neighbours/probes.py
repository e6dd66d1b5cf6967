"""The lists of the cells that each row probes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.simd.jit import frozen, kernel


class Probes(NamedTuple):
    """Lists of unequal lengths, one after another. The first cell of each list is the one that its row lies in."""

    cells: Array
    starts: Array
    """Where each list starts, followed by the length of `cells`."""

    @staticmethod
    def joined(pieces: Sequence["Probes"]) -> "Probes":
        lengths = np.concatenate([np.diff(piece.starts) for piece in pieces])
        return Probes(np.concatenate([piece.cells for piece in pieces]), np.append(0, lengths.cumsum()))

    @property
    def homes(self) -> Array:
        return self.cells[self.starts[:-1]]

    def at(self, rows: Array | slice) -> "Probes":
        firsts, stops = self.starts[:-1][rows], self.starts[1:][rows]
        starts = np.append(0, (stops - firsts).cumsum())
        return Probes(self.cells[(firsts - starts[:-1]).repeat(stops - firsts) + np.arange(starts[-1])], starts)

    def by_group(self, groups: Array, count: int, first: int = 0, stop: int = 2**31) -> tuple[Array, Array]:
        """List, once each and in order, the rows that probe each group of cells, and give each list's start and stop.

        `groups` has each cell's group, or -1. Only each row's probes from the `first` up to `stop` count.
        """
        return _by_group(frozen(self.cells), frozen(self.starts), frozen(groups), count, first, stop)


@kernel
def _by_group(cells: Array, starts: Array, groups: Array, count: int, first: int, stop: int) -> tuple[Array, Array]:
    spans, rows = np.zeros((count, 2), np.int64), np.empty(0, np.int32)
    for is_counted in False, True:
        if is_counted:
            rows = np.empty(spans[:, 1].sum(), np.int32)
            spans[:, 0] = np.cumsum(spans[:, 1]) - spans[:, 1]
            spans[:, 1] = spans[:, 0]
        latest = np.full(count, -1)
        for row in range(len(starts) - 1):
            for place in range(starts[row] + first, min(starts[row] + stop, starts[row + 1])):
                group = groups[cells[place]]
                if group >= 0 and latest[group] != row:
                    if is_counted:
                        rows[spans[group, 1]] = row
                    latest[group] = row
                    spans[group, 1] += 1
    return rows, spans
