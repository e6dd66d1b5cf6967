"""A block: consecutive, full-width rows in memory."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A C-ordered float32 or float64 array, or a SciPy CSR array."""


LARGEST = 1e140
"""The sums of larger values' squares would overflow."""


def is_sparse(x: Matrix) -> bool:
    return not isinstance(x, np.ndarray)


def dense(x: Matrix) -> Array:
    return x.toarray() if is_sparse(x) else x


def ratio(top: Array | float, bottom: Array | float, otherwise: Any = 0.0) -> Array:
    """`otherwise` wherever `bottom` is not positive."""
    seen = np.greater(bottom, 0)
    return np.where(seen, top / np.where(seen, bottom, 1), otherwise)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(matrices, format="csr")


def rows_at(x: Matrix, rows: Array | slice) -> Matrix:
    # NumPy's `take` gathers short rows several times as fast as indexing does.
    return x[rows] if is_sparse(x) or isinstance(rows, slice) else x.take(rows, axis=0)


def grouped(rows: Array, labels: Array, count: int) -> list[Array]:
    """The `rows` of each of `count` labels, in order."""
    # NumPy sorts keys of up to 16 bits by radix, in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(count - 1)), kind="stable")
    ordered, ends = rows[order], np.bincount(labels, minlength=count).cumsum().tolist()
    return [ordered[start:stop] for start, stop in pairwise([0, *ends])]


def filled(x: Matrix, mean: Array) -> Matrix:
    """Return `x` with each missing value replaced by its column's mean."""
    return x if is_sparse(x) else np.where(np.isnan(x), mean.astype(x.dtype), x)


def matrix_bytes(x: Matrix) -> int:
    return x.data.nbytes + x.indices.nbytes + x.indptr.nbytes if is_sparse(x) else x.nbytes


class CategoryCodes(NamedTuple):
    """A column of categories. Each block has levels of its own, so match them by value."""

    codes: Array
    """Positions in `levels`, as int32; -1 is missing."""
    levels: list[str]


class FileRows(NamedTuple):
    """The place in one file of some consecutive rows of a block."""

    file: str
    rows: range | Array

    def locate(self, row: int) -> str:
        """Say where one of these rows is, for an error message."""
        return f"{self.file}, row {self.rows[row]}" if self.file else f"row {self.rows[row]}"


class Memo:
    """Where a method leaves notes on a block for its next pass. Any note may be lost at any time."""

    def __init__(self) -> None:
        self._notes: dict[Hashable, Any] = {}

    def __contains__(self, tag: Hashable) -> bool:
        return tag in self._notes

    def take(self, tag: Hashable) -> Any:
        """Remove and return a note, or None. A task that fails while changing it thus leaves none."""
        return self._notes.pop(tag, None)

    def put(self, tag: Hashable, note: Any, nbytes: int) -> None:
        self._notes[tag] = note


class _Forgetful(Memo):
    def put(self, tag: Hashable, note: Any, nbytes: int) -> None:
        pass


FORGETFUL: Memo = _Forgetful()


class Block(NamedTuple):
    x: Matrix
    """The numbers. NaN is a missing value; infinity never gets this far."""
    weights: Array | None = None
    """Float64 and not negative. None means all 1."""
    text: tuple[CategoryCodes, ...] = ()
    known: CategoryCodes | None = None
    """The classes that some rows are known to have."""
    ids: Any = None
    """The columns to copy beside the labels. Only the readers and writers look inside."""
    runs: tuple[FileRows, ...] = ()
    has_missing: bool = False
    """False promises that `x` has no NaN."""
    start: int = -1
    """The first row's position in the whole input. Always known in cached blocks."""
    memo: Memo = FORGETFUL

    @property
    def n_rows(self) -> int:
        return self.x.shape[0]

    @property
    def nbytes(self) -> int:
        texts = self.text if self.known is None else (*self.text, self.known)
        arrays = [self.weights, self.ids, *(text.codes for text in texts), *(run.rows for run in self.runs)]
        levels = sum(64 * len(text.levels) + sum(map(len, text.levels)) for text in texts)
        return matrix_bytes(self.x) + levels + sum(getattr(array, "nbytes", 0) for array in arrays)

    def mass(self) -> Array:
        """The weights, spelled out."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def usable_mass(self) -> Array:
        """The weights, with 0 for rows that have no value."""
        if not self.has_missing or self.text:
            return self.mass()
        return np.where(self.is_blank(), 0, self.mass())

    def complete_mass(self) -> Array:
        """The weights, with 0 for rows that lack a number."""
        return self.mass() * self.is_complete() if self.has_missing else self.mass()

    def weighted(self, values: Array) -> Array:
        """One value for each row, times the row's weight."""
        return values if self.weights is None else values * self.weights

    def with_x(self, x: Matrix, *, has_missing: bool | None = None) -> "Block":
        """The same rows in other coordinates, to which the old notes do not apply."""
        return self._replace(x=x, has_missing=self.has_missing if has_missing is None else has_missing, memo=FORGETFUL)

    def is_complete(self) -> Array:
        """Marks the rows that lack no number."""
        return ~np.isnan(self.x).any(axis=1) if self.has_missing else np.ones(self.n_rows, bool)

    def is_blank(self) -> Array:
        """Marks the rows that lack every number."""
        return np.isnan(self.x).all(axis=1) if self.has_missing else np.zeros(self.n_rows, bool)

    def valued(self) -> Array:
        """The rows that have at least one number, as int32."""
        if not self.has_missing:
            return np.arange(self.n_rows, dtype=np.int32)
        return np.flatnonzero(~self.is_blank()).astype(np.int32)

    def locate(self, row: int) -> str:
        """Where a row is, for an error message."""
        rest = row
        for run in self.runs:
            if rest < len(run.rows):
                return run.locate(rest)
            rest -= len(run.rows)
        return f"row {max(self.start, 0) + row}"
