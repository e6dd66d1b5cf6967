"""The coordinates in which rows are drawn and compared: the prepared ones, but with every axis still a named column."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.fit.fitted import Fitted
from bigclust.prepare.preparation import Preparation


class Space(NamedTuple):
    preparation: Preparation

    @staticmethod
    def of(fitted: Fitted) -> "Space":
        """Nothing is projected, and categories are always indicators."""
        preparation = fitted.preparation
        return Space(
            replace(
                preparation,
                indicator=preparation.indicator or 1.0,
                affine=None,
                normalize=preparation.normalize or fitted.parameters.get("metric") == "cosine",
            )
        )

    def unclipped(self) -> "Space":
        """Where an extreme value stays extreme."""
        scaling = self.preparation.scaling
        return Space(replace(self.preparation, scaling=scaling and replace(scaling, clip=np.inf)))

    def apply(self, raw: Block) -> Block:
        return self.preparation.apply(raw)


def ignores_units(fitted: Fitted) -> bool:
    """Whether the model would be the same if a column were rescaled."""
    return fitted.method in ("gaussian", "mixture") or fitted.parameters.get("metric") == "mahalanobis"


def angles(fitted: Fitted) -> dict[int, tuple[str, Any]]:
    """By their places in `Block.x`, the columns that a mixture takes as circular: their family and distribution."""
    parts = getattr(fitted.model, "parts", ()) if fitted.method == "mixture" else ()
    return {f.source: (f.family, part) for (f, *_), part in parts if hasattr(part, "period") and not f.is_text}


def measures_from_centres(fitted: Fitted) -> bool:
    """Whether a `distance` among the labels is to the cluster's centre, and not to some row nearby."""
    has_means = fitted.method == "hierarchical" and getattr(fitted.model, "means", None) is not None
    return has_means or fitted.method in ("kmeans", "bisecting", "fuzzy", "streaming")


def densest(x: Array, count: int) -> Array:
    """Which of a few rows are closest to their nearest fifth. Those nearest a ring's middle would be its strays."""
    squares = np.sort(Points(x).squares(x), axis=1)[:, : 2 + len(x) // 5].sum(axis=1)
    return np.lexsort((squares, np.isnan(x).sum(axis=1)))[:count]


def observed_mean(x: Array) -> Array:
    """Of each column; 0 for one with no values."""
    return np.nansum(x, axis=0) / np.maximum(np.count_nonzero(x == x, axis=0), 1)
