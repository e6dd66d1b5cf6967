"""Every method, by the name that `--method` takes. Nothing is imported until it is asked for."""

import pkgutil
from typing import TYPE_CHECKING, Any

from bigclust.core.errors import check_choice

if TYPE_CHECKING:
    from bigclust.core.method import Method

METHODS = {
    # name: (its Method under bigclust.methods, its estimator under bigclust.api.estimators, where plain makes one)
    "kmeans": ("kmeans.method:KMeansMethod", "kmeans:KMeans"),
    "spectral": ("spectral.method:SpectralMethod", "spectral:SpectralClustering"),
    "kernel": ("kernel_kmeans.method:KernelKMeansMethod", "kernel_kmeans:KernelKMeans"),
    "fuzzy": ("fuzzy.method:FuzzyMethod", "fuzzy:FuzzyCMeans"),
    "hierarchical": ("agglomerative.method:AgglomerativeMethod", "agglomerative:AgglomerativeClustering"),
    "bisecting": ("bisecting.method:BisectingMethod", "bisecting:BisectingKMeans"),
    "gaussian": ("mixture.gaussian:GaussianMethod", "gaussian_mixture:GaussianMixture"),
    "mixture": ("mixture.mixed:MixtureMethod", "mixture_model:MixtureModel"),
    "dbscan": ("dbscan.method:DBSCANMethod", "dbscan:DBSCAN"),
    "hdbscan": ("hdbscan.method:HDBSCANMethod", "hdbscan:HDBSCAN"),
    "leiden": ("leiden.method:LeidenMethod", "leiden:Leiden"),
    "streaming": ("streaming.method:StreamingMethod", "streaming:StreamingKMeans"),
}


def method_class(name: str) -> "type[Method]":
    check_choice("method", name, METHODS)
    return pkgutil.resolve_name(f"bigclust.methods.{METHODS[name][0]}")


def estimator_class(name: str) -> Any:
    return pkgutil.resolve_name(f"bigclust.api.estimators.{METHODS[name][1]}")
