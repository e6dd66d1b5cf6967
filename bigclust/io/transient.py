"""Tells a fault of the storage, which may pass, from a fault of the input or the settings, which would recur.

Each library reports these in its own way. None is imported here, since most of them are optional.
"""

import errno
import re

_PERMANENT_ERRNOS = {
    *(errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST),
    *(errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP),
}
_STATUS_ATTRIBUTES = "status", "status_code", "code"  # As aiohttp, Azure and gcsfs call an HTTP status.
_TRANSIENT_CLASSES = {
    "builtins": {"ConnectionError", "TimeoutError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "azure": {"ServiceRequestError", "ServiceResponseError", "IncompleteReadError"},
    "botocore": {"ConnectionError", "HTTPClientError", "IncompleteReadError"},
    "gcsfs": {"ChecksumError"},
    "google": {"TransportError"},
    "pyiceberg": {"ServerError", "ServiceUnavailableError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError"},  # gcsfs raises one of these for a 502.
    "sqlalchemy": {"OperationalError"},
}
_TRANSIENT_TEXT = re.compile(r"non-2xx status code.{0,40}? (408|429|5\d\d) |error sending request|timed out", re.S)
"""deltalake passes on only the text of its store's error."""


def is_transient(error: BaseException) -> bool:
    """Return whether the storage failed. Libraries wrap such errors in others, even in `FileNotFoundError`."""
    return _is_transient_itself(error) or (error.__cause__ is not None and is_transient(error.__cause__))


def _is_transient_itself(error: BaseException) -> bool:
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]
    if any("Certificate" in name for _, name in kinds):
        return False
    if any(name in _TRANSIENT_CLASSES.get(library, ()) for library, name in kinds):
        return True
    if (status := _http_status(error)) is not None:
        return status in (408, 429) or status >= 500
    if isinstance(error, OSError) and error.errno is not None:  # Arrow reports corruption with no errno.
        return error.errno not in _PERMANENT_ERRNOS
    is_from_delta = isinstance(error, OSError) or kinds[0][0] in ("deltalake", "_internal")
    return is_from_delta and bool(_TRANSIENT_TEXT.search(str(error)))


def _http_status(error: BaseException) -> int | None:
    if isinstance(response := getattr(error, "response", None), dict):  # This is botocore's form.
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    statuses = (str(getattr(error, attribute, "")) for attribute in _STATUS_ATTRIBUTES)
    return next((int(status) for status in statuses if re.fullmatch(r"[45]\d\d", status)), None)
