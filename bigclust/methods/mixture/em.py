"""A mixture's parameters, and the EM step that every kind of mixture shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.iterate import Outcome, Step, fold_each, iterate
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distribution import Distribution, Family, Strip
from bigclust.methods.mixture.known import Classes, log_allowed
from bigclust.simd.tile import aligned

_EMPTY = -1e250  # The logarithm of a proportion of 0: below any density, and above a class that is ruled out.


class Posterior(NamedTuple):
    strip: Strip
    cells: list[Any]
    shares: Array
    """Each component's part of each row's mass."""
    log_densities: Array
    log_doubts: Array
    """Minus the logarithm of each row's highest probability."""


class Score(NamedTuple):
    weight: float
    log_likelihood: float
    doubt: float
    """What ICL adds to BIC, halved."""

    def criteria(self, n_parameters: int) -> dict[str, float]:
        """Lower is better."""
        bic = n_parameters * float(np.log(max(self.weight, 1))) - 2 * self.log_likelihood
        return {"aic": 2 * n_parameters - 2 * self.log_likelihood, "bic": bic, "icl": bic + 2 * self.doubt}


@stored("mixture-parameters")
@dataclass(frozen=True)
class Mixture:
    weights: Array
    parts: tuple[Distribution, ...]
    """Independent of each other within a component."""
    classes: Classes

    @property
    def n_parameters(self) -> int:
        """Those of empty components do not count."""
        used = int(np.count_nonzero(self.weights))
        return used - 1 + sum(part.n_parameters(used) for part in self.parts)

    @property
    def is_gaussian(self) -> bool:
        """Whether all its columns are exact Gaussian numbers."""
        return len(self.parts) == 1 and not isinstance(self.parts[0], Family)

    def posteriors(self, block: Block, mass: Array | None = None) -> Iterator[Posterior]:
        """Strip by strip, of an encoded block. Without `mass`, the shares are probabilities."""
        allowed = None if block.known is None else log_allowed(block.known.levels, self.classes)
        for strip in Strip.cut_from(block, len(self.weights)):
            cells, logs = [part.read(strip) for part in self.parts], aligned(len(self.weights), strip.length)
            logs[:] = self._log_weights
            for part, own in zip(self.parts, cells, strict=True):
                part.add_log_density(own, logs)
            if block.known is not None:
                kernels.add_looked_up(strip.text(block.known).codes, allowed, logs)
            peaks, sums = np.empty((2, strip.length))
            kernels.normalize(logs, strip.pad(1 if mass is None else mass[strip.cut]), peaks, sums)
            doubts = np.log(sums[: strip.n_rows])
            yield Posterior(strip, cells, logs, peaks[: strip.n_rows] + doubts, doubts)

    def informed(self, block: Block) -> Array | None:
        """Marks the rows with a value or a known class; None means all."""
        if block.x.shape[1] and not block.has_missing:
            return None
        marks = np.asarray(~np.isnan(block.x).all(axis=1))
        for column in block.text:
            marks |= column.codes >= 0
        if block.known is not None:
            marks |= (log_allowed(block.known.levels, self.classes).min(axis=0) < 0)[block.known.codes + 1]
        return marks

    def mass(self, block: Block) -> Array:
        return block.mass() if (marks := self.informed(block)) is None else block.mass() * marks

    def score(self, block: Block) -> Score:
        mass = self.mass(block)
        return Score(*np.sum([_score(each, mass) for each in self.posteriors(block, mass)], axis=0).tolist())

    def softened(self) -> "Mixture":
        return replace(self, parts=tuple(part.softened() for part in self.parts))

    def reordered(self, order: Array) -> "Mixture":
        """The classes stay where they are."""
        return replace(self, weights=self.weights[order], parts=tuple(part.reordered(order) for part in self.parts))

    @cached_property
    def _log_weights(self) -> Array:
        return np.log(self.weights, out=np.full(len(self.weights), _EMPTY), where=self.weights > 0)[:, None]


class Run(NamedTuple):
    mixture: Mixture
    history: tuple[float, ...] = ()
    """The mean log-likelihood before each M-step."""
    doubt: float = np.inf
    """The mean `Score.doubt` before the last."""

    @property
    def reached(self) -> float:
        return self.history[-1] if self.history else -np.inf


@dataclass(frozen=True)
class EM:
    engine: Engine
    blocks: Blocks
    concentration: float = 1
    """Of the Dirichlet prior on the proportions, whose mode the M-step takes."""

    def run(self, starts: Sequence[Mixture], max_iter: int, tol: float) -> list[Outcome[Run]]:
        """Stop once a step changes the mean log-likelihood by less than `tol`."""

        def update(run: Run, statistic: list[Array]) -> tuple[Run, bool]:
            score, weights, *others = statistic
            parts = tuple(part.updated(own) for part, own in zip(run.mixture.parts, others, strict=True))
            reached = float(score[1] / score[0])
            mixture = replace(run.mixture, weights=self._proportions(run.mixture, weights), parts=parts)
            return Run(mixture, (*run.history, reached), float(score[2] / score[0])), abs(reached - run.reached) < tol

        step = Step("EM step", _statistic, add_fields, update)
        return iterate(self.engine, self.blocks, step, [Run(start) for start in starts], max_iter)

    def scores(self, mixtures: Sequence[Mixture]) -> list[Score]:
        return fold_each(self.engine, self.blocks, Mixture.score, add_fields, mixtures, "Measuring")

    def _proportions(self, mixture: Mixture, weights: Array) -> Array:
        """The prior never empties the largest component or that of a known class, and never refills one."""
        modes = np.maximum(weights + (self.concentration - 1), 0) * (mixture.weights > 0)
        kept = np.array([name is not None for name in mixture.classes]) | (weights == weights.max())
        modes = np.where(kept & (modes == 0), weights, modes)
        return modes / modes.sum()


def _score(posterior: Posterior, mass: Array) -> Array:
    own = mass[posterior.strip.cut]
    return np.array([own.sum(), (own * posterior.log_densities).sum(), (own * posterior.log_doubts).sum()])


def _statistic(run: Run, block: Block) -> list[Array]:
    mixture, mass, summed = run.mixture, run.mixture.mass(block), list[Array]()
    for posterior in mixture.posteriors(block, mass):
        own = (
            part.statistic(cells, posterior.shares) for part, cells in zip(mixture.parts, posterior.cells, strict=True)
        )
        statistic = [_score(posterior, mass), posterior.shares.sum(axis=1), *own]
        summed = add_fields(summed, statistic) if summed else statistic
    return summed
