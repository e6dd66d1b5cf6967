"""Chooses the phrases that say what sets each cluster apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.report.contrasts import Contrasts, contrasts_of
from bigclust.report.coordinates import deviations, observed_mean
from bigclust.report.samples import ClusterSamples

# All of these were chosen by reading the descriptions of the public data sets.
_MIN_FIRST_EFFECT, _MIN_LATER_EFFECT = 0.3, 0.45
_RANGE_MARGIN = 0.15
_MIN_SPREAD_CONTRAST = 0.15
_MAX_CANDIDATES = 24
_REDUNDANT_CORRELATION, _ROWS_TO_CORRELATE, _MAX_COLUMNS_TO_CORRELATE = 0.9, 1000, 256


@dataclass(frozen=True)
class Describer:
    """Describes the clusters by one set of columns. A `position` is that of a cluster in `samples.clusters`."""

    samples: ClusterSamples
    min_vector_width: int
    """A vector of this many dimensions is never described by single ones, which mean nothing to people."""

    @cached_property
    def contrasts(self) -> Contrasts:
        return contrasts_of(self.samples)

    @cached_property
    def is_shown(self) -> Array:
        """A mask of the features that may be named."""
        return np.array([not f.vector or f.vector.width < self.min_vector_width for f in self.contrasts.features], bool)

    def phrases(self, position: int, count: int) -> list[str]:
        """Return up to `count` phrases, the most telling first."""
        return [self._phrase(position, number) for number in self._distinguishing_features(position, count)]

    def spread_phrases(self, position: int) -> list[str]:
        """Name the columns in which a cluster is narrow or wide. That describes a ring, which is centred like all."""
        samples = self.samples
        (low, _, high), (overall_low, _, overall_high) = samples.quartiles[position], samples.overall_quartiles
        own, overall = np.nan_to_num(high - low), np.nan_to_num(overall_high - overall_low)
        is_usable = self.is_shown[: len(own)] & np.array([not f.is_rate for f in samples.numeric_features], bool)
        excess = ratio(own - overall, own + overall) * is_usable
        return [
            f"{'wide' if excess[column] > 0 else 'narrow'} spread of {feature.name} "
            f"(half lie from {feature.format(low[column])} to {feature.format(high[column])})"
            for column in np.argsort(-np.abs(excess), kind="stable")[:2]
            if abs(excess[column]) > _MIN_SPREAD_CONTRAST and (feature := samples.numeric_features[column])
        ]

    def _phrase(self, position: int, number: int) -> str:
        features, values, overall, *_ = self.contrasts
        if self._is_range[position, number] and not features[number].period:
            return features[number].range_phrase(*self.samples.ranges[position, :, number].tolist())
        return features[number].phrase(values[position, number], overall[number])

    @cached_property
    def _is_range(self) -> Array:
        """Where a cluster stands out by its narrow range, and not by lying to one side."""
        return self.contrasts.narrowness > np.abs(self.contrasts.effects) + _RANGE_MARGIN

    def _distinguishing_features(self, position: int, count: int) -> list[int]:
        """Choose features greedily, each to rule out the clusters that the earlier ones would also describe."""
        strengths, shares = self._strengths(position), self.samples.shares
        importances = self.contrasts.importances[position]
        candidates = np.flatnonzero(strengths >= _MIN_FIRST_EFFECT)
        candidates = candidates[np.argsort(-importances[candidates], kind="stable")][:_MAX_CANDIDATES]
        scores, similarity = importances[candidates], self._similarity(position, candidates)
        is_rate = np.array([self.contrasts.features[number].is_rate for number in candidates], bool)
        rivals, chosen = np.sqrt(shares) * (np.arange(len(shares)) != position), list[int]()
        while len(chosen) < count and scores.any():
            best = (scores * (1.1 - ratio(rivals, rivals.sum()) @ similarity)).argmax()
            chosen.append(int(candidates[best]))
            is_new = self._topics[candidates] != self._topics[chosen[-1]]
            scores = scores * is_new * (is_rate | (strengths[candidates] >= _MIN_LATER_EFFECT))
            rivals = rivals * similarity[:, best]
        return chosen

    def _strengths(self, position: int) -> Array:
        """Return how plainly each feature sets a cluster apart, from 0 to 1."""
        samples, shifts = self.samples, np.abs(self.contrasts.effects[position])
        (low, _, high), (overall_low, median, overall_high) = samples.quartiles[position], samples.overall_quartiles
        # The median of rows that lie all around the others falls to one side only by chance.
        shifts[np.flatnonzero((low < median) & (median < high) & (high - low > overall_high - overall_low))] = 0
        return np.where(self._is_range[position], self.contrasts.narrowness[position], shifts) * self.is_shown

    def _similarity(self, position: int, candidates: Array) -> Array:
        """Return how well the phrase for each candidate would also fit each cluster."""
        effects, is_range = self.contrasts.effects[:, candidates], self._is_range[position, candidates]
        similarity = ratio(effects * effects[position], np.square(effects[position]))
        low, high = self.samples.ranges[position][:, candidates[is_range]]
        medians = self.samples.quartiles[:, 1, candidates[is_range]]
        similarity[:, is_range] = (low <= medians) & (medians <= high)
        return similarity.clip(0.02, 1)

    @cached_property
    def _topics(self) -> Array:
        """A number for each feature, which is shared by those of one column and by columns that are nearly the same."""
        samples, names = self.samples, [feature.column for feature in self.contrasts.features]
        if 1 < len(samples.numbers) <= _MAX_COLUMNS_TO_CORRELATE and not samples.sparse:
            x = samples.random_rows(_ROWS_TO_CORRELATE).x.astype(np.float64)
            x = np.nan_to_num((x - observed_mean(x)) / deviations(x))
            is_alike = (np.abs(x.T @ x) > _REDUNDANT_CORRELATION * len(x)) | np.eye(x.shape[1], dtype=bool)
            names[: len(is_alike)] = [names[first] for first in is_alike.argmax(axis=1)]
        # Columns are often missing together, so one of them is enough to name.
        topics = ["" if f.kind == "missing" else name for f, name in zip(self.contrasts.features, names, strict=True)]
        return np.unique(topics, return_inverse=True)[1]
