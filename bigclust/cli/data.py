"""The commands that inspect an input or write a dataset from it: inspect, convert, distances and impute."""

import argparse
from functools import partial
from typing import Any

from bigclust.cli import flags

_ONLY_FOR_JOBS = "models", "drift", "seed", "output.report", "output.labels", "output.format", "output.keep_columns"


def add_commands(commands: Any) -> None:
    summary = "show how each column would be prepared, and the memory that a run would need"
    inspect = flags.add_command(commands, "inspect", _inspect, summary)
    flags.add_input(inspect)
    flags.add_method(inspect)
    flags.add_scale(inspect)
    flags.add_roles(inspect)

    summary = "copy an input to Zarr or Parquet, chunked for clustering"
    convert = flags.add_command(commands, "convert", _convert, summary)
    flags.add_input(convert)
    flags.add_flag(convert, "OUT", key="output.path", help="path of the copy, which must end in .zarr or .parquet")
    flags.add_overwrite(convert)
    flags.add_scale(convert, auto="standardises a table's columns; a Parquet copy is never scaled")
    flags.add_roles(convert)

    summary = "write a distance matrix as Zarr, or each row's neighbours as Parquet"
    distances = flags.add_command(commands, "distances", _distances, summary)
    _add_distance_flags(distances)

    summary = "copy an input, with its missing values imputed by a mixture model"
    impute = flags.add_command(commands, "impute", _impute, summary)
    flags.add_saved_model(impute)
    flags.add_input(impute)
    flags.add_flag(impute, "OUT", key="output.path", help="path of the copy, which must end in .parquet")
    flags.add_overwrite(impute)
    flags.add_roles(impute, "id")

    for parser in inspect, convert, distances, impute:
        flags.add_running(parser, has_seed=False, has_cluster=parser is not inspect)


def _add_distance_flags(parser: Any) -> None:
    flags.add_input(parser)
    flags.add_flag(parser, "OTHER", key="other", nargs="?", help="second input to compare with (default: INPUT itself)")
    flags.add_flag(parser, "--out", key="output.path", metavar="PATH", required=True, help="output folder")
    flags.add_overwrite(parser)
    metric = "distance metric (default: euclidean); give its parameters with --set model.NAME=VALUE"
    flags.add_flag(parser, "--metric", key="model.metric", metavar="M", help=metric)
    flags.add_flag(
        parser,
        "--kernel",
        key="model.kernel",
        metavar="K",
        help="write this kernel's similarities in place of distances",
    )
    edges = parser.add_argument_group(
        "sparse output (an edge list of source, target and distance in place of the matrix)"
    )
    flags.add_flag(
        edges,
        "--neighbors",
        key="model.n_neighbors",
        type=int,
        metavar="K",
        help="write each row's K nearest neighbours",
    )
    flags.add_flag(
        edges,
        "--radius",
        key="model.radius",
        type=float,
        metavar="R",
        help="write the pairs of rows that are at most R apart",
    )
    recall = "search approximately, for this share of the true edges, such as 0.95 (default: an exact search)"
    flags.add_flag(edges, "--recall", key="model.recall", type=float, metavar="SHARE", help=recall)
    flags.add_scale(parser, auto="does not scale the columns")
    flags.add_roles(
        parser,
        "columns",
        "exclude",
        "categorical",
        "coordinates",
        "id",
        id="id columns, which are left out of the distances",
    )


def _document(options: argparse.Namespace, command: str, *unused: str) -> dict[str, Any]:
    """Return the settings that the flags give, having refused any that this command cannot use."""
    from bigclust.pipeline.unused import refuse_unused

    refuse_unused(document := flags.document_of(options), [*unused, *_ONLY_FOR_JOBS], f"`bigclust {command}`")
    return document


def _inspect(options: argparse.Namespace) -> int:
    from bigclust.pipeline.inspection import inspect
    from bigclust.pipeline.settings import Pipeline

    document = _document(options, "inspect", "output", "overwrite", "cluster", "model.path", "model.warm_start")
    flags.say(inspect(Pipeline.of(document | {"output": "."})))
    return 0


def _distances(options: argparse.Namespace) -> int:
    from bigclust.pipeline.distances import run_distances
    from bigclust.pipeline.progress import show_progress

    with show_progress() as progress:
        summary = run_distances(_document(options, "distances", "input.weight", "input.known"), progress)
    flags.say(summary)
    return 0


def _convert(options: argparse.Namespace) -> int:
    from bigclust.pipeline.settings import Pipeline

    return _copy(Pipeline.of(_document(options, "convert", "model")))


def _impute(options: argparse.Namespace) -> int:
    from bigclust.core.errors import InputError
    from bigclust.fit.imputation import write_imputed
    from bigclust.pipeline.settings import Pipeline

    pipeline = Pipeline.of(_document(options, "impute", "prepare", "input.weight", "input.known"))
    if not (target := pipeline.output_location()).path.lower().endswith(".parquet"):
        raise InputError(f"The copy's name must end in .parquet, unlike {target.shown}.")
    fitted = pipeline.load_model()
    assert fitted is not None
    return _copy(pipeline, partial(write_imputed, fitted))


def _copy(pipeline: Any, write: Any = None) -> int:
    from bigclust.pipeline.convert import convert
    from bigclust.pipeline.progress import show_progress

    with show_progress() as progress:
        n_rows = convert(pipeline, progress, write)
    flags.say(f"Wrote {n_rows:,} rows to {pipeline.output_location().shown}")
    return 0
