"""k-means under the name and the parameters of scikit-learn's `MiniBatchKMeans`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from bigclust.api.estimators.kmeans import KMeans
from bigclust.centroids.model import KMeansModel
from bigclust.core.engine import add_fields
from bigclust.methods.kmeans.method import KMeansMethod
from bigclust.methods.kmeans.mini_batch import batch_sums, stepped


@dataclass(eq=False, repr=False)
class _MiniBatchParameters:
    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means||"
    max_iter: int = 100
    tol: float = 1e-4
    n_init: int | str = "auto"
    random_state: Any = None
    batch_size: int = 1024
    verbose: int = 0
    compute_labels: bool = True
    max_no_improvement: int | None = 10
    init_size: int | None = None
    reassignment_ratio: float = 0.01


class MiniBatchKMeans(_MiniBatchParameters, KMeans):
    """`KMeans(effort="fast")`, with a `partial_fit`. A saved model opens as a `KMeans`.

    Parameters
    ----------
    n_clusters, init, max_iter, tol, n_init, random_state
        As in `KMeans`.
    batch_size, verbose, compute_labels, max_no_improvement, init_size, reassignment_ratio
        Accepted so that code written for scikit-learn runs. They have no effect, because `fit` uses all the rows.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in `KMeans`. After `partial_fit`, the labels and the inertia are those of the latest batch.
    n_steps_ : int
        The same as `n_iter_`, to which each later batch adds 1.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.MiniBatchKMeans(2, random_state=0).fit_predict([[0.0], [1.0], [2.0], [10.0], [12.0]]).tolist()
    [0, 0, 0, 1, 1]
    """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centres towards a batch. Unless `init` gives them, the first batch is fitted.

        `StreamingKMeans` does better where the first batch does not show every cluster.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The batch.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.MiniBatchKMeans(2, random_state=0).partial_fit([[0.0], [2.0], [10.0]])
        >>> model.partial_fit([[4.0], [12.0]]).cluster_centers_.tolist()
        [[2.0], [11.0]]
        """
        if not hasattr(self, "_fitted"):
            self.fit(X, y, sample_weight)
            if isinstance(self.init, str) or callable(self.init):
                return self
            # Given centres take one step. A whole fit would move those that have no row in this batch.
            start = self._model.with_centres(np.array(self.init, np.float64, order="C"))
            self._adopt_assigned(self._fitted, replace(start, weights=np.zeros(start.n_clusters), n_iter=0))
        self._adopt(self._fitted.with_own(stepped(self._model, self._fold(X, batch_sums, add_fields, sample_weight))))
        self.labels_, self.inertia_ = self.predict(X), -self.score(X, y, sample_weight)
        return self

    def _publish(self, model: KMeansModel) -> None:
        super()._publish(model)
        self.n_steps_ = self.n_iter_

    def _method(self) -> KMeansMethod:
        settings = {name: getattr(self, name) for name in ("init", "max_iter", "tol", "n_init", "random_state")}
        return KMeansMethod(self.n_clusters, effort="fast", **settings)
