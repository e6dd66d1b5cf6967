"""The formulas of the metrics and kernels. Each returns the matrix of two small blocks of embedded rows."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, dense, is_sparse
from bigclust.core.errors import InputError
from bigclust.core.points import squared_norms
from bigclust.distances.base import Parameters
from bigclust.distances.compiled import dense as dense_loops
from bigclust.distances.compiled import sparse as sparse_loops

_PAIRS_AT_A_TIME = 512  # This was chosen to bound the memory that Kendall's distance takes on wide rows.
_ROWS_AT_A_TIME = 256  # This was chosen to keep the unwanted part of a user's square matrix small.


def squares(x: Block, y: Block, _: Parameters) -> Array:
    """Return the squared Euclidean distances."""
    if is_sparse(x.x) or is_sparse(y.x):
        return sparse_loops.all_pairs(_as_csr(x.x), _as_csr(y.x), squared_distances=True)
    sums = _over_columns(dense_loops.squares, x, y)
    # Very large or very small values leave the range of float32 when they are squared.
    if sums.dtype == np.float32 and not 1e-20 < sums.max() < np.inf:
        return _over_columns(dense_loops.squares, _as_float64(x), y)
    return sums


def nan_euclidean(x: Block, y: Block, parameters: Parameters) -> Array:
    """Return the distances over the columns that both rows have, scaled up to all the columns (Dixon 1979)."""
    return np.sqrt(_mean_over_shared_columns(squares(x, y, parameters), x, y) * x.x.shape[1])


def products(x: Block, y: Block, _: Parameters) -> Array:
    """Return the dot products, over the columns that both rows have."""
    if is_sparse(x.x) and is_sparse(y.x):
        return sparse_loops.all_pairs(x.x, y.x)
    left, right = (np.nan_to_num(side.x) if side.has_missing else side.x for side in (x, y))
    return dense(left @ right.T)


def manhattan(x: Block, y: Block, _: Parameters) -> Array:
    return _over_columns(dense_loops.absolute_differences, x, y)


def chebyshev(x: Block, y: Block, _: Parameters) -> Array:
    return _over_columns(dense_loops.largest_difference, x, y)


def minkowski(x: Block, y: Block, parameters: Parameters) -> Array:
    p = parameters["p"]
    loop = dense_loops.integer_powers if p == int(p) else dense_loops.powers
    return _over_columns(loop, _as_float64(x), y, p) ** (1 / p)


def hamming(x: Block, y: Block, parameters: Parameters) -> Array:
    mismatches = _over_columns(dense_loops.mismatches, x, y, parameters["w"])
    return _mean_over_shared_columns(mismatches, x, y, parameters["w"])


def jaccard(x: Block, y: Block, parameters: Parameters) -> Array:
    n_different, counts = _set_sizes(x, y, parameters)
    counts += n_different
    n_different *= 2
    return _safe_ratio(n_different, counts)


def dice(x: Block, y: Block, parameters: Parameters) -> Array:
    return _safe_ratio(*_set_sizes(x, y, parameters))


def rogers_tanimoto(x: Block, y: Block, parameters: Parameters) -> Array:
    n_different = squares(x, y, parameters)
    return 2 * n_different / (n_different + _n_columns(x, parameters))


def russell_rao(x: Block, y: Block, parameters: Parameters) -> Array:
    """Return the share of the columns that are not set in both rows. Equal rows are at 0, unlike in SciPy."""
    n_different, counts = _set_sizes(x, y, parameters)
    return (1 - (counts - n_different) / (2 * _n_columns(x, parameters))) * (n_different > 0)


def sokal_sneath(x: Block, y: Block, parameters: Parameters) -> Array:
    n_different, counts = _set_sizes(x, y, parameters)
    return _safe_ratio(4 * n_different, counts + 3 * n_different)


def yule(x: Block, y: Block, parameters: Parameters) -> Array:
    n_different, counts = (part.astype(np.float64) for part in _set_sizes(x, y, parameters))
    both = (counts - n_different) / 2
    only_x, neither = squared_norms(x.x)[:, None] - both, _n_columns(x, parameters) - both - n_different
    discordant = np.maximum(only_x * (n_different - only_x), 0)
    return _safe_ratio(2 * discordant, discordant + np.maximum(both * neither, 0))


def chi_squared(x: Block, y: Block, _: Parameters) -> Array:
    """Return the sums of `(x - y) ** 2 / (x + y)`."""
    return _over_columns(dense_loops.relative_squares, x, y)


def kendall(x: Block, y: Block, _: Parameters) -> Array:
    """Return 1 minus Kendall's tau-b, which is the cosine of the signs of the differences between pairs of columns."""
    dots, own, others = np.zeros((x.n_rows, y.n_rows)), np.zeros(x.n_rows), np.zeros(y.n_rows)
    pairs = np.triu_indices(x.x.shape[1], 1)
    for first in range(0, len(pairs[0]), _PAIRS_AT_A_TIME):
        i, j = (columns[first : first + _PAIRS_AT_A_TIME] for columns in pairs)
        left, right = (_signs(side.x[:, i], side.x[:, j]) for side in (x, y))
        dots += left @ right.T
        own, others = own + squared_norms(left), others + squared_norms(right)
    dots[np.ix_(own == 0, others == 0)] = 1  # Constant rows are alike, as under the other correlations.
    dots /= np.sqrt(np.outer(np.maximum(own, 1), np.maximum(others, 1)))
    return np.subtract(1, dots, out=dots)


def bray_curtis(x: Block, y: Block, parameters: Parameters) -> Array:
    return _safe_ratio(manhattan(x, y, parameters), manhattan(x, y.with_x(-y.x), parameters))


def canberra(x: Block, y: Block, parameters: Parameters) -> Array:
    return _over_columns(dense_loops.relative_differences, x, y, parameters["w"])


def gower(x: Block, y: Block, _: Parameters) -> Array:
    """Return the mean of differences from 0 to 1, over the columns that both rows have (Gower 1971)."""
    return _mean_over_shared_columns(_over_columns(dense_loops.capped_differences, x, y), x, y)


def levenshtein(x: Block, y: Block, _: Parameters) -> Array:
    """Return the edit distances, summed over the text columns. Each pair of distinct strings is measured once."""
    try:
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import cdist
    except ImportError:
        raise InputError("Edit distance needs rapidfuzz: pip install 'bigclust[text]'.") from None
    edits = []
    for columns in zip(x.text, y.text, strict=True):
        (own, rows), (others, places) = map(_distinct, columns)
        edits.append(cdist(own, others, scorer=Levenshtein.distance, dtype=np.float32)[rows][:, places])
    return reduce(np.add, edits)


def user_function(function: Callable[..., float], x: Block, y: Block, parameters: Parameters) -> Array:
    """Call the user's function on every pair of rows."""
    others = list(y.x)
    return np.array([[function(row, other, **parameters) for other in others] for row in x.x], np.float64)


def user_matrix_function(function: Callable[..., Any], x: Block, y: Block, parameters: Parameters) -> Array:
    """Call a user's function that gives the square matrix of some rows, on a few rows of each side together."""
    out, size = np.empty((x.n_rows, y.n_rows)), _ROWS_AT_A_TIME
    for i, j in product(range(0, x.n_rows, size), range(0, y.n_rows, size)):
        rows = np.concatenate([own := x.x[i : i + size], y.x[j : j + size]])
        if (square := np.asarray(function(rows, **parameters))).shape != (len(rows),) * 2:
            raise InputError(f"A metric of one argument must give a square matrix, not one of shape {square.shape}.")
        out[i : i + size, j : j + size] = np.maximum(square[: len(own), len(own) :], 0)
    return out


def _over_columns(loop: Callable[..., None], x: Block, y: Block, settings: Array | float | None = None) -> Array:
    return dense_loops.accumulate(loop, x.x, y.x, x.has_missing or y.has_missing, settings)


def _mean_over_shared_columns(sums: Array, x: Block, y: Block, weights: Array | None = None) -> Array:
    """Divide by the weight of the columns that both rows have. Rows with none in common get NaN."""
    if not (x.has_missing or y.has_missing):
        return np.divide(sums, x.x.shape[1] if weights is None else float(weights.sum()), out=sums)
    own, others = ((side.x == side.x).astype(np.float32) for side in (x, y))
    shared = dense_loops.accumulate(dense_loops.products, own if weights is None else own * weights, others)
    with np.errstate(invalid="ignore"):
        return np.divide(sums, shared, out=sums)


def _set_sizes(x: Block, y: Block, parameters: Parameters) -> tuple[Array, Array]:
    """For binary rows, return the size of each pair's symmetric difference, and the sum of its two sizes."""
    n_different = squares(x, y, parameters)
    return n_different, np.add.outer(*(squared_norms(side.x).astype(n_different.dtype) for side in (x, y)))


def _n_columns(block: Block, parameters: Parameters) -> float:
    return block.x.shape[1] if parameters["w"] is None else float(parameters["w"].sum())


def _signs(left: Array, right: Array) -> Array:
    return np.subtract(left > right, left < right, dtype=np.float32, order="C")


def _safe_ratio(part: Array, whole: Array) -> Array:
    """Divide in place, with 0 / 0 giving 0 where SciPy gives NaN."""
    if whole.min() > 0:
        return np.divide(part, whole, out=part)
    with np.errstate(divide="ignore"):
        return np.divide(part, whole, out=part, where=part > 0)


def _distinct(column: CategoryCodes) -> tuple[list[str], Array | slice]:
    """Return the distinct strings of a column, and each row's position among them."""
    codes, places = column.codes, slice(None)
    if not (codes[1:] > codes[:-1]).all():
        codes, places = np.unique(codes, return_inverse=True)  # type: ignore[assignment]
    return [column.levels[code] if code >= 0 else "" for code in codes.tolist()], places


def _as_csr(x: Matrix) -> Matrix:
    from scipy.sparse import csr_array

    return x if is_sparse(x) else csr_array(x)


def _as_float64(block: Block) -> Block:
    return block.with_x(block.x.astype(np.float64, copy=False))
