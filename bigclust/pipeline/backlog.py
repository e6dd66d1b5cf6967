"""What a result folder lacks, given the settings and the input as they are now. Nothing is written, and no row read."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from bigclust.core.errors import InputError
from bigclust.fit.constraints import pair_files
from bigclust.fit.dataset import Dataset
from bigclust.io.labels import id_types_in
from bigclust.io.locations import Location
from bigclust.io.opening import lake_root
from bigclust.pipeline.increments import Entry, find_increment, label_files
from bigclust.pipeline.settings import Pipeline
from bigclust.store.records import files_under, is_whole


class Backlog:
    def __init__(self, pipeline: Pipeline, earlier: dict[str, Any] | None, shared: Dataset | None = None) -> None:
        """`earlier` is the folder's run.json. A fit reuses a `shared` input. Raises if the folder may not be used."""
        self.pipeline, self.earlier, self._output = pipeline, earlier, pipeline.output_location()
        given, self.saved = pipeline.input_location(), pipeline.load_model()
        self.root = self._find_root(given)
        pipeline.check_output_is_apart()
        if self.saved:
            dataset = pipeline.open_input(None if pipeline.is_fit else self.root, self.saved)
            self.dataset = dataset = dataset.with_ids_of(self.saved.preparation)
        else:
            self.dataset = dataset = shared or pipeline.open_input()
        dataset.source.check()
        scope = given.path[len(self.root.path) :].strip("/")
        if snapshot := getattr(dataset.source, "snapshot", None):  # Its log names the files, however it was reached.
            self.root, scope = snapshot.root, snapshot.prefix.rstrip("/")
        self.settings = pipeline.record()
        if self.saved and not (pipeline.is_fit and self.holds_the_model()):  # A refit in place replaces it.
            self.settings["model"]["digest"] = self.saved.digest()
        self.fingerprint = digest([self.settings, dataset.source.manifest(), pair_files(pipeline.method)])
        adds = self._adds_to_earlier()
        labelled = self._still_labelled(earlier["manifest"]) if adds and earlier else []
        self.increment = find_increment(dataset.source, scope, self.root, labelled)
        self._keep_id_types()
        self.is_empty = self._is_empty(adds)

    @property
    def reports(self) -> list[str]:
        return ["report.html"] if self.pipeline.output.get("report", True) else []

    def labelling(self, model_digest: str) -> dict[str, Any]:
        """What must match for labels to be added to these."""
        reading = {key: self.settings["input"].get(key) or None for key in ("filters", "csv")}
        reading |= {
            key: self.settings["input"][key] for key in ("missing", "text_ids") if key in self.settings["input"]
        }
        return {"model": model_digest, "lake_root": self.root.url, "id": list(self.dataset.roles.id), **reading}

    @property
    def input_record(self) -> dict[str, Any]:
        """The version of the table that is read, if it has versions, and the files that are not read."""
        return {**self.dataset.source.table_version, "ignored_files": list(self.dataset.source.ignored_files)}

    @property
    def has_other_input_record(self) -> bool:
        """Whether run.json is out of date, even though no label is."""
        return self.earlier is not None and self.earlier["input"] != self.input_record

    def holds_the_model(self) -> bool:
        """Whether the saved model is that of the earlier result here."""
        model = self.pipeline.model_location()
        assert model is not None
        return self.earlier is not None and self._output.path in (model.path, model.parent.path)

    def _find_root(self, given: Location) -> Location:
        """The folder to which the labels' file names are relative."""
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
        if earlier["fingerprint"] == self.fingerprint:
            return not pipeline.is_fit
        differing = differences(earlier["settings"], self.settings)
        if self.saved and not pipeline.is_fit and pipeline.output.get("labels") != "zarr":
            differing = differences(earlier["labelling"], self.labelling(self.saved.digest()))
            if not differing:
                return True
        raise other_result(self._output, differing)

    def _still_labelled(self, entries: list[Entry]) -> list[Entry]:
        present = set(files_under(self._output, ["labels"]))
        return [entry for entry in entries if present.issuperset(label_files([entry]))]

    def _keep_id_types(self) -> None:
        """New labels must give each id the type that it has in those that stay, or the folder could not be read."""
        if (ids := self.dataset.roles.id) and self.increment.fresh and (kept := label_files(self.increment.kept)):
            self.dataset.source.id_types = id_types_in(self._output / kept[0], ids)

    def _is_empty(self, adds: bool) -> bool:
        if self.earlier is None or self.pipeline.overwrite:
            return False
        if adds:
            return not self.increment.fresh and len(self.increment.kept) == len(self.earlier["manifest"])
        return is_whole(self._output, [*self.earlier["files"], *self.reports])


def differences(left: Mapping[str, Any], right: Mapping[str, Any]) -> list[str]:
    """The dotted keys at which two records of settings differ."""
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


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
