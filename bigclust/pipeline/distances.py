"""Runs `bigclust distances`: from its settings to a matrix or an edge list."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from bigclust.core.engine import Progress
from bigclust.core.errors import InputError
from bigclust.distances import kernel_functions as kernels
from bigclust.distances import metrics
from bigclust.distances.base import PairwiseFunction
from bigclust.engine import open_engine
from bigclust.fit.dataset import Dataset, read
from bigclust.fit.pairwise.inputs import PairwiseInputs, open_inputs
from bigclust.fit.pairwise.output import DistanceOutput
from bigclust.io.settings import plain
from bigclust.pipeline.backlog import differences, other_result
from bigclust.pipeline.clusters import connect
from bigclust.pipeline.findings import column_notes, damage_warning
from bigclust.pipeline.settings import Pipeline
from bigclust.prepare.preparation import Preparation
from bigclust.store.publisher import Publisher, claim
from bigclust.store.records import DATASET

_SHARED_KEYS = "storage_options", "csv", "missing"


def run_distances(document: Mapping[str, Any], progress: Progress) -> str:
    """Run the command, and return a line to print. The keys are a pipeline's, with `other` for a second input."""
    pipeline = Pipeline.of({key: value for key, value in document.items() if key not in ("model", "other")})
    if not isinstance(given := document.get("model", {}), Mapping):
        raise InputError(f"model must hold keys and values, not {given!r}.")
    model, other = dict(given), document.get("other")
    output = DistanceOutput(
        pipeline.output_location(), *(model.pop(key, None) for key in ("n_neighbors", "radius", "max_size", "recall"))
    )
    measure = _measure(model)
    output.check(measure)

    x = pipeline.open_input()
    y = (
        None
        if other is None
        else read(other, **{key: pipeline.input[key] for key in _SHARED_KEYS if key in pipeline.input})
    )
    inputs = [x] if y is None else [x, y]
    for dataset in inputs:
        pipeline.check_output_is_apart(dataset)
    settings = {**pipeline.record(), "model": given, "other": other}
    manifests = [dataset.source.manifest() for dataset in inputs]
    identity = plain({"settings": settings, "manifests": manifests})
    with ExitStack() as stack:
        publisher = stack.enter_context(claim(output.folder, DATASET))
        if is_up_to_date(publisher, identity, pipeline, progress):
            return f"{output.folder.shown} already holds this result."
        stack.enter_context(connect(pipeline.cluster, pipeline.memory))
        engine = stack.enter_context(open_engine(pipeline.memory, progress, max(one.task_bytes for one in inputs)))
        operands = open_inputs(engine, x, y, measure, judge=True)
        tell_of_columns(progress, operands, inputs)
        record = publisher.publish(output.write(engine, operands, publisher.stage, pipeline.recipe) | identity)
    what = "A {:,} x {:,} matrix".format(*operands.shape) if output.is_matrix else f"{record['n_edges']:,} edges"
    recall = "" if output.recall is None else f", with a recall of {record['recall']:.3f} on a sample"
    return f"{what} of {operands.dtype}{recall}. The result is in {output.folder.shown}"


def is_up_to_date(publisher: Publisher, identity: Mapping[str, Any], pipeline: Pipeline, progress: Progress) -> bool:
    """Return whether the folder holds, undamaged, the result with this `identity`. Raise if it holds another."""
    if not publisher.earlier or pipeline.overwrite:
        return False
    if {key: publisher.earlier.get(key) for key in identity} != identity:
        raise other_result(publisher.location, differences(publisher.earlier.get("settings", {}), identity["settings"]))
    if damaged := publisher.damaged_files():
        progress.tell(damage_warning(damaged))
    return not damaged


def tell_of_columns(progress: Progress, inputs: PairwiseInputs, datasets: Sequence[Dataset]) -> None:
    """Say how the inputs were read, and which columns are left out."""
    choice = Preparation(inputs.selection, inputs.x.source.has_names, left_out=inputs.left_out)
    for note in *(note for dataset in datasets for note in dataset.source.all_notes()), *column_notes(choice):
        progress.tell(note)


def _measure(model: dict[str, Any]) -> PairwiseFunction:
    if "kernel" not in model:
        return metrics.resolve(model.pop("metric", "euclidean"), model)
    if "metric" in model:
        model["distance"] = model.pop("metric")
    return kernels.resolve(model.pop("kernel"), model)
