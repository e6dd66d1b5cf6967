"""The Poisson distribution, for counts that may be censored."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.rules import PoissonTerm
from bigclust.core.stored import stored
from bigclust.methods.mixture.distributions.base import ColumnFamily, MixtureColumn, RowStrip
from bigclust.methods.mixture.distributions.censored import interval_ends, midpoints

_MIN_RATE = 1e-12  # Keeps the logarithm finite.
_MAX_COUNT = 2.0**53  # float64 holds every whole number up to this.


class _Counts(NamedTuple):
    terms: Array
    """For an exact cell: 1, the count and the logarithm of its factorial. For any other cell: zeros."""
    rows: Array
    """The rows that hold an interval."""
    log_mass: Array
    mean: Array


@stored("mixture-poisson", position="place")
@dataclass(frozen=True)
class Poisson(ColumnFamily):
    """A rate for each component. The likelihood of an interval of counts is its probability."""

    parameter_names = ("rates",)
    expects = "a count: a whole number from 0"

    position: int
    uncertain: bool
    rates: Array

    @classmethod
    def is_invalid(cls, values: Array) -> Array:
        return (values < 0) | (values > np.floor(values))

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Array) -> Self:
        return cls(column.position, column.uncertain, np.full(n_components, 1 + np.nansum(observed) / len(observed)))

    def read(self, strip: RowStrip) -> _Counts:
        from scipy.special import gammaln

        exact, counts = ~np.isnan(strip.columns[self.position]), strip.columns[self.position]
        rows, log_mass, mean = np.arange(0), *np.empty((2, len(self.rates), 0))
        if self.uncertain:
            rows, low, high = interval_ends(strip, self.position)
            log_mass, mean = _truncated_poisson(self.rates[:, None], np.maximum(low, 0), np.minimum(high, _MAX_COUNT))
            exact[rows] = False
        counts = np.where(exact, counts, 0)
        return _Counts(np.stack([exact, counts, gammaln(counts + 1)]), rows, log_mass, mean)

    def add_log_density(self, cells: _Counts, logs: Array) -> None:
        logs += np.stack([-self.rates, np.log(self.rates), -np.ones(len(logs))], axis=1) @ cells.terms
        logs[:, cells.rows] += cells.log_mass

    def term(self, column: MixtureColumn) -> PoissonTerm:
        return PoissonTerm(column.source, self.rates)

    def statistics(self, cells: _Counts, resp: Array) -> Array:
        own = resp[:, cells.rows]
        return cells.terms[:2] @ resp.T + [own.sum(axis=1), (own * cells.mean).sum(axis=1)]

    def m_step(self, statistics: Array) -> Self:
        return replace(self, rates=np.maximum(ratio(statistics[1], statistics[0], self.rates), _MIN_RATE))

    def smoothed(self) -> Self:
        return replace(self, rates=np.maximum(self.rates, min(self.rates.mean(), 1) / 50))

    def n_parameters(self, n_components: int) -> int:
        return n_components

    def impute(self, cells: _Counts, resp: Array) -> Array:
        counts = np.where(cells.terms[0], cells.terms[1], self.rates @ resp)
        counts[cells.rows] = (cells.mean * resp[:, cells.rows]).sum(axis=0)
        return np.round(counts)[None]

    def kmeans_features(self, strip: RowStrip) -> Array:
        """Return the square roots of the counts, whose variance is about the same at every rate."""
        low, high = strip.columns[self.position], strip.columns[self.position + self.uncertain]
        return np.sqrt(midpoints(low, high))[None, None]


def _truncated_poisson(rates: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the logarithm of each interval's probability, and the mean count given the interval."""
    from scipy.special import gammainc, gammaincc, gammaln

    def log_pmf(count: Array) -> Array:
        return count * np.log(rates) - rates - gammaln(count + 1)

    above = gammainc(low, rates) - gammainc(high + 1, rates)
    mass = np.where(low > rates, above, gammaincc(high + 1, rates) - gammaincc(low, rates))
    # Where the probability underflows, the count nearest to the rate stands for the interval.
    is_usable, nearest = mass > 1e-280, np.clip(rates, low, high)
    mass = np.where(is_usable, mass, 1)
    mean = rates + rates * (np.exp(log_pmf(low - 1)) - np.exp(log_pmf(high))) / mass
    return np.where(is_usable, np.log(mass), log_pmf(nearest)), np.where(is_usable, np.clip(mean, low, high), nearest)
