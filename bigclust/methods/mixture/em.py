"""A mixture's parameters, and the E-step and M-step that every kind of mixture shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.iterate import IterationResult, Step, fold_each, iterate
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distributions.base import ComponentDistribution, RowStrip
from bigclust.methods.mixture.semi_supervised import KnownClasses, log_allowed
from bigclust.simd.jit import frozen
from bigclust.simd.tile import aligned

# The log-weight of an empty component. It is below every log-density, but above that of a class that is ruled out.
_LOG_ZERO = -1e250


class Likelihood(NamedTuple):
    """Weighted sums over some rows, from which the information criteria follow."""

    weight: float
    log_likelihood: float
    entropy: float
    """ICL's entropy penalty: the sum of minus the logarithm of each row's highest responsibility."""

    def criteria(self, n_parameters: int) -> dict[str, float]:
        """Return AIC, BIC and ICL. Lower is better for each."""
        bic = n_parameters * float(np.log(max(self.weight, 1))) - 2 * self.log_likelihood
        return {"aic": 2 * n_parameters - 2 * self.log_likelihood, "bic": bic, "icl": bic + 2 * self.entropy}


class Posterior(NamedTuple):
    """The result of the E-step on one strip of rows."""

    strip: RowStrip
    cells: list[Any]
    """What each distribution read from the strip."""
    responsibilities: Array
    """Each component's posterior probability for each row, times the row's weight."""
    log_densities: Array
    entropies: Array
    """Minus the logarithm of each row's highest posterior probability."""

    def likelihood_sums(self, weights: Array) -> Array:
        """Return the fields of `Likelihood` for this strip, given the weights of the whole block."""
        own = weights[self.strip.rows]
        return np.array([own.sum(), (own * self.log_densities).sum(), (own * self.entropies).sum()])


@stored("mixture-parameters", distributions="parts")
@dataclass(frozen=True)
class MixtureParameters:
    """The parameters of a mixture. Its methods take blocks that `MixtureSchema.encode` has encoded."""

    weights: Array
    distributions: tuple[ComponentDistribution, ...]
    """They cover different columns, and are independent of each other within a component."""
    classes: KnownClasses

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, leaving out those of empty components."""
        used = int(np.count_nonzero(self.weights))
        return used - 1 + sum(each.n_parameters(used) for each in self.distributions)

    @cached_property
    def has_class(self) -> Array:
        """Marks the components that stand for a known class."""
        return np.array([name is not None for name in self.classes])

    def e_step(self, block: Block, weights: Array | None = None) -> Iterator[Posterior]:
        """Yield the posterior of each strip. Without `weights`, each row's responsibilities add up to 1."""
        allowed = None if block.known is None else log_allowed(tuple(block.known.levels), self.classes)
        for strip in RowStrip.split(block, len(self.weights)):
            cells, logs = [each.read(strip) for each in self.distributions], aligned(len(self.weights), strip.length)
            logs[:] = self._log_weights
            for distribution, own in zip(self.distributions, cells, strict=True):
                distribution.add_log_density(own, logs)
            if block.known is not None:
                kernels.add_by_code(frozen(block.known.codes[strip.rows]), allowed, logs)
            maxima, sums = np.empty((2, strip.length))
            kernels.softmax(logs, strip.pad(1 if weights is None else weights[strip.rows]), maxima, sums)
            entropies = np.log(sums[: strip.n_rows])
            yield Posterior(strip, cells, logs, maxima[: strip.n_rows] + entropies, entropies)

    def predict(self, block: Block) -> tuple[Array, Array]:
        """Return each row's most probable component and its probability, or -1 and NaN for a row with no evidence."""
        labels, probabilities = np.empty(block.n_rows, np.int32), np.empty(block.n_rows)
        for strip, _, resp, _, entropies in self.e_step(block):
            labels[strip.rows], probabilities[strip.rows] = resp.argmax(axis=0)[: strip.n_rows], np.exp(-entropies)
        is_blank = ~self._has_evidence(block)
        labels[is_blank], probabilities[is_blank] = -1, np.nan
        return labels, probabilities

    def row_weights(self, block: Block) -> Array:
        """Return the rows' weights, with 0 for a row that has neither a value nor a known class."""
        return block.mass() * self._has_evidence(block)

    def likelihood(self, block: Block) -> Likelihood:
        weights = self.row_weights(block)
        return Likelihood(*np.sum([each.likelihood_sums(weights) for each in self.e_step(block, weights)], 0).tolist())

    def smoothed(self) -> Self:
        return replace(self, distributions=tuple(each.smoothed() for each in self.distributions))

    def reordered(self, order: Array) -> Self:
        """Return the components in another order. The known classes keep their positions."""
        distributions = tuple(each.reordered(order) for each in self.distributions)
        return replace(self, weights=self.weights[order], distributions=distributions)

    def _has_evidence(self, block: Block) -> Array:
        if block.x.shape[1] and not block.has_missing:
            return np.ones(block.n_rows, bool)
        marks = np.asarray(~np.isnan(block.x).all(axis=1))
        for column in block.text:
            marks |= column.codes >= 0
        if block.known is not None:
            marks |= (log_allowed(tuple(block.known.levels), self.classes).min(axis=0) < 0)[block.known.codes + 1]
        return marks

    @cached_property
    def _log_weights(self) -> Array:
        return np.log(self.weights, out=np.full(len(self.weights), _LOG_ZERO), where=self.weights > 0)[:, None]


class EMState(NamedTuple):
    mixture: MixtureParameters
    history: tuple[float, ...] = ()
    """The mean log-likelihood before each M-step."""

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -np.inf


@dataclass(frozen=True)
class EM:
    """Runs EM on encoded blocks. Several mixtures can share each pass over the rows."""

    engine: Engine
    blocks: Blocks
    concentration: float = 1
    """The concentration of the Dirichlet prior on the weights. The M-step takes the posterior mode."""
    row_weight: float = 1
    """The mean weight of the input's rows, which is what the prior counts as one row."""

    def run(
        self, starts: Sequence[MixtureParameters], max_iter: int, tol: float, history: tuple[float, ...] = ()
    ) -> list[IterationResult[EMState]]:
        """Iterate from each start until a step changes the mean log-likelihood by less than `tol`."""

        def m_step(state: EMState, statistics: list[Array]) -> tuple[EMState, bool]:
            (weight, total, _), counts, *others = statistics
            old, mean = state.mixture, float(total / weight)
            distributions = tuple(each.m_step(own) for each, own in zip(old.distributions, others, strict=True))
            new = MixtureParameters(self._weights(old, counts), distributions, old.classes)
            return EMState(new, (*state.history, mean)), abs(mean - state.log_likelihood) < tol

        step = Step("EM step", _sufficient_statistics, add_fields, m_step)
        return iterate(self.engine, self.blocks, step, [EMState(start, history) for start in starts], max_iter)

    def likelihoods(self, mixtures: Sequence[MixtureParameters]) -> list[Likelihood]:
        return fold_each(self.engine, self.blocks, MixtureParameters.likelihood, add_fields, mixtures, "Log-likelihood")

    def _weights(self, mixture: MixtureParameters, counts: Array) -> Array:
        """The prior never empties the largest component or that of a known class, and never refills an empty one."""
        modes = np.maximum(counts + (self.concentration - 1) * self.row_weight, 0) * (mixture.weights > 0)
        modes = np.where((mixture.has_class | (counts == counts.max())) & (modes == 0), counts, modes)
        return modes / modes.sum()


def _sufficient_statistics(state: EMState, block: Block) -> list[Array]:
    mixture, weights, totals = state.mixture, state.mixture.row_weights(block), list[Array]()
    for posterior in mixture.e_step(block, weights):
        resp = posterior.responsibilities
        own = (each.statistics(cells, resp) for each, cells in zip(mixture.distributions, posterior.cells, strict=True))
        statistics = [posterior.likelihood_sums(weights), resp.sum(axis=1), *own]
        totals = add_fields(totals, statistics) if totals else statistics
    return totals
