"""Categorical and ordinal columns, as in latent class analysis. An uncertain cell names a set of levels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.errors import InputError, listing
from bigclust.core.rules import CategoryTerm
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distributions.base import ColumnFamily, MixtureColumn, RowStrip
from bigclust.methods.mixture.distributions.censored import UNBOUNDED, TruncatedNormal
from bigclust.methods.mixture.parsing import is_uncertain, parse_set, sorted_numerically
from bigclust.prepare.categories import category_name
from bigclust.simd.jit import frozen

# All of these are heuristics.
_MIN_PROBABILITY = 1e-15
_SMOOTHING = 0.02
_MAX_ONE_HOT_COLUMNS = 32
_MAX_ONE_HOT_CELLS = 2**22
_LATENT_STEPS = 3


class _CodedCells(NamedTuple):
    """A strip's category codes. Distinct cell number `cell[i]` may be the model's level number `level[i]`."""

    codes: Array
    distinct: list[str]
    cell: Array
    level: Array
    likelihoods: Array
    """A row for missing values and one for each distinct cell, by component. It is 0 for an unknown category."""


@dataclass(frozen=True)
class Discrete(ColumnFamily):
    """A distribution over a column's levels. A subclass says how its parameters give `pmf`."""

    is_discrete = True
    ordered: ClassVar[bool] = False

    position: int
    uncertain: bool
    levels: tuple[str, ...]

    @property
    def pmf(self) -> Array:
        """The probability of each level, with a row for each component."""
        raise NotImplementedError

    @classmethod
    def check_cell(cls, cell: str, column: MixtureColumn) -> None:
        """Raise `ValueError` if the cell is malformed."""
        if column.uncertain:
            parse_set(cell, order=())  # An empty order makes every interval malformed.

    def read(self, strip: RowStrip) -> _CodedCells:
        codes, names = strip.block.text[self.position]
        cell, level = _memberships(tuple(names), self.levels, self.uncertain, self.ordered)
        likelihoods = _sum_by_code(cell, self.pmf[:, level], len(names))
        return _CodedCells(frozen(codes[strip.rows]), names, cell, level, likelihoods)

    def add_log_density(self, cells: _CodedCells, logs: Array) -> None:
        kernels.add_by_code(cells.codes, frozen(np.log(np.where(cells.likelihoods > 0, cells.likelihoods, 1)).T), logs)

    def statistics(self, cells: _CodedCells, resp: Array) -> Array:
        """Return each level's weight in each component. A set's weight is split by its members' probabilities."""
        per_likelihood = ratio(_sum_by_code(cells.codes, resp, len(cells.distinct)), cells.likelihoods)[cells.cell + 1]
        return _sum_by_code(cells.level, per_likelihood.T * self.pmf[:, cells.level], len(self.levels))[1:].T

    def impute(self, cells: _CodedCells, resp: Array) -> Array:
        """Return the most probable level that each missing or uncertain cell allows, and NaN for the other cells."""
        imputed = np.full(resp.shape[1], np.nan)
        uncertain = [code for code, cell in enumerate(cells.distinct) if self.uncertain and is_uncertain(cell)]
        for code in (-1, *uncertain) if self.levels else ():
            allowed, scale = cells.level[cells.cell == code], cells.likelihoods[code + 1]
            if not len(allowed):  # A cell that names no known level allows them all.
                allowed, scale = np.arange(len(self.levels)), 1
            rows = np.flatnonzero(cells.codes == code)
            for some in np.array_split(rows, 1 + len(rows) * len(allowed) // 2**20):
                imputed[some] = allowed[(self.pmf[:, allowed].T / scale @ resp[:, some]).argmax(axis=0)]
        return imputed[None]

    def kmeans_features(self, strip: RowStrip) -> Array:
        features = self._level_features()[: 1 + _MAX_ONE_HOT_CELLS // (strip.length * len(strip.block.text))]
        cells, out = self.read(strip), np.full((len(features), strip.length), np.nan)
        sizes = np.bincount(cells.cell + 1, minlength=len(cells.distinct) + 1)[:, None]
        means = ratio(_sum_by_code(cells.cell, features[:, cells.level], len(cells.distinct)), sizes, np.nan)
        out[:, : strip.n_rows] = means[cells.codes + 1].T
        return out[None]

    def describe(self, column: MixtureColumn) -> dict[str, Any]:
        return {"levels": list(self.levels), "probabilities": self.pmf.copy()}

    def _level_features(self) -> Array:
        """Return the one-hot encoding of the most frequent levels, with a column for each level."""
        return np.eye(min(len(self.levels), _MAX_ONE_HOT_COLUMNS), len(self.levels))


@stored("mixture-categorical", position="place")
@dataclass(frozen=True)
class Categorical(Discrete):
    """A free probability for each level in each component. `levels` has the most frequent first."""

    parameter_names = ("probabilities",)
    expects = "a category, or a set such as {red,green}"

    probabilities: Array

    @property
    def pmf(self) -> Array:
        return self.probabilities

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Mapping[str, float]) -> Self:
        weights = _level_weights(observed, column.uncertain)
        levels = tuple(sorted(weights, key=lambda level: (-weights[level], level)))
        uniform = np.ones((n_components, len(levels))) / max(len(levels), 1)
        return cls(column.position, column.uncertain, levels, uniform)

    def m_step(self, statistics: Array) -> Self:
        probabilities = ratio(statistics, statistics.sum(axis=1, keepdims=True), self.probabilities)
        return replace(self, probabilities=np.maximum(probabilities, _MIN_PROBABILITY))

    def term(self, column: MixtureColumn) -> CategoryTerm:
        return CategoryTerm(column.source, column.is_text, self.levels, self.pmf, is_closed=False)

    def smoothed(self) -> Self:
        average = self.probabilities.mean(axis=0)
        return replace(self, probabilities=self.probabilities + _SMOOTHING * (average - self.probabilities))

    def n_parameters(self, n_components: int) -> int:
        return n_components * max(len(self.levels) - 1, 0)


@stored("mixture-ordinal", position="place", thresholds="cuts")
@dataclass(frozen=True)
class Ordinal(Discrete):
    """An ordered probit model: each component has a latent Gaussian, which thresholds divide into the levels.

    The thresholds are fixed where a standard normal variable gives the levels' overall frequencies.
    """

    parameter_names = "means", "variances"
    ordered = True
    expects = "one of its levels, a set such as {low,high}, or an interval such as [low high]"

    thresholds: Array
    means: Array
    variances: Array

    @classmethod
    def check(cls, name: str | int, levels: Any = None) -> None:  # type: ignore[override]
        is_list = isinstance(levels, list | tuple | np.ndarray)
        if levels is not None and not (is_list and 0 < len(levels) == len(set(map(category_name, levels)))):
            raise InputError(f"The levels of column {name!r} must be a list without repeats, not {levels!r}.")

    @classmethod
    def check_cell(cls, cell: str, column: MixtureColumn) -> None:
        order = _declared_order(column)
        members = parse_set(cell, order) if column.uncertain else [cell]
        if order is None and cell.lstrip().startswith("[") and column.uncertain:
            parse_set(cell, sorted_numerically(_numbers_in(cell)) or ())
        elif order is not None and not set(members) <= set(order):
            raise ValueError(cell)

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Mapping[str, float]) -> Self:
        from scipy.special import ndtri

        if (levels := _declared_order(column)) is None:
            named = {name for cell in observed for name in (_numbers_in(cell) if column.uncertain else [cell])}
            if (levels := sorted_numerically(sorted(named))) is None:
                raise InputError(
                    f"Column {column.name!r} is ordinal, but {listing(sorted(observed), 3)} have no order of their "
                    "own. Give it, as in {'type': 'ordinal', 'levels': ['low', 'high']}."
                )
        found = _level_weights(observed, column.uncertain, levels)
        weights = np.array([found[level] for level in levels], np.float64) + 1e-6 * (found.total() or 1)
        cuts = np.concatenate([[-UNBOUNDED], ndtri(np.cumsum(weights)[:-1] / weights.sum()), [UNBOUNDED]])
        means, variances = np.zeros(n_components), np.ones(n_components)
        return cls(column.position, column.uncertain, tuple(levels), cuts, means, variances)

    @cached_property
    def pmf(self) -> Array:
        return np.maximum(np.exp(self._latent.log_mass), 1e-250)

    def term(self, column: MixtureColumn) -> CategoryTerm:
        return CategoryTerm(column.source, column.is_text, self.levels, self.pmf, _declared_order(column) is not None)

    def m_step(self, statistics: Array) -> Self:
        """Take a few EM steps on the latent Gaussian, which need only each level's weight."""
        shares, fit = ratio(statistics, statistics.sum(axis=1, keepdims=True)), self
        for _ in range(_LATENT_STEPS):
            _, mean, variance = fit._latent
            shift = (shares * mean).sum(axis=1)
            spread = (shares * (variance + np.square(mean - shift[:, None]))).sum(axis=1)
            variances = np.where(shares.any(axis=1), np.clip(fit.variances * spread, 1e-3, 1e3), fit.variances)
            fit = replace(fit, means=fit.means + shift * np.sqrt(fit.variances), variances=variances)
        return fit

    def n_parameters(self, n_components: int) -> int:
        free = max(len(self.levels) - 1, 0)
        return free + (n_components - 1) * min(free, 2)

    @cached_property
    def _latent(self) -> TruncatedNormal:
        cuts = (self.thresholds[: len(self.levels) + 1] - self.means[:, None]) / np.sqrt(self.variances)[:, None]
        return TruncatedNormal.between(cuts[:, :-1], cuts[:, 1:])

    def _level_features(self) -> Array:
        return self._latent.mean[:1]


def _declared_order(column: MixtureColumn) -> list[str] | None:
    levels = column.options.get("levels")
    return None if levels is None else list(map(category_name, levels))


def _numbers_in(cell: str) -> list[str]:
    return cell.translate(str.maketrans("[]{},;:?", " " * 8)).split()


def _level_weights(observed: Mapping[str, float], uncertain: bool, order: Sequence[str] | None = None) -> Counter[str]:
    """Return the weight of each level, splitting that of a set evenly among its members."""
    weights: Any = Counter()
    for cell, weight in observed.items():
        members = parse_set(cell, order) if uncertain else [cell]
        weights.update({member: weight / len(members) for member in members})
    return weights


@lru_cache(maxsize=256)
def _memberships(
    cells: tuple[str, ...], levels: tuple[str, ...], uncertain: bool, ordered: bool
) -> tuple[Array, Array]:
    """Return the pairs of a cell and a level that it may be, as two arrays of indices."""
    positions, pairs = {level: position for position, level in enumerate(levels)}, list[tuple[int, int]]()
    for code, cell in enumerate(cells):
        with suppress(ValueError):  # An interval may end at a level that training never saw.
            members = parse_set(cell, levels if ordered else None) if uncertain else [cell]
            pairs += ((code, positions[member]) for member in members if member in positions)
    cell_codes, level_codes = np.array(pairs, np.int32).reshape(-1, 2).T
    return frozen(cell_codes), frozen(level_codes)


def _sum_by_code(codes: Array, values: Array, count: int) -> Array:
    """Sum the columns of `values` by their codes. The result has a row for code -1, then one for each other code."""
    out = np.zeros((count + 1, len(values)))
    kernels.sum_by_code(codes, frozen(values), out)
    return out
