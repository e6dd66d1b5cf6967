"""`bigclust convert`: a copy of the input that is quick to cluster, and that clusters as the input does."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bigclust.core.blocks import block_rows
from bigclust.core.engine import Engine, Progress
from bigclust.core.errors import InputError
from bigclust.core.method import Declared
from bigclust.core.source import Selection
from bigclust.engine import open_engine
from bigclust.engine.lazy import store
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.training import prepare
from bigclust.io.dataset_writing import create_zarr, write_parquet
from bigclust.io.locations import Location
from bigclust.io.overlap import check_apart
from bigclust.pipeline.clusters import connect
from bigclust.pipeline.findings import column_notes
from bigclust.pipeline.settings import Pipeline
from bigclust.prepare.choice import choose
from bigclust.prepare.recipe import Needs, Recipe
from bigclust.prepare.roles import Roles, check_readable
from bigclust.store.publisher import claim
from bigclust.store.records import DATASET


def convert(
    pipeline: Pipeline, progress: Progress, write: Callable[[Engine, Dataset, Location], int] | None = None
) -> int:
    """Write the copy, and return its number of rows. `write` replaces the plain copying of a Parquet dataset."""
    target = pipeline.output_location()
    suffix = target.path.rpartition(".")[2].lower()
    if suffix not in ("zarr", "parquet"):
        raise InputError(f"The copy's name must end in .zarr or .parquet, unlike {target.shown}.")
    check_apart(target, pipeline.input_location())
    pipeline.check_output_is_apart(dataset := pipeline.open_input(saved=pipeline.load_model()))
    if not write:
        _check_settings_apply(pipeline.recipe, dataset.roles, suffix)
    with claim(target, DATASET) as publisher:
        if publisher.earlier and not pipeline.overwrite:
            raise InputError(f"{target.shown} holds an earlier copy. Add --overwrite to replace it.")
        for note in dataset.source.all_notes():
            progress.tell(note)
        with (
            connect(pipeline.cluster, pipeline.memory),
            open_engine(pipeline.memory, progress, dataset.task_bytes) as engine,
            explaining_emptiness(dataset),
        ):
            write = write or (partial(_to_zarr, pipeline.recipe) if suffix == "zarr" else _to_parquet)
            n_rows = write(engine, dataset, publisher.stage)
        publisher.publish({})
    return n_rows


def _check_settings_apply(recipe: Recipe, roles: Roles, suffix: str) -> None:
    if suffix == "zarr" and (roles.id or roles.weight or roles.known):
        raise InputError("A Zarr array cannot keep ids, weights or classes. Convert to .parquet, or exclude them.")
    if suffix == "parquet" and (
        recipe.scale not in ("auto", "none") or vars(replace(recipe, scale="auto")) != vars(Recipe())
    ):
        raise InputError("A Parquet copy holds the values as they are. Convert to .zarr to scale or project them.")
    if (
        suffix == "parquet"
        and not roles.columns
        and (roles.coordinates or roles.weight or roles.known or roles.describe)
    ):
        raise InputError("A Parquet copy does not keep its columns' roles. Give them when you fit it.")


def _to_zarr(recipe: Recipe, engine: Engine, dataset: Dataset, stage: Location) -> int:
    """Write the prepared rows, since an array has no categories and is never scaled when it is read."""
    preparation, raw, *_ = prepare(engine, dataset, recipe, Needs())
    for note in *column_notes(preparation), *preparation.notes, *preparation.warnings:
        engine.progress.tell(note)
    n_rows, width = raw.starts[-1], preparation.width
    chunks, attributes = (block_rows(width * raw.dtype.itemsize, n_rows), width), {"columns": preparation.names}
    array = create_zarr(stage, (n_rows, width), chunks, raw.dtype, fill_value=np.nan, attributes=attributes)
    store(preparation.sized(raw), preparation.matrix, array, engine.plan.threads)
    return n_rows


def _to_parquet(engine: Engine, dataset: Dataset, stage: Location) -> int:
    source, roles = dataset.source, dataset.roles
    if source.has_names:
        known = {column.name: column for column in source.columns}
        wanted = {
            *roles.columns,
            *roles.coordinates,
            *roles.categorical,
            *roles.id,
            *roles.weight,
            *roles.known,
            *roles.describe,
        }
        unwanted = {
            *roles.exclude,
            *(source.index_columns - wanted),
            *(name for name in known if known[name].partition and _is_in_every_path(name, source.manifest())),
        }
        names = tuple(name for name in known if name not in unwanted and (name in wanted or not roles.columns))
        check_readable(known[name] for name in names if name not in roles.id)
        as_text = [name for name in roles.categorical if known[name].kind != "text"]
        source.id_types = dict.fromkeys(as_text, pa.string())
        parsed = tuple(name for name in names if name not in (*roles.id, *as_text))
        selection = Selection((), (), "float32", ids=names, parsed=parsed)
    else:
        selection = choose(engine, source, roles, "numbers", Declared())[0]
    numbers = {entry["file"]: number for number, entry in enumerate(source.manifest())}
    return engine.fold(source.blocks(selection), write_parquet, operator.add, (stage, numbers), "Writing")


def _is_in_every_path(key: str, manifest: list[dict[str, Any]]) -> bool:
    """Return whether the copy's folders, which follow the input's, will give this partition column back."""
    return all(f"/{key}=" in f"/{entry['file']}" for entry in manifest)
