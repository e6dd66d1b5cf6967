"""k-means for many values of k on one coreset, with each fit starting from the centres of a neighbouring k."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bigclust.centroids.coreset import build_coreset, summary_size
from bigclust.centroids.geometry import Geometry, fit_geometry
from bigclust.centroids.local_search import LocalSearch
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.seeding import kmeans_plus_plus
from bigclust.centroids.split_merge import add_centres, most_useful_centres
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import Sweep, with_n_clusters

# The share of the inertia that a Lloyd step must save. A small resample is noisy, so it needs less precision.
_TOL, _TOL_ON_RESAMPLES = 3e-4, 1e-3
_OVERSHOOT = 0.1  # The share by which k passes its largest value before centres are removed again. A heuristic.


def kmeans_path(search: LocalSearch, ks: Sequence[int], seed: Seed, tol: float) -> list[KMeansModel]:
    """Fit k-means for each of the ascending `ks`. A model has fewer centres if there are too few distinct rows.

    Centres are added to the costliest clusters until k is past the largest value, and then the least useful ones are
    removed again. Each k is thus visited twice, and keeps the better of its two fits.
    """
    lloyd, generator = search.lloyd, seed.generator()
    steps = [*ks, ks[-1] + max(3, round(_OVERSHOOT * ks[-1]))]
    fit = search.converge(kmeans_plus_plus(lloyd.rows, ks[0], lloyd.blocks.profile.mean, seed))
    best: dict[int, tuple[float, Array]] = {}
    for k in steps:
        while fit.n_clusters < k and fit.cost > 0:
            fit = search.converge(add_centres(lloyd.rows, fit, k - fit.n_clusters, generator), tol * fit.cost)
        best[k] = fit.cost, fit.centres
    for above, k in pairwise(reversed(steps)):
        if len(centres := best[above][1]) > k:
            fit = search.converge(centres[most_useful_centres(lloyd, centres, k)], tol * best[k][0])
            best[k] = min(best[k], (fit.cost, fit.centres), key=lambda pair: pair[0])
    return [KMeansModel.from_centres(best[k][1]) for k in ks]


class KMeansFamily(ModelFamily):
    """The candidates are Euclidean models, in the coordinates of the method's geometry."""

    spacing = 1
    wider_spacing = 1.05
    _coreset: Block
    """The rows on which the latest candidates were fitted."""

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        return ["calinski_harabasz", "gap", "silhouette", "stability"], []

    @cached_property
    def blocks(self) -> Blocks:
        return self._geometry.cache_embedded(self.engine, self.input_blocks)

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        engine, blocks, seed, top = self.engine, self.blocks, self.seed, ks[-1]
        engine.reserve((64 * top + 8 * sum(ks)) * blocks.width, f"the centres of {len(ks):,} candidates")
        self._coreset = build_coreset(engine, blocks, summary_size(blocks, top), top, seed)
        return kmeans_path(LocalSearch(engine, self._coreset, top, self._geometry.spherical), ks, seed, _TOL)

    def measure(self, ks: Sequence[int], models: Sequence[Any]) -> Columns:
        """A plain `auto` has a hundred candidates, so it estimates their scores from the coreset."""
        is_plain_auto = self.sweep == Sweep()
        return self.dispersion_columns(self.dispersions(models, as_blocks(self._coreset) if is_plain_auto else None))

    def refit(self, rows: Block, ks: Sequence[int], seed: Seed) -> Sequence[Model]:
        return kmeans_path(LocalSearch(self.engine, rows, 1), ks, seed, _TOL_ON_RESAMPLES)

    def finish(self, k: int, candidate: KMeansModel) -> tuple[Model, Columns]:
        """Take Lloyd steps over all rows from the candidate's centres, which can only improve its scores."""
        model = self.train_from_candidate(candidate)
        return model, super().measure([k], [KMeansModel.from_centres(model.embedded)])

    def train_from_candidate(self, candidate: KMeansModel) -> Any:
        """Run the method on all the rows, from the candidate's centres in order of size."""
        sizes = self.dispersions([candidate])[0].weights
        start = self._geometry.restore(candidate.embedded[np.argsort(-sizes, kind="stable")])
        return with_n_clusters(self.method, len(start), init=start).train(self.engine, self.input_blocks, self.seed)

    @cached_property
    def _geometry(self) -> Geometry:
        return fit_geometry(self.engine, self.input_blocks, self.method.metric, self.method.metric_params)


class KMeansProxyFamily(KMeansFamily):
    """Euclidean k-means chooses k, and the method then fits that many clusters in its own way."""

    _geometry = Geometry()

    def finish(self, k: int, candidate: KMeansModel) -> tuple[Model, Columns]:
        return ModelFamily.finish(self, k, candidate)
