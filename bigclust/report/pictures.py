"""Draws the pictures of the clusters themselves: their maps and their mean curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.dates import ConciseDateFormatter

from bigclust.core.block import Array
from bigclust.report.coordinates import densest
from bigclust.report.curves import MeanCurves
from bigclust.report.drawing import Picture, colour, data_url, new_axes
from bigclust.report.formatting import brief
from bigclust.report.projection import Projection

_MAX_NUMBERED_CLUSTERS, _MAX_ROWS_FOR_DENSITY, _MAX_CURVES = 100, 128, 12
_WIDE_MAP, _MAP, _CURVES = (12.0, 6.0), (4.8, 4.2), (7.5, 3.2)  # Sizes in inches.


def cluster_map(projection: Projection, names: Mapping[int, str], *, is_wide: bool) -> Picture:
    """Draw the rows in their clusters' colours. A cluster is labelled with its number, and with any of `names`."""
    shown = np.flatnonzero(~np.isnan(projection.points).any(axis=1))
    shown = shown[np.argsort(projection.clusters[shown] >= 0, kind="stable")]
    points, caption = projection.points[shown].astype(np.float64), projection.caption
    clusters, which = np.unique(projection.clusters[shown], return_inverse=True)
    inside = _in_frame(points)
    if not inside.all():
        caption += f" Rows outside the frame: {np.count_nonzero(~inside):,}."
    if -1 in clusters:
        caption += " Grey rows are in no cluster."
    points, which = points[inside], which[inside]
    colours = to_rgba_array([colour(cluster) for cluster in clusters], 0.65)
    with new_axes(_WIDE_MAP if is_wide else _MAP, 0.6, is_bare=projection.axes is None) as axes:
        size = float(np.clip((30_000 if is_wide else 15_000) / max(len(points), 1), 4, 30))
        axes.scatter(*points.T, s=size, c=colours[which], linewidths=0, rasterized=True)
        if len(clusters) <= _MAX_NUMBERED_CLUSTERS:
            label_clusters(axes, points, clusters[which], names)
        if projection.aspect:
            axes.set_aspect(projection.aspect, "datalim")
        if projection.axes:
            axes.set(xlabel=projection.axes[0], ylabel=projection.axes[1])
            if not projection.axes[1]:
                axes.set_yticks([])
        if turn := projection.full_turn:
            axes.xaxis.set_major_formatter(lambda east, _: f"{turn / 2 - (turn / 2 - east) % turn:.8g}")
            axes.yaxis.set_major_formatter(lambda north, _: f"{north:.8g}" if abs(north) <= turn / 4 else "")
        return Picture("Places" if projection.full_turn else "Map", caption, data_url(axes))


def label_clusters(axes: Any, points: Array, clusters: Array, names: Mapping[int, str]) -> None:
    """Label each cluster where it is densest, or at the next densest place that no other label covers."""
    spans, taken = np.ptp(points, axis=0) + 1e-300 if len(points) else 1, np.empty((0, 3))
    inches, font_size = axes.figure.get_size_inches() * axes.get_position().size, 8 if names else 9
    for cluster in np.unique(clusters[clusters >= 0]).tolist():
        own, label = points[clusters == cluster][:_MAX_ROWS_FOR_DENSITY], f"{cluster} {names.get(cluster, '')}".strip()
        own = own[densest(own / spans, len(own) // 2 + 1)]
        places, half_width = own / spans * inches * 72, font_size * (0.3 * len(label) + 0.3)
        apart = np.abs(places[:, None] - taken[:, :2])
        is_free = ((apart[..., 0] > half_width + taken[:, 2]) | (apart[..., 1] > 1.6 * font_size)).all(axis=1)
        taken = np.vstack([taken, [*places[is_free.argmax()], half_width]])
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour(cluster), "alpha": 0.85}
        weight = "normal" if names else "bold"
        # The label stands just above its place, so that it does not hide a tight cluster.
        options = {"ha": "center", "va": "bottom", "size": font_size, "weight": weight, "bbox": box}
        axes.annotate(label, own[is_free.argmax()], (0, 6), textcoords="offset points", **options)


def curve_chart(found: MeanCurves, clusters: Array, shares: Array) -> Picture:
    """Draw the mean curves of the largest clusters."""
    shown = [n for n in np.argsort(-shares, kind="stable").tolist() if clusters[n] >= 0]
    positions = found.axis.positions()
    x = np.arange(found.axis.size) if positions is None else positions
    order, marker = np.argsort(x, kind="stable"), "o" if len(x) < 20 else ""
    with new_axes(_CURVES) as axes:
        for n in sorted(shown[:_MAX_CURVES]):
            own, band = colour(clusters[n]), (found.low[n, order], found.high[n, order])
            axes.fill_between(x[order], *band, color=own, alpha=0.15, linewidth=0, rasterized=len(x) > 500)
            axes.plot(x[order], found.means[n, order], color=own, marker=marker, markersize=3, label=str(clusters[n]))
        if positions is None:
            ticks = x[:: 1 + len(x) // 12]
            axes.set_xticks(ticks, [brief(found.axis.labels[tick], 12) for tick in ticks])
        elif x.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(xlabel=brief(found.axis.name), ylabel=found.name and brief(found.name), xmargin=0.01)
        axes.ticklabel_format(axis="y", useOffset=False)
        if shown:
            layout = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.98), "borderaxespad": 0, "columnspacing": 0.8}
            axes.legend(ncols=_MAX_CURVES, frameon=False, handlelength=0.9, handletextpad=0.3, **layout)
        largest = f" These are the {_MAX_CURVES} largest clusters." if len(shown) > _MAX_CURVES else ""
        return Picture("Mean curves", found.caption + largest, data_url(axes))


def _in_frame(points: Array) -> Array:
    """Mark all the points except the few outliers that would squeeze the others into a corner."""
    if not len(points):
        return np.ones(0, bool)
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    margin = np.where(high > low, high - low, np.inf)
    return ((points >= low - margin) & (points <= high + margin)).all(axis=1)
