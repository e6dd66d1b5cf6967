"""Finds the most unusual rows, and the columns that make them so."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, filled
from bigclust.core.points import Points
from bigclust.distances.neighbours import top_k
from bigclust.prepare.categories import UNSEEN
from bigclust.report.coordinates import observed_mean
from bigclust.report.features import Feature
from bigclust.report.formatting import percent
from bigclust.report.profile import ClusterProfile
from bigclust.report.quantiles import EmpiricalDistribution
from bigclust.report.samples import ClusterSamples
from bigclust.report.shortlist import KeptRows

# All of these are heuristics.
_MAX_SHOWN = 12
_MAX_FROM_TINY_CLUSTERS, _MAX_FROM_ONE_TINY_CLUSTER = 512, 3
_MAX_REFERENCE_ROWS = 4096
_ROWS_FOR_USUAL_DISTANCE = 256
_N_NEIGHBOURS = 5
_MIN_CONTRIBUTION = 0.1


class UnusualRow(NamedTuple):
    name: Any
    cluster: int
    distance: float
    """The distance from the ordinary rows, in prepared units."""
    reasons: list[tuple[str, float]]
    """The row's values in the columns that contribute most, with their shares of the squared distance."""
    text: str


def unusual_rows(profile: ClusterProfile) -> tuple[list[UnusualRow], float]:
    """Return the unusual rows, the farthest first, and the median distance of an ordinary row.

    Distances are measured from the clusters that are not tiny, so that a row with a cluster to itself still ranks high.
    """
    samples, texts = profile.samples, profile.extras.texts
    sample, members, _, outliers, extremes, _ = samples.statistics.shortlists
    tiny = np.append(samples.statistics.tiny(), True)  # The rows in no cluster count as a tiny one.
    few = [rows[:_MAX_FROM_ONE_TINY_CLUSTER] for cluster, rows in members.by_cluster().items() if tiny[cluster]]
    isolated = members.rows.pick(np.concatenate([np.arange(0), *sorted(few, key=len)])[:_MAX_FROM_TINY_CLUSTERS])
    candidates, order = KeptRows.joined([outliers.rows, extremes.rows, isolated]), np.argsort(sample.keys)
    ordinary = sample.rows.pick(order[~tiny[sample.rows.clusters[order]]][:_MAX_REFERENCE_ROWS])
    if ordinary.n_rows <= _N_NEIGHBOURS:
        return [], 0.0

    x, ordinary_x = samples.embed(candidates, clip=False), samples.embed(ordinary, clip=False)
    # Centres are preferred, since they agree with the labels' distances. Any other model is measured by ordinary rows.
    centres = _centres(samples, x.shape[1])
    if centres is None:
        points, count = Points(filled(ordinary_x, observed_mean(ordinary_x))), _N_NEIGHBOURS
    else:
        points, count = Points(centres), 1
    squares, nearest = _squares_by_axis(x, points, count)
    usual, _ = _squares_by_axis(ordinary_x[:_ROWS_FOR_USUAL_DISTANCE], points, count)
    distances = np.sqrt(squares.sum(axis=1))
    # A row can be on several shortlists, and copies of a row say nothing new.
    distinct = np.sort(np.unique(np.nan_to_num(x), axis=0, return_index=True)[1])
    farthest, found = distinct[np.argsort(-distances[distinct], kind="stable")][:_MAX_SHOWN], []
    for position in farthest[distances[farthest] > 0]:
        row, cluster = candidates.pick(position[None]), int(candidates.clusters[position])
        neighbours = ordinary.pick(nearest[position]) if centres is None else None
        baseline = partial(_baseline, samples, neighbours, None if tiny[cluster] else cluster)
        reasons = _reasons(samples, row, squares[position], profile.describers[0].is_shown, baseline)
        text = texts.of_outliers.get((row.files[0], int(row.positions[0])), "") if texts else ""
        found.append(UnusualRow(row.names()[0], cluster, float(distances[position]), reasons, text))
    return found, float(np.sqrt(np.median(usual.sum(axis=1))))


def _centres(samples: ClusterSamples, width: int) -> Array | None:
    """Return the centres of the clusters that are not tiny, if they define the model in the report's coordinates."""
    preparation, model, statistics = samples.fitted.preparation, samples.fitted.model, samples.statistics
    centres = None if model.coordinates() else model.defining_centres()
    if centres is None or preparation.affine or preparation.width != width or model.is_scale_invariant:
        return None
    return centres[(statistics.sizes > 0) & ~statistics.tiny()].astype(np.float64, copy=False)


def _squares_by_axis(x: Array, points: Points, count: int) -> tuple[Array, Array]:
    """Return each row's mean squared difference from its `count` nearest points along each axis, and those points."""
    nearest = top_k(x, points, count).indices
    return np.nan_to_num(sum(np.square(x - points.values[each]) for each in nearest.T) / count), nearest


def _baseline(samples: ClusterSamples, neighbours: KeptRows | None, cluster: int | None) -> tuple[str, Array]:
    """Return the medians to compare a row with: those of its `neighbours`, of its `cluster` or else of all rows."""
    if neighbours is not None:
        distribution = EmpiricalDistribution(samples.values_of(neighbours), np.ones(neighbours.n_rows), samples.periods)
        return "rows near it have", distribution.quantiles(np.array([0.5]))[0]
    if cluster in samples.clusters:
        return "its cluster's median is", samples.quartiles[samples.clusters == cluster][0, 1]
    return "the median is", samples.overall_quartiles[1]


def _reasons(
    samples: ClusterSamples, row: KeptRows, squares: Array, is_shown: Array, baseline: Callable[[], tuple[str, Array]]
) -> list[tuple[str, float]]:
    """Return `UnusualRow.reasons`. The `baseline` is computed only if a number is among them."""
    shares = np.bincount(samples.axis_columns, squares) / squares.sum()
    reasons: list[tuple[str, float]] = []
    shares[: len(samples.numbers)] *= is_shown[: len(samples.numbers)]
    for column in np.argsort(-shares, kind="stable")[:3]:
        if not shares[column] or (reasons and shares[column] < _MIN_CONTRIBUTION):
            break
        if (text_column := column - len(samples.numbers)) < 0:
            feature, value = samples.numeric_features[column], float(samples.values_of(row)[0, column])
            feature = feature._replace(kind="number") if feature.is_rate else feature
            words, medians = baseline()
            text = f"{feature.name} = {feature.format(value)} ({words} {feature.format(medians[column])})"
        else:
            known, code = samples.fitted.preparation.categories[text_column], row.codes[0, text_column]
            feature = Feature("level", samples.column_names[column], (*known.levels, UNSEEN)[code])
            frequency = np.append(known.weights, 0)[code] / known.weights.sum()
            text = f"{feature.name} (as in {percent(frequency)} of the training rows)"
        reasons.append((text, float(shares[column].round(2))))
    return reasons
