"""Each cluster's mean curve, where the rows are curves, the cells of a cube, or compared by correlation."""

import re
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.schema import Axis, CubeSchema
from bigclust.distances.maps import centred_unit_rows
from bigclust.report.described import SURE_EMBEDDING_WIDTH
from bigclust.report.formatting import brief, figure
from bigclust.report.quantiles import EmpiricalDistribution
from bigclust.report.samples import RANGE, RANGE_SHARE, ClusterSamples

# These are heuristics.
_MOST_PANELS = 6
_SHAPE_ROWS, _SHAPE_ROWS_EACH = 4000, 64


class MeanCurves(NamedTuple):
    """The arrays have a row for each of `ClusterSamples.clusters`, and a column for each point of `axis`."""

    name: str
    axis: Axis
    means: Array
    low: Array
    high: Array
    caption: str
    is_shape: bool
    """Whether the curves are normalised or differentiated, so that their level says nothing."""

    def describe(self, position: int) -> str:
        """Say where a cluster's mean curve is highest and lowest."""
        if np.isnan(mean := self.means[position]).all():
            return ""
        name, high, low = brief(self.name or "the curve"), np.nanargmax(mean), np.nanargmin(mean)
        name = name[0].upper() + name[1:] if name.startswith("the ") else name
        labels = self.axis.shown()[high], self.axis.shown()[low]  # A bare number needs the name of its axis.
        peak, trough = (brief(f"{self.axis.name} {one}" if re.fullmatch(r"-?[\d.]+", one) else one) for one in labels)
        if self.is_shape:
            return f"{name} peaks at {peak}, and is lowest at {trough}."
        spread = np.nanmax(self.means) - np.nanmin(self.means)
        digits = int(np.clip(np.log10((np.nanmax(np.abs(mean)) or 1) / (spread or 1)) + 3, 3, 9))
        average, most, least = (figure(value, digits) for value in (np.nanmean(mean), mean[high], mean[low]))
        return f"{name} averages {average}, with a peak of {most} at {peak} and a low of {least} at {trough}."


def mean_curves(samples: ClusterSamples) -> list[MeanCurves]:
    """Return a panel for each curve of a row. Where only their shapes are compared, panels of those come first."""
    if not (layout := _layout(samples)):
        return []
    axis, names = layout
    band = f"The line is a cluster's mean, and its band holds the middle {RANGE_SHARE:.0%} of its rows."

    def panels(names: list[str], figures: Any, caption: str, is_shape: bool) -> list[MeanCurves]:
        means, low, high = (array.reshape(len(array), -1, axis.size) for array in figures)
        shown = enumerate(names[:_MOST_PANELS])
        return [MeanCurves(name, axis, means[:, n], low[:, n], high[:, n], caption, is_shape) for n, name in shown]

    curves, plain = samples.fitted.preparation.curves, (samples.means[0], *samples.ranges.swapaxes(0, 1))
    compares_shapes = samples.fitted.model.uses_correlation or (curves and curves.changes_shape)
    if not (compares_shapes and samples.shares[samples.clusters >= 0].any()):  # Shapes are sampled from the clusters.
        return panels(names, plain, band, False)
    derivative = ("", "the slope of ", "the curvature of ")[curves.derivative if curves else 0]
    shapes = [derivative + (name or "the curve") for name in names]
    return [
        *panels(shapes, _shape_figures(samples), f"The curves as they are compared, from a sample. {band}", True),
        *panels(names, plain, "The same clusters, in the input's own units.", False),
    ]


def _layout(samples: ClusterSamples) -> tuple[Axis, list[str]] | None:
    """Return the axis along which the rows are curves, and the name of each curve in a row."""
    preparation = samples.fitted.preparation
    cube, selection = preparation.schema.cube, preparation.selection
    if cube and cube.axes:
        return cube.axes[-1], CubeSchema(cube.variables, cube.axes[:-1]).names()
    if cube:
        return Axis("variable", len(cube.variables), cube.variables), [""]
    if preparation.curves:
        return preparation.curves.axis, [selection.numbers[0] if len(selection.numbers) == 1 else ""]
    if samples.fitted.model.uses_correlation and preparation.changes_nothing and selection.width < SURE_EMBEDDING_WIDTH:
        return Axis("column", selection.width, tuple(samples.column_names)), [""]
    return None


def _shape_figures(samples: ClusterSamples) -> Array:
    """Return the means and the two ends of the central range of the normalised or differentiated curves."""
    rows, preparation = samples.stratified_rows(_SHAPE_ROWS, _SHAPE_ROWS_EACH), samples.fitted.preparation
    block = rows.block(preparation)
    if curves := preparation.curves:
        block = curves.evaluating(is_weighted=False).apply(curves.apply(block))
    x = centred_unit_rows(block).x * np.sqrt(block.x.shape[1]) if samples.fitted.model.uses_correlation else block.x
    figures = np.full((3, len(samples.clusters), x.shape[1]), np.nan)
    for position, cluster in enumerate(samples.clusters):
        if len(weights := rows.weights[own := rows.clusters == cluster]):
            figures[0, position] = ratio(weights @ np.nan_to_num(x[own]), weights @ ~np.isnan(x[own]), np.nan)
            figures[1:, position] = EmpiricalDistribution(x[own], weights, {}).quantiles(RANGE)
    return figures
