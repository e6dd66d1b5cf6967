"""The graph of a cube's neighbouring cells, under which every cluster is a connected region of the label map."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, listing
from bigclust.core.grid import Grid, cell_numbers
from bigclust.core.rows import part
from bigclust.core.sphere import angle_named
from bigclust.core.summary import thinned
from bigclust.graph.components import connected_components

GRID_GRAPHS = "grid", "globe"
_TINY_SHARE = 1 / 50  # Of an even share of the cells. The report calls such a cluster tiny.


class GridGraph(NamedTuple):
    nodes: Blocks
    """The rows that have values and a weight, with their gaps filled."""
    left_out: Array
    """The positions of the other rows."""
    edges: Array
    n_attached: int
    """How many islands were joined to the cells nearest to them."""


def grid_graph(engine: Engine, blocks: Blocks, name: str, n_clusters: int | None) -> GridGraph:
    """Join the cells that share a side. On a "globe", the last longitude also adjoins the first."""
    if (grid := blocks.grid) is None:
        raise InputError(f"connectivity={name!r} joins the cells of a cube, but the input is not one. See --features.")
    found = collect(engine, blocks, call, _cells_and_usable, "Joining neighbouring cells")
    cells, is_usable = map(np.concatenate, zip(*found, strict=True))
    cells, wrapped = cells[is_usable], _longitude_axis(grid) if name == "globe" else None
    edges = np.hstack([_edges_along(axis, grid.shape, cells, axis == wrapped) for axis in range(len(grid.shape))])
    bridges = _bridges(np.column_stack(np.unravel_index(cells, grid.shape)), edges, n_clusters or len(cells))
    if blocks.profile.has_missing or not is_usable.all():
        blocks = thinned(blocks, partial(_completed, blocks.profile.mean))
    return GridGraph(blocks, np.flatnonzero(~is_usable), np.hstack([edges, bridges]), bridges.shape[1])


def _completed(means: Array, block: Block) -> list[Block]:
    """Keep the usable rows. A gap takes its column's mean, shifted by how far the row's values are from theirs."""
    block = part(block, np.flatnonzero(block.usable_mass()))
    guesses = (means + np.nanmean(block.x - means, axis=1, keepdims=True)).astype(block.x.dtype)
    return [block.with_x(np.where(np.isnan(block.x), guesses, block.x), has_missing=False)]


def _cells_and_usable(block: Block) -> tuple[Array, Array]:
    return cell_numbers(block), block.usable_mass() > 0


def _longitude_axis(grid: Grid) -> int:
    for axis, dim in enumerate(grid.dims):
        if angle_named(dim) == "longitude":
            return axis
    raise InputError(f"connectivity='globe' needs a longitude, but the grid has the dimensions {listing(grid.dims)}.")


def _edges_along(axis: int, shape: tuple[int, ...], cells: Array, wraps: bool) -> Array:
    """Return the pairs of positions among the sorted `cells` that are one step apart along an axis."""
    stride, size = int(np.prod(shape[axis + 1 :])), shape[axis]
    is_last = cells // stride % size == size - 1
    following = np.where(is_last, cells - (size - 1) * stride if wraps and size > 2 else -1, cells + stride)
    targets = np.searchsorted(cells, following).clip(max=len(cells) - 1)
    sources = np.flatnonzero(cells[targets] == following)
    return np.array([sources, targets[sources]])


def _bridges(places: Array, edges: Array, n_clusters: int) -> Array:
    """If the mask leaves more islands than clusters, return an edge from each small one to the nearest large one."""
    count, islands = connected_components(len(places), *edges)
    if count <= n_clusters:
        return edges[:, :0]
    from scipy.spatial import KDTree

    sizes = np.bincount(islands)
    largest = np.argsort(-sizes, kind="stable")[:n_clusters]
    is_large = np.isin(islands, largest[sizes[largest] >= min(_TINY_SHARE * len(places) / n_clusters, sizes.max())])
    large, small = np.flatnonzero(is_large), np.flatnonzero(~is_large)
    distances, nearest = KDTree(places[large]).query(places[small])
    order = np.argsort(distances, kind="stable")
    closest = order[np.unique(islands[small[order]], return_index=True)[1]]
    return np.array([small[closest], large[nearest[closest]]])
