"""The `bigclust` command. Large libraries are imported only when a command runs, so that `--help` is quick."""

import argparse
import atexit
import gc
import io
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bigclust.cli.parser import build_parser
from bigclust.core.errors import InputError, RunError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # Python's own threshold is 700 or 2,000, by version.


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may be unable to encode a category's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _spare_the_garbage_collector()
    parser, arguments = build_parser(), list(sys.argv[1:] if arguments is None else arguments)
    if not arguments:
        parser.print_help(sys.stderr)
        return 2
    options = parser.parse_args(arguments)
    options.arguments = arguments
    try:
        with _raising_on_sigterm():
            return pkgutil.resolve_name(f"bigclust.cli.{options.handler}")(options)
    except InputError as error:
        return _fail(options, str(error), 1 if isinstance(error, RunError) else 2)
    except (RunError, OSError, MemoryError, _Terminated) as error:
        return _fail(options, str(error) or type(error).__name__, 1)
    except KeyboardInterrupt:
        return _fail(options, "Interrupted.", 130)


def _spare_the_garbage_collector() -> None:
    """Keep it from going through the libraries' objects again and again, which took over half a second of each run."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


class _Terminated(SystemExit):
    """Raised on SIGTERM. It is not an `Exception`, so that libraries do not catch it."""


@contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that a run saves its checkpoint and releases its result folder."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated("Stopped by SIGTERM.")

    is_main = threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGTERM, stop) if is_main else None
    try:
        yield
    finally:
        if previous_handler is not None:
            signal.signal(signal.SIGTERM, previous_handler)


def _fail(options: argparse.Namespace, message: str, code: int) -> int:
    from bigclust.io.retries import redact
    from bigclust.pipeline.progress import log_json, say

    if getattr(options, "log", None) == "json":
        log_json("error", message=redact(message), exit_code=code)
    else:
        say(f"bigclust: error: {redact(message)}", sys.stderr)
    return code
