"""The value of every pair, for a few mapped rows on each side."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, dense, is_sparse
from bigclust.core.errors import InputError
from bigclust.core.points import squared_norms
from bigclust.distances.base import Parameters
from bigclust.distances.compiled import dense as pairs
from bigclust.distances.compiled import sparse as sparse_pairs


def squares(x: Block, y: Block, _: Parameters) -> Array:
    if is_sparse(x.x) or is_sparse(y.x):
        return sparse_pairs.squares(_compressed(x.x), _compressed(y.x))
    sums = _over_columns(pairs.squares, x, y)
    # Data of an extreme size leaves float32's range when squared.
    if sums.dtype == np.float32 and not 1e-20 < sums.max() < np.inf:
        return _over_columns(pairs.squares, _widened(x), y)
    return sums


def rescaled_euclidean(x: Block, y: Block, parameters: Parameters) -> Array:
    """Over the columns that both rows have, scaled up to all the columns (Dixon 1979)."""
    return np.sqrt(_per_column(squares(x, y, parameters), x, y) * x.x.shape[1])


def products(x: Block, y: Block, _: Parameters) -> Array:
    if is_sparse(x.x) and is_sparse(y.x):
        return sparse_pairs.products(x.x, y.x, np.empty((x.n_rows, y.n_rows)))
    return dense(x.x @ y.x.T) if is_sparse(x.x) or is_sparse(y.x) else _over_columns(pairs.products, x, y)


def manhattan(x: Block, y: Block, _: Parameters) -> Array:
    return _over_columns(pairs.absolutes, x, y)


def chebyshev(x: Block, y: Block, _: Parameters) -> Array:
    return _over_columns(pairs.largest, x, y)


def minkowski(x: Block, y: Block, parameters: Parameters) -> Array:
    p = parameters["p"]
    term = pairs.whole_powers if p == int(p) else pairs.powers
    return _over_columns(term, _widened(x), y, np.full(x.x.shape[1], float(p))) ** (1 / p)


def hamming(x: Block, y: Block, parameters: Parameters) -> Array:
    return _per_column(_over_columns(pairs.unequal, x, y, parameters["w"]), x, y, parameters["w"])


def jaccard(x: Block, y: Block, parameters: Parameters) -> Array:
    single, counts = _sets(x, y, parameters)
    counts += single
    single *= 2
    return _share(single, counts)


def dice(x: Block, y: Block, parameters: Parameters) -> Array:
    return _share(*_sets(x, y, parameters))


def bray_curtis(x: Block, y: Block, parameters: Parameters) -> Array:
    return _share(manhattan(x, y, parameters), manhattan(x, y.with_x(-y.x), parameters))


def canberra(x: Block, y: Block, parameters: Parameters) -> Array:
    return _over_columns(pairs.relatives, x, y, parameters["w"])


def gower(x: Block, y: Block, _: Parameters) -> Array:
    """Gower (1971): the mean, over the columns that both rows have, of a difference from 0 to 1."""
    return _per_column(_over_columns(pairs.capped, x, y), x, y)


def levenshtein(x: Block, y: Block, _: Parameters) -> Array:
    """Summed over the text columns. Each pair of distinct values is measured once."""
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


def each_pair(function: Callable[..., float], x: Block, y: Block, parameters: Parameters) -> Array:
    others = list(y.x)
    return np.array([[function(row, other, **parameters) for other in others] for row in x.x], np.float64)


def _over_columns(term: Callable[..., None], x: Block, y: Block, settings: Array | None = None) -> Array:
    return pairs.accumulate(term, x.x, y.x, x.has_missing or y.has_missing, settings)


def _per_column(sums: Array, x: Block, y: Block, weights: Array | None = None) -> Array:
    """NaN for rows that have no column in common."""
    if not (x.has_missing or y.has_missing):
        return np.divide(sums, x.x.shape[1] if weights is None else float(weights.sum()), out=sums)
    own, others = ((side.x == side.x).astype(np.float32) for side in (x, y))
    with np.errstate(invalid="ignore"):
        return np.divide(
            sums, pairs.accumulate(pairs.products, own if weights is None else own * weights, others), sums
        )


def _sets(x: Block, y: Block, parameters: Parameters) -> tuple[Array, Array]:
    """Of flags: how many are set in only one of the rows, and the two rows' counts added."""
    single = squares(x, y, parameters)
    return single, np.add.outer(*(squared_norms(side.x).astype(single.dtype) for side in (x, y)))


def _share(part: Array, whole: Array) -> Array:
    """0 of nothing, where SciPy gives NaN."""
    if whole.min() > 0:
        return np.divide(part, whole, out=part)
    with np.errstate(divide="ignore"):
        return np.divide(part, whole, out=part, where=part > 0)


def _distinct(column: CategoryCodes) -> tuple[list[str], Array | slice]:
    """The values in use, and each row's place among them."""
    codes, places = column.codes, slice(None)
    if not (codes[1:] > codes[:-1]).all():
        codes, places = np.unique(codes, return_inverse=True)  # type: ignore[assignment]
    return [column.levels[code] if code >= 0 else "" for code in codes.tolist()], places


def _compressed(x: Matrix) -> Matrix:
    from scipy.sparse import csr_array

    return x if is_sparse(x) else csr_array(x)


def _widened(block: Block) -> Block:
    return block.with_x(block.x.astype(np.float64, copy=False))
