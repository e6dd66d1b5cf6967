"""A pipeline's settings, checked before any data is read."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bigclust import registry
from bigclust.core.errors import InputError, SettingError, check_choice, check_count, check_flag, check_number
from bigclust.core.method import Method
from bigclust.core.schema import MissingMarkers
from bigclust.core.sphere import angle_named
from bigclust.engine.dask_ml_steps import build_step
from bigclust.engine.resources import stated_budget
from bigclust.export.sql import SqlExport
from bigclust.fit.by_group.training import check_by_group
from bigclust.fit.constraints import pair_inputs
from bigclust.fit.dataset import Dataset, open_dataset
from bigclust.fit.fitted import Fitted
from bigclust.io.locations import Location
from bigclust.io.logs.delta_writing import check_can_write_delta
from bigclust.io.overlap import check_source_apart
from bigclust.io.settings import plain
from bigclust.pipeline.clusters import Cluster, describe_cluster
from bigclust.pipeline.documents import check_keys, locating_errors
from bigclust.pipeline.refit import inherited_filters, inherited_model
from bigclust.pipeline.unused import refuse_unused
from bigclust.prepare.recipe import Recipe, check_recipe
from bigclust.prepare.roles import Roles, as_names
from bigclust.selection.search import check_sweep
from bigclust.selection.sweep import Sweep

_SECTIONS = "input", "prepare", "model", "models", "output", "drift", "cluster", "memory", "seed", "overwrite"
_ROLES = [role.name for role in dataclasses.fields(Roles)]
_READING_KEYS = "filters", "csv", "missing", "text_ids", "features", "variable"
_INPUT_KEYS = "path", *_ROLES, *_READING_KEYS, "version", "catalog", "storage_options", "lake_root"
_MODEL_NAME = r"[^\W_][\w.-]*"
_OUTPUT_KEYS = "path", "labels", "format", "keep_columns", "sql", "report", "storage_options"


@dataclass(frozen=True)
class Pipeline:
    """One model's settings."""

    input: Mapping[str, Any]
    recipe: Recipe
    method: Method | None
    """What to fit, unless `saved_model` is only to label the input."""
    sweep: Sweep | None
    """The numbers of clusters to choose among, in place of the method's own."""
    saved_model: str | None
    """To label with, or to start the fit from."""
    changes: Mapping[str, Any]
    """Settings that the saved model is to take on without being fitted again."""
    output: Mapping[str, Any]
    drift: Mapping[str, Any]
    cluster: Cluster
    memory: int | None
    overwrite: bool
    k_is_default: bool = False
    match_ids: str | None = None
    """The saved model whose cluster ids the fit's are to match."""
    sql: SqlExport | None = None

    @staticmethod
    def all_of(document: Mapping[str, Any]) -> list["Pipeline"]:
        """Return a pipeline for `model`, or one for each of `models`, which writes to a subfolder of its name."""
        if "models" not in document:
            return _refusing_unused(document, [Pipeline.of(document)])
        with locating_errors(document):
            models = _section(document, "models")
            if not models:
                raise SettingError("models", "models must name at least one model.")
            for name in models:
                if not re.fullmatch(_MODEL_NAME, str(name)):
                    raise SettingError(name, f"A model's name is its folder's, so it cannot be {name!r}.")
        return _refusing_unused(document, [Pipeline.of(document, name) for name in models])

    @staticmethod
    def of(document: Mapping[str, Any], name: str | None = None) -> "Pipeline":
        with locating_errors(document, *(["model"] if name is None else ["models", name])):
            return _checked(document, name)

    @property
    def is_fit(self) -> bool:
        return self.method is not None

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that name the groups, if there is a model for each."""
        saved = None if self.is_fit else self.load_model()
        return saved.preparation.selection.by if saved else Roles.of(by=self.input.get("by")).by

    @property
    def is_incremental(self) -> bool:
        """Whether a rerun learns from only the new rows. Groups are always fitted afresh."""
        return self.method is not None and self.method.is_incremental and not self.by

    @property
    def writes_delta(self) -> bool:
        return self.output.get("format") == "delta"

    def open_input(self, root: Location | None = None, saved: Fitted | None = None) -> Dataset:
        """Open the input, by the schema of a `saved` model if one is given."""
        options = {key: value for key, value in self.input.items() if key != "path"}
        return open_dataset(
            self.input["path"],
            saved.preparation.schema if saved else None,
            **options | ({"lake_root": root} if root else {}),
        )

    def input_location(self, key: str = "path") -> Location:
        return Location.of(self.input[key], self.input.get("storage_options"))

    def output_location(self) -> Location:
        return Location.of(self.output["path"], self.output.get("storage_options"))

    def check_output_is_apart(self, dataset: Dataset, owned: Collection[str] | None = None) -> None:
        """Raise if the output overlaps the input, or a file that a parameter names. See `check_apart`."""
        for source in dataset.source, *(pairs.source for pairs in pair_inputs(self.method)):
            check_source_apart(self.output_location(), source, owned)

    def model_location(self) -> Location | None:
        return None if self.saved_model is None else _model_location(self.saved_model, self.input, self.output)

    def matched_location(self) -> Location | None:
        return None if self.match_ids is None else _model_location(self.match_ids, self.input, self.output)

    def load_model(self) -> Fitted | None:
        return self._saved

    @cached_property
    def _saved(self) -> Fitted | None:
        fitted = (location := self.model_location()) and Fitted.load(location)
        if fitted and fitted.origin:
            fitted = fitted.for_input(self.open_input(saved=fitted.for_tables()))
        return fitted.with_settings(**self.changes) if fitted and self.changes else fitted

    def labels_layout(self) -> dict[str, Any]:
        """Return the settings of the labels' format and columns that differ from the defaults."""
        layout = {"format": self.writes_delta and "delta", "keep_columns": list(self.output["keep_columns"])}
        return {key: value for key, value in layout.items() if value}

    def record(self, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return, as JSON values, the settings that decide the result. Credentials are not among them.

        A parameter that is newer than an `earlier` record is left out while it has its default, so that the two match.
        """
        given = {key: value for key, value in self.input.items() if key not in ("storage_options", "catalog")}
        given.update({key: list(getattr(Roles.of(**{key: given[key]}), key)) for key in _ROLES if key in given})
        given.update({key: list(as_names(given[key])) for key in ("features", "variable") if key in given})
        settings: dict[str, Any] = {"input": given}
        if self.method is None:
            settings["model"] = {"path": self.saved_model, **self.changes}
        else:
            settings["prepare"] = dataclasses.asdict(self.recipe)
            for key in "column_weights", "curves":  # Results from before these settings must not look changed.
                if settings["prepare"][key] is None:
                    del settings["prepare"][key]
            settings["model"] = {"method": self.method.name, **vars(self.method)}
            if earlier and earlier["model"].get("method") == self.method.name:
                for name in vars(self.method).keys() - earlier["model"].keys():
                    if plain(vars(self.method)[name]) == getattr(type(self.method), name, None):
                        del settings["model"][name]
            settings["model"] |= self.sweep.record(self.method) if self.sweep else {}
            settings["model"] |= {"warm_start": self.saved_model} if self.saved_model else {}
            settings["model"] |= {"match_ids": self.match_ids} if self.match_ids else {}
        settings["output"] = {"labels": self.output.get("labels", "parquet"), **self.labels_layout()}
        settings["output"] |= {"sql": vars(self.sql)} if self.sql else {}
        return plain(settings)


def result_folders(document: Mapping[str, Any]) -> list[Location]:
    """Return where each model's result goes, without checking any other setting."""
    with locating_errors(document):
        output, names = _located(document, "output", None), _section(document, "models")
    folder = Location.of(output["path"], output.get("storage_options"))
    return [folder / str(name) for name in names if re.fullmatch(_MODEL_NAME, str(name))] or [folder]


def _refusing_unused(document: Mapping[str, Any], pipelines: list[Pipeline]) -> list[Pipeline]:
    """Raise for a shared setting that none of the models can use."""
    with locating_errors(document):
        if all(one.saved_model for one in pipelines):
            refuse_unused(document, ["prepare"], "a saved model, which brings its own preparation")
        if not any(one.is_fit for one in pipelines):
            refuse_unused(document, ["seed", "input.known", "input.by", "output.sql"], "labelling with a saved model")
        if not any(one.saved_model or one.is_incremental for one in pipelines):
            refuse_unused(document, ["drift"], "a fresh fit, which has no earlier model to drift from")
    return pipelines


def _checked(document: Mapping[str, Any], name: str | None) -> Pipeline:
    check_keys("The pipeline", document, _SECTIONS)
    seed, overwrite = document.get("seed", 0), document.get("overwrite", False)
    check_count("seed", seed, least=0)
    check_flag("overwrite", overwrite)
    given, output = _located(document, "input", _INPUT_KEYS), _located(document, "output", _OUTPUT_KEYS)
    MissingMarkers.of(given.get("missing"))
    check_flag("report", output.get("report", True))
    check_choice("labels", output.get("labels", "parquet"), ("parquet", "zarr"))
    check_choice("format", output.get("format", "parquet"), ("parquet", "delta"))
    if output.get("format") == "delta":
        check_can_write_delta()
    output["keep_columns"] = Roles.of(columns=output.get("keep_columns")).columns
    drift = _section(document, "drift", ("limit", "ignore"))
    check_number("limit", drift.get("limit", 0))
    drift["ignore"] = Roles.of(exclude=drift.get("ignore")).exclude
    recipe = Recipe(**_section(document, "prepare", _field_names(Recipe)))
    check_recipe(recipe)
    for step in recipe.steps:
        build_step(step)

    model = _section(document, "model")
    if name is not None:
        model |= _section(document["models"], name)
        output["path"] = f"{output['path'].rstrip('/')}/{name}"
    saved, warm_start = model.pop("path", None), model.pop("warm_start", None)
    if (match_ids := model.pop("match_ids", None)) is not None and (saved or warm_start):
        raise SettingError(
            "match_ids", "match_ids numbers a fresh fit. A saved model or a warm start keeps its own ids."
        )
    if warm_start is not None:
        earlier = Fitted.load(location := _model_location(str(warm_start), given, output))
        earlier.check_ungrouped("A warm start")
        model = inherited_model(model, earlier)
        if "filters" not in given and (filters := inherited_filters(earlier, location)):
            given["filters"] = filters
    has_classes = bool(warm_start or given.get("known"))
    decides_k = model.keys() & {"n_clusters", "distance_threshold"} or not isinstance(model.get("init", ""), str)
    method, sweep = _method(model, seed, has_classes=has_classes) if saved is None else (None, None)
    if method and warm_start is None and "metric" not in model and _are_places(given, recipe):
        method = _on_the_sphere(method)
    if warm_start is not None and (sweep or saved):
        raise SettingError("warm_start", "A warm start needs one number of clusters, and no model.path.")
    if method and given.get("by"):
        for key, value in {"warm_start": warm_start, "match_ids": match_ids, "sql": output.get("sql")}.items():
            if value is not None:
                raise SettingError(key, f"{key} needs a single model, so it cannot be combined with by.")
        check_by_group(method, recipe)
    if method and "sql" in output:
        method.check_has_rule()
    return Pipeline(
        input=given,
        recipe=recipe,
        method=method,
        sweep=sweep,
        saved_model=None if saved is None and warm_start is None else str(warm_start or saved),
        changes={} if saved is None else model,
        output=output,
        drift=drift,
        cluster=describe_cluster(document.get("cluster")),
        memory=stated_budget(document.get("memory")),
        overwrite=overwrite,
        k_is_default=hasattr(method, "n_clusters") and not (decides_k or sweep),
        match_ids=None if match_ids is None else str(match_ids),
        sql=SqlExport(**_section(output, "sql", _field_names(SqlExport))) if "sql" in output else None,
    )


def _section(document: Mapping[str, Any], name: str, known: Collection[str] | None = None) -> dict[str, Any]:
    section = document.get(name) or {}
    if not isinstance(section, Mapping):
        raise SettingError(name, f"{name} must hold keys and values, not {section!r}.")
    if known is not None:
        check_keys(name, section, known)
    return dict(section)


def _located(document: Mapping[str, Any], name: str, known: Collection[str] | None) -> dict[str, Any]:
    """Return a section that may be given as just its path."""
    value = document.get(name)
    section = _section(document, name, known) if isinstance(value, Mapping) else {"path": value}
    if section.get("path") in (None, "") or isinstance(section["path"], list | dict):
        raise SettingError(name, f"The pipeline needs one path as its {name}.")
    for key in "storage_options", "csv":
        if not isinstance(section.get(key) or {}, Mapping):
            raise SettingError(key, f"{name}.{key} must hold keys and values.")
    return {**section, "path": str(section["path"])}


def _model_location(path: str, *sections: Mapping[str, Any]) -> Location:
    """A model is reached with the options of the output, or else the input, if that is on its kind of storage."""
    scheme = path.partition("://")[0] + "://"
    options = (section.get("storage_options") for section in reversed(sections) if section["path"].startswith(scheme))
    return Location.of(path, next(filter(None, options), None))


def _method(model: dict[str, Any], seed: int, *, has_classes: bool) -> tuple[Method, Sweep | None]:
    cls = registry.method_class(model.pop("method", "kmeans"))
    names = _field_names(cls)
    if "n_clusters" not in names and "n_components" in names:  # A mixture, whose own default is a single component.
        model["n_components"] = model.pop("n_clusters", model.get("n_components", None if has_classes else "auto"))
    sweep = Sweep.take(model, "n_clusters" if "n_clusters" in names else "n_components")
    if "n_clusters" in model and "n_clusters" not in names:
        raise SettingError("n_clusters", f"The {cls.name} method finds the number of clusters itself. Give no k.")
    check_keys(f"The {cls.name} model", model, [*names, "method", "path", "warm_start", "match_ids"])
    method = cls(**{"random_state": seed, **cls.pipeline_defaults, **model})
    method.check()
    if sweep:
        check_sweep(method, sweep)
    return method, sweep


def _are_places(given: Mapping[str, Any], recipe: Recipe) -> bool:
    """Return whether the only columns are `coordinates`, named as a latitude and a longitude and used as they are."""
    roles = Roles.of(**{key: given.get(key) for key in ("coordinates", "columns", "categorical")})
    names = {*roles.coordinates, *roles.columns, *roles.categorical}
    are_angles = len(names) == 2 and set(map(angle_named, roles.coordinates)) == {"latitude", "longitude"}
    return are_angles and not any(value for key, value in vars(recipe).items() if key != "scale")


def _on_the_sphere(method: Method) -> Method:
    """Return the method with the haversine metric, unless it cannot take that or has been given a length in degrees."""
    if "metric" in vars(method) and not method.keeps_units():
        spherical = dataclasses.replace(method, metric="haversine_km")  # type: ignore[type-var]
        with suppress(InputError):
            spherical.check()
            return spherical
    return method


def _field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]
