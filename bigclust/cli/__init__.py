"""The `bigclust` command. Nothing heavy is imported until a command runs."""

import argparse
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bigclust import __version__
from bigclust.cli import data, detach, jobs
from bigclust.cli.flags import say
from bigclust.core.errors import InputError, RunError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bigclust",
        description="Cluster data that does not fit in memory. Start with `bigclust demo`; each command has --help.",
        epilog="Exit codes: 0 done, 1 the run failed, 2 bad input or settings, 3 drift past the limit.",
    )
    parser.add_argument("--version", action="version", version=f"bigclust {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in jobs, detach, data:
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As standard error does: a category's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser, arguments = build_parser(), list(sys.argv[1:] if arguments is None else arguments)
    if not arguments:
        parser.print_help(sys.stderr)
        return 2
    options = parser.parse_args(arguments)
    options.arguments = arguments
    try:
        with _ending_tidily():
            return options.handle(options)
    except InputError as error:
        return _fail(options, str(error), 2)
    except (RunError, OSError, MemoryError, _Terminated) as error:
        return _fail(options, str(error) or type(error).__name__, 1)
    except KeyboardInterrupt:
        return _fail(options, "Interrupted.", 130)


class _Terminated(SystemExit):
    """Not an `Exception`, which libraries might catch."""


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """SIGTERM unwinds the stack, so that a run saves its checkpoint and gives up its folder."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated("Stopped by SIGTERM.")

    is_main = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, stop) if is_main else None
    try:
        yield
    finally:
        if earlier is not None:
            signal.signal(signal.SIGTERM, earlier)


def _fail(options: argparse.Namespace, message: str, code: int) -> int:
    from bigclust.io.files import redact
    from bigclust.pipeline.progress import log_json

    if getattr(options, "log", None) == "json":
        log_json("error", message=redact(message), exit_code=code)
    else:
        say(f"bigclust: error: {redact(message)}", sys.stderr)
    return code
