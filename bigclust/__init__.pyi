# The package imports its names when they are first used. This file lists them for type checkers and editors.
from bigclust import metrics as metrics
from bigclust.api.distances.matrices import distance_sums as distance_sums
from bigclust.api.distances.matrices import euclidean_distances as euclidean_distances
from bigclust.api.distances.matrices import pairwise_distances as pairwise_distances
from bigclust.api.distances.matrices import pairwise_kernels as pairwise_kernels
from bigclust.api.distances.neighbours import find_duplicates as find_duplicates
from bigclust.api.distances.neighbours import nearest_neighbors as nearest_neighbors
from bigclust.api.distances.neighbours import pairwise_distances_argmin_min as pairwise_distances_argmin_min
from bigclust.api.distances.writing import write_distances as write_distances
from bigclust.api.estimators.agglomerative import AgglomerativeClustering as AgglomerativeClustering
from bigclust.api.estimators.bisecting import BisectingKMeans as BisectingKMeans
from bigclust.api.estimators.dbscan import DBSCAN as DBSCAN
from bigclust.api.estimators.fuzzy import FuzzyCMeans as FuzzyCMeans
from bigclust.api.estimators.gaussian_mixture import GaussianMixture as GaussianMixture
from bigclust.api.estimators.hdbscan import HDBSCAN as HDBSCAN
from bigclust.api.estimators.kernel_kmeans import KernelKMeans as KernelKMeans
from bigclust.api.estimators.kmeans import KMeans as KMeans
from bigclust.api.estimators.leiden import Leiden as Leiden
from bigclust.api.estimators.mini_batch import MiniBatchKMeans as MiniBatchKMeans
from bigclust.api.estimators.mixture_model import MixtureModel as MixtureModel
from bigclust.api.estimators.spectral import SpectralClustering as SpectralClustering
from bigclust.api.estimators.streaming import StreamingKMeans as StreamingKMeans
from bigclust.api.grouped import Grouped as Grouped
from bigclust.api.linkage import linkage as linkage
from bigclust.api.load import load as load
from bigclust.api.prepare import Prepare as Prepare
from bigclust.api.select_k import select_k as select_k
from bigclust.core.errors import InputError as InputError
from bigclust.core.errors import RunError as RunError
from bigclust.fit.dataset import read as read
from bigclust.pipeline.api import run as run

__version__: str
