"""Profiles and scales the columns of many groups at once, as if each column of each group were a column of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.profile import Profile
from bigclust.core.stored import stored
from bigclust.prepare.scaling import CLIP, HEAVY_KURTOSIS, Scaling, fit_scaling
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.tile import padded
from bigclust.simd.vector import HALF, at, convert, load_first, maximum, minimum, splat, store, where


class GroupProfiles(NamedTuple):
    """The fields of `Profile`, with a row for each group."""

    seen: Array
    mean: Array
    scatter: Array
    low: Array
    high: Array
    kurtosis: Array

    @staticmethod
    def of(block: Block, bounds: Array) -> "GroupProfiles":
        """Profile rows that are sorted by group. `bounds` holds each group's first row, and then the row count."""
        width = block.x.shape[1]
        out = np.empty((len(GroupProfiles._fields), len(bounds) - 1, padded(width, HALF)))
        _moments(frozen(block.x), frozen(block.mass()), frozen(bounds), out)
        return GroupProfiles(*out[:, :, :width])

    @property
    def means(self) -> Array:
        """NaN where a column has no values."""
        return np.where(self.seen > 0, self.mean, np.nan)

    @property
    def deviations(self) -> Array:
        return np.sqrt(ratio(self.scatter, self.seen)) * (self.high > self.low)


@stored("group-scaling")
@dataclass(frozen=True)
class GroupScaling:
    """A `Scaling` for each group."""

    table: Array
    """For each group, the rows `shift`, `scale`, `heavy_mean` and `heavy_scale`. The last is 0 for a light tail."""

    @staticmethod
    def linear(shift: Array, scale: Array) -> "GroupScaling":
        return GroupScaling(np.stack([shift, scale, np.zeros_like(shift), np.zeros_like(shift)], axis=1))

    @staticmethod
    def fit(kind: str, block: Block, bounds: Array, profiles: GroupProfiles, scaled: Array) -> "GroupScaling":
        """Fit the columns in the mask `scaled`. Those that are empty in a group, or scaled and constant, become 0."""
        n_groups, width = profiles.mean.shape

        def observe(columns: Array) -> Iterator[tuple[int, Array, Array]]:
            mass = block.mass()
            for position in columns[profiles.kurtosis.ravel()[columns] > HEAVY_KURTOSIS]:
                group, column = divmod(position, width)
                rows = slice(*bounds[group : group + 2])
                yield position, block.x[rows, column], mass[rows]

        wide = Profile(0, 0, 0, *(field.ravel() for field in profiles[:-1]), block.has_missing)  # type: ignore[call-arg,arg-type]
        found, heavy = fit_scaling(kind, wide, np.tile(scaled, n_groups), observe), np.zeros((2, n_groups * width))
        heavy[:, found.heavy] = found.heavy_mean, found.heavy_scale
        is_used = np.where(scaled, profiles.high > profiles.low, profiles.seen > 0).ravel()
        table = np.vstack([found.shift, found.scale * is_used, heavy]).reshape(4, n_groups, width)
        return GroupScaling(np.ascontiguousarray(table.swapaxes(0, 1)))

    def apply(self, block: Block, groups: Array) -> Block:
        """Scale each row as its group is scaled. One with values only in columns that play no part there has none."""
        out = np.empty_like(block.x)
        _rescale(frozen(block.x), frozen(groups), frozen(self.table), out)
        if block.has_missing and not (is_used := self.table[:, 1] != 0).all():
            has_value = (is_used[groups] & ~np.isnan(out)).any(axis=1)
            out[~has_value & is_used.any(axis=1)[groups]] = np.nan
        return block.with_x(out)

    def of_group(self, group: int) -> Scaling | None:
        shift, scale, heavy_mean, heavy_scale = self.table[group]
        heavy = np.flatnonzero(heavy_scale)
        is_identity = not (shift.any() or len(heavy)) and (scale == 1).all()
        return None if is_identity else Scaling(shift, scale, heavy, heavy_mean[heavy], heavy_scale[heavy])


@kernel
def _moments(x: Array, mass: Array, bounds: Array, out: Array) -> None:
    width, zeros = x.shape[1], splat(0.0, HALF)
    for group in range(len(bounds) - 1):
        for column in range(0, width, HALF):
            seen, sums, scatter, fourth, low, high = zeros, zeros, zeros, zeros, zeros + np.inf, zeros - np.inf
            for row in range(bounds[group], bounds[group + 1]):
                weight = at(mass, row)
                if weight > 0:
                    values = convert(load_first(x, row * width + column, width - column, HALF), np.float64)
                    observed = values == values
                    seen, sums = where(observed, seen + weight, seen), where(observed, sums + values * weight, sums)
                    low, high = where(observed, minimum(low, values), low), where(observed, maximum(high, values), high)
            mean = where(seen > 0.0, sums / seen, zeros)
            for row in range(bounds[group], bounds[group + 1]):
                offsets = convert(load_first(x, row * width + column, width - column, HALF), np.float64) - mean
                offsets = where(offsets == offsets, offsets, zeros)
                shares = offsets / (high - low)  # The fourth power of an offset itself could overflow.
                weighted = offsets * offsets * at(mass, row)
                scatter, fourth = scatter + weighted, fourth + weighted * shares * shares
            kurtosis = fourth / scatter * (high - low) / scatter * (high - low) * seen
            for field, values in enumerate((seen, mean, scatter, low, high, kurtosis)):
                store(out, (field * out.shape[1] + group) * out.shape[2] + column, values)


@kernel
def _rescale(x: Array, groups: Array, table: Array, out: Array) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        for column in range(width):
            place = at(groups, row) * 4 * width + column
            value = (at(x, row * width + column) - at(table, place)) * at(table, place + width)
            heavy_scale = at(table, place + 3 * width)
            if heavy_scale and value == value:
                value = min(max((np.arcsinh(value) - at(table, place + 2 * width)) * heavy_scale, -CLIP), CLIP)
            store(out, row * width + column, value)
