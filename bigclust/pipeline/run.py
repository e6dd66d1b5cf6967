"""Runs pipelines to their result folders."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

from bigclust.core.engine import Progress
from bigclust.core.errors import InputError
from bigclust.engine import open_engine
from bigclust.fit.dataset import Dataset
from bigclust.io.locations import Location
from bigclust.pipeline.clusters import connect
from bigclust.pipeline.findings import damage_warning
from bigclust.pipeline.fit_job import FitJob
from bigclust.pipeline.group_jobs import GroupedFitJob, GroupedPredictJob
from bigclust.pipeline.job import Job
from bigclust.pipeline.predict_job import PredictJob
from bigclust.pipeline.settings import Pipeline, result_folders
from bigclust.pipeline.update_job import UpdateJob, can_grow
from bigclust.store.lease import Lease
from bigclust.store.publisher import Publisher, claim, finish_interrupted_swap, record_failure


class RunResult(NamedTuple):
    folder: str
    record: dict[str, Any]


class _ProgressInHeartbeat(Progress):
    """Passes progress on, and into a heartbeat too."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.lease: Lease | None = None

    def advance(self, stage: str, done: int, total: int) -> None:
        if stage and self.lease:
            self.lease.status.update(stage=stage, done=done, total=total)
        self._progress.advance(stage, done, total)

    def expecting(self, n_passes: float) -> AbstractContextManager[None]:
        return self._progress.expecting(n_passes)

    def tell(self, message: str) -> None:
        self._progress.tell(message)


def run(
    document: Mapping[str, Any], progress: Progress, detach: Callable[[Location], None] | None = None
) -> list[RunResult]:
    """Run a pipeline's models, which share one read of the input. `detach` is called once all are checked."""
    folders = result_folders(document)
    # This comes first, because the model of a refit in place may be among the files that were being swapped.
    recovered = {folder.path for folder in folders if finish_interrupted_swap(folder)}
    try:
        pipelines = Pipeline.all_of(document)
    except InputError as error:
        for folder in folders:
            record_failure(folder, error)
        raise
    first, beating, outcomes = pipelines[0], _ProgressInHeartbeat(progress), []
    with ExitStack() as stack:
        claims = [stack.enter_context(ExitStack()) for _ in pipelines]  # Each is given up as its job ends.
        jobs: list[Job] = []
        for pipeline, held in zip(pipelines, claims, strict=True):
            shared = next((job.dataset for job in jobs if not job.backlog.saved), None)
            jobs.append(_job_for(pipeline, held.enter_context(claim(pipeline.output_location())), shared))
        for job in jobs:  # The killed run had done all the work, and a refit would otherwise be refitted.
            if job.folder.location.path in recovered and job.folder.earlier:
                job.backlog.is_empty |= job.folder.earlier["fingerprint"] == job.backlog.fingerprint
        if detach:
            for job in jobs:
                job.folder.is_watched = False
            detach(first.output_location().parent if "models" in document else first.output_location())
        if pending := [job for job in jobs if not job.backlog.is_empty]:
            pending[0].folder.lease.status.update(
                stage="Waiting for workers" if first.cluster.is_remote else "Starting"
            )
            stack.enter_context(connect(first.cluster, first.memory))
            engine = stack.enter_context(open_engine(first.memory, beating, pending[0].dataset.task_bytes))
            for job in pending:
                engine.check_visible(job.dataset.source.visibility_check(), "the input")
                engine.check_visible(job.folder.visibility_check(), "the output")
        for job, held in zip(jobs, claims, strict=True):
            beating.lease, shown = job.folder.lease, job.folder.location.shown
            for note in job.dataset.source.all_notes():
                progress.tell(note)
            if job.backlog.damaged:
                progress.tell(damage_warning(job.backlog.damaged))
            if job.backlog.is_empty:
                progress.tell(f"{shown} already holds this result.")
            record = job.keep_result() if job.backlog.is_empty else job.run(engine)
            held.close()
            outcomes.append(RunResult(shown, record))
    return outcomes


def _job_for(pipeline: Pipeline, folder: Publisher, shared: Dataset | None) -> Job:
    if folder.earlier and "grid" not in folder.earlier and can_grow(pipeline):
        return UpdateJob(pipeline, folder)
    if pipeline.by:
        return (GroupedFitJob if pipeline.is_fit else GroupedPredictJob)(pipeline, folder, shared)
    return (FitJob if pipeline.is_fit else PredictJob)(pipeline, folder, shared)
