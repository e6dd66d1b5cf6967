"""Initialises a mixture on a coreset: a short EM run from each of several partitions, then a long one from the best."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bigclust.centroids.coreset import summary_size
from bigclust.core.block import Array, Block, CategoryCodes, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.iterate import successive_bests
from bigclust.core.points import squared_norms
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks, join
from bigclust.core.summary import importance_sample, sample
from bigclust.methods.mixture.distributions.gaussian import FullGaussian
from bigclust.methods.mixture.em import EM, MixtureParameters
from bigclust.methods.mixture.partitions import InitialPartitions
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

# Work is the coreset's rows times the mixture's parameters, which is about the multiplications in one EM step. Each
# pair is a least and a greatest count. The values for fast initialisation were tuned on the benchmark suite that
# docs/mixtures.md names, and the others were simply chosen.
_WORK_FOR_RESTARTS, _RESTARTS = 5 * 10**7, (2, 10)
_WORK_FOR_FAST_RESTARTS, _FAST_RESTARTS = 4 * 10**6, (1, 3)
_WORK_FOR_STEPS, _LONG_STEPS, _SHORT_STEPS = 10**10, (10, 1000), (5, 40)
_WORK_FOR_THREADS = 10**7
_SHORT_TOL, _LONG_TOL = 1e-5, 1e-9
_FAST_TOLS = 1e-3, 1e-4
_PRUNING_PATIENCE = 2


def draw_coreset(engine: Engine, blocks: Blocks, n_components: int, known: Mapping[str, float], seed: Seed) -> Block:
    """Return weighted rows that stand for all, drawn by importance sampling in one pass.

    Three quarters are drawn by weight, and a quarter by standardised squared distance from the mean. Where some
    classes are known, another quarter is shared evenly among their labels.
    """
    profile = blocks.profile
    size = summary_size(replace(blocks, width=blocks.width + len(blocks.text_names)), n_components)
    if profile.n_usable <= size:
        return sample(engine, blocks, size, seed)
    varies = profile.variance > 0
    scales = np.sqrt(ratio(varies * size / 4, profile.scatter * varies.sum()))
    label_rates = {label: size / 4 / len(known) / weight for label, weight in known.items()}
    state = seed, 0.75 * size / profile.weight, profile.mean, scales, label_rates
    return join(engine.fold(blocks, _draw, operator.add, state, "Drawing a coreset"))


def _draw(state: tuple[Seed, float, Array, Array, Mapping[str, float]], block: Block) -> list[Block]:
    seed, uniform_rate, mean, scales, label_rates = state
    rates = np.full(block.n_rows, uniform_rate)
    if scales.any():
        rescale(frozen(block.x), frozen(mean), frozen(scales), scaled := np.empty_like(block.x))
        rates += squared_norms(scaled)
    if block.known is not None:
        rates += np.array([*(label_rates.get(label, 0) for label in block.known.levels), 0])[block.known.codes]
    return [importance_sample(block, rates * block.usable_mass(), seed)]


class MixtureInitialiser:
    """Finds initial parameters on a coreset that stands for `n_rows` rows.

    `template` is the mixture with identical components. Fast initialisation makes fewer restarts, and stops EM before
    its last, slow gains.
    """

    def __init__(
        self, engine: Engine, coreset: Block, template: MixtureParameters, concentration: float, n_rows: int, fast: bool
    ) -> None:
        self.coreset, self.template, self._n_rows, self._fast = coreset, template, n_rows, fast
        self._has_all_rows, self._partitions = coreset.n_rows >= n_rows, InitialPartitions(engine, coreset, template)
        size = sum(getattr(each, name).size for each in template.distributions for name in each.parameter_names)
        self._k, self._work = len(template.weights), coreset.n_rows * max(size, 1)
        self._long_steps = int(np.clip(_WORK_FOR_STEPS // self._work, *_LONG_STEPS))
        self._short_steps = int(np.clip(self._long_steps // 2, *_SHORT_STEPS))
        thorough_tols = _SHORT_TOL, _LONG_TOL if self._has_all_rows else _SHORT_TOL
        self._short_tol, self._long_tol = _FAST_TOLS if fast else thorough_tols
        self._n_blocks = 4 if self._work > _WORK_FOR_THREADS else 1
        self._em = EM(engine, as_blocks(coreset, self._n_blocks), concentration, coreset.mass().sum() / n_rows)

    def finalists(self, init: str, n_init: int | None, seed: Seed) -> list[MixtureParameters]:
        """Return the starts that lead after a short run each, converged. Unless `n_init` is given, there is one."""
        partitions = self._partitions.distinct(init, n_init or self._n_restarts(), seed)
        runs = self._em.run(list(map(self.from_partition, partitions)), self._short_steps, self._short_tol)
        ranks = [(self._n_degenerate(run.state.mixture), -run.state.log_likelihood) for run in runs]
        leaders = [runs[number].state.mixture for number in successive_bests(ranks)]
        return [self._finish(mixture) for mixture in (leaders if n_init else leaders[-1:])]

    def from_earlier(self, earlier: MixtureParameters) -> MixtureParameters:
        """Return a warm start, from the partition that `earlier` gives the coreset."""
        return self._converge(self.from_partition(earlier.predict(self.coreset._replace(known=None))[0]))

    def from_partition(self, labels: Array) -> MixtureParameters:
        """Estimate a mixture from a hard partition of the coreset, renumbered to agree with any known classes."""
        names, codes = tuple(map(str, range(self._k))), self._partitions.matched(labels).astype(np.int32)
        labelled = as_blocks(self.coreset._replace(known=CategoryCodes(codes, list(names))), self._n_blocks)
        steps = 5 if self.coreset.has_missing else 1 if self._fast else 2
        mixture = EM(self._em.engine, labelled).run([replace(self.template, classes=names)], steps, 0)[0].state.mixture
        # The component of a known class must be able to fill, even if this partition left it empty.
        weights = np.maximum(mixture.weights, 1e-6 * self.template.has_class)
        return replace(mixture, weights=weights, classes=self.template.classes).smoothed()

    def _finish(self, mixture: MixtureParameters) -> MixtureParameters:
        """Prune and converge a mixture, and sort the components with no known class by weight."""
        mixture = self._converge(self._prune(mixture) if self._em.concentration < 1 else mixture)
        order, free = np.arange(self._k), np.flatnonzero(~mixture.has_class)
        # As in k-means, equal weights go by position, so that the numbers do not depend on the start.
        first = mixture.distributions[0]
        positions = getattr(first, first.parameter_names[0])[free].T
        order[free] = free[np.lexsort((*np.atleast_2d(positions)[:1], -mixture.weights[free].round(12)))]
        return mixture.reordered(order)

    def _converge(self, mixture: MixtureParameters) -> MixtureParameters:
        mixture = self._em.run([mixture], self._long_steps, self._long_tol)[0].state.mixture
        return mixture if self._has_all_rows else mixture.smoothed()

    def _n_restarts(self) -> int:
        """Even fast initialisation makes more restarts where the passes over all rows will cost more than they do."""
        thorough = int(np.clip(_WORK_FOR_RESTARTS // self._work, *_RESTARTS))
        if not self._fast:
            return thorough
        cheap = int(np.clip(_WORK_FOR_FAST_RESTARTS // self._work, *_FAST_RESTARTS))
        return max(cheap, len(self._partitions.feature_sets), min(thorough, self._n_rows // self.coreset.n_rows // 3))

    def _n_degenerate(self, mixture: MixtureParameters) -> int:
        """Count the components with too few rows for their covariance, whose likelihood is thus spurious."""
        first = mixture.distributions[0]
        needed = len(first.positions) if isinstance(first, FullGaussian) and first.covariance_type == "full" else 1
        return int(np.count_nonzero(mixture.weights * self.coreset.n_rows < needed + 0.5)) if self._has_all_rows else 0

    def _prune(self, mixture: MixtureParameters) -> MixtureParameters:
        """Empty the component whose loss costs least, and repeat while the evidence under the prior rises.

        EM alone drains a needless component ever more slowly as the number of rows grows.
        """
        best, best_evidence, failures = mixture, self.log_evidence(mixture), 0
        while failures < _PRUNING_PATIENCE and np.count_nonzero(mixture.weights) > 1:
            if not len(removable := np.flatnonzero(mixture.weights * ~mixture.has_class)):
                break
            remaining = (np.where(np.arange(self._k) == component, 0, mixture.weights) for component in removable)
            trials = [replace(mixture, weights=weights / weights.sum()).smoothed() for weights in remaining]
            trial = max(self._em.run(trials, 3, 0), key=lambda run: run.state.log_likelihood).state.mixture
            mixture = self._em.run([trial], self._short_steps, _SHORT_TOL)[0].state.mixture
            failures += 1
            if (evidence := self.log_evidence(mixture)) > best_evidence:
                best, best_evidence, failures = mixture, evidence, 0
        return best

    def log_evidence(self, mixture: MixtureParameters) -> float:
        """Return BIC's approximation of the evidence, plus the log of the concentration for each component in use."""
        [(weight, log_likelihood, _)] = self._em.likelihoods([mixture])
        n_rows = self._n_rows if self._has_all_rows else self.coreset.n_rows / 2
        penalty = mixture.n_parameters / 2 * np.log(max(n_rows, 1))
        penalty -= np.count_nonzero(mixture.weights) * np.log(self._em.concentration)
        return float(log_likelihood * n_rows / weight - penalty)
