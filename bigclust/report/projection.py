"""A sample of the rows, laid out in two dimensions."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.report.formatting import brief, percent, series
from bigclust.report.profile import ClusterProfile
from bigclust.report.shortlist import Rows
from bigclust.report.space import observed_mean

_MOST_POINTS = 8000
_FEWEST_POINTS_OF_A_CLUSTER = 8
_SPARE_AXES, _POWER_STEPS = 10, 6


class Projection(NamedTuple):
    points: Array
    clusters: Array
    axes: tuple[str, str]
    caption: str
    to_scale: bool = False
    """Whether to draw the two axes at one scale."""


def project(portrait: ClusterProfile) -> Projection:
    rows, n_drawn = _rows(portrait)
    features = portrait.number_features
    count = (
        f"all {rows.n_rows:,} rows"
        if rows.n_rows == portrait.statistics.n_rows
        else f"a sample of {rows.n_rows:,} rows"
    )
    if len(features) == 1 and not rows.codes.size:
        height = np.random.default_rng(0).random(rows.n_rows)
        points = np.column_stack([portrait.values_of(rows)[:, 0], height])
        return Projection(points, rows.clusters, (features[0].name, ""), f"The one column of {count}, spread out.")
    if len(features) == 2 and not rows.codes.size:
        across, up = (1, 0) if features[0].column.lower().startswith("lat") else (0, 1)
        points, axes = portrait.values_of(rows)[:, [across, up]], (features[across].name, features[up].name)
        narrow, wide = sorted(feature.spread for feature in features)
        to_scale = wide < (1.25 if portrait.fitted.preparation.scaling else 10) * narrow
        return Projection(points, rows.clusters, axes, f"The two columns of {count}.", to_scale)

    x = portrait.embed(rows)
    # The rows that were added for small clusters would turn the axes towards those.
    mean = observed_mean(x[:n_drawn])
    x, how = np.nan_to_num(x - mean), "Principal components"
    if not features:  # The chi-squared metric turns PCA of the indicators into MCA.
        x, how = x / np.sqrt(np.where(mean > 0, mean, np.inf)), "Multiple correspondence analysis"
    directions, shares = _leading_axes(x[:n_drawn])
    first, second = (
        f"{percent(round(shares[axis], 3))} of the variance{_leading_columns(portrait, directions[:, axis])}"
        for axis in range(2)
    )
    caption = f"{how} of {count}. Clusters that overlap here may differ in other directions."
    return Projection(x @ directions, rows.clusters, (first, second), caption)


def _rows(portrait: ClusterProfile) -> tuple[Rows, int]:
    """A uniform sample, its size, and after it a few rows of each cluster that it all but missed."""
    sample, members = portrait.statistics.shortlists[:2]
    drawn = sample.rows._replace(ids=None).pick(np.argsort(sample.keys)[:_MOST_POINTS])
    counts = np.bincount(drawn.clusters + 1, minlength=len(portrait.statistics.counts))
    extra = [rows[counts[group] : _FEWEST_POINTS_OF_A_CLUSTER] for group, rows in members.by_group().items()]
    added = members.rows._replace(ids=None).pick(np.concatenate([np.empty(0, np.intp), *extra])[:_MOST_POINTS])
    return drawn.join(added), drawn.n_rows


def _leading_columns(portrait: ClusterProfile, direction: Array) -> str:
    """The end of an axis's label, where a few columns make up most of it."""
    names = [*(feature.column for feature in portrait.number_features), *portrait.fitted.preparation.selection.text]
    parts = np.bincount(portrait.owners, np.square(direction))
    order = np.argsort(-parts, kind="stable")[:3]
    count = 1 + np.searchsorted(np.cumsum(parts[order]), 0.5)
    return f": mostly {series([brief(names[n], 24) for n in order[:count]])}" if count <= len(order) else ""


def _leading_axes(x: Array) -> tuple[Array, Array]:
    """Two principal directions of centred rows, and their shares of the variance, by subspace iteration."""
    directions, shares, reach = np.zeros((x.shape[1], 2)), np.zeros(2), np.abs(x).max(initial=0)
    if reach == 0:
        return directions, shares
    x, basis = x / reach, np.random.default_rng(0).normal(size=(x.shape[1], 2 + _SPARE_AXES))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(x.T @ (x @ basis)).Q
    scores = x @ basis
    variances, turns = np.linalg.eigh(scores.T @ scores)
    found = min(2, len(variances))
    directions[:, :found] = basis @ turns[:, ::-1][:, :found]
    shares[:found] = np.maximum(variances[::-1][:found], 0) / np.square(x).sum()
    return directions, shares
