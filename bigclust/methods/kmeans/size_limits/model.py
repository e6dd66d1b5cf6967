"""A fitted k-means model with limits on the clusters' sizes."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, Block
from bigclust.core.method import Model
from bigclust.core.points import squared_norms
from bigclust.core.rules import NearestCentre, NoRuleError, Whitening
from bigclust.core.stored import UNSAVED, stored
from bigclust.methods.kmeans.size_limits.assignment import Assignment


@stored("kmeans-size-limited")
@dataclass(frozen=True)
class SizeLimitedModel(KMeansModel):
    """The limits hold for the training rows. Any other row goes where its squared distance plus the price is least."""

    _: KW_ONLY
    prices: Array
    """In squared distance between embedded points."""
    limits: Mapping[str, float]
    """The settings `min_size` and `max_size`, where they were given."""
    training: Assignment | None = field(default=None, metadata=UNSAVED)
    is_for_training: bool = field(default=False, metadata=UNSAVED)

    @property
    def takes_codes(self) -> bool:
        return False

    def defining_centres(self) -> Array | None:  # type: ignore[override]
        return None if self.prices.any() else self.centres

    def labelling_rule(self) -> NearestCentre:
        if isinstance((rule := super().labelling_rule()).embedding, Whitening):
            raise NoRuleError("size limits under the Mahalanobis metric have no SQL form")
        return rule._replace(prices=self.prices)

    def for_training_rows(self) -> Model:
        return replace(self, is_for_training=True)

    def clusters(self, block: Block) -> Array:
        return self._clusters(self.geometry.embed(block))

    def nearest(self, block: Block) -> tuple[Array, Array]:
        labels = self._clusters(embedded := self.geometry.embed(block))
        squares = self._points.squares_to(embedded.x, labels)
        if self.uses_cosine_distance:
            squares += (squared_norms(block.x) == 0) & (labels >= 0)
        return labels, squares * self.geometry.cost_scale

    def with_columns(self, positions: Array, width: int) -> None:
        return None

    def facts(self) -> dict[str, Any]:
        sizes = {"smallest_cluster": float(self.weights.min()), "largest_cluster": float(self.weights.max())}
        return super().facts() | dict(self.limits) | sizes

    def _clusters(self, embedded: Block) -> Array:
        training = self.training if self.is_for_training else None
        if not (training or self.prices.any()):
            return self._points.nearest(embedded)[0]
        assignment = training or Assignment(self._points, self.prices)
        return assignment.assign(embedded, assignment.draws(embedded))[0]
