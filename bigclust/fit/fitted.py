"""The result of training: a method's settings, a preparation and a model."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust import __version__, registry
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.errors import InputError, listing
from bigclust.core.method import Model
from bigclust.core.paged_table import PagedTable
from bigclust.core.stored import decode, encode
from bigclust.fit.dataset import Dataset
from bigclust.fit.drift import Snapshot
from bigclust.fit.migration import with_schema
from bigclust.fit.prepared_arrays import RawInput
from bigclust.fit.renumbered import Renumbered
from bigclust.groups.model import GroupedModel
from bigclust.io.locations import Location
from bigclust.io.model_files import read_model, write_model
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Needs
from bigclust.selection.sweep import Choice

_PARTS = "parameters", "preparation", "model"
MOST_DESCRIBED_NODES = 10_000
"""A larger graph is described by its degrees, as a statistic for each cluster and node would outweigh the graph."""


@dataclass(frozen=True)
class Fitted:
    """Everything that is needed to label raw rows. Its fields are what a model's folder holds."""

    method: str
    parameters: Mapping[str, Any]
    preparation: Preparation
    model: Model
    choice: Choice | None = None
    """How the number of clusters was chosen, if it was. It is not saved."""
    training: Snapshot | None = None
    """What drift is measured against."""
    filters: Any = None
    """The filters that chose the training rows. A warm start keeps them."""
    origin: RawInput | None = None
    """What the training array was prepared from, if `Prepare` made it."""

    def check_ungrouped(self, work: str) -> None:
        """Raise if there is a model for each group, with which `work` cannot be done."""
        if isinstance(self.model, GroupedModel):
            raise InputError(f"{work} needs a single model, but this has one for each {listing(self.model.by)}.")

    def for_tables(self) -> "Fitted":
        """Return the model that labels raw tables. It differs only if this one was fitted on a prepared array."""
        if self.origin is None:
            return self
        return dataclasses.replace(
            self, preparation=self.origin.preparation, training=self.origin.training, origin=None
        )

    def for_input(self, dataset: Dataset) -> "Fitted":
        """Return the model that labels this input. Only a table that is not known to be prepared is taken as raw."""
        source, own = dataset.source, self.preparation
        if not self.origin:
            if dataset.is_prepared and own.has_names and not (source.has_names or own.changes_nothing):
                raise InputError("These rows have been prepared already, but this model takes raw ones.")
            return self
        raw = self.origin.preparation
        has_only_prepared_names = own.has_names and own.is_in(source) and not raw.is_in(source)
        is_raw = raw.matches_by_name(source) and not (dataset.is_prepared or has_only_prepared_names)
        return self.for_tables() if is_raw else self

    @property
    def is_large_graph(self) -> bool:
        """Whether it is described by its degrees. One that was saved with a snapshot of all its columns is not."""
        is_large = self.model.columns_are_affinities and self.preparation.selection.width > MOST_DESCRIBED_NODES
        return is_large and (self.training is None or len(self.training.mean) == 1)

    @property
    def described(self) -> "Fitted":
        """The same model, with a preparation that has the columns of `described_rows`."""
        if not self.is_large_graph:
            return self
        selection = dataclasses.replace(self.preparation.selection, numbers=("degree",), widths=(1,), markers=())
        return dataclasses.replace(self, preparation=Preparation(selection, has_names=True))

    def described_rows(self, raw: Block) -> Block:
        """Return the rows as the report and drift see them. A node's degree is the number of its edges."""
        if not self.is_large_graph:
            return raw
        degrees = np.diff(raw.x.indptr) if is_sparse(raw.x) else np.count_nonzero(raw.x, axis=1)
        return raw.with_x(degrees[:, None].astype(np.float64), has_missing=False)

    def label(self, raw: Block) -> dict[str, Array]:
        """Prepare and label a raw block. See `Model.label`."""
        return self.model.label(self.preparation.apply(raw, self.model.takes_codes))

    def clusters(self, raw: Block) -> Array:
        return self.model.clusters(self.preparation.apply(raw, self.model.takes_codes))

    def with_ids(self, ids: ClusterIds) -> "Fitted":
        """Give the clusters these ids in place of their present ones, which may have been matched before."""
        if before := self.model.matched_ids:
            ids = ClusterIds(ids.of(before.values), ids.count)
        return dataclasses.replace(self, model=Renumbered(self.model.own, ids))

    def with_own(self, model: Model) -> "Fitted":
        """Continue with a later state of the method's own model, under the same ids."""
        return dataclasses.replace(self, model=self.model.with_own(model))

    def for_training_rows(self) -> "Fitted":
        """Return the model that labels the training input. See `Model.for_training_rows`."""
        return dataclasses.replace(self, model=self.model.for_training_rows())

    def with_settings(self, **settings: Any) -> "Fitted":
        """Return the model that other settings would have given. See `Model.with_settings`."""
        model, changed = self.model.with_settings(**settings)
        return dataclasses.replace(self, model=model, parameters={**self.parameters, **changed})

    def apply(self, function: Callable[[Any, Block], Any], raw: Block) -> Any:
        """Return `function` of the method's own model and the prepared block."""
        return function(self.model.own, self.preparation.apply(raw, self.model.takes_codes))

    def blocks(self, dataset: Dataset, owner: str = "the model") -> Blocks:
        """Return the raw blocks of another input, in the columns that this was fitted on."""
        blocks = self.preparation.blocks(dataset.source, dataset.roles, owner, self.model.takes_codes)
        Needs(refuses_sparse="" if registry.method_class(self.method).takes_sparse else self.method).check_suits(blocks)
        return blocks

    def digest(self) -> str:
        """Return a digest that is equal for equal models."""
        description, arrays = self._encoded()
        if self.preparation.schema.is_migrated:  # Folders of labels name a version 1 model by the digest that it had.
            del description["preparation"]["schema"]
        # A paged table's name, which the description holds, is a digest already.
        digest = hashlib.sha256(json.dumps(description).encode())
        for array in arrays.values():
            digest.update(b"" if isinstance(array, PagedTable) else array.tobytes())
        return digest.hexdigest()[:32]

    def save(self, folder: Location) -> None:
        description, arrays = self._encoded()
        description |= {"training": encode(self.training, arrays), "filters": self.filters}
        description |= {"origin": encode(self.origin, arrays)} if self.origin else {}
        write_model(folder, {"bigclust": __version__, **description}, arrays)

    def _encoded(self) -> tuple[dict[str, Any], dict[str, Array | PagedTable]]:
        arrays: dict[str, Array | PagedTable] = {}
        return {name: encode(getattr(self, name), arrays) for name in ("method", *_PARTS)}, arrays

    @staticmethod
    def load(location: Location) -> "Fitted":
        """Read a model that this release or an earlier one saved."""
        description, arrays = read_model(location)
        try:
            registry.method_class(description["method"])  # Importing it makes its stored classes known.
            parts = {name: decode(description[name], arrays) for name in (*_PARTS, "training")}
            if description["format_version"] == 1:
                parts["preparation"] = with_schema(parts["preparation"])
            origin = decode(description.get("origin"), arrays)
            return Fitted(description["method"], **parts, filters=description.get("filters"), origin=origin)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The model in {location.shown} is damaged: {error!r}") from error
