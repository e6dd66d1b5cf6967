"""The one check that an output would neither replace an input nor be read as part of it."""

import glob
import os
import re
from collections.abc import Collection
from contextlib import suppress

from fsspec.utils import glob_translate

from bigclust.core.errors import InputError
from bigclust.core.source import Source
from bigclust.io.listing import is_hidden
from bigclust.io.locations import Location

_TYPICAL_FILES = "run.json", "labels/part.parquet", "labels/key=value/part.parquet", "model/centers.csv"
FINGERPRINTS = "_fingerprints"
RESULT_FOLDERS = "labels", "labels.zarr", "model", ".bigclust", FINGERPRINTS
"""The folders of a result whose contents a run may replace."""


def check_apart(output: Location, given: Location, owned: Collection[str] | None = None) -> None:
    """Raise if `output` overlaps the input path or pattern `given`, once symbolic links are resolved.

    Only the entries of the output that are `owned` are ever replaced. None means all of it.
    """
    target, is_pattern = _resolved(output), glob.has_magic(given.path) and not given.is_web and not given.exists()
    base = given
    while is_pattern and glob.has_magic(base.path):
        base = base.parent
    _check_is_not_replaced(output, target, given.shown, root := _resolved(base), owned)
    if (steps := _steps_below(root, target)) is None or any(map(is_hidden, steps)):
        return
    if is_pattern:
        matches = re.compile(glob_translate(given.path[len(base.path) + 1 :])).match
        files = _TYPICAL_FILES if owned is not None else ("part.parquet", "key=value/part.parquet")
        paths = [[*steps, *file.split("/")] for file in files]
        if not any(matches("/".join(path[: end + 1])) for path in paths for end in range(len(path))):
            return
    raise InputError(f"{output.shown} is inside the input {given.shown}, so what is written would be read as data.")


def check_source_apart(output: Location, source: Source, owned: Collection[str] | None = None) -> None:
    """Do as `check_apart` for an open input, whose files a link or a table's log may have put anywhere."""
    if source.location:
        check_apart(output, source.location, owned)
    target = _resolved(output)
    for file in getattr(source, "files", ()):
        _check_is_not_replaced(output, target, file.location.shown, _resolved(file.location), owned)


def check_outside_results(output: Location) -> None:
    """Raise if `output` is, or lies in, the labels or the model of another result, whose readers would then fail."""
    place = Location.of(os.path.realpath(output.path)) if output.is_local else output
    while (parent := place.parent).name and parent.path != place.path:
        if place.name in RESULT_FOLDERS and _holds_a_result(parent):
            raise InputError(f"{output.shown} belongs to a result, in {parent.shown}. Choose another folder.")
        place = parent


def _holds_a_result(folder: Location) -> bool:
    with suppress(InputError, OSError):  # A job may have no right to read above its output.
        return (record := folder / "run.json").exists() and b'"fingerprint"' in record.read()
    return False


def _check_is_not_replaced(output: Location, target: str, shown: str, path: str, owned: Collection[str] | None) -> None:
    steps = _steps_below(target, path)
    if steps is not None and (owned is None or (steps and steps[0] in owned)):
        raise InputError(f"Writing to {output.shown} would replace the input {shown}. Choose another output.")


def _resolved(location: Location) -> str:
    return os.path.realpath(location.path or "/") if location.is_local else location.url


def _steps_below(folder: str, path: str) -> list[str] | None:
    """Return the names that lead from `folder` down to `path`, or None if it lies elsewhere."""
    folder = folder.rstrip("/")
    return path[len(folder) :].split("/")[1:] if f"{path}/".startswith(f"{folder}/") else None
