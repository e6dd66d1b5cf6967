"""The commands that write a result folder: demo, fit, predict, run and submit."""

import argparse
import os
import sys
from typing import Any

from bigclust.cli import detach, flags

_LOGGED_KEYS = "n_rows", "n_clusters", "inertia", "n_new_rows", "changes", "past_drift_limit"


def add_commands(commands: Any) -> None:
    demo = flags.add_command(commands, "demo", _demo, "generate a million synthetic customers and cluster them")
    flags.add_output(demo, help="folder to write the result to (default: bigclust-demo)")
    flags.add_running(demo)
    demo.set_defaults(dry_run=False, log="text")

    fit = flags.add_command(commands, "fit", _from_flags, "cluster an input, and write labels, a model and a report")
    flags.add_input(fit)
    flags.add_method(fit)
    start = "start from this model's centres and settings, and keep its cluster ids"
    flags.add_flag(fit, "--warm-start", key="model.warm_start", metavar="MODEL", help=start)
    flags.add_scale(fit)
    flags.add_output(fit, required=True)
    flags.add_roles(fit)

    summary = "label an input with a saved model; a repeated run labels only new and changed files"
    predict = flags.add_command(commands, "predict", _from_flags, summary)
    flags.add_saved_model(predict)
    flags.add_input(predict)
    flags.add_output(predict, required=True)
    unnamed = "if the model was fitted on an array"
    help_texts = {"columns": f"columns to use, in order, {unnamed}", "exclude": f"columns to leave out, {unnamed}"}
    flags.add_roles(predict, "id", "describe", *help_texts, **help_texts)

    run = flags.add_command(commands, "run", _from_file, "run a pipeline file")
    submit = flags.add_command(commands, "submit", _submit, "validate a pipeline file and run it in the background")
    for parser in run, submit:
        parser.add_argument("pipeline", metavar="PIPELINE.yaml", help="pipeline file; flags override its keys")
        parser.add_argument(
            "--var",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="value for ${NAME} in the pipeline file; may be repeated",
        )
        flags.add_output(parser)

    for parser in fit, predict, run, submit:
        flags.add_running(parser, has_seed=parser is not predict)
        group = parser.add_argument_group("checks and logs")
        drift = "exit with 3 if the drift from a saved model's training data exceeds X, such as 0.25"
        flags.add_flag(group, "--max-drift", key="drift.limit", type=float, metavar="X", help=drift)
        group.add_argument("--dry-run", action="store_true", help="print the plan without running it")
        group.add_argument(
            "--log",
            choices=("text", "json"),
            default="text",
            help="format of progress and error messages (default: text)",
        )


def _from_flags(options: argparse.Namespace) -> int:
    return _run(flags.document_of(options), options)


def _from_file(options: argparse.Namespace) -> int:
    from bigclust.pipeline import documents

    document = documents.load(options.pipeline)
    given = dict(documents.split_assignment(assignment, "--var") for assignment in options.var)
    in_file = documents.variables_in(document)  # A flag may override the key that uses one.
    return _run(documents.filled(flags.document_of(options, document), given, in_file), options)


def _submit(options: argparse.Namespace) -> int:
    if options.dry_run or os.environ.get(detach.DETACHED):
        return _from_file(options)
    return detach.submit(options.arguments)


def _demo(options: argparse.Namespace) -> int:
    from bigclust.io.locations import Location
    from bigclust.pipeline.demo import SEGMENTS, write_demo_lake
    from bigclust.pipeline.unused import refuse_unused

    defaults = {"model": {"n_clusters": len(SEGMENTS)}, "output": {"path": "bigclust-demo"}}
    document = flags.document_of(options, defaults)
    refuse_unused(document, ["input"], "the demo, which makes its own input")
    document["input"] = {"path": f"{document['output']['path']}/data", "id": "customer_id"}
    write_demo_lake(Location.of(document["input"]["path"]))
    return _run(document, options)


def _run(document: dict[str, Any], options: argparse.Namespace) -> int:
    from bigclust.pipeline.progress import log_json, show_progress
    from bigclust.pipeline.run import run
    from bigclust.pipeline.settings import Pipeline
    from bigclust.report.terminal import cluster_table

    if options.dry_run:
        from bigclust.pipeline.inspection import plan

        text = "\n\n".join(map(plan, Pipeline.all_of(document)))
        log_json("note", message=text) if options.log == "json" else flags.say(text)
        return 0
    with show_progress(options.log) as progress:
        outcomes = run(document, progress, detach.detach if os.environ.get(detach.DETACHED) else None)
    for folder, record in outcomes:
        if options.log == "json":
            figures = {key: record[key] for key in _LOGGED_KEYS if key in record}
            log_json("finished", folder=folder, **figures, drift=record.get("drift", {}).get("score"))
            continue
        inertia = f", inertia {record['inertia']:.6g}" if "inertia" in record else ""
        flags.say(f"{record['n_rows']:,} rows in {record['n_clusters']:,} clusters{inertia}.")
        flags.say(cluster_table(record))
        report = f". Open {folder}/report.html" if "report.html" in record["files"] else ""
        flags.say(f"The result is in {folder}{report}")
        if drift := record["past_drift_limit"]:
            flags.say(f"bigclust: drift is past the limit. {drift}", sys.stderr)
    return 3 if any(record["past_drift_limit"] for _, record in outcomes) else 0
