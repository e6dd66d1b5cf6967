"""Retries storage operations after transient errors, and reports failures without credentials."""

import errno
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from bigclust.core.errors import InputError, RunError

Item = TypeVar("Item")

_RETRY_DELAYS = 0.2, 1, 3, 8
"""The seconds to wait before each retry. They were chosen to outlast a brief outage."""
_PERMANENT_ERRNOS = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EINVAL}


def redact(text: str) -> str:
    """Return `text` with the passwords and signed queries removed from any URL in it."""
    text = re.sub(r"(://)[^/\s]*:[^\s]*@", r"\1", text)
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def iterate_with_retries(items: Callable[[], Iterator[Item]], shown: str, verb: str = "read") -> Iterator[Item]:
    """Yield from `items()`. After a transient error, call it again and skip the items already yielded."""
    n_yielded = 0
    for delay in (*_RETRY_DELAYS, None):
        try:
            with _classifying_errors(f"Cannot {verb} {shown}"):
                for item in islice(items(), n_yielded, None):
                    n_yielded += 1
                    yield item
            return
        except RunError:
            if delay is None:
                raise
            time.sleep(delay)


def with_retries(action: Callable[[], Item], shown: str, verb: str = "read") -> Item:
    """Return `action()`, retrying after transient storage errors. `shown` and `verb` go into the error message."""
    [result] = iterate_with_retries(lambda: iter([action()]), shown, verb)
    return result


@contextmanager
def _classifying_errors(failure: str) -> Iterator[None]:
    """Re-raise a transient error as `RunError` and any other as `InputError`, with `failure` before its message."""
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:
        kind = RunError if _is_transient(error) else InputError
        raise kind(redact(f"{failure}: {str(error).strip() or type(error).__name__}")) from error


def _is_transient(error: Exception) -> bool:
    """Return whether the storage failed, rather than the file. Arrow reports corruption as an OSError with no errno."""
    if isinstance(error, OSError):
        return isinstance(error, ConnectionError | TimeoutError) or error.errno not in (None, *_PERMANENT_ERRNOS)
    if isinstance(status := getattr(error, "status", None), int):
        return status in (408, 429) or status >= 500
    library = type(error).__module__.partition(".")[0]
    return library in ("aiohttp", "botocore", "aiobotocore") and "Credentials" not in type(error).__name__
