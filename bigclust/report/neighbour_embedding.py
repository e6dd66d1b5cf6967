"""Lays rows out in two dimensions so that neighbours stay together, by negative sampling as in LargeVis and UMAP."""

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import even_slices
from bigclust.core.points import Points
from bigclust.distances.neighbours import top_k
from bigclust.simd.jit import kernel

# These were chosen on sentence vectors, handwritten digits and flights, by eye and by how many neighbours are kept.
_N_NEIGHBOURS = 15
_N_EPOCHS = 150
_N_REPELLED = 3
_START_DEVIATION, _MAX_STEP, _SOFTENING, _GRAVITY = 4.0, 4.0, 0.02, 0.003
_LEAST_WEIGHT = 0.02

_STRIP_ROWS = 256  # A table of all the pairs of rows would take over 100 MB.


def neighbour_embedding(x: Array, start: Array) -> Array:
    """Return a point for each of the complete rows `x`. They move from `start`, which keeps the overall arrangement."""
    generator = np.random.default_rng(0)
    # Without a little noise, all the copies of a row would take the same few of them as neighbours.
    x = np.ascontiguousarray(x + (generator.random(x.shape) - 0.5) * 1e-3 * x.std())
    neighbours = top_k(x, Points(x), _N_NEIGHBOURS + 1).indices
    points = start * (_START_DEVIATION / start.std()) + generator.normal(size=start.shape) * 0.01
    _optimise(points, neighbours, _weights(neighbours), generator.integers(len(x), size=2**16 + 1))
    return points


def _weights(neighbours: Array) -> Array:
    """Weigh each edge by the neighbours that its ends share, since a few hubs can be near to all rows."""
    shared = np.empty(neighbours.shape)
    for strip in even_slices(len(neighbours), _STRIP_ROWS):
        own = neighbours[strip]
        rows, is_neighbour = np.arange(len(own))[:, None], np.zeros((len(own), len(neighbours)), bool)
        is_neighbour[rows, own] = True
        shared[strip] = is_neighbour[rows[..., None], neighbours[own, 1:]].mean(axis=2)
    return np.minimum(_LEAST_WEIGHT + 2 * np.square(shared), 1)


@kernel
def _optimise(points: Array, neighbours: Array, weights: Array, random_rows: Array) -> None:
    """Take stochastic gradient steps that pull each row to its neighbours, and push it from random rows."""
    draw = 0
    for epoch in range(_N_EPOCHS):
        rate = 1 - epoch / _N_EPOCHS
        for rank in range(1, neighbours.shape[1]):
            for row in range(len(points)):
                if int((epoch + 1) * weights[row, rank]) == int(epoch * weights[row, rank]):
                    continue  # An edge acts in the share of the epochs that its weight gives.
                other = neighbours[row, rank]
                across, up = points[row, 0] - points[other, 0], points[row, 1] - points[other, 1]
                pull = min(rate * 2 / (1 + across * across + up * up), 0.5)
                points[other, 0] += pull * across
                points[other, 1] += pull * up
                x, y = points[row, 0] - pull * across, points[row, 1] - pull * up
                push_x, push_y = -_GRAVITY * x, -_GRAVITY * y  # This keeps unconnected groups within the frame.
                for _ in range(_N_REPELLED):
                    draw = draw + 1 if draw + 1 < len(random_rows) else 0
                    across, up = x - points[random_rows[draw], 0], y - points[random_rows[draw], 1]
                    square = across * across + up * up
                    push = (random_rows[draw] != row) * 2 / ((_SOFTENING + square) * (1 + square))
                    push_x += min(max(push * across, -_MAX_STEP), _MAX_STEP)
                    push_y += min(max(push * up, -_MAX_STEP), _MAX_STEP)
                points[row, 0], points[row, 1] = x + rate * push_x, y + rate * push_y
