"""What each command does. A function here takes the parsed flags, and returns the exit code."""

import argparse
import os
import sys
from functools import partial
from typing import Any

from bigclust.cli import detach
from bigclust.cli.parser import KEY_PREFIX
from bigclust.core.errors import InputError
from bigclust.export.sql import SqlExport
from bigclust.fit.fitted import Fitted
from bigclust.fit.imputation import write_imputed
from bigclust.io.locations import Location
from bigclust.pipeline import documents, inspection
from bigclust.pipeline.compiling import compile_kernels
from bigclust.pipeline.convert import convert as write_copy
from bigclust.pipeline.deduplication import run_deduplication
from bigclust.pipeline.demo import SEGMENTS, write_demo_lake
from bigclust.pipeline.distances import run_distances
from bigclust.pipeline.progress import log_json, say, show_progress
from bigclust.pipeline.run import run
from bigclust.pipeline.settings import Pipeline
from bigclust.pipeline.unused import refuse_unused
from bigclust.report.terminal import cluster_table, group_table

_LOGGED_KEYS = "n_rows", "n_clusters", "inertia", "n_new_rows", "changes", "past_drift_limit", "groups"
_ONLY_FOR_JOBS = (
    "models",
    "drift",
    "seed",
    "output.report",
    "output.labels",
    "output.format",
    "output.keep_columns",
    "output.sql",
)


def from_flags(options: argparse.Namespace) -> int:
    return _run(_document_of(options), options)


def from_file(options: argparse.Namespace) -> int:
    document = documents.load(options.pipeline)
    given = dict(documents.split_assignment(assignment, "--var") for assignment in options.var)
    in_file = documents.variables_in(document)  # A flag may override the key that uses one.
    return _run(documents.filled(_document_of(options, document), given, in_file), options)


def demo(options: argparse.Namespace) -> int:
    defaults = {"model": {"n_clusters": len(SEGMENTS)}, "output": {"path": "bigclust-demo"}}
    document = _document_of(options, defaults)
    refuse_unused(document, ["input"], "the demo, which makes its own input")
    document["input"] = {"path": f"{document['output']['path']}/data", "id": "customer_id"}
    write_demo_lake(Location.of(document["input"]["path"]))
    return _run(document, options)


def inspect(options: argparse.Namespace) -> int:
    saved = "model.path", "model.warm_start", "model.match_ids"
    document = _checked_document(options, "inspect", "output", "overwrite", "cluster", *saved)
    say(inspection.inspect(Pipeline.of(document | {"output": "."})))
    return 0


def distances(options: argparse.Namespace) -> int:
    with show_progress() as progress:
        summary = run_distances(
            _checked_document(options, "distances", "input.weight", "input.known", "input.by"), progress
        )
    say(summary)
    return 0


def dedup(options: argparse.Namespace) -> int:
    unused = ["input.weight", "input.known", "input.by", *(key for key in _ONLY_FOR_JOBS if key != "output.report")]
    refuse_unused(document := _document_of(options), unused, "`bigclust dedup`")
    with show_progress() as progress:
        summary = run_deduplication(document, progress)
    say(summary)
    return 0


def convert(options: argparse.Namespace) -> int:
    return _copy(Pipeline.of(_checked_document(options, "convert", "model", "input.by")))


def impute(options: argparse.Namespace) -> int:
    pipeline = Pipeline.of(_checked_document(options, "impute", "prepare", "input.weight", "input.known", "input.by"))
    if not (target := pipeline.output_location()).path.lower().endswith(".parquet"):
        raise InputError(f"The copy's name must end in .parquet, unlike {target.shown}.")
    fitted = pipeline.load_model()
    assert fitted is not None
    return _copy(pipeline, partial(write_imputed, fitted))


def export(options: argparse.Namespace) -> int:
    settings = SqlExport(**_document_of(options)["output"]["sql"], columns=options.columns)
    query = settings.query(Fitted.load(Location.of(options.model)))
    if sys.stdout.isatty():
        say(query)
    else:  # Escaping a character that the locale lacks would change a name or a level.
        sys.stdout.buffer.write(query.encode())
    return 0


def compile_ahead(_: argparse.Namespace) -> int:
    with show_progress() as progress:
        summary = compile_kernels(progress)
    say(summary)
    return 0


def _run(document: dict[str, Any], options: argparse.Namespace) -> int:
    if options.dry_run:
        text = "\n\n".join(map(inspection.plan, Pipeline.all_of(document)))
        log_json("note", message=text) if options.log == "json" else say(text)
        return 0
    with show_progress(options.log) as progress:
        outcomes = run(document, progress, detach.detach if os.environ.get(detach.DETACHED) else None)
    for folder, record in outcomes:
        if options.log == "json":
            figures = {key: record[key] for key in _LOGGED_KEYS if key in record}
            log_json("finished", folder=folder, **figures, drift=record.get("drift", {}).get("score"))
            continue
        inertia = f", inertia {record['inertia']:.6g}" if "inertia" in record else ""
        say(f"{record['n_rows']:,} rows in {record['n_clusters']:,} clusters{inertia}.")
        say(group_table(record) if "groups" in record else cluster_table(record))
        report = f". Open {folder}/report.html" if "report.html" in record["files"] else ""
        say(f"The result is in {folder}{report}")
        if drift := record["past_drift_limit"]:
            say(f"bigclust: drift is past the limit. {drift}", sys.stderr)
    return 3 if any(record["past_drift_limit"] for _, record in outcomes) else 0


def _copy(pipeline: Pipeline, write: Any = None) -> int:
    with show_progress() as progress:
        n_rows = write_copy(pipeline, progress, write)
    say(f"Wrote {n_rows:,} rows to {pipeline.output_location().shown}")
    return 0


def _document_of(options: argparse.Namespace, document: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the pipeline settings that the flags give, applied on top of `document`."""
    document = document or {}
    for name, value in vars(options).items():
        if name.startswith(KEY_PREFIX):
            documents.assign(document, name.removeprefix(KEY_PREFIX), value)
    for assignment in options.set:
        key, value = documents.split_assignment(assignment, "--set")
        documents.assign(document, key, documents.parse(value, f"--set {key}"))
    return document


def _checked_document(options: argparse.Namespace, command: str, *unused: str) -> dict[str, Any]:
    """Return the settings that the flags give, having refused any that this command cannot use."""
    refuse_unused(document := _document_of(options), [*unused, *_ONLY_FOR_JOBS], f"`bigclust {command}`")
    return document
