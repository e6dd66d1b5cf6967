"""What a stream knows as of its last review: a sample of its rows, the cells that follow them, and their clusters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.methods.streaming.kernels import ALLOWANCE, FENCE, WEIGHT
from bigclust.methods.streaming.search import Search
from bigclust.methods.streaming.settings import Settings
from bigclust.simd.tile import padded
from bigclust.simd.vector import LANES

_LEAST_ALLOWANCE = 0.015
_MOST_PIECES = 48
_POLISHING_STEPS, _POLISHING_GAIN = 30, 1e-4
_TINY = np.finfo(np.float64).tiny

Piece = tuple[Array, Array, int]
"""Sampled rows, their weights, and the length of the stream when they had those."""


@stored("stream-event")
@dataclass(frozen=True)
class Event:
    kind: str
    """One of "emerged", "split" and "retired"."""
    cluster: int | None
    """None for a cluster that has emerged, but is as yet too light to be worth a centre."""
    other: int | None
    """The cluster that a split one came from, or that has the rows of a retired or a light one."""
    row: int
    """The length of the stream by then."""
    weight: float
    centre: tuple[float, ...]

    def __str__(self) -> str:
        what = "a cluster" if self.cluster is None else f"cluster {self.cluster}"
        how = {"emerged": "within", "split": "from", "retired": "into"}[self.kind]
        other = "" if self.other is None else f" {how} cluster {self.other}"
        return f"By row {self.row:,}, {what} {self.kind}{other}, with a weight of {self.weight:,.0f}."


@stored("stream-groups")
@dataclass(frozen=True)
class Groups:
    """Of rows. None is empty."""

    centres: Array
    weights: Array
    costs: Array

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def points(self) -> Points:
        return Points(self.centres)

    @cached_property
    def weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def cost(self) -> float:
        return float(self.costs.sum())

    @cached_property
    def fences(self) -> Array:
        """Squared distances that lie three deviations out, if the groups are round."""
        spreads = self.costs / self.weights
        usual = np.sort(spreads)[len(spreads) // 2]  # A group of few sampled rows seems tighter than it is.
        return np.maximum(spreads, usual) * (1 + 3 * (2 / self.centres.shape[1]) ** 0.5)

    @cached_property
    def moments(self) -> tuple[Array, Any]:
        """The mean of all the rows, padded to `LANES`, and one over their typical distance from it."""
        width, dtype = self.centres.shape[1], self.centres.dtype
        whole = Search(self.centres, self.weights, self.costs).fit(np.zeros(len(self), np.int32), self.centres[:1])
        mean = np.zeros(padded(width, LANES), dtype)
        mean[:width] = whole.centres[0]
        return mean, dtype.type(min(max(whole.cost / self.weight, _TINY) ** -0.5, float(np.finfo(dtype).max)))

    def faded(self, factor: float) -> "Groups":
        return (
            self if factor == 1 else Groups(self.centres, np.maximum(self.weights * factor, _TINY), self.costs * factor)
        )


@stored("stream-standing")
@dataclass(frozen=True)
class StreamState:
    settings: Settings
    cells: Groups
    far: Array
    """The share of each cell's rows that lie beyond its fence."""
    owners: Array
    """The position among `clusters` of each cell's cluster."""
    clusters: Groups
    ids: Array
    last_active: Array
    """The length of the stream when each cluster last took a fair share of rows."""
    sample: tuple[Piece, ...] = ()
    row: int = 0
    weight: float = 0.0
    """Of the whole stream. All other weights are estimates."""
    price: float = 0.0
    """Of merging the cheapest pair of clusters."""
    ceiling: float = 0.0
    """The mean cost above which a vacant id is put to use again; 0 unless a cluster has died."""
    overhauled: tuple[int, float, float] = 0, 0.0, 0.0
    """The stream's length and weight at the last overhaul, and the mean cost that calls for the next."""
    unreviewed: tuple[Piece, ...] = ()
    """Rows that came later, and that count in the `answer` only."""
    shown: tuple[int, float] = 0, 0.0
    """The stream's length and weight with those."""
    is_polished: bool = False
    events: tuple[Event, ...] = ()
    """The latest."""

    @staticmethod
    def begin(settings: Settings, width: int) -> "StreamState":
        none, numbers = Groups(np.empty((0, width), settings.dtype), np.empty(0), np.empty(0)), np.empty(0, np.int32)
        return StreamState(settings, none, np.empty(0), numbers, none, numbers, np.empty(0, np.int64))

    @property
    def n_wanted(self) -> int:
        """Clusters, less those that have died and not been replaced."""
        return len(self.ids) if self.ceiling else self.settings.n_clusters

    @property
    def mean_cost(self) -> float:
        return self.clusters.cost / self.clusters.weight

    @cached_property
    def offsets(self) -> Array:
        """Each cell's squared distance from its cluster's centre."""
        return self.clusters.points.squares_to(self.cells.centres, self.owners)

    @cached_property
    def n_sampled(self) -> int:
        return sum(len(piece[1]) for piece in self.sample)

    @cached_property
    def answer(self) -> Groups:
        """The clusters after Lloyd steps on the sample. The stream never takes them up, so looking changes nothing."""
        if self.is_polished:
            return self.clusters
        row, weight = self.shown
        search = Search(*joined((*self.sample, *self.unreviewed), self.settings, row)[:2])
        fit = search.settle(self.clusters.centres, _POLISHING_STEPS, _POLISHING_GAIN)
        scale = weight / fit.weights.sum()
        return Groups(fit.centres, np.maximum(fit.weights * scale, _TINY), fit.costs * scale)

    def new_watch(self) -> Array:
        watch = np.zeros((len(self.cells), 4))
        watch[:, FENCE], watch[:, WEIGHT] = self.cells.fences, self.cells.weights
        watch[:, ALLOWANCE] = _LEAST_ALLOWANCE + np.minimum(2 * self.far, 0.5)
        return watch


def joined(pieces: tuple[Piece, ...], settings: Settings, row: int) -> Piece:
    """One piece, faded to a stream of length `row`."""
    xs, weights, rows = zip(*pieces, strict=True)
    if settings.half_life:
        weights = tuple(np.maximum(w * settings.fading(row - r), _TINY) for w, r in zip(weights, rows, strict=True))
    return np.concatenate(xs) if len(xs) > 1 else xs[0], np.concatenate(weights), row


def appended(pieces: tuple[Piece, ...], more: tuple[Piece, ...], settings: Settings) -> tuple[Piece, ...]:
    pieces += more
    return pieces if len(pieces) <= _MOST_PIECES else (joined(pieces, settings, pieces[-1][2]),)
