"""Choosing k for bisecting k-means."""

from collections.abc import Sequence

from bigclust.core.method import Model
from bigclust.selection.sweep import with_n_clusters
from bigclust.selection.tree_family import TreeFamily, cuts_of


class BisectingFamily(TreeFamily):
    """The tree is grown to the largest k, and the candidates are its cuts."""

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        return cuts_of(with_n_clusters(self.method, ks[-1]).train(self.engine, self.blocks, self.seed), ks)
