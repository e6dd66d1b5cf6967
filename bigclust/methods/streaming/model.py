"""The model of streaming k-means, and how a batch changes it.

Each batch goes through importance sampling twice. The first sample is drawn by distance from the stream's mean. It is
assigned to the micro-clusters, and monitored for signs of a new cluster. The second is drawn by distance from the
micro-clusters, and shrinks as the stream grows. It is held until an update, which runs when the new rows could change
the clusters.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bigclust.core.block import LARGEST, Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, NoRowsError
from bigclust.core.method import Model
from bigclust.core.rows import join, part
from bigclust.core.rules import NearestCentre
from bigclust.core.stored import stored
from bigclust.methods.streaming.kernels import CUSUM, WARNING_LEVEL, WEIGHT, monitor_rows, presample_rows
from bigclust.methods.streaming.recluster import recluster, recluster_if_due
from bigclust.methods.streaming.sample import Piece, appended, joined
from bigclust.methods.streaming.settings import StreamSettings
from bigclust.methods.streaming.state import Event, StreamState
from bigclust.methods.streaming.update import update
from bigclust.simd.jit import frozen
from bigclust.simd.random import fill_uniform

# These were tuned on benchmarks/streaming.py.
_GROWTH = 0.25  # An update is due once the new rows have this share of the weight,
_STALENESS = 0.005  # or once they have raised the mean cost by this share.
_MAX_LAG = 1 / 24  # The centres may leave out this share of the weight, so that not every batch makes them stale.


@stored("streaming", state="standing", monitor="watch", micro_cost="cell_cost", new_rows="fresh")
@dataclass(frozen=True)
class StreamingModel(Model):
    """An immutable snapshot of a stream. `advance` returns the next one."""

    state: StreamState
    monitor: Array
    n_rows: int = 0
    weight: float = 0.0
    micro_cost: float = 0.0
    """The inertia of all the rows about their micro-clusters."""
    new_rows: tuple[Piece, ...] = ()
    """Sampled rows that `state` does not have yet."""

    measures_from_centres = True

    @staticmethod
    def empty(settings: StreamSettings, width: int) -> "StreamingModel":
        return StreamingModel(StreamState.empty(settings, width), np.empty((0, 4)))

    @property
    def n_clusters(self) -> int:
        return self.state.settings.n_clusters

    @property
    def n_in_use(self) -> int:
        return len(self.state.ids)

    @property
    def ids(self) -> ClusterIds:
        return ClusterIds(self.state.ids, self.n_clusters)

    def label(self, block: Block) -> dict[str, Array]:
        labels, squares = self.state.refined_clusters.points.nearest(block)
        distances = np.where(labels < 0, np.nan, np.sqrt(squares)).astype(block.x.dtype)
        return {"cluster": self.ids.of(labels), "distance": distances}

    def defining_centres(self) -> Array:
        return self.ids.table(self.state.refined_clusters.points.values, np.nan)

    def labelling_rule(self) -> NearestCentre:
        return NearestCentre(self.state.refined_clusters.points.values, self.state.ids)

    def cost(self, block: Block) -> float:
        return float(block.weighted(self.state.refined_clusters.points.nearest(block)[1]).sum())

    def events(self, ids: ClusterIds | None = None) -> list[Event]:
        return [event.by_id(ids) if ids else event for event in self.state.events]

    def changes_since(self, earlier: "StreamingModel", ids: ClusterIds | None = None) -> list[str]:
        return [str(event) for event in self.events(ids) if event.row > earlier.n_rows]

    def facts(self) -> dict[str, Any]:
        events = [asdict(event) for event in self.state.events]
        counts = {f"n_{kind}": sum(e["kind"] == kind for e in events) for kind in ("emerged", "split", "retired")}
        return {"n_rows_seen": self.n_rows, **counts, "events": events}

    def facts_by_id(self, ids: ClusterIds) -> dict[str, Any]:
        return {"events": [asdict(event) for event in self.events(ids)]}

    def cautions(self) -> list[str]:
        if self.n_in_use < self.state.n_wanted:
            return [f"Only {self.n_in_use} distinct rows have arrived, so some of the clusters are empty."]
        return []

    def advance(self, batch: Block) -> "StreamingModel":
        """Return the model after one more batch."""
        state, settings, n_rows = self.state, self.state.settings, self.n_rows + batch.n_rows
        mass, decay, monitor = self._mass(batch), settings.decay(batch.n_rows), self.monitor.copy()
        added = float(batch.n_rows if batch.weights is None and not batch.has_missing and decay == 1 else mass.sum())
        weight, cost, alarmed = self.weight * decay + added, self.micro_cost * decay, False
        if decay < 1:
            monitor[:, WEIGHT] *= decay
        if not added:
            return StreamingModel(state, monitor, n_rows, weight, cost, self.new_rows)
        size = np.inf if n_rows <= settings.summary_size or not len(monitor) else float(settings.summary_size)
        x, mass = self._presample(batch, mass, added, max(1.5 * size * added / weight, settings.n_monitored))
        if x.dtype == np.float64 and len(x) and max(x.max(), -x.min()) > LARGEST:  # Such rows are always drawn.
            raise InputError(f"The values of this batch pass {LARGEST}, so their squares would overflow.")
        rows = np.arange(len(x), dtype=np.int32)
        if len(monitor):
            points, uniform = state.micro.points, self._uniform(1, len(x))
            rows = points.search(x, rows).labels
            count, cost, alarmed = monitor_rows(x, mass, rows, points.values, monitor, (size, weight, cost), uniform)
            rows, mass = rows[:count], uniform[:count]
        piece = ((x.take(rows, axis=0), mass.copy(), n_rows),) if len(rows) else ()
        model = StreamingModel(state, monitor, n_rows, weight, cost, appended(self.new_rows, piece, settings))
        if not model.new_rows:
            return model
        if alarmed or model._is_stale():
            return model._with_state(recluster_if_due(model._next_state()))
        return model._made_visible() if size == np.inf or model._has_grown(*state.visible, _MAX_LAG) else model

    def updated(self, engine: Engine, blocks: Blocks) -> "StreamingModel":
        return self.fed(engine, blocks).finished()

    def fed(self, engine: Engine, blocks: Blocks) -> "StreamingModel":
        """Return the model after all these rows, without a final reclustering."""
        start: _StreamPosition = self, None
        last, rest = engine.scan(blocks, _advance, start, "Streaming")
        last = last if rest is None else last.advance(rest)
        if last.n_rows == self.n_rows:
            raise NoRowsError("The input has no rows.")
        return last

    def finished(self) -> "StreamingModel":
        """Return the model after a final reclustering, as at the end of an input. The stream can still continue."""
        if self.new_rows or self.state.pending:
            return self._with_state(recluster(self._next_state(), final=True))
        return self if self.state.is_refined else self._with_state(recluster(self.state, final=True))

    def _has_grown(self, row: int, weight: float, share: float) -> bool:
        """Return whether the rows since the stream had that length and weight hold `share` of its weight."""
        return weight * self.state.settings.decay(self.n_rows - row) <= (1 - share) * self.weight

    def _made_visible(self) -> "StreamingModel":
        pending = appended(self.state.pending, self.new_rows, self.state.settings)
        state = replace(self.state, pending=pending, visible=(self.n_rows, self.weight), is_refined=False)
        return StreamingModel(state, self.monitor, self.n_rows, self.weight, self.micro_cost)

    def _is_stale(self) -> bool:
        """Return whether enough new rows, or enough new cost, have come for an update."""
        state = self.state
        if self._has_grown(state.row, state.weight, _GROWTH):
            return True
        if self.n_in_use < state.n_wanted and self.micro_cost:
            return True
        # The growth of a spare micro-cluster counts too.
        cost = self.micro_cost + self.monitor[:, WEIGHT] @ state.offsets
        before = state.micro.cost + state.micro.weights @ state.offsets
        return bool(cost * (1 - _STALENESS) > self.weight * (before / state.weight))

    def _next_state(self) -> StreamState:
        rows = joined((*self.state.pending, *self.new_rows), self.state.settings, self.n_rows)
        return update(self.state, rows, self.weight, self.monitor[:, CUSUM] > WARNING_LEVEL)

    def _with_state(self, state: StreamState) -> "StreamingModel":
        return StreamingModel(state, state.new_monitor(), self.n_rows, self.weight, state.micro.cost)

    def _mass(self, batch: Block) -> Array:
        """Return the weights, decayed to the end of the batch. A row with a missing value gets 0."""
        mass = batch.complete_mass()
        if half_life := self.state.settings.half_life:
            return mass * np.exp2(np.maximum(np.arange(1 - batch.n_rows, 1) / half_life, -100))
        return mass

    def _presample(self, batch: Block, mass: Array, weight: float, size: float) -> tuple[Array, Array]:
        """Return about `size` rows and their weights, drawn as for a lightweight coreset (Bachem et al. 2018)."""
        if batch.n_rows <= size:
            if (batch.weights is None and not batch.has_missing) or mass.all():
                return frozen(batch.x), frozen(mass)
            return frozen(batch.x[mass > 0]), frozen(mass[mass > 0])
        rows, uniform = np.arange(batch.n_rows, dtype=np.int32), self._uniform(0, batch.n_rows)
        count = presample_rows(
            frozen(batch.x), *self.state.micro.moments, frozen(mass), size / weight / 2, uniform, rows
        )
        return frozen(batch.x.take(rows[:count], axis=0)), frozen(uniform[:count])

    def _uniform(self, stream_number: int, count: int) -> Array:
        out = np.empty(count)
        fill_uniform(self.state.settings.key ^ stream_number, self.n_rows, out)
        return out


_StreamPosition = tuple[StreamingModel, Block | None]
"""A model, and any leftover rows that do not yet fill a batch."""


def _advance(position: _StreamPosition, block: Block) -> _StreamPosition:
    """Feed a block to the stream, in batches that ignore the borders between blocks."""
    stream, rest = position
    size, first = stream.state.settings.batch_size, 0
    while first < block.n_rows:
        cut = slice(first, first + size - (0 if rest is None else rest.n_rows))
        piece = part(block._replace(known=None), cut)
        first, rest = cut.stop, piece if rest is None else join([rest, piece])
        if rest.n_rows == size:
            stream, rest = stream.advance(rest), None
    return stream, rest
