"""Measures how far each cluster differs from the other rows, in each feature."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.prepare.categories import OTHER
from bigclust.report.features import Feature
from bigclust.report.samples import ClusterSamples


class Contrasts(NamedTuple):
    """Each array has a column for each feature and, except for `overall`, a row for each cluster."""

    features: list[Feature]
    values: Array
    overall: Array
    effects: Array
    """An effect size from -1 to 1: how far the cluster lies below or above the other rows."""
    importances: Array
    """How much each feature is worth mentioning. The factors in their formulas were simply chosen."""


def contrasts_of(samples: ClusterSamples) -> Contrasts:
    """Return the contrasts of the numbers, then of the categories, then of the rates of missing values."""
    numbers, rates = _means(samples) if samples.sparse else _medians(samples), _rates(samples)
    return Contrasts(numbers.features + rates.features, *map(np.hstack, zip(numbers[1:], rates[1:], strict=True)))


def _medians(samples: ClusterSamples) -> Contrasts:
    quartiles, ranks = samples.quartiles, samples.overall.ranks
    medians, overall = quartiles[:, 1].copy(), samples.overall_quartiles[1].copy()
    # Ranks are blind to units and to heavy tails. Where they all saturate, the plain difference settles the order.
    effects = _against_the_rest(samples, np.where(medians == overall, 0, 2 * ranks(medians) - 1))
    effects, differences = np.copysign(effects, medians - overall), np.nan_to_num(np.abs(medians - overall))
    if circular := list(samples.periods):
        # An angle stands out where few of all the rows lie between the cluster's quartiles.
        within = (ranks(quartiles[:, 2]) - ranks(quartiles[:, 0])) % 1
        effects[:, circular] = _against_the_rest(samples, (1 - 2 * within).clip(0) * (differences > 0))[:, circular]
        for values in medians, overall:
            values[..., circular] %= list(samples.periods.values())
    relative = ratio(differences, differences + [feature.spread for feature in samples.numeric_features])
    return Contrasts(samples.numeric_features, medians, overall, effects, np.abs(effects) + 0.3 * relative)


def _means(samples: ClusterSamples) -> Contrasts:
    own, overall = (means[..., samples.numbers] for means in samples.means)
    effects = _against_the_rest(samples, ratio(own - overall, np.maximum(np.abs(own), np.abs(overall))))
    relative = ratio(np.abs(own - overall), np.abs(own - overall).max(axis=1, keepdims=True))
    return Contrasts(
        samples.numeric_features, own, overall, effects, np.where(effects > 0, 1, -0.5) * effects * relative
    )


def _rates(samples: ClusterSamples) -> Contrasts:
    """Compare the share of the weight that has each category, or lacks each column, where any row does."""
    preparation, sums, levels = samples.fitted.preparation, samples.statistics.sums, samples.statistics.levels
    features = [
        Feature("level", name, level)
        for name, known in zip(preparation.selection.text, preparation.categories, strict=True)
        for level in (*known.levels[: known.n_frequent], OTHER)
    ]
    features += [Feature("missing", name) for name in samples.column_names]
    totals = samples.statistics.weights[:, None]
    missing = totals - np.broadcast_to(sums.weights, sums.sums.shape)[:, samples.numbers]
    missing *= missing > 1e-9 * totals  # Any less is rounding.
    weights = np.hstack([*(table[:, :-1] for table in levels), missing, *(table[:, -1:] for table in levels)])
    used = np.flatnonzero(weights.any(axis=0))
    values = ratio(weights[:, used], totals)[samples.clusters].round(12)
    overall = ratio(weights[:, used].sum(axis=0), totals.sum()).round(12)
    effects = _against_the_rest(samples, values - overall)
    # What a cluster has says more about it than what it lacks.
    return Contrasts([features[n] for n in used], values, overall, effects, np.where(effects > 0, 1.2, -0.6) * effects)


def _against_the_rest(samples: ClusterSamples, excess: Array) -> Array:
    """Scale up differences from the overall value, from which a large cluster cannot differ by much."""
    return np.clip(np.nan_to_num(excess) / np.maximum(1 - samples.shares, 0.25)[:, None], -1, 1)
