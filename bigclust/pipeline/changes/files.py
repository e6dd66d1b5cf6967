"""Tells which files are new, changed or gone since a folder of labels was last written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

from bigclust.core.errors import InputError
from bigclust.core.source import Source
from bigclust.io.labels import LabelFile
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries
from bigclust.pipeline.changes.fingerprints import FingerprintFile

Entry = dict[str, Any]
"""An input file in a manifest: its `file`, `size`, `version` and `rows`, and later what was written about it."""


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

    @property
    def without_fingerprints(self) -> set[str]:
        """The unchanged files that a fit or version 1 labelled, or whose fingerprints are damaged."""
        return {entry["file"] for entry in self.unchanged if "fingerprints" not in entry and entry["n_labelled"]}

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
            unchanged += [entry] if is_same_file(entry, listed[name]) else []
        elif _is_within(name, scope) and (source.table_version or _is_gone(root / name)):
            gone.append(entry)
        else:
            elsewhere.append(entry)
    done = {entry["file"] for entry in unchanged}
    return Increment([entry for name, entry in listed.items() if name not in done], unchanged, elsewhere, gone)


def with_labels(entries: Iterable[Entry], written: Iterable[LabelFile], **more: Any) -> list[Entry]:
    by_file = {entry["file"]: {**entry, "labels": [], "n_labelled": 0, **more} for entry in entries}
    for name, file, n_rows in written:
        entry = by_file.get(file) or next(iter(by_file.values()))  # A graph's nodes are rows of no one file.
        entry["labels"].append(name)
        entry["n_labelled"] += n_rows
    # A text file that was read by a model's schema was not counted beforehand.
    return [entry | {"rows": entry["n_labelled"]} if entry["rows"] is None else entry for entry in by_file.values()]


def with_fingerprints(entries: Iterable[Entry], written: Sequence[FingerprintFile]) -> list[Entry]:
    """Record the files of fingerprints of each entry that has some, or that has no rows to need any."""
    by_file, digests = defaultdict(list), content_digests(written)
    for own in written:
        by_file[own.file].append([own.name, own.n_rows])
    return [
        entry | {"fingerprints": by_file[name], "content": digests.get(name)}
        if (name := entry["file"]) in digests or not entry["n_labelled"]
        else entry
        for entry in entries
    ]


def content_digests(written: Iterable[FingerprintFile]) -> dict[str, str]:
    """Return a digest of each input file's rows, which does not depend on their order."""
    totals = Counter[str]()
    for own in written:
        totals[own.file] += own.total
    return {name: f"{total % 2**64:016x}" for name, total in totals.items()}


def fingerprint_files(entries: Iterable[Entry]) -> list[str]:
    return [name for entry in entries for name, _ in entry.get("fingerprints", ())]


def without_fingerprints(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key != "fingerprints"}


def label_files(entries: Iterable[Entry]) -> list[str]:
    return [f"labels/{name}" for entry in entries for name in entry["labels"]]


def is_same_file(left: Mapping[str, Any], right: Mapping[str, Any]) -> bool:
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
