"""Lays rows out in two dimensions so that neighbours stay together, by negative sampling as in LargeVis and UMAP."""

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.distances.neighbours import top_k
from bigclust.simd.jit import kernel

# These were chosen by eye, on sentence vectors, handwritten digits and flights.
_N_NEIGHBOURS = 10
_N_EPOCHS = 150
_N_REPELLED = 2
_START_DEVIATION, _MAX_STEP = 4.0, 4.0


def neighbour_embedding(x: Array, start: Array) -> Array:
    """Return a point for each of the complete rows `x`. They move from `start`, which keeps the overall arrangement."""
    generator, x = np.random.default_rng(0), np.ascontiguousarray(x)
    # Without a little noise, all the copies of a row would take the same few of them as neighbours.
    x = x + generator.normal(size=x.shape) * 1e-3 * x.std()
    neighbours = np.ascontiguousarray(top_k(x, Points(x), _N_NEIGHBOURS + 1).indices[:, 1:])
    points = start * (_START_DEVIATION / start.std()) + generator.normal(size=start.shape) * 0.01
    _optimise(points, neighbours, generator.integers(len(x), size=2**16 + 1))
    return points


@kernel
def _optimise(points: Array, neighbours: Array, random_rows: Array) -> None:
    """Take stochastic gradient steps that pull each row to its neighbours, and push it from random rows."""
    draw = 0
    for epoch in range(_N_EPOCHS):
        rate = 1 - epoch / _N_EPOCHS
        for rank in range(neighbours.shape[1]):
            if rank > 2 and (epoch + rank) % 2:  # Farther neighbours pull half as often.
                continue
            for row in range(len(points)):
                other = neighbours[row, rank]
                across, up = points[row, 0] - points[other, 0], points[row, 1] - points[other, 1]
                pull = rate * min(2 / (1 + across * across + up * up), 0.5)
                points[other, 0] += pull * across
                points[other, 1] += pull * up
                x, y, push_x, push_y = points[row, 0] - pull * across, points[row, 1] - pull * up, 0.0, 0.0
                for _ in range(_N_REPELLED):
                    draw = draw + 1 if draw + 1 < len(random_rows) else 0
                    across, up = x - points[random_rows[draw], 0], y - points[random_rows[draw], 1]
                    square = across * across + up * up
                    push = (random_rows[draw] != row) * 2 / ((0.01 + square) * (1 + square))
                    push_x += min(max(push * across, -_MAX_STEP), _MAX_STEP)
                    push_y += min(max(push * up, -_MAX_STEP), _MAX_STEP)
                points[row, 0], points[row, 1] = x + rate * push_x, y + rate * push_y
