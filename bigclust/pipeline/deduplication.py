"""Runs `bigclust dedup`: from its settings to a folder of labels and a report."""

import operator
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine, Progress, call
from bigclust.core.errors import InputError
from bigclust.distances import metrics
from bigclust.engine import open_engine
from bigclust.fit.pairwise.deduplication import DEFAULT_RECALL, Deduplication
from bigclust.fit.pairwise.identities import blocks_with_ids, identities
from bigclust.fit.pairwise.inputs import PairwiseInputs, open_inputs
from bigclust.io.labels import LabelWriter
from bigclust.io.locations import Location
from bigclust.io.settings import plain
from bigclust.neighbours.duplicates import Duplicates, sampled_nearest
from bigclust.pipeline.backlog import digest
from bigclust.pipeline.clusters import connect
from bigclust.pipeline.distances import is_up_to_date, tell_of_columns
from bigclust.pipeline.settings import Pipeline
from bigclust.report.duplicates import example_bands, render_duplicates
from bigclust.store.publisher import claim

_MAX_SHOWN_COLUMNS = 3


def run_deduplication(document: Mapping[str, Any], progress: Progress) -> str:
    """Run the command, and return a line to print. The keys are a pipeline's."""
    pipeline = Pipeline.of({key: value for key, value in document.items() if key != "model"})
    model = dict(given := document["model"])
    task = Deduplication(model.pop("threshold"), model.pop("priority", None), model.pop("recall", DEFAULT_RECALL))
    task.check()
    if not isinstance(task.priority, str | None):
        raise InputError(f"model.priority must name one column, not {task.priority!r}.")
    metric, folder = metrics.resolve(model.pop("metric", "euclidean"), model), pipeline.output_location()
    dataset, has_report = task.without_priority(pipeline.open_input()), pipeline.output.get("report", True)
    pipeline.check_output_is_apart(dataset)
    settings = plain({**pipeline.record(), "model": given, "output": {"report": has_report}})
    identity = {"settings": settings, "fingerprint": digest([settings, dataset.source.manifest()])}
    with ExitStack() as stack:
        publisher = stack.enter_context(claim(folder))
        if is_up_to_date(publisher, identity, pipeline, progress):
            return f"{folder.shown} already holds this result."
        publisher.check_free(["labels", "report.html"])
        stack.enter_context(connect(pipeline.cluster, pipeline.memory))
        engine = stack.enter_context(open_engine(pipeline.memory, progress, dataset.task_bytes))
        inputs = open_inputs(engine, dataset, None, metric, judge=True)
        tell_of_columns(progress, inputs, [dataset])
        inputs = inputs.prepared(engine, pipeline.recipe).map(engine.cache)
        record = _record(found := task.run(engine, inputs)) | identity
        _write_labels(engine, inputs, found, publisher.stage / "labels")
        if has_report:
            (publisher.stage / "report.html").write(_report(engine, inputs, found, record))
        dataset.source.check_unchanged()
        publisher.publish(record | {"token": publisher.lease.token})
    return (
        f"Of {record['n_rows']:,} rows, {record['n_kept']:,} are kept, {record['n_copies']:,} are exact copies and "
        f"{record['n_dropped'] - record['n_copies']:,} are near-duplicates.\nThe result is in {folder.shown}"
        + (f". Open {folder.shown}/report.html" if has_report else "")
    )


def _record(found: Duplicates) -> dict[str, Any]:
    n_rows = len(found.keepers)
    n_kept = int(np.count_nonzero(found.keepers == np.arange(n_rows)))
    return {
        "method": "dedup",
        "n_rows": n_rows,
        "n_kept": n_kept,
        "n_dropped": n_rows - n_kept,
        "n_copies": n_rows - len(found.distinct),
        "recall": found.recall,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        # Every result folder has these. Here a cluster is a kept row with its duplicates, and there is no model.
        "n_clusters": n_kept,
        "labelling": {"model": None, "lake_root": ""},
        "past_drift_limit": None,
        "manifest": [],
        "history": [],
    }


class _DuplicateLabels(NamedTuple):
    writer: LabelWriter
    found: Duplicates
    keepers: Array
    """The sorted positions of the kept rows that have duplicates."""
    identities: pa.Table
    """The columns that name each of those."""

    def write(self, block: Block) -> int:
        own = slice(block.start, block.start + block.n_rows)
        keepers = self.found.keepers[own]
        is_kept = keepers == np.arange(own.start, own.stop)
        named = self.identities.take(pa.array(np.searchsorted(self.keepers, keepers), mask=is_kept))
        copied = {} if block.ids is None else dict(zip(block.ids.column_names, block.ids.columns, strict=True))
        for name, column in zip(named.column_names, named.columns, strict=True):
            copied[f"kept_input_{name}" if f"kept_{name}" in copied else f"kept_{name}"] = column
        labels = {"keep": is_kept, "cluster": keepers, "distance": self.found.distances[own]}
        return len(self.writer.write(block._replace(ids=pa.table(copied)), labels))


def _write_labels(engine: Engine, inputs: PairwiseInputs, found: Duplicates, folder: Location) -> None:
    blocks = blocks_with_ids(engine, inputs.x, inputs.selection, ids := inputs.x.roles.id)
    keepers = np.unique(found.keepers[found.keepers != np.arange(len(found.keepers))])
    labels = _DuplicateLabels(LabelWriter(folder), found, keepers, identities(engine, blocks, keepers, len(ids)))
    engine.fold(blocks, call, operator.add, labels.write, "Writing labels")


def _report(engine: Engine, inputs: PairwiseInputs, found: Duplicates, record: Mapping[str, Any]) -> bytes:
    """Render the report, whose examples show the ids and the described columns, or else some text."""
    pairs, roles = sampled_nearest(engine, inputs.left, inputs.metric, found.distinct), inputs.x.roles
    bands = example_bands(pairs.lengths, record["settings"]["model"]["threshold"])
    texts = [column.name for column in inputs.x.source.columns if column.kind == "text" and column.name not in roles.id]
    names = list(dict.fromkeys([*roles.id, *(roles.describe or texts[:_MAX_SHOWN_COLUMNS])]))
    shown = np.array([pair for band in bands for pair in band.examples], int)
    positions = np.union1d(pairs.sources[shown], pairs.targets[shown])
    table = identities(engine, blocks_with_ids(engine, inputs.x, inputs.selection, names), positions, len(names))
    rows = dict(
        zip(positions.tolist(), zip(*(column.to_pylist() for column in table.columns), strict=True), strict=True)
    )
    return render_duplicates(record, pairs, bands, rows, names)
