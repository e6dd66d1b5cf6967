"""The candidates that a search over k has tried, and their scores."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bigclust.core.block import Block
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.scores.silhouette import STRONG_SILHOUETTE
from bigclust.selection.criteria import Table, pick
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sampled_criteria import SampledCriteria

GRAPH_CRITERIA = "silhouette_modularity", "communities"
"""The criteria that need the neighbour graph. Any family that offers the silhouette offers these too."""
_MIN_GAP = 0.05  # A heuristic.


class ScoredCandidates:
    """A model and a row of scores for each k."""

    def __init__(self, family: ModelFamily) -> None:
        usual, asked = family.criteria(family.method)[0], family.sweep.criterion
        self.uses_graph = asked in GRAPH_CRITERIA or (asked is None and "silhouette" in usual)
        names = [family.criterion, *usual, *(["silhouette", "silhouette_modularity"] if self.uses_graph else [])]
        self.criteria = [name for name in dict.fromkeys(names) if name != "communities"]
        """The criteria that are scored."""
        if family.blocks.sparse and "gap" in self.criteria:
            if asked == "gap":
                raise InputError("The gap statistic would make sparse rows dense. Choose another criterion.")
            self.criteria.remove("gap")
        self._family, self._sampled = family, SampledCriteria(family)
        self.rows: dict[int, dict[str, Any]] = {}
        self.models: dict[int, Model] = {}

    @property
    def n_communities(self) -> int | None:
        return self._sampled.n_communities if self.uses_graph else None

    @property
    def graph_rows(self) -> Block | None:
        return self._sampled.graph_rows if self.uses_graph else None

    def add(self, ks: list[int]) -> None:
        """Fit and score a model for each of the ascending `ks`."""
        tried = f"{len(ks):,} values of k from {ks[0]:,} to {ks[-1]:,}" if ks[1:] else f"k={ks[0]:,}"
        self._family.engine.progress.tell(f"Trying {tried}.")
        # k=1 is the baseline of the test for whether there are any clusters.
        if not self.rows and ks[0] > 1 and {"gap", "bic"} & set(self.criteria) and 1 in self._family.possible_ks:
            ks = [1, *ks]
        models = self._family.candidates(ks)
        columns: Columns = {"k": ks, **self._family.measure(ks, models)}
        if "gap" in self.criteria:
            columns |= self._sampled.gap(ks)
        if "silhouette" in self.criteria:
            columns |= self._sampled.silhouette(models)
        if "stability" in self.criteria:
            columns |= self._sampled.stability(ks)
        if self.uses_graph:
            columns |= self._sampled.modularity(models)
            products = np.multiply(columns["silhouette"], np.maximum(columns["modularity"], 0))
            columns["silhouette_modularity"] = products.tolist()
        self.models.update(zip(ks, models, strict=True))
        self.rows.update({k: {name: column[row] for name, column in columns.items()} for row, k in enumerate(ks)})

    def discard(self, ks: Iterable[int]) -> None:
        for k in ks:
            del self.rows[k], self.models[k]

    def table(self) -> Table:
        """Return the scores of the requested candidates, leaving out any that have an empty cluster."""
        wanted = self._family.sweep.ks
        ks = [k for k in sorted(self.rows) if (k in wanted if wanted else k > 1)]
        rows = [self.rows[k] for k in ks if self.rows[k].get("n_occupied", k) == k]
        if not rows:
            n_groups = max(row["n_occupied"] for row in self.rows.values())
            raise InputError(f"There is no k to choose: the rows fall into only {n_groups} distinct groups.")
        return {name: [row[name] for row in rows] for name in rows[0] if name != "n_occupied"}

    def is_at_edge(self, k: int) -> bool:
        """Return whether `k` is so near the largest k tried that a larger one might be better."""
        return k >= self._family.edge_fraction * max(self.rows) and self.rows[k].get("inertia") != 0

    def has_clusters(self) -> bool | None:
        """Return False if the data looks like a single cloud, and None if no criterion can tell."""
        one, table = self.rows.get(1, {}), self.table()
        if "bic" in one:
            return bool(min(row["bic"] for row in self.rows.values()) < one["bic"])
        if np.isnan(one.get("gap", np.nan)) or "silhouette" not in table or pick(table, "gap") is None:
            return None
        gains = np.array(table["gap"]) - one["gap"] - 3 * np.hypot(table["gap_error"], one["gap_error"])
        # A few far rows can stretch the noise's box until the gap shows nothing, so a strong silhouette also counts.
        return bool(np.nanmax(gains) > _MIN_GAP or np.nanmax([0, *table["silhouette"]]) > STRONG_SILHOUETTE)
