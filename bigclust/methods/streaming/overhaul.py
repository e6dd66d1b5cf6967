"""An overhaul thins the sample, retires dead clusters, and searches the whole sample for better centres."""

from dataclasses import replace

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming.kernels import weigh_far_rows
from bigclust.methods.streaming.novelty import DEVIATIONS_APART
from bigclust.methods.streaming.search import Fit, Merges, Search, divided
from bigclust.methods.streaming.state import Groups, StreamState, joined
from bigclust.methods.streaming.succession import Succession

_GROWTH = 4
_FULLEST = 2.5  # The sample, over its size after thinning.
_DEAR = 0.03  # A share of the cost.
_RISE, _RISE_AFTER_FAILURE = 1.04, 1.1  # Of the mean cost, from one overhaul to the next.
_IDLE_HALF_LIVES = 3
_TOLERATED_RISE = 1.25
_ROUNDS = 3  # For each failure that is allowed.
_LEAST_ROUND = 0.004  # Without patience, a round of swaps must save this share of the cost to earn another.
_HOPE = 0.6  # Neighbours close in on a merged pair, so it loses less than its price. More patience hopes for more.


def overhaul_if_due(state: StreamState) -> StreamState:
    settings, (row, weight, mean_cost) = state.settings, state.overhauled
    if not row:  # The first review has just met the whole sample.
        return replace(state, overhauled=(state.row, state.weight, _RISE * state.mean_cost))
    has_aged = state.row - row >= (settings.half_life or np.inf)
    has_grown = state.weight >= _GROWTH * weight or state.n_sampled >= _FULLEST * settings.summary_size
    has_worsened = _is_coarse(state) and state.mean_cost > mean_cost
    return overhaul(state) if has_aged or has_grown or has_worsened else state


def _is_coarse(state: StreamState) -> bool:
    """Whether one centre in the wrong place would cost much."""
    return state.price > _DEAR * state.clusters.cost


def overhaul(old: StreamState, *, final: bool = False) -> StreamState:
    """A `final` one searches longer, and leaves nothing to polish."""
    settings, row, ceiling = old.settings, old.row, old.ceiling
    generator = np.random.default_rng([settings.key, row, 1])
    search = Search(*joined(old.sample, settings, row)[:2])
    fit = search.step(old.cells.points)
    before = old.owners[fit.labels]
    is_dead = row - old.last_active > _IDLE_HALF_LIVES * (settings.half_life or np.inf)
    if is_dead.any() and (alive := ~is_dead[before]).any():
        search, before = Search(search.x[alive], search.weights[alive]), before[alive]
        fit, ceiling = search.fit(fit.labels[alive], fit.centres), _TOLERATED_RISE * old.mean_cost
    whole = search
    if len(search.x) > 1.25 * settings.summary_size:
        search, kept = search.thinned(fit, settings.summary_size, generator)
        before = before[kept]

    count = int(np.count_nonzero(~is_dead)) if ceiling else settings.n_clusters
    patience = 4 if final else 2 if _is_coarse(old) else 1
    start = search.settle(search.fit(before, old.clusters.centres).occupied().centres, 2 * patience).occupied()
    fit, price = _swap(search, start, count, settings.least_gain, patience, generator)
    rise = _RISE if fit.cost * (1 + _DEAR / 2) < start.cost else _RISE_AFTER_FAILURE
    clusters = whole.settle(fit.centres, 50, 1e-5).occupied() if final else fit
    if final:
        fit = search.fit(search.step(Points(clusters.centres)).labels, clusters.centres)
        scale = old.weight / clusters.weights.sum()
        clusters = clusters._replace(weights=clusters.weights * scale, costs=clusters.costs * scale)
    pairs, which = np.unique(before * np.int64(len(fit.centres)) + fit.labels, return_inverse=True)
    succession = Succession(old, clusters, *np.divmod(pairs, len(fit.centres)), np.bincount(which, search.weights), row)

    cells = _with_lodgers(old, search, fit, ~is_dead[old.owners]).occupied()
    groups, far = Groups(*cells[:3]), np.zeros(len(cells.centres))
    weigh_far_rows(search.weights, cells.labels, cells.squares, groups.fences, far)
    return replace(
        old,
        **succession.fields(old.last_active, dead=np.flatnonzero(is_dead).tolist()),
        cells=groups,
        far=far / groups.weights,
        owners=Search.among(cells).step(Points(clusters.centres)).labels,
        sample=((search.x, search.weights, row),),
        price=price,
        ceiling=ceiling,
        overhauled=(row, old.weight, rise * fit.cost / float(fit.weights.sum())),
        is_polished=final,
    )


def _swap(
    search: Search, fit: Fit, count: int, least_gain: float, patience: int, generator: np.random.Generator
) -> tuple[Fit, float]:
    """Split the clusters that gain most and merge the cheapest pairs, until that has failed `patience` times.

    Also gives the price of the cheapest pair.
    """
    failures, enough = 0, least_gain if patience > 1 else _LEAST_ROUND
    for _ in range(_ROUNDS * patience):
        halves, gains = search.halves(fit, search.weights * fit.squares, generator, bold=failures % 2 == 1)
        merges, room = Merges(fit, count - max(count // 4, 2)), count - len(fit.centres)
        order, prices = np.argsort(-gains, kind="stable"), np.concatenate([np.zeros(room), merges.prices])[: len(gains)]
        profits = np.maximum(gains[order[: len(prices)]] - _HOPE / patience * prices, 0)
        if profits.sum() > (0 if room else enough * fit.cost):
            n_splits = max(np.count_nonzero(profits) >> failures // 2, 1)
            wide = search.settle(divided(fit, halves, order[:n_splits]), patience).occupied()
            trial = search.settle(Merges(wide, count).cut(count).centres, 3 * patience).occupied()
            if len(trial.centres) > len(fit.centres) or trial.cost < fit.cost * (1 - least_gain):
                fit, before = trial, fit
                if room or fit.cost < before.cost * (1 - enough):
                    continue
        if (failures := failures + 1) >= patience:
            break
    return fit, merges.price(count)


def _with_lodgers(old: StreamState, search: Search, fit: Fit, is_alive: Array) -> Fit:
    """The clusters as cells, and any old cell that stands apart from them all, lest it be reported again."""
    cells, k = old.cells, len(fit.centres)
    squares = Search(cells.centres, cells.weights).step(Points(fit.centres)).squares
    is_apart = squares * cells.centres.shape[1] > DEVIATIONS_APART**2 * cells.costs / cells.weights
    lodgers = cells.centres[is_apart & is_alive][: old.settings.n_cells - k]
    return search.step(Points(np.concatenate([fit.centres, lodgers]))) if len(lodgers) else fit
