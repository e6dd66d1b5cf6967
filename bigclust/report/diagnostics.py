"""Draws the charts of the fit: the criteria for k, the convergence, the dendrogram and the spectrum."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bigclust.core.block import Array
from bigclust.core.method import Model
from bigclust.report.drawing import ACCENT, INK, SMALL, Picture, colour, data_url, new_axes
from bigclust.selection.criteria import CRITERIA

_EIGENVALUE_FLOOR = 0.001  # A share of the greatest eigenvalue that is drawn.
_WIDE = 10.4, 3.6


def diagnostics(record: Mapping[str, Any], model: Model) -> Iterator[Picture]:
    """Yield whichever charts apply to the model. `record` is what run.json will hold."""
    if choice := record.get("choice"):
        yield from _criterion_curves(choice)
    for measure, values in record.get("convergence", {}).items():
        if len(values):
            yield _convergence(measure, values, record.get("converged"))
    if (tree := model.dendrogram()) is not None:
        ids = model.matched_ids.values.tolist() if model.matched_ids else range(model.n_clusters)
        yield _dendrogram(tree, ids)
    if (eigenvalues := model.laplacian_eigenvalues()) is not None and len(eigenvalues):
        yield _spectrum(eigenvalues, model.own.n_clusters)


def _criterion_curves(choice: Mapping[str, Any]) -> Iterator[Picture]:
    table, best = choice["table"], choice["best_k"]
    for name, pick in choice["picks"].items():
        if name not in table:
            continue
        title, meaning, sign, *_ = CRITERIA[name]
        verdict = f"It chose k={pick:,}." if name == choice["criterion"] else f"It prefers k={pick:,}."
        caption = f"{meaning} {'Higher' if sign > 0 else 'Lower'} is better. {verdict}"
        yield _criterion_curve(title, caption, table, name, best, pick)
    if "inertia" in table:
        caption = "The sum of squared distances to the clusters' means. It falls with every k, so look for an elbow."
        yield _criterion_curve("Inertia", caption, table, "inertia", best, None)


def _convergence(measure: str, values: Sequence[float], converged: bool | None) -> Picture:
    steps, heights = np.arange(1, len(values) + 1), np.array(values, np.float64)
    with new_axes(SMALL) as axes:
        if heights.min() >= 0 and heights.max() > 100 * (least := heights[heights > 0].min(initial=np.inf)):
            heights = _on_log_scale(axes, np.maximum(heights, least / 10))
        axes.plot(steps, heights, color=INK, marker="o" if len(steps) < 40 else "", markersize=3)
        _integer_x_axis(axes, "step")
        ending = {True: " It converged.", False: " It had not converged.", None: ""}[converged]
        return Picture("Convergence", f"{measure[0].upper()}{measure[1:]}, at each step.{ending}", data_url(axes))


def _criterion_curve(title: str, caption: str, table: Mapping[str, Any], name: str, best: int, pick: Any) -> Picture:
    """Plot one column of the table of candidates, with a line at the `best` k and a ring at the column's own `pick`."""
    ks, values = np.array(table["k"]), np.array(table[name], np.float64)
    with new_axes(SMALL) as axes:
        if errors := table.get(f"{name}_error"):
            spread = np.array(errors, np.float64)
            axes.fill_between(ks, values - spread, values + spread, color=INK, alpha=0.15, linewidth=0)
        axes.axvline(best, color=ACCENT, linewidth=1, linestyle="--")
        axes.plot(ks, values, color=INK, linewidth=1.2, marker="o" if len(ks) < 40 else "", markersize=2.5)
        axes.plot(ks[ks == pick], values[ks == pick], "o", color=ACCENT, fillstyle="none", markersize=8)
        _integer_x_axis(axes, "k")
        return Picture(title, caption, data_url(axes))


def _spectrum(eigenvalues: Array, n_clusters: int) -> Picture:
    eigenvalues = eigenvalues[: 2 * n_clusters + 8]
    ranks = np.arange(1, len(eigenvalues) + 1)
    with new_axes(SMALL) as axes:
        heights = _on_log_scale(axes, np.maximum(eigenvalues, _EIGENVALUE_FLOOR * eigenvalues.max() or 1e-9))
        axes.plot(ranks[:n_clusters], heights[:n_clusters], "o", color=ACCENT, markersize=4)
        axes.plot(ranks[n_clusters:], heights[n_clusters:], "o", color=INK, markersize=3)
        _integer_x_axis(axes, "rank")
        caption = (
            "The smallest eigenvalues of the Laplacian on a log scale, with those near 0 at the bottom. "
            "The clusters are well separated if the next eigenvalue is many times the last one in use (orange)."
        )
        return Picture("Spectrum", caption, data_url(axes))


def _dendrogram(tree: Any, ids: Sequence[int]) -> Picture:
    """Draw the result of `Model.dendrogram`, cut into the clusters that have these ids."""
    from bigclust.centroids.hierarchy.drawing import draw_dendrogram

    with new_axes(_WIDE, bottom=0.8) as axes:
        draw_dendrogram(tree, axes, len(ids), colours=list(map(colour, ids)))
        caption = "The last merges, in the clusters' colours. The dashed line is the cut."
        return Picture("Dendrogram", caption, data_url(axes), is_wide=True)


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
