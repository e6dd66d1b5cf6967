"""The k-means tree, which sends a row to one of many leaves after comparing it with only a few centres."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bigclust.centroids.partition import Partition
from bigclust.core.block import Array, Block, grouped
from bigclust.core.points import Points
from bigclust.core.stored import stored

# Both are heuristics, which trade the speed of routing against its accuracy.
MAX_LEAVES_PER_NODE = 128
_MIN_LEAVES_PER_BRANCH = 32


@stored("router")
@dataclass(frozen=True)
class KMeansTree:
    """A tree whose nodes hold centres. From node 0, a row follows the nearest centre until it reaches a leaf."""

    centres: Array
    starts: Array
    """Node i holds `centres[starts[i] : starts[i + 1]]`."""
    targets: Array
    """Where each centre leads: to that leaf or, if negative, to node `-target`. The leaves are in ascending order."""

    @staticmethod
    def flat(centres: Array) -> "KMeansTree":
        """Return a tree of one node, which sends each row to the nearest of `centres`."""
        return KMeansTree(centres, np.array([0, len(centres)]), np.arange(len(centres), dtype=np.int32))

    @cached_property
    def leaves(self) -> Array:
        """The centre that leads to each leaf."""
        return self.centres[self.targets >= 0]

    def parents(self) -> Array:
        """Return, for each centre, the one that leads to its node, or -1."""
        of_nodes, inner = np.full(len(self.starts) - 1, -1), np.flatnonzero(self.targets < 0)
        of_nodes[-self.targets[inner]] = inner
        return of_nodes.repeat(np.diff(self.starts))

    def leaf_rows(self) -> Block:
        return Block(self.leaves)

    def route(self, block: Block) -> Array:
        """Return each row's leaf as int32, or -1 for a row with no values. A cached block remembers the result."""
        identity, leaves = block.memo.take("leaves") or (None, None)
        if leaves is None or identity != self._identity:
            leaves = self._descend(block)
        block.memo.put("leaves", (self._identity, leaves), leaves.nbytes)
        return leaves.copy()

    def _descend(self, block: Block) -> Array:
        leaves = np.full(block.n_rows, -1, np.int32)
        pending = [(0, block.valued())]
        while pending:
            node, rows = pending.pop()
            targets = self.targets[self.starts[node] : self.starts[node + 1]]
            nearest = self._nearest(node, block, rows)
            if targets.min() >= 0:
                leaves[rows] = targets[nearest]
                continue
            for target, members in zip(targets, grouped(rows, nearest, len(targets)), strict=True):
                if target >= 0:
                    leaves[members] = target
                elif len(members):
                    pending.append((-target, members))
        return leaves

    def _nearest(self, node: int, block: Block, rows: Array) -> Array:
        return self._nodes[node].search(block.x, rows).labels

    @cached_property
    def _nodes(self) -> list[Points]:
        return [Points(self.centres[start:stop]) for start, stop in pairwise(self.starts)]

    @cached_property
    def _identity(self) -> Hashable:
        return hashlib.sha256(self.centres.tobytes() + self.targets.tobytes()).digest()


def grow_tree(
    summary: Block, size: int, divide: Callable[[Array, int], Partition], generator: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the fields of a `KMeansTree` with at most `size` leaves, each of which some row of `summary` reaches.

    `divide(rows, quota)` partitions the rows of one node, under which there are to be `quota` leaves. It must leave no
    cluster empty.
    """
    distinct = _first_occurrences(summary, generator)
    nodes, targets, cells = [], [], [(np.arange(summary.n_rows), size)]
    for rows, quota in cells:
        node = divide(rows, quota)
        count = len(node.centres)
        nodes.append(node.centres)
        if quota <= MAX_LEAVES_PER_NODE or count == 1:
            targets += [0] * count
            continue
        capacity = np.maximum(np.bincount(node.labels, distinct[rows]) - 1, 0)
        shares = 1 + _allocate(quota - count, _priorities(node, max(summary.x.shape[1], 1)), capacity)
        for members, share in zip(grouped(rows, node.labels, count), shares, strict=True):
            targets.append(-len(cells) if share > 1 else 0)
            if share > 1:
                cells.append((members, share))
    return np.concatenate(nodes), np.cumsum([0, *map(len, nodes)]), number_leaves(targets)


def fan_out(quota: int) -> int:
    """Return how many centres a node has. Upper nodes are wider, because a wrong turn there cannot be undone."""
    return quota if quota <= MAX_LEAVES_PER_NODE else round(min(4 * quota**0.5, quota / _MIN_LEAVES_PER_BRANCH))


def number_leaves(targets: list[int]) -> Array:
    """Return `KMeansTree.targets`, given a list in which 0 stands for any leaf."""
    numbered = np.array(targets, np.int32)
    numbered[numbered == 0] = np.arange(targets.count(0))
    return numbered


def _first_occurrences(block: Block, generator: np.random.Generator) -> Array:
    """Mark one of each set of equal rows. Rows are told apart by their distance to a random point among them."""
    odds = generator.random(block.n_rows, block.x.dtype)
    fingerprints = Points((odds / odds.sum() @ block.x)[None]).squares(block.x)[0]
    for column in block.text:
        fingerprints += generator.random() * column.codes
    marks, order = np.empty(block.n_rows, bool), np.argsort(fingerprints)
    marks[order] = np.diff(fingerprints[order], prepend=-np.inf) > 0
    return marks


def _priorities(node: Partition, width: int) -> Array:
    """Return each branch's claim on the leaves: half by its weight, and half so as to minimise the inertia."""
    # In d dimensions, m centres divide a cost by about m^(2/d), which makes this the best allocation.
    needs = node.costs ** (width / (width + 2))
    return node.weights / node.weights.sum() + needs / (needs.sum() or 1)


def _allocate(count: int, priorities: Array, capacity: Array) -> Array:
    """Divide `count` into whole shares in proportion to `priorities`, none of which exceeds its `capacity`."""
    count, full = min(count, capacity.sum()), np.zeros(len(capacity), bool)
    while True:
        shares = np.where(full, capacity, priorities / priorities[~full].sum() * (count - capacity[full].sum()))
        if not (over := shares > capacity + 1e-6).any():
            return np.diff(np.rint(np.cumsum(shares)).astype(int), prepend=0)
        full |= over
