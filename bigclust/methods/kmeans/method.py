"""The settings of k-means, and the order in which its parts run."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids import seeding
from bigclust.centroids.breathing import Search
from bigclust.centroids.geometry import METRICS, Geometry, fit_geometry
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.rescue import far_rows_wanted, rescue
from bigclust.centroids.seeding import summary_size
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_flag, check_number
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample
from bigclust.methods.kmeans.constrained import constrain
from bigclust.methods.kmeans.trimming import TrimmedSearch, Trimmer, check_trim
from bigclust.methods.kmeans.warm import changes, warm_start
from bigclust.selection.kmeans_family import KMeansFamily

_INITS = "k-means||", "k-means++", "random"
_ROUNDS = 5
_WORK_FOR_OVERSAMPLING = 2 * 10**6
_MOST_RESCUES = 8


@dataclass(eq=False, repr=False)
class KMeansMethod(Method):
    name: ClassVar[str] = "kmeans"
    takes_sparse: ClassVar[bool] = True

    n_clusters: int = 8
    init: Any = "k-means||"
    oversampling_factor: float | None = None
    max_iter: int = 300
    tol: float = 1e-4
    _: KW_ONLY
    init_max_iter: int | None = None
    n_init: int | str = "auto"
    metric: str = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    refine: bool = True
    trim: float = 0.0
    must_link: Any = None
    cannot_link: Any = None
    link_by: str = "auto"
    random_state: Any = None

    def model_family(self) -> Any:
        # Under trimming, outliers would take the centres that one k hands on to the next.
        return None if self.trim else KMeansFamily

    def check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        check_flag("refine", self.refine)
        check_choice("metric", self.metric, METRICS)
        check_choice("link_by", self.link_by, ("auto", "row", "id"))
        check_trim(self.trim, has_pairs=self._has_pairs)
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        if self.init_max_iter is not None:
            check_count("init_max_iter", self.init_max_iter)
        if self.oversampling_factor is not None:
            check_number("oversampling_factor", self.oversampling_factor, strictly=True)
        if isinstance(self.init, str):
            check_choice("init", self.init, _INITS)
        else:
            self.given_centres()
        if self.metric_params and (self.metric != "mahalanobis" or list(self.metric_params) != ["VI"]):
            raise InputError("metric_params takes only {'VI': matrix}, and only with metric='mahalanobis'.")

    def keeps_units(self) -> bool:
        return bool(self.metric_params) or not isinstance(self.init, str)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> KMeansModel:
        check_enough_rows(blocks, self.n_clusters)
        engine.plan.require(64 * self.n_clusters * blocks.width, f"{self.n_clusters:,} centres of this width")
        geometry = fit_geometry(engine, blocks, self.metric, (self.metric_params or {}).get("VI"))
        blocks = engine.cache(geometry.embed_all(blocks), "Preparing")
        check_enough_rows(blocks, self.n_clusters)

        lloyd = Lloyd(engine, blocks, geometry.spherical)
        min_shift = self._min_shift(blocks)
        if self.trim:
            return Trimmer(lloyd, self.trim).fit(
                geometry, self._trimmed_start(lloyd, geometry, seed), self.max_iter, self.tol
            )
        n_far = far_rows_wanted(blocks.width)
        starts = [lloyd.project(start) for start in self._starts(engine, blocks, geometry, seed)]
        outcomes = lloyd.run(starts, self.max_iter, min_shift=min_shift)
        best, run, result = lloyd.finish([outcome.state for outcome in outcomes], n_far)
        _, n_iter, converged = outcomes[best]
        for _ in range(_MOST_RESCUES if self.refine and isinstance(self.init, str) else 0):
            if n_iter == self.max_iter or (start := rescue(run.points.values, result)) is None:
                break
            [outcome] = lloyd.run([lloyd.project(start)], self.max_iter - n_iter, min_shift=min_shift)
            _, rescued, after = lloyd.finish([outcome.state], n_far)
            if not after.cost < result.cost:
                break
            rescued = rescued._replace(shifts=run.shifts + rescued.shifts)
            run, result, n_iter, converged = rescued, after, n_iter + outcome.n_iter, outcome.converged
        inertia = geometry.total_cost(result.cost, blocks)
        model = KMeansModel(geometry, run.points.values, result.weights, inertia, n_iter, converged, run.shifts)
        if not self._has_pairs:
            return model
        restart = isinstance(self.init, str)
        return constrain(lloyd, model, self.must_link, self.max_iter, min_shift, seed.child("pairs"), restart=restart)

    @property
    def _has_pairs(self) -> bool:
        return self.must_link is not None or self.cannot_link is not None

    def _trimmed_start(self, lloyd: Lloyd, geometry: Geometry, seed: Seed) -> Array:
        if not isinstance(self.init, str):
            return self._starts(lloyd.engine, lloyd.blocks, geometry, seed)[0]
        search = TrimmedSearch(lloyd, self.trim, summary_size(lloyd.blocks, self.n_clusters), seed)
        return search.best(self.n_clusters, None if self.n_init == "auto" else int(self.n_init), self.refine)

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: KMeansModel) -> KMeansModel:
        """Plain Lloyd steps, in the earlier model's geometry: a search would shuffle the ids."""
        if self.trim or self._has_pairs:
            raise InputError("A warm start cannot be combined with trim, must_link or cannot_link.")
        geometry = earlier.geometry
        blocks = engine.cache(geometry.embed_all(blocks), "Preparing")
        check_enough_rows(blocks, self.n_clusters)
        lloyd = Lloyd(engine, blocks, geometry.spherical)
        start, ids = warm_start(lloyd, earlier, self.n_clusters, summary_size(blocks, self.n_clusters), seed)
        [outcome] = lloyd.run([start], self.max_iter, min_shift=self._min_shift(blocks))
        _, run, result = lloyd.finish([outcome.state])
        figures = geometry.total_cost(result.cost, blocks), outcome.n_iter, outcome.converged, run.shifts
        n_ids = max(earlier.n_clusters, int(ids.max()) + 1)
        model = KMeansModel(geometry, run.points.values, result.weights, *figures, ids=ids, n_ids=n_ids)
        return replace(model, changes=changes(earlier, model))

    def _min_shift(self, blocks: Blocks) -> float:
        return self.tol * float(blocks.profile.variance.mean())

    def _starts(self, engine: Engine, blocks: Blocks, geometry: Geometry, seed: Seed) -> list[Array]:
        if not isinstance(self.init, str):
            return [geometry.embed(Block(self.given_centres(blocks.width).astype(blocks.dtype))).x]
        seeds = [seed.child("restart", number) for number in range(1 if self.n_init == "auto" else int(self.n_init))]
        if not self.refine:
            return self._seed(engine, blocks, geometry.spherical, seeds)

        size = summary_size(blocks, self.n_clusters)
        summary = sample(engine, blocks, size, seed.child("sample"))
        search = Search(engine, summary, self.n_clusters, geometry.spherical)

        def settled(seeds: list[Seed]) -> list[Array]:
            if self._oversampling_is_needless(summary):
                starts = [seeding.plus_plus(summary, self.n_clusters, blocks.profile.mean, seed) for seed in seeds]
            else:
                starts = self._seed(engine, search.blocks, geometry.spherical, seeds)
            return [search.settle(start).centres for start in starts]

        if blocks.profile.n_usable > size:
            [rough] = engine.checkpointed("Rough centres", partial(settled, [seed.child("rough")]))
            summary = seeding.coreset(engine, blocks, rough, size, seed.child("coreset"))
            search = Search(engine, summary, self.n_clusters, geometry.spherical)
        starts = engine.checkpointed("First centres", partial(settled, seeds))
        fits = (search.breathe(search.measure(Points(start)), seed) for start, seed in zip(starts, seeds, strict=True))
        best = min(fits, key=lambda fit: fit.cost)
        if blocks.profile.n_usable <= size:
            best = search.settle(best.centres, min_gain=0)
        sizes = np.bincount(best.labels, summary.weights, self.n_clusters)
        return [best.centres[np.argsort(-sizes, kind="stable")]]

    def _oversampling_is_needless(self, summary: Block) -> bool:
        """k-means|| thins rows for k-means++, which can take a small summary whole."""
        is_default = self.init == "k-means||" and self.oversampling_factor is None and self.init_max_iter is None
        return is_default and summary.x.size * self.n_clusters <= _WORK_FOR_OVERSAMPLING

    def _seed(self, engine: Engine, blocks: Blocks, spherical: bool, seeds: list[Seed]) -> list[Array]:
        k, mean = self.n_clusters, blocks.profile.mean
        if self.init != "k-means||":
            summary = sample(engine, blocks, summary_size(blocks, k), seeds[0].child("sample"))
            pick = seeding.at_random if self.init == "random" else seeding.plus_plus
            return [pick(summary, k, mean, seed) for seed in seeds]
        draws, rounds = self.oversampling_factor or 2 * k, self.init_max_iter or _ROUNDS
        summaries = seeding.oversample(engine, blocks, seeds, k, draws, rounds)
        return [
            Search(engine, summary, k, spherical).settle(seeding.plus_plus(summary, k, mean, seed)).centres
            for summary, seed in zip(summaries, seeds, strict=True)
        ]

    def given_centres(self, width: int | None = None) -> Array:
        try:
            centres = np.asarray(dense(self.init) if hasattr(self.init, "toarray") else self.init, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"init must be one of {_INITS} or an array of centres, not {self.init!r}.") from None
        if centres.ndim != 2 or len(centres) != self.n_clusters:
            raise InputError(
                f"init has shape {centres.shape}, but needs one row for each of {self.n_clusters} clusters."
            )
        if not np.isfinite(centres).all():
            raise InputError("init holds NaN or infinity.")
        if width not in (None, centres.shape[1]):
            raise InputError(f"init has {centres.shape[1]} columns, but the data has {width}.")
        return np.ascontiguousarray(centres)
