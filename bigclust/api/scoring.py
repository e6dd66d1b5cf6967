"""Joins labels to rows, or to other labels, however either is chunked. Labels are a categorical column."""

from functools import partial
from typing import Any, cast

import numpy as np

from bigclust.api.maps import paired_cells
from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks, Part, block_rows, even_ranges
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.memory import task_size
from bigclust.core.method import Declared
from bigclust.distances.metrics import SQUARES, Metric
from bigclust.distances.reductions import with_clusters
from bigclust.engine import open_engine
from bigclust.engine.lazy import alongside
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.fit.row_counts import counted
from bigclust.fit.weights import one_for_each_row, with_weights
from bigclust.prepare.choice import choose
from bigclust.scores.agreement import Contingency, unique_inverse


def labelled_blocks(
    engine: Engine, dataset: Dataset, labels: Any, weights: Any, metric: Metric | None
) -> tuple[Blocks, int]:
    """Return the rows with their clusters, numbered from 0, and the count of clusters. `labels` may be an estimator."""
    if hasattr(labels, "fit"):
        if (fitted := getattr(labels, "_fitted", None)) is None:
            raise InputError("Give labels, or an estimator of bigclust that has been fitted.")
        fitted.check_ungrouped("A score")
        fitted = fitted.for_input(dataset)
        raw = with_weights(engine, weights, fitted.blocks(dataset))
        prepared = fitted.preparation.apply_all(raw)
        return prepared.map(partial(_predicted, fitted)), fitted.model.n_clusters + 1
    definition = (metric or SQUARES).definition
    takes_text, declared = definition.takes_text, Declared(compares_ranks=definition.compares_ranks)
    selection, _ = choose(
        engine, dataset.source, dataset.roles, "numbers and text" if takes_text else "numbers", declared
    )
    if selection.text and not takes_text:
        raise InputError("Scores take numbers. Give a fitted estimator for labels, or use bigclust.Prepare() first.")
    blocks = with_weights(engine, weights, counted(engine, dataset.source.blocks(selection)))
    labels = one_for_each_row("labels", labels, blocks)
    classes = engine.fold(alongside(_blank(len(labels)), labels, _with_column), _classes, np.union1d, None)
    return alongside(blocks, labels, partial(_numbered, classes)), len(classes)


def contingency(left: Any, right: Any, weights: Any) -> Contingency:
    if is_instance(left, "xarray", "DataArray") and left.ndim > 1:
        left, right, weights = paired_cells(left, right, weights)
    if is_instance(left, "dask.array", "Array") and np.isnan(left.shape).any():
        left = left.copy().compute_chunk_sizes()
    if not hasattr(left, "__len__") or not len(left):
        raise InputError("labels_true must be an array with at least one label.")
    blocks = _blank(len(left))
    for name, labels in ("labels_true", left), ("labels_pred", right):
        blocks = alongside(blocks, one_for_each_row(name, labels, blocks), _with_column)
    with open_engine(task_bytes=task_size(32 * len(left))) as engine:
        table = engine.fold(with_weights(engine, weights, blocks), _tabulate, Contingency.merge, None, "Scoring")
    if not table.n_rows:
        raise InputError("No row has a weight above zero.")
    return table


def _blank(n_rows: int) -> Blocks:
    """Return rows that have no columns yet."""
    blocks = [Block(np.empty((len(rows), 0), np.float32)) for rows in even_ranges(n_rows, block_rows(8))]
    parts = [Part(partial(iter, [block]), block.n_rows) for block in blocks]
    return Blocks(parts, 0, np.dtype(np.float32))


def _with_column(block: Block, labels: Any) -> Block:
    labels = np.asarray(labels)
    if labels.dtype.kind in "fO" and (missing := np.flatnonzero(_is_missing(labels))).size:
        raise InputError(f"A label is missing ({labels[missing[0]]}). Give such rows a label of their own.")
    levels, codes = unique_inverse(labels)
    return block._replace(text=(*block.text, CategoryCodes(codes, cast(Any, levels))))


def _is_missing(labels: Array) -> Array:
    if labels.dtype.kind == "f":
        return np.isnan(labels)
    import pandas as pd

    return pd.isna(labels)


def _classes(_: None, block: Block) -> Array:
    return np.asarray(block.text[0].levels)


def _tabulate(_: None, block: Block) -> Contingency:
    left, right = block.text
    table = Contingency.of(left.codes, right.codes, block.weights)
    return table._replace(left=np.take(left.levels, table.left), right=np.take(right.levels, table.right))


def _numbered(classes: Array, block: Block, labels: Array) -> Block:
    return _scorable(block, np.searchsorted(classes, labels))


def _predicted(fitted: Fitted, prepared: Block) -> Block:
    return _scorable(prepared, fitted.model.clusters(prepared) + 1)


def _scorable(block: Block, labels: Array) -> Block:
    """Attach the clusters, and give no weight to rows that have no values."""
    return with_clusters(block._replace(weights=block.usable_mass()) if block.has_missing else block, labels)
