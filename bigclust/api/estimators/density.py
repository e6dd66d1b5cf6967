from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.api.base import Clusterer, RowAttributes
from bigclust.core.block import Array, Matrix, stack
from bigclust.fit.fitted import Fitted
from bigclust.methods.dbscan.cores import DBSCANModel
from bigclust.methods.dbscan.method import DBSCANMethod
from bigclust.methods.hdbscan.method import HDBSCANMethod, HDBSCANModel


@dataclass(eq=False, repr=False)
class DBSCAN(DBSCANMethod, Clusterer):
    """Exact DBSCAN for data of any size, in memory that does not depend on `eps`.

    Core points, their clusters and noise are those of scikit-learn. Any other row within `eps` of a core point
    joins the nearest one, in `fit` and in `predict`.

    Parameters
    ----------
    eps : float or "auto"
        The radius of a neighbourhood. "auto" takes the knee of the k-distance curve.
    min_samples : int, optional
        The weight within `eps` of a row, its own included, that makes it a core point. By default 5 or, with
        `eps="auto"`, the cube root of all the rows' weight if that is more.
    metric : str or callable
        Any metric of `pairwise_distances`, or "precomputed". That takes a square matrix of distances, dense or
        sparse, or a table of `source`, `target` and `distance`, whose nodes get the labels.
    metric_params : dict, optional
    algorithm : "auto", "kd_tree" or "brute"
        "auto" takes trees up to 32 columns, where the metric allows and they would pay. "ball_tree" means "kd_tree".
    p : float, optional
        The power of the "minkowski" metric.
    random_state : int, NumPy generator or None
        Chooses the rows of the k-distance curve. It has no other effect.
    leaf_size, n_jobs
        Taken so that code written for scikit-learn runs. They change nothing.

    Attributes
    ----------
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
        -1 is noise.
    n_clusters_ : int
    eps_ : float
    min_samples_ : int
    k_distances_ : array or None
        The ascending curve from which "auto" took `eps_`.
    core_sample_indices_, components_ : arrays
        The core points' positions and values. They are gathered into memory when asked for.
    """

    _: KW_ONLY
    leaf_size: int = 30
    n_jobs: int | None = None

    @property
    def core_sample_indices_(self) -> Array:
        return np.sort(self._core_rows())

    @property
    def components_(self) -> Matrix:
        if not self._model.n_core_points:
            return np.empty((0, self._fitted.preparation.width))
        return stack([page["x"] for page in self._model.cores])[np.argsort(self._core_rows())]

    def _core_rows(self) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(page["row"] for page in self._model.cores)])

    def _publish(self, model: DBSCANModel) -> None:
        self.n_clusters_, self.eps_, self.k_distances_ = model.n_clusters, model.space.eps, model.k_distances
        self.min_samples_ = model.min_samples

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the core points, as it may outlive their files."""
        state = super().__getstate__()
        if fitted := state.get("_fitted"):
            model = replace(fitted.model, cores=fitted.model.cores.in_memory(), verdicts=None)
            state["_fitted"] = replace(fitted, model=model)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


@dataclass(eq=False, repr=False)
class HDBSCAN(HDBSCANMethod, Clusterer):
    """HDBSCAN for data of any size: exact up to `summary_size` rows, and approximate beyond.

    Parameters
    ----------
    min_cluster_size : int or "auto"
        The least weight of a cluster. "auto", the command line's default, is the square root of all the rows' weight,
        and leaves `min_samples` at 5.
    min_samples : int, optional
        The weight, a row's own included, over which its density is taken; `min_cluster_size` by default.
    cluster_selection_epsilon : float
        Clusters that part below this distance stay together.
    max_cluster_size : int, optional
        The most weight of a cluster that "eom" selects.
    metric : "euclidean", "sqeuclidean", "mahalanobis", "cosine", "correlation", "haversine" or "haversine_km"
    metric_params : dict, optional
    cluster_selection_method : "eom" or "leaf"
        The most stable clusters, or the finest.
    allow_single_cluster : bool
    summary_size : int
        The most micro-clusters. On more rows, neither size above can act as less than `resolution_`.
    random_state : int, NumPy generator or None
        Seeds the summary.

    Attributes
    ----------
    labels_, probabilities_ : NumPy arrays for input in memory, and otherwise lazy Dask arrays
        -1 is noise. A probability is how firmly the row is in its cluster: from 0, for noise, to 1.
    n_clusters_ : int
    resolution_ : float
        About `4 * n_rows / summary_size`, and 0 where the result is exact.
    """

    def predict_strength(self, X: Any) -> Any:
        """As `probabilities_`, for the clusters that `predict` gives."""
        return self._map(X, HDBSCANModel.strengths, np.float64)

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        strengths = partial(fitted.apply, HDBSCANModel.strengths), np.float64
        return super()._row_attributes(fitted) | {"probabilities_": strengths}

    def _publish(self, model: HDBSCANModel) -> None:
        self.n_clusters_, self.resolution_ = model.n_clusters, model.resolution
