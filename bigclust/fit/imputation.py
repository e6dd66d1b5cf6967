"""Fills in an input's missing values and uncertain cells from a fitted model."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import structured_to_unstructured

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.io.dataset_writing import write_parquet
from bigclust.io.locations import Location


def imputed_dtype(fitted: Fitted) -> np.dtype[Any]:
    """Return the record type that `impute` gives. Raises `InputError` if this model cannot impute."""
    dtype, preparation = fitted.model.imputed_dtype(), fitted.preparation
    if dtype is None:
        raise InputError(f"Only a mixture can impute, and this is a {fitted.method} model.")
    is_one_hot = preparation.categories and preparation.one_hot_value is not None
    is_weighted = preparation.column_weights is not None
    if preparation.scaling or preparation.affine or preparation.normalize or is_one_hot or is_weighted:
        raise InputError("This model was fitted on scaled, projected or one-hot encoded columns, so it cannot impute.")
    return dtype


def impute(fitted: Fitted, raw: Block) -> Array:
    """Return a record for each row, with a field of text or float64 for each of the model's columns."""
    return fitted.model.impute(fitted.preparation.apply(raw), raw)


def imputed_matrix(fitted: Fitted, raw: Block) -> Array:
    """Return the rows of an input that has only numbers, with their missing values filled in."""
    return structured_to_unstructured(impute(fitted, raw))


def write_imputed(fitted: Fitted, engine: Engine, dataset: Dataset, folder: Location) -> int:
    """Write the ids and the imputed columns as Parquet, and return the number of rows."""
    imputed_dtype(fitted)
    blocks = fitted.blocks(dataset.with_ids_of(fitted.preparation))
    file_numbers = {entry["file"]: number for number, entry in enumerate(dataset.source.manifest())}
    return engine.fold(blocks, _write_block, operator.add, (fitted, folder, file_numbers), "Imputing")


def _write_block(state: tuple[Fitted, Location, Mapping[str, int]], raw: Block) -> int:
    fitted, folder, file_numbers = state
    records = impute(fitted, raw)
    columns = {} if raw.ids is None else dict(zip(raw.ids.column_names, raw.ids.columns, strict=True))
    for name in records.dtype.names or ():
        columns[name] = pa.array(records[name], pa.string() if records[name].dtype.hasobject else pa.float64())
    return write_parquet((folder, file_numbers), raw, pa.table(columns))
