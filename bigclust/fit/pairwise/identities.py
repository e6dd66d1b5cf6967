"""Looks rows up by their positions in an input: their files, their row numbers there, and some of their columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.source import Selection
from bigclust.fit.dataset import Dataset
from bigclust.fit.pairwise.inputs import PairwiseInputs
from bigclust.fit.row_counts import counted
from bigclust.io.labels import identities_among

_BYTES_PER_CELL = 64  # Enough for a long id, twice over.


def blocks_with_ids(engine: Engine, dataset: Dataset, selection: Selection, names: Sequence[str]) -> Blocks:
    """Return counted blocks whose `ids` are the columns `names`. They have the `selection` only if they must."""
    only_ids = Selection((), (), "float64", ids=tuple(names))
    return counted(engine, dataset.source.blocks(only_ids if names else replace(selection, ids=())))


def identities(engine: Engine, blocks: Blocks, positions: Array, n_ids: int) -> pa.Table:
    """Return the `file`, the `row` and then the ids of the rows at the sorted, distinct `positions`."""
    engine.reserve(_BYTES_PER_CELL * (n_ids + 1) * len(positions), f"the ids of {len(positions):,} rows")
    return pa.concat_tables(collect(engine, blocks, identities_among, positions, "Reading ids")).combine_chunks()


def edge_ids(engine: Engine, inputs: PairwiseInputs) -> tuple[pa.Table, pa.Table]:
    """Return the id columns of all the rows of X and of Y. Unless Y names its own, it has those of X that it can."""

    def read(dataset: Dataset, n_rows: int) -> pa.Table:
        if not (names := dataset.roles.id or [name for name in inputs.x.roles.id if name in dataset.source.names]):
            return pa.table({})
        blocks = blocks_with_ids(engine, dataset, inputs.selection, names)
        return identities(engine, blocks, np.arange(n_rows), len(names)).remove_column(0).remove_column(0)

    own = read(inputs.x, inputs.shape[0])
    return own, own if inputs.y is None else read(inputs.y, inputs.shape[1])
