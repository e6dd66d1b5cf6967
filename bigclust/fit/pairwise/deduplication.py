"""The settings of a de-duplication, and its run on an opened input."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, stack
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, check_number, suggestion
from bigclust.core.source import Selection
from bigclust.fit.dataset import Dataset
from bigclust.fit.pairwise.identities import blocks_with_ids
from bigclust.fit.pairwise.inputs import PairwiseInputs
from bigclust.neighbours.duplicates import Duplicates, find_duplicates
from bigclust.neighbours.search import check_recall

DEFAULT_RECALL = 0.99


@dataclass(frozen=True)
class Deduplication:
    threshold: float
    priority: Any = None
    """The name of a column, or a number for each row."""
    recall: float | None = DEFAULT_RECALL

    def check(self) -> None:
        check_number("threshold", self.threshold)
        check_recall(self.recall)  # Under a metric that has no index, the search is exact.

    def without_priority(self, dataset: Dataset) -> Dataset:
        """Return the input with the column of priorities left out of the distances."""
        if not isinstance(self.priority, str):
            return dataset
        if self.priority not in (names := dataset.source.names):
            raise InputError(f"There is no column {self.priority!r} of priorities. {suggestion(self.priority, names)}")
        if (column := dataset.source.column(self.priority)).kind not in ("integer", "float", "boolean", "time"):
            raise InputError(f"The priorities in {self.priority!r} must be numbers or times, not {column.type}.")
        return Dataset(dataset.source, replace(dataset.roles, exclude=(*dataset.roles.exclude, self.priority)))

    def run(self, engine: Engine, inputs: PairwiseInputs) -> Duplicates:
        """De-duplicate prepared, cached inputs."""
        order = np.arange(inputs.shape[0]) if self.priority is None else self._order(engine, inputs)
        return find_duplicates(engine, inputs.left, inputs.metric, self.threshold, order, self.recall)

    def _order(self, engine: Engine, inputs: PairwiseInputs) -> Array:
        """Order the rows from the highest priority down. Missing values are last, and ties go to the earlier row."""
        values = _read_priorities(engine, inputs, self.priority) if isinstance(self.priority, str) else self.priority
        if (values := np.asarray(values)).shape != inputs.shape[:1] or values.dtype.kind not in "fiubMm":
            raise InputError(f"priority must name a column, or give a number for each of {inputs.shape[0]:,} rows.")
        return pc.array_sort_indices(pa.array(values), order="descending").to_numpy().astype(np.int64)


def _read_priorities(engine: Engine, inputs: PairwiseInputs, name: str) -> Array:
    blocks = inputs.x.source.blocks(Selection((name,), (1,), "float64"))
    values = stack(collect(engine, blocks, call, attrgetter("x"), "Reading priorities"))[:, 0]
    if inputs.x.source.column(name).kind != "integer" or not (np.abs(values) >= 2**53).any():
        return values
    # float64 would round such integers, so they are read as they are stored, and ranked.
    blocks = blocks_with_ids(engine, inputs.x, inputs.selection, [name])
    column = pa.concat_tables(collect(engine, blocks, call, attrgetter("ids"), "Reading priorities"))[name]
    return np.where(np.isnan(values), np.nan, pc.rank(column, tiebreaker="min").to_numpy())
