"""Opens the inputs and resolves the metric that the functions of this package are given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bigclust.core.engine import Engine
from bigclust.distances import kernel_functions, metrics
from bigclust.distances.base import PairwiseFunction
from bigclust.engine import open_engine
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import Dataset, as_dataset
from bigclust.fit.pairwise.inputs import PairwiseInputs, in_memory, open_inputs

NameOrFunction = str | Callable[..., float]


def resolve_metric(metric: NameOrFunction, parameters: dict[str, Any]) -> metrics.Metric:
    if metric in ("euclidean", "l2") and parameters.pop("squared", False):
        metric = "sqeuclidean"
    return metrics.resolve(metric, parameters)


def open_dataset(data: Any, function: PairwiseFunction) -> Dataset:
    """Open an input, taking a series, a list of strings or a list of rankings as one column."""
    definition = kernel_functions.base_metric(function).definition
    if is_instance(data, "pandas", "Series") or is_instance(data, "dask.dataframe", "Series"):
        data = data.to_frame(0)
    elif (definition.takes_text or definition.compares_ranks) and isinstance(data, list | tuple | np.ndarray):
        import pandas as pd

        if definition.compares_ranks and not _holds_scores(data):
            data = pd.DataFrame({0: list(data)})
        elif not (isinstance(data, np.ndarray) and data.dtype.kind in "fiub"):
            data = pd.DataFrame(data).infer_objects()
    return as_dataset(data)


@contextmanager
def opened(X: Any, Y: Any, function: PairwiseFunction, local: bool = True) -> Iterator[tuple[Engine, PairwiseInputs]]:
    """Open both inputs and an engine. If `local`, input in memory is not sent to a cluster."""
    x, y = open_dataset(X, function), None if Y is None else open_dataset(Y, function)
    with open_engine(local=local and in_memory(x, y)) as engine:
        yield engine, open_inputs(engine, x, y, function)


def chunked_like(X: Any, result: Any) -> Any:
    """Give a lazy result the row chunks of X, if X is a Dask array of known length."""
    has_chunks = is_instance(X, "dask.array", "Array") and not np.isnan(X.shape[0])
    return result.rechunk({0: X.chunks[0]}) if has_chunks else result


def _holds_scores(rows: Any) -> bool:
    """Return whether these are numbers, in rows of one length."""
    try:
        return np.asarray(rows).dtype.kind in "fiub"
    except ValueError:
        return False
