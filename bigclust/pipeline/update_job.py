"""A job whose model learns from each appended row exactly once, when it is run again on an input that has grown.

The model and the record of what it has seen are published in one swap, so after a crash both have a row or neither has.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import NoRowsError
from bigclust.fit.fitted import Fitted
from bigclust.fit.warm_start import with_roles_of
from bigclust.io.settings import plain
from bigclust.pipeline.backlog import differences, other_result
from bigclust.pipeline.changes.rows import RowKinds
from bigclust.pipeline.labelling import Labelled
from bigclust.pipeline.predict_job import PredictJob
from bigclust.pipeline.settings import Pipeline
from bigclust.store.publisher import Publisher


def can_grow(pipeline: Pipeline) -> bool:
    return pipeline.is_incremental and not pipeline.overwrite and pipeline.output.get("labels") != "zarr"


class UpdateJob(PredictJob):
    """Adds labels as `predict` does, with the folder's own model, which first learns from the new rows."""

    def __init__(self, pipeline: Pipeline, folder: Publisher) -> None:
        assert folder.earlier is not None
        if differing := differences(_decisive(folder.earlier["settings"]), _decisive(pipeline.record())):
            raise other_result(folder.location, differing)
        super().__init__(replace(pipeline, method=None, match_ids=None, saved_model=pipeline.output["path"]), folder)
        assert self._saved is not None
        self.dataset = with_roles_of(self.dataset, self._saved.preparation)
        self.backlog.settings, self._is_incremental = pipeline.record(), True
        # Once a file has been compacted away, it is too late to make its fingerprints.
        self.backlog.is_empty &= not self.backlog.increment.without_fingerprints
        if pipeline.sql:
            self.backlog.is_empty &= folder.earlier["settings"]["output"].get("sql") == plain(vars(pipeline.sql))

    def _updated(self, engine: Engine, fitted: Fitted, raw: Blocks, kinds: RowKinds) -> Fitted:
        with self._timed("fit"), suppress(NoRowsError):
            model = fitted.model.updated(engine, fitted.preparation.apply_all(raw).map(kinds.new_rows))
            for change in model.changes_since(fitted.model):
                engine.progress.tell(change)
            return replace(fitted, model=model)
        return fitted

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        self._stage_model(fitted, labelled)
        return super()._publish(fitted, labelled, {**fitted.model.facts(), **facts}, warnings)

    def _publish_without_rows(self, earlier: dict[str, Any]) -> dict[str, Any]:
        assert self._saved is not None
        self._stage_query(self._saved)
        return super()._publish_without_rows(earlier)


def _decisive(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out where this run's files lie, which version of a table it reads, and where the model once started."""
    varying = "path", "version", "warm_start", "match_ids", "digest", "sql"
    return {name: {k: v for k, v in section.items() if k not in varying} for name, section in settings.items()}
