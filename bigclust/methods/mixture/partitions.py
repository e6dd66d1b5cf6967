"""Hard partitions of a coreset from which EM starts, and their matching to any known classes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bigclust.centroids import seeding
from bigclust.centroids.local_search import LocalSearch
from bigclust.core.block import Array, Block, ratio
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.core.sums import Sums
from bigclust.methods.mixture.distributions.base import ColumnFamily, RowStrip
from bigclust.methods.mixture.distributions.discrete import Discrete
from bigclust.methods.mixture.em import MixtureParameters
from bigclust.methods.mixture.semi_supervised import log_allowed
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

INITS = "kmeans", "k-means++", "random", "random_from_data"

# Columns whose standard deviations differ by a smaller factor are taken to share a unit. It was simply chosen.
_SAME_UNIT_RATIO = 2


class InitialPartitions:
    def __init__(self, engine: Engine, coreset: Block, template: MixtureParameters) -> None:
        self._engine, self._coreset, self._template, self._k = engine, coreset, template, len(template.weights)

    def distinct(self, init: str, n_restarts: int, seed: Seed) -> list[Array]:
        """Return the labels of each restart, leaving out those that only renumber an earlier one's."""
        found: dict[bytes, Array] = {}
        for labels in self._all(init, n_restarts, seed):
            _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
            found.setdefault(first_rows[inverse].tobytes(), labels)
        return list(found.values())

    def matched(self, labels: Array) -> Array:
        """Renumber the clusters to agree best with the known classes, then move any row that still disagrees."""
        if not self._template.has_class.any():
            return labels
        from scipy.optimize import linear_sum_assignment

        overlap = Sums.of(Block(np.ascontiguousarray(self._class_weights.T)), labels, self._k).sums
        labels = linear_sum_assignment(overlap + 1e-9 * np.eye(self._k), maximize=True)[1][labels]
        return np.where(self._allowed[labels, np.arange(len(labels))], labels, self._allowed.argmax(axis=0))

    @cached_property
    def feature_sets(self) -> list[Array]:
        """The matrices on which k-means runs in turn. In the first, no column outweighs the others by its unit."""
        coreset, distributions = self._coreset, self._template.distributions
        if not any(isinstance(each, ColumnFamily) for each in distributions):
            # Standardising would distort Gaussian columns that share a unit, so they are also tried as they are.
            profile = Profile.of(coreset)
            deviations = np.sqrt(profile.variance)
            common = np.full_like(deviations, deviations.max())
            share_a_unit = (deviations * _SAME_UNIT_RATIO >= common)[deviations > 0].all()
            scalings = [common] if share_a_unit else [deviations, common]
            return [_standardised(coreset.x, profile.mean, units) for units in scalings]
        strip = RowStrip(coreset, range(coreset.n_rows))
        groups = [(each, own) for each in distributions for own in each.kmeans_features(strip)[..., : strip.n_rows]]
        x, sizes = frozen(np.concatenate([own for _, own in groups]).T), np.array([len(own) for _, own in groups])
        profile = Profile.of(Block(x, coreset.weights, has_missing=True))
        deviations = np.sqrt(np.add.reduceat(profile.variance, sizes.cumsum() - sizes)).repeat(sizes)
        x = _standardised(x, profile.mean, deviations)
        # k-means readily splits by a meaningless category, and EM never leaves a start whose levels are pure.
        is_numeric = np.repeat([not isinstance(each, Discrete) for each, _ in groups], sizes)
        return [x, x.compress(is_numeric, axis=1)] if is_numeric.any() and not is_numeric.all() else [x]

    def _all(self, init: str, n_restarts: int, seed: Seed) -> Iterator[Array]:
        if self._k == 1:
            yield np.zeros(self._coreset.n_rows, np.int32)
            return
        if self._template.has_class.any() and self._class_weights.any(axis=1).all():
            yield self._by_nearest_class_mean()
            if (self._allowed.sum(axis=0) == 1).all():
                return
        for restart in range(n_restarts):
            own_seed, (cycle, index) = seed.child("start", restart), divmod(restart, len(self.feature_sets))
            rows = Block(self.feature_sets[index if cycle < 2 else 0], self._coreset.weights)
            if init == "random":
                yield own_seed.generator().integers(self._k, size=rows.n_rows)
                continue
            pick = seeding.random_centres if init == "random_from_data" else seeding.kmeans_plus_plus
            centres = pick(rows, self._k, np.zeros(rows.x.shape[1]), own_seed)
            # k-means finds much the same partition each time, so later restarts use the seeds as they are.
            if init != "kmeans" or cycle >= 2:
                yield Points(centres).nearest(rows)[0]
            else:
                fit = (search := LocalSearch(self._engine, rows, self._k, False)).converge(centres)
                yield (fit if cycle else search.breathe(fit, own_seed)).labels

    @cached_property
    def _allowed(self) -> Array:
        """For each component, marks the coreset's rows that may belong to it."""
        known = self._coreset.known
        assert known is not None
        return log_allowed(tuple(known.levels), self._template.classes)[:, known.codes + 1] == 0

    @cached_property
    def _class_weights(self) -> Array:
        """Each labelled row's weight, split evenly among its classes, with a row for each component."""
        counts = self._allowed.sum(axis=0)
        return self._allowed * np.where(counts < self._k, self._coreset.mass() / counts, 0)

    def _by_nearest_class_mean(self) -> Array:
        x = self.feature_sets[0]
        means = self._class_weights @ x / self._class_weights.sum(axis=1, keepdims=True)
        return np.where(self._allowed, Points(means.astype(x.dtype)).squares(x), np.inf).argmin(axis=0)


def _standardised(x: Array, mean: Array, units: Array) -> Array:
    """Return `(x - mean) / units` as float32, with 0 for missing values."""
    rescale(frozen(x), frozen(mean), frozen(ratio(1, units)), out := np.empty(x.shape, np.float32))
    return np.nan_to_num(out, copy=False)
