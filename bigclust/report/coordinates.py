"""The coordinates in which the report draws and compares rows."""

from dataclasses import replace

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.fit.fitted import Fitted
from bigclust.prepare.preparation import Preparation


def unprojected(fitted: Fitted, clip: bool = True) -> Preparation:
    """Return the model's preparation with no projection and with one-hot encoding, so that every axis has a name.

    Without `clip`, the extreme values of heavy-tailed columns stay extreme.
    """
    preparation, scaling = fitted.preparation, fitted.preparation.scaling
    return replace(
        preparation,
        scaling=scaling if clip or scaling is None else replace(scaling, clip=np.inf),
        one_hot_value=preparation.one_hot_value or 1.0,
        affine=preparation.curves.evaluating(is_weighted=True) if preparation.curves else None,
        normalize=preparation.normalize or fitted.model.uses_cosine_distance,
    )


def densest(x: Array, count: int) -> Array:
    """Return the `count` rows that are closest to their nearest fifth of `x`, preferring complete rows.

    These are typical even of a ring, in which the rows nearest to the mean are outliers.
    """
    squares = np.sort(Points(x).squares(x), axis=1)[:, : 2 + len(x) // 5].sum(axis=1)
    return np.lexsort((squares, np.isnan(x).sum(axis=1)))[:count]


def observed_mean(x: Array) -> Array:
    """Return the mean of each column's observed values, or 0 for a column with none."""
    return np.nansum(x, axis=0) / np.maximum(np.count_nonzero(x == x, axis=0), 1)


def deviations(x: Array) -> Array:
    """Return the standard deviation of each column's observed values, or 1 for a column that does not vary."""
    found = np.sqrt(observed_mean(np.square(x - observed_mean(x))))
    return np.where(found > 0, found, 1)


def periods_of(fitted: Fitted) -> dict[int, float]:
    """Return the period of each circular column, by its position in `Block.x`."""
    return {position: column.period for position, column in fitted.model.circular_columns().items()}


def with_angles_on_circles(x: Array, raw: Array, periods: dict[int, float]) -> Array:
    """Replace each circular column of `x` by the cosine of its `raw` value, and append its sine."""
    if not (circular := list(periods)):
        return x
    # On this radius, evenly spread angles vary as much as two standardised numbers do.
    points = np.sqrt(2) * np.exp(2j * np.pi * raw[:, circular] / list(periods.values()))
    x = np.column_stack([x, points.imag])
    x[:, circular] = points.real
    return x


def group_means(x: Array, groups: Array) -> Array:
    """Return the mean of the rows in each group. The groups are numbered from 0, and none is empty."""
    sizes = np.bincount(groups)
    sums = np.add.reduceat(x[np.argsort(groups, kind="stable")], sizes.cumsum() - sizes)
    return sums / sizes[:, None].astype(x.dtype)
