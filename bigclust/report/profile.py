"""What sets each cluster apart from the whole, in the input's own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, dense, is_sparse, ratio
from bigclust.core.source import Column
from bigclust.fit.fitted import Fitted
from bigclust.prepare.categories import OTHER
from bigclust.report.features import Feature, number_features
from bigclust.report.formatting import brief, series
from bigclust.report.quantiles import Distribution
from bigclust.report.shortlist import Rows, Shortlist, ranked
from bigclust.report.space import Space, angles, densest, ignores_units, observed_mean
from bigclust.report.statistics import N_TYPICAL, ClusterStatistics

MOST_DESCRIBED = 1500
_SPARSE_COLUMNS = 256
_FEWEST_IN_EMBEDDING = 50
_MOST_COMPARED = 256
_NOTABLE = 0.3
_MOST_PHRASES, _MOST_CONSIDERED = 3, 24
_QUARTILES = np.array([0.25, 0.5, 0.75])


class Sampled(NamedTuple):
    """Some of a shortlist's rows."""

    shortlist: Shortlist
    positions: Array

    def weights(self, threshold: float) -> Array:
        """What each stands for, given the key at which the sample was cut."""
        return np.maximum(self.shortlist.rows.weights[self.positions], 1 / threshold)


class Contrasts(NamedTuple):
    """A column for each feature, and a row for each cluster."""

    features: list[Feature]
    values: Array
    whole: Array
    """One row."""
    leanings: Array
    """From -1 to 1: how far the cluster lies below or above the other rows."""
    strengths: Array
    """The order in which features are worth mentioning."""


@dataclass(frozen=True)
class ClusterProfile:
    fitted: Fitted
    columns: Sequence[Column]
    statistics: ClusterStatistics
    most: int | None = MOST_DESCRIBED
    """Only so many clusters, the largest, are described."""

    @cached_property
    def clusters(self) -> Array:
        """Those that have rows, in order, and then -1 if any row has no cluster."""
        sizes = self.statistics.sizes
        largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][: self.most]
        return np.append(np.sort(largest), [-1] * bool(self.statistics.counts[-1])).astype(np.intp)

    @cached_property
    def shares(self) -> Array:
        """Of the total weight."""
        return ratio(self.statistics.weights[self.clusters], self.statistics.weights.sum())

    @property
    def sparse(self) -> bool:
        """Then medians would all be 0, so means take their place."""
        return is_sparse(self.statistics.shortlists.sample.rows.x)

    @cached_property
    def _all_means(self) -> tuple[Array, Array]:
        """Of every column of rows with no gaps: in each cluster, and in the whole."""
        sums, weights = self.statistics.sums.sums, self.statistics.weights
        return ratio(sums[self.clusters], weights[self.clusters, None]), ratio(sums.sum(axis=0), weights.sum())

    @cached_property
    def numbers(self) -> Array:
        """The columns of `Block.x` that are described: all, or of sparse rows those in which a cluster stands out."""
        if not self.sparse:
            return np.arange(self.statistics.sums.sums.shape[1])
        own, whole = self._all_means
        count = max(_MOST_PHRASES, _SPARSE_COLUMNS // len(own))
        return np.unique([np.argsort(whole - mean, kind="stable")[:count] for mean in own[:_SPARSE_COLUMNS]])

    @cached_property
    def number_features(self) -> list[Feature]:
        selection, is_graph = self.fitted.preparation.selection, self.fitted.parameters.get("affinity") == "precomputed"
        if selection.names is None:
            features = [Feature("number", f"affinity to row {n}" if is_graph else f"x{n}") for n in self.numbers]
        else:
            features = number_features(selection, self.columns)
        for column, (family, part) in angles(self.fitted).items():
            kind: Any = "clock" if family == "time_of_day" else "angle"
            features[column] = features[column]._replace(kind=kind, period=part.period)
        least, low, high, most = np.nan_to_num(self._whole.quantiles(np.array([0, 0.05, 0.95, 1])))
        spreads = np.where(high > low, high - low, most - least).tolist()
        return [feature._replace(spread=spread) for feature, spread in zip(features, spreads, strict=True)]

    @cached_property
    def periods(self) -> Array:
        """Of the numbers; infinite, but for angles and times of day."""
        periods = np.full(len(self.numbers), np.inf)
        for column, (_, part) in angles(self.fitted).items():
            periods[column] = part.period
        return periods

    @cached_property
    def quartiles(self) -> Array:
        """By cluster, quartile and number. They are exact where the sample holds all of a cluster's rows."""
        return np.array([self._distribution(sampled).quantiles(_QUARTILES) for sampled in self.samples])

    @cached_property
    def whole_quartiles(self) -> Array:
        return self._whole.quantiles(_QUARTILES)

    @cached_property
    def samples(self) -> list[Sampled]:
        """For each cluster, the larger of its two samples."""
        sample, members = self.statistics.shortlists[:2]
        general, own, none = ranked(sample.rows.clusters, sample.keys), members.by_group(), np.empty(0, np.intp)
        pairs = ((general.get(cluster, none), own.get(cluster + 1, none)) for cluster in self.clusters.tolist())
        return [Sampled(sample, a) if len(a) > len(b) else Sampled(members, b) for a, b in pairs]

    @cached_property
    def contrasts(self) -> Contrasts:
        """Of the numbers first, then of the levels, then of missing values in the columns that have any."""
        features, *arrays = zip(
            self._means() if self.sparse else self._medians(), *self._levels(), self._gaps(), strict=True
        )
        return Contrasts([one for some in features for one in some], *(np.concatenate(a, axis=-1) for a in arrays))

    @cached_property
    def descriptions(self) -> list[str]:
        """A sentence for each cluster."""
        return [self._describe(position) for position in range(len(self.clusters))]

    @cached_property
    def typical(self) -> list[list[Any]]:
        """For each cluster, its rows that are nearest its centre; or, for want of distances, where it is densest."""
        central = self.statistics.shortlists.central
        names, nearest = central.rows.names(), central.by_group()
        return [
            [names[row] for row in nearest[cluster + 1]] if cluster + 1 in nearest else self._densest(sampled)
            for cluster, sampled in zip(self.clusters.tolist(), self.samples, strict=True)
        ]

    def record(self) -> dict[str, str]:
        """For run.json."""
        return dict(zip(map(str, self.clusters), self.descriptions, strict=True))

    def values_of(self, rows: Rows) -> Array:
        """The described numbers."""
        return dense(rows.x[:, self.numbers]) if self.sparse else rows.x

    def embed(self, rows: Rows, *, clipped: bool = True) -> Array:
        """In the `Space`, as float64 with gaps. An angle gives way to its cosine, and its sine comes last."""
        x = self._embed(rows, self.space if clipped else self.space.unclipped()) / self._units
        if not len(self._circles):
            return x
        # On this radius, evenly spread angles vary as much as two standardised numbers do.
        points = np.sqrt(2) * np.exp(2j * np.pi * rows.x[:, self._circles] / self.periods[self._circles])
        x[:, self._circles] = points.real
        return np.column_stack([x, points.imag])

    @property
    def owners(self) -> Array:
        """For each axis of `embed`, its position among the numbers and then the text columns."""
        indicators = [len(column.indicators) for column in self.fitted.preparation.categories]
        widths = [1] * len(self.numbers) + indicators
        return np.append(np.repeat(np.arange(len(widths)), widths), self._circles)

    @cached_property
    def space(self) -> Space:
        return Space.of(self.fitted)

    def frame(self) -> Any:
        import pandas as pd

        features, values, whole, *_ = self.contrasts
        table: dict[str, Any] = {
            "n_rows": self.statistics.counts[self.clusters],
            "share": self.shares,
            "description": self.descriptions,
            "typical_rows": self.typical,
        }
        taken, overall = {"cluster", *table}, {}
        for feature, column, value in zip(features, values.T, whole.tolist(), strict=True):
            name = feature.column + {"level": f"={feature.level}", "missing": " missing"}.get(feature.kind, "")
            name = f"input_{name}" if name in taken else name
            table[name] = pd.to_datetime(column, unit="s") if feature.kind == "date" else column
            overall[name] = pd.to_datetime(value, unit="s") if feature.kind == "date" else value
        frame = pd.DataFrame(table, pd.Index(self.clusters, name="cluster"))
        frame.attrs["whole"] = overall
        return frame

    @cached_property
    def _circles(self) -> Array:
        return np.flatnonzero(np.isfinite(self.periods))

    def _embed(self, rows: Rows, space: Space) -> Array:
        x = space.apply(rows.block(self.fitted.preparation)).x
        return (dense(x[:, self.numbers]) if self.sparse else x).astype(np.float64)

    @cached_property
    def _units(self) -> Array | float:
        """Where the model pays no heed to units, the numbers are shown in standard deviations."""
        if not ignores_units(self.fitted):
            return 1.0
        x = self._embed(self.statistics.shortlists.sample.rows, self.space)
        deviations = np.sqrt(observed_mean(np.square(x - observed_mean(x))))
        return np.where((deviations > 0) & (np.arange(x.shape[1]) < len(self.numbers)), deviations, 1)

    @cached_property
    def _whole(self) -> Distribution:
        sample = self.statistics.shortlists.sample
        is_cut = len(sample.keys) == sample.most
        weights = Sampled(sample, np.arange(len(sample.keys))).weights(sample.keys.max() if is_cut else np.inf)
        return Distribution(self.values_of(sample.rows), weights, self.periods)

    def _distribution(self, sampled: Sampled) -> Distribution:
        shortlist, positions = sampled
        rows = shortlist.rows._replace(ids=None).pick(positions)
        is_cut = len(positions) and len(positions) < self.statistics.sums.counts[rows.clusters[0]]
        weights = sampled.weights(shortlist.keys[positions[-1]] if is_cut else np.inf)
        return Distribution(self.values_of(rows), weights, self.periods)

    def _medians(self) -> Contrasts:
        medians, whole = self.quartiles[:, 1].copy(), self.whole_quartiles[1].copy()
        # Ranks are blind to units and to heavy tails. Where they all saturate, the plain gap settles the order.
        leanings = self._against_the_rest(np.where(medians == whole, 0, 2 * self._whole.ranks(medians) - 1))
        leanings = np.copysign(leanings, medians - whole)
        gaps = np.nan_to_num(np.abs(medians - whole))
        if len(circular := self._circles):
            # An angle stands out where few of all the rows lie in the cluster's middle half.
            within = (self._whole.ranks(self.quartiles[:, 2]) - self._whole.ranks(self.quartiles[:, 0])) % 1
            leanings[:, circular] = self._against_the_rest(np.maximum(1 - 2 * within, 0) * (gaps > 0))[:, circular]
            for values in medians, whole:
                values[..., circular] %= self.periods[circular]
        strengths = np.abs(leanings) + 0.3 * ratio(gaps, gaps + [feature.spread for feature in self.number_features])
        return Contrasts(self.number_features, medians, whole, leanings, strengths)

    def _means(self) -> Contrasts:
        own, whole = (means[..., self.numbers] for means in self._all_means)
        leanings = self._against_the_rest(ratio(own - whole, np.maximum(np.abs(own), np.abs(whole))))
        strengths = np.abs(leanings) * ratio(np.abs(own - whole), np.abs(own - whole).max(axis=1, keepdims=True))
        return Contrasts(self.number_features, own, whole, leanings, np.where(leanings > 0, strengths, strengths / 2))

    def _levels(self) -> list[Contrasts]:
        preparation, found = self.fitted.preparation, []
        columns = zip(preparation.selection.text, preparation.categories, self.statistics.levels, strict=True)
        for name, known, weights in columns:
            used = np.flatnonzero(weights[:, :-1].any(axis=0))
            levels = [*known.levels[: known.n_own], OTHER]
            found.append(self._rates([Feature("level", name, levels[level]) for level in used], weights[:, used]))
        return found

    def _gaps(self) -> Contrasts:
        sums, weights = self.statistics.sums, self.statistics.weights[:, None]
        unseen = weights - np.broadcast_to(sums.weights, sums.sums.shape)[:, self.numbers]
        unseen = np.column_stack(
            [unseen * (unseen > 1e-9 * weights), *(table[:, -1] for table in self.statistics.levels)]
        )
        names = [*(feature.column for feature in self.number_features), *self.fitted.preparation.selection.text]
        used = np.flatnonzero(unseen.any(axis=0))
        return self._rates([Feature("missing", names[column]) for column in used], unseen[:, used])

    def _rates(self, features: list[Feature], weights: Array) -> Contrasts:
        totals = self.statistics.weights
        values = ratio(weights[self.clusters], totals[self.clusters, None]).round(12)
        whole = ratio(weights.sum(axis=0), totals.sum()).round(12)
        leanings = self._against_the_rest(values - whole)
        # What a cluster has says more than what it lacks.
        return Contrasts(features, values, whole, leanings, np.where(leanings > 0, 1.2, -0.6) * leanings)

    def _against_the_rest(self, excess: Array) -> Array:
        """A large cluster is much of the whole, and so cannot differ from it by much."""
        return np.clip(np.nan_to_num(excess) / np.maximum(1 - self.shares, 0.25)[:, None], -1, 1)

    def _describe(self, position: int) -> str:
        features, values, whole, *_ = self.contrasts
        telling = self._telling(position)
        phrases = [features[number].phrase(values[position, number], whole[number]) for number in telling]
        sentence = series(phrases or self._spreads(position)) or "close to the whole in every column"
        starts_with_name = telling and (features[telling[0]].is_share or features[telling[0]].period < np.inf)
        sentence = (sentence if starts_with_name else sentence[0].upper() + sentence[1:]) + "."
        # The columns of an embedding mean nothing to people, but the words that it embeds do.
        words = self.typical[position][:_MOST_PHRASES] if len(self.numbers) >= _FEWEST_IN_EMBEDDING else []
        if words and all(isinstance(word, str) for word in words):
            return f"Near {series([brief(word, 24) for word in words])}. {sentence}"
        return sentence

    def _telling(self, position: int) -> list[int]:
        """The features to mention. Each is chosen to rule out the clusters that those before it would also describe."""
        features, _, _, leanings, strengths = self.contrasts
        (low, _, high), (whole_low, middle, whole_high) = self.quartiles[position], self.whole_quartiles
        # The median of rows that lie all around the others falls to one side by chance.
        scattered = np.flatnonzero((low < middle) & (middle < high) & (high - low > whole_high - whole_low))
        notable = np.setdiff1d(np.flatnonzero(np.abs(leanings[position]) >= _NOTABLE), scattered)
        notable = notable[np.argsort(-strengths[position, notable], kind="stable")][:_MOST_CONSIDERED]
        own, merits = leanings[position, notable], strengths[position, notable]
        alike = np.clip(1 - (own - leanings[:, notable]) / own, 0.02, 1)
        rivals, chosen = np.sqrt(self.shares) * (np.arange(len(self.shares)) != position), list[int]()
        while len(chosen) < _MOST_PHRASES and merits.any():
            best = (merits * (1.1 - ratio(rivals, rivals.sum()) @ alike)).argmax()
            chosen.append(int(notable[best]))
            merits = merits * [features[number].column != features[chosen[-1]].column for number in notable]
            rivals = rivals * alike[:, best]
        return chosen

    def _spreads(self, position: int) -> list[str]:
        """For a cluster that is centred like the whole, as a ring is: the columns in which it is narrow or wide."""
        low, _, high = self.quartiles[position]
        own, whole = np.nan_to_num(high - low), np.nan_to_num(self.whole_quartiles[2] - self.whole_quartiles[0])
        excess = ratio(own - whole, own + whole)
        return [
            f"{'wide' if excess[column] > 0 else 'narrow'} spread of {feature.name} "
            f"(half lie from {feature.spell(low[column])} to {feature.spell(high[column])})"
            for column in np.argsort(-np.abs(excess), kind="stable")[:2]
            if abs(excess[column]) > 0.15 and (feature := self.number_features[column])
        ]

    def _densest(self, sampled: Sampled) -> list[Any]:
        rows = sampled.shortlist.rows.pick(sampled.positions[:_MOST_COMPARED])
        return rows.pick(densest(self.embed(rows), N_TYPICAL)).names() if rows.n_rows else []
