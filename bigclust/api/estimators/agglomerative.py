"""The agglomerative clustering estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from bigclust.api.estimators.hierarchy import TreeClusterer
from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.engine import Engine
from bigclust.fit.dataset import Dataset
from bigclust.fit.training import Trained, train
from bigclust.methods.agglomerative.method import AgglomerativeMethod, AgglomerativeParameters
from bigclust.methods.agglomerative.model import RowTreeModel

_MOST_ROWS_IN_FULL_TREE = 2**14  # Their distances take 2 GiB.


@dataclass(eq=False, repr=False)
class _CompatibleAgglomerativeParameters(AgglomerativeParameters):
    """Adds the parameters that say how much of the tree scikit-learn computes and keeps."""

    _: KW_ONLY
    memory: Any = None
    compute_full_tree: bool | str = "auto"
    compute_distances: bool = True


class AgglomerativeClustering(_CompatibleAgglomerativeParameters, TreeClusterer):
    """Agglomerative hierarchical clustering for data of any size.

    The rows are summarised as micro-clusters, and those are merged by a linkage that takes their weights into account.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. The default is 2, unless `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`. Ward and centroid linkage need "euclidean", "mahalanobis" or a haversine.
        With "precomputed", the input is the square matrix of distances, and each row is a leaf.
    metric_params : dict, optional
        The metric's parameters.
    connectivity : sparse matrix, array, callable, "grid" or "globe", optional
        A graph on the rows, or a function of their matrix that gives one. Two clusters can merge only if an edge joins
        them. Each row is then a leaf, and all must fit in memory. For a cube, "grid" joins the cells that share a side,
        and "globe" also joins the last longitude to the first.
    linkage : "ward", "average", "complete", "single", "centroid" or "minimax", default="ward"
        How the distance between two clusters is defined.
    distance_threshold : float, optional
        In place of `n_clusters`: no merge at or above this height is made. If that is finer than the summary's leaves,
        the rows themselves are clustered, and the model keeps them.
    levels, heights : list, optional
        Further cuts, by count and by height, which the command line writes as further label columns.
    summary_size : int, default=4096
        The maximum number of leaves. An input with no more rows than this gets the exact dendrogram.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.
    compute_distances : bool, default=True
        Whether to set `distances_`. It is always set if there is a `distance_threshold`.
    compute_full_tree : bool or "auto", default="auto"
        True, like a `distance_threshold` of 0, makes each row a leaf if there are at most 16,384 and `summary_size` is
        left as it is. The tree over the leaves is always computed in full.
    memory
        Accepted so that code written for scikit-learn runs. It has no effect.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster. It is a NumPy array for input in memory, and otherwise a lazy Dask array.
    leaves_ : array of shape (n_samples,)
        Each row's leaf of the dendrogram, in the same kind of array.
    linkage_matrix_ : array of shape (n_leaves_ - 1, 4)
        The dendrogram, in SciPy's format.
    children_, distances_ : arrays
        The first two columns of that matrix, and its third.
    node_weights_ : array of shape (2 * n_leaves_ - 1,)
        The weight of the rows under each node.
    n_clusters_, n_leaves_ : int
        The numbers of clusters and of leaves.
    n_connected_components_ : int
        The number of components of `connectivity`, or 1 without it.
    prototypes_ : array of shape (n_clusters_, n_features)
        With minimax linkage, the row at the centre of each cluster.
    node_prototypes_ : array of shape (2 * n_leaves_ - 1,)
        With minimax linkage, the leaf at the centre of each node.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.AgglomerativeClustering(2, linkage="complete").fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.distances_.tolist()
    [1.0, 2.0, 2.0, 12.0]
    """

    _method_class = AgglomerativeMethod

    def _train(self, engine: Engine, dataset: Dataset, method: AgglomerativeMethod, **options: Any) -> Trained:
        """Programs that ask for the full tree go on to read `children_` as a tree over the rows."""
        wants_rows = self.compute_full_tree is True or self.distance_threshold == 0
        if not wants_rows or self.summary_size != AgglomerativeParameters.summary_size:
            return train(engine, dataset, method, **options)
        if self.summary_size < (n_rows := dataset.source.n_rows or 0) <= _MOST_ROWS_IN_FULL_TREE:
            method = replace(method, summary_size=n_rows)
        trained = train(engine, dataset, method, **options)
        if trained.prepared.profile.n_usable > method.summary_size and not method.has_a_leaf_for_each_row:
            message = "There are too many rows for the full tree, so children_ joins the micro-clusters in leaves_."
            warnings.warn(f"{message} Set summary_size to choose their number.", stacklevel=4)
        return trained

    def _publish(self, model: TreeModel) -> None:
        super()._publish(model)
        if not self.compute_distances and self.distance_threshold is None:
            del self.distances_
        self.n_connected_components_ = model.n_connected_components if isinstance(model, RowTreeModel) else 1
        for name in "prototypes_", "node_prototypes_":
            self.__dict__.pop(name, None)
        if model.tree.prototypes is not None and model.medoids is not None:
            self.node_prototypes_ = model.tree.prototypes.copy()
            if model.dendrogram() is not None:
                medoids = model.medoids[self.node_prototypes_[model.tree.nodes(model.n_clusters)]]
                self.prototypes_ = self._by_id(medoids, -1)
