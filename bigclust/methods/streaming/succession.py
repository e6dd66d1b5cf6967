"""Hands the ids of the old clusters on to the new, and tells what changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming.novelty import Novelty
from bigclust.methods.streaming.search import Fit
from bigclust.methods.streaming.state import Event, Groups, StreamState

_MOST_EVENTS = 1000


class Succession:
    def __init__(self, old: StreamState, new: Fit, before: Array, after: Array, shares: Array, row: int) -> None:
        """Parts of the past, of weights `shares`, were in the old clusters `before` and are in the new ones `after`."""
        self._old, self._new, self._row = old, new, row
        heirs, self._gone = [-1] * len(new.centres), set(range(len(old.ids)))
        order = np.argsort(-shares, kind="stable")
        for was, now in zip(before[order].tolist(), after[order].tolist(), strict=True):
            if heirs[now] < 0 and was in self._gone:
                heirs[now] = was
                self._gone.remove(was)
        self._heirs = np.array(heirs)
        self._ids = np.append(old.ids, np.int32(-1))[self._heirs]
        self._newcomers = [now for now, was in enumerate(heirs) if was < 0]
        if self._newcomers:
            vacant = sorted(set(range(old.settings.n_clusters)).difference(self._ids.tolist()))
            self._ids[self._newcomers] = vacant[: len(self._newcomers)]

    def fields(self, last_active: Array, novelties: Sequence[Novelty] = (), dead: Sequence[int] = ()) -> dict[str, Any]:
        """Those of the next `StreamState` that describe the clusters."""
        old, new = self._old, self._new
        events = (*old.events, *self._events(novelties, dead))[-_MOST_EVENTS:] if len(old.ids) else ()
        last_active = np.append(last_active, self._row)[self._heirs]
        return {"clusters": Groups(*new[:3]), "ids": self._ids, "last_active": last_active, "events": events}

    def _events(self, novelties: Sequence[Novelty], dead: Sequence[int]) -> list[Event]:
        old, new, ids, events = self._old, self._new, self._ids.tolist(), []

        def tell(kind: str, cluster: int | None, other: int | None, weight: float, centre: Array) -> None:
            events.append(Event(kind, cluster, other, self._row, float(weight), tuple(centre.tolist())))

        def nearest(centre: Array, excluded: Sequence[int] = ()) -> int | None:
            squares = Points(centre[None]).squares(new.centres)[0]
            squares[list(excluded)] = np.inf
            return ids[squares.argmin()] if len(excluded) < len(ids) else None

        for gone in sorted(self._gone):
            centre = old.clusters.centres[gone]
            into = None if gone in dead else nearest(centre)
            tell("retired", int(old.ids[gone]), into, old.clusters.weights[gone], centre)
        unexplained = list(self._newcomers)
        for cell, weight, centre in novelties:
            home = new.labels[cell]
            if home in unexplained:
                unexplained.remove(home)
                tell("emerged", ids[home], None, weight, centre)
            elif weight > new.weights[home] / 2:
                tell("emerged", ids[home], None, weight, centre)
            else:
                tell("emerged", None, ids[home], weight, centre)
        for part in unexplained:
            tell("split", ids[part], nearest(new.centres[part], unexplained), new.weights[part], new.centres[part])
        return events
