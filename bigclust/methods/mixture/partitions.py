"""Partitions of a summary from which EM can start, and their agreement with the classes that are known."""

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
from bigclust.methods.mixture.discrete import Discrete
from bigclust.methods.mixture.distribution import Strip
from bigclust.methods.mixture.em import Mixture
from bigclust.methods.mixture.known import log_allowed
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

INITS = "kmeans", "k-means++", "random", "random_from_data"

_ALIKE = 2  # Columns whose spreads differ by a smaller factor are taken to share a unit.


class Partitions:
    def __init__(self, engine: Engine, summary: Block, blank: Mixture) -> None:
        self._engine, self._summary, self._blank, self._count = engine, summary, blank, len(blank.weights)

    def distinct(self, init: str, n_starts: int, seed: Seed) -> Iterator[Array]:
        """Lazily, the most promising first."""
        seen = set()
        for labels in self._all(init, n_starts, seed):
            _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
            if (unnumbered := firsts[inverse].tobytes()) not in seen:
                seen.add(unnumbered)
                yield labels

    def matched(self, labels: Array) -> Array:
        """Renumbered, and where need be changed, to agree with the known classes."""
        if self.allowed is None:
            return labels
        from scipy.optimize import linear_sum_assignment

        overlap = Sums.of(Block(np.ascontiguousarray(self._evidence.T)), labels, self._count).sums
        labels = linear_sum_assignment(overlap + 1e-9 * np.eye(self._count), maximize=True)[1][labels]
        return np.where(self.allowed[labels, np.arange(len(labels))], labels, self.allowed.argmax(axis=0))

    @cached_property
    def allowed(self) -> Array | None:
        """For each component, the summary's rows that may belong to it."""
        known = self._summary.known
        if known is None or not any(name is not None for name in self._blank.classes):
            return None
        return log_allowed(known.levels, self._blank.classes)[:, known.codes + 1] == 0

    @cached_property
    def spaces(self) -> list[Array]:
        """Coordinates for k-means. Scaling would distort columns that share a unit, and only Gaussian ones can."""
        summary, parts = self._summary, self._blank.parts
        plain = self._blank.is_gaussian
        if plain:
            x, gaps, sizes = summary.x, summary.has_missing, np.ones(summary.x.shape[1], int)
        else:
            strip = Strip(summary, range(summary.n_rows))
            owned = [(part, group) for part in parts for group in part.coordinates(strip)[..., : strip.n_rows]]
            groups = [group for _, group in owned]
            x, gaps, sizes = frozen(np.concatenate(groups).T), True, np.array([len(group) for group in groups])
        profile = Profile.of(Block(x, summary.weights, has_missing=gaps))
        spreads = np.sqrt(np.add.reduceat(profile.variance, sizes.cumsum() - sizes)).repeat(sizes)
        common = np.full(len(spreads), spreads.max())
        alike = (spreads * _ALIKE >= common)[spreads > 0].all()
        spaces = []
        for units in ([common] if alike else [spreads, common]) if plain else [spreads]:
            rescale(frozen(x), frozen(profile.mean), frozen(ratio(1, units)), space := np.empty(x.shape, np.float32))
            spaces.append(np.nan_to_num(space, copy=False) if gaps else space)
        # k-means gladly splits by a category that means nothing, and EM never leaves a start whose levels are pure.
        numeric: Array = (
            np.empty(0) if plain else np.repeat([not isinstance(part, Discrete) for part, _ in owned], sizes)
        )
        return [*spaces, spaces[0].compress(numeric, axis=1)] if any(numeric) and not all(numeric) else spaces

    def _all(self, init: str, n_starts: int, seed: Seed) -> Iterator[Array]:
        if self._count == 1:
            yield np.zeros(self._summary.n_rows, np.int32)
            return
        if self.allowed is not None and self._evidence.any(axis=1).all():
            yield self._by_class(self.allowed)
            if (self.allowed.sum(axis=0) == 1).all():
                return
        for number in range(n_starts):
            own, turn = seed.child("start", number), number // len(self.spaces)
            space = Block(self.spaces[number % len(self.spaces) if turn < 2 else 0], self._summary.weights)
            if init == "random":
                yield own.generator().integers(self._count, size=space.n_rows)
                continue
            pick = seeding.random_centres if init == "random_from_data" else seeding.kmeans_plus_plus
            centres = pick(space, self._count, np.zeros(space.x.shape[1]), own)
            # k-means finds much the same partition each time, so the later starts are left as they were seeded.
            if init != "kmeans" or turn >= 2:
                yield Points(centres).nearest(space)[0]
            else:
                fit = (search := LocalSearch(self._engine, space, self._count, False)).converge(centres)
                yield (fit if turn else search.breathe(fit, own)).labels

    @cached_property
    def _evidence(self) -> Array:
        """Each known row's weight, shared among its classes."""
        assert self.allowed is not None
        counts = self.allowed.sum(axis=0)
        return self.allowed * np.where(counts < self._count, self._summary.mass() / counts, 0)

    def _by_class(self, allowed: Array) -> Array:
        """Rows by the nearest mean of a known class."""
        space = self.spaces[0]
        means = self._evidence @ space / self._evidence.sum(axis=1, keepdims=True)
        return np.where(allowed, Points(means.astype(space.dtype)).squares(space), np.inf).argmin(axis=0)
