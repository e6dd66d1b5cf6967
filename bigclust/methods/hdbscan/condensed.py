"""HDBSCAN's condensed tree, and the choice of flat clusters from it (Campello, Moulavi and Sander 2013).

Heights are distances, and a density is the inverse of a height. A branch is a candidate cluster. Branch 0 is the root,
and parents come before their children.
"""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.block import Array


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
    n_leaves, heights, n_nodes = tree.n_leaves, tree.heights, len(tree.weights)
    is_heavy = (tree.weights >= min_cluster_size).tolist()
    # Each node's branch, and the height at which it fell out of that branch, if it did.
    branches, exits = [0] * n_nodes, [-1.0] * n_nodes
    # The node at which each branch splits from its sibling, and the branch's own top node.
    forks, tops = [n_nodes - 1], [n_nodes - 1]
    for node, (left, right) in reversed(list(enumerate(tree.children.tolist(), n_leaves))):
        for child in left, right:
            branches[child] = branches[node]
            exits[child] = heights[node] if exits[node] < 0 and not is_heavy[child] else exits[node]
            if is_heavy[left] and is_heavy[right] and heights[node] > 0:
                branches[child] = len(forks)
                forks.append(node)
                tops.append(child)
    parents, births, sizes = np.take(branches, forks), np.append(np.inf, heights[forks[1:]]), tree.weights[tops]
    last, fallen = np.array(branches[:n_leaves]), np.array(exits[:n_leaves])
    fallen = np.where(fallen < 0, cores, fallen)

    # Both leaves and child branches leave a branch at some height, and add to its stability until then.
    owners, ends = np.concatenate([last, parents[1:]]), np.concatenate([fallen, births[1:]])
    deaths = np.full(len(forks), np.inf)
    np.minimum.at(deaths, owners, ends)
    with np.errstate(divide="ignore", over="ignore"):
        excess_mass = np.concatenate([tree.weights[:n_leaves], sizes[1:]]) * (1 / ends - 1 / births[owners])
    return CondensedTree(parents, births, deaths, sizes, last, fallen, np.bincount(owners, excess_mass, len(forks)))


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
