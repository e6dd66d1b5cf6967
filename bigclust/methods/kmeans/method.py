"""The settings of k-means, and the order in which its parts run."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from bigclust.centroids.coreset import summary_size
from bigclust.centroids.geometry import METRICS, Geometry, check_metric_params, fit_geometry
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import fit_kmeans
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.methods.kmeans.constrained import constrain
from bigclust.methods.kmeans.trimming import TrimmedSearch, Trimmer, check_trim
from bigclust.methods.kmeans.warm import changes, warm_start
from bigclust.selection.kmeans_family import KMeansFamily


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
        check_choice("metric", self.metric, METRICS)
        check_choice("link_by", self.link_by, ("auto", "row", "id"))
        check_trim(self.trim, has_pairs=self._has_pairs)
        self._initialisation.check(self.n_clusters)
        check_metric_params(self.metric, self.metric_params)

    def keeps_units(self) -> bool:
        return bool(self.metric_params) or not isinstance(self.init, str)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> KMeansModel:
        check_enough_rows(blocks, self.n_clusters)
        engine.plan.require(64 * self.n_clusters * blocks.width, f"{self.n_clusters:,} centres of this width")
        geometry = fit_geometry(engine, blocks, self.metric, (self.metric_params or {}).get("VI"))
        blocks = engine.cache(geometry.embed_all(blocks), "Preparing")
        check_enough_rows(blocks, self.n_clusters)

        lloyd = Lloyd(engine, blocks, geometry.spherical)
        if self.trim:
            return Trimmer(lloyd, self.trim).fit(
                geometry, self._trimmed_start(lloyd, geometry, seed), self.max_iter, self.tol
            )
        init = self._initialisation
        model = fit_kmeans(
            engine, blocks, self.n_clusters, seed, init, max_iter=self.max_iter, tol=self.tol, geometry=geometry
        )
        if not self._has_pairs:
            return model
        restart, min_shift = isinstance(self.init, str), self._min_shift(blocks)
        return constrain(lloyd, model, self.must_link, self.max_iter, min_shift, seed.child("pairs"), restart=restart)

    @property
    def _initialisation(self) -> Initialisation:
        return Initialisation(self.init, self.n_init, self.refine, self.oversampling_factor, self.init_max_iter)

    @property
    def _has_pairs(self) -> bool:
        return self.must_link is not None or self.cannot_link is not None

    def _trimmed_start(self, lloyd: Lloyd, geometry: Geometry, seed: Seed) -> Array:
        if not isinstance(self.init, str):
            return self._initialisation.starts(lloyd.engine, lloyd.blocks, self.n_clusters, geometry, seed)[0]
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
