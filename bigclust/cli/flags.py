"""What the commands share: chiefly flags, each of which sets a key of a pipeline."""

import argparse
from collections.abc import Callable
from typing import Any, TextIO

from bigclust.registry import METHODS

_KEY = "key:"
_ROLES = {
    "columns": "use only these; by default they are chosen, and the reasons printed",
    "exclude": "never use these",
    "categorical": "treat these as categories",
    "coordinates": "as --columns, but never scaled",
    "id": "copy these beside the results, and do not use them",
    "weight": "weigh each row by this",
    "known": "the class of each row whose class is known, for mixtures",
}


def add_command(commands: Any, name: str, handle: Callable[[argparse.Namespace], int], meaning: str) -> Any:
    """`handle` returns the exit code."""
    parser = commands.add_parser(name, help=meaning, description=f"{meaning[0].upper()}{meaning[1:]}.")
    parser.set_defaults(handle=handle)
    return parser


def add_flag(parser: Any, *names: str, key: str, **options: Any) -> None:
    """A flag, or an argument, whose value goes to the dotted `key` if it is given."""
    if names[0].startswith("-"):
        parser.add_argument(*names, dest=_KEY + key, default=argparse.SUPPRESS, **options)
    else:
        parser.add_argument(_KEY + key, metavar=names[0], **options)


def add_input(parser: Any) -> None:
    add_flag(parser, "INPUT", key="input.path", help="a file, folder, pattern or URL of a table or an array")
    missing = "further markers of a missing value, as in --missing=-9999,n/a; an empty list turns their detection off"
    add_flag(parser, "--missing", key="input.missing", type=_names, action="extend", metavar="X,Y", help=missing)


def add_saved_model(parser: Any) -> None:
    add_flag(parser, "MODEL", key="model.path", help="a result folder or a saved model")


def add_method(parser: Any) -> None:
    count = "the number of clusters (most methods default to 8); auto, or a range such as 2:40, chooses it"
    add_flag(parser, "-k", key="model.n_clusters", type=_count, metavar="K", help=count)
    names = f"{', '.join(METHODS)} (default: kmeans)"
    add_flag(parser, "--method", key="model.method", choices=METHODS, metavar="NAME", help=names)


def add_overwrite(parser: Any) -> None:
    add_flag(parser, "--overwrite", key="overwrite", action="store_true", help="replace what an earlier run wrote")


def add_output(parser: Any, **options: Any) -> None:
    add_flag(parser, "--out", key="output.path", **{"metavar": "DIR", "help": "the result folder", **options})
    add_overwrite(parser)
    add_flag(parser, "--no-report", key="output.report", action="store_false", help="write no report.html")


def add_roles(parser: Any, *only: str, **meanings: str) -> None:
    group = parser.add_argument_group("roles of columns")
    for role in only or _ROLES:
        options = {"metavar": "A" if role in ("weight", "known") else "A,B", "help": (_ROLES | meanings)[role]}
        add_flag(group, f"--{role}", key=f"input.{role}", type=_names, action="extend", **options)


def add_scale(parser: Any, auto: str = "standardises a table's columns") -> None:
    choices = "auto", "standard", "minmax", "none"
    add_flag(parser, "--scale", key="prepare.scale", choices=choices, help=f"the default, auto, {auto}")


def add_running(parser: Any) -> None:
    group = parser.add_argument_group("running")
    any_key = "any key of a pipeline, such as model.max_iter=50; may be repeated"
    group.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=any_key)
    add_flag(group, "--cluster", key="cluster", metavar="C", help="a cluster file or a scheduler's address")
    add_flag(group, "--memory", key="memory", metavar="SIZE", help="of this process or each worker, such as 4GB")
    add_flag(group, "--seed", key="seed", type=int, metavar="N", help="of all random choices (default: 0)")


def document_of(options: argparse.Namespace, document: dict[str, Any] | None = None) -> dict[str, Any]:
    """The pipeline that the flags describe, on top of `document`."""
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
    from bigclust.pipeline.progress import printable

    print(printable(text), file=file)


def _count(text: str) -> int | str:
    """Anything else is left for the method to judge."""
    return int(text) if text.lstrip("-").isdecimal() else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
