import operator
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigclust.api.base import Clusterer, warn_of_reading
from bigclust.api.outputs import one_pass_over
from bigclust.core.block import Array, Block
from bigclust.core.errors import InputError
from bigclust.core.source import checked
from bigclust.core.summary import whole
from bigclust.fit.dataset import as_dataset
from bigclust.fit.training import train
from bigclust.fit.weights import with_weights
from bigclust.methods.streaming.method import FirstBatchMethod, StreamingMethod, continue_stream
from bigclust.methods.streaming.model import StreamingModel
from bigclust.methods.streaming.state import Event


@dataclass(eq=False, repr=False)
class StreamingKMeans(StreamingMethod, Clusterer):
    """k-means in one pass and constant memory, which follows clusters as they come and go.

    Parameters
    ----------
    n_clusters : int
        The most clusters at any time. Ids are below it, and a cluster keeps its id until it is retired.
    half_life : float, optional
        The number of later rows after which a row counts half. By default nothing is forgotten.
    summary_size : int, optional
        The weighted rows that stand for the stream. By default 8,192 to 16,384, and at least 128 for each cluster.
    batch_size : int
        The rows at a time in which `fit` takes its input, as does `partial_fit` any that is not in memory.
    random_state : int, NumPy generator or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        NaN for an id that is vacant.
    cluster_weights_ : array of shape (n_clusters,)
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
        Of the latest input. After `partial_fit` they are found when first read, and a changed array is an error.
    events_ : list
        The latest thousand, each with `kind` ("emerged", "split" or "retired"), `cluster`, `other`, `row`,
        `weight` and `centre`.
    inertia_ : float
        The summary's estimate of the weighted, faded sum of squared distances. `score` measures it.
    n_samples_seen_ : int
    """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on with the stream, also after `fit` or `bigclust.load`. Input in memory is one batch."""
        if not hasattr(self, "_fitted"):
            self._open(X, sample_weight)
            return self
        preparation, stream = self._fitted.preparation, cast(StreamingModel, self._fitted.model)
        self.check_continues(stream)
        if sample_weight is None and self._is_ready(X):
            self._follow(stream.advance(checked(Block(X), preparation.selection)), X)
            return self
        dataset = as_dataset(X, preparation)
        raw = self._fitted.blocks(dataset, type(self).__name__)
        with one_pass_over(dataset) as engine:
            blocks = preparation.apply_all(with_weights(engine, sample_weight, raw))
            if dataset.source.in_memory:
                self._follow(stream.advance(whole(engine, blocks)), X)
            else:
                self._follow(continue_stream(engine, blocks, stream), X)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows of `X` to their centres."""
        return -self._fold(X, StreamingModel.cost, operator.add, sample_weight)

    @property
    def cluster_centers_(self) -> Array:
        return self._by_id(self._model.refined_clusters.centres, np.nan)

    @property
    def cluster_weights_(self) -> Array:
        return self._by_id(self._model.refined_clusters.weights, 0)

    @property
    def inertia_(self) -> float:
        return self._model.refined_clusters.cost

    @property
    def events_(self) -> list[Event]:
        return list(self._model.state.events)

    def _by_id(self, values: Array, vacant: float) -> Array:
        stream = self._model
        table = np.full((stream.n_clusters, *values.shape[1:]), vacant, values.dtype)
        table[stream.state.ids] = values
        return table

    def _is_ready(self, X: Any) -> bool:
        """Whether it is a block as it stands. Opening it would take longer than a small batch does."""
        preparation = self._fitted.preparation
        if type(X) is not np.ndarray or X.ndim != 2 or not (len(X) and X.flags.c_contiguous):
            return False
        return preparation.changes_nothing and (X.shape[1], X.dtype) == (preparation.width, preparation.selection.dtype)

    def __getattr__(self, name: str) -> Any:
        # Labelling a batch takes longer than learning from it, so it waits until the labels are wanted.
        if name == "labels_" and "_latest" in vars(self):
            latest, glimpse = self._latest
            if glimpse != _glimpse(latest):
                raise InputError("The array given to partial_fit has changed since. Read labels_ before reusing it.")
            self.labels_ = self.predict(latest)
            del self._latest
            return self.labels_
        return self.__getattribute__(name)  # Raises the error that led here.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_latest"}

    def _open(self, X: Any, sample_weight: Any) -> None:
        self.check()
        dataset = as_dataset(X)
        with one_pass_over(dataset) as engine:
            self._adopt(train(engine, dataset, FirstBatchMethod(**self.get_params()), weights=sample_weight)[0])
        self._latest = X, _glimpse(X)
        warn_of_reading(dataset.source, self._fitted.preparation)
        for caution in self._model.cautions():
            warnings.warn(caution, ConvergenceWarning, stacklevel=3)

    def _follow(self, stream: StreamingModel, latest: Any) -> None:
        self._fitted, self._latest = replace(self._fitted, model=stream), (latest, _glimpse(latest))
        self.__dict__.pop("labels_", None)
        self._publish(stream)

    def _publish(self, model: StreamingModel) -> None:
        self.n_samples_seen_ = model.n_rows


def _glimpse(X: Any) -> bytes:
    """A few rows, by which to tell that an array has been filled anew."""
    return X[:: 1 + len(X) // 16].tobytes() if isinstance(X, np.ndarray) else b""
