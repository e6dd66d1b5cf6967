"""The covariance matrix of the complete rows, and the whitening transform for Mahalanobis distance."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, even_slices
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import InputError

_STRIP_CELLS = 2**19  # Chosen so that a float64 copy of a strip of rows takes 4 MB.


class Covariance(NamedTuple):
    mean: Array
    matrix: Array
    """The scatter matrix divided by the total weight minus 1, as in `np.cov` with frequency weights."""


def covariance(engine: Engine, blocks: Blocks) -> Covariance:
    """Compute the weighted mean and covariance in one pass over cached, dense blocks."""
    engine.reserve(64 * blocks.width**2, f"the covariance of {blocks.width:,} columns")
    centre = blocks.profile.mean
    weight, sums, products = engine.fold(blocks, _products, add_fields, centre, "Covariance")
    if weight == 0:
        raise InputError("A covariance needs complete rows, and every row has a missing value.")
    scatter = products - np.outer(sums, sums / weight)
    return Covariance(centre + sums / weight, scatter / (weight - 1 if weight > 1 else weight))


def whitening(engine: Engine, blocks: Blocks, precision: Array | None, name: str) -> tuple[Array, Array]:
    """Return the origin and the matrix that turn Mahalanobis distance into Euclidean distance.

    If no `precision` matrix is given, the inverse of the data's covariance is used.
    """
    if precision is not None:
        return blocks.profile.mean, _cholesky(np.asarray(precision, np.float64), name, blocks)
    mean, matrix = covariance(engine, blocks)
    return mean, np.linalg.inv(_cholesky(matrix, "The data's covariance", blocks)).T


def _cholesky(matrix: Array, name: str, blocks: Blocks) -> Array:
    """Return the lower Cholesky factor of `matrix`, or raise an error that names the column that makes it singular."""
    if matrix.shape != (blocks.width, blocks.width):
        raise InputError(f"{name} has shape {matrix.shape}, but the data has {blocks.width} columns.")
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} holds NaN or infinity.")
    if (constant := np.flatnonzero(matrix.diagonal() <= 0)).size:
        raise InputError(f"{name} is singular: {blocks.name(constant[0])} has no spread. Leave it out.")
    scales = np.sqrt(matrix.diagonal())
    correlation = (matrix + matrix.T) / 2 / np.outer(scales, scales)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < 1e-12 * values[-1]:
        column = blocks.name(int(np.abs(vectors[:, 0]).argmax()))
        raise InputError(
            f"{name} is singular or not positive definite: {column} is a combination of others. Leave it out."
        )
    return scales[:, None] * np.linalg.cholesky(correlation)


def project(x: Array, centre: Array, matrix: Array) -> Array:
    """Return `(x - centre) @ matrix` in the type of `x`. It is computed in float64, a strip of rows at a time."""
    out = np.empty((len(x), matrix.shape[1]), x.dtype)
    for rows in even_slices(len(x), 1 + _STRIP_CELLS // x.shape[1]):
        out[rows] = (x[rows] - centre) @ matrix
    return out


def _products(centre: Array, block: Block) -> list[Any]:
    """Return the total weight, and the weighted sums and outer products about `centre`."""
    mass = block.complete_mass()
    sums, products = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
    for rows in even_slices(block.n_rows, max(256, _STRIP_CELLS // len(centre))):
        roots = np.sqrt(mass[rows])
        strip = block.x[rows] - centre
        if block.has_missing or block.weights is not None:
            strip = np.nan_to_num(strip, copy=False) * roots[:, None]
        sums += roots @ strip
        products += strip.T @ strip
    return [float(mass.sum()), sums, products]
