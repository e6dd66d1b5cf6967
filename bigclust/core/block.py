"""A block is a run of consecutive rows, with all their columns, held in memory."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bigclust.core.one_hot import OneHotRows

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A C-ordered float32 or float64 array, or a SciPy CSR array. A method that `takes_codes` may get `OneHotRows`."""


LARGEST = 1e140
"""The largest magnitude that is accepted. Sums of squares of larger values could overflow float64."""
SMALLEST = 1e-151
"""The smallest range of values that can be clustered. Squares of smaller differences would underflow."""

WEIGHT_ROUNDING = 1e-12
"""The share by which a sum of weights may fall short of a limit and still reach it, as ten times 0.1 must reach 1."""

_JOINED_ROWS = 16  # This many rows of any width fill a whole number of SIMD vectors.
_MAX_JOINED_WIDTH = 12  # A heuristic: wider rows already fill most of the lanes.


def is_sparse(x: Matrix) -> bool:
    return not isinstance(x, np.ndarray | OneHotRows)


def dense(x: Matrix) -> Array:
    return x.toarray() if is_sparse(x) else np.asarray(x)


def ratio(numerator: Array | float, denominator: Array | float, otherwise: Any = 0.0) -> Array:
    """Return `numerator / denominator`, or `otherwise` wherever `denominator` is not positive."""
    is_positive = np.greater(denominator, 0)
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), otherwise)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate the rows of dense or sparse matrices. A single matrix is not copied."""
    if len(matrices) == 1:
        return matrices[0]
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(matrices, format="csr")


def rows_at(x: Matrix, rows: Array | slice) -> Matrix:
    # NumPy's `take` gathers short rows several times as fast as indexing does.
    return x.take(rows, axis=0) if isinstance(x, np.ndarray) and not isinstance(rows, slice) else x[rows]


def consecutive_slices(lengths: Iterable[int]) -> Iterator[slice]:
    """Yield slices of these lengths, each of which starts where the one before it stops."""
    return starmap(slice, pairwise(accumulate(lengths, initial=0)))


def grouped(rows: Array, labels: Array, count: int) -> list[Array]:
    """Split `rows` into one array for each of `count` labels, keeping their order."""
    # NumPy sorts keys of up to 16 bits by radix, in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(count - 1)), kind="stable")
    ordered = rows[order]
    return [ordered[span] for span in consecutive_slices(np.bincount(labels, minlength=count).tolist())]


def filled(x: Matrix, mean: Array) -> Matrix:
    """Return `x` with each missing value replaced by its column's mean."""
    return x if is_sparse(x) else np.where(np.isnan(x), mean.astype(x.dtype), x)


def with_values(x: Matrix, values: Array) -> Matrix:
    """Return a CSR array with the same stored cells as `x`, and these values in them."""
    return type(x)((values, x.indices, x.indptr), shape=x.shape)


def missing_results(count: int, dtype: Any, trailing: Sequence[int] = ()) -> Array:
    """Return results for rows that have no values: -1 for a label, False for a flag and NaN for a number."""
    return np.full((count, *trailing), {"i": -1, "b": False}.get(np.dtype(dtype).kind, np.nan), dtype)


def matrix_bytes(x: Matrix) -> int:
    return x.data.nbytes + x.indices.nbytes + x.indptr.nbytes if is_sparse(x) else x.nbytes


def join_short_rows(x: Array) -> list[tuple[Array, int]]:
    """Return views that cover `x`, each with the number of original rows that one of its rows holds.

    Short rows would leave a column-wise kernel's SIMD lanes idle, so several are viewed as one long row.
    """
    if not 0 < x.shape[1] <= _MAX_JOINED_WIDTH:
        return [(x, 1)]
    end = len(x) - len(x) % _JOINED_ROWS
    return [(x[:end].reshape(-1, _JOINED_ROWS * x.shape[1]), _JOINED_ROWS), (x[end:], 1)]


class CategoryCodes(NamedTuple):
    """A dictionary-encoded categorical column. Each block has its own levels, so match them by value."""

    codes: Array
    """Each row's position in `levels`, as int32. A missing value is -1."""
    levels: list[str]


Locate = Callable[[int], str]
"""Names the place of a row, given its position in a batch, for a message."""


class FileRows(NamedTuple):
    """The file, and the row numbers in it, that some consecutive rows of a block came from."""

    file: str
    rows: range | Array

    def locate(self, row: int) -> str:
        """Say where one of these rows is, for an error message."""
        return f"{self.file}, row {self.rows[row]}" if self.file else f"row {self.rows[row]}"


class Memo:
    """A cache in which a method keeps values for its next pass over a block. Any entry may be evicted at any time."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}

    def __contains__(self, tag: Hashable) -> bool:
        return tag in self._entries

    def take(self, tag: Hashable) -> Any:
        """Remove and return an entry, or None.

        A task that fails while updating it therefore leaves no corrupt entry.
        """
        return self._entries.pop(tag, None)

    def put(self, tag: Hashable, value: Any, nbytes: int) -> None:
        """Keep a value, which takes about `nbytes`, for as long as there is room."""
        self._entries[tag] = value


class _DiscardingMemo(Memo):
    def put(self, tag: Hashable, value: Any, nbytes: int) -> None:
        pass


NO_MEMO: Memo = _DiscardingMemo()
"""The memo of a block that is not cached. It keeps nothing."""


class Block(NamedTuple):
    """Consecutive rows of the input, with their weights, categorical columns and origin."""

    x: Matrix
    """The numeric columns. NaN is a missing value. Infinity is rejected when the block is read."""
    weights: Array | None = None
    """Non-negative float64 sample weights. None means that every row has weight 1."""
    text: tuple[CategoryCodes, ...] = ()
    """The categorical columns."""
    known: CategoryCodes | None = None
    """The partial class labels, for semi-supervised fitting."""
    ids: Any = None
    """The columns to copy beside the labels. Only the readers and writers look inside."""
    runs: tuple[FileRows, ...] = ()
    has_missing: bool = False
    """If False, `x` is guaranteed to hold no NaN."""
    start: int = -1
    """The first row's position in the whole input, or -1 if it is unknown. Cached blocks always know it."""
    memo: Memo = NO_MEMO

    @property
    def n_rows(self) -> int:
        return self.x.shape[0]

    @property
    def nbytes(self) -> int:
        categorical = self.text if self.known is None else (*self.text, self.known)
        arrays = [self.weights, self.ids, *(text.codes for text in categorical), *(run.rows for run in self.runs)]
        levels = sum(64 * len(text.levels) + sum(map(len, text.levels)) for text in categorical)
        return matrix_bytes(self.x) + levels + sum(getattr(array, "nbytes", 0) for array in arrays)

    def mass(self) -> Array:
        """Return the sample weights as an array, even if they are all 1."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def usable_mass(self) -> Array:
        """Return the sample weights, with 0 for rows in which every value is missing."""
        if not self.has_missing or self.text:
            return self.mass()
        return np.where(self.is_blank(), 0, self.mass())

    def complete_mass(self) -> Array:
        """Return the sample weights, with 0 for rows in which any numeric value is missing."""
        return self.mass() * self.is_complete() if self.has_missing else self.mass()

    def weighted(self, values: Array) -> Array:
        """Multiply each row's entry of `values` by the row's weight."""
        return values if self.weights is None else values * self.weights

    def with_x(self, x: Matrix, *, has_missing: bool | None = None) -> "Block":
        """Return the same rows with new coordinates. The memo is dropped, as it describes the old ones."""
        return self._replace(x=x, has_missing=self.has_missing if has_missing is None else has_missing, memo=NO_MEMO)

    def is_complete(self) -> Array:
        """Return a mask of the rows in which no numeric value is missing."""
        return ~self._is_missing().any(axis=1) if self.has_missing else np.ones(self.n_rows, bool)

    def is_blank(self) -> Array:
        """Return a mask of the rows in which every numeric value is missing."""
        return self._is_missing().all(axis=1) if self.has_missing else np.zeros(self.n_rows, bool)

    def valued(self) -> Array:
        """Return the int32 indices of the rows that have at least one observed numeric value."""
        if not self.has_missing:
            return np.arange(self.n_rows, dtype=np.int32)
        return np.flatnonzero(~self.is_blank()).astype(np.int32)

    def file_spans(self) -> Iterator[tuple[FileRows, slice]]:
        """Yield each of `runs` with the slice of the block's rows that came from it."""
        return zip(self.runs, consecutive_slices(len(run.rows) for run in self.runs), strict=True)

    def cut(self, rows: range) -> "Block":
        """Return some consecutive rows, with their ids and their places in the files."""
        own, runs = slice(rows.start, rows.stop), []
        for (file, numbers), span in self.file_spans():
            if len(kept := numbers[max(rows.start - span.start, 0) : max(rows.stop - span.start, 0)]):
                runs.append(FileRows(file, kept))
        return Block(
            self.x[own],
            None if self.weights is None else self.weights[own],
            tuple(CategoryCodes(codes[own], levels) for codes, levels in self.text),
            self.known and CategoryCodes(self.known.codes[own], self.known.levels),
            None if self.ids is None else self.ids[own],
            tuple(runs),
            self.has_missing,
        )

    def locate(self, row: int) -> str:
        """Say where a row is in the input, for an error message."""
        for run, span in self.file_spans():
            if row < span.stop:
                return run.locate(row - span.start)
        return f"row {max(self.start, 0) + row}"

    def _is_missing(self) -> Any:
        return self.x.is_missing() if isinstance(self.x, OneHotRows) else np.isnan(self.x)
