"""The commands that look at an input, or write a dataset from it."""

import argparse
from functools import partial
from typing import Any

from bigclust.cli import flags


def add_commands(commands: Any) -> None:
    meaning = "show how each column would be treated, and what a run would need"
    inspect = flags.add_command(commands, "inspect", _inspect, meaning)
    flags.add_input(inspect)
    flags.add_method(inspect)
    flags.add_scale(inspect)
    flags.add_roles(inspect)

    meaning = "copy an input to Zarr or Parquet, chunked for clustering"
    convert = flags.add_command(commands, "convert", _convert, meaning)
    flags.add_input(convert)
    flags.add_flag(convert, "OUT", key="output.path", help="ends in .zarr or .parquet")
    flags.add_overwrite(convert)
    flags.add_scale(convert, auto="standardises a table's columns; a Parquet copy is never scaled")
    flags.add_roles(convert)

    meaning = "write a distance matrix as Zarr, or near pairs as Parquet"
    distances = flags.add_command(commands, "distances", _distances, meaning)
    _add_measuring(distances)

    meaning = "copy an input, with its missing cells filled in by a mixture"
    impute = flags.add_command(commands, "impute", _impute, meaning)
    flags.add_saved_model(impute)
    flags.add_input(impute)
    flags.add_flag(impute, "OUT", key="output.path", help="ends in .parquet")
    flags.add_overwrite(impute)
    flags.add_roles(impute, "id")

    for parser in inspect, convert, distances, impute:
        flags.add_running(parser)


def _add_measuring(parser: Any) -> None:
    flags.add_input(parser)
    flags.add_flag(parser, "OTHER", key="other", nargs="?", help="the rows to measure against (default: INPUT's own)")
    flags.add_flag(parser, "--out", key="output.path", metavar="PATH", required=True, help="the folder to write")
    flags.add_overwrite(parser)
    metric = "default: euclidean; its parameters go in --set model.NAME=VALUE"
    flags.add_flag(parser, "--metric", key="model.metric", metavar="M", help=metric)
    flags.add_flag(parser, "--kernel", key="model.kernel", metavar="K", help="write a matrix of similarities instead")
    edges = parser.add_argument_group("an edge list of source, target and distance, in place of the matrix")
    flags.add_flag(edges, "--neighbors", key="model.n_neighbors", type=int, metavar="K", help="each row's K nearest")
    flags.add_flag(edges, "--radius", key="model.radius", type=float, metavar="R", help="the pairs at most R apart")
    flags.add_scale(parser, auto="leaves the columns alone")
    flags.add_roles(parser, "columns", "exclude", "categorical", "coordinates", "id", id="do not use these")


def _inspect(options: argparse.Namespace) -> int:
    from bigclust.pipeline.inspection import inspect
    from bigclust.pipeline.settings import Pipeline

    flags.say(inspect(Pipeline.of(flags.document_of(options, {"output": "."}))))
    return 0


def _distances(options: argparse.Namespace) -> int:
    from bigclust.pipeline.distances import run_distances
    from bigclust.pipeline.progress import show_progress

    with show_progress() as progress:
        summary = run_distances(flags.document_of(options), progress)
    flags.say(summary)
    return 0


def _convert(options: argparse.Namespace) -> int:
    from bigclust.pipeline.settings import Pipeline

    return _copy(Pipeline.of(flags.document_of(options)))


def _impute(options: argparse.Namespace) -> int:
    from bigclust.core.errors import InputError
    from bigclust.fit.imputation import write_imputed
    from bigclust.pipeline.settings import Pipeline

    pipeline = Pipeline.of(flags.document_of(options))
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
