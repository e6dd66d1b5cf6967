"""Retries storage operations after transient errors, and reports failures without credentials."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from bigclust.core.errors import InputError, RunError
from bigclust.io.transient import is_transient

Item = TypeVar("Item")

_RETRY_DELAYS = 0.2, 1, 3, 8
"""The seconds to wait before each retry. They were chosen to outlast a brief outage."""


def redact(text: str) -> str:
    """Return `text` with the passwords and signed queries removed from any URL in it."""
    text = re.sub(r"(://)[^/\s]*:[^\s]*@", r"\1", text)
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def retry_delays() -> tuple[float | None, ...]:
    """Return the seconds to wait after each failed attempt, with None for the last."""
    return (*_RETRY_DELAYS, None)


def iterate_with_retries(items: Callable[[], Iterator[Item]], shown: str, verb: str = "read") -> Iterator[Item]:
    """Yield from `items()`. After a transient error, call it again and skip the items already yielded."""
    n_yielded = 0
    for delay in retry_delays():
        try:
            with classifying_errors(f"Cannot {verb} {shown}"):
                for item in islice(items(), n_yielded, None):
                    n_yielded += 1
                    yield item
            return
        except RunError as error:
            if delay is None or isinstance(error, InputError):  # A file that is being written must be listed again.
                raise
            time.sleep(delay)


def with_retries(action: Callable[[], Item], shown: str, verb: str = "read") -> Item:
    """Return `action()`, retrying after transient storage errors. `shown` and `verb` go into the error message."""
    [result] = iterate_with_retries(lambda: iter([action()]), shown, verb)
    return result


@contextmanager
def classifying_errors(failure: str) -> Iterator[None]:
    """Re-raise a transient error as `RunError` and any other as `InputError`, with `failure` before its message."""
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:
        kind = RunError if is_transient(error) else InputError
        reason = re.sub(r"\s*\x1b\[\d+m↳\x1b\[0m", ":", str(error)).strip()  # deltalake draws its causes in colour.
        if kind is InputError and isinstance(error, FileNotFoundError) and " " not in reason:  # It has only a path.
            reason = "there is no such file, folder or bucket."
        raise kind(redact(f"{failure}: {reason or type(error).__name__}")) from error
