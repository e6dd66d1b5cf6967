"""Works out what a result folder lacks, given the present settings and input. It writes nothing and reads no row."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from bigclust.core.errors import InputError
from bigclust.core.source import spelled_as_in
from bigclust.fit.constraints import pair_inputs
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.io.checksums import digest
from bigclust.io.labels import id_types_in
from bigclust.io.locations import Location
from bigclust.io.logs.delta_writing import delta_type
from bigclust.io.opening import lake_root
from bigclust.io.overlap import RESULT_FOLDERS, check_apart
from bigclust.pipeline.changes.account import Seen
from bigclust.pipeline.changes.files import Entry, find_increment, fingerprint_files, label_files, without_fingerprints
from bigclust.pipeline.kept_columns import kept_columns
from bigclust.pipeline.settings import Pipeline
from bigclust.prepare.roles import check_names
from bigclust.store.digests import damaged_files
from bigclust.store.records import RESULT, result_with_model


class Backlog:
    def __init__(self, pipeline: Pipeline, earlier: dict[str, Any] | None, shared: Dataset | None = None) -> None:
        """`earlier` is the folder's run.json. A fit reuses a `shared` input. Raises if the folder may not be used."""
        self.pipeline, self.earlier, self._output = pipeline, earlier, pipeline.output_location()
        given, self.saved = pipeline.input_location(), pipeline.load_model()
        self.root = self._find_root(given)
        check_apart(self._output, given, RESULT_FOLDERS)
        if self.saved:
            dataset = pipeline.open_input(None if pipeline.is_fit else self.root, self.saved)
            self.dataset = dataset = dataset.with_ids_of(self.saved.preparation)
        else:
            self.dataset = dataset = shared or pipeline.open_input()
        dataset.source.check()
        pipeline.check_output_is_apart(dataset, RESULT_FOLDERS)
        check_names(dataset.source, pipeline.drift["ignore"] if dataset.source.has_names else (), "drift.ignore")
        self.scope = given.path[len(self.root.path) :].strip("/")
        if snapshot := getattr(dataset.source, "snapshot", None):  # Its log names the files, however it was reached.
            self.root, self.scope = snapshot.root, snapshot.prefix.rstrip("/")
        self.settings = pipeline.record(earlier["settings"] if earlier and not pipeline.overwrite else None)
        self.kept_columns, self.by = kept_columns(pipeline, dataset), spelled_as_in(dataset.source.names, pipeline.by)
        if earlier and earlier["labelling"].get("format") and not pipeline.writes_delta:
            raise InputError(
                f"The labels in {self._output.shown} are a Delta table. Keep that format, or use another folder."
            )
        if self.saved and not (pipeline.is_fit and self.holds_the_model()):  # A refit in place replaces it.
            self.settings["model"]["digest"] = self.saved.digest()
        self.matched = (location := pipeline.matched_location()) and Fitted.load(location)
        if self.matched and not self._holds(location):
            self.settings["model"]["digest"] = self.matched.digest()
        pair_files = [file for pairs in pair_inputs(pipeline.method) for file in pairs.source.manifest()]
        self.fingerprint = digest([self.settings, dataset.source.manifest(), pair_files])
        self._adds = self._adds_to_earlier()
        self.history = earlier["history"] if earlier and self._adds else []
        self.damaged = damaged_files(self._output, earlier, RESULT.record) if earlier else set()
        entries = earlier["manifest"] if earlier and self._adds else []
        labelled = [_intact(entry, self.damaged) for entry in entries if self.damaged.isdisjoint(label_files([entry]))]
        self.increment = find_increment(dataset.source, self.scope, self.root, labelled)
        self._keep_id_types()
        self.is_empty = self._is_empty()

    @property
    def reports(self) -> list[str]:
        return ["report.html"] if self.pipeline.output.get("report", True) else []

    def labelling(self, model_digest: str) -> dict[str, Any]:
        """Return what must match for labels to be added to these."""
        reading = {key: self.settings["input"].get(key) or None for key in ("filters", "csv")}
        reading |= {
            key: self.settings["input"][key] for key in ("missing", "text_ids") if key in self.settings["input"]
        }
        reading |= self.pipeline.labels_layout() | (
            {"keep_columns": list(self.kept_columns)} if self.kept_columns else {}
        )
        return {"model": model_digest, "lake_root": self.root.url, "id": list(self.dataset.roles.id), **reading}

    @property
    def input_record(self) -> dict[str, Any]:
        """The version of the table that is read, if it has versions, and the files that are not read."""
        return {**self.dataset.source.table_version, "ignored_files": list(self.dataset.source.ignored_files)}

    def holds_the_model(self) -> bool:
        """Return whether the saved model is that of the earlier result here."""
        return self._holds(self.pipeline.model_location())

    def _holds(self, model: Location | None) -> bool:
        assert model is not None
        return self.earlier is not None and self._output.path in (model.path, model.parent.path)

    def _find_root(self, given: Location) -> Location:
        """Return the folder to which the labels' file names are relative."""
        pipeline, earlier = self.pipeline, self.earlier
        if "lake_root" in pipeline.input:
            return pipeline.input_location("lake_root")
        root = lake_root(given, partitions=not pipeline.is_fit)
        if earlier and not pipeline.is_fit and not pipeline.overwrite:
            above = given
            while len(above.url) > len(earlier["labelling"]["lake_root"]) and above.parent.path != above.path:
                above = above.parent
            return above if above.url == earlier["labelling"]["lake_root"] else root
        return root

    def _adds_to_earlier(self) -> bool:
        earlier, pipeline = self.earlier, self.pipeline
        if earlier is None or pipeline.overwrite:
            return False
        can_add = not (pipeline.is_fit or self.dataset.source.grid)  # A label map is written whole.
        if earlier["fingerprint"] == self.fingerprint:
            return can_add
        differing = differences(earlier["settings"], self.settings)
        if self.saved and can_add and "grid" not in earlier and pipeline.output.get("labels") != "zarr":
            differing = differences(earlier["labelling"], self.labelling(self.saved.digest()))
            if not differing:
                return True
        raise other_result(self._output, differing)

    def seen(self, *, is_incremental: bool) -> Seen:
        """Return what the earlier result here has seen or, for a warm start, what its model has learnt from."""
        folder, record, damaged = self._output, self.earlier if self._adds else None, self.damaged
        if self.pipeline.is_fit and is_incremental and self._model_result:
            folder, record = self._model_result
            damaged = damaged_files(folder, record, RESULT.record)
        if record is None:
            return Seen(folder, [], {})
        kept = {entry["file"] for entry in self.increment.kept}
        entries = [_intact(entry, damaged) for entry in record["manifest"] if entry["file"] not in kept]
        if record["labelling"].get("filters") != self.labelling("")["filters"]:  # The same files now give other rows.
            entries = [entry | {"version": None} for entry in entries]
        version: dict[str, Any] = next(
            (run["input"] for run in reversed(record["history"]) if run["scope"] == self.scope), {}
        )
        return Seen(folder, entries, version, set(record.get("expired", ())) if is_incremental else (), is_incremental)

    def known_files(self) -> list[str]:
        """Return the files that were labelled before or trained on, named as this run's files are."""
        names = [entry["file"] for entry in self.earlier["manifest"]] if self.earlier and self._adds else []
        if self._model_result:
            record = self._model_result[1]
            root = record["labelling"]["lake_root"]
            above = "".join(f"{step}/" for step in root.split("/")[len(self.root.url.split("/")) :] if "=" in step)
            names += [above + entry["file"] for entry in record["manifest"]]
        return names

    @cached_property
    def _model_result(self) -> tuple[Location, dict[str, Any]] | None:
        return (location := self.pipeline.model_location()) and result_with_model(location)

    def _keep_id_types(self) -> None:
        """New labels must give each id the type that it has in those that stay, or the folder could not be read."""
        names = *self.dataset.roles.id, *(kept := self.kept_columns + self.by)
        if names and self.increment.fresh and (files := label_files(self.increment.kept)):
            self.dataset.source.id_types = id_types_in(self._output / files[0], names, kept)
            self.dataset.source.written_type = delta_type if self.pipeline.writes_delta else None

    def _is_empty(self) -> bool:
        if self.earlier is None or self.pipeline.overwrite:
            return False
        if self._adds:
            is_whole = self.damaged.isdisjoint(fingerprint_files(self.earlier["manifest"]))
            is_current = not self.increment.fresh and len(self.increment.kept) == len(self.earlier["manifest"])
            return is_current and (is_whole or not self.increment.without_fingerprints)
        return not self.damaged and set(self.reports) <= set(self.earlier["files"])


def _intact(entry: Entry, damaged: set[str]) -> Entry:
    return entry if damaged.isdisjoint(fingerprint_files([entry])) else without_fingerprints(entry)


def differences(left: Mapping[str, Any], right: Mapping[str, Any]) -> list[str]:
    """Return the dotted keys at which two records of settings differ."""
    keys = []
    for key in {**left, **right}:
        values = left.get(key), right.get(key)
        if isinstance(values[0], Mapping) and isinstance(values[1], Mapping):
            keys += [f"{key}.{inner}" for inner in differences(values[0], values[1])]
        elif values[0] != values[1] or (key in left) != (key in right):
            keys.append(key)
    return ["method"] if "method" in keys else keys


def other_result(folder: Location, differing: list[str]) -> InputError:
    other = f"settings ({', '.join(differing)})" if differing else "data"
    return InputError(f"{folder.shown} holds a result made from other {other}. Add --overwrite to replace it.")
