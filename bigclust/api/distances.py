"""Distances, kernels and neighbours between the rows of any inputs.

Results are NumPy arrays if every input is in memory, and otherwise lazy Dask arrays. They are float32 if every input
is. `docs/distances.md` lists the metrics and kernels with their parameters.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from bigclust.api.outputs import gather
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_count, check_flag
from bigclust.core.reduction import Reduction
from bigclust.distances import kernel_functions as kernels
from bigclust.distances import metrics
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.reductions import ClusterSums, Nearest, with_clusters
from bigclust.engine import open_engine
from bigclust.engine.bands import lazy_matrix, row_bytes, self_contained
from bigclust.engine.lazy import alongside, to_array
from bigclust.engine.threads import ThreadEngine
from bigclust.engine.tiles import tiles
from bigclust.fit.dataset import Dataset, as_dataset, is_instance
from bigclust.fit.pairwise.in_memory import neighbours_in_memory, small_matrix
from bigclust.fit.pairwise.inputs import PairwiseInputs, open_inputs
from bigclust.fit.pairwise.output import DistanceOutput, check_neighbours, matrix_in_memory
from bigclust.fit.weights import one_for_each_row, with_weights
from bigclust.io.files import Location
from bigclust.store.datasets import earlier_record, publishing

Named = str | Callable[..., float]

_HELD_SHARE = 0.25  # Of the memory budget: the largest Y that Dask's threads, which cannot spill, are left to hold.


def pairwise_distances(X: Any, Y: Any = None, metric: Named = "euclidean", n_jobs: Any = None, **kwargs: Any) -> Any:
    """The distance from every row of X to every row of Y, or of X.

    `metric` is a name or a function of two rows, and `kwargs` are its parameters. `n_jobs` is ignored.
    """
    return X if metric == "precomputed" else _matrix(X, Y, _metric(metric, kwargs))


def pairwise_kernels(
    X: Any, Y: Any = None, metric: Named = "linear", filter_params: bool = False, n_jobs: Any = None, **kwds: Any
) -> Any:
    """The similarity of every row of X to every row of Y, or of X.

    `metric` is a kernel's name or a function of two rows. `kwds` are its parameters, of which `filter_params` drops
    those that it does not take. `n_jobs` is ignored.
    """
    if metric == "precomputed":
        return X
    if filter_params and isinstance(metric, str):
        kwds = {name: value for name, value in kwds.items() if name in kernels.resolve(metric).definition.defaults}
    return _matrix(X, Y, kernels.resolve(metric, kwds))


def pairwise_distances_argmin_min(
    X: Any,
    Y: Any,
    axis: int = 1,
    metric: Named = "euclidean",
    batch_size: Any = None,
    metric_kwargs: Mapping[str, Any] | None = None,
) -> tuple[Any, Any]:
    """For each row of X, `(position, distance)` of the nearest row of Y; with `axis=0`, the other way round.

    Ties go to the lower position. `batch_size` is ignored.
    """
    if axis not in (0, 1):
        raise InputError(f"axis must be 0 or 1, not {axis!r}.")
    if Y is None:
        raise InputError("Y is needed. For each row's nearest other row, use nearest_neighbors(X, n_neighbors=1).")
    X, Y = (X, Y) if axis else (Y, X)
    distances, indices = nearest_neighbors(X, Y, 1, metric, **(metric_kwargs or {}))
    return indices[:, 0], distances[:, 0]


def nearest_neighbors(
    X: Any, Y: Any = None, n_neighbors: int = 5, metric: Named = "euclidean", **kwargs: Any
) -> tuple[Any, Any]:
    """For each row of X, `(distances, indices)` of its nearest rows of Y: exact, and nearest first.

    Without Y, they are the nearest other rows of X. Ties go to the lower index. Compute lazy results together, with
    `dask.compute(distances, indices)`, so that they share one search.
    """
    check_count("n_neighbors", n_neighbors)
    k, measure = int(n_neighbors), _metric(metric, kwargs)
    if (neighbours := neighbours_in_memory(measure, X, Y, k)) is not None:
        return neighbours
    with _opened(X, Y, measure) as (engine, sides, in_memory):
        check_neighbours(sides, k)
        sides = sides.ready(engine)
        found = _reduced(engine, sides, Nearest(sides.measure.basis, k, sides.same), in_memory, X)
    return found[:, :k].astype(sides.dtype), found[:, k:].astype(np.int64)


def distance_sums(
    X: Any, Y: Any = None, *, labels: Any, sample_weight: Any = None, metric: Named = "euclidean", **kwargs: Any
) -> Any:
    """For each row of X, its sum of distances to each cluster, in float64.

    `labels` and `sample_weight` belong to the rows of Y, or of X. Clusters are numbered from 0, and -1 is none.
    """
    with _opened(X, Y, _metric(metric, kwargs)) as (engine, sides, in_memory):
        labels = one_for_each_row("labels", labels, sides.right)
        if labels.dtype.kind not in "iu" or not 0 <= (last := int(labels.max())) < 2**31 - 1:
            raise InputError("labels must be whole numbers that count the clusters from 0, with -1 for none.")
        engine.plan.require(64 * last, f"the sums of {last + 1:,} clusters")
        sides = sides.ready(engine)
        members = alongside(with_weights(engine, sample_weight, sides.right), labels, with_clusters)
        return _reduced(engine, replace(sides, right=members), ClusterSums(sides.measure, last + 1), in_memory, X)


def write_distances(
    X: Any,
    Y: Any = None,
    *,
    out: str | os.PathLike[str],
    metric: Named = "euclidean",
    n_neighbors: int | None = None,
    radius: float | None = None,
    max_size: int | str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Write the matrix to `out` as Zarr or, given `n_neighbors` or `radius`, those pairs as a Parquet edge list.

    Its columns are `source` and `target`, the rows' positions in X and Y, and `distance`. Without Y, no row is
    paired with itself. A result larger than `max_size`, which is 1 TB by default for an object store, is refused.
    """
    check_flag("overwrite", overwrite)
    measure, output = (
        _metric(metric, kwargs),
        DistanceOutput(Location.of(out, storage_options), n_neighbors, radius, max_size),
    )
    output.check(measure)
    if earlier_record(output.folder) is not None and not overwrite:
        raise InputError(f"{output.folder.shown} already holds distances. Pass overwrite=True to replace them.")
    with publishing(output.folder) as (stage, record), _opened(X, Y, measure, local=False) as (engine, sides, _):
        record.update(output.write(engine, sides, stage))


def _metric(metric: Named, parameters: dict[str, Any]) -> metrics.Metric:
    if metric in ("euclidean", "l2") and parameters.pop("squared", False):
        metric = "sqeuclidean"
    return metrics.resolve(metric, parameters or None)


def _dataset(data: Any, measure: PairwiseFunction) -> Dataset:
    """A series is one column, and so is a list of strings."""
    if is_instance(data, "pandas", "Series") or is_instance(data, "dask.dataframe", "Series"):
        data = data.to_frame(0)
    elif measure.basis.definition.takes_text and isinstance(data, list | tuple | np.ndarray):
        import pandas as pd

        if not (isinstance(data, np.ndarray) and data.dtype.kind in "fiub"):
            data = pd.DataFrame(data).infer_objects()
    return as_dataset(data)


@contextmanager
def _opened(
    X: Any, Y: Any, measure: PairwiseFunction, *, local: bool = True
) -> Iterator[tuple[Engine, PairwiseInputs, bool]]:
    """Also tells whether all is in memory. Then the work is `local`: the result must end up here anyway."""
    x, y = _dataset(X, measure), None if Y is None else _dataset(Y, measure)
    inputs = [x] if y is None else [x, y]
    in_memory = all(dataset.source.in_memory for dataset in inputs)
    with open_engine(local=local and in_memory) as engine:
        yield engine, open_inputs(engine, x, y, measure), in_memory


def _matrix(X: Any, Y: Any, measure: PairwiseFunction) -> Any:
    Y = None if Y is X else Y
    if (matrix := small_matrix(measure, X, Y)) is not None:
        return matrix
    with _opened(X, Y, measure) as (engine, sides, in_memory):
        if in_memory:
            return matrix_in_memory(engine, sides)
        sides = sides.ready(engine)
    return lazy_matrix(sides.left, sides.right, partial(sides.measure.between, dtype=sides.dtype), sides.dtype)


def _reduced(engine: Engine, sides: PairwiseInputs, reduction: Reduction, in_memory: bool, X: Any) -> Any:
    if in_memory:
        return gather(engine, engine.tiles(sides.left, sides.right, reduction), attrgetter("x"))
    if type(engine) is ThreadEngine and sides.shape[1] * row_bytes(sides.right) > _HELD_SHARE * engine.plan.budget:
        sides = sides.each(self_contained)
    found = to_array(tiles(sides.left, sides.right, reduction), attrgetter("x"), np.float64, reduction.width)
    keeps_chunks = is_instance(X, "dask.array", "Array") and not np.isnan(X.shape[0])
    return found.rechunk({0: X.chunks[0]}) if keeps_chunks else found
