"""Choosing k for fuzzy c-means."""

from bigclust.centroids.model import KMeansModel
from bigclust.core.method import Model
from bigclust.selection.family import Columns
from bigclust.selection.kmeans_family import KMeansFamily


class FuzzyFamily(KMeansFamily):
    """The criteria judge hard partitions, so the candidates are those of k-means, from which fuzzy c-means starts."""

    def finish(self, k: int, candidate: KMeansModel) -> tuple[Model, Columns]:
        return self.train_from_candidate(candidate), {}
