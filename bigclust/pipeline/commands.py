"""The command that repeats a fit with another number of clusters."""

import dataclasses
import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from bigclust.pipeline.settings import Pipeline
from bigclust.prepare.recipe import Recipe
from bigclust.prepare.roles import Roles
from bigclust.selection.sweep import Choice, size_setting

_ROLES = [role.name for role in dataclasses.fields(Roles)]


def choice_record(choice: Choice, pipeline: Pipeline) -> dict[str, Any]:
    """Return what run.json says of a choice of k, with the command that fits each of its granularities."""
    record = choice.record()
    for granularity in record["granularities"]:
        granularity["command"] = fit_command(pipeline, granularity["k"])
    return record


def fit_command(pipeline: Pipeline, k: int) -> str:
    """Return a shell command that fits `k` clusters into a folder beside the pipeline's. It holds no credentials."""
    assert pipeline.method is not None
    settings, method = pipeline.record(), pipeline.method
    path = settings["input"].pop("path")
    words = ["bigclust", "fit", f"./{path}" if path.startswith("-") else path, "-k", str(k)]
    if method.name != "kmeans":
        words += ["--method", method.name]
    for role in _ROLES:
        names = settings["input"].get(role)
        if names and all(name == name.strip(" -") and "," not in name for name in names):
            words += [f"--{role}", ",".join(settings["input"].pop(role))]
    for key in "method", "criterion", size_setting(method):
        del settings["model"][key]
    usual = {
        "prepare": dataclasses.asdict(Recipe()),
        "model": vars(type(method)()) | {"random_state": 0, **method.pipeline_defaults},
        "output": {"labels": "parquet"},
    }
    for section, values in settings.items():
        for key, value in _differing(values, usual.get(section, {})):
            words += ["--set", f"{section}.{key}={json.dumps(value, ensure_ascii=False)}"]
    if pipeline.memory:
        words += ["--memory", f"{pipeline.memory / 1e9:g}GB"]
    return shlex.join([*words, "--out", f"{pipeline.output_location().shown.rstrip('/')}-k{k}"])


def _differing(values: Mapping[str, Any], usual: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    as_json = json.loads(json.dumps(usual, default=str))
    return ((key, value) for key, value in values.items() if value != as_json.get(key))
