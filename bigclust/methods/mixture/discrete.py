"""Categories, with an order or without. A cell may name several, of which the true one is unknown."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.errors import InputError, listing
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.cells import in_order, is_vague, members_of
from bigclust.methods.mixture.distribution import Family, Field, Strip
from bigclust.methods.mixture.intervals import OPEN_END, Truncated
from bigclust.prepare.categories import category_name
from bigclust.simd.jit import frozen

_LEAST_CHANCE = 1e-15
_SOFTNESS = 0.02
_MOST_INDICATORS = 32
_MOST_INDICATOR_CELLS = 2**22
_LATENT_STEPS = 3


class _Cells(NamedTuple):
    """A strip's codes, and each pair of a distinct cell and a level that it may be. Both count from 0."""

    codes: Array
    distinct: list[str]
    cell: Array
    level: Array
    chances: Array
    """Of each distinct cell, after a row for missing ones, in each component. 0 if the model knows nothing of it."""


@dataclass(frozen=True)
class Discrete(Family):
    discrete = True
    ordered: ClassVar[bool] = False

    place: int
    uncertain: bool
    levels: tuple[str, ...]

    @property
    def chances(self) -> Array:
        """Of each level, with a row for each component."""
        raise NotImplementedError

    @classmethod
    def check_cell(cls, cell: str, field: Field) -> None:
        """Raise `ValueError` for one that is malformed."""
        if field.uncertain:
            members_of(cell, order=())  # With no order, an interval is malformed.

    def read(self, strip: Strip) -> _Cells:
        codes, names = strip.text(strip.block.text[self.place])
        cell, level = _pairs(tuple(names), self.levels, self.uncertain, self.ordered)
        return _Cells(codes, names, cell, level, _tallied(cell, self.chances[:, level], len(names)))

    def add_log_density(self, cells: _Cells, logs: Array) -> None:
        kernels.add_looked_up(cells.codes, frozen(np.log(np.where(cells.chances > 0, cells.chances, 1)).T), logs)

    def statistic(self, cells: _Cells, shares: Array) -> Array:
        """Each level's weight in each component. A set's is shared out by its members' chances."""
        per_chance = ratio(_tallied(cells.codes, shares, len(cells.distinct)), cells.chances)[cells.cell + 1]
        return _tallied(cells.level, per_chance.T * self.chances[:, cells.level], len(self.levels))[1:].T

    def guess(self, cells: _Cells, probabilities: Array) -> Array:
        """The likeliest level that each cell allows; NaN for a cell that needs no guess."""
        guesses = np.full(probabilities.shape[1], np.nan)
        vague = [code for code, cell in enumerate(cells.distinct) if self.uncertain and is_vague(cell)]
        for code in (-1, *vague) if self.levels else ():
            allowed = cells.level[cells.cell == code]
            allowed, scale = (allowed, cells.chances[code + 1]) if len(allowed) else (np.arange(len(self.levels)), 1)
            rows = np.flatnonzero(cells.codes == code)
            for some in np.array_split(rows, 1 + len(rows) * len(allowed) // 2**20):
                guesses[some] = allowed[(self.chances[:, allowed].T / scale @ probabilities[:, some]).argmax(axis=0)]
        return guesses[None]

    def coordinates(self, strip: Strip) -> Array:
        scores = self._scores()[: 1 + _MOST_INDICATOR_CELLS // (strip.length * len(strip.block.text))]
        cells, out = self.read(strip), np.full((len(scores), strip.length), np.nan)
        sizes = np.bincount(cells.cell + 1, minlength=len(cells.distinct) + 1)[:, None]
        means = ratio(_tallied(cells.cell, scores[:, cells.level], len(cells.distinct)), sizes, np.nan)
        out[:, : strip.n_rows] = means[cells.codes + 1].T
        return out[None]

    def parameters(self) -> dict[str, Any]:
        return {"levels": list(self.levels), "probabilities": self.chances.copy()}

    def _scores(self) -> Array:
        """Each level's coordinates."""
        return np.eye(min(len(self.levels), _MOST_INDICATORS), len(self.levels))


@stored("mixture-categorical")
@dataclass(frozen=True)
class Categorical(Discrete):
    learned = ("probabilities",)
    expects = "a category, or a set such as {red,green}"

    probabilities: Array

    @property
    def chances(self) -> Array:
        return self.probabilities

    @classmethod
    def blank(cls, field: Field, n_components: int, seen: Mapping[str, float]) -> Self:
        weights = _level_weights(seen, field.uncertain)
        levels = tuple(sorted(weights, key=lambda level: (-weights[level], level)))
        return cls(field.place, field.uncertain, levels, np.ones((n_components, len(levels))) / max(len(levels), 1))

    def updated(self, statistic: Array) -> Self:
        probabilities = ratio(statistic, statistic.sum(axis=1, keepdims=True), self.probabilities)
        return replace(self, probabilities=np.maximum(probabilities, _LEAST_CHANCE))

    def softened(self) -> Self:
        usual = self.probabilities.mean(axis=0)
        return replace(self, probabilities=self.probabilities + _SOFTNESS * (usual - self.probabilities))

    def n_parameters(self, n_components: int) -> int:
        return n_components * max(len(self.levels) - 1, 0)


@stored("mixture-ordinal")
@dataclass(frozen=True)
class Ordinal(Discrete):
    """An ordered probit: a hidden Gaussian for each component, cut where a standard one gives the levels' shares."""

    learned = "means", "variances"
    ordered = True
    expects = "one of its levels, a set such as {low,high}, or an interval such as [low high]"

    cuts: Array
    means: Array
    variances: Array

    @classmethod
    def check(cls, name: str | int, levels: Any = None) -> None:  # type: ignore[override]
        is_list = isinstance(levels, list | tuple | np.ndarray)
        if levels is not None and not (is_list and 0 < len(levels) == len(set(map(category_name, levels)))):
            raise InputError(f"The levels of column {name!r} must be a list without repeats, not {levels!r}.")

    @classmethod
    def check_cell(cls, cell: str, field: Field) -> None:
        order = _declared_order(field)
        members = members_of(cell, order) if field.uncertain else [cell]
        if order is None and cell.lstrip().startswith("[") and field.uncertain:
            members_of(cell, in_order(_numbers_in(cell)) or ())
        elif order is not None and not set(members) <= set(order):
            raise ValueError(cell)

    @classmethod
    def blank(cls, field: Field, n_components: int, seen: Mapping[str, float]) -> Self:
        from scipy.special import ndtri

        if (levels := _declared_order(field)) is None:
            named = {name for cell in seen for name in (_numbers_in(cell) if field.uncertain else [cell])}
            if (levels := in_order(sorted(named))) is None:
                raise InputError(
                    f"Column {field.name!r} is ordinal, but {listing(sorted(seen), 3)} have no order of their own. "
                    "Give it, as in {'type': 'ordinal', 'levels': ['low', 'high']}."
                )
        found = _level_weights(seen, field.uncertain, levels)
        weights = np.array([found[level] for level in levels], np.float64) + 1e-6 * (found.total() or 1)
        cuts = np.concatenate([[-OPEN_END], ndtri(np.cumsum(weights)[:-1] / weights.sum()), [OPEN_END]])
        return cls(field.place, field.uncertain, tuple(levels), cuts, np.zeros(n_components), np.ones(n_components))

    @cached_property
    def chances(self) -> Array:
        return np.maximum(np.exp(self._within.log_mass), 1e-250)

    def updated(self, statistic: Array) -> Self:
        """A few EM steps on the hidden variable, which need only each level's weight."""
        shares, fit = ratio(statistic, statistic.sum(axis=1, keepdims=True)), self
        for _ in range(_LATENT_STEPS):
            _, mean, variance = fit._within
            move = (shares * mean).sum(axis=1)
            spread = (shares * (variance + np.square(mean - move[:, None]))).sum(axis=1)
            variances = np.where(shares.any(axis=1), np.clip(fit.variances * spread, 1e-3, 1e3), fit.variances)
            fit = replace(fit, means=fit.means + move * np.sqrt(fit.variances), variances=variances)
        return fit

    def n_parameters(self, n_components: int) -> int:
        free = max(len(self.levels) - 1, 0)
        return free + (n_components - 1) * min(free, 2)

    @cached_property
    def _within(self) -> Truncated:
        cuts = (self.cuts[: len(self.levels) + 1] - self.means[:, None]) / np.sqrt(self.variances)[:, None]
        return Truncated.between(cuts[:, :-1], cuts[:, 1:])

    def _scores(self) -> Array:
        return self._within.mean[:1]


def _declared_order(field: Field) -> list[str] | None:
    levels = field.options.get("levels")
    return None if levels is None else list(map(category_name, levels))


def _numbers_in(cell: str) -> list[str]:
    return cell.translate(str.maketrans("[]{},;:?", " " * 8)).split()


def _level_weights(seen: Mapping[str, float], uncertain: bool, order: Sequence[str] | None = None) -> Counter[str]:
    weights: Any = Counter()
    for cell, weight in seen.items():
        members = members_of(cell, order) if uncertain else [cell]
        weights.update({member: weight / len(members) for member in members})
    return weights


@lru_cache(maxsize=256)
def _pairs(cells: tuple[str, ...], levels: tuple[str, ...], uncertain: bool, ordered: bool) -> tuple[Array, Array]:
    positions, pairs = {level: position for position, level in enumerate(levels)}, list[tuple[int, int]]()
    for code, cell in enumerate(cells):
        with suppress(ValueError):  # An interval whose end training never saw.
            members = members_of(cell, levels if ordered else None) if uncertain else [cell]
            pairs += ((code, positions[member]) for member in members if member in positions)
    cell_codes, level_codes = np.array(pairs, np.int32).reshape(-1, 2).T
    return frozen(cell_codes), frozen(level_codes)


def _tallied(codes: Array, values: Array, count: int) -> Array:
    """The sums of the columns of `values` by their codes, with a row for -1 and then one for each code."""
    out = np.zeros((count + 1, len(values)))
    kernels.tally(codes, frozen(values), out)
    return out
