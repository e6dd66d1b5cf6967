"""HDBSCAN's condensed tree, and the choice of flat clusters from it (Campello, Moulavi and Sander 2013).

Heights are distances, and a density is one over a height. Branch 0 is the root; parents come before their children.
"""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.block import Array
from bigclust.methods.hdbscan.kernels import descend


class Condensed(NamedTuple):
    parents: Array
    births: Array
    """The height below which each branch stands apart from its sibling."""
    deaths: Array
    """The height at which it splits, or loses its last leaf."""
    weights: Array
    branches: Array
    """The last branch that each leaf is in."""
    exits: Array
    """The height at which the leaf falls out of it."""
    stabilities: Array


def condense(tree: Dendrogram, cores: Array, min_cluster_size: float) -> Condensed:
    """Follow the tree down. A node splits a branch only if both sides are heavy enough; a light side falls out.

    A leaf that is heavy enough alone stays until its core distance, as so many equal rows would.
    """
    n_leaves, heights, n_nodes = tree.n_leaves, tree.heights, len(tree.weights)
    branches, exits, splits = np.zeros(n_nodes, np.int64), np.full(n_nodes, -1.0), np.full((2, n_nodes), n_nodes - 1)
    count = descend(
        np.ascontiguousarray(tree.children), heights, tree.weights >= min_cluster_size, branches, exits, splits
    )
    forks, tops = splits[:, :count]
    parents, births, sizes = branches[forks], np.append(np.inf, heights[forks[1:]]), tree.weights[tops]
    last, fallen = branches[:n_leaves], exits[:n_leaves]
    fallen = np.where(fallen < 0, cores, fallen)

    # Leaves and child branches alike leave a branch at some height.
    owners, ends = np.concatenate([last, parents[1:]]), np.concatenate([fallen, births[1:]])
    deaths = np.full(count, np.inf)
    np.minimum.at(deaths, owners, ends)
    with np.errstate(divide="ignore", over="ignore"):
        lives = np.concatenate([tree.weights[:n_leaves], sizes[1:]]) * (1 / ends - 1 / births[owners])
    return Condensed(parents, births, deaths, sizes, last, fallen, np.bincount(owners, lives, count))


def select(tree: Condensed, method: str, epsilon: float, max_size: float, allow_root: bool) -> Array:
    """For each branch, the selected one that it lies in, or -1."""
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
