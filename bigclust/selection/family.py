"""How a method gives a model for every k, for much less than a fit of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.iterate import fold_each
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.core.summary import as_blocks, sample
from bigclust.distances.metrics import Metric, resolve
from bigclust.scores.dispersion import Dispersion
from bigclust.selection.sweep import MOST_CANDIDATES, with_n_clusters

_SUMMARY_ROWS = 2**13
_STARTS = "init", "weights_init", "means_init", "precisions_init"

Columns = dict[str, Sequence[float]]
"""Scores, with an entry for each candidate."""


class ModelFamily:
    """What serves any method: each k is fitted on one sample, and only the best on all the rows."""

    spacing: float = 1.2
    wider_spacing: float = 1.2
    """An open search tries values of k that are this ratio apart, within its first range and beyond it."""
    first_max_k = 100
    edge_fraction = 0.9
    """The share of the greatest k tried from which a k is at the edge."""

    def __init__(self, engine: Engine, blocks: Blocks, method: Any, criterion: str, seed: Seed) -> None:
        self.engine, self.given, self.method, self.criterion, self.seed = engine, blocks, method, criterion, seed

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Those that are always measured, the default first; and those measured only if they are to decide."""
        return ["calinski_harabasz", "silhouette"], ["gap", "stability"]

    @classmethod
    def check(cls, method: Any) -> None:
        """Refuse settings that fix the number of clusters."""
        for name, value in vars(method).items():
            if name in _STARTS and not isinstance(value, str | None):
                raise InputError(f"A given start fixes the number of clusters. To choose k, give no array as {name}.")

    @property
    def possible_ks(self) -> range:
        """Where an open search may go."""
        return range(1, MOST_CANDIDATES + 1)

    @cached_property
    def blocks(self) -> Blocks:
        """Cached, in the coordinates that the candidates take."""
        return self.given

    @cached_property
    def metric(self) -> Metric:
        """Of the silhouette."""
        return resolve("euclidean")

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        size = max(_SUMMARY_ROWS, 16 * ks[-1])
        return self.refit(sample(self.engine, self.blocks, size, self.seed.child("summary")), ks, self.seed)

    def refit(self, rows: Block, ks: Sequence[int], seed: Seed) -> Sequence[Model]:
        """A model of a few rows, for each k."""
        return [with_n_clusters(self.method, k).train(self.engine, self.held(rows), seed) for k in ks]

    def held(self, rows: Block) -> Blocks:
        return replace(as_blocks(rows), names=self.blocks.names, text_names=self.blocks.text_names)

    def labels(self, models: Sequence[Any], rows: Block) -> Iterator[Array]:
        """By each of some models that were made together."""
        return (model.clusters(rows) for model in models)

    def measure(self, ks: Sequence[int], models: Sequence[Any]) -> Columns:
        """What one pass over all the rows shows of each candidate."""
        return columns_of(self.dispersions(models))

    def dispersions(self, models: Sequence[Any]) -> list[Dispersion]:
        return fold_each(self.engine, self.blocks, _dispersion, Dispersion.merge, models, "Scoring candidates")

    def finish(self, k: int, candidate: Any) -> tuple[Model, Columns]:
        """The chosen candidate as a model of all the rows, and any of its scores that have changed."""
        return with_n_clusters(self.method, k).train(self.engine, self.given, self.seed), {}


def columns_of(found: Sequence[Dispersion]) -> Columns:
    return {
        "n_occupied": [one.n_occupied for one in found],
        "largest_share": [float(one.weights.max() / one.weights.sum()) for one in found],
        "inertia": [one.within for one in found],
        "calinski_harabasz": [float(one.calinski_harabasz) for one in found],
    }


def _dispersion(model: Model, block: Block) -> Dispersion:
    return Dispersion.of(block, model.clusters(block), model.n_clusters)
