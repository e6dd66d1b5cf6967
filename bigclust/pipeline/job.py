"""One model's job: fits or labels as its backlog asks, and publishes the result."""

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
from bigclust.core.errors import NoRowsError
from bigclust.engine.lazy import store
from bigclust.fit import drift
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import train
from bigclust.fit.weights import counted
from bigclust.io.dataset_writing import create_zarr
from bigclust.io.files import natural_order
from bigclust.io.model_files import FORMAT_VERSION
from bigclust.pipeline.backlog import Backlog, digest
from bigclust.pipeline.centres import centres_csv
from bigclust.pipeline.findings import column_notes, row_notes, size_warnings, warnings_of
from bigclust.pipeline.increments import label_files, with_labels
from bigclust.pipeline.labelling import Labelled, label_all
from bigclust.pipeline.settings import Pipeline
from bigclust.report.profile import ClusterProfile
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
        written = {"labels", "labels.zarr", *(["model"] if pipeline.is_fit else []), *backlog.reports}
        # The user may have added files to an earlier result's folders, but those must not be mixed with a first one.
        folder.check_free(list(written - {name.partition("/")[0] for name in (folder.earlier or {}).get("files", ())}))

    def run(self, engine: Engine) -> dict[str, Any]:
        """Returns what is in run.json."""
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
        """Return run.json when no label is to change, having brought what it says of the input up to date."""
        earlier = self.folder.earlier
        assert earlier is not None
        if not self.backlog.has_other_input_record:
            return earlier
        changes = {
            "format_version": FORMAT_VERSION,
            "input": self.backlog.input_record,
            "token": self.folder.lease.token,
        }
        return self.folder.publish(earlier | changes, earlier["files"])

    def latest_drift(self, record: dict[str, Any]) -> tuple[float, str]:
        """The worst score, and what has it, among the files at the path given that were labelled last."""
        names = {entry["file"] for entry in self.dataset.source.manifest()}
        batch = max(entry["batch"] for entry in record["manifest"] if entry["file"] in names)
        found = record["batches"].get(str(batch), ())
        heeded = (drift for drift in found if drift["column"] not in self.pipeline.drift["ignore"])
        return next(((drift["score"], drift["finding"]) for drift in heeded), (0.0, ""))

    def _fit(self, engine: Engine) -> dict[str, Any]:
        pipeline = self.pipeline
        assert pipeline.method is not None
        # Another processor's rounding could send the driver down another path than the checkpoint's.
        machine = _versions(), platform.machine(), np.show_config("dicts")["SIMD Extensions"]
        with (
            self._timed("fit"),
            checkpointing(engine, self.folder.checkpoints, digest([self.backlog.fingerprint, machine])),
        ):
            settings = pipeline.method, pipeline.recipe
            fitted, prepared, _ = train(engine, self.dataset, *settings, sweep=pipeline.sweep, earlier=self._saved)
        for note in *column_notes(fitted.preparation), *fitted.preparation.notes:
            engine.progress.tell(note)
        labelled = self._label(engine, prepared.raw, fitted.for_training_rows(), prepared.profile)
        fitted = replace(fitted, training=labelled.snapshot())
        self._stage_model(fitted, labelled)
        facts = {**fitted.model.facts(), **({"choice": fitted.choice.record()} if fitted.choice else {})}
        if self._saved and self._saved.training:  # The clusters have moved, so only the columns compare.
            facts["drift"] = self._drift(replace(self._saved.training, sizes=None), fitted, labelled)
        return self._publish(
            fitted, labelled, facts, warnings_of(fitted, prepared) + size_warnings(labelled.statistics, fitted.model)
        )

    def _predict(self, engine: Engine) -> dict[str, Any]:
        fitted, increment = self._saved, self.backlog.increment
        assert fitted is not None
        if increment.kept or increment.gone:
            engine.progress.tell(str(increment))
        self.dataset.source.skipped_files = {entry["file"] for entry in increment.unchanged}
        try:
            labelled = self._label(engine, fitted.blocks(self.dataset), fitted, None)
        except NoRowsError:
            if not (self.folder.earlier and any(entry["n_labelled"] for entry in increment.unchanged)):
                raise
            return self._publish_without_rows(self.folder.earlier)
        facts = {"drift": self._drift(fitted.training, fitted, labelled)} if fitted.training else {}
        return self._publish(fitted, labelled, facts, [])

    def _label(self, engine: Engine, raw: Blocks, fitted: Fitted, profile: Any) -> Labelled:
        with self._timed("label"):
            labelled = label_all(engine, raw, fitted, self.folder.stage / "labels", profile)
            if self.pipeline.output.get("labels") == "zarr":
                raw, n_rows = counted(engine, raw), labelled.statistics.n_rows
                target = self.folder.stage / "labels.zarr"
                array = create_zarr(target, (n_rows,), block_rows(4, n_rows), np.int32, _NO_LABEL, {})
                store(raw, fitted.clusters, array, engine.plan.threads)
        self.dataset.source.check_unchanged()
        return labelled

    def _stage_model(self, fitted: Fitted, labelled: Labelled) -> None:
        fitted.save(folder := self.folder.stage / "model")
        (folder / "centers.csv").write(centres_csv(fitted, self.dataset.source.columns, labelled.statistics))

    def _drift(self, training: drift.Snapshot, fitted: Fitted, labelled: Labelled) -> dict[str, Any]:
        return drift.compare(fitted.preparation, training, labelled.snapshot(), self.pipeline.drift.get("ignore", ()))

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        statistics, preparation = labelled.statistics, fitted.preparation
        portrait = ClusterProfile(
            fitted, self.dataset.source.columns, statistics, k_is_default=self.pipeline.k_is_default
        )
        with self._timed("verdict"):
            verdict = portrait.verdict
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
            "descriptions": portrait.record(),
            "verdict": verdict.record(),
            "warnings": [
                *preparation.warnings,
                *verdict.warnings * self.pipeline.is_fit,
                *warnings,
                *facts.get("drift", {}).get("findings", []),
            ],
            **self._particulars(),
        }
        if self.backlog.reports:
            from bigclust.report.page import render_report  # Matplotlib is slow to import.

            with self._timed("report"):
                (self.folder.stage / "report.html").write(render_report(record, portrait, self.folder.location.shown))
        return self._swap_in(record, fitted, labelled, [])

    def _publish_without_rows(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Files are gone, or the new ones are empty. What was said of the last rows labelled stands."""
        assert self._saved is not None
        report = [name for name in earlier["files"] if name == "report.html"]
        return self._swap_in({**earlier, **self._particulars()}, self._saved, None, report)

    def _swap_in(self, record: dict[str, Any], fitted: Fitted, new: Labelled | None, kept: list[str]) -> dict[str, Any]:
        earlier, increment, model = self.folder.earlier or {}, self.backlog.increment, fitted.digest()
        batch = 1 + max((entry["batch"] for entry in increment.kept), default=0)
        written = with_labels(increment.fresh, new.files if new else (), batch=batch)
        manifest = sorted(increment.kept + written, key=lambda entry: natural_order(entry["file"]))
        batches = {str(e["batch"]): d for e in increment.kept if (d := earlier["batches"].get(str(e["batch"])))}
        if new and "drift" in record:
            batches[str(batch)] = record["drift"]["worst"]
        # Labelling into the folder that holds this very model, by whatever path, must not delete it.
        is_same = earlier and earlier["labelling"]["model"] == model
        if "model" not in self.folder.stage.names() and (is_same or self.backlog.holds_the_model()):
            kept = kept + [name for name in earlier["files"] if name.startswith("model/")]
        self._timings["total"] = round(time.perf_counter() - self._started, 3)
        record = record | {
            "n_rows": sum(entry["n_labelled"] for entry in manifest),
            "labelling": self.backlog.labelling(model),
            "batches": batches,
            "manifest": manifest,
        }
        return self.folder.publish(record, kept + label_files(increment.kept))

    def _particulars(self) -> dict[str, Any]:
        self._timings["total"] = round(time.perf_counter() - self._started, 3)
        return {
            "format_version": FORMAT_VERSION,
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
