"""The bisecting k-means estimator."""

from dataclasses import KW_ONLY, dataclass

from bigclust.api.estimators.hierarchy import TreeClusterer
from bigclust.api.estimators.transforming import CentreClusterer
from bigclust.methods.bisecting.method import BisectingMethod, BisectingParameters
from bigclust.methods.bisecting.model import BisectingModel


@dataclass(eq=False, repr=False)
class _CompatibleBisectingParameters(BisectingParameters):
    """Adds the parameters that only tune scikit-learn, and have no effect here."""

    _: KW_ONLY
    algorithm: str = "lloyd"
    copy_x: bool = True
    verbose: int = 0


class BisectingKMeans(_CompatibleBisectingParameters, CentreClusterer, TreeClusterer):
    """Bisecting k-means: divisive hierarchical clustering for data of any size.

    Clusters are split in two by k-means on a coreset. Each pass over all rows then updates every split at once.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : "k-means++", "random" or callable, default="k-means++"
        How each split is seeded. A function takes the cluster's rows in the coreset, 2 and `random_state`.
    bisecting_strategy : "biggest_gain", "biggest_inertia" or "largest_cluster", default="biggest_gain"
        Which cluster to split next: the one whose split saves the most inertia, that has the most inertia, or that
        has the most weight.
    n_init : int, default=4
        The number of starts for each split, of which the best is kept.
    max_iter : int, default=300
        The maximum number of passes over all rows.
    tol : float, default=1e-4
        Iteration stops once a pass saves at most this share of the inertia.
    levels, heights : list, optional
        Further cuts, by count and by height. The tree grows to the largest count.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.
    algorithm, copy_x, verbose
        Accepted so that code written for scikit-learn runs. They have no effect.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters_, n_features)
        The mean of each cluster.
    inertia_ : float
        The weighted sum of the squared distances from the rows to their clusters' means.
    n_iter_ : int
        The number of passes over all rows.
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

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.BisectingKMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    """

    _method_class = BisectingMethod

    def _publish(self, model: BisectingModel) -> None:
        super()._publish(model)
        self.cluster_centers_ = self._by_id(model.centres)
        self.inertia_, self.n_iter_ = model.facts()["inertia"], model.n_iter
