"""The job that labels new and changed files with a saved model, and scores their drift."""

import operator
from functools import partial
from typing import Any

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import NoRowsError
from bigclust.fit.fitted import Fitted
from bigclust.pipeline.changes.files import with_fingerprints
from bigclust.pipeline.changes.fingerprints import write_fingerprints
from bigclust.pipeline.changes.partitions import partition_groups
from bigclust.pipeline.changes.rows import RowKinds
from bigclust.pipeline.job import Job
from bigclust.pipeline.kept_columns import blocks_with_kept
from bigclust.pipeline.labelling import Labeller, only_ids


class PredictJob(Job):
    def _work(self, engine: Engine) -> dict[str, Any]:
        fitted, increment = self._saved, self.backlog.increment
        assert fitted is not None
        if increment.kept or increment.gone:
            engine.progress.tell(str(increment))
        self._add_fingerprints(engine, fitted)
        self.dataset.source.skipped_files = {entry["file"] for entry in increment.unchanged}
        groups = partition_groups([entry["file"] for entry in increment.fresh], self.backlog.known_files())
        try:
            account = self._compare(engine, raw := blocks_with_kept(self.dataset, fitted, self.backlog.kept_columns))
            fitted = self._updated(engine, fitted, raw, account.kinds)
            labeller = Labeller(fitted, self.folder.stage, True, account.kinds, groups)
            labelled = self._label(engine, raw, labeller, account)
        except NoRowsError:
            if not (self.folder.earlier and any(entry["n_labelled"] for entry in increment.unchanged)):
                raise
            return self._publish_without_rows(self.folder.earlier)
        facts = {"drift": self._drift(fitted.training, fitted, labelled)} if fitted.training else {}
        return self._publish(fitted, labelled, facts, [])

    def _updated(self, engine: Engine, fitted: Fitted, raw: Blocks, kinds: RowKinds) -> Fitted:
        """Return the model that is to label `raw`. Only an incremental one learns from those rows first."""
        return fitted

    def _add_fingerprints(self, engine: Engine, fitted: Fitted) -> None:
        """Read, once, any unchanged files that were labelled without fingerprints, as by a fit or by version 1."""
        increment, source = self.backlog.increment, self.dataset.source
        if lacking := increment.without_fingerprints:
            source.skipped_files = {entry["file"] for entry in source.manifest()} - lacking
            raw, stage = fitted.blocks(self.dataset).map(partial(only_ids, self.dataset.roles.id)), self.folder.stage
            written = engine.fold(raw, write_fingerprints, operator.add, stage, "Fingerprinting earlier files")
            self.backlog.increment = increment._replace(unchanged=with_fingerprints(increment.unchanged, written))

    def _publish_without_rows(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Publish when files have only gone, or the new ones are empty. The last rows labelled stay described."""
        assert self._saved is not None
        record: dict[str, Any] = {**earlier, "n_new_rows": 0, **self._particulars()}
        findings = record.pop("drift", {}).get("findings", ())
        record["warnings"] = [text for text in earlier["warnings"] if text not in findings]
        return self._swap_in(record, self._saved, None, [name for name in earlier["files"] if name == "report.html"])
