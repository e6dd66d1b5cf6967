"""Maps of rows into the coordinates in which a metric has a simple formula, and what those maps learn from the data.

A map that changes values works in float64, whatever the input. Rounding the mapped rows to float32 would ruin the
distances between near-duplicates.
"""

from hashlib import blake2b
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, is_sparse, with_values
from bigclust.core.blocks import Blocks
from bigclust.core.covariance import whitening
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.points import squared_norms, unit_rows
from bigclust.core.sphere import Coordinates
from bigclust.distances.base import Parameters
from bigclust.distances.compiled.directions import directions as dense_directions
from bigclust.prepare.linear import Affine


def unchanged(block: Block, _: Parameters) -> Block:
    return block


def non_negative(block: Block, _: Parameters) -> Block:
    """Raise for a negative value, and otherwise change nothing."""
    if (rows := np.flatnonzero((block.x < 0).any(axis=1))).size:
        raise InputError(f"The chi-squared distance compares counts, but {block.locate(rows[0])} has a negative value.")
    return block.with_x(block.x)  # `embed_all` skips a map that returns the block itself.


def normalised(block: Block, _: Parameters) -> Block:
    """Scale each row to unit length, in the input's own type, which is precise enough for dot products."""
    return block.with_x(unit_rows(block.x))


def weighted(power: float, block: Block, parameters: Parameters) -> Block:
    """Multiply each column by its weight `w` raised to `power`. A column of weight 0 becomes 0 under any power."""
    if (weights := parameters.get("w")) is None:
        return block
    scales = np.where(weights > 0, weights**power, 0)
    x = block.x
    return block.with_x(with_values(x, x.data * scales[x.indices]) if is_sparse(x) else x * scales)


def weighted_for_minkowski(block: Block, parameters: Parameters) -> Block:
    return weighted(1 / parameters["p"], block, parameters)


def directions(block: Block, parameters: Parameters, *, centred: bool = False) -> Block:
    """Scale each row to unit length, after subtracting its own mean if `centred`.

    One extra column is 1 for a row of zeros, which is therefore at cosine distance 1 from all other rows.
    """
    if not is_sparse(block.x):
        weights = parameters.get("w")
        scales = np.ones(block.x.shape[1]) if weights is None else np.sqrt(weights)
        return block.with_x(dense_directions(block.x, scales, centred))
    from scipy import sparse

    x = unit_rows(weighted(0.5, block, parameters).x.astype(np.float64, copy=False))
    is_zero = sparse.csr_array(squared_norms(x)[:, None] == 0)
    return block.with_x(sparse.hstack([x, is_zero], format="csr"))


def centred_unit_rows(block: Block) -> Block:
    """Subtract each row's mean and scale it to unit length, in the input's own type. A constant row becomes NaN."""
    if is_sparse(block.x):
        raise InputError("The metric 'correlation' would make sparse rows dense.")
    found = directions(block, {}, centred=True).x
    x, is_constant = found[:, :-1].astype(block.x.dtype), found[:, -1] == 1
    x[is_constant] = np.nan
    return block.with_x(x, has_missing=block.has_missing or bool(is_constant.any()))


def directions_of_ranks(block: Block, parameters: Parameters) -> Block:
    """Rank each row's values, with the mean rank for ties, then centre the ranks and scale them to unit length."""
    from scipy.stats import rankdata

    is_missing = np.isnan(block.x)
    ranks = np.where(is_missing, np.nan, rankdata(np.where(is_missing, np.inf, block.x), axis=1).astype(np.float64))
    return directions(block.with_x(np.ascontiguousarray(ranks)), parameters, centred=True)


def whitened(block: Block, parameters: Parameters) -> Block:
    """Apply the linear map under which a Mahalanobis distance is Euclidean. Without a matrix, apply the weights.

    A missing value is replaced by the mean of its column.
    """
    if parameters.get("M", True) is None:
        return weighted(0.5, block, parameters)
    origin, rows = parameters["origin"], block.with_x(block.x.astype(np.float64, copy=False))
    return Affine(origin, parameters["whitener"], np.zeros(1), origin).apply(rows)


def standardised(block: Block, parameters: Parameters) -> Block:
    """Shift and scale each column by the fitted `origin` and `scales`."""
    x = block.x - parameters["origin"]
    return block.with_x(np.divide(x, parameters["scales"], out=x))


def on_sphere(block: Block, coordinates: Coordinates) -> Block:
    """Turn latitudes and longitudes into points on the unit sphere. A row that lacks either becomes all NaN."""
    if block.x.shape[1] != 2:
        raise InputError(f"Haversine distance takes 2 columns, a latitude and a longitude, not {block.x.shape[1]}.")
    for name, column, limit in ("latitude", coordinates.latitude, 90), ("longitude", coordinates.longitude, 360):
        if (bad := np.flatnonzero(np.abs(block.x[:, column]) > np.float32(limit / 360 * coordinates.full_turn))).size:
            unit = "degrees" if coordinates.in_degrees else "degrees, given in radians ('haversine_km' takes degrees)"
            raise InputError(
                f"The {name} {block.x[bad[0], column]:g} of {block.locate(bad[0])} is impossible: "
                f"the {('first', 'second')[column]} column must be from -{limit} to {limit} {unit}."
            )
    return block.with_x(coordinates.to_vectors(block.x))


def binarised(block: Block, parameters: Parameters) -> Block:
    """Turn each value that is neither 0 nor missing into 1, or into the square root of its column's weight."""
    x = block.x
    x = with_values(x, (x.data != 0).astype(x.dtype)) if is_sparse(x) else (np.abs(x) > 0).astype(x.dtype)
    return weighted(0.5, block.with_x(x, has_missing=False), parameters)


def with_hashed_categories(block: Block, _: Parameters) -> Block:
    """Append each text column as a numeric one, whose values are either equal or at least 1 apart."""
    if not block.text:
        return block
    x = np.column_stack([block.x, *map(_hashes, block.text)])
    return block.with_x(x, has_missing=bool(np.isnan(x).any()))._replace(text=())


def range_scaled(block: Block, parameters: Parameters) -> Block:
    """Divide each numeric column by its range, and append the hashed categories, for Gower's distance."""
    return with_hashed_categories(standardised(block, parameters), parameters)


def learn_matrix(_: Engine, blocks: Blocks, parameters: Parameters) -> dict[str, Any]:
    """Factorise the positive semidefinite matrix `M`, which may have any rank."""
    matrix = parameters["M"]
    _check_shape("M", matrix, (blocks.width, blocks.width))
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(scales, scales))
    if values[0] < -1e-6 * values[-1]:
        raise InputError("M is not positive semidefinite, so some squared distances would be negative.")
    return {"origin": blocks.profile.mean, "whitener": scales[:, None] * vectors * np.sqrt(np.maximum(values, 0))}


def learn_covariance(engine: Engine, blocks: Blocks, parameters: Parameters) -> dict[str, Any]:
    """Factorise the inverse covariance `VI`, which is estimated from the rows unless it or `V` is given."""
    inverse, name = parameters["VI"], "VI"
    if (covariance := parameters.get("V")) is not None:
        if inverse is not None:
            raise InputError("Give the covariance V or its inverse VI, but not both.")
        _check_shape(name := "V", covariance, (blocks.width, blocks.width))
        try:
            inverse = np.linalg.inv(covariance)
        except np.linalg.LinAlgError:
            raise InputError("V is singular, so it has no inverse.") from None
    origin, whitener = whitening(engine, blocks, inverse, name)
    return {"origin": origin, "whitener": whitener}


def learn_ranges(_: Engine, blocks: Blocks, parameters: Parameters) -> dict[str, Any]:
    """Take each column's range from the rows, unless `ranges` is given."""
    profile, ranges = blocks.profile, parameters["ranges"]
    if ranges is None:
        ranges = np.where(profile.high > profile.low, profile.high - profile.low, 1)
    origin = np.where(np.isfinite(profile.low), profile.low, 0)
    return {"origin": origin, "scales": _checked_scales("ranges", ranges, blocks)}


def learn_variances(_: Engine, blocks: Blocks, parameters: Parameters) -> dict[str, Any]:
    """Take each column's variance from the rows, unless `V` is given."""
    profile, variances = blocks.profile, parameters["V"]
    if variances is None:
        variances = profile.scatter / np.where(profile.seen > 1, profile.seen - 1, 1)
    return {"origin": profile.mean, "scales": np.sqrt(_checked_scales("V", variances, blocks))}


def _checked_scales(name: str, spreads: Array, blocks: Blocks) -> Array:
    _check_shape(name, spreads, (blocks.width,))
    if (spreads <= 0).any():
        column = blocks.name(int(spreads.argmin()))
        raise InputError(
            f"{name} must be above 0, but is {spreads.min():g} for {column}. Leave it out if it is constant."
        )
    return spreads


def _check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but the data has {shape[0]} columns of numbers.")


def _hashes(column: CategoryCodes) -> Array:
    """Return 53 bits of each value's hash, so that blocks with different levels agree on the numbers."""
    digests = b"".join(blake2b(level.encode(), digest_size=8).digest() for level in column.levels)
    return np.append(np.frombuffer(digests, "<u8") >> 11, np.nan)[column.codes]
