"""Finds a mixture's start on a summary: several partitions, a little EM from each, and much from the best."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bigclust.centroids.coreset import summary_size
from bigclust.core.block import Array, Block, CategoryCodes, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.points import squared_norms
from bigclust.core.random import Seed
from bigclust.core.summary import as_blocks, importance_sample, join, sample
from bigclust.methods.mixture.em import EM, Mixture, Run
from bigclust.methods.mixture.normal import Correlated
from bigclust.methods.mixture.partitions import Partitions
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

# Work is the summary's rows times the numbers that the mixture holds, about the multiplications in one step.
_WORK_FOR_STARTS, _STARTS = 5 * 10**7, (2, 10)
_WORK_FOR_BRISK_STARTS, _BRISK_STARTS = 4 * 10**6, (1, 3)
_WORK_FOR_STEPS = 10**10
_STEPS = 10, 1000
_WORK_FOR_THREADS = 10**7
_TRIAL_STEPS = 5, 40
_ROUGH, _FINE = 1e-5, 1e-9
_BRISK_ROUGH, _BRISK_FINE = 1e-3, 1e-4
_CLEAR = 0.01  # A doubt, over the weight of an average component, so low that every boundary lies in empty space.
_PATIENCE = 2


def summarise(engine: Engine, blocks: Blocks, n_components: int, known: Mapping[str, float], seed: Seed) -> Block:
    """Weighted rows that stand for all. Far rows, and those of each known class, are drawn more than their share."""
    profile = blocks.profile
    size = summary_size(replace(blocks, width=blocks.width + len(blocks.text_names)), n_components)
    if profile.n_usable <= size:
        return sample(engine, blocks, size, seed)
    varied = profile.variance > 0
    scales = np.sqrt(ratio(varied * size / 4, profile.scatter * varied.sum()))
    rates = {cell: size / 4 / len(known) / weight for cell, weight in known.items()}
    state = seed, 0.75 * size / profile.weight, profile.mean, scales, rates
    return join(engine.fold(blocks, _draw, operator.add, state, "Summarising"))


def _draw(state: tuple[Seed, float, Array, Array, Mapping[str, float]], block: Block) -> list[Block]:
    seed, rate, mean, scales, known_rates = state
    rates = np.full(block.n_rows, rate)
    if scales.any():
        rescale(frozen(block.x), frozen(mean), frozen(scales), scaled := np.empty_like(block.x))
        rates += squared_norms(scaled)
    if block.known is not None:
        rates += np.array([*(known_rates.get(cell, 0) for cell in block.known.levels), 0])[block.known.codes]
    return [importance_sample(block, rates * block.usable_mass(), seed)]


class Search:
    def __init__(
        self, engine: Engine, summary: Block, blank: Mixture, concentration: float, n_rows: int, brisk: bool
    ) -> None:
        """The summary stands for `n_rows`. A `brisk` search makes fewer starts, and leaves the last slow gains."""
        self._engine, self.summary, self.blank, self._n_rows, self._brisk = engine, summary, blank, n_rows, brisk
        self._whole, self._partitions = summary.n_rows >= n_rows, Partitions(engine, summary, blank)
        size = sum(getattr(part, name).size for part in blank.parts for name in part.learned)
        self._count, self._work = len(blank.weights), summary.n_rows * max(size, 1)
        self._steps = int(np.clip(_WORK_FOR_STEPS // self._work, *_STEPS))
        self._trial_steps = int(np.clip(self._steps // 2, *_TRIAL_STEPS))
        self._rough, self._fine = (_BRISK_ROUGH, _BRISK_FINE) if brisk else (_ROUGH, _FINE if self._whole else _ROUGH)
        self._pieces = 4 if self._work > _WORK_FOR_THREADS else 1
        self._em = EM(engine, as_blocks(summary, self._pieces), concentration)

    def best(self, init: str, n_init: int | None, seed: Seed) -> Mixture:
        """Components that stand for no known class come largest first."""
        runs = list[Run]()
        for labels in self._partitions.distinct(init, n_init or self._n_starts(), seed):
            runs.append(run := self._em.run([self.from_partition(labels)], self._trial_steps, self._rough)[0].state)
            if self._brisk and not n_init and init == "kmeans" and self._leaves_no_doubt(run):
                break
        mixture = max(runs, key=lambda run: (-self._n_starved(run.mixture), run.reached)).mixture
        mixture = self.settle(self._prune(mixture) if self._em.concentration < 1 else mixture)
        free = np.flatnonzero([name is None for name in mixture.classes])
        order = np.arange(self._count)
        order[free] = free[np.argsort(-mixture.weights[free], kind="stable")]
        return mixture.reordered(order)

    def from_partition(self, labels: Array) -> Mixture:
        """The mixture of the summary's rows in these classes, renumbered to agree with any that are known."""
        numbers = tuple(map(str, range(self._count)))
        codes = self._partitions.matched(labels).astype(np.int32)
        labelled = self.summary._replace(known=CategoryCodes(codes, list(numbers)))
        steps = 5 if labelled.has_missing else 1 if self._brisk else 2
        blocks = as_blocks(labelled, self._pieces)
        [outcome] = EM(self._engine, blocks).run([replace(self.blank, classes=numbers)], steps, 0)
        weights = outcome.state.mixture.weights
        if self._partitions.allowed is not None:  # A known class that was left empty must be able to fill.
            weights = np.where([name is not None for name in self.blank.classes], np.maximum(weights, 1e-6), weights)
        return replace(outcome.state.mixture, weights=weights, classes=self.blank.classes).softened()

    def settle(self, mixture: Mixture) -> Mixture:
        [outcome] = self._em.run([mixture], self._steps, self._fine)
        return outcome.state.mixture if self._whole else outcome.state.mixture.softened()

    def _n_starts(self) -> int:
        """Even a brisk search makes more of them where the passes over all rows will cost more than they do."""
        most = int(np.clip(_WORK_FOR_STARTS // self._work, *_STARTS))
        if not self._brisk:
            return most
        cheap = int(np.clip(_WORK_FOR_BRISK_STARTS // self._work, *_BRISK_STARTS))
        return max(cheap, len(self._partitions.spaces), min(most, self._n_rows // self.summary.n_rows // 3))

    def _leaves_no_doubt(self, run: Run) -> bool:
        """Unless the columns differ in scale, when a cut along one of them is clear whether it matters or not."""
        clear = run.doubt * self._count < _CLEAR
        return clear and len(self._partitions.spaces) == 1 and not self._n_starved(run.mixture)

    def _n_starved(self, mixture: Mixture) -> int:
        """Components with too few rows for their covariance, whose likelihood is thus spurious."""
        first = mixture.parts[0]
        needed = len(first.places) if isinstance(first, Correlated) and first.covariance_type == "full" else 1
        return int(np.count_nonzero(mixture.weights * self.summary.n_rows < needed + 0.5)) if self._whole else 0

    def _prune(self, mixture: Mixture) -> Mixture:
        """Empty the components that are missed least, for as long as the evidence under the prior rises.

        EM alone drains a needless component ever more slowly as the rows grow in number.
        """
        best, most, failures = mixture, self._log_evidence(mixture), 0
        while failures < _PATIENCE and np.count_nonzero(mixture.weights) > 1:
            spare = [number for number in np.flatnonzero(mixture.weights) if mixture.classes[number] is None]
            if not spare:
                break
            rests = (np.where(np.arange(self._count) == number, 0, mixture.weights) for number in spare)
            trials = [replace(mixture, weights=rest / rest.sum()).softened() for rest in rests]
            trial = max((outcome.state for outcome in self._em.run(trials, 3, 0)), key=lambda run: run.reached)
            mixture = self._em.run([trial.mixture], self._trial_steps, _ROUGH)[0].state.mixture
            evidence = self._log_evidence(mixture)
            best, most, failures = (mixture, evidence, 0) if evidence > most else (best, most, failures + 1)
        return best

    def _log_evidence(self, mixture: Mixture) -> float:
        """BIC's approximation, in which each component in use also pays the logarithm of the concentration."""
        [score] = self._em.scores([mixture])
        rows = score.weight if self._whole else min(score.weight, self.summary.n_rows / 2)
        price = mixture.n_parameters / 2 * np.log(max(rows, 1))
        price -= np.count_nonzero(mixture.weights) * np.log(self._em.concentration)
        return float(score.log_likelihood * rows / score.weight - price)
