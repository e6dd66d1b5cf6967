"""Measures how far each cluster differs from the other rows, in each feature."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.prepare.categories import OTHER
from bigclust.report.features import Feature
from bigclust.report.samples import RANGE_SHARE, ClusterSamples


class Contrasts(NamedTuple):
    """Each array has a column for each feature and, except for `overall`, a row for each cluster."""

    features: list[Feature]
    values: Array
    overall: Array
    effects: Array
    """An effect size from -1 to 1: how far the cluster lies below or above the other rows."""
    importances: Array
    """How much each feature is worth mentioning. The factors in its formulas are heuristics."""
    narrowness: Array
    """From 0 to 1: how few of the other rows lie in the range that holds most of the cluster."""


def contrasts_of(samples: ClusterSamples, rates: Contrasts) -> Contrasts:
    """Return the contrasts of the numbers, followed by the result of `rate_contrasts`."""
    numbers = _means(samples) if samples.sparse else _medians(samples)
    return Contrasts(numbers.features + rates.features, *map(np.hstack, zip(numbers[1:], rates[1:], strict=True)))


def _medians(samples: ClusterSamples) -> Contrasts:
    """Compare the medians of the numbers, except that flags of 0 and 1 are compared by their rates."""
    features, ranks = samples.numeric_features, samples.overall.ranks
    medians, overall = samples.quartiles[:, 1].copy(), samples.overall_quartiles[1].copy()
    # Ranks do not depend on units or heavy tails. Where several effects reach 1, the plain difference orders them.
    effects = _against_the_rest(samples, np.where(medians == overall, 0, 2 * ranks(medians) - 1))
    effects, differences = np.copysign(effects, medians - overall), np.nan_to_num(np.abs(medians - overall))
    narrowness = _narrowness(samples)
    for position in samples.periods:  # An angle is never high or low.
        effects[:, position] = 0
        for values in medians, overall:
            values[..., position] = features[position].wrapped(values[..., position])
    relative = ratio(differences, differences + [feature.spread for feature in features])
    importances = np.maximum(np.abs(effects) + 0.3 * relative, 0.8 * narrowness)
    if flags := [position for position, feature in enumerate(features) if feature.is_rate]:
        medians[:, flags], overall[flags] = (means[..., flags] for means in samples.means)
        effects[:, flags], narrowness[:, flags] = _against_the_rest(samples, (medians - overall)[:, flags]), 0
        importances[:, flags] = _importances_of_rates(effects[:, flags])
    return Contrasts(features, medians, overall, effects, importances, narrowness)


def _narrowness(samples: ClusterSamples) -> Array:
    """Return `Contrasts.narrowness` of the numbers."""
    low, high = samples.ranges[:, 0], samples.ranges[:, 1]
    inside = samples.overall.ranks(high, ties=1) - samples.overall.ranks(low, ties=0)
    inside = np.where(inside < 0, inside + 1, inside)  # This range of an angle crosses the cut in its circle.
    narrowness = _against_the_rest(samples, 1 - inside / RANGE_SHARE)
    return np.where(np.isnan(low), 0, narrowness.clip(0))


def _means(samples: ClusterSamples) -> Contrasts:
    """Compare the means of sparse numbers, whose medians would all be 0."""
    own, overall = (means[..., samples.numbers] for means in samples.means)
    effects = _against_the_rest(samples, ratio(own - overall, np.maximum(np.abs(own), np.abs(overall))))
    relative = ratio(np.abs(own - overall), np.abs(own - overall).max(axis=1, keepdims=True))
    importances = np.where(effects > 0, 1, -0.5) * effects * relative
    return Contrasts(samples.numeric_features, own, overall, effects, importances, np.zeros_like(own))


def rate_contrasts(samples: ClusterSamples) -> Contrasts:
    """Compare the share of the weight that has each category, or lacks each column. Rates of 0 overall are left out."""
    preparation, sums, levels = samples.fitted.preparation, samples.statistics.sums, samples.statistics.levels
    features = [
        Feature("level", name, level)
        for name, known in zip(preparation.selection.text, preparation.categories, strict=True)
        for level in (*known.levels[: known.n_frequent], OTHER)
    ]
    features += [Feature("missing", number.column, vector=number.vector) for number in samples.numeric_features]
    features += [Feature("missing", name) for name in preparation.selection.text]
    totals = samples.statistics.weights[:, None]
    missing = totals - np.broadcast_to(sums.weights, sums.sums.shape)[:, samples.numbers]
    missing *= missing > 1e-9 * totals  # A smaller weight is only rounding error.
    weights = np.hstack([*(table[:, :-1] for table in levels), missing, *(table[:, -1:] for table in levels)])
    used = np.flatnonzero(weights.any(axis=0))
    values = ratio(weights[:, used], totals)[samples.clusters].round(12)
    overall = ratio(weights[:, used].sum(axis=0), totals.sum()).round(12)
    effects = _against_the_rest(samples, values - overall)
    features = [features[number] for number in used]
    return Contrasts(features, values, overall, effects, _importances_of_rates(effects), np.zeros_like(values))


def _importances_of_rates(effects: Array) -> Array:
    """Weigh a high rate above a low one, since what a cluster has says more about it than what it lacks."""
    return np.where(effects > 0, 1.2, -0.6) * effects


def _against_the_rest(samples: ClusterSamples, excess: Array) -> Array:
    """Scale up differences from the overall value, from which a large cluster cannot differ by much."""
    return np.clip(np.nan_to_num(excess) / np.maximum(1 - samples.shares, 0.25)[:, None], -1, 1)
