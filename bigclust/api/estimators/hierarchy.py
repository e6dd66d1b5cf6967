import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigclust.api.base import Clusterer, RowAttributes, Transforming
from bigclust.centroids.hierarchy.drawing import draw_dendrogram
from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Adjust
from bigclust.methods.agglomerative.method import AgglomerativeMethod
from bigclust.methods.bisecting.method import BisectingMethod, BisectingModel


class TreeClusterer(Clusterer):
    """What can be done with a fitted tree."""

    leaves_: Any

    def cut(self, n_clusters: Any = None, *, height: Any = None, X: Any = None) -> Any:
        """The labels of the training rows, or of `X`, at a count or a height. A list gives a column for each."""
        if (n_clusters is None) == (height is None):
            raise InputError("Give n_clusters or height, but not both.")
        model, cuts = self._model, height if n_clusters is None else n_clusters
        counts = cuts if np.ndim(cuts) else [cuts]
        counts = map(model.tree.count_at, counts) if n_clusters is None else counts
        table = np.column_stack([model.table(count) for count in counts])
        if X is None and not hasattr(self, "leaves_"):
            raise InputError("A saved model does not keep its training rows. Give the rows to label as X.")
        leaves = self.leaves_ if X is None else self._map(X, TreeModel.leaves, np.int32)
        return _look_up(table if np.ndim(cuts) else table[:, 0], leaves)

    def recut(self, n_clusters: int | None = None, **cuts: Any) -> Self:
        """A fitted copy with another `n_clusters`, `distance_threshold`, `levels` or `heights`. Reads no data."""
        check_is_fitted(self)
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)  # Copying goes through `__getstate__`, which drops lazy labels.
        other._adopt(self._fitted.with_settings(n_clusters=n_clusters, **cuts))
        other.set_params(**{name: value for name, value in other._fitted.parameters.items() if name != "random_state"})
        if hasattr(self, "leaves_"):
            other.labels_ = other.cut(other.n_clusters_)
        return other

    def cophenetic_distances(self) -> Array:
        """The height at which each pair of leaves meets, in the order of SciPy's `pdist`."""
        return self._model.tree.cophenetic()

    def to_newick(self, names: Sequence[object] | None = None) -> str:
        """The tree in Newick format, with each node's weight in an NHX comment."""
        return self._model.tree.newick(names)

    def plot_dendrogram(self, ax: Any = None, n_branches: int = 40) -> Any:
        """Draw the top of the tree, with the weight of the rows under each branch. Returns the matplotlib Axes."""
        model = self._model
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.gca()
        draw_dendrogram(model.tree, ax, model.n_clusters, n_branches)
        return ax

    def _fit(self, X: Any, sample_weight: Any, adjust: Adjust | None = None) -> Self:
        super()._fit(X, sample_weight, adjust)
        self.labels_ = self.cut(self.n_clusters_)
        return self

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        return {"leaves_": (partial(fitted.apply, TreeModel.leaves), np.int32)}

    def _publish(self, model: Any) -> None:
        tree = model.tree
        self.linkage_matrix_, self.node_weights_ = tree.matrix.copy(), tree.weights.copy()
        self.children_, self.distances_ = tree.children, self.linkage_matrix_[:, 2]
        self.n_clusters_, self.n_leaves_ = model.n_clusters, tree.n_leaves


@dataclass(eq=False, repr=False)
class AgglomerativeClustering(AgglomerativeMethod, TreeClusterer):
    """Hierarchical clustering of any number of rows: a summary in micro-clusters, then weighted linkage over them.

    Parameters
    ----------
    n_clusters : int, optional
        2, unless `distance_threshold` is given.
    metric : a name from the table of metrics, or a function of two rows
        Ward and centroid linkage need "euclidean" or "mahalanobis".
    metric_params : dict, optional
    linkage : "ward", "average", "complete", "single", "centroid" or "minimax"
    distance_threshold : float, optional
        Make no merge at or above this height.
    levels, heights : lists
        Further cuts, by count and by height, which the command line writes as further label columns.
    summary_size : int
        The most leaves. An input with no more rows than this gets the exact tree.
    random_state : int, NumPy generator or None

    Attributes
    ----------
    labels_, leaves_ : NumPy arrays for input in memory, and otherwise lazy Dask arrays
        Each row's cluster, and its leaf of the tree.
    linkage_matrix_ : array of shape (n_leaves_ - 1, 4)
        As in SciPy. `children_` and `distances_` are its first three columns.
    node_weights_ : array of shape (2 * n_leaves_ - 1,)
        The weight of the rows under each node.
    n_clusters_, n_leaves_ : int
    prototypes_ : array of shape (n_clusters_, n_features)
        With minimax linkage, the row at the centre of each cluster. `node_prototypes_` is the leaf at each node's.
    """

    def _publish(self, model: TreeModel) -> None:
        super()._publish(model)
        for name in "prototypes_", "node_prototypes_":
            self.__dict__.pop(name, None)
        if model.tree.prototypes is not None and model.medoids is not None:
            self.node_prototypes_ = model.tree.prototypes.copy()
            self.prototypes_ = model.medoids[self.node_prototypes_[model.tree.nodes(model.n_clusters)]]


@dataclass(eq=False, repr=False)
class BisectingKMeans(BisectingMethod, Transforming, TreeClusterer):
    """Divisive clustering: clusters are split in two by k-means, and every split shares every pass.

    Parameters
    ----------
    n_clusters : int
    bisecting_strategy : "biggest_gain", "biggest_inertia" or "largest_cluster"
        Split next the cluster whose split saves most inertia, that has most, or that weighs most.
    n_init : int
        Starts for each split, of which the cheapest is kept.
    max_iter : int
        The most passes over all rows.
    tol : float
        Stop once a pass saves at most this share of the inertia.
    levels, heights : lists
        Further cuts, by count and by height. The tree grows to the largest count.
    random_state : int, NumPy generator or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters_, n_features)
    inertia_ : float
    n_iter_ : int
    labels_, leaves_, linkage_matrix_, children_, distances_, node_weights_, n_clusters_, n_leaves_
        As in `AgglomerativeClustering`.
    """

    def transform(self, X: Any) -> Any:
        """The distance from each row to each cluster's mean."""
        return self._map(X, BisectingModel.distances, width=self._model.n_clusters)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        return -self._fold(X, TreeModel.cost, operator.add, sample_weight)

    def _publish(self, model: BisectingModel) -> None:
        super()._publish(model)
        self.cluster_centers_ = model.centres.copy()
        self.inertia_, self.n_iter_ = model.facts()["inertia"], model.n_iter


def _look_up(table: Array, leaves: Any) -> Any:
    take = partial(np.take, table, axis=0)
    if isinstance(leaves, np.ndarray):
        return take(leaves)
    columns = {"new_axis": 1, "chunks": (*leaves.chunks, table.shape[1:])} if table.ndim == 2 else {}
    return leaves.map_blocks(take, meta=table[:0], **columns)
