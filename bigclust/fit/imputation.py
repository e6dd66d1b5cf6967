"""Fills an input's missing and uncertain cells from a fitted mixture."""

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.methods.mixture.discrete import Discrete
from bigclust.methods.mixture.model import FittedMixture

if TYPE_CHECKING:
    from bigclust.io.files import Location


def record_type(fitted: Fitted) -> np.dtype[Any]:
    """Of what `impute` gives: a field for each of the model's columns, which holds text or else float64."""
    model, preparation = fitted.model, fitted.preparation
    if not isinstance(model, FittedMixture):
        raise InputError(f"Only a mixture can impute, and this is a {fitted.method} model.")
    encodes = preparation.categories and preparation.indicator is not None
    if preparation.scaling or preparation.affine or preparation.normalize or encodes:
        raise InputError("This mixture was fitted on scaled, projected or encoded columns, so it cannot impute.")
    text = {field.name for [field, *_], part in model.parts if isinstance(part, Discrete) and field.is_text}
    return np.dtype([(str(f.name), object if f.name in text else np.float64) for f in model.layout.fields])


def impute(fitted: Fitted, raw: Block) -> Array:
    """A record for each row. Cells that are neither missing nor uncertain stay as they are."""
    records, model = np.empty(raw.n_rows, record_type(fitted)), fitted.model
    assert isinstance(model, FittedMixture)
    columns = [(field, part) for fields, part in model.parts for field in fields]
    for (field, part), guesses in zip(columns, fitted.apply(FittedMixture.guesses, raw).T, strict=True):
        if isinstance(part, Discrete):
            guessed = ~np.isnan(guesses)
            codes = np.where(guessed, guesses, -1).astype(np.intp)
            guesses = np.array([*part.levels, None if field.is_text else np.nan], object)[codes]
        if not (field.is_text or field.uncertain):
            guesses = np.where(np.isnan(raw.x[:, field.source]), guesses, raw.x[:, field.source])
        elif isinstance(part, Discrete):
            own = raw.text[field.source]
            guesses = np.where(guessed, guesses, np.array([*own.levels, None], object)[own.codes])
        records[str(field.name)] = guesses
    return records


def write_imputed(fitted: Fitted, engine: Engine, dataset: Dataset, folder: "Location") -> int:
    """The ids and the model's columns, as Parquet. Returns the number of rows."""
    from bigclust.io.dataset_writing import write_parquet

    record_type(fitted)
    blocks = fitted.blocks(dataset.with_ids_of(fitted.preparation)).map(partial(_as_table, fitted))
    numbers = {entry["file"]: number for number, entry in enumerate(dataset.source.manifest())}
    return engine.fold(blocks, write_parquet, operator.add, (folder, numbers), "Imputing")


def _as_table(fitted: Fitted, raw: Block) -> Block:
    import pyarrow as pa

    records = impute(fitted, raw)
    columns = {} if raw.ids is None else dict(zip(raw.ids.column_names, raw.ids.columns, strict=True))
    for name in records.dtype.names or ():
        columns[name] = pa.array(records[name], pa.string() if records[name].dtype.hasobject else pa.float64())
    return raw._replace(ids=pa.table(columns))
