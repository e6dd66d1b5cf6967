"""The interface between EM and a column's distribution, and the strips of rows that EM passes to it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import even_ranges
from bigclust.core.profile import Profile
from bigclust.core.rows import as_block
from bigclust.core.rules import Term
from bigclust.core.stored import stored
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen
from bigclust.simd.tile import TILE, aligned, padded

# These sizes are heuristics. A strip of 2**17 float64 values takes 1 MiB, about a level-2 cache.
_STRIP_CELLS = 2**17
_STRIP_ROWS = 256, 2**14
_RESOLUTION_SAMPLE_ROWS = 8192
LEAST_VARIANCE = 1e-304  # Its inverse, summed over thousands of columns, is still finite.


@stored("mixture-field", position="place")
@dataclass(frozen=True)
class MixtureColumn:
    """One of the input's columns, and the family of distributions that models it."""

    name: str | int
    family: str
    is_text: bool
    source: int
    """The column's position in the prepared block's `text` or `x`."""
    position: int
    """Its position in the encoded block. An interval has its lower end there and its upper end in the next column."""
    uncertain: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)


class RowStrip:
    """Consecutive rows of an encoded block, few enough for their densities to stay in the processor's cache."""

    def __init__(self, block: Block, rows: range) -> None:
        self.block, self.rows, self.n_rows = block, slice(rows.start, rows.stop), len(rows)
        # An odd number of tiles keeps the columns out of each other's cache sets.
        self.length = padded(self.n_rows, TILE) | TILE

    @classmethod
    def split(cls, block: Block, n_components: int) -> Iterator[Self]:
        most = min(max(_STRIP_CELLS // (n_components + block.x.shape[1]), _STRIP_ROWS[0]), _STRIP_ROWS[1])
        return (cls(block, rows) for rows in even_ranges(block.n_rows, most))

    @cached_property
    def x(self) -> Array:
        return frozen(self.block.x[self.rows].astype(np.float64, copy=False))

    @cached_property
    def columns(self) -> Array:
        """The transpose of `x`, padded to `length` with copies of the first row."""
        columns = aligned(self.x.shape[1], self.length)
        interleave(self.x, columns, 0)
        columns[:, self.n_rows :] = columns[:, :1]
        return frozen(columns)

    def pad(self, values: Array | float) -> Array:
        """Return one value for each row, followed by zeros up to `length`."""
        out = np.zeros(self.length)
        out[: self.n_rows] = values
        return out


class ComponentDistribution(ABC):
    """The distribution of one or more columns, with parameters for every component of a mixture.

    Subclasses are frozen, `stored` dataclasses. `logs` holds log-densities, and `resp` holds responsibilities: the
    posterior probabilities of the components, times each row's weight. Both have a row for each component and
    `RowStrip.length` columns.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    """The fields that EM estimates, each of which has a row for each component."""

    @abstractmethod
    def read(self, strip: RowStrip) -> Any:
        """Return the strip's cells in these columns, in the form that the other methods take as `cells`."""

    @abstractmethod
    def add_log_density(self, cells: Any, logs: Array) -> None:
        """Add the cells' log-densities to `logs`. A missing value adds nothing, which marginalises it out."""

    @abstractmethod
    def statistics(self, cells: Any, resp: Array) -> Array:
        """Return the expected sufficient statistics of these rows. Those of different rows add up."""

    @abstractmethod
    def m_step(self, statistics: Array) -> Self:
        """Return the maximum-likelihood update. A component with no responsibility keeps its parameters."""

    @abstractmethod
    def n_parameters(self, n_components: int) -> int: ...

    @abstractmethod
    def impute(self, cells: Any, resp: Array) -> Array:
        """Return each cell's best estimate given its row, with a row for each column. A category is given by index."""

    @abstractmethod
    def kmeans_features(self, strip: RowStrip) -> Array:
        """Return the features on which k-means finds the initial partition, with NaN for missing values.

        The shape is (columns, features of each column, `RowStrip.length`).
        """

    def term(self, column: MixtureColumn) -> Term:
        """Return the density, for export. Only a class that defines this itself is exported."""
        raise NotImplementedError

    def smoothed(self) -> Self:
        """Return a copy that gives unseen values some probability, because EM cannot move a probability from zero."""
        return self

    def describe(self, column: MixtureColumn) -> dict[str, Any]:
        """Return the parameters of one of this distribution's columns, as users see them."""
        return {name: getattr(self, name).copy() for name in self.parameter_names}

    def reordered(self, order: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[order] for name in self.parameter_names})  # type: ignore[type-var]


class ColumnFamily(ComponentDistribution):
    """A family that one column can be declared to have. Register a new one in `schema.FAMILIES`."""

    is_discrete: ClassVar[bool] = False
    """Whether the distribution reads categories rather than numbers."""
    is_ranking: ClassVar[bool] = False
    """Whether it reads a column of ranks for each of its `items`."""
    takes_uncertain: ClassVar[bool] = True
    expects: ClassVar[str] = "a number"
    """What a valid cell is, for error messages."""

    @classmethod
    def check(cls, name: str | int, **options: Any) -> None:
        """Raise `InputError` for invalid options. The keywords of an override are the options that its family takes."""

    @classmethod
    def is_invalid(cls, values: Array) -> Array:
        """Mark the numbers that lie outside the distribution's support."""
        return np.zeros(values.shape, bool)

    @classmethod
    @abstractmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Any) -> Self:
        """Return the distribution with identical components.

        `observed` is a sample of the column's numbers or, if `is_discrete`, the total weight of each distinct cell.
        """


def variance_floors(sample: Array) -> Array:
    """Return each column's least allowed variance, which follows from the step between its distinct values.

    At that variance, a Gaussian's peak density times the step is 1, which is as certain as a rounded value can be. A
    narrower component would gain likelihood from the rounding alone, and would split the rows by a flag or a year.
    """
    profile = Profile.of(as_block(frozen(sample)))
    ordered = np.sort(frozen(sample[:: 1 + len(sample) // _RESOLUTION_SAMPLE_ROWS].T))
    steps = np.diff(ordered, append=np.nan)
    steps[steps == 0] = np.nan
    steps.sort()
    medians = np.take_along_axis(steps, np.count_nonzero(steps == steps, axis=1, keepdims=True) // 2, axis=1)[:, 0]
    step = np.fmin(np.maximum(steps[:, 0], medians / 100), profile.high - profile.low)
    floors = np.maximum(np.minimum(step**2 / math.tau, profile.variance / 4), LEAST_VARIANCE)
    return np.where(profile.high > profile.low, floors, 1e-6)
