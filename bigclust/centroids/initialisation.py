"""The starting centres of k-means: seeding, and then local search on a coreset."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigclust.centroids.coreset import build_coreset, summary_size
from bigclust.centroids.effort import EFFORTS
from bigclust.centroids.geometry import Geometry
from bigclust.centroids.kmeans_parallel import oversample
from bigclust.centroids.local_search import LocalSearch
from bigclust.centroids.seeding import centres_from, imputed_rows, kmeans_plus_plus, quick_centres, random_centres
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_flag, check_number
from bigclust.core.iterate import successive_bests
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.core.summary import sample

_SEEDINGS = "k-means||", "k-means++", "random"
_ROUNDS = 5  # With 2k draws in each, this is a setting that Bahmani et al. (2012) report on.
_ROWS_PER_ROUGH_CENTRE = 16  # A heuristic.


@dataclass(frozen=True)
class Initialisation:
    """How the starting centres are chosen. The fields are the parameters of `KMeans` with the same names."""

    init: Any = "k-means||"
    n_init: int | str = "auto"
    refine: bool = True
    oversampling_factor: float | None = None
    init_max_iter: int | None = None
    effort: str = "balanced"

    @property
    def is_given(self) -> bool:
        """Whether `init` holds the centres themselves."""
        return not (isinstance(self.init, str) or callable(self.init))

    @property
    def n_starts(self) -> int:
        return 1 if self.n_init == "auto" else int(self.n_init)

    @property
    def searches(self) -> bool:
        """Whether a search for good centres comes before the Lloyd steps over all rows."""
        return self.refine and not self.is_given

    def restarts(self, seed: Seed) -> list[Seed]:
        return [seed.child("restart", number) for number in range(self.n_starts)]

    def check(self, n_clusters: int) -> None:
        check_flag("refine", self.refine)
        check_choice("effort", self.effort, tuple(EFFORTS))
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        if self.init_max_iter is not None:
            check_count("init_max_iter", self.init_max_iter)
        if self.oversampling_factor is not None:
            check_number("oversampling_factor", self.oversampling_factor, strictly=True)
        if self.is_given:
            self.given_centres(n_clusters)
        elif not callable(self.init):
            check_choice("init", self.init, _SEEDINGS)

    def given_centres(self, k: int, width: int | None = None) -> Array:
        """Return `init` as a float64 array, after checking its shape and values."""
        try:
            centres = np.asarray(dense(self.init) if hasattr(self.init, "toarray") else self.init, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"init must be one of {_SEEDINGS} or an array of centres, not {self.init!r}.") from None
        if centres.ndim != 2 or len(centres) != k:
            raise InputError(f"init has shape {centres.shape}, but needs one row for each of {k} clusters.")
        if not np.isfinite(centres).all():
            raise InputError("init holds NaN or infinity.")
        if width not in (None, centres.shape[1]):
            raise InputError(f"init has {centres.shape[1]} columns, but the data has {width}.")
        return np.ascontiguousarray(centres)

    def starts(self, engine: Engine, blocks: Blocks, k: int, geometry: Geometry, seed: Seed) -> list[Array]:
        """Return the sets of centres from which Lloyd steps over all rows begin.

        With `refine`, the restarts are compared on the coreset and the leaders are returned, largest cluster first.
        """
        if self.is_given:
            return [geometry.embed(Block(self.given_centres(k, geometry.input_width(blocks)).astype(blocks.dtype))).x]
        seeds = self.restarts(seed)
        if not self.refine:
            return self._seed(engine, blocks, k, geometry.spherical, seeds)
        size = summary_size(blocks, k)
        search = LocalSearch(engine, build_coreset(engine, blocks, size, k, seed), k, geometry.spherical)

        def first_optima() -> list[Array]:
            starts = self._seed(engine, search.lloyd.blocks, k, geometry.spherical, seeds)
            return [search.converge(start).centres for start in starts]

        partitions = (search.lloyd.assign(Points(start)) for start in engine.checkpointed("Seeding", first_optima))
        optima = list(map(partial(search.breathe, persistence=EFFORTS[self.effort].persistence), partitions, seeds))
        leaders = [optima[number] for number in successive_bests([optimum.cost for optimum in optima])]
        if blocks.profile.n_usable <= size:
            leaders = [search.converge(leader.centres, min_gain=0) for leader in leaders]
        # Clusters of equal weight go by position, so that their numbers do not depend on the search's path.
        return [leader.centres[np.lexsort((leader.centres[:, 0], -leader.weights))] for leader in leaders]

    def rough_starts(self, engine: Engine, blocks: Blocks, k: int, spherical: bool, seed: Seed) -> list[Array]:
        """Return up to `k` centres for each restart, from a small sample. By default they are plain D² draws."""
        rows = imputed_rows(
            sample(engine, blocks, _ROWS_PER_ROUGH_CENTRE * k, seed.child("pilot")), blocks.profile.mean
        )
        if (self.init, self.oversampling_factor, self.init_max_iter) == ("k-means||", None, None):
            return [quick_centres(rows, k, restart.generator()) for restart in self.restarts(seed)]
        return self._seed(engine, as_blocks(rows), k, spherical, self.restarts(seed))

    def _seed(self, engine: Engine, blocks: Blocks, k: int, spherical: bool, seeds: list[Seed]) -> list[Array]:
        mean = blocks.profile.mean
        if self.init != "k-means||":
            summary = sample(engine, blocks, summary_size(blocks, k), seeds[0].child("sample"))
            if callable(self.init):
                return [centres_from(self.init, imputed_rows(summary, mean), k, seed.generator()) for seed in seeds]
            choose = random_centres if self.init == "random" else kmeans_plus_plus
            return [choose(summary, k, mean, seed) for seed in seeds]
        draws, rounds = self.oversampling_factor or 2 * k, self.init_max_iter or _ROUNDS
        return [
            LocalSearch(engine, candidates, k, spherical).converge(kmeans_plus_plus(candidates, k, mean, seed)).centres
            for candidates, seed in zip(oversample(engine, blocks, seeds, k, draws, rounds), seeds, strict=True)
        ]
