"""A tree reduction whose shape depends only on the part numbers, so rounding does not depend on the scheduling."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Merge = Callable[[Any, Any], Any]


class Node(NamedTuple):
    """The merged statistic of `size` consecutive parts, starting at `first`. `stat` is None if they had no rows."""

    first: int
    size: int
    stat: Any


def merge_present(merge: Merge, left: Any, right: Any) -> Any:
    """Merge two statistics, either of which may be None."""
    return right if left is None else left if right is None else merge(left, right)


def merge_siblings(merge: Merge, nodes: Iterable[Node]) -> list[Node]:
    """Merge every pair of sibling nodes among consecutive `nodes`, and return the roots of the resulting subtrees."""
    roots: list[Node] = []
    for node in nodes:
        while roots and roots[-1].size == node.size and roots[-1].first % (2 * node.size) == 0:
            left = roots.pop()
            node = Node(left.first, 2 * node.size, merge_present(merge, left.stat, node.stat))
        roots.append(node)
    return roots


def merge_roots(merge: Merge, nodes: list[Node]) -> Any:
    """Merge the subtrees that `merge_siblings` returned into the final statistic."""
    stat = None
    for node in reversed(nodes):
        stat = merge_present(merge, node.stat, stat)
    return stat
