"""The streaming k-means estimator."""

import operator
import warnings
from typing import Any, Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigclust.api.base import Clusterer
from bigclust.api.inputs import warn_of_reading
from bigclust.api.outputs import one_pass_over
from bigclust.core.block import Array, Block
from bigclust.core.errors import InputError
from bigclust.core.rows import whole
from bigclust.core.source import checked
from bigclust.fit.dataset import as_dataset
from bigclust.fit.prepared_arrays import fingerprint
from bigclust.fit.training import train
from bigclust.fit.weights import with_weights
from bigclust.methods.streaming.method import FirstBatchMethod, StreamingMethod, StreamingParameters
from bigclust.methods.streaming.model import StreamingModel
from bigclust.methods.streaming.state import Event


class StreamingKMeans(StreamingParameters, Clusterer):
    """Online k-means in one pass and constant memory, which follows clusters as they appear and disappear.

    It keeps a weighted sample of the stream, and clusters that again whenever new rows could change the result.

    Parameters
    ----------
    n_clusters : int, default=8
        The maximum number of clusters at any time. Ids are below it, and a cluster keeps its id until it is retired.
    half_life : float, optional
        The number of later rows after which a row's weight is halved. By default nothing is forgotten.
    summary_size : int, optional
        The nominal size of the sample. The default is 8,192 to 16,384 rows, and at least 128 for each cluster.
    batch_size : int, default=16384
        How many rows `fit` takes at a time. `partial_fit` does the same for input that is not in memory.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres. An id that is not in use has NaN.
    cluster_weights_ : array of shape (n_clusters,)
        The estimated weight of each cluster, after decay.
    labels_ : array of shape (n_samples,)
        The clusters of the latest input, as a lazy Dask array unless that input is in memory. After `partial_fit`
        they are computed when first read, which raises if the array has been changed in the meantime.
    events_ : list
        The latest thousand changes in the clusters. Each has a `kind` ("emerged", "split" or "retired"), `cluster`,
        `other`, `row`, `weight` and `centre`.
    inertia_ : float
        The sample's estimate of the inertia, with decayed weights. `score` measures it exactly.
    n_samples_seen_ : int
        The length of the stream.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.StreamingKMeans(2, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0], [11.0]]
    """

    _method_class = StreamingMethod

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Continue the stream with more rows. This also works after `fit` or `bigclust.load`.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows. Input in memory is taken as one batch.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.StreamingKMeans(2, random_state=0).fit(X)
        >>> model.partial_fit([[1.0], [11.0]]).n_samples_seen_
        7
        """
        if not hasattr(self, "_fitted"):
            self._start_stream(X, sample_weight)
            return self
        preparation, stream = self._fitted.preparation, cast(StreamingModel, self._fitted.model.own)
        self._method().check_continues(stream)
        if sample_weight is None and self._needs_no_preparation(X):
            self._set_stream(stream.advance(checked(Block(X), preparation.selection)), X)
            return self
        fitted, dataset, raw = self._read(X)
        with one_pass_over(dataset) as engine:
            blocks = fitted.preparation.apply_all(with_weights(engine, sample_weight, raw))
            if dataset.source.in_memory:
                self._set_stream(stream.advance(whole(engine, blocks)), X)
            else:
                self._set_stream(stream.updated(engine, blocks), X)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative of the inertia of `X`, so that higher is better.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.StreamingKMeans(2, random_state=0).fit(X)
        >>> round(model.score(X), 1)
        -4.0
        """
        return -self._fold(X, StreamingModel.cost, operator.add, sample_weight)

    @property
    def cluster_centers_(self) -> Array:
        """The centres, indexed by id. An id that is not in use has NaN."""
        return self._table(self._model.state.refined_clusters.centres, np.nan)

    @property
    def cluster_weights_(self) -> Array:
        """The estimated weight of each cluster, indexed by id."""
        return self._table(self._model.state.refined_clusters.weights, 0)

    @property
    def inertia_(self) -> float:
        """The sample's estimate of the inertia."""
        return self._model.state.refined_clusters.cost

    @property
    def events_(self) -> list[Event]:
        """The latest thousand changes in the clusters, oldest first."""
        return self._model.events(self._fitted.model.matched_ids)

    def _table(self, values: Array, vacant: float) -> Array:
        table = self._model.ids.table(values, vacant)
        return self._by_id(table, vacant)

    def _needs_no_preparation(self, X: Any) -> bool:
        """Return whether `X` can be used as a block directly. Opening it would take longer than a small batch does."""
        preparation = self._fitted.preparation
        if type(X) is not np.ndarray or X.ndim != 2 or not (len(X) and X.flags.c_contiguous):
            return False
        return preparation.changes_nothing and (X.shape[1], X.dtype) == (preparation.width, preparation.selection.dtype)

    def __getattr__(self, name: str) -> Any:
        # Labelling a batch takes longer than learning from it, so it is put off until the labels are read.
        if name == "labels_" and "_latest" in vars(self):
            latest, known = self._latest
            if known != fingerprint(latest):
                raise InputError("The array given to partial_fit has changed since. Read labels_ before reusing it.")
            self.labels_ = self.predict(latest)
            del self._latest
            return self.labels_
        return self.__getattribute__(name)  # Raises the error that led here.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_latest"}

    def _start_stream(self, X: Any, sample_weight: Any) -> None:
        self._checked_method()
        dataset = as_dataset(X, may_prepare=True)
        with one_pass_over(dataset) as engine:
            self._adopt(train(engine, dataset, FirstBatchMethod(**self.get_params()), weights=sample_weight).fitted)
        self._latest = X, fingerprint(X)
        warn_of_reading(dataset.source, self._fitted.preparation)
        for caution in self._model.cautions():
            warnings.warn(caution, ConvergenceWarning, stacklevel=3)

    def _set_stream(self, stream: StreamingModel, latest: Any) -> None:
        self._fitted, self._latest = self._fitted.with_own(stream), (latest, fingerprint(latest))
        self.__dict__.pop("labels_", None)
        self._publish(stream)

    def _publish(self, model: StreamingModel) -> None:
        self.n_samples_seen_ = model.n_rows
