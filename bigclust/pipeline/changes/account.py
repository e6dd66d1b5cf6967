"""Compares the input with what an earlier result has seen, row by row."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import listing
from bigclust.core.source import Source, TableChanges
from bigclust.engine import open_engine
from bigclust.io.locations import Location
from bigclust.pipeline.changes.files import Entry, content_digests, is_same_file
from bigclust.pipeline.changes.fingerprints import FingerprintFile, write_fingerprints
from bigclust.pipeline.changes.matching import Stretch
from bigclust.pipeline.changes.rows import RowKinds, classify_rows


class Account(NamedTuple):
    kinds: RowKinds = RowKinds()
    fingerprints: list[FingerprintFile] | None = None
    """The fingerprints of the rows to label, if the comparison needed them."""
    expired: Sequence[str] = ()
    """`Seen.expired` for the next run."""


class Seen(NamedTuple):
    """The files that an earlier result has seen, and whose labels this run does not simply keep."""

    folder: Location
    entries: Sequence[Entry]
    table_version: Mapping[str, Any]
    """What the earlier run recorded of a table with a log."""
    expired: Collection[str] = ()
    """The content digests of files that had gone before, and that are not to count again if they come back."""

    def compare(self, engine: Engine, source: Source, raw: Blocks, stage: Location) -> Account:
        """Classify the rows of `raw`. They are read only if some file has changed or gone."""
        present = {entry["file"] for entry in source.manifest()}
        gone = [entry for entry in self.entries if entry["file"] not in present and entry["n_labelled"]]
        if unknown := [entry["file"] for entry in gone if "fingerprints" not in entry]:
            engine.progress.tell(f"Warning: {listing(unknown)} left no fingerprints to compare the new files with.")
        expired = sorted({*self.expired, *(entry["content"] for entry in gone if "content" in entry)})
        return self._classify(engine, source, raw, stage)._replace(expired=expired)

    def _classify(self, engine: Engine, source: Source, raw: Blocks, stage: Location) -> Account:
        listed = {entry["file"]: entry for entry in source.manifest() if entry["file"] not in source.skipped_files}
        rewritten, old = set(), list[Stretch]()
        for entry in self.entries:
            name = entry["file"]
            # Without fingerprints, nothing tells a changed file's new rows from its old ones.
            if name in listed and (is_same_file(entry, listed[name]) or "fingerprints" not in entry):
                rewritten.add(name)
            else:
                old += [Stretch(name, self.folder / own, n_rows) for own, n_rows in entry.get("fingerprints", ())]
        if not (old or self.expired) or rewritten == listed.keys():
            return Account(RowKinds(rewritten))
        written = engine.fold(raw, write_fingerprints, operator.add, stage, "Looking for rewritten rows")
        rewritten |= {name for name, digest in content_digests(written).items() if digest in self.expired}
        if not old or not (unknown := [own for own in written if own.file not in rewritten]):
            return Account(RowKinds(rewritten), written)
        # Fingerprints are small beside the rows, and joining them here needs no storage that workers share.
        with open_engine(engine.plan.budget, engine.progress, local=True) as local:
            local.reserve(engine.plan.cache, "the rows that the run has cached")
            mixed = classify_rows(local, old, stage, unknown, self._log(source))
        return Account(RowKinds(rewritten, mixed), written)

    def _log(self, source: Source) -> TableChanges:
        is_same_table = source.table_version and self.table_version.get("location") == source.table_version["location"]
        return source.changes_since(self.table_version["version"]) if is_same_table else TableChanges()
