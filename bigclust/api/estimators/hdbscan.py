from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigclust.api.base import Clusterer, RowAttributes
from bigclust.fit.fitted import Fitted
from bigclust.methods.hdbscan.method import HDBSCANMethod, HDBSCANModel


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
