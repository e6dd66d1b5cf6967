"""Columns of vectors: Arrow's lists, and the dense and sparse vectors of Spark ML."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Locate, Matrix
from bigclust.core.errors import InputError
from bigclust.io.columns.types import decoded, to_numpy

_SPARSE = 0
"""The value of a Spark vector's `type`."""
_FEW_FAULTS = 0.1  # This share was chosen by judgement.


def first_length(vectors: pa.Array) -> int:
    """Return the length of the first vector that has any values, or 0."""
    lengths = _lengths(decoded(vectors))
    return int(next(iter(lengths[lengths > 0]), 0))


def are_ragged(lists: pa.Array) -> bool:
    """Return whether these are lists of items, such as ids. Among vectors, only a few have a wrong length."""
    lengths = _lengths(decoded(lists))
    _, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return bool(counts.sum() - counts.max(initial=0) > max(1, _FEW_FAULTS * counts.sum()))


def put_vectors(name: str, vectors: pa.Array, out: Array, locate: Locate) -> None:
    """Write a vector to each row of `out`. A null or empty one is a row of missing values."""
    vectors = decoded(vectors)
    is_present = _check_lengths(name, vectors, out.shape[1], locate)
    with np.errstate(over="ignore"):  # The infinity is named when the block is checked.
        if not is_present.any():
            out[:] = np.nan
        elif pa.types.is_struct(vectors.type):
            rows, columns, values = _cells(name, vectors, out.shape[1], locate)
            out[:] = np.where(is_present, 0, np.nan)[:, None]
            out[rows, columns] = values
        elif is_present.all():
            out[:] = to_numpy(vectors.flatten()).reshape(out.shape)
        else:
            out[is_present], out[~is_present] = to_numpy(vectors.flatten()).reshape(-1, out.shape[1]), np.nan


def sparse_rows(name: str, vectors: pa.Array, width: int, dtype: str, locate: Locate) -> Matrix:
    """Return Spark vectors as a CSR array."""
    from scipy import sparse

    vectors = decoded(vectors)
    if (absent := np.flatnonzero(~_check_lengths(name, vectors, width, locate))).size:
        raise InputError(f"Column {name!r} of {locate(absent[0])} is null, which sparse input cannot hold.")
    rows, columns, values = _cells(name, vectors, width, locate)
    return sparse.csr_array((values.astype(dtype), (rows, columns)), shape=(len(vectors), width))


def _lengths(vectors: pa.Array) -> Array:
    if pa.types.is_null(vectors.type):
        return np.zeros(len(vectors))
    if pa.types.is_struct(vectors.type):
        types, sizes, _, values = vectors.flatten()
        return np.where(to_numpy(types) == _SPARSE, np.nan_to_num(to_numpy(sizes)), _lengths(values))
    return np.nan_to_num(to_numpy(pc.list_value_length(vectors)))


def _check_lengths(name: str, vectors: pa.Array, width: int, locate: Locate) -> Array:
    """Raise for a vector of another length than `width`, and mark those that have any values."""
    lengths = _lengths(vectors)
    if (odd := np.flatnonzero((lengths > 0) & (lengths != width))).size:
        raise InputError(
            f"The lists in column {name!r} must all have {width} values, "
            f"but {locate(odd[0])} has {lengths[odd[0]]:.0f}."
        )
    return lengths > 0


def _cells(name: str, vectors: pa.Array, width: int, locate: Locate) -> tuple[Array, Array, Array]:
    """Return the row, the column and the value of each number that Spark vectors store."""
    types, _, indices, values = vectors.flatten()
    is_sparse, counts, n_indices = to_numpy(types) == _SPARSE, _lengths(values).astype(np.intp), _lengths(indices)
    if (odd := np.flatnonzero(n_indices != counts * is_sparse)).size:
        raise InputError(f"The vector in column {name!r} of {locate(odd[0])} has not as many indices as values.")
    rows = np.repeat(np.arange(len(vectors)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    if n_indices.any():
        columns[is_sparse[rows]] = to_numpy(indices.flatten())
    if (outside := np.flatnonzero((columns < 0) | (columns >= width))).size:
        raise InputError(f"The vector in column {name!r} of {locate(rows[outside[0]])} has an index outside its size.")
    return rows, columns, to_numpy(values.flatten())
