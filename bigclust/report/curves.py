"""Each cluster's mean curve, where the rows are curves or the cells of a cube."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.schema import Axis
from bigclust.report.formatting import brief, figure
from bigclust.report.samples import RANGE_SHARE, ClusterSamples

_MOST_PANELS = 6  # This was simply chosen.


class MeanCurves(NamedTuple):
    """The arrays have a row for each of `ClusterSamples.clusters`, and a column for each point of `axis`."""

    name: str
    axis: Axis
    means: Array
    low: Array
    high: Array
    caption: str

    def describe(self, position: int) -> str:
        """Say where a cluster's mean curve is highest and lowest."""
        if np.isnan(mean := self.means[position]).all():
            return ""
        spread, labels = np.nanmax(self.means) - np.nanmin(self.means), self.axis.shown()
        digits = int(np.clip(np.log10((np.nanmax(np.abs(mean)) or 1) / (spread or 1)) + 3, 3, 9))
        high, low = (
            f"{figure(mean[n], digits)} at {brief(labels[n])}" for n in (np.nanargmax(mean), np.nanargmin(mean))
        )
        average = figure(np.nanmean(mean), digits)
        return f"{brief(self.name) or 'The curve'} averages {average}, with a peak of {high} and a low of {low}."


def mean_curves(samples: ClusterSamples) -> list[MeanCurves]:
    """Return the curves in the input's units: one for each variable, and for each place along any other axes."""
    if not (cube := samples.fitted.preparation.schema.cube):
        return []
    if cube.axes:
        axis, names = cube.axes[-1], type(cube)(cube.variables, cube.axes[:-1]).names()
    else:
        axis, names = Axis("variable", len(cube.variables), cube.variables), [""]
    caption = f"The line is a cluster's mean, and its band holds the middle {RANGE_SHARE:.0%} of its rows."
    means, low, high = (
        array.reshape(len(array), -1, axis.size) for array in (samples.means[0], *samples.ranges.swapaxes(0, 1))
    )
    return [
        MeanCurves(name, axis, means[:, n], low[:, n], high[:, n], caption)
        for n, name in enumerate(names[:_MOST_PANELS])
    ]
