"""Chooses k for spectral clustering, where the eigenvalues of one fit score every k."""

from collections.abc import Sequence
from typing import Any

from bigclust.core.method import Model
from bigclust.methods.spectral.eigengap import eigengaps
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import with_n_clusters

_MOST = 200  # The largest k that is considered. It was simply chosen.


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
        return [finder.train(self.engine, self.blocks, self.seed)] * len(ks)

    def measure(self, ks: Sequence[int], models: Sequence[Any]) -> Columns:
        gaps: Columns = {"eigengap": eigengaps(models[-1].eigenvalues, ks).tolist()}
        return gaps if self.criterion == "eigengap" else {**super().measure(ks, models), **gaps}

    def finish(self, k: int, candidate: Model) -> tuple[Model, Columns]:
        is_cut_there = self.criterion == "eigengap" and candidate.n_clusters == k
        return (candidate, {}) if is_cut_there else super().finish(k, candidate)
