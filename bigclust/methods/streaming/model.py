"""The state of a stream, which is also its model, and what a batch does to it.

A batch is sampled twice, far rows being favoured and all weighted to stand for the rest. The first sample, by distance
from the stream's mean, meets the cells and is watched for signs of a new cluster. The second, by distance from the
cells, shrinks as the stream grows. It waits for a review, which comes when it could change the answer.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bigclust.core.block import LARGEST, Array, Block
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.stored import stored
from bigclust.methods.streaming.kernels import SUSPICION, UNEASE, WEIGHT, sift_rows, watch_rows
from bigclust.methods.streaming.overhaul import overhaul, overhaul_if_due
from bigclust.methods.streaming.review import review
from bigclust.methods.streaming.settings import Settings
from bigclust.methods.streaming.state import Groups, Piece, StreamState, appended, joined
from bigclust.simd.jit import frozen
from bigclust.simd.random import fill_uniform

_GROWTH = 0.25  # A review is due once the fresh rows have this share of the weight.
_STALENESS = 0.005  # Or once they cost more than as many old rows did, by this share of the whole cost.
_UNSHOWN = 1 / 24  # The share of the weight that the answer may lack, so that it is not polished for every batch.


@stored("streaming", state="standing")
@dataclass(frozen=True)
class StreamingModel(Model):
    state: StreamState
    watch: Array
    n_rows: int = 0
    weight: float = 0.0
    cell_cost: float = 0.0
    """Of all the rows, about their cells."""
    fresh: tuple[Piece, ...] = ()
    """Sampled rows that `state` does not have yet."""

    @property
    def measures_from_centres(self) -> bool:
        return True

    @staticmethod
    def begin(settings: Settings, width: int) -> "StreamingModel":
        return StreamingModel(StreamState.begin(settings, width), np.empty((0, 4)))

    @property
    def n_clusters(self) -> int:
        return self.state.settings.n_clusters

    @property
    def n_in_use(self) -> int:
        return len(self.state.ids)

    @property
    def answer(self) -> Groups:
        """The clusters, in the order of `standing.ids`."""
        return self.state.answer

    def label(self, block: Block) -> dict[str, Array]:
        labels, squares = self.answer.points.nearest(block)
        distances = np.where(labels < 0, np.nan, np.sqrt(squares)).astype(block.x.dtype)
        return {"cluster": np.append(self.state.ids, np.int32(-1))[labels], "distance": distances}

    def cost(self, block: Block) -> float:
        return float(block.weighted(self.answer.points.nearest(block)[1]).sum())

    def facts(self) -> dict[str, Any]:
        events = [asdict(event) for event in self.state.events]
        counts = {f"n_{kind}": sum(e["kind"] == kind for e in events) for kind in ("emerged", "split", "retired")}
        return {"n_rows_seen": self.n_rows, **counts, "events": events}

    def cautions(self) -> list[str]:
        if self.n_in_use < self.state.n_wanted:
            return [f"Only {self.n_in_use} distinct rows have come, so some of the clusters are empty."]
        return []

    def advance(self, batch: Block) -> "StreamingModel":
        """The state after one more batch."""
        state, settings, n_rows = self.state, self.state.settings, self.n_rows + batch.n_rows
        mass, fading, watch = self._mass(batch), settings.fading(batch.n_rows), self.watch.copy()
        added = float(batch.n_rows if batch.weights is None and not batch.has_missing and fading == 1 else mass.sum())
        weight, cost, alarmed = self.weight * fading + added, self.cell_cost * fading, False
        if fading < 1:
            watch[:, WEIGHT] *= fading
        if not added:
            return StreamingModel(state, watch, n_rows, weight, cost, self.fresh)
        size = np.inf if n_rows <= settings.summary_size or not len(watch) else float(settings.summary_size)
        x, mass = self._sift(batch, mass, added, max(1.5 * size * added / weight, settings.n_watched))
        if x.dtype == np.float64 and len(x) and max(x.max(), -x.min()) > LARGEST:  # Such rows are always drawn.
            raise InputError(f"The values of this batch pass {LARGEST}, so their squares would overflow.")
        rows = np.arange(len(x), dtype=np.int32)
        if len(watch):
            points, luck = state.cells.points, self._luck(1, len(x))
            rows = points.search(x, rows).labels
            count, cost, alarmed = watch_rows(x, mass, rows, points.values, watch, (size, weight, cost), luck)
            rows, mass = rows[:count], luck[:count]
        piece = ((x.take(rows, axis=0), mass.copy(), n_rows),) if len(rows) else ()
        model = StreamingModel(state, watch, n_rows, weight, cost, appended(self.fresh, piece, settings))
        if not model.fresh:
            return model
        if alarmed or model._is_stale():
            return model._reviewed()
        return model._shown() if size == np.inf or model._has_grown(*state.shown, _UNSHOWN) else model

    def finished(self) -> "StreamingModel":
        """After the longest search, as at the end of an input. The stream can still go on."""
        if self.fresh or self.state.unreviewed:
            return self._with(overhaul(self._next_standing(), final=True))
        return self if self.state.is_polished else self._with(overhaul(self.state, final=True))

    def _has_grown(self, row: int, weight: float, share: float) -> bool:
        """Whether the rows since it had that length and weight have that `share` of the weight."""
        return weight * self.state.settings.fading(self.n_rows - row) <= (1 - share) * self.weight

    def _shown(self) -> "StreamingModel":
        unreviewed = appended(self.state.unreviewed, self.fresh, self.state.settings)
        state = replace(self.state, unreviewed=unreviewed, shown=(self.n_rows, self.weight), is_polished=False)
        return StreamingModel(state, self.watch, self.n_rows, self.weight, self.cell_cost)

    def _is_stale(self) -> bool:
        state = self.state
        if self._has_grown(state.row, state.weight, _GROWTH):
            return True
        if self.n_in_use < state.n_wanted and self.cell_cost:
            return True
        cost = self.cell_cost + self.watch[:, WEIGHT] @ state.offsets  # A spare cell's growth counts too.
        before = state.cells.cost + state.cells.weights @ state.offsets
        return bool(cost * (1 - _STALENESS) > self.weight * (before / state.weight))

    def _reviewed(self) -> "StreamingModel":
        return self._with(overhaul_if_due(self._next_standing()))

    def _next_standing(self) -> StreamState:
        fresh = joined((*self.state.unreviewed, *self.fresh), self.state.settings, self.n_rows)
        return review(self.state, fresh, self.weight, self.watch[:, UNEASE] > SUSPICION)

    def _with(self, state: StreamState) -> "StreamingModel":
        return StreamingModel(state, state.new_watch(), self.n_rows, self.weight, state.cells.cost)

    def _mass(self, batch: Block) -> Array:
        """The weights as of the batch's end, with 0 for a row that has a gap."""
        mass = batch.complete_mass()
        if half_life := self.state.settings.half_life:
            return mass * np.exp2(np.maximum(np.arange(1 - batch.n_rows, 1) / half_life, -100))
        return mass

    def _sift(self, batch: Block, mass: Array, weight: float, size: float) -> tuple[Array, Array]:
        """About `size` rows and their weights, drawn as for a lightweight coreset (Bachem et al. 2018)."""
        if batch.n_rows <= size:
            if (batch.weights is None and not batch.has_missing) or mass.all():
                return frozen(batch.x), frozen(mass)
            return frozen(batch.x[mass > 0]), frozen(mass[mass > 0])
        rows, luck = np.arange(batch.n_rows, dtype=np.int32), self._luck(0, batch.n_rows)
        count = sift_rows(frozen(batch.x), *self.state.cells.moments, frozen(mass), size / weight / 2, luck, rows)
        return frozen(batch.x.take(rows[:count], axis=0)), frozen(luck[:count])

    def _luck(self, draw: int, count: int) -> Array:
        out = np.empty(count)
        fill_uniform(self.state.settings.key ^ draw, self.n_rows, out)
        return out
