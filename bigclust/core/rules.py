"""How a model labels a prepared row, stated as data, so that a database can do the same."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.sphere import Coordinates

NO_RULE = "its labels ({}) do not follow from centres or diagonal densities alone"


class NoRuleError(InputError):
    """A model's labels cannot be stated as a rule. Its argument is the reason."""

    def __str__(self) -> str:
        return f"This model cannot be exported, because {self.args[0]}."


def own_method(value: Any, name: str, otherwise: str) -> Any:
    """Return a method that states a rule. An inherited one is refused, since a subclass may label differently."""
    if name not in vars(type(value)):
        raise NoRuleError(otherwise)
    return getattr(value, name)


class Whitening(NamedTuple):
    """The map `(x - origin) @ matrix`. A row with missing values is measured by its marginal distance."""

    origin: Array
    matrix: Array


Embedding: TypeAlias = Literal["none", "unit length", "centred unit length"] | Coordinates | Whitening


class NearestCentre(NamedTuple):
    """A row goes to the centre that is nearest in its observed columns, and to the first of equals."""

    centres: Array
    """The centres, in the coordinates of `embedding`."""
    clusters: Array
    """The cluster of each centre, or -1 for one that has children."""
    embedding: Embedding = "none"
    limit: float = np.inf
    """A row whose squared distance is above this has no cluster."""
    parents: Array | None = None
    """For a tree, the centre that a row must have reached for each to be a candidate, or -1. Parents come first."""
    prices: Array | None = None
    """What is added to the squared distance from each centre."""


class GaussianTerm(NamedTuple):
    """Independent Gaussian columns. Like those of every term, its arrays have a row for each component."""

    columns: Array
    means: Array
    variances: Array


class PoissonTerm(NamedTuple):
    column: int
    rates: Array


class CircularTerm(NamedTuple):
    column: int
    period: float
    coefficients: Array
    """The log-density is linear in 1, the angle's cosine and its sine."""


class CategoryTerm(NamedTuple):
    column: int
    is_text: bool
    """Whether `column` counts among `Block.text`, and not among `Block.x`."""
    levels: Sequence[str]
    probabilities: Array
    is_closed: bool
    """Whether any other level is invalid. Otherwise it is evidence for no component."""


Term: TypeAlias = GaussianTerm | PoissonTerm | CircularTerm | CategoryTerm


class MostProbable(NamedTuple):
    """A row goes to the component with the greatest product of its weight and the densities of the observed columns."""

    weights: Array
    clusters: Array
    terms: Sequence[Term]


Rule: TypeAlias = NearestCentre | MostProbable
