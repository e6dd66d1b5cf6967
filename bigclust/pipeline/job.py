"""What every job on one model does: it labels rows as its backlog asks, describes them, and publishes the result."""

import platform
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.fit import drift
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.fitted import Fitted
from bigclust.io.files import natural_order
from bigclust.io.label_maps import LabelMap
from bigclust.io.logs.delta_writing import stage_commit
from bigclust.io.overlap import FINGERPRINTS
from bigclust.pipeline.backlog import Backlog
from bigclust.pipeline.centres import write_centres
from bigclust.pipeline.changes.account import Account
from bigclust.pipeline.changes.files import fingerprint_files, label_files, with_fingerprints, with_labels
from bigclust.pipeline.findings import grid_record, result_record, row_notes
from bigclust.pipeline.history import extended_history, latest_drift, next_batch, score_drift
from bigclust.pipeline.labelling import Labelled, Labeller, only_ids
from bigclust.pipeline.moves import MOVES_FILE
from bigclust.pipeline.settings import Pipeline
from bigclust.report.described import described_columns
from bigclust.report.extras import read_extras
from bigclust.report.profile import ClusterProfile
from bigclust.report.samples import ClusterSamples
from bigclust.store.publisher import Publisher

_KINDS = "n_appended", "n_corrected", "n_rewritten"
_LIBRARIES = "bigclust", "numpy", "numba", "dask", "pyarrow"


class Job(ABC):
    def __init__(self, pipeline: Pipeline, folder: Publisher, shared: Dataset | None = None) -> None:
        """Raise for whatever can be known to be wrong before any row is read. A fit reuses a `shared` input."""
        self._started, self.pipeline, self.folder = time.perf_counter(), pipeline, folder
        self._timings: dict[str, float] = {}
        self.backlog = backlog = Backlog(pipeline, folder.earlier, shared)
        self.dataset, self._saved = backlog.dataset, backlog.saved
        self._is_incremental = pipeline.is_incremental
        self._expired: Sequence[str] = ()
        written = {"labels", "labels.zarr", FINGERPRINTS, *(["model"] if pipeline.is_fit else []), *backlog.reports}
        written |= {MOVES_FILE} if pipeline.match_ids else set()
        if pipeline.is_fit and not (folder.earlier or pipeline.overwrite) and "model.json" in folder.location.names():
            raise InputError(f"{folder.location.shown} holds a saved model, which a fit would hide. Add --overwrite.")
        # The user may have added files to an earlier result's folders, but those must not be mixed with a first one.
        folder.check_free(list(written - {name.partition("/")[0] for name in (folder.earlier or {}).get("files", ())}))

    def run(self, engine: Engine) -> dict[str, Any]:
        """Do the work, and return what is in run.json."""
        self._engine, self._progress = engine, engine.progress
        with explaining_emptiness(self.dataset):
            record = self._work(engine)
        for line in *row_notes(record), *(f"Warning: {warning}" for warning in record["warnings"]):
            engine.progress.tell(line)
        return record

    def keep_result(self) -> dict[str, Any]:
        """Return run.json when no label is to change, having brought its input and its verdict on drift up to date."""
        earlier = self.folder.earlier
        assert earlier is not None
        changes = {"input": self.backlog.input_record, "past_drift_limit": self._past_drift_limit(earlier)}
        if all(earlier[key] == value for key, value in changes.items()):
            return earlier
        return self.folder.publish(earlier | changes | {"token": self.folder.lease.token}, earlier["files"])

    def _past_drift_limit(self, record: dict[str, Any]) -> str | None:
        """Return the finding that exceeds the user's limit, if one does."""
        files, settings = {entry["file"] for entry in self.dataset.source.manifest()}, self.pipeline.drift
        score, finding = latest_drift(record, files, self.backlog.scope, settings["ignore"])
        return finding if score > settings.get("limit", score) else None

    @abstractmethod
    def _work(self, engine: Engine) -> dict[str, Any]:
        """Stage and publish the result."""

    def _compare(self, engine: Engine, raw: Blocks) -> Account:
        seen = self.backlog.seen(is_incremental=self._is_incremental)
        raw = raw.map(partial(only_ids, self.dataset.roles.id))
        account = seen.compare(engine, self.dataset.source, raw, self.folder.stage)
        self._expired = account.expired
        return account

    def _label(self, engine: Engine, raw: Blocks, labeller: Labeller, account: Account) -> Labelled:
        self._described = described_columns(engine, self.dataset, labeller.fitted.preparation)
        self._label_map = LabelMap.create(self.folder.stage / "labels.zarr", raw.grid) if raw.grid else None
        labeller = labeller._replace(label_map=self._label_map, n_described_columns=len(self._described.names))
        return self._write_labels(engine, raw, labeller, account)

    def _write_labels(self, engine: Engine, raw: Blocks, labeller: Labeller, account: Account) -> Labelled:
        labeller = labeller._replace(
            kept=tuple(dict.fromkeys(self.backlog.kept_columns + self.backlog.by)),
            ids=self.dataset.roles.id,
            delta_token=self.folder.lease.token if self.pipeline.writes_delta else "",
            folders_with_corrections=account.kinds.folders_with_corrections(),
        )
        with self._timed("label"):
            labelled = labeller.label_all(engine, raw, account.fingerprints)
            if self.pipeline.output.get("labels") == "zarr" and not raw.grid:
                labeller.write_zarr(engine, raw)
        return labelled

    def _profile(self, fitted: Fitted, labelled: Labelled) -> ClusterProfile:
        """Read the columns that are only described, which is the last use of the input, and profile the clusters."""
        source = self.dataset.source
        samples = ClusterSamples(fitted.described, source.columns, labelled.statistics, grid=source.grid)
        with self._timed("describe"):
            extras = read_extras(self._engine, self.dataset, self._described, samples)
        source.check_unchanged()
        return ClusterProfile(samples, extras, self.pipeline.k_is_default)

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        profile, grid = self._profile(fitted, labelled), self.dataset.source.grid
        facts |= grid_record(grid, labelled.statistics) if grid else {}
        self._progress.advance("Describing the clusters", 0, 0)
        with self._timed("verdict"):
            verdict = profile.verdict
        if "choice" in facts:
            facts["choice"] = verdict.reconciled_choice(facts["choice"])
        if self.pipeline.is_fit:
            warnings = verdict.reconciled_warnings(warnings)
        warnings = [*profile.extras.warnings, *warnings]
        record = result_record(fitted, labelled.statistics, facts | profile.record(), warnings) | self._particulars()
        if self.backlog.reports:
            from bigclust.report.page import render_report  # Matplotlib is slow to import.

            self._progress.advance("Drawing the report", 0, 0)
            with self._timed("report"):
                page = render_report(record, profile, self.folder.location.shown, self._label_map)
                (self.folder.stage / "report.html").write(page)
        return self._swap_in(record, fitted, labelled, [])

    def _stage_model(self, fitted: Fitted, labelled: Labelled) -> None:
        self._progress.advance("Saving the model", 0, 0)
        fitted.save(folder := self.folder.stage / "model")
        self._stage_query(fitted)
        centres = partial(write_centres, fitted.described, self.dataset.source.columns, labelled.statistics)
        (folder / "centers.csv").write_with(centres)

    def _stage_query(self, fitted: Fitted) -> None:
        if self.pipeline.sql:
            (self.folder.stage / "model/query.sql").write(self.pipeline.sql.query(fitted).encode())

    def _drift(self, training: drift.Snapshot, fitted: Fitted, labelled: Labelled) -> dict[str, Any]:
        if not fitted.model.measures_from_centres:  # A training row's nearest row was often itself.
            training = replace(training, distances=None)
        return score_drift(fitted.described.preparation, training, labelled.tallies, self.pipeline.drift["ignore"])

    def _swap_in(self, record: dict[str, Any], fitted: Fitted, new: Labelled | None, kept: list[str]) -> dict[str, Any]:
        earlier, increment, model = self.folder.earlier or {}, self.backlog.increment, fitted.digest()
        history = self.backlog.history
        written = with_labels(increment.fresh, new.files if new else (), batch=next_batch(history))
        manifest = increment.kept + with_fingerprints(written, new.fingerprints if new else ())
        # Labelling into the folder that holds this very model, by whatever path, must not delete it.
        is_same = earlier and earlier["labelling"]["model"] == model
        if not self.pipeline.is_fit and (is_same or self.backlog.holds_the_model()):
            is_updated = "model.json" in (self.folder.stage / "model").names()
            kept = kept + [name for name in earlier["files"] if name.startswith("model/") and not is_updated]
            kept += [MOVES_FILE] if MOVES_FILE in earlier["files"] else []
        counts = zip(_KINDS, new.n_by_kind.tolist() if new else (0, 0, 0), strict=True)
        self._timings["total"] = round(time.perf_counter() - self._started, 3)
        record = record | {
            "n_rows": sum(entry["n_labelled"] for entry in manifest),
            "changes": {**dict(counts), "n_files_gone": len(increment.gone)},
            "labelling": self.backlog.labelling(model),
            "manifest": sorted(manifest, key=lambda entry: natural_order(entry["file"])),
            **({"expired": self._expired} if self._is_incremental else {}),
        }
        record["history"] = extended_history(history, record, self.backlog.scope)
        record["past_drift_limit"] = self._past_drift_limit(record)
        if self.pipeline.writes_delta:
            names = [name for entry in increment.kept for name in entry["labels"]]
            stage_commit(self.folder.stage / "labels", self.folder.location / "labels", names)
        return self.folder.publish(record, kept + label_files(increment.kept) + fingerprint_files(increment.kept))

    def _particulars(self) -> dict[str, Any]:
        self._timings["total"] = round(time.perf_counter() - self._started, 3)
        return {
            "input": self.backlog.input_record,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "timings": self._timings,
            "versions": library_versions(),
            "settings": self.backlog.settings,
            "manifest": self.dataset.source.manifest(),
            "fingerprint": self.backlog.fingerprint,
            "token": self.folder.lease.token,
        }

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._timings[name] = round(time.perf_counter() - started, 3)


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: sys.modules[name].__version__ for name in _LIBRARIES}
