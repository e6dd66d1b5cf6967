"""The input's columns that are copied beside the labels, so that analysts need no join."""

from collections.abc import Sequence
from dataclasses import replace

from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError
from bigclust.core.source import spelled_as_in
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.pipeline.settings import Pipeline
from bigclust.prepare.roles import check_names


def kept_columns(pipeline: Pipeline, dataset: Dataset) -> tuple[str, ...]:
    """Return the columns that `output.keep_columns` names. A Delta table has no folders, so it keeps partitions too."""
    source, given = dataset.source, pipeline.output.get("keep_columns", ())
    if given and (not source.has_names or (pipeline.method and pipeline.method.takes_graph())):
        raise InputError(f"The labels of {source.name} are not those of a table's rows, so no columns can be kept.")
    is_all = tuple(given) == ("all",) and "all" not in source.names
    check_names(source, names := tuple(source.names) if is_all else spelled_as_in(source.names, given), "keep_columns")
    if pipeline.writes_delta and not (pipeline.method and pipeline.method.takes_graph()):
        names += tuple(column.name for column in source.columns if column.partition and column.name not in names)
    for column in (source.column(name) for name in names if name not in dataset.roles.id):
        if column.fault and not (column.is_only_lacking or column.is_damaged):  # Uneven lists are copied as text.
            raise InputError(f"{column.fault} Correct the file, or leave the column out of keep_columns.")
    return names


def blocks_with_kept(dataset: Dataset, fitted: Fitted, kept: Sequence[str]) -> Blocks:
    """Return the raw blocks that `fitted` labels, with the `kept` columns after their ids."""
    if not kept:
        return fitted.blocks(dataset)
    preparation, source = fitted.preparation, dataset.source.read_as(fitted.preparation.schema)
    selection = preparation.select(source, dataset.roles)
    added = tuple(name for name in kept if name not in selection.ids + selection.by)
    parsed = tuple(name for name in added if not source.has_stored_types or source.column(name).partition)
    blocks = source.blocks(replace(selection, ids=selection.ids + added, parsed=parsed, kept=added))
    return preparation.sized(blocks, fitted.model.takes_codes)
