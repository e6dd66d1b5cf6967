"""Each column's weight in the squared distance. A prepared column is multiplied by the square root of its weight."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, is_sparse, with_values
from bigclust.core.errors import SettingError, suggestion
from bigclust.core.source import Selection, spelled_as_in

_LIMITS = 1e-12, 1e12  # Chosen so that the weighted columns stay well within float32's range.


def check_column_weights(given: Any) -> None:
    """Raise unless the setting is None, or maps columns to weights."""
    if given is not None and not isinstance(given, Mapping):
        raise SettingError("column_weights", f"column_weights must map columns to numbers, as a=2, not {given!r}.")
    for name, weight in (given or {}).items():
        is_number = isinstance(weight, int | float | np.number) and not isinstance(weight, bool)
        if not (is_number and (weight == 0 or _LIMITS[0] <= weight <= _LIMITS[1])):
            limits = f"0, or a number from {_LIMITS[0]:g} to {_LIMITS[1]:g}"
            raise SettingError("column_weights", f"The weight of column {name!r} must be {limits}, not {weight!r}.")


def weights_by_position(given: Mapping[Any, float], selection: Selection, left_out: Mapping[str, str]) -> Array:
    """Return a weight for each column of `Block.x`, followed by one for each categorical column."""
    positions, weights = column_positions(selection), np.ones(selection.width + len(selection.text))
    for name, weight in zip(spelled_as_in({*positions, *left_out}, map(str, given)), given.values(), strict=True):
        if name in left_out:
            raise SettingError(
                "column_weights",
                f"Column {name!r} has a weight, but is left out: it {left_out[name]}. Name it among the columns.",
            )
        if name not in positions:
            hint = suggestion(name, positions) if selection.names is not None else "An array's are numbered from 0."
            raise SettingError("column_weights", f"There is no column {name!r} (column_weights). {hint}")
        weights[positions[name]] = weight
    if not weights.any():
        raise SettingError("column_weights", "Every column has a weight of 0, which leaves nothing to cluster by.")
    return weights


def column_positions(selection: Selection) -> dict[str, slice]:
    """Return where each column's weights lie. A list has one for each value, and an array's columns are numbered."""
    if selection.names is None:
        return {str(position): slice(position, position + 1) for position in range(selection.width)}
    text = enumerate(selection.text, selection.width)
    return dict(selection.spans) | {name: slice(position, position + 1) for position, name in text}


def with_weights_described(treatments: Mapping[str, str], weights: Array, selection: Selection) -> dict[str, str]:
    """Add each weight other than 1 to the description of how its column is prepared."""
    own = {name: weights[span.start] for name, span in column_positions(selection).items()}
    return {name: how if own.get(name, 1) == 1 else f"{how}, weight {own[name]:g}" for name, how in treatments.items()}


def multiplied(block: Block, factors: Array) -> Block:
    """Multiply each column by its factor."""
    x, factors = block.x, factors.astype(block.x.dtype)
    if is_sparse(x):
        return block.with_x(with_values(x, x.data * factors[x.indices]))
    return block.with_x(x * factors)
