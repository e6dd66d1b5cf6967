"""Projects a sample of the rows onto two dimensions, for the report's map."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.report.coordinates import observed_mean
from bigclust.report.formatting import brief, join_with_and, percent
from bigclust.report.samples import ClusterSamples
from bigclust.report.shortlist import KeptRows

# All of these were simply chosen.
_MAX_POINTS = 8000
_MIN_POINTS_PER_CLUSTER = 8
_OVERSAMPLING, _POWER_STEPS = 10, 6


class Projection(NamedTuple):
    points: Array
    clusters: Array
    axes: tuple[str, str]
    caption: str
    to_scale: bool = False
    """Whether to draw the two axes at one scale."""


def project(samples: ClusterSamples) -> Projection:
    """Use the columns themselves if there are one or two, and otherwise PCA or multiple correspondence analysis."""
    rows, n_drawn = _rows(samples)
    features = samples.numeric_features
    count = (
        f"all {rows.n_rows:,} rows" if rows.n_rows == samples.statistics.n_rows else f"a sample of {rows.n_rows:,} rows"
    )
    if len(features) == 1 and not rows.codes.size:
        height = np.random.default_rng(0).random(rows.n_rows)
        points = np.column_stack([samples.values_of(rows)[:, 0], height])
        return Projection(points, rows.clusters, (features[0].name, ""), f"The one column of {count}, spread out.")
    if len(features) == 2 and not rows.codes.size:
        across, up = (1, 0) if features[0].column.lower().startswith("lat") else (0, 1)
        points, axes = samples.values_of(rows)[:, [across, up]], (features[across].name, features[up].name)
        narrow, wide = sorted(feature.spread for feature in features)
        to_scale = wide < (1.25 if samples.fitted.preparation.scaling else 10) * narrow
        return Projection(points, rows.clusters, axes, f"The two columns of {count}.", to_scale)

    x = samples.embed(rows)
    # The rows that were added for small clusters would turn the axes towards those.
    mean = observed_mean(x[:n_drawn])
    x, method = np.nan_to_num(x - mean), "Principal components"
    if not features:  # The chi-squared metric rotation PCA of one-hot columns into MCA.
        x, method = x / np.sqrt(np.where(mean > 0, mean, np.inf)), "Multiple correspondence analysis"
    directions, shares = _principal_axes(x[:n_drawn])
    first, second = (
        f"{percent(round(shares[axis], 3))} of the variance{_leading_columns(samples, directions[:, axis])}"
        for axis in range(2)
    )
    caption = f"{method} of {count}. Clusters that overlap here may differ in other directions."
    return Projection(x @ directions, rows.clusters, (first, second), caption)


def _rows(samples: ClusterSamples) -> tuple[KeptRows, int]:
    """Return a random sample followed by a few rows of each cluster that it almost missed, and the sample's size."""
    sample, members = samples.statistics.shortlists[:2]
    drawn = sample.rows._replace(ids=None).pick(np.argsort(sample.keys)[:_MAX_POINTS])
    counts = np.bincount(drawn.clusters + 1, minlength=len(samples.statistics.counts))
    extra = [rows[counts[group] : _MIN_POINTS_PER_CLUSTER] for group, rows in members.by_group().items()]
    added = members.rows._replace(ids=None).pick(np.concatenate([np.arange(0), *extra])[:_MAX_POINTS])
    return KeptRows.joined([drawn, added]), drawn.n_rows


def _leading_columns(samples: ClusterSamples, direction: Array) -> str:
    """Return the end of an axis's label, which names up to three columns if they make up half of the axis."""
    names, parts = samples.column_names, np.bincount(samples.axis_columns, np.square(direction))
    order = np.argsort(-parts, kind="stable")[:3]
    count = 1 + np.searchsorted(np.cumsum(parts[order]), 0.5)
    return f": mostly {join_with_and([brief(names[n], 24) for n in order[:count]])}" if count <= len(order) else ""


def _principal_axes(x: Array) -> tuple[Array, Array]:
    """Return two principal directions of centred rows and their shares of the variance, by subspace iteration."""
    directions, shares, scale = np.zeros((x.shape[1], 2)), np.zeros(2), np.abs(x).max(initial=0)
    if scale == 0:
        return directions, shares
    x, basis = x / scale, np.random.default_rng(0).normal(size=(x.shape[1], 2 + _OVERSAMPLING))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(x.T @ (x @ basis)).Q
    scores = x @ basis
    variances, rotation = np.linalg.eigh(scores.T @ scores)
    found = min(2, len(variances))
    directions[:, :found] = basis @ rotation[:, ::-1][:, :found]
    shares[:found] = np.maximum(variances[::-1][:found], 0) / np.square(x).sum()
    return directions, shares
