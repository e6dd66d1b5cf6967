"""The limits on the clusters' sizes, and the checks that they can be met."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import WEIGHT_ROUNDING, Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, SettingError, check_number


def check_size_limits(min_size: Any, max_size: Any) -> None:
    """Raise for limits that no input could meet."""
    if min_size is not None:
        check_number("min_size", min_size)
    if max_size is not None:
        check_number("max_size", max_size, strictly=True)
    if min_size is not None and max_size is not None and min_size > max_size:
        raise SettingError("min_size", f"min_size={min_size} exceeds max_size={max_size}.")


class Limits(NamedTuple):
    """The least and the most weight of each cluster, out of a `total`."""

    low: Array
    high: Array
    total: float
    are_attainable: bool = False
    """Whether they are known to be, as they are for rows of equal weight."""

    @staticmethod
    def of(engine: Engine, blocks: Blocks, k: int, min_size: float | None, max_size: float | None) -> "Limits":
        """Narrow the limits to sizes that the rows can add up to, and raise if they are plainly impossible."""
        found = np.array(collect(engine, blocks, call, _weight_range, "Checking the size limits"))
        lightest, heaviest, total = found[:, 0].min(), found[:, 1].max(), blocks.profile.weight
        low, high, slack = float(min_size or 0), float(min(max_size or total, total)), WEIGHT_ROUNDING * total
        if grain := heaviest if lightest == heaviest else float(found[:, 2].all()):
            low, high = np.ceil((low - slack) / grain) * grain, np.floor((high + slack) / grain) * grain
        have = f"{total:,.0f} rows" if lightest == heaviest == 1 else f"a total weight of {total:,.10g}"
        if heaviest > high + slack:
            raise InputError(f"max_size={max_size} cannot be met, since one row alone weighs {heaviest:,.10g}.")
        if k * high < total - slack:
            raise InputError(f"{k:,} clusters of max_size={max_size} cannot hold {have}. Raise it, or n_clusters.")
        if k * low > total + slack:
            raise InputError(f"{k:,} clusters of min_size={min_size} need more than {have}. Lower it, or n_clusters.")
        return Limits(np.full(k, low), np.full(k, high), total, bool(lightest == heaviest))

    @property
    def slack(self) -> float:
        """The error of a sum of weights."""
        return WEIGHT_ROUNDING * self.total

    def excess(self, sizes: Array) -> Array:
        """Return how far each size is above its limits or, if negative, below them."""
        excess = sizes - np.clip(sizes, self.low, self.high)
        return np.where(np.abs(excess) > self.slack, excess, 0)

    def beside(self, fixed: Array) -> "Limits":
        """Return the limits on the other rows, if some with these sizes cannot move."""
        return Limits(np.maximum(self.low - fixed, 0), np.maximum(self.high - fixed, 0), self.total)

    def for_sample(self, mass: Array) -> "Limits":
        """Scale the limits to a sample. Where its rows weigh the same, widening them to whole rows avoids splits."""
        total = float(mass.sum())
        low, high = self.low * (total / self.total), self.high * (total / self.total)
        if (grain := mass.min()) == mass.max():
            low, high = np.floor(low / grain + 1e-6) * grain, np.ceil(high / grain - 1e-6) * grain
        return Limits(low, high, total)


def _weight_range(block: Block) -> tuple[float, float, bool]:
    """Return the least positive weight, the greatest, and whether all are whole numbers."""
    if block.weights is None:
        return 1, 1, True
    mass = block.usable_mass()
    return mass.min(initial=np.inf, where=mass > 0), mass.max(), bool((mass == mass.round()).all())
