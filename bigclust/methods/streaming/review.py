"""A review folds the fresh rows into the cells, and regroups those. It leaves the rest of the sample alone."""

from dataclasses import replace

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming.kernels import weigh_far_rows
from bigclust.methods.streaming.novelty import find_novelties
from bigclust.methods.streaming.search import Fit, Merges, Search, divided
from bigclust.methods.streaming.state import Groups, Piece, StreamState, appended
from bigclust.methods.streaming.succession import Succession

_MOST_ROUNDS = 24
_HOPE = 1 / 4  # A group gets a spare cell if it saves this share of what a centre costs.
_IDLE_SHARE = 1 / 8


def review(old: StreamState, fresh: Piece, weight: float, alarms: Array) -> StreamState:
    """`weight` is the whole stream's, and `alarms` marks the cells that have had too many far rows."""
    (x, masses, row), settings, n_old = fresh, old.settings, len(old.cells)
    generator, fading = np.random.default_rng([settings.key, row]), settings.fading(row - old.row)
    past, last_active = old.cells.faded(fading), old.last_active
    search = Search(np.concatenate([past.centres, x]), np.concatenate([past.weights, masses]), past.costs)
    fit = search.step(old.cells.points if n_old else Points(x[:1]))
    if not n_old and len(x) > 4 * settings.n_watched:
        search = search.thinned(search.fit(fit.labels, fit.centres), 3 * settings.n_watched, generator)[0]
        fit = search.step(Points(fit.centres))
    if n_old and settings.half_life:
        taken = np.bincount(old.owners[fit.labels[n_old:]], masses, len(old.ids))
        is_active = taken / taken.sum() >= _IDLE_SHARE * old.clusters.weights / old.clusters.weight
        last_active = np.where(is_active, row, last_active)

    is_dear = bool(old.ceiling) and fit.cost > old.ceiling * fit.weights.sum()
    cells, merges = _divide(old, search, fit, alarms, 0 if is_dear else old.price * fading, generator)
    novelties = find_novelties(old, search, cells, row)
    count = min(old.n_wanted + len(novelties) + is_dear, settings.n_clusters)
    if not merges and len(cells.centres) > len(old.ids):
        merges = Merges(cells, count - 1)
    clusters = _regroup(old, cells, merges.cut(count) if merges else None, 0 if novelties else settings.least_gain)

    groups, heirs = Groups(*cells[:3]), cells.labels[:n_old]
    far = np.bincount(heirs, old.far * past.weights, len(groups)).astype(np.float64)
    weigh_far_rows(search.weights[n_old:], cells.labels[n_old:], cells.squares[n_old:], groups.fences, far)
    succession = Succession(old, clusters, old.owners, clusters.labels[heirs], past.weights, row)
    return replace(
        old,
        **succession.fields(last_active, novelties),
        cells=groups,
        far=far / groups.weights,
        owners=clusters.labels,
        sample=appended(old.sample, (fresh,), settings),
        row=row,
        weight=weight,
        price=merges.price(count) if merges else old.price * fading,
        ceiling=old.ceiling if len(clusters.centres) < settings.n_clusters else 0.0,
        unreviewed=(),
        shown=(row, weight),
        is_polished=False,
    )


def _regroup(old: StreamState, cells: Fit, rival: Fit | None, margin: float) -> Fit:
    """The cells by their nearest old centres, unless the `rival` has more clusters or saves a `margin` of the cost."""
    if rival and not len(old.ids):
        return rival
    steady = Search.among(cells).step(old.clusters.points).occupied()
    is_better = rival and (len(rival.centres) > len(steady.centres) or rival.cost < steady.cost * (1 - margin))
    return rival if rival and is_better else steady


def _divide(
    old: StreamState, search: Search, fit: Fit, alarms: Array, price: float, generator: np.random.Generator
) -> tuple[Fit, Merges | None]:
    """Split alarmed cells towards their far rows, and then any for as long as it pays. Some merge to make room."""
    odds, urgent = search.weights * fit.squares, np.zeros(len(fit.centres), bool)
    if alarms.any():
        odds, urgent = np.where(alarms[fit.labels], fit.squares > old.cells.fences[fit.labels], odds), alarms
    fit, urgent = fit.occupied(), urgent[fit.weights > 0]
    settings, count, merges, bar = old.settings, old.n_wanted, None, _HOPE * price
    least = _HOPE * settings.least_gain * fit.cost
    for turn in range(_MOST_ROUNDS):
        halves, gains = search.halves(fit, odds, generator)
        is_chosen = gains > (max(bar, least) if len(fit.centres) >= count else 0)
        first = urgent & (gains > 0) if not turn else np.zeros_like(is_chosen)
        chosen = np.lexsort((-gains, ~first))[: np.count_nonzero(is_chosen | first)]
        if len(old.ids) >= count:  # The rows of a new cluster may lie in many cells, but one half draws them all.
            chosen = chosen[: settings.n_cells - settings.n_clusters]
        if not len(chosen):
            break
        before, fit = fit.cost, search.step(Points(divided(fit, halves, chosen))).occupied()
        merges = Merges(fit, count - 1)
        if len(fit.centres) > settings.n_cells:
            fewer, merges = merges.towards(count, settings.n_cells)
            fit = search.fit(fewer.labels[fit.labels], fewer.centres)
        odds, bar = search.weights * fit.squares, 1.5 * merges.price(count)
        least = settings.least_gain * fit.cost
        if len(fit.centres) >= count and before - fit.cost <= 2 * max(bar, least):
            break
    return fit, merges
