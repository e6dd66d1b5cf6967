"""Draws the top of a dendrogram, with the weight of the rows under each branch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.core.errors import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ABOVE_THE_CUT = "#808080"
_COLOURS = tuple(f"C{number}" for number in range(10) if number != 7)  # The eighth is grey.


def draw_dendrogram(
    tree: Dendrogram, axes: "Axes", n_clusters: int = 1, n_branches: int = 40, colours: Sequence[str] = _COLOURS
) -> None:
    """Draw the last merges, which join `n_branches` nodes. The clusters of the cut cycle through `colours`."""
    from scipy.cluster.hierarchy import dendrogram

    check_count("n_branches", n_branches, least=2)
    n_leaves, children = tree.n_leaves, tree.children
    node_colours = {node: colours[cluster % len(colours)] for cluster, node in enumerate(tree.nodes(n_clusters))}
    for merge in reversed(range(max(n_leaves - n_branches, 0), n_leaves - n_clusters)):
        node_colours.update(dict.fromkeys(children[merge], node_colours[n_leaves + merge]))
    if n_leaves > 1:
        dendrogram(
            tree.matrix,
            p=n_branches,
            truncate_mode="lastp",
            leaf_label_func=lambda node: _format_weight(tree.weights.item(node)),
            link_color_func=lambda node: node_colours.get(node, _ABOVE_THE_CUT),
            leaf_rotation=90,
            leaf_font_size=8,
            ax=axes,
        )
    if 1 < n_clusters < n_leaves:
        height = tree.matrix[n_leaves - n_clusters - 1 :][:2, 2].mean()
        axes.axhline(height, color=_ABOVE_THE_CUT, linestyle="--", linewidth=0.8)
    axes.set(xlabel="Weight of the rows under each branch", ylabel="Height")
    axes.spines[["top", "right"]].set_visible(False)


def _format_weight(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"
