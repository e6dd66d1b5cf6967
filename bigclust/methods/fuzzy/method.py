"""Fuzzy c-means (Bezdek 1981), started from k-means."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.geometry import Cosine, Geometry, fit_geometry, resolve_metric
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import check_kmeans_settings, fit_kmeans
from bigclust.centroids.memberships import check_fuzziness
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.core.summary import sample
from bigclust.methods.fuzzy.model import FuzzyModel
from bigclust.methods.fuzzy.selection import FuzzyFamily

# These are heuristics.
_KMEANS_STEPS = 10
# For m="auto", each fuzzifier is tried on a sample.
_FUZZIFIERS = 2.0, 1.5, 1.25, 1.1, 1.05, 1.02
_TRIAL_ROWS, _TRIAL_STEPS, _MIN_SEPARATION_KEPT = 4096, 50, 0.5


@dataclass(eq=False, repr=False)
class FuzzyParameters:
    """The parameters of `bigclust.FuzzyCMeans`, which describes them."""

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


class FuzzyMethod(FuzzyParameters, Method):
    name: ClassVar[str] = "fuzzy"
    may_have_rule: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = True
    pipeline_defaults: ClassVar[Mapping[str, Any]] = {"m": "auto"}

    def model_family(self) -> Any:
        return FuzzyFamily

    def check(self) -> None:
        check_fuzziness(2 if self.m == "auto" else self.m, self.threshold)
        resolve_metric(self.metric, self.metric_params, ("euclidean", "mahalanobis", "haversine", "haversine_km"))
        check_kmeans_settings(self.n_clusters, Initialisation(self.init), self.max_iter, self.tol)

    def keeps_units(self) -> bool:
        return bool(self.metric_params) or Initialisation(self.init).is_given

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> FuzzyModel:
        check_enough_rows(blocks, self.n_clusters)
        engine.reserve(64 * self.n_clusters * blocks.width, f"{self.n_clusters:,} centres of this width")
        geometry = fit_geometry(engine, blocks, self.metric, self.metric_params)
        embedded = geometry.cache_embedded(engine, blocks)
        init = Initialisation(self.init)
        if init.is_given:
            start = geometry.embed(Block(init.given_centres(self.n_clusters, blocks.width))).x
        else:
            start = fit_kmeans(engine, embedded, self.n_clusters, seed, init, max_iter=_KMEANS_STEPS).centres
        inner = Cosine() if geometry.spherical else Geometry()  # The geometry of the embedded rows.
        model = FuzzyModel(geometry=inner, embedded=start.astype(np.float64), m=self.m, threshold=self.threshold)
        min_shift = self.tol * float(embedded.profile.variance.mean())
        if self.m == "auto":
            rows = sample(engine, embedded, max(_TRIAL_ROWS, 64 * self.n_clusters), seed.child("fuzzifier"))
            model = replace(model, m=_choose_fuzzifier(engine, as_blocks(rows), model, min_shift))
        model = model.fitted(engine, embedded, self.max_iter, min_shift)
        model = replace(model, geometry=geometry).evaluated(engine, blocks)
        return replace(model, inertia=model.inertia * geometry.cost_scale)


def _choose_fuzzifier(engine: Engine, rows: Blocks, start: FuzzyModel, min_shift: float) -> float:
    """Return the largest m that keeps the centres apart. With many columns, the usual 2 pulls them together."""
    for m in _FUZZIFIERS[:-1]:
        fitted = replace(start, m=m).fitted(engine, rows, _TRIAL_STEPS, min_shift)
        if _min_separation(fitted.embedded) >= _MIN_SEPARATION_KEPT * _min_separation(start.embedded):
            return m
    return _FUZZIFIERS[-1]


def _min_separation(centres: Array) -> float:
    return np.sqrt(Points(centres).squares(centres)[np.triu_indices(len(centres), 1)].min(initial=np.inf))
