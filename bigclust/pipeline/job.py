"""One model's job, which fits or labels as its backlog asks, and publishes the result."""

import operator
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.core.errors import NoRowsError, listing
from bigclust.engine.lazy import store
from bigclust.fit import drift
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import train
from bigclust.fit.warm_start import carried_over, with_roles_of
from bigclust.fit.weights import counted
from bigclust.io.checksums import digest
from bigclust.io.dataset_writing import create_zarr
from bigclust.io.files import natural_order
from bigclust.pipeline.backlog import Backlog
from bigclust.pipeline.centres import centres_csv
from bigclust.pipeline.changes.account import Account
from bigclust.pipeline.changes.files import fingerprint_files, label_files, with_fingerprints, with_labels
from bigclust.pipeline.changes.fingerprints import FOLDER as FINGERPRINTS
from bigclust.pipeline.changes.fingerprints import write_fingerprints
from bigclust.pipeline.changes.partitions import OTHERS, partition_groups
from bigclust.pipeline.changes.rows import RowKinds
from bigclust.pipeline.commands import choice_record
from bigclust.pipeline.findings import column_notes, row_notes, size_warnings, warnings_of
from bigclust.pipeline.history import extended_history, latest_drift, next_batch, score_drift
from bigclust.pipeline.labelling import Labelled, Labeller
from bigclust.pipeline.settings import Pipeline
from bigclust.report.described import described_columns
from bigclust.report.extras import read_extras
from bigclust.report.profile import ClusterProfile
from bigclust.report.samples import ClusterSamples
from bigclust.store.checkpoints import checkpointing
from bigclust.store.publisher import Publisher

_LIBRARIES = "bigclust", "numpy", "numba", "dask", "pyarrow"
_NO_LABEL = -2
"""What an absent chunk of labels.zarr reads as."""


class Job:
    def __init__(self, pipeline: Pipeline, folder: Publisher, shared: Dataset | None = None) -> None:
        """Raises for whatever can be known to be wrong before any row is read. A fit reuses a `shared` input."""
        self._started, self.pipeline, self.folder = time.perf_counter(), pipeline, folder
        self._timings: dict[str, float] = {}
        self.backlog = backlog = Backlog(pipeline, folder.earlier, shared)
        self.dataset, self._saved = backlog.dataset, backlog.saved
        self._is_incremental, self._expired = bool(pipeline.method and pipeline.method.is_incremental), list[str]()
        written = {"labels", "labels.zarr", FINGERPRINTS, *(["model"] if pipeline.is_fit else []), *backlog.reports}
        # The user may have added files to an earlier result's folders, but those must not be mixed with a first one.
        folder.check_free(list(written - {name.partition("/")[0] for name in (folder.earlier or {}).get("files", ())}))

    def run(self, engine: Engine) -> dict[str, Any]:
        """Do the work, and return what is in run.json."""
        if damaged := self.backlog.damaged:
            engine.progress.tell(
                f"Warning: these files of the earlier result are missing or damaged: {listing(sorted(damaged))}."
            )
        with explaining_emptiness(self.dataset):
            record = self._fit(engine) if self.pipeline.is_fit else self._predict(engine)
        if changes := record.get("warm_start"):
            engine.progress.tell(
                "Clusters "
                + "; ".join(f"{how}: {', '.join(map(str, ids)) or 'none'}" for how, ids in changes.items())
                + "."
            )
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

    def _fit(self, engine: Engine) -> dict[str, Any]:
        pipeline, earlier, account = self.pipeline, self._saved, Account()
        assert pipeline.method is not None
        if earlier and self._is_incremental:
            account = self._compare(engine, earlier.blocks(with_roles_of(self.dataset, earlier.preparation)))
        # Another processor's rounding could send the driver down another path than the checkpoint's.
        machine = _versions(), platform.machine(), np.show_config("dicts")["SIMD Extensions"]
        identity = digest([self.backlog.fingerprint, machine, earlier and earlier.digest()])
        with self._timed("fit"), checkpointing(engine, self.folder.checkpoints, identity):
            unseen = account.kinds.new_rows if self._is_incremental else None
            fitted, prepared, _ = train(
                engine,
                self.dataset,
                pipeline.method,
                pipeline.recipe,
                sweep=pipeline.sweep,
                earlier=earlier,
                unseen=unseen,
            )
        for note in *column_notes(fitted.preparation), *fitted.preparation.notes:
            engine.progress.tell(note)
        labeller = Labeller(fitted.for_training_rows(), self.folder.stage, self._is_incremental, account.kinds)
        labelled = self._label(engine, prepared.raw, labeller._replace(profile=prepared.profile), account)
        fitted = replace(fitted, training=labelled.tallies[OTHERS].snapshot())
        self._stage_model(fitted, labelled)
        facts = {
            **fitted.model.facts(),
            **({"choice": choice_record(fitted.choice, pipeline)} if fitted.choice else {}),
        }
        if earlier and earlier.training:  # The clusters have moved, so only the columns compare.
            facts["drift"] = self._drift(carried_over(earlier, fitted.preparation), fitted, labelled)
        return self._publish(
            fitted, labelled, facts, warnings_of(fitted, prepared) + size_warnings(labelled.statistics, fitted.model)
        )

    def _predict(self, engine: Engine) -> dict[str, Any]:
        fitted, increment = self._saved, self.backlog.increment
        assert fitted is not None
        if increment.kept or increment.gone:
            engine.progress.tell(str(increment))
        self._add_fingerprints(engine, fitted)
        self.dataset.source.skipped_files = {entry["file"] for entry in increment.unchanged}
        groups = partition_groups([entry["file"] for entry in increment.fresh], self.backlog.known_files())
        try:
            account = self._compare(engine, raw := fitted.blocks(self.dataset))
            fitted = self._updated(engine, fitted, raw, account.kinds)
            labelled = self._label(
                engine, raw, Labeller(fitted, self.folder.stage, True, account.kinds, groups), account
            )
        except NoRowsError:
            if not (self.folder.earlier and any(entry["n_labelled"] for entry in increment.unchanged)):
                raise
            return self._publish_without_rows(self.folder.earlier)
        facts = {"drift": self._drift(fitted.training, fitted, labelled)} if fitted.training else {}
        return self._publish(fitted, labelled, facts, [])

    def _updated(self, engine: Engine, fitted: Fitted, raw: Blocks, kinds: RowKinds) -> Fitted:
        """Return the model that is to label `raw`. Only an incremental one learns from those rows first."""
        return fitted

    def _compare(self, engine: Engine, raw: Blocks) -> Account:
        seen = self.backlog.seen(is_incremental=self._is_incremental)
        listed = {entry["file"] for entry in self.dataset.source.manifest()}
        gone = [entry for entry in seen.entries if entry["file"] not in listed]
        self._expired = sorted({*seen.expired, *filter(None, (entry.get("content") for entry in gone))})
        if self._is_incremental and (
            unknown := [e["file"] for e in gone if "fingerprints" not in e and e["n_labelled"]]
        ):
            engine.progress.tell(
                f"Warning: {listing(unknown)} left no fingerprints, so no new file is compared with it."
            )
        return seen.compare(engine, self.dataset.source, raw, self.folder.stage)

    def _add_fingerprints(self, engine: Engine, fitted: Fitted) -> None:
        """Read, once, any unchanged files that were labelled without fingerprints, as by a fit or by version 1."""
        increment, source = self.backlog.increment, self.dataset.source
        lacking = {e["file"] for e in increment.unchanged if "fingerprints" not in e and e["n_labelled"]}
        if lacking:
            source.skipped_files = {entry["file"] for entry in source.manifest()} - lacking
            raw, stage = fitted.blocks(self.dataset), self.folder.stage
            written = engine.fold(raw, write_fingerprints, operator.add, stage, "Fingerprinting earlier files")
            self.backlog.increment = increment._replace(unchanged=with_fingerprints(increment.unchanged, written))

    def _label(self, engine: Engine, raw: Blocks, labeller: Labeller, account: Account) -> Labelled:
        described = described_columns(engine, self.dataset, labeller.fitted.preparation)
        labeller = labeller._replace(n_described_columns=len(described.names))
        with self._timed("label"):
            if account.fingerprints is None:
                labelled = labeller.label_all(engine, raw)
            else:
                labelled = labeller._replace(writes_fingerprints=False).label_all(engine, raw)
                labelled = labelled._replace(fingerprints=account.fingerprints)
            if self.pipeline.output.get("labels") == "zarr":
                raw, n_rows = counted(engine, raw), labelled.statistics.n_rows
                target = self.folder.stage / "labels.zarr"
                array = create_zarr(target, (n_rows,), block_rows(4, n_rows), np.int32, _NO_LABEL, {})
                store(raw, labeller.fitted.clusters, array, engine.plan.threads)
        samples = ClusterSamples(labeller.fitted, self.dataset.source.columns, labelled.statistics)
        with self._timed("describe"):
            self._extras = read_extras(engine, self.dataset, described, samples)
        self.dataset.source.check_unchanged()
        return labelled

    def _stage_model(self, fitted: Fitted, labelled: Labelled) -> None:
        fitted.save(folder := self.folder.stage / "model")
        (folder / "centers.csv").write(centres_csv(fitted, self.dataset.source.columns, labelled.statistics))

    def _drift(self, training: drift.Snapshot, fitted: Fitted, labelled: Labelled) -> dict[str, Any]:
        return score_drift(fitted.preparation, training, labelled.tallies, self.pipeline.drift["ignore"])

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        statistics, preparation = labelled.statistics, fitted.preparation
        samples = ClusterSamples(fitted, self.dataset.source.columns, statistics)
        profile = ClusterProfile(samples, self._extras, self.pipeline.k_is_default)
        with self._timed("verdict"):
            verdict = profile.verdict
        new = zip(preparation.selection.text, statistics.n_new.tolist(), strict=True)
        record = {
            "method": fitted.method,
            "n_rows": statistics.n_rows,
            "n_clusters": fitted.model.n_in_use,
            **facts,
            "n_new_rows": statistics.n_rows,
            "cluster_sizes": statistics.sizes.tolist(),
            "n_unlabelled": statistics.n_rows - int(statistics.sizes.sum()),
            "n_rows_with_missing": statistics.n_with_missing,
            "new_categories": {name: count for name, count in new if count and name not in preparation.verbatim},
            "columns": dict(preparation.treatments),
            "missing_markers": preparation.schema.markers_found(preparation.selection.numbers),
            "left_out": dict(preparation.left_out),
            **profile.record(),
            "warnings": [
                *preparation.warnings,
                *self._extras.warnings,
                *verdict.warnings * self.pipeline.is_fit,
                *warnings,
                *facts.get("drift", {}).get("findings", []),
            ],
            **self._particulars(),
        }
        if self.backlog.reports:
            from bigclust.report.page import render_report  # Matplotlib is slow to import.

            with self._timed("report"):
                (self.folder.stage / "report.html").write(render_report(record, profile, self.folder.location.shown))
        return self._swap_in(record, fitted, labelled, [])

    def _publish_without_rows(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Publish when files have only gone, or the new ones are empty. The last rows labelled stay described."""
        assert self._saved is not None
        warnings = [text for text in earlier["warnings"] if text not in earlier.get("drift", {}).get("findings", ())]
        record = {key: value for key, value in earlier.items() if key != "drift"} | {
            "n_new_rows": 0,
            "warnings": warnings,
        }
        report = [name for name in earlier["files"] if name == "report.html"]
        return self._swap_in(record | self._particulars(), self._saved, None, report)

    def _swap_in(self, record: dict[str, Any], fitted: Fitted, new: Labelled | None, kept: list[str]) -> dict[str, Any]:
        earlier, increment, model = self.folder.earlier or {}, self.backlog.increment, fitted.digest()
        history = self.backlog.history
        written = with_labels(increment.fresh, new.files if new else (), batch=next_batch(history))
        manifest = increment.kept + with_fingerprints(written, new.fingerprints if new else ())
        # Labelling into the folder that holds this very model, by whatever path, must not delete it.
        is_same = earlier and earlier["labelling"]["model"] == model
        if "model" not in self.folder.stage.names() and (is_same or self.backlog.holds_the_model()):
            kept = kept + [name for name in earlier["files"] if name.startswith("model/")]
        counts = zip(
            ("n_appended", "n_corrected", "n_rewritten"), new.n_by_kind.tolist() if new else (0, 0, 0), strict=True
        )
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
        return self.folder.publish(record, kept + label_files(increment.kept) + fingerprint_files(increment.kept))

    def _particulars(self) -> dict[str, Any]:
        self._timings["total"] = round(time.perf_counter() - self._started, 3)
        return {
            "input": self.backlog.input_record,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "timings": self._timings,
            "versions": _versions(),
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


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: sys.modules[name].__version__ for name in _LIBRARIES}
