"""The starting centres of k-means."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigclust.centroids import seeding
from bigclust.centroids.coreset import summary_size
from bigclust.centroids.geometry import Geometry
from bigclust.centroids.local_search import LocalSearch
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_flag, check_number
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample

_INITS = "k-means||", "k-means++", "random"
_ROUNDS = 5
_WORK_FOR_OVERSAMPLING = 2 * 10**6


@dataclass(frozen=True)
class Initialisation:
    """How the starting centres are chosen. The fields are the parameters of `KMeans` with the same names."""

    init: Any = "k-means||"
    n_init: int | str = "auto"
    refine: bool = True
    oversampling_factor: float | None = None
    init_max_iter: int | None = None

    def check(self, n_clusters: int) -> None:
        check_flag("refine", self.refine)
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        if self.init_max_iter is not None:
            check_count("init_max_iter", self.init_max_iter)
        if self.oversampling_factor is not None:
            check_number("oversampling_factor", self.oversampling_factor, strictly=True)
        if isinstance(self.init, str):
            check_choice("init", self.init, _INITS)
        else:
            self.given_centres(n_clusters)

    def starts(self, engine: Engine, blocks: Blocks, k: int, geometry: Geometry, seed: Seed) -> list[Array]:
        if not isinstance(self.init, str):
            return [geometry.embed(Block(self.given_centres(k, blocks.width).astype(blocks.dtype))).x]
        seeds = [seed.child("restart", number) for number in range(1 if self.n_init == "auto" else int(self.n_init))]
        if not self.refine:
            return self._seed(engine, blocks, k, geometry.spherical, seeds)

        size = summary_size(blocks, k)
        summary = sample(engine, blocks, size, seed.child("sample"))
        search = LocalSearch(engine, summary, k, geometry.spherical)

        def settled(seeds: list[Seed]) -> list[Array]:
            if self._oversampling_is_needless(summary, k):
                starts = [seeding.kmeans_plus_plus(summary, k, blocks.profile.mean, seed) for seed in seeds]
            else:
                starts = self._seed(engine, search.blocks, k, geometry.spherical, seeds)
            return [search.converge(start).centres for start in starts]

        if blocks.profile.n_usable > size:
            [rough] = engine.checkpointed("Rough centres", partial(settled, [seed.child("rough")]))
            summary = seeding.coreset(engine, blocks, rough, size, seed.child("coreset"))
            search = LocalSearch(engine, summary, k, geometry.spherical)
        starts = engine.checkpointed("First centres", partial(settled, seeds))
        fits = (search.breathe(search.measure(Points(start)), seed) for start, seed in zip(starts, seeds, strict=True))
        best = min(fits, key=lambda fit: fit.cost)
        if blocks.profile.n_usable <= size:
            best = search.converge(best.centres, min_gain=0)
        sizes = np.bincount(best.labels, summary.weights, k)
        return [best.centres[np.argsort(-sizes, kind="stable")]]

    def _oversampling_is_needless(self, summary: Block, k: int) -> bool:
        """k-means|| thins rows for k-means++, which can take a small summary whole."""
        is_default = self.init == "k-means||" and self.oversampling_factor is None and self.init_max_iter is None
        return is_default and summary.x.size * k <= _WORK_FOR_OVERSAMPLING

    def _seed(self, engine: Engine, blocks: Blocks, k: int, spherical: bool, seeds: list[Seed]) -> list[Array]:
        mean = blocks.profile.mean
        if self.init != "k-means||":
            summary = sample(engine, blocks, summary_size(blocks, k), seeds[0].child("sample"))
            pick = seeding.random_centres if self.init == "random" else seeding.kmeans_plus_plus
            return [pick(summary, k, mean, seed) for seed in seeds]
        draws, rounds = self.oversampling_factor or 2 * k, self.init_max_iter or _ROUNDS
        summaries = seeding.oversample(engine, blocks, seeds, k, draws, rounds)
        return [
            LocalSearch(engine, summary, k, spherical)
            .converge(seeding.kmeans_plus_plus(summary, k, mean, seed))
            .centres
            for summary, seed in zip(summaries, seeds, strict=True)
        ]

    def given_centres(self, k: int, width: int | None = None) -> Array:
        try:
            centres = np.asarray(dense(self.init) if hasattr(self.init, "toarray") else self.init, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"init must be one of {_INITS} or an array of centres, not {self.init!r}.") from None
        if centres.ndim != 2 or len(centres) != k:
            raise InputError(f"init has shape {centres.shape}, but needs one row for each of {k} clusters.")
        if not np.isfinite(centres).all():
            raise InputError("init holds NaN or infinity.")
        if width not in (None, centres.shape[1]):
            raise InputError(f"init has {centres.shape[1]} columns, but the data has {width}.")
        return np.ascontiguousarray(centres)
