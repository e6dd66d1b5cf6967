"""The kernel k-means estimator."""

from bigclust.api.estimators.membership import MembershipClusterer
from bigclust.methods.kernel_kmeans.method import KernelKMeansMethod, KernelKMeansParameters
from bigclust.methods.kernel_kmeans.model import KernelKMeansModel


class KernelKMeans(KernelKMeansParameters, MembershipClusterer):
    """Kernel k-means clustering, hard or fuzzy, for data of any size.

    It runs k-means in the kernel's feature space, through the Nyström approximation on some landmarks.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    kernel : str or callable, default="rbf"
        "rbf", "polynomial", "sigmoid", any other kernel of `pairwise_kernels`, or a function of two rows.
    gamma : float, optional
        The kernel's scale. The default is 1 over the median distance from a row to a landmark (squared, for "rbf").
        For a kernel of dot products it is 1 over the median squared length of a row.
    degree, coef0 : float, default=3 and 1
        Parameters of the kernels that have them.
    kernel_params : dict, optional
        Any further parameters of the kernel.
    n_components : int, optional
        The number of landmarks. The default is 256, or four for each cluster if that is more. With as many
        landmarks as rows, the method is exact.
    m : float, optional
        A fuzzifier above 1, which makes the clusters fuzzy.
    threshold : float, optional
        The membership from which a row counts as in a cluster, for `predict_overlapping` and for written labels.
    init : "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features), default="k-means||"
        How to seed the centres. With an array, plain steps start from the images of those rows.
    n_init : int or "auto", default="auto"
        The number of starts, of which the best is kept. "auto" means 1.
    max_iter : int, default=300
        The maximum number of steps over all rows.
    tol : float, default=1e-5
        Iteration stops once the centres' mean squared move is at most this share of the variance in feature space.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster. It is a NumPy array for input in memory, and otherwise a lazy Dask array.
    inertia_ : float
        The weighted sum of squared distances in feature space, each times `membership ** m` if fuzzy.
    landmarks_ : array of shape (n_landmarks, n_features)
        The landmarks.
    gamma_ : float or None
        The `gamma` that was used, if the kernel has one.
    n_iter_ : int
        The number of steps over all rows.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.KernelKMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    """

    _method_class = KernelKMeansMethod

    def _publish(self, model: KernelKMeansModel) -> None:
        super()._publish(model)
        self.landmarks_, self.gamma_ = model.nystrom.landmarks.x.copy(), model.nystrom.kernel.parameters.get("gamma")
