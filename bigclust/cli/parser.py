"""The commands and their flags, most of which set one key of a pipeline. This imports no large library."""

import argparse
from contextlib import suppress
from typing import Any

from bigclust import __version__
from bigclust.registry import METHODS

KEY_PREFIX = "key:"
"""Marks the parsed flags that set a key of the pipeline."""

_ROLES = {
    "columns": "columns to cluster by (default: chosen automatically, with the reasons printed)",
    "exclude": "columns to leave out",
    "categorical": "columns to treat as categorical, whatever their type",
    "coordinates": "columns to cluster by without scaling them",
    "id": "id columns, which are copied to the output and not clustered",
    "weight": "column of sample weights",
    "known": "column of partial class labels, for a semi-supervised mixture",
    "describe": "columns to profile in the report, and not to cluster by; free text gives keywords",
}
_BY = "fit one preparation and model for each group of rows that share these columns' values"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bigclust",
        description="Cluster data that does not fit in memory. Start with `bigclust demo`; each command has --help.",
        epilog="Exit codes: 0 success, 1 the run failed, 2 invalid input or settings, 3 drift exceeds the limit.",
    )
    parser.add_argument("--version", action="version", version=f"bigclust {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_jobs(commands)
    status = _add_command(commands, "status", "detach:status", "show how the latest run in a result folder went")
    status.add_argument("folder", metavar="DIR", help="result folder of the run")
    _add_data_commands(commands)
    _add_export(commands)
    summary = "compile the kernels ahead of time, as when building an image"
    _add_command(commands, "compile", "commands:compile_ahead", summary)
    return parser


def _add_jobs(commands: Any) -> None:
    """Add the commands that write a result folder."""
    demo = _add_command(commands, "demo", "commands:demo", "generate a million synthetic customers and cluster them")
    _add_output(demo, help="folder to write the result to (default: bigclust-demo)")
    _add_running(demo)
    demo.set_defaults(dry_run=False, log="text")

    fit = _add_command(
        commands, "fit", "commands:from_flags", "cluster an input, and write labels, a model and a report"
    )
    _add_input(fit)
    _add_method(fit)
    start = "start from this model's centres and settings, and keep its cluster ids"
    _add_flag(fit, "--warm-start", "model.warm_start", start, metavar="MODEL")
    match = "number the clusters by their overlap with this model's, and write how rows moved between the two"
    _add_flag(fit, "--match-ids", "model.match_ids", match, metavar="MODEL")
    _add_scale(fit)
    _add_output(fit, required=True)
    _add_roles(fit, *_ROLES, "by", by=_BY)

    summary = "label an input with a saved model; a repeated run labels only new and changed files"
    predict = _add_command(commands, "predict", "commands:from_flags", summary)
    _add_saved_model(predict)
    _add_input(predict)
    _add_output(predict, required=True)
    unnamed = "if the model was fitted on an array"
    help_texts = {"columns": f"columns to use, in order, {unnamed}", "exclude": f"columns to leave out, {unnamed}"}
    _add_roles(predict, "id", "describe", *help_texts, **help_texts)

    run = _add_command(commands, "run", "commands:from_file", "run a pipeline file")
    submit = _add_command(commands, "submit", "detach:submit", "validate a pipeline file and run it in the background")
    for parser in run, submit:
        parser.add_argument("pipeline", metavar="PIPELINE.yaml", help="pipeline file; flags override its keys")
        parser.add_argument(
            "--var",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="value for ${NAME} in the pipeline file; may be repeated",
        )
        _add_output(parser)

    for parser in fit, predict, run, submit:
        _add_running(parser, has_seed=parser is not predict)
        group = parser.add_argument_group("checks and logs")
        drift = "exit with 3 if the drift from a saved model's training data exceeds X, such as 0.25"
        _add_flag(group, "--max-drift", "drift.limit", drift, type=float, metavar="X")
        group.add_argument("--dry-run", action="store_true", help="print the plan without running it")
        group.add_argument(
            "--log",
            choices=("text", "json"),
            default="text",
            help="format of progress and error messages (default: text)",
        )


def _add_data_commands(commands: Any) -> None:
    """Add the commands that inspect an input or write a dataset from it."""
    summary = "show how each column would be prepared, and the memory that a run would need"
    inspect = _add_command(commands, "inspect", "commands:inspect", summary)
    _add_input(inspect)
    _add_method(inspect)
    _add_scale(inspect)
    _add_roles(inspect, *_ROLES, "by", by=_BY)

    summary = "copy an input to Zarr or Parquet, chunked for clustering"
    convert = _add_command(commands, "convert", "commands:convert", summary)
    _add_input(convert)
    _add_flag(convert, "OUT", "output.path", "path of the copy, which must end in .zarr or .parquet")
    _add_overwrite(convert)
    _add_scale(convert, auto="standardises a table's columns; a Parquet copy is never scaled")
    _add_roles(convert)

    summary = "write a distance matrix as Zarr, or each row's neighbours as Parquet"
    distances = _add_command(commands, "distances", "commands:distances", summary)
    _add_distance_flags(distances)

    summary = "find the rows that are near-duplicates of others, and choose which to keep"
    dedup = _add_command(commands, "dedup", "commands:dedup", summary)
    _add_dedup_flags(dedup)

    summary = "copy an input, with its missing values imputed by a mixture model"
    impute = _add_command(commands, "impute", "commands:impute", summary)
    _add_saved_model(impute)
    _add_input(impute)
    _add_flag(impute, "OUT", "output.path", "path of the copy, which must end in .parquet")
    _add_overwrite(impute)
    _add_roles(impute, "id")

    for parser in inspect, convert, distances, dedup, impute:
        _add_running(parser, has_seed=False, has_cluster=parser is not inspect)


def _add_export(commands: Any) -> None:
    export = _add_command(
        commands, "export", "commands:export", "print a SQL query that labels a table as predict would"
    )
    export.add_argument("model", metavar="MODEL", help="result folder or saved model")
    export.add_argument("--to", choices=["sql"], default="sql", help="what to write (default: sql)")
    _add_flag(
        export, "--table", "output.sql.table", "table to label, such as shop.sales", metavar="NAME", required=True
    )
    dialects = "duckdb (the default) or postgres; or, untested, bigquery, databricks, snowflake or spark"
    _add_flag(export, "--dialect", "output.sql.dialect", dialects, metavar="D")
    _add_flag(
        export, "--label-column", "output.sql.label_column", "name of the added column (default: cluster)", metavar="A"
    )
    columns = "the table's columns in order, or its one list column, if the model was fitted on an array"
    export.add_argument("--columns", type=_names, action="extend", metavar="A,B", help=columns)
    export.set_defaults(set=[])


def _add_distance_flags(parser: Any) -> None:
    _add_input(parser)
    _add_flag(parser, "OTHER", "other", "second input to compare with (default: INPUT itself)", nargs="?")
    _add_flag(parser, "--out", "output.path", "output folder", metavar="PATH", required=True)
    _add_overwrite(parser)
    metric = "distance metric (default: euclidean); give its parameters with --set model.NAME=VALUE"
    _add_flag(parser, "--metric", "model.metric", metric, metavar="M")
    _add_flag(parser, "--kernel", "model.kernel", "write this kernel's similarities in place of distances", metavar="K")
    edges = parser.add_argument_group(
        "sparse output (an edge list of source, target and distance in place of the matrix)"
    )
    _add_flag(edges, "--neighbors", "model.n_neighbors", "write each row's K nearest neighbours", type=int, metavar="K")
    _add_flag(
        edges, "--radius", "model.radius", "write the pairs of rows that are at most R apart", type=float, metavar="R"
    )
    recall = "search approximately, for this share of the true edges, such as 0.95 (default: an exact search)"
    _add_flag(edges, "--recall", "model.recall", recall, type=float, metavar="SHARE")
    _add_scale(parser, auto="does not scale the columns")
    ids = "id columns, which are left out of the distances and copied to an edge list"
    _add_roles(parser, "columns", "exclude", "categorical", "coordinates", "id", id=ids)


def _add_dedup_flags(parser: Any) -> None:
    _add_input(parser)
    threshold = "drop a row if a kept one is at most this far away"
    _add_flag(parser, "--threshold", "model.threshold", threshold, type=float, metavar="T", required=True)
    _add_flag(parser, "--metric", "model.metric", "distance metric (default: euclidean)", metavar="M")
    priority = "column whose highest value marks the row to keep (default: keep the earliest)"
    _add_flag(parser, "--priority", "model.priority", priority, metavar="A")
    recall = "share of the close pairs to find; 1 is an exact search (default: 0.99)"
    _add_flag(parser, "--recall", "model.recall", recall, type=float, metavar="SHARE")
    _add_scale(parser, auto="does not scale the columns")
    _add_flag(parser, "--out", "output.path", "folder to write the result to", metavar="DIR", required=True)
    _add_overwrite(parser)
    _add_flag(parser, "--no-report", "output.report", "do not write report.html", action="store_false")
    shown = "columns to show in the report's examples (default: the first three of text)"
    _add_roles(parser, "columns", "exclude", "categorical", "coordinates", "id", "describe", describe=shown)


def _add_command(commands: Any, name: str, handler: str, summary: str) -> Any:
    """Add a subcommand and return its parser. `handler` names the function that runs it, as "module:function"."""
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(handler=handler)
    return parser


def _add_flag(parser: Any, name: str, key: str, help: str, **options: Any) -> None:
    """Add a flag or a positional argument whose value, if it is given, sets the pipeline's dotted `key`."""
    if name.startswith("-"):
        parser.add_argument(name, dest=KEY_PREFIX + key, default=argparse.SUPPRESS, help=help, **options)
    else:
        parser.add_argument(KEY_PREFIX + key, metavar=name, help=help, **options)


def _add_input(parser: Any) -> None:
    _add_flag(parser, "INPUT", "input.path", "file, folder, glob pattern or URL of a table or an array")
    missing = "extra missing-value markers, as in --missing=-9999,n/a; an empty list turns off their detection"
    _add_flag(parser, "--missing", "input.missing", missing, type=_names, action="extend", metavar="X,Y")
    features = "for an N-d array, the dimensions that make a row's features; the others give the cells of a label map"
    _add_flag(parser, "--features", "input.features", features, type=_names, action="extend", metavar="DIM[,DIM]")
    variable = "the variables of a Zarr group to cluster by"
    _add_flag(parser, "--variable", "input.variable", variable, type=_names, action="extend", metavar="NAME")


def _add_saved_model(parser: Any) -> None:
    _add_flag(parser, "MODEL", "model.path", "result folder or saved model")


def _add_method(parser: Any) -> None:
    count = "number of clusters (default: 8 for most methods); give auto or a range such as 2:40 to have it chosen"
    _add_flag(parser, "-k", "model.n_clusters", count, type=_count, metavar="K")
    names = f"clustering method: {', '.join(METHODS)} (default: kmeans)"
    _add_flag(parser, "--method", "model.method", names, choices=METHODS, metavar="NAME")


def _add_overwrite(parser: Any) -> None:
    _add_flag(parser, "--overwrite", "overwrite", "replace the output of an earlier run", action="store_true")


def _add_output(parser: Any, help: str = "folder to write the result to", required: bool = False) -> None:
    _add_flag(parser, "--out", "output.path", help, metavar="DIR", required=required)
    _add_overwrite(parser)
    _add_flag(parser, "--no-report", "output.report", "do not write report.html", action="store_false")
    kept = "input columns to copy beside the labels, or all"
    _add_flag(parser, "--keep-columns", "output.keep_columns", kept, type=_names, action="extend", metavar="A,B")


def _add_roles(parser: Any, *only: str, **help_texts: str) -> None:
    group = parser.add_argument_group("column roles")
    for role in only or _ROLES:
        text, metavar = (_ROLES | help_texts)[role], "A" if role in ("weight", "known") else "A,B"
        _add_flag(group, f"--{role}", f"input.{role}", text, type=_names, action="extend", metavar=metavar)


def _add_scale(parser: Any, auto: str = "standardises a table's columns") -> None:
    choices = "auto", "standard", "minmax", "none"
    _add_flag(
        parser,
        "--scale",
        "prepare.scale",
        f"how to scale numeric columns (default: auto, which {auto})",
        choices=choices,
    )
    weights = "each column's weight in the squared distance, after scaling (default: 1)"
    _add_flag(parser, "--column-weights", "prepare.column_weights", weights, type=_weights, metavar="A=2,B=0.5")
    basis = (
        "treat each row as a curve, and project it on this basis; --set prepare.curves.z_normalize=true is one option"
    )
    _add_flag(parser, "--curves", "prepare.curves.basis", basis, choices=("bspline", "fourier"))
    _add_flag(parser, "--times", "prepare.curves.times", "column of lists with the times of the curves", metavar="A")


def _add_running(parser: Any, *, has_seed: bool = True, has_cluster: bool = True) -> None:
    group = parser.add_argument_group("execution")
    any_key = "set any pipeline key, such as model.max_iter=50; may be repeated"
    group.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=any_key)
    if has_cluster:
        cluster = "Dask cluster to run on, as a cluster file or a scheduler's address"
        _add_flag(group, "--cluster", "cluster", cluster, metavar="C")
    _add_flag(group, "--memory", "memory", "memory limit for each process, such as 4GB", metavar="SIZE")
    if has_seed:
        _add_flag(group, "--seed", "seed", "random seed (default: 0)", type=int, metavar="N")


def _count(text: str) -> int | str:
    """Parse an integer. Other text, such as `auto` or a range, is left for the method to validate."""
    return int(text) if text.lstrip("-").isdecimal() else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _weights(text: str) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in _names(text)]
    with suppress(ValueError):
        weights = {name.strip(): float(number) for name, _, number in pairs if name}
        if len(weights) == len(pairs):
            return weights
    raise argparse.ArgumentTypeError(f"give one number for each column, as in a=2,b=0.5, not {text!r}")
