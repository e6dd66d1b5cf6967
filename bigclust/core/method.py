"""The two things that a clustering method defines: its settings with their training, and its model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.random import Seed
from bigclust.core.rules import NO_RULE, NoRuleError, Rule
from bigclust.core.sphere import Coordinates


class Remedies(NamedTuple):
    """What a user can try after each kind of unbalanced result."""

    giant: str = "Look for outliers, repeated rows or an unscaled column, or try more clusters."
    """For one cluster that holds nearly all the rows."""
    noise: str = ""
    """For most rows being noise."""


class Model(ABC):
    """The result of training. Subclasses are frozen, `stored` dataclasses whose size does not grow with the rows."""

    fields_in_rule: ClassVar[tuple[str, ...]] = ()
    """The `SAVED_IF_SET` fields that `labelling_rule` takes into account. A model that uses another is not exported."""

    @property
    @abstractmethod
    def n_clusters(self) -> int:
        """One more than the greatest label that the model can give."""

    @property
    def n_in_use(self) -> int:
        """The number of clusters. It is below `n_clusters`, which bounds the labels, if ids have been retired."""
        return self.n_clusters

    @abstractmethod
    def label(self, block: Block) -> dict[str, Array]:
        """Return the columns of the labels: `cluster` (int32, with -1 for none), then `distance` or `probability`."""

    def clusters(self, block: Block) -> Array:
        """Return the `cluster` column alone."""
        return self.label(block)["cluster"]

    def for_training_rows(self) -> "Model":
        """Return the model that labels the training input, whose blocks all know their `start`.

        It differs from this one only where a label depends on more than the row, as in a graph or under constraints.
        """
        return self

    def in_memory(self) -> "Model":
        """Return the model with no reference to any file, so that it can be pickled."""
        return self

    def with_settings(self, **settings: Any) -> "tuple[Model, dict[str, Any]]":
        """Return the model that other settings would have given, if that needs no data, and the changed parameters."""
        raise InputError(f"This model must be fitted again to change {listing(settings)}.")

    @property
    def matched_ids(self) -> ClusterIds | None:
        """The ids of the clusters of `own`, if they were matched to an earlier model's."""
        return None

    @property
    def own(self) -> "Model":
        """The method's own model, in which the clusters are numbered as the method numbered them."""
        return self

    def with_own(self, model: "Model") -> "Model":
        """Return `model`, which continues `own`, under the same ids as this one."""
        return model

    def row_metric(self) -> Any:
        """Return the `Metric` by which the model compares rows, or None. Three of the hooks below follow from it."""
        return None

    @property
    def is_scale_invariant(self) -> bool:
        """Whether the clusters would be the same if a column were multiplied by a constant."""
        return getattr(self.row_metric(), "name", None) == "mahalanobis"

    @property
    def measures_from_centres(self) -> bool:
        """Whether the `distance` among the labels is to the cluster's centre, and not to a nearby row."""
        return False

    @property
    def uses_cosine_distance(self) -> bool:
        """Whether the model compares the directions of rows and ignores their lengths."""
        return getattr(self.row_metric(), "name", None) == "cosine"

    @property
    def uses_correlation(self) -> bool:
        """Whether the model compares the shapes of rows, and ignores their own means and spreads."""
        return getattr(self.row_metric(), "name", None) == "correlation"

    @property
    def columns_are_affinities(self) -> bool:
        """Whether column j of the input holds each row's affinity to training row j."""
        return False

    @property
    def takes_codes(self) -> bool:
        """Whether it can label rows that are given as `OneHotRows`."""
        return False

    def cluster_weights(self) -> Array | None:
        """Return numbers in proportion to each cluster's total training weight, if the model keeps them."""
        return None

    def updated(self, engine: Engine, blocks: Blocks) -> "Model":
        """Return the model after it has also learnt from these prepared rows. See `Method.is_incremental`."""
        raise NotImplementedError

    def changes_since(self, earlier: Any, ids: ClusterIds | None = None) -> list[str]:
        """Describe what has happened to the clusters since the `earlier` model that this one was updated from."""
        return []

    def noise_share(self) -> float:
        """Return the share of the training weight that the method found to be in no cluster."""
        return 0.0

    def remedies(self) -> Remedies:
        """Return the advice that goes with a warning about the clusters' sizes."""
        return Remedies()

    def with_columns(self, positions: Array, width: int) -> "Model | None":
        """Return this model among `width` columns, of which its own are at `positions` and the others were all 0.

        Return None if it cannot be widened. A warm start then adds no one-hot columns.
        """
        return None

    def imputed_dtype(self) -> Any:
        """Return the NumPy record type of the rows that `impute` gives, or None if the model cannot impute."""
        return None

    def impute(self, block: Block, raw: Block) -> Array:
        """Return a record for each row of `raw`, with its missing values filled in. `block` is `raw`, prepared."""
        raise NotImplementedError

    def defining_centres(self) -> Array | None:
        """Return the centres in prepared units, if each row's cluster is simply the nearest of them."""
        return None

    def labelling_rule(self) -> Rule:
        """Return how `clusters` labels a row, for export. Only a class that defines this itself is exported."""
        raise NotImplementedError

    def circular_columns(self) -> "dict[int, CircularColumn]":
        """Return the columns that the model treats as angles, keyed by their position in `Block.x`."""
        return {}

    def coordinates(self) -> Coordinates | None:
        """Return how the two columns are read as places, if the model measures distances on the sphere."""
        return getattr(self.row_metric(), "coordinates", None)

    def dendrogram(self) -> Any:
        """Return the `Dendrogram` of merges that the clusters are a cut of, or None if there is none."""
        return None

    def laplacian_eigenvalues(self) -> Array | None:
        """Return the smallest eigenvalues of the graph Laplacian, if the model has one."""
        return None

    def facts(self) -> dict[str, Any]:
        """Return figures for run.json. The report draws `"convergence": {what is measured: its value at each step}`."""
        return {}

    def facts_by_id(self, ids: ClusterIds) -> dict[str, Any]:
        """Return those of `facts` that name or list clusters, with the clusters under these ids."""
        return {}

    def cautions(self) -> list[str]:
        """Return warnings for the user about the result."""
        return []


class CircularColumn(NamedTuple):
    """A column whose values wrap around, such as an angle or a time of day."""

    period: float
    is_time_of_day: bool
    means: Array
    """The circular mean of each cluster."""


class Declared(NamedTuple):
    """Columns whose meaning a method's settings give. They are not judged or scaled, and their text is not recoded."""

    names: frozenset[str] = frozenset()
    as_text: frozenset[str] = frozenset()
    """Those of them to read as text, whatever their type."""
    ranges: frozenset[str] = frozenset()
    """Those to read as the two ends of an interval. One that is also in `as_text` goes by its first rows."""
    treatments: Mapping[str, str] = {}
    """A description of each for the user."""
    booleans_as_text: bool = False
    """Whether the other boolean columns are to be read as categories."""
    rankings: Mapping[str, tuple[str, ...]] = {}
    """Those to read as rankings, each with its items, or with none if they are to be found."""
    compares_ranks: bool = False
    """Whether only the order of a row's values counts, so that a lone column of text or lists holds rankings."""
    compares_shapes: bool = False
    """Whether a row's numbers are one profile, which scaling and encoded categories would distort."""

    @property
    def correlates(self) -> bool:
        return self.compares_ranks or self.compares_shapes


class Method(ABC):
    """Subclasses are dataclasses. Their fields are the estimator's parameters and the pipeline's `model` keys."""

    name: ClassVar[str]
    """Its key in `bigclust.registry`."""
    takes_sparse: ClassVar[bool] = False
    takes_text: ClassVar[bool] = False
    """Whether categories arrive as `Block.text`, and not as one-hot columns."""
    weights_edges: ClassVar[bool] = False
    """Whether the edges of an edge list can have weights."""
    takes_known: ClassVar[bool] = False
    """Whether it uses `Block.known`."""
    is_incremental: ClassVar[bool] = False
    """Whether its model learns from more rows by `Model.updated`, so that a rerun takes in only the new ones."""
    may_have_rule: ClassVar[bool] = False
    """Whether its model has a `labelling_rule`, under some settings at least."""
    warm_start_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that a warm start obeys. It refuses a change in any other."""
    one_hot_warning: ClassVar[str | None] = None
    """What to warn the user of if categories reach this method one-hot encoded."""

    pipeline_defaults: ClassVar[Mapping[str, Any]] = {}
    """The defaults in which a pipeline differs from the estimator, whose own follow convention."""
    random_state: Any

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` for impossible settings, before any data is read."""

    @abstractmethod
    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> Model:
        """Fit prepared, cached blocks."""

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: Any) -> Model:
        """Fit from the state of an `earlier` model, so that its clusters keep their ids. Not every method can."""
        raise NotImplementedError

    def check_has_rule(self) -> None:
        """Raise if the settings already show that the model will have no `labelling_rule`."""
        if not self.may_have_rule:
            raise NoRuleError(NO_RULE.format(self.name))

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        """Return the bytes and a description of any large structure that the driver will hold between passes."""
        return None

    def keeps_units(self) -> bool:
        """Whether `--scale auto` must leave the columns alone, as when a setting is a length."""
        return False

    def is_scale_invariant(self) -> bool:
        """Whether, under any metric, the clusters would be the same if a column were multiplied by a constant."""
        return False

    def takes_codes(self) -> bool:
        """Whether it can be trained on `OneHotRows`, which spares expanding many categories."""
        return False

    def takes_graph(self) -> bool:
        """Whether the rows are a graph's nodes, so that an edge list must first become their square matrix."""
        return False

    def graph_of(self, engine: Engine, edges: Blocks) -> Blocks:
        """Build that matrix from the cached columns source, target and perhaps distance."""
        raise NotImplementedError

    def model_family(self) -> Any:
        """Return the `ModelFamily` that fits this method for many values of k, or None to fit each separately."""
        return None

    def batch_trainer(self) -> Any:
        """Return the `BatchTrainer` that fits many small groups of rows at once, if these settings allow that."""
        return None

    def declared(self) -> Declared:
        """Return the columns whose meaning these settings give."""
        return Declared()


def check_enough_rows(blocks: Blocks, n_clusters: int) -> None:
    """Raise if the cached blocks have fewer usable rows than clusters."""
    profile = blocks.profile
    if profile.n_usable < n_clusters:
        which = "" if profile.n_usable == profile.n_rows else " with a value and a weight above zero"
        raise InputError(
            f"There are fewer rows{which} than clusters: n_samples={profile.n_usable}, n_clusters={n_clusters}."
        )
