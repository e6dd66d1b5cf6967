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
        affine=None,
        normalize=preparation.normalize or fitted.model.uses_cosine_distance,
    )


def densest(x: Array, count: int) -> Array:
    """Return the `count` rows that are closest to their nearest fifth of `x`, preferring complete rows.

    These are typical even of a ring, whose rows nearest to the mean are its strays.
    """
    squares = np.sort(Points(x).squares(x), axis=1)[:, : 2 + len(x) // 5].sum(axis=1)
    return np.lexsort((squares, np.isnan(x).sum(axis=1)))[:count]


def observed_mean(x: Array) -> Array:
    """Return the mean of each column's observed values, or 0 for a column with none."""
    return np.nansum(x, axis=0) / np.maximum(np.count_nonzero(x == x, axis=0), 1)
