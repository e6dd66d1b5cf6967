from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bigclust.api.base import Clusterer
from bigclust.core.block import Array, Matrix, stack
from bigclust.methods.dbscan.cores import DBSCANModel
from bigclust.methods.dbscan.method import DBSCANMethod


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
