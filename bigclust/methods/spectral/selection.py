"""Chooses k for spectral clustering, where the eigenvalues of one fit score every k."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.method import Model
from bigclust.graph.affinities import gather_affinities
from bigclust.graph.weighted import WeightedGraph
from bigclust.methods.spectral.eigengap import eigengaps
from bigclust.methods.spectral.model import SpectralModel
from bigclust.selection.criteria import Table
from bigclust.selection.default_rule import nearest_k
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sampled_criteria import count_communities
from bigclust.selection.search import choose_by_kmeans, fallback_sample
from bigclust.selection.sweep import Choice, with_n_clusters

_MOST = 200  # The largest k that is considered. It was simply chosen.
# These were chosen on labelled sets, which include those of benchmarks/choosing.py.
_DECISIVE_GAP = 1.5  # An eigengap this wide is clear wherever it lies.
_WIDE_GAP, _NEARLY_DISCONNECTED = 0.7, 0.002  # A lesser one is clear if the eigenvalues before it are this small.
_DOMINANT_SHARE = 0.95
_SHAPE_COLUMNS = 3  # In so few columns, one large cluster is more likely a ring or a curve than many groups.


class SpectralFamily(ModelFamily):
    """Scores k by the eigengap. Any other criterion needs a separate fit for each k."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.criterion == "eigengap":
            self.spacing = self.wider_spacing = 1

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Return the default and the optional criteria. The latter need samples, which a precomputed graph lacks."""
        return ["eigengap"], [] if method.takes_graph() else ["calinski_harabasz", "gap", "silhouette", "stability"]

    @property
    def possible_ks(self) -> range:
        return super().possible_ks[: min(_MOST, self.method.n_components or _MOST)]

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        if self.criterion != "eigengap":
            return super().candidates(ks)
        finder = with_n_clusters(self.method, ks[-1], n_clusters="auto", max_clusters=ks[-1])
        return [finder.train_by_eigengap(self.engine, self.blocks, self.seed)] * len(ks)

    def measure(self, ks: Sequence[int], models: Sequence[Any]) -> Columns:
        gaps: Columns = {"eigengap": eigengaps(models[-1].eigenvalues, ks).tolist()}
        return gaps if self.criterion == "eigengap" else {**super().measure(ks, models), **gaps}

    def is_conclusive(self, table: Table, best: SpectralModel) -> bool:
        """Return whether the widest eigengap is a clear one, and does more than split off a few rows."""
        k, weights, ks = best.n_clusters, best.cluster_weights(), list(map(int, table["k"]))
        gap = eigengaps(best.eigenvalues, ks)[ks.index(k)] if k in ks else np.nan
        if np.isnan(gap):  # Too few rows are distinct for there to be a choice.
            return True
        is_clear = gap >= _DECISIVE_GAP or (gap >= _WIDE_GAP and best.eigenvalues[k - 1] < _NEARLY_DISCONNECTED)
        # Real data often has a few islands beside one mass, which holds all the other groups.
        most = _DOMINANT_SHARE if self.blocks.width <= _SHAPE_COLUMNS else (1 + 1 / k) / 2
        return bool(is_clear and (weights is None or weights.max() <= most * weights.sum()))

    @cached_property
    def fallback(self) -> Choice | None:
        return self._fallback_within(self.possible_ks)

    def train_with_default_k(self) -> SpectralModel:
        """Fit the method, whose `n_clusters` is "auto", with the k that a search up to `max_clusters` would choose."""
        model, ks = self.method.train_by_eigengap(self.engine, self.blocks, self.seed), self.possible_ks
        ks = range(2, min(ks.stop, self.method.max_clusters + 1))
        fallback = None if self.is_conclusive({"k": ks}, model) else self._fallback_within(ks)
        return model if fallback is None else self.finish(fallback.best_k, model)[0]

    def _fallback_within(self, ks: range) -> Choice | None:
        if not self.method.takes_graph():
            return choose_by_kmeans(self, fallback_sample(self), ks)
        affinity, weights = gather_affinities(self.engine, self.method.affinities(self.blocks), 0)
        count = count_communities(WeightedGraph.of(affinity * weights * weights[:, None]), self.seed)
        k = nearest_k({"k": self.sweep.ks or range(2, max(ks.stop, 3))}, count)
        return Choice(k, "communities", {}, {"communities": k}, None, [])

    def finish(self, k: int, candidate: Model) -> tuple[Any, Columns]:
        is_cut_there = self.criterion == "eigengap" and candidate.n_clusters == k
        return (candidate, {}) if is_cut_there else super().finish(k, candidate)
