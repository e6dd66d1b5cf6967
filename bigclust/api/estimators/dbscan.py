"""The DBSCAN estimator."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from bigclust.api.base import Clusterer
from bigclust.core.block import Array, Matrix, stack
from bigclust.methods.dbscan.method import DBSCANMethod, DBSCANParameters
from bigclust.methods.dbscan.model import DBSCANModel


@dataclass(eq=False, repr=False)
class _CompatibleDBSCANParameters(DBSCANParameters):
    """Adds the parameters that only tune other libraries, and have no effect here."""

    _: KW_ONLY
    leaf_size: int = 30
    n_jobs: int | None = None


class DBSCAN(_CompatibleDBSCANParameters, Clusterer):
    """Exact DBSCAN for data of any size, in memory that does not depend on `eps`.

    The core points, their clusters and the noise are the same as in scikit-learn (Ester, Kriegel, Sander and Xu 1996).
    A border point joins the cluster of its nearest core point, both in `fit` and in `predict`.

    Parameters
    ----------
    eps : float or "auto", default="auto"
        The radius of a neighbourhood. "auto" takes the knee of the k-distance curve.
    min_samples : int, optional
        The weight within `eps` of a row, including its own, that makes the row a core point. The default is 5 or,
        with `eps="auto"`, the cube root of the number of rows if that is larger, times a typical row's weight. On
        ratings, it then exceeds the weight of the most common row.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed". Precomputed distances are a square matrix, dense or sparse,
        or an edge list with the columns `source`, `target` and `distance`, whose nodes get the labels.
    metric_params : dict, optional
        The parameters of the metric.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The radius search. "auto" uses KD-trees for up to 32 columns, if the metric allows them and they would be
        faster. "ball_tree" means KD-trees if the metric allows them, and otherwise brute force.
    p : float, optional
        The exponent of the "minkowski" metric.
    random_state : int, NumPy generator or None, default=0
        Seeds the sample of rows for the k-distance curve. It has no other effect.
    leaf_size, n_jobs
        Ignored. They are accepted for compatibility with scikit-learn.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster, or -1 for noise. It is a lazy Dask array unless the input is in memory.
    n_clusters_ : int
        The number of clusters found.
    eps_ : float
        The radius that was used.
    min_samples_ : int or float
        The value of `min_samples` that was used.
    k_distances_ : array or None
        The k-distance curve from which "auto" took `eps_`, in ascending order.
    core_sample_indices_ : array of shape (n_core_points,)
        The positions of the core points.
    components_ : array of shape (n_core_points, n_columns)
        The prepared values of the core points.

    Examples
    --------
    >>> import bigclust as bc
    >>> model = bc.DBSCAN(eps=1.5, min_samples=2).fit([[0], [1], [10], [11], [50]])
    >>> model.labels_.tolist()
    [0, 0, 1, 1, -1]
    >>> model.predict([[12], [30]]).tolist()
    [1, -1]
    """

    _method_class = DBSCANMethod

    @property
    def core_sample_indices_(self) -> Array:
        """The positions of the core points, which are gathered into memory on each access."""
        return np.sort(self._core_rows())

    @property
    def components_(self) -> Matrix:
        """The prepared values of the core points, which are gathered into memory on each access."""
        if not self._model.n_core_points:
            return np.empty((0, self._fitted.preparation.width))
        return stack([page["x"] for page in self._model.cores])[np.argsort(self._core_rows())]

    def _core_rows(self) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(page["row"] for page in self._model.cores)])

    def _publish(self, model: DBSCANModel) -> None:
        self.n_clusters_, self.eps_, self.k_distances_ = model.n_clusters, model.search.eps, model.k_distances
        self.min_samples_ = model.min_samples
