"""The settings of k-means, and the choice between its plain, trimmed, constrained, size-limited and warm fits."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bigclust.centroids.batch import BatchTrainer
from bigclust.centroids.effort import EFFORTS
from bigclust.centroids.geometry import Geometry, fit_geometry, resolve_metric
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import check_kmeans_settings, fit_kmeans
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.methods.kmeans.constrained import fit_constrained
from bigclust.methods.kmeans.size_limits.fitting import SizeLimitedFit
from bigclust.methods.kmeans.size_limits.limits import Limits, check_size_limits
from bigclust.methods.kmeans.trimmed_search import TrimmedSearch
from bigclust.methods.kmeans.trimming import TrimmedLloyd, check_trim
from bigclust.methods.kmeans.warm_start import fit_warm_start
from bigclust.selection.kmeans_family import KMeansFamily


@dataclass(eq=False, repr=False)
class KMeansParameters:
    """The parameters of `bigclust.KMeans`, which describes them."""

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
    effort: str = "balanced"
    trim: float = 0.0
    min_size: float | None = None
    max_size: float | None = None
    must_link: Any = None
    cannot_link: Any = None
    link_by: str = "auto"
    random_state: Any = None


class KMeansMethod(KMeansParameters, Method):
    name: ClassVar[str] = "kmeans"
    may_have_rule: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = True
    warm_start_parameters = "n_clusters", "max_iter", "tol", "effort", "random_state"

    def model_family(self) -> Any:
        if self._size_limits:
            raise InputError("min_size and max_size need one number of clusters, and not a choice of k.")
        # With trimming, each k is fitted separately: outliers would capture the centres that are passed between fits.
        return None if self.trim else KMeansFamily

    def check(self) -> None:
        check_kmeans_settings(self.n_clusters, self._initialisation, self.max_iter, self.tol)
        resolve_metric(self.metric, self.metric_params)
        check_choice("link_by", self.link_by, ("auto", "row", "id"))
        check_trim(self.trim, has_pairs=self._has_pairs)
        if self.trim and self.effort != "balanced":
            raise InputError(f"trim has a search of its own, so it cannot be combined with effort={self.effort!r}.")
        check_size_limits(self.min_size, self.max_size)
        if self._size_limits and (self.trim or self._has_pairs):
            raise InputError("min_size and max_size cannot be combined with trim, must_link or cannot_link.")

    def keeps_units(self) -> bool:
        return bool(self.metric_params) or self._initialisation.is_given

    def takes_codes(self) -> bool:
        return self.metric == "euclidean" and not (self.trim or self._has_pairs or self._size_limits)

    def batch_trainer(self) -> BatchTrainer | None:
        init = self._initialisation
        is_usual = (
            isinstance(init.init, str)
            and init.init != "random"
            and not (init.oversampling_factor or init.init_max_iter)
        )
        if not (is_usual and self.refine and self.effort != "thorough" and self.takes_codes()):
            return None
        return BatchTrainer(self.n_clusters, init.n_starts, self.max_iter, self.tol, EFFORTS[self.effort].persistence)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> KMeansModel:
        k, init = self.n_clusters, self._initialisation
        check_enough_rows(blocks, k)
        engine.reserve(64 * k * blocks.width, f"{k:,} centres of this width")
        geometry = fit_geometry(engine, blocks, self.metric, self.metric_params)
        lloyd = self._lloyd(engine, blocks, geometry)
        if self.trim:
            if init.is_given:
                [start] = init.starts(engine, lloyd.blocks, k, geometry, seed)
            else:
                start = TrimmedSearch(lloyd, self.trim, k, seed).best(init.n_starts, self.refine)
            return TrimmedLloyd(lloyd, self.trim).fit(geometry, start, self.max_iter, self.tol)
        limits = self._size_limits and Limits.of(engine, lloyd.blocks, k, self.min_size, self.max_size)
        model = fit_kmeans(engine, lloyd.blocks, k, seed, init, self.max_iter, self.tol, geometry)
        if limits:
            fit = SizeLimitedFit(lloyd, limits, self.max_iter, self.tol, seed.child("size limits"))
            return fit.run(model, init, self._size_limits)
        if not self._has_pairs:
            return model
        tolerance, seed = Tolerance.relative_to(lloyd.blocks, self.tol), seed.child("pairs")
        return fit_constrained(lloyd, model, self.must_link, self.max_iter, tolerance, seed, restart=not init.is_given)

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: KMeansModel) -> KMeansModel:
        """Take plain Lloyd steps in the earlier model's geometry. A local search would reorder the cluster ids."""
        if self.trim or self._has_pairs or self._size_limits:
            raise InputError("A warm start cannot be combined with trim, must_link, cannot_link or size limits.")
        lloyd = self._lloyd(engine, blocks, earlier.geometry)
        tolerance = Tolerance.relative_to(lloyd.blocks, self.tol, EFFORTS[self.effort].min_gain)
        return fit_warm_start(lloyd, earlier, self.n_clusters, self.max_iter, tolerance, seed)

    def _lloyd(self, engine: Engine, blocks: Blocks, geometry: Geometry) -> Lloyd:
        blocks = geometry.cache_embedded(engine, blocks)
        if self.metric == "correlation" and blocks.profile.n_usable < self.n_clusters:
            raise InputError(
                f"A constant row has no correlation, and only {blocks.profile.n_usable:,} rows are not constant, "
                f"which is fewer than n_clusters={self.n_clusters}."
            )
        check_enough_rows(blocks, self.n_clusters)
        return Lloyd(engine, blocks, geometry.spherical)

    @property
    def _initialisation(self) -> Initialisation:
        return Initialisation(
            self.init, self.n_init, self.refine, self.oversampling_factor, self.init_max_iter, self.effort
        )

    @property
    def _size_limits(self) -> dict[str, float]:
        return {name: size for name in ("min_size", "max_size") if (size := getattr(self, name)) is not None}

    @property
    def _has_pairs(self) -> bool:
        return self.must_link is not None or self.cannot_link is not None
