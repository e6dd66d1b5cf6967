"""The table of distance metrics. To add a metric, add an entry to `METRICS`.

    metric = resolve("minkowski", {"p": 3})  # Checks the parameters, and reads no data.
    metric = metric.fit(engine, blocks)  # Checks the data, and learns a covariance or ranges if it needs them.
    metric.matrix(x, y)  # Takes arrays, CSR arrays or blocks.

If `metric.euclidean` is true, the distance is `metric.from_squares` of the squared Euclidean distance between rows
that went through `metric.embed`. KD-trees and `Points` therefore serve those metrics too, and `metric.to_squares`
converts a radius for them. A column that either row lacks is left out of their distance.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_flag, check_number
from bigclust.core.sphere import Coordinates, is_longitude_first
from bigclust.core.stored import stored
from bigclust.distances import formulas, maps
from bigclust.distances.base import NO_PARAMETERS, PairwiseFunction, Parameters, look_up

# These two limits of the float32 path for cosines were tuned on the benchmarks.
_WIDE = 16  # With fewer columns, too many angles are small, and there is too little arithmetic to save.
_SMALL_ANGLE = 1 / 32  # Squared distances of unit rows below this are computed again in float64.


class MonotoneTransform(NamedTuple):
    """An increasing function from the squared Euclidean distance to a metric's distance, and its inverse."""

    from_squares: Callable[[Any], Any]
    to_squares: Callable[[Any], Any]


def _great_circle(radius: float) -> MonotoneTransform:
    return MonotoneTransform(
        lambda squares: 2 * radius * np.arcsin(np.minimum(np.sqrt(squares) / 2, 1)),
        lambda arcs: (2 * np.sin(np.minimum(arcs / radius, np.pi) / 2)) ** 2,
    )


_ROOT = MonotoneTransform(np.sqrt, np.square)
_IDENTITY = MonotoneTransform(lambda squares: squares, lambda squares: squares)
_HALF = MonotoneTransform(lambda squares: squares * 0.5, lambda halves: halves * 2)


class MetricDefinition(NamedTuple):
    """An entry of `METRICS`: how a metric is computed, and which kinds of data it accepts."""

    formula: MonotoneTransform | Callable[[Block, Block, Parameters], Array]
    """The distance between embedded rows."""
    embed: Callable[[Block, Parameters], Block] = maps.unchanged
    defaults: Parameters = NO_PARAMETERS
    """Every parameter that the metric takes, with its default."""
    learn: Callable[[Engine, Blocks, Parameters], Parameters] | None = None
    """Returns the further parameters that `embed` needs from the data."""
    takes_sparse: bool = False
    takes_numbers: bool = True
    takes_text: bool = False
    """Whether it compares the categories in `Block.text`."""
    takes_missing: bool = False
    """Whether it accepts missing values, because its distances over different columns are comparable."""
    coordinates: Coordinates | None = None
    """For a distance on the sphere, the unit of its angles. Such rows are embedded as unit vectors."""
    compares_ranks: bool = False
    """Whether only the order of each row's values counts. It then also takes a column of rankings."""
    is_scale_invariant: bool = False
    """Whether multiplying a column by a positive constant changes no distance."""


def _haversine(coordinates: Coordinates) -> MetricDefinition:
    defaults = {"longitude_first": False}
    return MetricDefinition(_great_circle(coordinates.radius), defaults=defaults, coordinates=coordinates)


_WEIGHTS: Parameters = {"w": None}
_MATRIX_OR_WEIGHTS: Parameters = {"M": None, "w": None}
_scale_invariant = partial(MetricDefinition, is_scale_invariant=True)
_of_sets = partial(_scale_invariant, embed=maps.binarised, defaults=_WEIGHTS, takes_sparse=True)

METRICS = {
    "euclidean": MetricDefinition(_ROOT, maps.whitened, _MATRIX_OR_WEIGHTS, maps.learn_matrix, takes_sparse=True),
    "sqeuclidean": MetricDefinition(_IDENTITY, maps.whitened, _MATRIX_OR_WEIGHTS, maps.learn_matrix, takes_sparse=True),
    "mahalanobis": _scale_invariant(_ROOT, maps.whitened, {"VI": None, "V": None}, maps.learn_covariance),
    "seuclidean": _scale_invariant(_ROOT, maps.standardised, {"V": None}, maps.learn_variances),
    "cosine": MetricDefinition(_HALF, maps.directions, _WEIGHTS, takes_sparse=True),
    "correlation": MetricDefinition(_HALF, partial(maps.directions, centred=True), _WEIGHTS),
    "spearman": MetricDefinition(_HALF, maps.directions_of_ranks, compares_ranks=True),
    "kendall": MetricDefinition(formulas.kendall, compares_ranks=True),
    "haversine": _haversine(Coordinates(in_degrees=False)),
    "haversine_km": _haversine(Coordinates(in_degrees=True)),
    "manhattan": MetricDefinition(formulas.manhattan, partial(maps.weighted, 1), _WEIGHTS),
    "chebyshev": MetricDefinition(formulas.chebyshev, partial(maps.weighted, 0), _WEIGHTS),
    "minkowski": MetricDefinition(formulas.minkowski, maps.weighted_for_minkowski, {"p": 2, "w": None}),
    "hamming": _scale_invariant(formulas.hamming, maps.with_hashed_categories, _WEIGHTS, takes_text=True),
    "jaccard": _of_sets(formulas.jaccard),
    "braycurtis": MetricDefinition(formulas.bray_curtis, partial(maps.weighted, 1), _WEIGHTS),
    "canberra": _scale_invariant(formulas.canberra, defaults=_WEIGHTS),
    "dice": _of_sets(formulas.dice),
    "rogerstanimoto": _of_sets(formulas.rogers_tanimoto),
    "russellrao": _of_sets(formulas.russell_rao),
    "sokalsneath": _of_sets(formulas.sokal_sneath),
    "yule": _of_sets(formulas.yule),
    "chi2": MetricDefinition(formulas.chi_squared, maps.non_negative),
    "nan_euclidean": MetricDefinition(formulas.nan_euclidean, takes_missing=True),
    "gower": _scale_invariant(
        formulas.gower, maps.range_scaled, {"ranges": None}, maps.learn_ranges, takes_text=True, takes_missing=True
    ),
    "levenshtein": _scale_invariant(formulas.levenshtein, takes_numbers=False, takes_text=True),
}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "maximum": "chebyshev",
    "edit": "levenshtein",
}
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


@stored("metric")
@dataclass(frozen=True, eq=False)
class Metric(PairwiseFunction):
    """A distance metric with its parameters.

    It is symmetric, never negative, and 0 from a row to itself. A user's function is trusted to be so too. The triangle
    inequality need not hold.
    """

    @property
    def definition(self) -> MetricDefinition:
        if isinstance(self.name, str):
            return METRICS[self.name]
        formula = formulas.user_matrix_function if _takes_one_matrix(self.name) else formulas.user_function
        return MetricDefinition(partial(formula, self.name), takes_missing=True)

    @property
    def learns(self) -> bool:
        """Whether `fit` estimates anything from the rows."""
        return self.definition.learn is not None and self.parameters.get("M", True) is not None

    @property
    def takes_sparse(self) -> bool:
        return self.definition.takes_sparse and not self.learns

    @property
    def euclidean(self) -> bool:
        """Whether the metric is an increasing function of the Euclidean distance between embedded rows."""
        return isinstance(self.definition.formula, MonotoneTransform)

    @property
    def has_mean(self) -> bool:
        """Whether the metric equals the Euclidean distance between embedded rows, as Ward and centroid linkage need."""
        return self.definition.formula is _ROOT

    @property
    def coordinates(self) -> Coordinates | None:
        """For a distance on the sphere, how the two columns are read."""
        usual = self.definition.coordinates
        return usual and usual._replace(longitude_first=bool(self.parameters.get("longitude_first")))

    def from_squares(self, squares: Any) -> Any:
        """Convert squared Euclidean distances between embedded rows into this metric's distances."""
        return cast(MonotoneTransform, self.definition.formula).from_squares(squares)

    def to_squares(self, distances: Any) -> Any:
        """Convert this metric's distances into squared Euclidean distances between embedded rows."""
        return cast(MonotoneTransform, self.definition.formula).to_squares(distances)

    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        definition = self.definition
        if blocks.sparse and not self.takes_sparse:
            usable = ", ".join(repr(name) for name, other in METRICS.items() if other.takes_sparse)
            raise InputError(f"The metric {self.name!r} would make sparse rows dense. Use one of {usable}, without M.")
        if not definition.takes_numbers and (blocks.width or not blocks.text_names):
            raise InputError(f"The metric {self.name!r} compares text alone, but the input has columns of numbers.")
        learnt = definition.learn(engine, blocks, self.parameters) if definition.learn and self.learns else {}
        if definition.coordinates and (longitude_first := is_longitude_first(blocks.names)) is not None:
            learnt = {"longitude_first": longitude_first}
        return replace(self, parameters={**self.parameters, **learnt})

    def embed(self, block: Block) -> Block:
        """Map the rows. The result may be float64, and may have other columns than the input."""
        if (weights := self.parameters.get("w")) is not None and (len(weights) != block.x.shape[1] or block.text):
            text = ", and text, which cannot be weighted" if block.text else ""
            raise InputError(f"w has {len(weights):,} weights, but the data has {block.x.shape[1]:,} columns{text}.")
        if coordinates := self.coordinates:
            return maps.on_sphere(block, coordinates)
        return self.definition.embed(block, self.parameters)

    def values(self, x: Block, y: Block) -> Array:
        if isinstance(formula := self.definition.formula, MonotoneTransform):
            squares = formulas.squares(x, y, self.parameters)
            return np.sqrt(squares, out=squares) if formula is _ROOT else formula.from_squares(squares)
        return formula(x, y, self.parameters)

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Write the matrix into `out`. Cosines of wide rows are computed in float32, except at small angles."""
        if out.dtype != np.float32 or self.definition.formula is not _HALF or not _suits_float32(x.x, y.x):
            return super().fill(x, y, out)
        for rows, columns, squares in SQUARES.pieces(*(side.with_x(side.x.astype(np.float32)) for side in (x, y))):
            if squares.min() < _SMALL_ANGLE:
                close = squares < _SMALL_ANGLE
                i, j = _extent(close.any(axis=1)), _extent(close.any(axis=0))
                exact = SQUARES.values(x.with_x(x.x[rows][i]), y.with_x(y.x[columns][j]))
                np.copyto(squares[i, j], exact, "same_kind", close[i, j])
            np.multiply(squares, 0.5, out=out[rows, columns])
        return out


SQUARES = Metric("sqeuclidean", {"M": None})


def resolve(metric: str | Callable[..., float], parameters: Parameters | None = None) -> Metric:
    """Return the metric that has this name, or that wraps a function `metric(row, other, **parameters)`.

    A function of one argument is given a matrix of rows, and returns their square matrix of distances.
    Bad parameters raise `InputError`.
    """
    if callable(metric):
        return Metric(metric, dict(parameters or {}))
    name, settings = look_up("metric", metric, parameters, METRICS, _ALIASES)
    for key, value in settings.items():
        if value is not None and METRICS[name].defaults[key] is None:
            settings[key] = _finite_array(key, value)
    if (weights := settings.get("w")) is not None:
        if weights.ndim != 1 or (weights < 0).any() or not weights.any():
            raise InputError(f"w must list a weight of at least 0 for each column, and not all 0, but is {weights!r}.")
        if settings.get("M") is not None:
            raise InputError("Give M or w, but not both.")
    check_flag("longitude_first", settings.get("longitude_first", False))
    if name == "minkowski":
        if not (isinstance(settings["p"], float) and settings["p"] == np.inf):
            check_number("p", settings["p"], strictly=True)
        if settings["p"] in _NAMED_POWERS:
            return resolve(_NAMED_POWERS[settings["p"]], {"w": weights})
    return Metric(name, settings)


def definition_of(metric: Any) -> MetricDefinition | None:
    """Return the entry of `METRICS` that a `metric` setting names, or None for any other setting."""
    return METRICS.get(_ALIASES.get(metric, metric)) if isinstance(metric, str) else None


def scale_invariant_metric(metric: Any) -> str:
    """Name `metric` for a message if its distances do not depend on the columns' scales, and otherwise return ""."""
    definition = definition_of(metric)
    return f"the {metric} metric" if definition and definition.is_scale_invariant else ""


def compares_ranks(metric: Any) -> bool:
    """Return whether a `metric` setting names a rank correlation."""
    definition = definition_of(metric)
    return definition is not None and definition.compares_ranks


def _takes_one_matrix(function: Callable[..., Any]) -> bool:
    """Return whether a metric needs only one argument, as those of scikit-learn's agglomerative clustering do."""
    try:
        first = list(inspect.signature(function).parameters.values())[:2]
    except (TypeError, ValueError):  # Some compiled functions have no signature.
        return False
    needed = [each.kind for each in first if each.default is each.empty and each.kind < each.KEYWORD_ONLY]
    return len(needed) == 1 and needed[0] != inspect.Parameter.VAR_POSITIONAL


def _finite_array(name: str, value: Any) -> Array:
    try:
        return np.asarray_chkfinite(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of finite numbers, not {value!r}.") from None


def _suits_float32(x: Matrix, y: Matrix) -> bool:
    """Return whether unit rows are dense and wide, and not all at small angles to each other."""
    if is_sparse(x) or is_sparse(y) or x.shape[1] < _WIDE or not (len(x) and len(y)):
        return False
    return any(np.vecdot(rows, x[0]).min() < 1 - _SMALL_ANGLE / 10 for rows in (x[-1:], x, y))


def _extent(marks: Any) -> slice:
    """Return the shortest slice that covers every true entry of a mask."""
    return slice(marks.argmax(), len(marks) - marks[::-1].argmax())
