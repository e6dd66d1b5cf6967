"""Draws the report's pictures as SVG with Matplotlib. Margins are fixed, as fitting them would draw twice."""

import base64
import colorsys
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bigclust.core.block import Array
from bigclust.report.coordinates import densest
from bigclust.report.curves import MeanCurves
from bigclust.report.formatting import brief
from bigclust.report.projection import Projection

INK, ACCENT, NOISE = "#33415c", "#c2410c", "#b8bcc4"
_PALETTE = (
    *("#3b6fb6", "#e8863a", "#3f9e5a", "#cf4446", "#8c66c4", "#8f6048", "#d873b8", "#23a9b8", "#a8a823", "#23345e"),
    *("#8fb8ea", "#f2c14e", "#94d18a", "#f09a94", "#c3a9e6", "#7a1f3d", "#14654f", "#6b6b1e", "#5b2a86", "#66727f"),
)
_MAX_NUMBERED_CLUSTERS, _MAX_ROWS_FOR_DENSITY, _MAX_CURVES = 100, 128, 12
_EIGENVALUE_FLOOR = 0.001  # A share of the greatest eigenvalue drawn. It was simply chosen, as the limits above were.
_WIDE_MAP, _MAP, _WIDE, _SMALL, _CURVES = (12.0, 6.0), (4.8, 4.2), (10.4, 3.6), (3.4, 2.3), (7.5, 3.2)
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser has glyphs for every script.
    "svg.hashsalt": "bigclust",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ad",
    "axes.formatter.limits": (-4, 6),
    "xtick.color": "#5b6472",
    "ytick.color": "#5b6472",
}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str
    """The picture as a data URL."""
    is_wide: bool = False


def colour(cluster: int) -> str:
    if cluster < len(_PALETTE):
        return NOISE if cluster < 0 else _PALETTE[cluster]
    # Steps of the golden ratio keep nearby numbers far apart in hue.
    return to_hex(colorsys.hls_to_rgb(cluster * 0.618034 % 1, 0.38 + 0.11 * (cluster % 3), 0.62))


def shades(count: int) -> list[str]:
    """Return the heat map's colours, from far below the other rows, through white, to far above."""
    return [to_hex(shade) for shade in mpl.colormaps["RdBu_r"](np.linspace(0.1, 0.9, count))]


def cluster_map(projection: Projection, names: Mapping[int, str], *, is_wide: bool) -> Picture:
    """Draw the rows in their clusters' colours. A cluster is labelled with its number, and with any of `names`."""
    shown = np.flatnonzero(~np.isnan(projection.points).any(axis=1))
    shown = shown[np.argsort(projection.clusters[shown] >= 0, kind="stable")]
    points, caption = projection.points[shown].astype(np.float64), projection.caption
    clusters, which = np.unique(projection.clusters[shown], return_inverse=True)
    inside = _in_frame(points)
    if not inside.all():
        caption += f" Rows outside the frame: {np.count_nonzero(~inside):,}."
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
            axes.yaxis.set_major_formatter(lambda north, _: f"{north:.8g}" * bool(abs(north) <= turn / 4))
        title = "Places" if projection.full_turn else "Map"
        return Picture(title, caption + " Grey rows are in no cluster." * (-1 in clusters), data_url(axes))


def label_clusters(axes: Any, points: Array, clusters: Array, names: Mapping[int, str]) -> None:
    """Label each cluster where it is densest, or as near to that as is free of other labels."""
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
        # It stands just above the place, or it would hide a tight cluster.
        options = {"ha": "center", "va": "bottom", "size": font_size, "weight": weight, "bbox": box}
        axes.annotate(label, own[is_free.argmax()], (0, 6), textcoords="offset points", **options)


def curves(found: MeanCurves, clusters: Array, shares: Array) -> Picture:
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
        largest = f" These are the {_MAX_CURVES} largest clusters." * (len(shown) > _MAX_CURVES)
        return Picture("Mean curves", found.caption + largest, data_url(axes))


def convergence(measure: str, values: Sequence[float], converged: bool | None) -> Picture:
    steps, heights = np.arange(1, len(values) + 1), np.array(values, np.float64)
    with new_axes(_SMALL) as axes:
        if heights.min() >= 0 and heights.max() > 100 * (least := heights[heights > 0].min(initial=np.inf)):
            heights = _on_log_scale(axes, np.maximum(heights, least / 10))
        axes.plot(steps, heights, color=INK, marker="o" if len(steps) < 40 else "", markersize=3)
        _integer_x_axis(axes, "step")
        ending = {True: " It converged.", False: " It had not converged.", None: ""}[converged]
        return Picture("Convergence", f"{measure[0].upper()}{measure[1:]}, at each step.{ending}", data_url(axes))


def criterion_curve(title: str, caption: str, table: Mapping[str, Any], name: str, best: int, pick: Any) -> Picture:
    """Plot one column of the table of candidates, with a line at the `best` k and a ring at the column's own `pick`."""
    ks, values = np.array(table["k"]), np.array(table[name], np.float64)
    with new_axes(_SMALL) as axes:
        if errors := table.get(f"{name}_error"):
            spread = np.array(errors, np.float64)
            axes.fill_between(ks, values - spread, values + spread, color=INK, alpha=0.15, linewidth=0)
        axes.axvline(best, color=ACCENT, linewidth=1, linestyle="--")
        axes.plot(ks, values, color=INK, linewidth=1.2, marker="o" if len(ks) < 40 else "", markersize=2.5)
        axes.plot(ks[ks == pick], values[ks == pick], "o", color=ACCENT, fillstyle="none", markersize=8)
        _integer_x_axis(axes, "k")
        return Picture(title, caption, data_url(axes))


def spectrum(eigenvalues: Array, n_clusters: int) -> Picture:
    eigenvalues = eigenvalues[: 2 * n_clusters + 8]
    ranks = np.arange(1, len(eigenvalues) + 1)
    with new_axes(_SMALL) as axes:
        heights = _on_log_scale(axes, np.maximum(eigenvalues, _EIGENVALUE_FLOOR * eigenvalues.max() or 1e-9))
        axes.plot(ranks[:n_clusters], heights[:n_clusters], "o", color=ACCENT, markersize=4)
        axes.plot(ranks[n_clusters:], heights[n_clusters:], "o", color=INK, markersize=3)
        _integer_x_axis(axes, "rank")
        caption = (
            "The smallest eigenvalues of the Laplacian on a log scale, with those near 0 at the bottom. "
            "The clusters are well separated if the next eigenvalue is many times the last one in use (orange)."
        )
        return Picture("Spectrum", caption, data_url(axes))


def dendrogram(tree: Any, ids: Sequence[int]) -> Picture:
    """Draw the result of `Model.dendrogram`, cut into the clusters that have these ids."""
    from bigclust.centroids.hierarchy.drawing import draw_dendrogram

    with new_axes(_WIDE, bottom=0.8) as axes:
        draw_dendrogram(tree, axes, len(ids), colours=list(map(colour, ids)))
        caption = "The last merges, in the clusters' colours. The dashed line is the cut."
        return Picture("Dendrogram", caption, data_url(axes), is_wide=True)


@contextmanager
def new_axes(size: tuple[float, float], bottom: float = 0.45, *, is_bare: bool = False) -> Iterator[Any]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        (width, height), left = size, 0.65 if size == _SMALL else 0.85
        box = left / width, bottom / height, 1 - (left + 0.1) / width, 1 - (bottom + 0.2) / height
        axes = Figure(size, dpi=150).add_axes((0, 0, 1, 1) if is_bare else box)
        if is_bare:
            axes.set_axis_off()
            axes.margins(0.06)
        yield axes


def data_url(axes: Any) -> str:
    svg = io.BytesIO()
    FigureCanvasSVG(axes.figure).print_svg(svg, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _integer_x_axis(axes: Any, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if not isinstance(axes.yaxis.get_major_formatter(), FuncFormatter):
        axes.locator_params("y", nbins=4)


def _on_log_scale(axes: Any, values: Array) -> Array:
    """Label the y axis as a log scale, and return the heights at which to draw `values`.

    Matplotlib's own log scale writes its ticks as mathtext, which is turned off here.
    """
    ticks = FuncFormatter(lambda exponent, _: f"{10.0**exponent:.3g}")
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=ticks)
    return np.log10(values)


def _in_frame(points: Array) -> Array:
    """Mark all the points except the few outliers that would squeeze the others into a corner."""
    if not len(points):
        return np.ones(0, bool)
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    margin = np.where(high > low, high - low, np.inf)
    return ((points >= low - margin) & (points <= high + margin)).all(axis=1)
