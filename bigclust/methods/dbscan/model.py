"""The fitted DBSCAN model."""

from dataclasses import dataclass
from typing import Any

from bigclust.core.block import Array
from bigclust.core.method import Remedies
from bigclust.core.stored import stored
from bigclust.graph.radius.model import CorePointModel
from bigclust.methods.dbscan.precomputed import PrecomputedSearch


@stored("dbscan")
@dataclass(frozen=True)
class DBSCANModel(CorePointModel):
    """The core points, with the settings that made them so."""

    min_samples: float
    k_distances: Array | None = None
    """The k-distance curve from which `eps` was taken, or None if it was given."""

    @property
    def columns_are_affinities(self) -> bool:
        return isinstance(self.search, PrecomputedSearch)

    def facts(self) -> dict[str, Any]:
        return {"eps": self.search.eps, "min_samples": self.min_samples, "n_core_points": self.n_core_points}

    def remedies(self) -> Remedies:
        return Remedies(
            giant=f"Try an eps below {self.search.eps:.4g}, or HDBSCAN. Groups that overlap need k-means or a mixture.",
            noise=f"Try an eps above {self.search.eps:.4g}, or a min_samples below {self.min_samples:g}.",
        )

    def cautions(self) -> list[str]:
        eps = self.search.eps
        if not self.n_found:
            return [f"No row is a core point at eps={eps:g}, so all are noise. Try a larger eps, or 'auto'."]
        if self.n_found == 1:
            return [f"There is only one cluster. {self.remedies().giant}"] if self.noise_share() <= 0.5 else []
        if self.n_found > self.n_core_points / 2:
            return [
                f"Most of the {self.n_found:,} clusters have only one core point. Try an eps above {eps:.4g}, or a "
                f"min_samples above {self.min_samples:g}, which is a total weight if the rows have weights."
            ]
        return []
