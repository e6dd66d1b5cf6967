from dataclasses import dataclass

from bigclust.api.estimators.fuzzy import MembershipClusterer
from bigclust.methods.kernel_kmeans.method import KernelKMeansMethod, KernelKMeansModel


@dataclass(eq=False, repr=False)
class KernelKMeans(KernelKMeansMethod, MembershipClusterer):
    """k-means in a kernel's feature space, hard or fuzzy, through the Nyström map of some landmarks.

    Parameters
    ----------
    n_clusters : int
    kernel : "rbf", "polynomial", "sigmoid", another kernel of `pairwise_kernels`, or a function of two rows
    gamma : float, optional
        By default 1 over the median distance between landmarks (squared, for "rbf"), or over the median squared
        length of a landmark for a kernel of dot products.
    degree, coef0 : float
        For the kernels that have them.
    kernel_params : dict, optional
    n_components : int, optional
        Landmarks: by default 256, or four for each cluster. With as many as rows, the method is exact.
    m : float, optional
        A fuzzifier above 1 makes the clusters fuzzy.
    threshold : float, optional
        The membership from which a row counts as in a cluster, for `predict_overlapping` and for written labels.
    init : "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features)
        An array means plain steps from the images of those rows.
    tol : float
        Stop once the centres' mean squared move is at most this share of the rows' variance in feature space.
    n_init, max_iter, random_state
        As in `KMeans`.

    Attributes
    ----------
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
    inertia_ : float
        The weighted sum of squared distances in feature space, each times `membership ** m` if fuzzy.
    landmarks_ : array of shape (n_landmarks, n_features)
    gamma_ : float or None
    n_iter_ : int
    """

    def _publish(self, model: KernelKMeansModel) -> None:
        super()._publish(model)
        self.landmarks_, self.gamma_ = model.nystrom.landmarks.x.copy(), model.nystrom.kernel.parameters.get("gamma")
