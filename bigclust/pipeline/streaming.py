"""A streaming pipeline that runs again folds in the files that it has not had, each exactly once.

The stream and the list of its files are published in one swap. After a crash, both have the new files or neither.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from bigclust.core.engine import Engine
from bigclust.core.errors import NoRowsError, listing
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.pipeline.backlog import differences, other_result
from bigclust.pipeline.increments import compacted
from bigclust.pipeline.job import Job
from bigclust.pipeline.labelling import Labelled
from bigclust.pipeline.settings import Pipeline
from bigclust.store.publisher import Publisher


def job_for(pipeline: Pipeline, folder: Publisher, shared: Dataset | None) -> Job:
    return _Sequel(pipeline, folder) if folder.earlier and can_grow(pipeline) else Job(pipeline, folder, shared)


def can_grow(pipeline: Pipeline) -> bool:
    is_stream = pipeline.method is not None and pipeline.method.is_incremental
    return is_stream and not pipeline.overwrite and pipeline.output.get("labels") != "zarr"


class _Sequel(Job):
    """Adds labels as `predict` does, with the folder's own model, which first takes in the new files."""

    def __init__(self, pipeline: Pipeline, folder: Publisher) -> None:
        assert folder.earlier is not None
        if differing := differences(_decisive(folder.earlier["settings"]), _decisive(pipeline.record())):
            raise other_result(folder.location, differing)
        super().__init__(replace(pipeline, method=None, saved_model=pipeline.output["path"]), folder)
        self.backlog.settings = pipeline.record()
        # A file that has gone stays on this list, so that it does not count again if it comes back.
        self._folded: list[str] = folder.earlier.get("folded") or [e["file"] for e in folder.earlier["manifest"]]
        increment, known = self.backlog.increment, set(self._folded)
        new = [entry for entry in increment.fresh if entry["file"] not in known]
        if increment.gone and any(
            entry["rows"] is None for entry in new
        ):  # Only counting tells the rows of text files.
            counts = {
                entry["file"]: entry["rows"] for entry in self.pipeline.open_input(self.backlog.root).source.manifest()
            }
            new = [entry | {"rows": counts[entry["file"]]} for entry in new]
        self._folded = self._folded + compacted(new, increment.gone)
        self._fresh = [entry["file"] for entry in increment.fresh]
        self._again = sorted(set(self._fresh) & set(self._folded))

    def _predict(self, engine: Engine) -> dict[str, Any]:
        fitted = self._saved
        assert fitted is not None
        self.dataset.source.skipped_files = folded = set(self._folded)
        self._folded = self._folded + [name for name in self._fresh if name not in folded]
        with self._timed("fit"), suppress(NoRowsError):
            stream = fitted.model.updated(engine, fitted.preparation.apply_all(fitted.blocks(self.dataset)))
            self._saved = replace(fitted, model=stream)
            for change in stream.changes_since(fitted.model):
                engine.progress.tell(change)
        return super()._predict(engine)

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        self._stage_model(fitted, labelled)
        if self._again:
            warnings = [*warnings, f"The stream has had {listing(self._again)} before, so only the labels are new."]
        return super()._publish(fitted, labelled, {**fitted.model.facts(), **facts}, warnings)

    def _particulars(self) -> dict[str, Any]:
        return {**super()._particulars(), "folded": self._folded}


def _decisive(settings: dict[str, Any]) -> dict[str, Any]:
    """Without where this run's files lie, and where the stream once started."""
    varying = "path", "warm_start", "digest"
    return {name: {k: v for k, v in section.items() if k not in varying} for name, section in settings.items()}
