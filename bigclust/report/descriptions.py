"""Chooses the phrases that say what sets each cluster apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.report.contrasts import Contrasts, contrasts_of, rate_contrasts
from bigclust.report.coordinates import deviations, group_means, observed_mean
from bigclust.report.samples import ClusterSamples

# All of these were chosen by reading the descriptions of the public data sets.
_MIN_FIRST_EFFECT, _MIN_LATER_EFFECT = 0.3, 0.45
_RANGE_MARGIN, _MAX_SHIFT_OF_RANGE = 0.15, 0.5
_MIN_SPREAD_CONTRAST = 0.15
_MAX_CANDIDATES, _MAX_BOUNDS = 24, 2
_STILL_DESCRIBED = 0.4
_REDUNDANT_OVERALL, _REDUNDANT_WITHIN = 0.7, 0.5
_ROWS_TO_CORRELATE, _MAX_COLUMNS_TO_CORRELATE = 1000, 256


@dataclass(frozen=True)
class Describer:
    """Describes the clusters by one set of columns. A `position` is that of a cluster in `samples.clusters`."""

    samples: ClusterSamples
    min_vector_width: int
    """A vector of this many dimensions is never described by single ones, which mean nothing to people."""

    @cached_property
    def contrasts(self) -> Contrasts:
        return contrasts_of(self.samples, self._rates)

    @cached_property
    def is_shown(self) -> Array:
        """A mask of the features that may be named. If there are none, the costly `contrasts` are not needed."""
        features = self.samples.numeric_features + self._rates.features
        return np.array([not one.vector or one.vector.width < self.min_vector_width for one in features], bool)

    def phrases(self, position: int, count: int) -> list[str]:
        """Return up to `count` phrases, the most distinctive first."""
        chosen, rivals = self._distinguishing_features(position, count)
        bounds = self._bounding_features(position, chosen, rivals)[: count - len(chosen)] if chosen else []
        return [self._phrase(position, n) for n in chosen] + [self._range_phrase(position, n) for n in bounds]

    def spread_phrases(self, position: int) -> list[str]:
        """Name the columns in which a cluster is narrow or wide, for one such as a ring whose medians are ordinary."""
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

    @cached_property
    def _rates(self) -> Contrasts:
        return rate_contrasts(self.samples)

    def _phrase(self, position: int, number: int) -> str:
        features, values, overall, *_ = self.contrasts
        if self._is_range[position, number] and not features[number].period:
            return self._range_phrase(position, number)
        return features[number].phrase(values[position, number], overall[number])

    def _range_phrase(self, position: int, number: int) -> str:
        return self.contrasts.features[number].range_phrase(*self.samples.ranges[position, :, number].tolist())

    @cached_property
    def _is_range(self) -> Array:
        """Where a cluster stands out by its narrow range, and not by lying to one side."""
        shifts = np.abs(self.contrasts.effects)
        return (self.contrasts.narrowness > shifts + _RANGE_MARGIN) & (shifts < _MAX_SHIFT_OF_RANGE)

    def _distinguishing_features(self, position: int, count: int) -> tuple[list[int], Array]:
        """Choose features greedily, each to rule out the clusters that the earlier ones would also describe.

        Also return the positions of the other clusters that they all still describe.
        """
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
            is_new = ~self._repeats(chosen[-1], candidates)
            scores = scores * is_new * (is_rate | (strengths[candidates] >= _MIN_LATER_EFFECT))
            rivals = rivals * similarity[:, best]
        return chosen, np.flatnonzero(rivals > _STILL_DESCRIBED * np.sqrt(shares))

    def _bounding_features(self, position: int, chosen: list[int], rivals: Array) -> list[int]:
        """Return numbers in which a cluster is ordinary, but whose ranges rule out the remaining `rivals`."""
        samples, found = self.samples, list[int]()
        if samples.sparse or not len(rivals):
            return found
        (low, high), numbers = samples.ranges[position], np.arange(len(samples.numbers))
        has_order = np.array([not (f.is_rate or f.period) for f in samples.numeric_features], bool)
        is_usable = self.is_shown[numbers] & has_order
        is_outside = (samples.quartiles[rivals, 1] < low) | (samples.quartiles[rivals, 1] > high)
        weights = samples.shares[rivals]
        while len(found) < _MAX_BOUNDS and is_usable.any():
            for earlier in chosen + found:
                is_usable &= ~self._repeats(earlier, numbers)
            if not (gains := (weights @ is_outside) * is_usable).any():
                break
            found.append(int(gains.argmax()))
            weights = weights * ~is_outside[:, found[-1]]
        return found

    def _strengths(self, position: int) -> Array:
        """Return how clearly each feature sets a cluster apart, from 0 to 1."""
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

    def _repeats(self, chosen: int, candidates: Array) -> Array:
        """Mark the candidates that would say much the same as the `chosen` feature."""
        features, is_alike = self.contrasts.features, self._is_alike
        own = features[chosen]
        return np.array(
            [
                features[other].column == own.column
                or features[other].kind == own.kind == "missing"  # Columns are often missing together.
                or (max(chosen, other) < len(is_alike) and is_alike[chosen, other])
                for other in candidates
            ]
        )

    @cached_property
    def _is_alike(self) -> Array:
        """Whether two numeric columns rise and fall together both overall and inside the clusters."""
        if self.samples.sparse or len(self.samples.numbers) > _MAX_COLUMNS_TO_CORRELATE:
            return np.empty((0, 0), bool)
        rows = self.samples.random_rows(_ROWS_TO_CORRELATE)
        ranks, labels = self.samples.overall.ranks(rows.x), np.unique(rows.clusters, return_inverse=True)[1]
        overall, within = (np.abs(_correlations(x)) for x in (ranks, ranks - group_means(ranks, labels)[labels]))
        return (overall > _REDUNDANT_OVERALL) & (within > _REDUNDANT_WITHIN)


def _correlations(x: Array) -> Array:
    x = (x - observed_mean(x)) / deviations(x)
    return x.T @ x / len(x)
