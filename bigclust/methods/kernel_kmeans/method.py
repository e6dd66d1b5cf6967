"""Kernel k-means, hard or fuzzy, with the centres confined to the span of the landmarks (Chitta et al. 2011).

The start is found on the Nyström features of a sample. The later steps need only each row's kernels with the
landmarks, which cost far less than its features and are never stored.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import check_kmeans_settings, fit_kmeans
from bigclust.centroids.landmarks import choose_landmarks
from bigclust.centroids.lloyd import InMemoryLloyd, Tolerance
from bigclust.centroids.memberships import check_fuzziness
from bigclust.centroids.nystrom import Nystrom, has_gamma, inverse_sqrt, resolve_kernel
from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Array, Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_count
from bigclust.core.iterate import successive_bests
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.core.strips import array_for_strips
from bigclust.core.summary import sample, sample_in_place
from bigclust.core.sums import Sums
from bigclust.distances.kernel_functions import KernelFunction
from bigclust.methods.kernel_kmeans.model import KernelKMeansModel
from bigclust.methods.kernel_kmeans.selection import KernelFamily

# These are heuristics: the default number of landmarks, and how many features the search for a start uses.
_LANDMARKS, _LANDMARKS_PER_CLUSTER = 256, 4
_MAIN_FEATURES, _NEGLIGIBLE_SHARE = 32, 1e-6
# The steps on a larger input run on a sample. A mean of n rows adds about 1/n to their inertia, which is little.
_MIN_ROWS_FOR_STEPS, _ROWS_PER_CLUSTER = 2**18, 2**13


@dataclass(eq=False, repr=False)
class KernelKMeansParameters:
    """The parameters of `bigclust.KernelKMeans`, which describes them."""

    n_clusters: int = 8
    kernel: Any = "rbf"
    _: KW_ONLY
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, Any] | None = None
    n_components: int | None = None
    m: float | None = None
    threshold: float | None = None
    init: Any = "k-means||"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-5
    random_state: Any = None


class KernelKMeansMethod(KernelKMeansParameters, Method):
    name: ClassVar[str] = "kernel"
    takes_sparse: ClassVar[bool] = True

    def model_family(self) -> Any:
        return KernelFamily

    def check(self) -> None:
        self._kernel()
        check_kmeans_settings(self.n_clusters, self._initialisation, self.max_iter, self.tol)
        if self.n_components is not None:
            check_count("n_components", self.n_components, self.n_clusters)
        if self.m is not None:
            check_fuzziness(self.m, self.threshold)
        elif self.threshold is not None:
            raise InputError("threshold applies to fuzzy memberships, so give m too.")

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        size = min(self._n_landmarks, n_rows or self._n_landmarks)
        return 64 * size**2, f"the kernel of {size:,} landmarks (lower n_components)"

    def keeps_units(self) -> bool:
        return has_gamma(self.gamma, self.kernel_params) or Initialisation(self.init).is_given

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> KernelKMeansModel:
        check_enough_rows(blocks, self.n_clusters)
        kernel = self._kernel().fit(engine, blocks)
        landmarks = choose_landmarks(engine, blocks, self._n_landmarks, seed.child("landmarks"))
        nystrom = Nystrom(kernel, landmarks)
        if not has_gamma(self.gamma, self.kernel_params):
            nystrom = nystrom.with_bandwidth(engine, blocks, seed.child("bandwidth"), len(landmarks) // 2, 0.5)
        with one_blas_thread():  # Otherwise the number of cores would change the rounding.
            starts, min_shift = self._starts(engine, blocks, nystrom, seed)
        rows, size = blocks, max(_MIN_ROWS_FOR_STEPS, _ROWS_PER_CLUSTER * self.n_clusters)
        if self.tol and blocks.profile.n_usable > 2 * size:
            rows = engine.cache(sample_in_place(blocks, size, seed.child("steps")), "Sampling")
        models = (start.fitted(engine, rows, self.max_iter, min_shift).evaluated(engine, blocks) for start in starts)
        return min(models, key=lambda model: model.inertia)

    def _starts(
        self, engine: Engine, blocks: Blocks, nystrom: Nystrom, seed: Seed
    ) -> tuple[list[KernelKMeansModel], float]:
        """Return the leading models of a sample, and `tol` converted to the units of the features."""
        to_features, size = inverse_sqrt(nystrom.among_landmarks()), len(nystrom.landmarks)

        def features(rows: Block) -> Block:
            mapped = array_for_strips(rows, size, lambda strip: nystrom.to_landmarks(strip) @ to_features)
            return rows.with_x(mapped, has_missing=False)

        n_drawn = BLOCK_BYTES // (16 * max(size, _LANDMARKS, 0 if blocks.sparse else blocks.width))
        drawn = sample(engine, blocks, max(n_drawn, 16 * self.n_clusters, size), seed.child("sample"))
        summary, searching = as_blocks(mapped := features(drawn)), not Initialisation(self.init).is_given
        if searching:
            seeds = [seed, *(seed.child("start", number) for number in range(1, self._initialisation.n_starts))]
            optima, costs = zip(*(self._search(engine, mapped, summary.profile, own) for own in seeds), strict=True)
            starts = [optima[number] for number in successive_bests(costs)]
        else:
            starts = [features(Block(self._initialisation.given_centres(self.n_clusters, blocks.width))).x]
        make = partial(KernelKMeansModel, nystrom=nystrom, root=to_features, m=self.m, threshold=self.threshold)
        models = [make(embedded=start) for start in starts]
        min_shift = self.tol * float(summary.profile.variance.sum()) * self.n_clusters
        if searching and self.m is not None:
            models = [model.fitted(engine, as_blocks(drawn), self.max_iter, min_shift) for model in models]
        return models, min_shift

    def _search(self, engine: Engine, mapped: Block, profile: Profile, seed: Seed) -> tuple[Array, float]:
        """Run k-means on the features that vary most, and Lloyd steps in all. Return the centres and their inertia."""
        order = np.argsort(-profile.scatter, kind="stable")[: max(_MAIN_FEATURES, 2 * self.n_clusters)]
        main = order[profile.scatter[order] >= _NEGLIGIBLE_SHARE * profile.scatter.max()]
        scaled = (mapped.x.take(main, axis=1) - profile.mean[main]) / (np.sqrt(profile.variance.max()) or 1)
        narrowed = mapped.with_x(scaled.astype(np.float32))
        k, init = self.n_clusters, Initialisation(self.init)
        labels = fit_kmeans(engine, as_blocks(narrowed), k, seed, init, self.max_iter, self.tol).clusters(narrowed)
        means = Sums.of(mapped, labels, k).means(np.tile(profile.mean, (k, 1)))
        lloyd = InMemoryLloyd(engine, mapped, k)
        [outcome] = lloyd.run([means], self.max_iter, Tolerance(self.tol * float(profile.variance.sum())))
        _, state, evaluation = lloyd.finish([outcome.state])
        return state.centres.values, evaluation.inertia

    @property
    def _n_landmarks(self) -> int:
        return self.n_components or max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * self.n_clusters)

    def _kernel(self) -> KernelFunction:
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return resolve_kernel(self.kernel, settings, self.kernel_params)

    @property
    def _initialisation(self) -> Initialisation:
        return Initialisation(self.init, self.n_init)
