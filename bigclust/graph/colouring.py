"""Graph colouring kernels for cannot-link constraints.

Node `v` has the neighbours `others[starts[v] : starts[v + 1]]`, and `costs[v]` holds its cost in each colour.
"""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.random import fill_uniform
from bigclust.simd.tile import Array

FOUND, IMPOSSIBLE, UNDECIDED = range(3)


@inline
def _count_colours(starts: Array, others: Array, colours: Array, node: int, counts: Array) -> None:
    """Count the colours of the node's neighbours. The last count is of the neighbours that have none."""
    for colour in range(len(counts)):
        counts[colour] = 0
    for edge in range(starts[node], starts[node + 1]):
        counts[colours[others[edge]]] += 1


@inline
def _cheapest_free(costs: Array, node: int, counts: Array) -> int:
    best = -1
    for colour in range(costs.shape[1]):
        if counts[colour] == 0 and (best < 0 or costs[node, colour] < costs[node, best]):
            best = colour
    return best


@kernel
def peel(starts: Array, others: Array, n_colours: int) -> Array:
    """Repeatedly remove nodes with fewer than `n_colours` neighbours, and return them in order. The k-core remains."""
    degrees, order, count = np.empty(len(starts) - 1, np.int64), np.empty(len(starts) - 1, np.int64), 0
    for node in range(len(degrees)):
        degrees[node], order[count] = starts[node + 1] - starts[node], node
        count += degrees[node] < n_colours
    done = 0
    while done < count:
        for edge in range(starts[order[done]], starts[order[done] + 1]):
            degrees[others[edge]] -= 1
            if degrees[others[edge]] == n_colours - 1:
                order[count] = others[edge]
                count += 1
        done += 1
    return order[:count]


@kernel
def extend(starts: Array, others: Array, costs: Array, peeled: Array, colours: Array) -> None:
    """Give each peeled node its cheapest free colour, in reverse order so that one is always free. They start at -1."""
    counts = np.empty(costs.shape[1] + 1, np.int64)
    for position in range(len(peeled) - 1, -1, -1):
        _count_colours(starts, others, colours, peeled[position], counts)
        colours[peeled[position]] = _cheapest_free(costs, peeled[position], counts)


@kernel
def repair(starts: Array, others: Array, n_colours: int, noise: float, key: int, budget: int, colours: Array) -> None:
    """Recolour conflicting nodes at random, until none is left or `budget` edges and colours have been visited.

    Each conflict that a colour would cause multiplies its odds by `noise`. `key` selects the random numbers.
    """
    size, chances = len(colours), np.empty(2)
    suspects, listed = np.arange(size), np.ones(size, np.bool_)
    counts, steps, turn = np.empty(n_colours + 1, np.int64), np.empty(n_colours), 0
    while size and budget > 0:
        fill_uniform(key, turn, chances)
        turn += 2
        position = int(chances[0] * size)
        node = suspects[position]
        _count_colours(starts, others, colours, node, counts)
        budget -= n_colours + starts[node + 1] - starts[node]
        if counts[colours[node]] == 0:
            size -= 1
            suspects[position], listed[node] = suspects[size], False
            continue
        fewest, added = counts[0], 0.0
        for colour in range(n_colours):
            fewest = min(fewest, counts[colour])
        for colour in range(n_colours):
            added += noise ** (counts[colour] - fewest)
            steps[colour] = added
        colours[node] = 0
        while steps[colours[node]] <= chances[1] * added:
            colours[node] += 1
        for edge in range(starts[node], starts[node + 1]):
            if colours[others[edge]] == colours[node] and not listed[others[edge]]:
                suspects[size], listed[others[edge]] = others[edge], True
                size += 1


@kernel
def backtrack(starts: Array, others: Array, n_colours: int, budget: int, colours: Array) -> int:
    """Try every colouring up to a renaming, always continuing with the node that has the fewest colours left.

    `colours` start at -1. Returns FOUND, IMPOSSIBLE, or UNDECIDED once `budget` nodes have been visited.
    """
    size = len(colours)
    counts, blocked = np.zeros((size, n_colours), np.int64), np.zeros(size, np.int64)
    path, in_use, depth, descending = np.empty(size, np.int64), np.zeros(size + 1, np.int64), 0, True
    while 0 <= depth < size:
        if descending:
            most = -1
            for node in range(size):
                urgency = blocked[node] * size + starts[node + 1] - starts[node]
                if colours[node] < 0 and urgency > most:
                    most, path[depth] = urgency, node
            budget -= size
            if budget < 0:
                return UNDECIDED
        node = path[depth]
        old, limit = colours[node], min(n_colours, in_use[depth] + 1)
        new = old + 1
        while new < limit and counts[node, new]:
            new += 1
        descending = new < limit
        for edge in range(starts[node], starts[node + 1]):
            other = others[edge]
            if old >= 0:
                counts[other, old] -= 1
                blocked[other] -= counts[other, old] == 0
            if descending:
                blocked[other] += counts[other, new] == 0
                counts[other, new] += 1
        colours[node], in_use[depth + 1] = new if descending else -1, max(in_use[depth], new + 1)
        depth += 1 if descending else -1
    return FOUND if depth == size else IMPOSSIBLE


@kernel
def swap_chains(starts: Array, others: Array, costs: Array, colours: Array) -> int:
    """Exchange the two colours of a Kempe chain wherever that lowers the cost. Return the number of moves."""
    tried, chain, n_moves = np.zeros(costs.shape, np.bool_), np.empty(len(colours), np.int64), 0
    visits, visit = np.zeros(len(colours), np.int64), 0
    for node in range(len(colours)):
        for wanted in range(costs.shape[1]):
            if tried[node, wanted] or not costs[node, wanted] < costs[node, colours[node]]:
                continue
            both, size, done, gain, visit = colours[node] + wanted, 1, 0, 0.0, visit + 1
            chain[0], visits[node] = node, visit
            while done < size:
                member, done = chain[done], done + 1
                opposite = both - colours[member]
                tried[member, opposite] = True
                gain += np.float64(costs[member, colours[member]]) - costs[member, opposite]
                for edge in range(starts[member], starts[member + 1]):
                    if colours[others[edge]] == opposite and visits[others[edge]] != visit:
                        chain[size], visits[others[edge]] = others[edge], visit
                        size += 1
            for position in range(size if gain > 0 else 0):
                colours[chain[position]] = both - colours[chain[position]]
            n_moves += gain > 0
    return n_moves


@kernel
def evict(starts: Array, others: Array, costs: Array, colours: Array) -> int:
    """Give a node a cheaper colour and recolour the neighbours that had it, if that lowers the cost. Count moves."""
    counts, alternatives, n_moves = np.empty(costs.shape[1] + 1, np.int64), np.empty(len(colours), np.int64), 0
    for node in range(len(colours)):
        for wanted in range(costs.shape[1]):
            old = colours[node]
            gain = np.float64(costs[node, old]) - costs[node, wanted]
            if not gain > 0:
                continue
            colours[node] = wanted
            for edge in range(starts[node], starts[node + 1]):
                other = others[edge]
                if colours[other] == wanted and gain > 0:
                    _count_colours(starts, others, colours, other, counts)
                    alternatives[other] = alternative = _cheapest_free(costs, other, counts)
                    gain += (
                        np.float64(costs[other, wanted]) - costs[other, alternative] if alternative >= 0 else -np.inf
                    )
            if not gain > 0:
                colours[node] = old
                continue
            n_moves += 1
            for edge in range(starts[node], starts[node + 1]):
                if colours[others[edge]] == wanted:
                    colours[others[edge]] = alternatives[others[edge]]
    return n_moves
