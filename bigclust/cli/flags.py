"""The flags and helpers that the commands share. Most flags set one key of a pipeline."""

import argparse
from collections.abc import Callable
from typing import Any, TextIO

from bigclust.registry import METHODS

_KEY = "key:"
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


def add_command(commands: Any, name: str, handle: Callable[[argparse.Namespace], int], summary: str) -> Any:
    """Add a subcommand and return its parser. `handle` runs the command and returns the exit code."""
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(handle=handle)
    return parser


def add_flag(parser: Any, *names: str, key: str, **options: Any) -> None:
    """Add a flag or a positional argument whose value, if it is given, sets the pipeline's dotted `key`."""
    if names[0].startswith("-"):
        parser.add_argument(*names, dest=_KEY + key, default=argparse.SUPPRESS, **options)
    else:
        parser.add_argument(_KEY + key, metavar=names[0], **options)


def add_input(parser: Any) -> None:
    add_flag(parser, "INPUT", key="input.path", help="file, folder, glob pattern or URL of a table or an array")
    missing = "extra missing-value markers, as in --missing=-9999,n/a; an empty list turns off their detection"
    add_flag(parser, "--missing", key="input.missing", type=_names, action="extend", metavar="X,Y", help=missing)


def add_saved_model(parser: Any) -> None:
    add_flag(parser, "MODEL", key="model.path", help="result folder or saved model")


def add_method(parser: Any) -> None:
    count = "number of clusters (default: 8 for most methods); give auto or a range such as 2:40 to have it chosen"
    add_flag(parser, "-k", key="model.n_clusters", type=_count, metavar="K", help=count)
    names = f"clustering method: {', '.join(METHODS)} (default: kmeans)"
    add_flag(parser, "--method", key="model.method", choices=METHODS, metavar="NAME", help=names)


def add_overwrite(parser: Any) -> None:
    add_flag(parser, "--overwrite", key="overwrite", action="store_true", help="replace the output of an earlier run")


def add_output(parser: Any, **options: Any) -> None:
    add_flag(
        parser, "--out", key="output.path", **{"metavar": "DIR", "help": "folder to write the result to", **options}
    )
    add_overwrite(parser)
    add_flag(parser, "--no-report", key="output.report", action="store_false", help="do not write report.html")
    kept = "input columns to copy beside the labels, or all"
    add_flag(
        parser, "--keep-columns", key="output.keep_columns", type=_names, action="extend", metavar="A,B", help=kept
    )


def add_roles(parser: Any, *only: str, **help_texts: str) -> None:
    group = parser.add_argument_group("column roles")
    for role in only or _ROLES:
        options = {"metavar": "A" if role in ("weight", "known") else "A,B", "help": (_ROLES | help_texts)[role]}
        add_flag(group, f"--{role}", key=f"input.{role}", type=_names, action="extend", **options)


def add_scale(parser: Any, auto: str = "standardises a table's columns") -> None:
    choices = "auto", "standard", "minmax", "none"
    add_flag(
        parser,
        "--scale",
        key="prepare.scale",
        choices=choices,
        help=f"how to scale numeric columns (default: auto, which {auto})",
    )


def add_running(parser: Any, *, has_seed: bool = True, has_cluster: bool = True) -> None:
    group = parser.add_argument_group("execution")
    any_key = "set any pipeline key, such as model.max_iter=50; may be repeated"
    group.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=any_key)
    if has_cluster:
        cluster = "Dask cluster to run on, as a cluster file or a scheduler's address"
        add_flag(group, "--cluster", key="cluster", metavar="C", help=cluster)
    add_flag(group, "--memory", key="memory", metavar="SIZE", help="memory limit for each process, such as 4GB")
    if has_seed:
        add_flag(group, "--seed", key="seed", type=int, metavar="N", help="random seed (default: 0)")


def document_of(options: argparse.Namespace, document: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the pipeline settings that the flags give, applied on top of `document`."""
    from bigclust.pipeline import documents

    document = document or {}
    for name, value in vars(options).items():
        if name.startswith(_KEY):
            documents.assign(document, name.removeprefix(_KEY), value)
    for assignment in options.set:
        key, value = documents.split_assignment(assignment, "--set")
        documents.assign(document, key, documents.parse(value, f"--set {key}"))
    return document


def say(text: str, file: TextIO | None = None) -> None:
    """Print `text` with its control characters escaped."""
    from bigclust.pipeline.progress import printable

    print(printable(text), file=file)


def _count(text: str) -> int | str:
    """Parse an integer. Other text, such as `auto` or a range, is left for the method to validate."""
    return int(text) if text.lstrip("-").isdecimal() else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
