"""The table of metrics. Adding one is adding an entry to `METRICS`.

    metric = resolve("minkowski", {"p": 3})   # checks the settings and reads nothing; also takes a function of two rows
    metric = metric.fit(engine, blocks)       # checks the data, and learns a covariance or ranges where it needs them
    metric.matrix(x, y)                       # arrays, CSR or `Block`s, in memory

A `Metric` is `stored`, so a model can hold one. For rows in memory, fit on `summary.resident(block)`.

Where `metric.euclidean`, the distance is `metric.from_squares` of the squared Euclidean distance between rows that went
through `metric.embed`. So trees, grids and `Points` serve those metrics too; `metric.to_squares` converts a radius.

Columns that either row lacks are left out of their distance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_number
from bigclust.core.stored import stored
from bigclust.distances import formulas, maps
from bigclust.distances.base import NO_PARAMETERS, PairwiseFunction, Parameters, with_defaults

EARTH_RADIUS_KM = 6371.0088
"""The mean radius."""
_WIDE = 16  # Fewer columns have too many small angles, and too little arithmetic to save.
_SMALL_ANGLE = 1 / 64  # As 1 - cosine.


class Curve(NamedTuple):
    """A distance as an increasing function of a squared Euclidean one, and its inverse."""

    from_squares: Callable[[Any], Any]
    to_squares: Callable[[Any], Any]


def _arc(radius: float) -> Curve:
    return Curve(
        lambda squares: 2 * radius * np.arcsin(np.minimum(np.sqrt(squares) / 2, 1)),
        lambda arcs: (2 * np.sin(np.minimum(arcs / radius, np.pi) / 2)) ** 2,
    )


_ROOT = Curve(np.sqrt, np.square)
_SAME = Curve(lambda squares: squares, lambda squares: squares)
_HALF = Curve(lambda squares: squares * 0.5, lambda halves: halves * 2)


class MetricDefinition(NamedTuple):
    formula: Curve | Callable[[Block, Block, Parameters], Array]
    embed: Callable[[Block, Parameters], Block] = maps.unchanged
    defaults: Parameters = NO_PARAMETERS
    learn: Callable[[Engine, Blocks, Parameters], Parameters] | None = None
    triangle: bool = True
    """Whether the triangle inequality holds."""
    takes_sparse: bool = False
    takes_numbers: bool = True
    takes_text: bool = False
    """Whether it compares `Block.text`."""
    takes_missing: bool = False
    """Whether distances over different columns are comparable."""


_WEIGHTS: Parameters = {"w": None}
_MATRIX_OR_WEIGHTS: Parameters = {"M": None, "w": None}

METRICS = {
    "euclidean": MetricDefinition(_ROOT, maps.whitened, _MATRIX_OR_WEIGHTS, maps.learn_matrix, takes_sparse=True),
    "sqeuclidean": MetricDefinition(
        _SAME, maps.whitened, _MATRIX_OR_WEIGHTS, maps.learn_matrix, triangle=False, takes_sparse=True
    ),
    "mahalanobis": MetricDefinition(_ROOT, maps.whitened, {"VI": None}, maps.learn_covariance),
    "seuclidean": MetricDefinition(_ROOT, maps.standardised, {"V": None}, maps.learn_variances),
    "cosine": MetricDefinition(_HALF, maps.directions, _WEIGHTS, triangle=False, takes_sparse=True),
    "correlation": MetricDefinition(_HALF, partial(maps.directions, centred=True), _WEIGHTS, triangle=False),
    "haversine": MetricDefinition(_arc(1), maps.on_sphere),
    "haversine_km": MetricDefinition(_arc(EARTH_RADIUS_KM), partial(maps.on_sphere, degrees=True)),
    "manhattan": MetricDefinition(formulas.manhattan, partial(maps.weighed, 1), _WEIGHTS),
    "chebyshev": MetricDefinition(formulas.chebyshev, partial(maps.weighed, 0), _WEIGHTS),
    "minkowski": MetricDefinition(formulas.minkowski, maps.weighed_for_power, {"p": 2, "w": None}),
    "hamming": MetricDefinition(formulas.hamming, maps.with_categories, _WEIGHTS, takes_text=True),
    "jaccard": MetricDefinition(formulas.jaccard, maps.flags, _WEIGHTS, takes_sparse=True),
    "braycurtis": MetricDefinition(formulas.bray_curtis, partial(maps.weighed, 1), _WEIGHTS, triangle=False),
    "canberra": MetricDefinition(formulas.canberra, defaults=_WEIGHTS),
    "dice": MetricDefinition(formulas.dice, maps.flags, _WEIGHTS, triangle=False, takes_sparse=True),
    "nan_euclidean": MetricDefinition(formulas.rescaled_euclidean, triangle=False, takes_missing=True),
    "gower": MetricDefinition(
        formulas.gower, maps.by_ranges, {"ranges": None}, maps.learn_ranges, False, takes_text=True, takes_missing=True
    ),
    "levenshtein": MetricDefinition(formulas.levenshtein, takes_numbers=False, takes_text=True),
}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "maximum": "chebyshev",
    "edit": "levenshtein",
}
_NAMES = (*METRICS, *_ALIASES)
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


@stored("metric")
@dataclass(frozen=True, eq=False)
class Metric(PairwiseFunction):
    """Symmetric, never negative, and 0 from a row to itself. A user's function is trusted to be so too."""

    @property
    def definition(self) -> MetricDefinition:
        if isinstance(self.name, str):
            return METRICS[self.name]
        return MetricDefinition(partial(formulas.each_pair, self.name), triangle=False, takes_missing=True)

    @property
    def basis(self) -> "Metric":
        return self

    @property
    def learns(self) -> bool:
        """Whether `fit` looks at the rows."""
        return self.definition.learn is not None and self.parameters.get("M", True) is not None

    @property
    def takes_sparse(self) -> bool:
        return self.definition.takes_sparse and not self.learns

    @property
    def euclidean(self) -> bool:
        """Whether it grows with the Euclidean distance between embedded rows."""
        return isinstance(self.definition.formula, Curve)

    @property
    def has_mean(self) -> bool:
        """Whether it is that distance itself, as Ward's and centroid linkage need."""
        return self.definition.formula is _ROOT

    def from_squares(self, squares: Any) -> Any:
        return cast(Curve, self.definition.formula).from_squares(squares)

    def to_squares(self, distances: Any) -> Any:
        return cast(Curve, self.definition.formula).to_squares(distances)

    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        rule = self.definition
        if blocks.sparse and not self.takes_sparse:
            able = ", ".join(repr(name) for name, other in METRICS.items() if other.takes_sparse)
            raise InputError(f"The metric {self.name!r} would make sparse rows dense. Use one of {able}, without M.")
        if not rule.takes_numbers and (blocks.width or not blocks.text_names):
            raise InputError(f"The metric {self.name!r} compares text alone, but the input has columns of numbers.")
        learnt = rule.learn(engine, blocks, self.parameters) if rule.learn and self.learns else {}
        return replace(self, parameters={**self.parameters, **learnt})

    def embed(self, block: Block) -> Block:
        """Mapped rows are float64, and may have other columns than the input's."""
        if (weights := self.parameters.get("w")) is not None and (len(weights) != block.x.shape[1] or block.text):
            columns = f"{block.x.shape[1]:,} columns of numbers" + (
                ", and text, which takes none" if block.text else ""
            )
            raise InputError(f"w has {len(weights):,} weights, but the data has {columns}.")
        return self.definition.embed(block, self.parameters)

    def values(self, x: Block, y: Block) -> Array:
        if isinstance(formula := self.definition.formula, Curve):
            squares = formulas.squares(x, y, self.parameters)
            return np.sqrt(squares, out=squares) if formula is _ROOT else formula.from_squares(squares)
        return formula(x, y, self.parameters)

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Wide directions are compared in float32 where that will do, which is all but the small angles."""
        if out.dtype != np.float32 or self.definition.formula is not _HALF or not _fan_out(x.x, y.x):
            return super().fill(x, y, out)
        halved = (side.with_x(np.multiply(side.x, 0.5**0.5, out=np.empty(side.x.shape, out.dtype))) for side in (x, y))
        for rows, columns, values in SQUARES.pieces(*halved):
            if values.min() < _SMALL_ANGLE:
                close = values < _SMALL_ANGLE
                i, j = _extent(close.any(axis=1)), _extent(close.any(axis=0))
                exact = self.values(x.with_x(x.x[rows][i]), y.with_x(y.x[columns][j]))
                np.copyto(values[i, j], exact, "same_kind", close[i, j])
            out[rows, columns] = values
        return out


SQUARES = Metric("sqeuclidean", {"M": None})


def resolve(metric: str | Callable[..., float] | Metric, parameters: Parameters | None = None) -> Metric:
    """A metric by its name, or a function `metric(row, other, **parameters)`. Raises `InputError` for bad settings."""
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return Metric(metric, dict(parameters or {}))
    check_choice("metric", metric, _NAMES)
    name = _ALIASES.get(metric, metric)
    settings = with_defaults(f"the metric {metric!r}", parameters, METRICS[name].defaults)
    for key, value in settings.items():
        if value is not None and METRICS[name].defaults[key] is None:
            settings[key] = _finite_array(key, value)
    if (weights := settings.get("w")) is not None:
        if weights.ndim != 1 or (weights < 0).any() or not weights.any():
            raise InputError(f"w must list a weight of at least 0 for each column, and not all 0, but is {weights!r}.")
        if settings.get("M") is not None:
            raise InputError("Give M or w, but not both.")
    if name == "minkowski":
        if not (isinstance(settings["p"], float) and settings["p"] == np.inf):
            check_number("p", settings["p"], strictly=True)
        if settings["p"] in _NAMED_POWERS:
            return resolve(_NAMED_POWERS[settings["p"]], {"w": weights})
    return Metric(name, settings)


def _finite_array(name: str, value: Any) -> Array:
    try:
        return np.asarray_chkfinite(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of finite numbers, not {value!r}.") from None


def _fan_out(x: Matrix, y: Matrix) -> bool:
    """Whether unit rows are dense and wide, and not all at small angles to each other."""
    if is_sparse(x) or is_sparse(y) or x.shape[1] < _WIDE or not (len(x) and len(y)):
        return False
    return any(np.vecdot(rows, x[0]).min() < 1 - _SMALL_ANGLE / 5 for rows in (x[-1:], x, y))


def _extent(marks: Any) -> slice:
    return slice(marks.argmax(), len(marks) - marks[::-1].argmax())
