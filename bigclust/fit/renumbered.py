"""Any model, with its clusters under other ids."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import CircularColumn, Model
from bigclust.core.rules import Rule
from bigclust.core.stored import stored


@stored("renumbered")
@dataclass(frozen=True)
class Renumbered(Model):
    """Overrides the methods that use cluster numbers or return a model, and delegates the others to `inner`."""

    inner: Model
    ids: ClusterIds

    @property
    def n_clusters(self) -> int:
        return self.ids.count

    def label(self, block: Block) -> dict[str, Array]:
        columns = self.inner.label(block)
        return {
            self._column_name(name): self.ids.of(own) if name == "cluster" else own for name, own in columns.items()
        }

    def clusters(self, block: Block) -> Array:
        return self.ids.of(self.inner.clusters(block))

    def for_training_rows(self) -> Model:
        return self.with_own(self.inner.for_training_rows())

    def in_memory(self) -> Model:
        return self.with_own(self.inner.in_memory())

    def updated(self, engine: Engine, blocks: Blocks) -> Model:
        return self.with_own(self.inner.updated(engine, blocks))

    def with_columns(self, positions: Array, width: int) -> Model | None:
        return (wider := self.inner.with_columns(positions, width)) and self.with_own(wider)

    def with_settings(self, **settings: Any) -> tuple[Model, dict[str, Any]]:
        inner, changed = self.inner.with_settings(**settings)
        weights: list[Any] = [inner.cluster_weights(), self.inner.cluster_weights()]
        if inner.n_clusters != self.inner.n_clusters or not np.array_equal(*weights):
            raise InputError("These settings would change the clusters whose ids were matched. Fit again with them.")
        return self.with_own(inner), changed

    @property
    def own(self) -> Model:
        return self.inner

    def with_own(self, model: Model) -> Model:
        return Renumbered(model, self.ids.extended(model.n_clusters))

    @property
    def matched_ids(self) -> ClusterIds:
        return self.ids

    def cluster_weights(self) -> Array | None:
        return None if (weights := self.inner.cluster_weights()) is None else self.ids.table(weights, 0)

    def defining_centres(self) -> Array | None:
        return None if (centres := self.inner.defining_centres()) is None else self.ids.table(centres, np.nan)

    def labelling_rule(self) -> Rule:
        rule = self.inner.labelling_rule()
        return rule._replace(clusters=self.ids.of(rule.clusters))

    def circular_columns(self) -> dict[int, CircularColumn]:
        columns = self.inner.circular_columns().items()
        return {position: one._replace(means=self.ids.table(one.means, np.nan)) for position, one in columns}

    def changes_since(self, earlier: Any, ids: ClusterIds | None = None) -> list[str]:
        return self.inner.changes_since(earlier.own, self.ids)

    def facts(self) -> dict[str, Any]:
        return self.inner.facts() | self.inner.facts_by_id(self.ids)

    def _column_name(self, name: str) -> str:
        """Return a label column's name under the new ids. A column of memberships has its cluster in its name."""
        return f"in_{self.ids.of(int(found[1]))}" if (found := re.fullmatch(r"in_(\d+)", name)) else name


# `Model` has a default for nearly everything, so `__getattr__` could not do this delegation.
for _hook in vars(Model).keys() - vars(Renumbered).keys():
    if not _hook.startswith("_"):
        setattr(Renumbered, _hook, property(attrgetter(f"inner.{_hook}")))


def by_id(function: Callable[[Any, Block], Array], ids: ClusterIds, vacant: Any, model: Any, block: Block) -> Array:
    """Return `function` of a model and a block, which has a column for each cluster, with a column for each id."""
    return ids.table(function(model, block), vacant, axis=1)
