"""Pairs of arrays, or blocks, that fit in memory with room to spare, so that no pass or graph need be paid for.

For any other input, and for input with a fault, these functions give None. The general route takes it, or explains.
"""

from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import LARGEST, Array, Block, CategoryCodes, Matrix, is_sparse
from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.summary import as_blocks, join, take
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.compiled.dense import oddities
from bigclust.distances.metrics import Metric, MetricDefinition
from bigclust.distances.reductions import Nearest
from bigclust.engine import open_engine
from bigclust.engine.bands import on_threads
from bigclust.engine.resources import local_plan
from bigclust.fit.dataset import is_instance
from bigclust.simd.jit import frozen

_CELL_BYTES = 32  # For each cell of the inputs: converted, joined, and mapped into float64.
# Work is counted in columns of one pair.
_PAIR_WORK, _SPARSE_WORK, _TEXT_WORK = 16, 128, 512
_WORK_FOR_THREADS, _CELLS_FOR_THREADS = 2**25, 2**19
_MOST_SEARCH_WORK = 2**27


def small_matrix(measure: PairwiseFunction, X: Any, Y: Any) -> Array | None:
    if (inputs := _plain(measure, X, Y)) is None:
        return None
    sides, dtype = inputs
    shape = sides[0].n_rows, sides[-1].n_rows
    nbytes = shape[0] * shape[1] * dtype.itemsize + _CELL_BYTES * sum(side.x.size for side in sides)
    if nbytes > BLOCK_BYTES and nbytes > local_plan(None, 0).budget:
        return None
    if (ready := _ready(measure, sides, dtype)) is None:
        return None
    (measure, x, y), out = ready, np.empty(shape, dtype)
    if _work(x, y) < _WORK_FOR_THREADS or measure.uses_blas(x, y):
        return measure.fill(x, y, out)

    step = -(-max(shape) // local_plan(None, 0).threads)
    cuts = [slice(first, first + step) for first in range(0, max(shape), step)]
    if shape[0] >= shape[1]:
        on_threads([partial(measure.fill, take(x, cut, None), y, out[cut]) for cut in cuts])
    else:
        on_threads([partial(measure.fill, x, take(y, cut, None), out[:, cut]) for cut in cuts])
    return out


def neighbours_in_memory(metric: Metric, X: Any, Y: Any, k: int) -> tuple[Array, Array] | None:
    """Only of a search so short that threads would not pay."""
    if (inputs := _plain(metric, X, Y)) is None:
        return None
    sides, dtype = inputs
    if k > sides[-1].n_rows - (Y is None) or _work(sides[0], sides[-1]) > _MOST_SEARCH_WORK:
        return None
    if (
        _CELL_BYTES * sum(side.x.size for side in sides) > BLOCK_BYTES
        or (ready := _ready(metric, sides, dtype)) is None
    ):
        return None
    measure, x, y = ready
    nearest = Nearest(measure.basis, k, Y is None)
    nearest.meet(state := nearest.begin(x), x, y)
    distances, indices = Nearest.split(nearest.finish(state, x))
    return distances.astype(dtype), indices


def _plain(measure: PairwiseFunction, X: Any, Y: Any) -> tuple[list[Block], np.dtype[Any]] | None:
    """X, and Y if it is given, with their numbers as they came; and the type of the results."""
    rule = measure.basis.definition
    sides = [side for data in ((X,) if Y is None else (X, Y)) if (side := _block(data, rule)) is not None]
    if len(sides) < (1 if Y is None else 2) or callable(measure.name) or callable(measure.basis.name):
        return None
    x, y = sides[0].x, sides[-1].x
    if x.shape[1] != y.shape[1] or ((is_sparse(x) or is_sparse(y)) and not measure.basis.takes_sparse):
        return None
    return sides, np.promote_types(np.promote_types(x.dtype, y.dtype), np.float32)


def _block(data: Any, rule: MetricDefinition) -> Block | None:
    if isinstance(data, Block):
        takes_text = rule.takes_text and (rule.takes_missing or all(text.codes.min() >= 0 for text in data.text))
        return data if (takes_text or not data.text) and (rule.takes_numbers or not data.x.shape[1]) else None
    if not rule.takes_numbers:
        if not (isinstance(data, list) and set(map(type, data)) == {str}):
            return None
        codes, levels = np.arange(len(data), dtype=np.int32), list(dict.fromkeys(data))
        if len(levels) < len(data):
            codes[:] = list(map({word: code for code, word in enumerate(levels)}.__getitem__, data))
        text = CategoryCodes(codes, levels)
        return Block(np.empty((len(data), 0), np.float32), text=(text,), start=0)
    if type(data) is not np.ndarray:
        is_csr = is_instance(data, "scipy.sparse", "csr_array") or is_instance(data, "scipy.sparse", "csr_matrix")
        if not (is_csr and data.has_canonical_format):
            return None
        from scipy.sparse import csr_array

        data = data if isinstance(data, csr_array) else csr_array(data)
    is_real = data.dtype.kind in "fiub" and data.dtype.itemsize <= 8
    return Block(data, start=0) if is_real and data.ndim == 2 and all(data.shape) else None


def _ready(
    measure: PairwiseFunction, sides: list[Block], dtype: np.dtype[Any]
) -> tuple[PairwiseFunction, Block, Block] | None:
    """The fitted measure and the embedded sides."""
    checked = []
    for side in sides:
        x: Matrix = (
            side.x.astype(dtype, copy=False) if is_sparse(side.x) else frozen(np.ascontiguousarray(side.x, dtype))
        )
        too_large, gaps = oddities(frozen(x.data[None]) if is_sparse(x) else x, LARGEST)
        if too_large or (gaps and (is_sparse(x) or not measure.basis.definition.takes_missing)):
            return None
        checked.append(Block(x, side.weights, side.text, has_missing=gaps, start=0))
    if measure.basis.learns:
        with open_engine(local=True) as engine:
            measure = measure.fit(engine, as_blocks(join(checked)))
    if len(checked) > 1 and min(side.x.size for side in checked) > _CELLS_FOR_THREADS:
        embedded = on_threads([partial(measure.embed, side) for side in checked])
    else:
        embedded = [measure.embed(side) for side in checked]
    return measure, embedded[0], embedded[-1]


def _work(x: Block, y: Block) -> int:
    columns = _SPARSE_WORK if is_sparse(x.x) or is_sparse(y.x) else x.x.shape[1] + _PAIR_WORK
    return x.n_rows * y.n_rows * (columns + _TEXT_WORK * len(x.text))
