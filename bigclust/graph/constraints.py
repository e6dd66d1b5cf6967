"""Must-link and cannot-link constraints.

Must-link pairs join rows into groups. Cannot-link pairs are edges between groups, so giving each group a cluster is a
graph colouring in which the colours are the clusters.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, RunError
from bigclust.core.random import Seed
from bigclust.graph import colouring

MAX_PAIRS = 100_000
_MAX_SHOWN = 12
# The rest are heuristics, which bound the time of a search for a colouring. The budgets count edges or nodes visited.
_MAX_ROUNDS, _COST_DECAY = 100, 0.97
_PROPAGATION_BUDGET = 10**8
_NOISES = 0.001, 0.02, 0.06, 0.12, 0.2, 0.3, 0.06, 0.001
_REPAIR_BUDGET = 4 * 10**7
_REPAIR_BUDGET_PER_EDGE = 4000
_BACKTRACK_BUDGET = 3 * 10**8
_MAX_LOCAL_SEARCHES = 16
_MAX_SWEEPS = 20


class PairConstraints:
    """Pairs of positions in `names`, which are row numbers or ids. Raises if two rows must and cannot link."""

    def __init__(self, names: Sequence[Any], must: Array, cannot: Array) -> None:
        from scipy.sparse.csgraph import connected_components

        self.names, self.must, self.cannot = names, must, cannot
        self._must_graph = _graph(must, len(names))
        self.n_groups, self.groups = connected_components(self._must_graph)
        self._edges = self.groups[cannot]
        if (within := np.flatnonzero(self._edges[:, 0] == self._edges[:, 1])).size:
            more = f" {len(within) - 1:,} more cannot-link pairs are at fault in this way." if len(within) > 1 else ""
            raise InputError(f"The pairs contradict each other: {self._describe(within[:1])}.{more}")
        self._cannot_graph = _graph(self._edges, self.n_groups)

    def colour(self, costs: Array, seed: Seed) -> Array:
        """Return a cluster for each group such that every constraint holds, preferring low `costs`."""
        n_colours, colours = costs.shape[1], costs.argmin(axis=1)
        if n_colours == 1 and len(self.cannot):
            raise self._contradiction(self._edges[0], 1)
        if n_colours == 2:
            return self._two_colours()
        peeled = colouring.peel(*self._arrays, n_colours)
        core = np.setdiff1d(np.arange(self.n_groups), peeled)
        colours[peeled], colours[core] = -1, self._colour_core(core, costs[core], seed)
        colouring.extend(*self._arrays, costs, peeled, colours)
        return colours

    def improve(self, costs: Array, colours: Array) -> Array:
        """Return a colouring that costs no more, using only moves that keep every constraint."""
        colours = np.where(np.diff(self._cannot_graph.indptr), colours, costs.argmin(axis=1))
        for _ in range(_MAX_SWEEPS if len(self.cannot) else 0):
            n_moves = colouring.swap_chains(*self._arrays, costs, colours)
            if not n_moves + colouring.evict(*self._arrays, costs, colours):
                break
        return colours

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return _adjacency(self._cannot_graph)

    def _two_colours(self) -> Array:
        """Colour exactly: in the graph of (group, colour), no group may reach itself in the other colour."""
        from scipy.sparse.csgraph import connected_components

        count = self.n_groups
        doubled = _graph(
            np.concatenate([self._edges + np.array([0, count]), self._edges + np.array([count, 0])]), 2 * count
        )
        first, second = connected_components(doubled)[1].reshape(2, count)
        if (odd := np.flatnonzero(first == second)).size:
            walk = _path(doubled, odd[0], odd[0] + count) % count
            # The walk goes out to a cycle of odd length, round it, and back: the innermost repeat closes the cycle.
            turn = np.flatnonzero((walk == walk[::-1])[: len(walk) // 2])[-1]
            raise self._contradiction(walk[turn : len(walk) - turn], 2)
        return (first < second).astype(np.int64)

    def _colour_core(self, core: Array, costs: Array, seed: Seed) -> Array:
        """Start from belief propagation, repair by a random walk, and search exhaustively where conflicts remain."""
        graph, n_colours = self._cannot_graph[core][:, core], costs.shape[1]
        colours = _belief_propagation(graph, costs) if len(core) else core
        budget = min(_REPAIR_BUDGET, _REPAIR_BUDGET_PER_EDGE * graph.nnz)
        for noise in _NOISES:
            colouring.repair(*_adjacency(graph), n_colours, noise, seed.child(str(noise)).key, budget, colours)
            if not len(conflicts := _conflicts(graph, colours)):
                return colours
        for node in conflicts[:_MAX_LOCAL_SEARCHES, 0]:
            # A contradiction is most often local, and a small one is the quickest to prove and to read.
            nearby = _breadth_first(graph, node)
            for size in 4 * n_colours, 16 * n_colours, 64 * n_colours:
                self._search(core[nearby[:size]], n_colours, _BACKTRACK_BUDGET // 100)
        budget = _BACKTRACK_BUDGET
        while len(conflicts):
            nearby = _breadth_first(graph, conflicts[0, 0])
            if (found := self._search(core[nearby], n_colours, budget)) is None:
                pairs = self._describe(self._pairs_between(core[conflicts]))
                raise RunError(
                    f"The bounded search gave up: it found no way to keep every pair in {n_colours} clusters, and no "
                    f"proof that there is none. It could not keep {pairs}. Remove some pairs, or ask for more clusters."
                )
            colours[nearby], budget = found, budget * 9 // 10
            conflicts = conflicts[~np.isin(conflicts[:, 0], nearby)]
        return colours

    def _search(self, groups: Array, n_colours: int, budget: int) -> Array | None:
        """Return a colouring of `groups` alone, or None if the budget runs out. Raises if none exists."""
        verdict, colours = self._backtrack(groups, n_colours, budget)
        if verdict != colouring.IMPOSSIBLE:
            return colours if verdict == colouring.FOUND else None
        for group in groups[::-1] if len(groups) <= 256 else ():
            if self._backtrack(rest := groups[groups != group], n_colours, budget // 256)[0] == colouring.IMPOSSIBLE:
                groups = rest
        raise self._contradiction(groups, n_colours)

    def _backtrack(self, groups: Array, n_colours: int, budget: int) -> tuple[int, Array]:
        colours = np.full(len(groups), -1)
        return colouring.backtrack(
            *_adjacency(self._cannot_graph[groups][:, groups]), n_colours, budget, colours
        ), colours

    def _contradiction(self, groups: Array, n_colours: int) -> InputError:
        among = np.flatnonzero(np.isin(self._edges, groups).all(axis=1))
        among = among[np.sort(np.unique(np.sort(self._edges[among]), axis=0, return_index=True)[1])]
        return InputError(
            f"The pairs contradict each other with n_clusters={n_colours}: no labels can keep {self._describe(among)}."
        )

    def _pairs_between(self, edges: Array) -> Array:
        """Return the positions of the cannot-link pairs that make up some edges between groups."""
        return np.flatnonzero(np.isin(*(np.sort(ends) @ [self.n_groups, 1] for ends in (self._edges, edges))))

    def _describe(self, which: Array) -> str:
        """Describe some cannot-link pairs, with the must-link pairs that join their ends."""
        ends, must = np.unique(self.cannot[which[:_MAX_SHOWN]]), dict[tuple[int, int], None]()
        for group in np.unique(self.groups[ends]):
            first, *rest = ends[self.groups[ends] == group]
            for other in rest:
                must.update(dict.fromkeys(pairwise(_path(self._must_graph, first, other))))
        given = {(a, b) for a, b in self.must.tolist()} if must else set()
        joins = [pair if pair in given else pair[::-1] for pair in must]
        text = f"cannot-link {self._listed(self.cannot[which].tolist())}"
        return f"{text} with must-link {self._listed(list(dict.fromkeys(joins)))}" if must else text

    def _listed(self, pairs: Sequence[Sequence[int]]) -> str:
        shown = ", ".join(f"({self.names[a]!r}, {self.names[b]!r})" for a, b in pairs[:_MAX_SHOWN])
        return shown + (f" and {len(pairs) - _MAX_SHOWN:,} more" if len(pairs) > _MAX_SHOWN else "")


class LocatedConstraints(NamedTuple):
    """Constraints whose rows have been found in the input."""

    links: PairConstraints
    positions: Array
    """The position in the whole input of each of `links.names`."""


def _graph(pairs: Array, size: int) -> Any:
    from scipy import sparse

    both = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32)
    return sparse.csr_array((np.ones(len(both)), tuple(both.T)), shape=(size, size))


def _adjacency(graph: Any) -> tuple[Array, Array]:
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


def _belief_propagation(graph: Any, costs: Array) -> Array:
    """Guess each node's colour by belief propagation. The costs count for less in each round."""
    from scipy import sparse
    from scipy.special import softmax

    extra = costs - costs.min(axis=1, keepdims=True)
    field = -extra / (np.median(np.partition(extra, 1, axis=1)[:, 1]) or extra.mean() or 1)
    senders, receivers = graph.nonzero()
    back, count = np.lexsort((senders, receivers)), len(senders)
    gather = sparse.csr_array((np.ones(count, np.float32), (receivers, range(count))), shape=(len(costs), count))
    messages, best = np.zeros((count, costs.shape[1]), np.float32), (count, costs.argmin(axis=1))
    for step in range(min(_MAX_ROUNDS, _PROPAGATION_BUDGET // messages.size)):
        beliefs = field * _COST_DECAY**step + gather @ messages
        colours = beliefs.argmax(axis=1)
        best = min(best, (int((colours[senders] == colours[receivers]).sum()), colours), key=itemgetter(0))
        if best[0] == 0:
            break
        messages += (np.log(1.001 - softmax(beliefs[senders] - messages[back], axis=1)) - messages) / 2
    return best[1]


def _conflicts(graph: Any, colours: Array) -> Array:
    edges = np.column_stack(graph.nonzero())
    return edges[(edges[:, 0] < edges[:, 1]) & (colours[edges[:, 0]] == colours[edges[:, 1]])]


def _breadth_first(graph: Any, node: int) -> Array:
    """Return the nodes that `node` reaches, nearest first."""
    from scipy.sparse.csgraph import breadth_first_order

    return breadth_first_order(graph, node, return_predecessors=False)


def _path(graph: Any, first: int, last: int) -> Array:
    from scipy.sparse.csgraph import breadth_first_order

    towards, path = breadth_first_order(graph, last)[1], [first]
    while path[-1] != last:
        path.append(towards[path[-1]])
    return np.array(path)
