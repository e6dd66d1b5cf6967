"""Tells a cluster that the stream has never had from a new way of cutting the old ones."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming.search import Fit, Search
from bigclust.methods.streaming.state import StreamState, joined

DEVIATIONS_APART = 4.5  # Neighbouring pieces of one cluster lie at most about 3.5 apart.
_FEWEST_ROWS = 6
_FEWEST_WITNESSES, _WITNESSES_PER_CELL = 512, 8
_MOST_HISTORY, _MOST_RATE = 1 / 2, 1 / 16


class Novelty(NamedTuple):
    cell: int
    weight: float
    centre: Array


def find_novelties(old: StreamState, search: Search, cells: Fit, row: int) -> list[Novelty]:
    """Cells of fresh rows that stand apart from the nearest old one, where the sample has next to nothing.

    The search's items are the old cells, and then the fresh rows.
    """
    n_old, width = old.cells.centres.shape
    counts = np.bincount(cells.labels[n_old:], minlength=len(cells.centres))
    past = np.bincount(cells.labels[:n_old], search.weights[:n_old], len(counts))
    new = np.flatnonzero((counts >= _FEWEST_ROWS) & (past <= _MOST_HISTORY / 4 * cells.weights))
    if not n_old or not len(new):
        return []
    # Each is compared with the nearest of the old cells and the heavier new ones.
    new = new[np.argsort(-cells.weights[new], kind="stable")]
    seniors = np.concatenate([old.cells.centres, cells.centres[new]])
    squares = Points(cells.centres[new]).squares(seniors)
    spreads = np.concatenate([old.cells.costs / old.cells.weights, cells.costs[new] / cells.weights[new]])
    found: dict[int, list[int]] = {}
    witnesses = None
    for own, cell in enumerate(new.tolist(), n_old):
        gaps = squares[own - n_old]
        senior, home = int(gaps[:own].argmin()), int(gaps[:n_old].argmin())
        # In many columns, the mean of a few rows is far from anything.
        noise = 2 * spreads[own] / (counts[cell] - 1)
        is_apart = (gaps[senior] - noise) * width > DEVIATIONS_APART**2 * max(spreads[own], spreads[senior])
        if is_apart:
            rows = search.x[cells.labels == cell]
            is_apart = _is_narrow(_along(rows, seniors[own], seniors[senior]), None, 1 - noise / gaps[senior])
        if is_apart:
            witnesses = witnesses or _witnesses(old, row)
            x, weights, labels = witnesses
            near = labels == home
            places, weights = _along(x[near], seniors[home], seniors[own]), weights[near]
            rate = search.weights[:n_old].sum() / search.weights[n_old:].sum()
            most = cells.weights[cell] * max(_MOST_HISTORY, _MOST_RATE * rate)
            if weights[places > 0.75].sum() <= most and _is_narrow(places, weights, 1):
                found[own] = [cell]
        elif senior in found:  # Pieces of one new cluster are one novelty.
            found[senior].append(cell)
            found[own] = found[senior]
    groups = [group for own, group in found.items() if group[0] == new[own - n_old]]
    return [_novelty(cells, group) for group in groups]


def _novelty(cells: Fit, group: list[int]) -> Novelty:
    weights = cells.weights[group]
    weight = float(weights.sum())
    return Novelty(group[0], weight, np.einsum("i,ij->j", weights / weight, cells.centres[group]))


def _along(x: Array, start: Array, end: Array) -> Array:
    """Where the rows lie on the line that has `start` at 0 and `end` at 1."""
    gap = np.subtract(end, start, dtype=np.float64)
    return np.einsum("ij,j->i", x - start, gap / (gap @ gap))


def _is_narrow(places: Array, weights: Array | None, square: float) -> bool:
    weights = np.ones(len(places)) if weights is None else weights
    return bool(DEVIATIONS_APART**2 * (weights @ np.square(places)) <= square * weights.sum())


def _witnesses(old: StreamState, row: int) -> tuple[Array, Array, Array]:
    """A few of the sampled rows, with weights that stand for all, and their cells.

    The last reviews' rows are left out, as they may be the first of the same new cluster.
    """
    sample = old.sample[: max(len(old.sample) - 2, 1)]
    step = 1 + old.n_sampled // max(_FEWEST_WITNESSES, _WITNESSES_PER_CELL * len(old.cells))
    x, weights, _ = joined(tuple((x[::step], w[::step], then) for x, w, then in sample), old.settings, row)
    return x, weights * step, old.cells.points.search(x, np.arange(len(x), dtype=np.int32)).labels
