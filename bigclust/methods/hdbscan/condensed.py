"""HDBSCAN's condensed tree, and the choice of flat clusters from it (Campello, Moulavi and Sander 2013).

Heights are distances, and a density is the inverse of a height. A branch is a candidate cluster. Branch 0 is the root,
and parents come before their children.
"""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.block import Array
from bigclust.simd.jit import kernel


class CondensedTree(NamedTuple):
    parents: Array
    births: Array
    """The height below which each branch is separate from its sibling."""
    deaths: Array
    """The height at which each branch splits, or loses its last leaf."""
    weights: Array
    branches: Array
    """The last branch that each leaf is in."""
    exits: Array
    """The height at which each leaf falls out of that branch."""
    stabilities: Array


def condense(tree: Dendrogram, cores: Array, min_cluster_size: float) -> CondensedTree:
    """Condense a dendrogram from the root down.

    A node splits a branch only if both its sides weigh at least `min_cluster_size`, and a lighter side falls out as
    noise. A leaf that is heavy enough alone stays until its core distance, as that many equal rows would.
    """
    n_leaves, heights = tree.n_leaves, tree.heights
    branches, exits, forks, tops = _descend(tree.matrix, tree.weights >= min_cluster_size)
    parents, births, sizes = branches[forks], np.append(np.inf, heights[forks[1:]]), tree.weights[tops]
    last, fallen = branches[:n_leaves], np.where(exits[:n_leaves] < 0, cores, exits[:n_leaves])
    del heights, exits

    # Both leaves and child branches leave a branch at some height, and add to its stability until then.
    deaths, stabilities = np.full(len(forks), np.inf), np.zeros(len(forks))
    for owners, ends, weights in (last, fallen, tree.weights[:n_leaves]), (parents[1:], births[1:], sizes[1:]):
        np.minimum.at(deaths, owners, ends)
        with np.errstate(divide="ignore", over="ignore"):
            np.add.at(stabilities, owners, weights * (1 / ends - 1 / births[owners]))
    return CondensedTree(parents, births, deaths, sizes, last, fallen, stabilities)


@kernel
def _descend(matrix: Array, is_heavy: Array) -> tuple[Array, Array, Array, Array]:
    """Return each node's branch, and the height at which it fell out of that, or -1.

    Also return, for each branch, the node at which it splits from its sibling, and its own top node.
    """
    root, n_leaves = len(is_heavy) - 1, len(matrix) + 1
    branches, exits, forks, tops = np.zeros(root + 1, np.int32), np.full(root + 1, -1.0), [root], [root]
    for node in range(root, n_leaves - 1, -1):
        merge = node - n_leaves
        left, right, height = int(matrix[merge, 0]), int(matrix[merge, 1]), matrix[merge, 2]
        for child in left, right:
            branches[child] = branches[node]
            exits[child] = height if exits[node] < 0 and not is_heavy[child] else exits[node]
            if is_heavy[left] and is_heavy[right] and height > 0:
                branches[child] = len(forks)
                forks.append(node)
                tops.append(child)
    return branches, exits, np.array(forks), np.array(tops)


def select_clusters(tree: CondensedTree, method: str, epsilon: float, max_size: float, allow_root: bool) -> Array:
    """Select branches by excess of mass ("eom") or as leaves. Return the selected one that holds each branch, or -1."""
    count, parents = len(tree.parents), tree.parents
    if method == "leaf":
        chosen = ~np.isin(np.arange(count), parents)
    else:
        chosen, below = np.zeros(count, bool), np.zeros(count)
        for branch in reversed(range(count)):
            chosen[branch] = tree.stabilities[branch] >= below[branch] and tree.weights[branch] <= max_size
            below[parents[branch]] += tree.stabilities[branch] if chosen[branch] else below[branch]
        chosen[0] &= allow_root
    # A split below epsilon is undone (Malzer and Baum 2020).
    for branch in range(count - 1, 0, -1):
        if chosen[branch] and tree.births[branch] < epsilon and (parents[branch] or allow_root):
            chosen[parents[branch]] = True
    owners = np.where(chosen, np.arange(count), -1)
    for branch in range(1, count):
        if owners[parents[branch]] >= 0:
            owners[branch] = owners[parents[branch]]
    return owners
