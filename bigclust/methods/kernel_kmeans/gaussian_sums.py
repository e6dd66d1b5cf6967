"""Weighted sums of the Gaussian kernels between rows and landmarks, in one compiled loop that never stores them all."""

from typing import Any

import numpy as np

from bigclust.simd.exponential import exp2
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import GROUP, TILE, Array, aligned, float_products, group_product, padded, stage
from bigclust.simd.vector import LANES, fma, store


def gaussian_sums(x: Array, landmarks: Array, gamma: float, coefficients: Array) -> Array:
    """Return `coefficients @ exp(-gamma * squared distances from landmarks to x)`. All the arrays are float64."""
    count, width = len(coefficients), padded(x.shape[1], LANES)
    # Both matrices are padded to whole groups. The added landmarks have coefficients of 0.
    points = np.pad(landmarks, ((0, -len(landmarks) % GROUP), (0, 0)))
    panel = np.pad(coefficients, ((0, -count % GROUP), (0, -len(landmarks) % GROUP)))
    zeros, out = np.zeros(max(width, *panel.shape)), aligned(len(panel), padded(len(x), TILE))
    work = np.arange(len(x), dtype=np.int32), zeros, aligned(width, TILE), aligned(len(points), TILE)
    _sum(frozen(x), frozen(points), -gamma / np.log(2), frozen(panel), work, out)
    return out[:count, : len(x)]


@inline
def _add_square(values: Any, point: float, sums: Any) -> Any:
    return fma(values - point, values - point, sums)


_group_squares = group_product(_add_square)


@kernel
def _sum(x: Array, landmarks: Array, factor: float, panel: Array, work: tuple[Array, ...], out: Array) -> None:
    rows, zeros, tile, kernels = work
    for first in range(0, len(x), TILE):
        stage(x, rows, first, zeros, 1, tile)
        for group in range(0, len(landmarks), GROUP):
            for member, squares in enumerate(_group_squares(tile, landmarks, group, zeros)):
                store(kernels, (group + member) * TILE, exp2(squares * factor))
        for group in range(0, len(panel), GROUP):
            for member, sums in enumerate(float_products(kernels, panel, group, zeros)):
                store(out, (group + member) * out.shape[1] + first, sums)
