"""The Leiden estimator."""

from bigclust.api.base import Clusterer
from bigclust.methods.leiden.method import LeidenMethod, LeidenParameters
from bigclust.methods.leiden.model import CommunityModel


class Leiden(LeidenParameters, Clusterer):
    """Communities of high modularity, in the neighbour graph of the rows or in a given graph.

    The number of communities follows from the data and the resolution, and each is connected. The rows and their
    graph may exceed memory. `predict` labels a new row by the votes of its neighbours.

    Parameters
    ----------
    resolution : float, default=1.0
        A higher value gives more and smaller communities.
    n_neighbors : int, default=15
        The number of nearest rows that each row is linked to.
    metric : str, default="euclidean"
        A metric of `pairwise_distances` that takes numbers.
    metric_params : dict, optional
        The parameters of the metric.
    affinity : {"nearest_neighbors", "precomputed"}, default="nearest_neighbors"
        With "precomputed", the input is a graph: a square matrix of affinities, or an edge list with the columns
        `source`, `target` and perhaps `distance` and `weight`.
    recall : float or None, default=0.9
        The share of the true neighbours that an approximate search must find. The search is exact with None, for few
        or sparse rows, and under a metric that does not reduce to the Euclidean one.
    random_state : int, NumPy generator or None, default=0
        Seeds the order in which nodes are moved.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's community, numbered from the heaviest. It is a lazy Dask array unless the input is in memory.
    n_clusters_ : int
        The number of communities.
    modularity_ : float
        Their modularity, at the given resolution.
    nodes_ : array of shape (n_rows,)
        The id of each node, if the input is an edge list whose nodes are ids and not positions.

    References
    ----------
    Traag, Waltman and van Eck (2019). From Louvain to Leiden: guaranteeing well-connected communities.

    Examples
    --------
    >>> import bigclust as bc
    >>> model = bc.Leiden(n_neighbors=2).fit([[0], [1], [2], [20], [21], [22]])
    >>> model.labels_.tolist(), model.modularity_
    ([0, 0, 0, 1, 1, 1], 0.5)
    """

    _method_class = LeidenMethod

    def _publish(self, model: CommunityModel) -> None:
        self.n_clusters_, self.modularity_ = model.n_clusters, model.modularity
