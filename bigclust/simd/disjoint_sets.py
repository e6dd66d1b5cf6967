"""Union-find (disjoint sets) over an array of parents. The root of a set is its smallest member."""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, store


@inline
def find(parents: Array, member: int) -> int:
    """Return the root of the set that holds `member`, with path halving."""
    while at(parents, member) != member:
        store(parents, member, at(parents, at(parents, member)))
        member = at(parents, member)
    return member


@inline
def unite(parents: Array, left: int, right: int) -> None:
    """Merge the sets that hold `left` and `right`."""
    left, right = find(parents, left), find(parents, right)
    store(parents, max(left, right), min(left, right))


@kernel
def unite_pairs(parents: Array, lefts: Array, rights: Array) -> None:
    """Merge the sets of `lefts[i]` and `rights[i]` for every i."""
    for pair in range(len(lefts)):
        unite(parents, lefts[pair], rights[pair])


@kernel
def number_sets(parents: Array) -> int:
    """Replace each member's parent with the number of its set, and return the number of sets.

    Sets are numbered from 0 in the order of their smallest members.
    """
    count = 0
    for member in range(len(parents)):
        is_root = parents[member] == member
        parents[member] = count if is_root else parents[parents[member]]
        count += is_root
    return count


@kernel
def number_merges(left: Array, right: Array, matrix: Array, weights: Array) -> bool:
    """Fill a SciPy linkage `matrix`, except for its heights, from a sequence of merges.

    Merge i joins the clusters that hold `left[i]` and `right[i]`. `weights` starts with the weights of the leaves, and
    receives those of the merged clusters. Returns False if a merge joins a cluster to itself.
    """
    n_leaves = len(left) + 1
    parents, counts = np.arange(len(weights)), np.ones(len(weights))
    for merge in range(len(left)):
        a, b, node = find(parents, left[merge]), find(parents, right[merge]), n_leaves + merge
        if a == b:
            return False
        parents[a] = parents[b] = node
        counts[node], weights[node] = counts[a] + counts[b], weights[a] + weights[b]
        matrix[merge, 0], matrix[merge, 1], matrix[merge, 3] = min(a, b), max(a, b), counts[node]
    return True
