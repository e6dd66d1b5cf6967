"""The sampled rows behind a verdict, in coordinates where Euclidean distance is much like the model's."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, filled, is_sparse
from bigclust.distances.metrics import METRICS, resolve
from bigclust.fit.fitted import Fitted
from bigclust.report.coordinates import deviations, observed_mean, periods_of, unprojected, with_angles_on_circles


class SampledRows(NamedTuple):
    numbers: Matrix
    """Missing values are filled in by their columns' means."""
    categories: list[Array]
    """The one-hot encoding of each categorical column."""
    is_complete: Array
    """Whether a row had all its numbers."""
    weights: Array
    clusters: Array
    dtype: Any
    """The type in which the model has its rows."""

    @staticmethod
    def of(fitted: Fitted, raw: Block, weights: Array, clusters: Array) -> "SampledRows":
        x, widths = _coordinates(fitted, raw), fitted.preparation.one_hot_widths
        if is_sparse(x):
            return SampledRows(x / (abs(x).max() or 1), [], np.ones(raw.n_rows, bool), weights, clusters, raw.x.dtype)
        numbers, *categories = np.split(x, np.cumsum([raw.x.shape[1], *widths])[:-1], axis=1) if widths else [x]
        if fitted.model.is_scale_invariant:
            numbers = numbers / deviations(numbers)
        numbers = with_angles_on_circles(numbers, raw.x, periods_of(fitted))
        parts = [filled(part, observed_mean(part)) if np.isnan(part).any() else part for part in (numbers, *categories)]
        # One unit for all columns changes no result, and keeps squares of tiny or huge values in range.
        unit = max(np.abs(part).max(initial=0) for part in parts) or 1
        numbers, *categories = (part / unit for part in parts)
        return SampledRows(numbers, categories, ~np.isnan(raw.x).any(axis=1), weights, clusters, raw.x.dtype)

    @property
    def n_rows(self) -> int:
        return len(self.clusters)

    @property
    def x(self) -> Matrix:
        return np.hstack([self.numbers, *self.categories]) if self.categories else self.numbers

    def pick(self, rows: Array) -> "SampledRows":
        categories = [column[rows] for column in self.categories]
        return SampledRows(
            self.numbers[rows], categories, self.is_complete[rows], self.weights[rows], self.clusters[rows], self.dtype
        )


def has_coordinates(fitted: Fitted) -> bool:
    """Return whether the rows are points in space, and not the nodes of a graph or strings to compare."""
    settings = (str(fitted.parameters.get(name)) for name in ("metric", "affinity", "kernel"))
    is_pairwise = any(setting.startswith(("precomputed", "levenshtein", "edit")) for setting in settings)
    return not (is_pairwise or fitted.model.columns_are_affinities)


def _coordinates(fitted: Fitted, raw: Block) -> Matrix:
    if fitted.preparation.categories or periods_of(fitted):
        return unprojected(fitted).apply(raw).x.astype(np.float64)
    block, name = fitted.preparation.apply(raw), fitted.parameters.get("metric")
    if coordinates := fitted.model.coordinates():
        return coordinates.to_vectors(block.x)
    if isinstance(name, str) and name in METRICS:
        metric = resolve(name, fitted.parameters.get("metric_params"))
        block = metric.embed(block) if metric.euclidean and not metric.learns else block
    return block.x.astype(np.float64)
