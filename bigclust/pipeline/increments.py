"""Adding to a folder of labels: which files are new, changed or gone since it was last written."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from operator import itemgetter
from posixpath import dirname
from typing import Any, NamedTuple

from bigclust.core.errors import InputError
from bigclust.core.source import Source
from bigclust.io.labels import LabelFile
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries

Entry = dict[str, Any]
"""Of a manifest: `file`, `size`, `version` and `rows`; once labelled, also `labels` and `n_labelled`."""


class Increment(NamedTuple):
    fresh: list[Entry]
    """The files to label."""
    unchanged: list[Entry]
    """The others at the path given."""
    elsewhere: list[Entry]
    """Files that were labelled earlier, and that this run says nothing of."""
    gone: list[Entry]

    @property
    def kept(self) -> list[Entry]:
        return self.unchanged + self.elsewhere

    def __str__(self) -> str:
        gone = f", {len(self.gone):,} gone, whose labels go too" if self.gone else ""
        return f"Files: {len(self.fresh):,} to label, {len(self.kept):,} labelled already{gone}."


def find_increment(source: Source, scope: str, root: Location, earlier: Sequence[Entry]) -> Increment:
    """Compare the source's files with the `earlier` ones. Only those within `scope`, under `root`, can be gone."""
    listed = {entry["file"]: entry for entry in source.manifest()}
    unchanged, elsewhere, gone = [], [], []
    for entry in earlier:
        name = entry["file"]
        if name in listed:
            unchanged += [entry] if _is_same(entry, listed[name]) else []
        elif _is_within(name, scope) and (source.table_version or _is_gone(root / name)):
            gone.append(entry)
        else:
            elsewhere.append(entry)
    done = {entry["file"] for entry in unchanged}
    return Increment([entry for name, entry in listed.items() if name not in done], unchanged, elsewhere, gone)


def compacted(new: Sequence[Entry], gone: Sequence[Entry]) -> list[str]:
    """The new files that hold exactly as many rows as more files did that have just gone from their folder."""
    found = []
    folders = defaultdict[str, tuple[list[Entry], list[int]]](lambda: ([], []))
    for entry in filter(itemgetter("rows"), new):
        folders[dirname(entry["file"])][0].append(entry)
    for entry in filter(itemgetter("rows"), gone):
        folders[dirname(entry["file"])][1].append(entry["rows"])
    for entries, before in folders.values():
        alike = [entry for entry in entries if entry["rows"] == sum(before)]
        heirs = alike if len(alike) == 1 else entries
        if len(heirs) < len(before) and sum(entry["rows"] for entry in heirs) == sum(before):
            found += [entry["file"] for entry in heirs]
    return found


def with_labels(entries: Iterable[Entry], written: Iterable[LabelFile], **more: Any) -> list[Entry]:
    by_file = {entry["file"]: {**entry, "labels": [], "n_labelled": 0, **more} for entry in entries}
    for name, file, n_rows in written:
        entry = by_file.get(file) or next(iter(by_file.values()))  # A graph's nodes are rows of no one file.
        entry["labels"].append(name)
        entry["n_labelled"] += n_rows
    # A text file that was read by a model's schema was not counted beforehand.
    return [entry | {"rows": entry["n_labelled"]} if entry["rows"] is None else entry for entry in by_file.values()]


def label_files(entries: Iterable[Entry]) -> list[str]:
    return [f"labels/{name}" for entry in entries for name in entry["labels"]]


def _is_same(left: Mapping[str, Any], right: Mapping[str, Any]) -> bool:
    return (left["size"], left["version"]) == (right["size"], right["version"])


def _is_within(name: str, scope: str) -> bool:
    return not scope or name.startswith(f"{scope}/") or fnmatch(name, scope) or fnmatch(name, f"{scope}/*")


def _is_gone(file: Location) -> bool:
    """Ask for the file itself, since a listing can lag. Any answer but "not found" raises."""
    if (info := with_retries(file.info, file.shown)) is None:
        return True
    if info["size"] == 0:
        raise InputError(f"{file.shown} had rows when it was labelled, but is now empty. Restore it, or remove it.")
    return False
