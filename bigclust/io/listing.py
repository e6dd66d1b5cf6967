"""Lists the files of an input. A folder that cannot be listed is an error, and is never taken for an empty one."""

import glob
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from fsspec.utils import glob_translate

from bigclust.core.errors import InputError
from bigclust.io.files import File, natural_order
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries

_LOG_FOLDERS = "metadata", "snapshot"
"""These are listed even where a pattern rules them out, since they may show that a table has a log."""


class Listing(NamedTuple):
    root: Location
    """The folder to which the names are relative."""
    files: list[File]
    """The visible files that match, in natural order."""
    seen: list[str]
    """Every name that was met on the way, hidden ones included."""


def list_files(location: Location) -> Listing:
    """List the visible files at, under or matching `location`."""
    return with_retries(lambda: _list(location), location.shown)


def is_hidden(step: str) -> bool:
    """Return whether readers of a data lake pass over a file or folder of this name."""
    is_marked = step.startswith((".", "~$")) or (step.startswith("_") and "=" not in step)
    return is_marked or step.endswith(("$folder$", "lost+found"))


def _list(location: Location) -> Listing:
    info = location.info()
    # Over HTTP, every address is a file, and a folder is a page of links.
    if info and info["type"] == "file" and (location.is_signed or "html" not in info.get("mimetype", "")):
        name = location.path.partition("?")[0].rpartition("/")[2]
        return Listing(location.parent, [File.of(location, name, info)], [])
    if info:
        return _under(location, lambda _: True, lambda _: True)
    if location.is_signed or not glob.has_magic(location.path):
        raise InputError(f"No such file or folder: {location.shown}")
    root, shown = (re.split(r"[*?\[]", path)[0].rpartition("/")[0] for path in (location.path, location.shown))
    pattern = location.path[len(root) + 1 :]
    steps, whole = pattern.partition("**")[0].rstrip("/").split("/"), re.compile(glob_translate(pattern))
    steps = steps if not pattern.startswith("**") else []

    def could_hold_a_match(folder: str) -> bool:
        return folder.endswith(_LOG_FOLDERS) or all(map(fnmatchcase, folder.split("/"), steps))

    def matches(name: str) -> bool:
        """A file matches if it does itself, or if one of its folders does."""
        return any(whole.match(name[: end.start()]) for end in re.finditer(r"/|$", name))

    base = Location(location.fs, root, shown or ".")
    if not (base.info() and (listing := _under(base, could_hold_a_match, matches)).files):
        raise InputError(f"No files match {location.shown}.")
    return listing


def _under(root: Location, enters: Callable[[str], bool], matches: Callable[[str], bool]) -> Listing:
    found = dict(root.walk(lambda folder: not is_hidden(folder.rpartition("/")[2]) and enters(folder)))
    files = []
    for name, info in found.items():
        if not any(map(is_hidden, name.split("/"))):
            if info["type"] == "link":
                raise InputError(f"{info['name']} is a link to something that does not exist.")
            if info["type"] == "file" and matches(name):
                files.append(File.of(root / name, name, info))
    return Listing(root, sorted(files, key=lambda file: natural_order(file.name)), list(found))
