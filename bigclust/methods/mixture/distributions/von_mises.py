"""The von Mises distribution, for circular data such as angles and times of day."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.errors import InputError, check_number
from bigclust.core.rules import CircularTerm
from bigclust.core.stored import stored
from bigclust.methods.mixture.distributions.base import ColumnFamily, MixtureColumn, RowStrip, variance_floors

_MAX_CONCENTRATION = 1e6  # A heuristic: a standard deviation of a thousandth of a radian.
_NEWTON_STEPS = 4  # A heuristic. The first estimate is already close.


@stored("mixture-von-mises", position="place", max_concentration="most_concentration")
@dataclass(frozen=True)
class VonMises(ColumnFamily):
    """A von Mises column. Its density and its means, which lie from 0 to `period`, are in the column's own unit."""

    parameter_names = "means", "concentrations"
    takes_uncertain = False
    expects = "a number, or a time such as 13:45"
    default_period: ClassVar[float] = math.tau

    position: int
    period: float
    max_concentration: float
    means: Array
    concentrations: Array

    @classmethod
    def check(cls, name: str | int, period: float = 1) -> None:  # type: ignore[override]
        check_number(f"The period of column {name!r}", period, strictly=True)

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Array) -> Self:
        period = float(column.options.get("period", cls.default_period))
        if "period" not in column.options and (problem := cls._unit_problem(np.nanmax(np.abs(observed), initial=0))):
            raise InputError(
                f"Column {column.name!r} {problem}. Give its period, as in {{'type': 'von_mises', 'period': 24}}."
            )
        angles = observed[:, None] * (math.tau / period)
        limit = min(1 / float(variance_floors(angles)[0]), _MAX_CONCENTRATION)
        return cls(column.position, period, limit, np.zeros(n_components), np.zeros(n_components))

    @staticmethod
    def _unit_problem(largest: float) -> str | None:
        """Say why values that reach `largest` do not suit the default period, if they do not."""
        return f"reaches {largest:g}, so it is probably not in radians" if largest > 2 * math.tau else None

    def read(self, strip: RowStrip) -> Array:
        """Return 1, the cosine and the sine for each cell, or zeros for a missing value."""
        turns = strip.columns[self.position] / self.period
        seen = ~np.isnan(turns)
        angles = np.where(seen, turns - np.rint(turns), 0) * math.tau
        return np.stack([seen, np.cos(angles) * seen, np.sin(angles)])

    def add_log_density(self, cells: Array, logs: Array) -> None:
        logs += self._coefficients() @ cells

    def term(self, column: MixtureColumn) -> CircularTerm:
        return CircularTerm(column.source, self.period, self._coefficients())

    def statistics(self, cells: Array, resp: Array) -> Array:
        return cells @ resp.T

    def m_step(self, statistics: Array) -> Self:
        seen, cosines, sines = statistics
        lengths = np.clip(ratio(np.hypot(cosines, sines), seen), 1e-9, 1 - 0.5 / _MAX_CONCENTRATION)
        concentrations = _concentration(lengths)
        return replace(
            self,
            means=np.where(seen > 0, self._in_units(cosines, sines), self.means),
            concentrations=np.where(seen > 0, np.minimum(concentrations, self.max_concentration), self.concentrations),
        )

    def n_parameters(self, n_components: int) -> int:
        return 2 * n_components

    def impute(self, cells: Array, resp: Array) -> Array:
        expected = self._directions() * _mean_resultant_length(self.concentrations) @ resp
        return self._in_units(*np.where(cells[0], cells[1:], expected))[None]

    def kmeans_features(self, strip: RowStrip) -> Array:
        cells = self.read(strip)
        return np.where(cells[0], cells[1:], np.nan)[None]

    def describe(self, column: MixtureColumn) -> dict[str, Any]:
        return {**super().describe(column), "period": self.period}

    def _coefficients(self) -> Array:
        """Return each component's log-density as a linear function of what `read` gives."""
        from scipy.special import i0e

        norms = np.log(self.period * i0e(self.concentrations)) + self.concentrations
        return np.vstack([-norms, self._directions() * self.concentrations]).T

    def _directions(self) -> Array:
        angles = self.means * (math.tau / self.period)
        return np.stack([np.cos(angles), np.sin(angles)])

    def _in_units(self, cosines: Array, sines: Array) -> Array:
        return np.arctan2(sines, cosines) / math.tau % 1 * self.period


@stored("mixture-time-of-day")
@dataclass(frozen=True)
class TimeOfDay(VonMises):
    """A von Mises column in seconds, the unit in which times, timestamps and text such as 13:45 are read."""

    default_period = 86_400
    term = VonMises.term  # An inherited term is not exported.

    @staticmethod
    def _unit_problem(largest: float) -> str | None:
        return f"reaches only {largest:g}, so it is probably not in seconds" if 0 < largest <= 2400 else None


def _mean_resultant_length(concentrations: Array) -> Array:
    from scipy.special import i0e, i1e

    return i1e(concentrations) / i0e(concentrations)


def _concentration(lengths: Array) -> Array:
    """Invert `_mean_resultant_length` by Newton's method."""
    concentrations = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(_NEWTON_STEPS):
        current = _mean_resultant_length(concentrations)
        concentrations -= (current - lengths) / (1 - current**2 - current / concentrations)
    return concentrations
