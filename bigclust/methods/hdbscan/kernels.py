"""The walk that condenses HDBSCAN's tree."""

from bigclust.simd.jit import kernel
from bigclust.simd.tile import Array


@kernel
def descend(children: Array, heights: Array, is_heavy: Array, branches: Array, exits: Array, splits: Array) -> int:
    """Give each node of a linkage its branch, and the height at which it fell out of it, if it did.

    `splits[:, branch]` gets the node at which a branch parts from its sibling, and its own. Returns their count.
    """
    n_leaves, count = len(children) + 1, 1
    for node in range(len(heights) - 1, n_leaves - 1, -1):
        left, right = children[node - n_leaves, 0], children[node - n_leaves, 1]
        for child in left, right:
            branches[child], exits[child] = branches[node], exits[node]
            if not is_heavy[child] and exits[node] < 0:
                exits[child] = heights[node]
            if is_heavy[left] and is_heavy[right] and heights[node] > 0:
                branches[child], splits[0, count], splits[1, count] = count, node, child
                count += 1
    return count
