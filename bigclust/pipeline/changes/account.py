"""Compares the input with what an earlier result has seen, row by row."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.source import Source, TableChanges
from bigclust.engine import open_engine
from bigclust.io.locations import Location
from bigclust.pipeline.changes.files import Entry, content_digests, is_same_file
from bigclust.pipeline.changes.fingerprints import FingerprintFile, Stretch, write_fingerprints
from bigclust.pipeline.changes.partitions import aged_out, date_of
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
    """The content digests of files that have gone or changed, which are not to count again if they come back."""

    learns: bool = False
    """Whether a model learns from the new rows, so that a mistake about them would last."""

    def compare(self, engine: Engine, source: Source, raw: Blocks, stage: Location) -> Account:
        """Classify the rows of `raw`. They are read only if some file has changed or gone."""
        present = {entry["file"]: entry for entry in source.manifest()}
        listed = present.keys() - set(source.skipped_files)
        same = {e["file"] for e in self.entries if e["file"] in present and is_same_file(e, present[e["file"]])}
        left = [entry for entry in self.entries if entry["file"] not in same and entry["n_labelled"]]
        if unknown := [entry["file"] for entry in left if "fingerprints" not in entry]:
            if self.learns:
                gone = [entry for entry in left if "fingerprints" not in entry and entry["file"] not in present]
                seen = {entry["file"] for entry in self.entries}
                _refuse_compaction(gone, [present[name] for name in sorted(listed - seen)])
            engine.progress.tell(
                f"Warning: {listing(unknown)} left no fingerprints. A changed file's rows count as corrected, and a "
                "new file's as appended."
            )
        kinds = RowKinds(same, corrected_files=listed.intersection(unknown))
        expired = sorted({*self.expired, *(entry["content"] for entry in left if "content" in entry)})
        old = [Stretch(e["file"], self.folder / own, n) for e in left for own, n in e.get("fingerprints", ())]
        if not (old or self.expired) or same >= listed:
            return Account(kinds, None, expired)
        written = engine.fold(raw, write_fingerprints, operator.add, stage, "Looking for rewritten rows")
        same |= {name for name, digest in content_digests(written).items() if digest in self.expired}
        kinds = kinds._replace(rewritten_files=same)
        if old and (new := [own for own in written if own.file not in same]):
            aged = aged_out((entry["file"] for entry in left), listed, present)
            # Fingerprints are small beside the rows, and joining them here needs no storage that workers share.
            with open_engine(engine.plan.budget, engine.progress, local=True) as local:
                local.reserve(engine.plan.cache, "the rows that the run has cached")
                kinds = kinds._replace(mixed=classify_rows(local, old, stage, new, self._log(source), aged))
        return Account(kinds, written, expired)

    def _log(self, source: Source) -> TableChanges:
        is_same_table = source.table_version and self.table_version.get("location") == source.table_version["location"]
        return source.changes_since(self.table_version["version"]) if is_same_table else TableChanges()


def _refuse_compaction(gone: Sequence[Entry], new: Sequence[Entry]) -> None:
    """Raise if, by their dates and lengths, `new` files may hold the rows of `gone` ones that left no fingerprints."""
    for date in dict.fromkeys(date_of(entry["file"]) for entry in new):
        own = [entry for entry in gone if not date or date_of(entry["file"])[: len(date)] == date]
        before = sorted(entry["n_labelled"] for entry in own)
        # A text file's rows have not been counted yet.
        after = [math.inf if one["rows"] is None else one["rows"] for one in new if date_of(one["file"]) == date]
        if before and (sum(before) == sum(after) or (len(before) > 1 and max(after) >= sum(before[:2]))):
            raise InputError(
                f"The stream has no fingerprints of {listing((entry['file'] for entry in own), 3)}, so it cannot tell "
                "whether the new files hold the same rows. If they do, start a new stream with --overwrite. If they "
                "do not, run once without the new files."
            )
