"""The router, which sends a row to its leaf in far fewer steps than there are leaves, and how one is grown."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, grouped
from bigclust.core.points import Points
from bigclust.core.stored import stored

WIDEST_LAST_FORK = 128
_FEWEST_LEAVES_UNDER_A_CENTRE = 32


@stored("router")
@dataclass(frozen=True)
class KMeansTree:
    """A tree of forks. From fork 0, a row follows the nearest centre of each fork until it reaches a leaf."""

    centres: Array
    starts: Array
    """Fork i holds `centres[starts[i] : starts[i + 1]]`."""
    targets: Array
    """Where each centre leads: to that leaf or, if negative, to fork `-target`. Leaves count up in this array."""

    @staticmethod
    def flat(centres: Array) -> "KMeansTree":
        """Sends each row to the nearest of `centres`."""
        return KMeansTree(centres, np.array([0, len(centres)]), np.arange(len(centres), dtype=np.int32))

    @cached_property
    def leaves(self) -> Array:
        """The centre that leads to each leaf."""
        return self.centres[self.targets >= 0]

    def leaf_rows(self) -> Block:
        return Block(self.leaves)

    def route(self, block: Block) -> Array:
        """Each row's leaf, as int32, by its observed columns; -1 if it has none. Cached blocks remember it."""
        identity, leaves = block.memo.take("leaves") or (None, None)
        if leaves is None or identity != self._identity:
            leaves = self._descend(block)
        block.memo.put("leaves", (self._identity, leaves), leaves.nbytes)
        return leaves.copy()

    def _descend(self, block: Block) -> Array:
        leaves = np.full(block.n_rows, -1, np.int32)
        pending = [(0, block.valued())]
        while pending:
            fork, rows = pending.pop()
            targets = self.targets[self.starts[fork] : self.starts[fork + 1]]
            nearest = self._nearest(fork, block, rows)
            if targets.min() >= 0:
                leaves[rows] = targets[nearest]
                continue
            for target, members in zip(targets, grouped(rows, nearest, len(targets)), strict=True):
                if target >= 0:
                    leaves[members] = target
                elif len(members):
                    pending.append((-target, members))
        return leaves

    def _nearest(self, fork: int, block: Block, rows: Array) -> Array:
        return self._forks[fork].search(block.x, rows).labels

    @cached_property
    def _forks(self) -> list[Points]:
        return [Points(self.centres[start:stop]) for start, stop in pairwise(self.starts)]

    @cached_property
    def _identity(self) -> Hashable:
        return hashlib.sha256(self.centres.tobytes() + self.targets.tobytes()).digest()


class Fork(NamedTuple):
    """The division of some rows. Every centre is the nearest of at least one."""

    centres: Array
    labels: Array
    costs: Array
    """Each row's squared distance to its centre."""

    def pruned(self) -> "Fork":
        """Without the centres that no row chose."""
        used = np.bincount(self.labels, minlength=len(self.centres)) > 0
        return self if used.all() else Fork(self.centres[used], (np.cumsum(used) - 1)[self.labels], self.costs)


def grow(
    drawn: Block, size: int, divide: Callable[[Array, int], Fork], generator: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The fields of a router with at most `size` leaves, each of which some row of `drawn` reaches.

    `divide(rows, quota)` makes the fork for those rows, under which there are to be `quota` leaves.
    """
    mass, distinct = drawn.mass(), _distinct(drawn, generator)
    forks, targets, cells = [], [], [(np.arange(drawn.n_rows), size)]
    for rows, quota in cells:
        fork = divide(rows, quota)
        count = len(fork.centres)
        forks.append(fork.centres)
        if quota <= WIDEST_LAST_FORK or count == 1:
            targets += [0] * count
            continue
        room = np.maximum(np.bincount(fork.labels, distinct[rows]) - 1, 0)
        shares = 1 + _allot(quota - count, _claims(fork, mass[rows], max(drawn.x.shape[1], 1)), room)
        for members, share in zip(grouped(rows, fork.labels, count), shares, strict=True):
            targets.append(-len(cells) if share > 1 else 0)
            if share > 1:
                cells.append((members, share))
    return np.concatenate(forks), np.cumsum([0, *map(len, forks)]), number_leaves(targets)


def fan_out(quota: int) -> int:
    """How many centres a fork has. A wrong turn at an upper fork cannot be undone, so those are the wider."""
    return quota if quota <= WIDEST_LAST_FORK else round(min(4 * quota**0.5, quota / _FEWEST_LEAVES_UNDER_A_CENTRE))


def number_leaves(targets: list[int]) -> Array:
    """`Router.targets`, from a list in which 0 stands for any leaf."""
    numbered = np.array(targets, np.int32)
    numbered[numbered == 0] = np.arange(targets.count(0))
    return numbered


def _distinct(block: Block, generator: np.random.Generator) -> Array:
    """Marks one of each set of equal rows, told apart by their distances to an arbitrary point among them."""
    odds = generator.random(block.n_rows, block.x.dtype)
    prints = Points((odds / odds.sum() @ block.x)[None]).squares(block.x)[0]
    for column in block.text:
        prints += generator.random() * column.codes
    marks, order = np.empty(block.n_rows, bool), np.argsort(prints)
    marks[order] = np.diff(prints[order], prepend=-np.inf) > 0
    return marks


def _claims(fork: Fork, mass: Array, width: int) -> Array:
    """Each centre's claim on the leaves: half by weight, and half as would leave the least cost."""
    # In d dimensions, m centres divide a cost by m^(2/d), which makes this the best allotment.
    needs = np.bincount(fork.labels, mass * fork.costs) ** (width / (width + 2))
    return np.bincount(fork.labels, mass) / mass.sum() + needs / (needs.sum() or 1)


def _allot(count: int, claims: Array, room: Array) -> Array:
    """Whole shares of `count` in proportion to `claims`. What one has no `room` for goes to the others."""
    count, full = min(count, room.sum()), np.zeros(len(room), bool)
    while True:
        shares = np.where(full, room, claims / claims[~full].sum() * (count - room[full].sum()))
        if not (over := shares > room + 1e-6).any():
            return np.diff(np.rint(np.cumsum(shares)).astype(int), prepend=0)
        full |= over
