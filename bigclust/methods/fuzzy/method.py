"""Fuzzy c-means (Bezdek 1981), started from k-means."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.geometry import Cosine, Geometry, Mahalanobis, check_metric_params, fit_geometry
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import check_kmeans_settings, fit_kmeans
from bigclust.centroids.memberships import MembershipModel, check_fuzziness
from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import check_choice
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import as_blocks, sample
from bigclust.distances.compiled import dense as pairs
from bigclust.selection.kmeans_family import FuzzyFamily

_HARD_STEPS = 10
_FUZZIFIERS = 2.0, 1.5, 1.25, 1.1, 1.05, 1.02
_TRIAL_ROWS, _TRIAL_STEPS, _LEAST_GAP_KEPT = 4096, 50, 0.5


@stored("fuzzy")
@dataclass(frozen=True, kw_only=True)
class FuzzyModel(MembershipModel):
    geometry: Geometry

    @property
    def is_scale_invariant(self) -> bool:
        return isinstance(self.geometry, Mahalanobis)

    @property
    def uses_cosine_distance(self) -> bool:
        return isinstance(self.geometry, Cosine)

    @property
    def measures_from_centres(self) -> bool:
        return True

    @cached_property
    def centres(self) -> Array:
        return self.geometry.restore(self.embedded)

    def measure(self, strip: Block) -> tuple[Matrix, Array]:
        strip = strip.with_x(strip.x.astype(np.float64, copy=False))
        x = self.geometry.embed(strip).x
        if strip.has_missing or is_sparse(x):
            return x, self.geometry.costs(strip, self._points)
        return x, pairs.accumulate(pairs.squares, self.embedded, x)

    @cached_property
    def _points(self) -> Points:
        return Points(self.embedded)


@dataclass(eq=False, repr=False)
class FuzzyMethod(Method):
    name: ClassVar[str] = "fuzzy"
    takes_sparse: ClassVar[bool] = True
    pipeline_defaults: ClassVar[Mapping[str, Any]] = {"m": "auto"}

    n_clusters: int = 8
    m: Any = 2.0
    _: KW_ONLY
    init: Any = "k-means||"
    max_iter: int = 300
    tol: float = 1e-6
    metric: str = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    threshold: float | None = None
    random_state: Any = None

    def model_family(self) -> Any:
        return FuzzyFamily

    def check(self) -> None:
        check_fuzziness(2 if self.m == "auto" else self.m, self.threshold)
        check_choice("metric", self.metric, ("euclidean", "mahalanobis"))
        check_metric_params(self.metric, self.metric_params)
        check_kmeans_settings(self.n_clusters, Initialisation(self.init), self.max_iter, self.tol)

    def keeps_units(self) -> bool:
        return bool(self.metric_params) or not isinstance(self.init, str)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> FuzzyModel:
        check_enough_rows(blocks, self.n_clusters)
        engine.plan.require(64 * self.n_clusters * blocks.width, f"{self.n_clusters:,} centres of this width")
        geometry = fit_geometry(engine, blocks, self.metric, self.metric_params)
        embedded = engine.cache(geometry.embed_all(blocks), "Preparing")
        init = Initialisation(self.init)
        if isinstance(self.init, str):
            start = fit_kmeans(engine, embedded, self.n_clusters, seed, init, max_iter=_HARD_STEPS).centres
        else:
            start = geometry.embed(Block(init.given_centres(self.n_clusters, blocks.width))).x
        model = FuzzyModel(geometry=Geometry(), embedded=start.astype(np.float64), m=self.m, threshold=self.threshold)
        min_shift = self.tol * float(embedded.profile.variance.mean())
        if self.m == "auto":
            rows = sample(engine, embedded, max(_TRIAL_ROWS, 64 * self.n_clusters), seed.child("fuzzifier"))
            model = replace(model, m=_fuzzifier(engine, as_blocks(rows), model, min_shift))
        model = model.settled(engine, embedded, self.max_iter, min_shift)
        return replace(model, geometry=geometry).audited(engine, blocks)


def _fuzzifier(engine: Engine, rows: Blocks, start: FuzzyModel, min_shift: float) -> float:
    """The largest under which the centres keep apart. In many columns, the usual 2 draws them all together."""
    for m in _FUZZIFIERS[:-1]:
        settled = replace(start, m=m).settled(engine, rows, _TRIAL_STEPS, min_shift)
        if _least_gap(settled.embedded) >= _LEAST_GAP_KEPT * _least_gap(start.embedded):
            return m
    return _FUZZIFIERS[-1]


def _least_gap(centres: Array) -> float:
    return np.sqrt(Points(centres).squares(centres)[np.triu_indices(len(centres), 1)].min(initial=np.inf))
