"""Describes what a run would do with an input: its columns' treatments, its memory and its passes."""

import json
from dataclasses import replace
from typing import Any

from bigclust.core.blocks import Blocks, Part
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.memory import in_units
from bigclust.core.rows import profile_of
from bigclust.engine import open_engine
from bigclust.engine.resources import local_plan
from bigclust.fit.training import needs_of, prepare
from bigclust.pipeline.backlog import Backlog
from bigclust.pipeline.findings import dominant_column
from bigclust.pipeline.settings import Pipeline
from bigclust.pipeline.update_job import can_grow
from bigclust.store.records import read_record

_PARTS_READ = 16
_MOST_COLUMNS_SHOWN = 200


def plan(pipeline: Pipeline) -> str:
    """Describe what a run would do. It starts no cluster, and writes nothing."""
    output = pipeline.output_location()
    earlier = read_record(output)
    if saved := pipeline.load_model():
        dataset = pipeline.open_input(saved=saved)
        rows = "" if dataset.source.n_rows is None else f"{dataset.source.n_rows:,} rows, "
        n_parts = len(saved.blocks(dataset).parts)
        budget = local_plan(pipeline.memory, dataset.task_bytes)
        work = [
            f"{dataset.source.name}: {rows}prepared as for {pipeline.saved_model}",
            f"Method: {saved.method}, {'refitted from' if pipeline.is_fit else 'labelling with'} the saved model",
            f"Memory: {in_units(budget.budget)} runs {budget.threads} thread(s)",
            f"Passes: 1 over the source, in at most {n_parts:,} part(s)",
        ]
    else:
        model = pipeline.record()["model"]
        settings = (f"{key}={json.dumps(value)}" for key, value in model.items() if value is not None)
        work = [inspect(pipeline), f"Settings: {' '.join(settings)}"]
    state = "holds no result yet" if earlier is None else f"holds a result from {earlier['finished']}"
    lines = [*work, f"Cluster: {pipeline.cluster.kind}", f"Output: {output.shown}, which {state}"]
    return "\n".join(lines if earlier is None else [*lines, _fate(pipeline, earlier)])


def _fate(pipeline: Pipeline, earlier: dict[str, Any]) -> str:
    if can_grow(pipeline):
        return "Its stream would take in any new files."
    try:
        backlog = Backlog(pipeline, earlier)
    except InputError as error:
        return f"The run would be refused: {error}"
    if backlog.is_empty:
        return "It would be left as it is."
    return str(backlog.increment) if backlog.increment.kept else "It would be replaced."


def _size(pipeline: Pipeline) -> str:
    settings = pipeline.record()["model"]
    size = settings.get("n_clusters", settings.get("n_components"))
    groups = f" for each group of {listing(pipeline.by)}" if pipeline.by else ""
    return groups if size is None else f" with k={size}{groups}"


def inspect(pipeline: Pipeline) -> str:
    """Describe how an input would be prepared, from a few parts that are spread over it."""
    dataset, method = pipeline.open_input(), pipeline.method
    source, all_parts = dataset.source, list[Part]()
    assert method is not None

    def some_parts(_: Engine, blocks: Blocks) -> Blocks:
        all_parts.extend(blocks.parts)
        return replace(blocks, parts=blocks.parts[:: 1 + (len(blocks.parts) - 1) // _PARTS_READ or 1])

    with open_engine(pipeline.memory, None, dataset.task_bytes, local=True) as engine:
        prepared = prepare(engine, dataset, pipeline.recipe, needs_of(method, judges=True), extra=some_parts)
        preparation, memory = prepared.preparation, engine.plan
        profile = profile_of(engine, preparation.apply_all(prepared.raw, as_codes=True))

    is_whole, manifest = len(all_parts) <= _PARTS_READ, source.manifest()
    n_rows = profile.n_rows if is_whole else source.n_rows or 0
    width = preparation.selection.width + (0 if preparation.changes_nothing else preparation.width)
    cached = n_rows * width * prepared.raw.dtype.itemsize
    rows = [("Column", "Type", "Treatment")]
    for column in source.columns[:_MOST_COLUMNS_SHOWN]:
        treatment = preparation.treatments.get(column.name) or f"left out: it {preparation.left_out[column.name]}"
        rows.append((column.name or "(the array)", column.type, treatment))
    widths = [max(len(row[position]) for row in rows) for position in range(2)]
    lines = [
        f"{source.name}: {n_rows:,} rows, {len(source.columns):,} column(s), "
        f"{in_units(sum(entry['size'] for entry in manifest))} in {len(manifest):,} file(s)",
        *source.all_notes(),
        *preparation.notes,
        *(f"Warning: {warning}" for warning in preparation.warnings),
        "",
        *(f"{name:<{widths[0]}}  {kind:<{widths[1]}}  {treatment}" for name, kind, treatment in rows),
        *([f"... and {len(source.columns) - len(rows) + 1:,} more"] if len(source.columns) >= len(rows) else []),
        *([] if is_whole else [f"Judged from {profile.n_rows:,} rows; a run judges from all of them."]),
        "",
        f"Method: {method.name}{_size(pipeline)}, on {preparation.width:,} prepared {prepared.raw.dtype} column(s)",
        f"Memory: {in_units(memory.budget)} runs {memory.threads} thread(s). The cache needs {in_units(cached)}: "
        f"{in_units(min(cached, memory.cache))} in memory, {in_units(max(0, cached - memory.cache))} in scratch",
        f"Passes: 1 over the source, in {len(all_parts):,} part(s); all others are over the cache",
    ]
    if dominant := dominant_column(preparation, profile):
        lines.append("Warning: column {!r} would dominate the distance, with {:.0%} of all variance.".format(*dominant))
    return "\n".join(lines)
