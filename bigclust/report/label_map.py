"""Draws a cube's labels on its grid."""

import numpy as np
from matplotlib.colors import to_rgba_array

from bigclust.core.block import Array
from bigclust.core.grid import Grid
from bigclust.core.sphere import angle_named
from bigclust.io.label_maps import LabelMap
from bigclust.report.drawing import Picture, colour, data_url, new_axes
from bigclust.report.formatting import brief
from bigclust.report.pictures import label_clusters

# These are heuristics.
_MOST_PIXELS, _CELLS_TO_LABEL, _MAX_NUMBERED_CLUSTERS = 1200, 20_000, 40
_WIDTH, _HEIGHTS = 12.0, (2.2, 6.0)
_MARGINS = 0.95, 0.65


def label_map_picture(label_map: LabelMap, grid: Grid) -> Picture:
    """Draw the last two dimensions of the grid, with north up if they are a latitude and a longitude."""
    labels, step = label_map.overview(_MOST_PIXELS)
    down, across = grid.dims[-2:]
    if angle_named(down) == "longitude" or down.lower() == "x":
        down, across, labels = across, down, labels.T
    (x, _), (y, has_y) = (_positions(grid, dim, step) for dim in (across, down))
    clusters, which = np.unique(labels, return_inverse=True)
    colours = to_rgba_array([colour(cluster) if cluster >= 0 else "#eceff3" for cluster in clusters.tolist()])
    extent = (*_edges(x), *_edges(y))
    is_regular = all(np.allclose(np.diff(z), np.diff(z)[:1], rtol=0.05, atol=0) for z in (x, y))
    shape = abs((extent[3] - extent[2]) / (extent[1] - extent[0]))
    height = float(np.clip((_WIDTH - _MARGINS[0]) * shape + _MARGINS[1], *_HEIGHTS))
    with new_axes((_WIDTH, height)) as axes:
        if is_regular:
            axes.imshow(colours[which], extent=extent, origin="lower", interpolation="none", aspect="auto")
        else:
            axes.pcolormesh(x, y, colours[which], shading="nearest", rasterized=True)
        if 1 / 8 < shape < 8:  # Otherwise the map is a strip, or its axes have different units.
            axes.set_aspect(1)
        # An image without coordinates has its first row at the top.
        axes.set(xlim=sorted(extent[:2]), ylim=sorted(extent[2:], reverse=not has_y))
        axes.set(xlabel=brief(across), ylabel=brief(down))
        if len(clusters) <= _MAX_NUMBERED_CLUSTERS:
            cells = np.random.default_rng(0).choice(labels.size, min(labels.size, _CELLS_TO_LABEL), replace=False)
            rows, columns = np.unravel_index(cells, labels.shape)
            label_clusters(axes, np.column_stack([x[columns], y[rows]]), labels[rows, columns], {})
        caption = "Each cell has its cluster's colour."
        if -1 in clusters:
            caption += " Grey cells are masked, or in no cluster."
        if step > 1:
            caption += f" One cell in {step} is drawn along each axis."
        caption += "".join(f" This is the first {brief(dim)}." for dim in grid.dims[:-2])
        return Picture("Label map", caption, data_url(axes), is_wide=True)


def _positions(grid: Grid, dim: str, step: int) -> tuple[Array, bool]:
    """Return where to draw every `step`th cell, and whether that is by the coordinate, which must be in order."""
    if (coordinate := grid.coordinates.get(dim)) and coordinate.dims == (dim,):
        values = np.asarray(coordinate.values[::step])
        if values.dtype.kind in "fiu" and abs(np.sign(np.diff(values.astype(np.float64))).sum()) == len(values) - 1:
            return values.astype(np.float64), True
    return np.arange(0.0, grid.shape[grid.dims.index(dim)], step), False


def _edges(centres: Array) -> tuple[float, float]:
    half = (centres[-1] - centres[0]) / (2 * len(centres) - 2) if len(centres) > 1 else 0.5
    return centres[0] - half, centres[-1] + half
