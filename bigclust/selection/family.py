"""Model families: how a method gives a candidate model for every k, at far less than the cost of fitting each."""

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
from bigclust.core.rows import as_blocks
from bigclust.core.summary import sample
from bigclust.distances.metrics import Metric, resolve
from bigclust.scores.dispersion import Dispersion
from bigclust.selection.criteria import Table
from bigclust.selection.sweep import MAX_CANDIDATES, Choice, Sweep, with_n_clusters

_SUMMARY_ROWS = 2**13  # A heuristic sample size.
_STARTS = "init", "weights_init", "means_init", "precisions_init"

Columns = dict[str, Sequence[float]]
"""Scores by name, with an entry for each candidate."""


class ModelFamily:
    """The default family fits each k to one sample, and only the best k to all the rows.

    A method with a faster way subclasses this, and returns the subclass from `Method.model_family`.
    """

    spacing: float = 1.2
    """The ratio between successive values of k that `auto` tries in its first range."""
    wider_spacing: float = 1.2
    """The same ratio beyond the first range."""
    first_max_k = 100
    """The largest k of the first range."""
    edge_fraction = 0.9
    """A k is at the edge of the range if it is at least this share of the largest k tried."""

    def __init__(self, engine: Engine, blocks: Blocks, method: Any, sweep: Sweep, seed: Seed) -> None:
        self.engine, self.input_blocks, self.method, self.sweep, self.seed = engine, blocks, method, sweep, seed
        self.criterion = sweep.criterion or self.criteria(method)[0][0]

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Return the criteria that are always measured, with the default first, and those measured on request."""
        return ["calinski_harabasz", "silhouette"], ["gap", "stability"]

    @classmethod
    def check(cls, method: Any) -> None:
        """Refuse settings that fix the number of clusters."""
        for name, value in vars(method).items():
            if name in _STARTS and not isinstance(value, str | None):
                raise InputError(
                    f"A given start fixes the number of clusters. To choose k, do not pass an array as {name}."
                )

    @property
    def possible_ks(self) -> range:
        """The values of k that `auto` may try."""
        return range(1, MAX_CANDIDATES + 1)

    @cached_property
    def blocks(self) -> Blocks:
        """The cached rows, in the coordinates that the candidates use."""
        return self.input_blocks

    @cached_property
    def metric(self) -> Metric:
        """The metric of the silhouette."""
        return resolve("euclidean")

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        """Return a model for each of the ascending `ks`."""
        size = max(_SUMMARY_ROWS, 16 * ks[-1])
        return self.refit(sample(self.engine, self.blocks, size, self.seed.child("summary")), ks, self.seed)

    def refit(self, rows: Block, ks: Sequence[int], seed: Seed) -> Sequence[Model]:
        """Fit a model for each k to a few rows, as the gap statistic and stability need."""
        return [with_n_clusters(self.method, k).train(self.engine, self.in_memory(rows), seed) for k in ks]

    def in_memory(self, rows: Block) -> Blocks:
        """Wrap a few rows as cached blocks that have the input's column names."""
        return replace(as_blocks(rows), names=self.blocks.names, text_names=self.blocks.text_names)

    def labels(self, models: Sequence[Any], rows: Block) -> Iterator[Array]:
        """Yield the labels that each model gives to `rows`. The models must come from one call."""
        return (model.clusters(rows) for model in models)

    def measure(self, ks: Sequence[int], models: Sequence[Any]) -> Columns:
        """Return the scores that one pass over all the rows gives for each candidate."""
        return self.dispersion_columns(self.dispersions(models))

    def dispersion_columns(self, found: Sequence[Dispersion]) -> Columns:
        """Return the scores that follow from each candidate's dispersion.

        Unless a criterion was asked for, the rows' mean weight counts as 1, so that its unit does not matter.
        """
        unit = 1 if self.sweep.criterion else self.blocks.profile.weight / self.blocks.profile.n_usable
        return {
            "n_occupied": [one.n_occupied for one in found],
            "largest_share": [float(one.weights.max() / one.weights.sum()) for one in found],
            "inertia": [one.within for one in found],
            "calinski_harabasz": [float(one._replace(weights=one.weights / unit).calinski_harabasz) for one in found],
        }

    def dispersions(self, models: Sequence[Any], blocks: Blocks | None = None) -> list[Dispersion]:
        """Measure each model on `blocks`, which are by default all the rows."""
        return fold_each(
            self.engine, blocks or self.blocks, _dispersion, Dispersion.merge, models, "Scoring candidates"
        )

    def is_conclusive(self, table: Table, best: Any) -> bool:
        """Return whether the method's own criterion, which prefers the candidate `best`, has a clear answer."""
        return True

    @cached_property
    def fallback(self) -> Choice | None:
        """The choice to make by default if the method's own criterion has no clear answer."""
        return None

    def finish(self, k: int, candidate: Any) -> tuple[Model, Columns]:
        """Return the chosen candidate as a model of all the rows, and any of its scores that have changed."""
        return with_n_clusters(self.method, k).train(self.engine, self.input_blocks, self.seed), {}


def _dispersion(model: Model, block: Block) -> Dispersion:
    return Dispersion.of(block, model.clusters(block), model.n_clusters)
