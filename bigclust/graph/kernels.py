"""Walks over a symmetric graph without loops, given as CSR arrays, whose nodes have masses."""

import numpy as np

from bigclust.simd.jit import kernel
from bigclust.simd.tile import Array

_MOST_SWEEPS = 30
_LEAST_GAIN = 1e-14


@kernel
def pair_up(starts: Array, ends: Array, links: Array, masses: Array, order: Array, most: int, leaders: Array) -> None:
    """Make up to `most` nodes follow a neighbour: a free one if its tie is nearly the strongest, else the strongest.

    `leaders` starts as -1, which a node that stays alone keeps.
    """
    for node in order:
        if leaders[node] >= 0 or most == 0:
            continue
        best, free, best_tie, free_tie = -1, -1, 0.0, 0.0
        for edge in range(starts[node], starts[node + 1]):
            other = ends[edge]
            tie = links[edge] / masses[node] + links[edge] / masses[other]
            if tie > best_tie:
                best, best_tie = other, tie
            if tie > free_tie and leaders[other] < 0:
                free, free_tie = other, tie
        if best >= 0:
            partner = free if free >= 0 and 2 * free_tie >= best_tie else best
            if leaders[partner] < 0:
                leaders[partner] = partner
            leaders[node] = leaders[partner]
            most -= 1


@kernel
def polish(starts: Array, ends: Array, links: Array, masses: Array, labels: Array, tallies: Array) -> None:
    """Move nodes, one at a time, while that lowers the sum of each cluster's cut over its mass.

    `tallies` holds the clusters' cuts, masses and counts, and then a row of zeros. No cluster is emptied.
    """
    cuts, sizes, counts, towards = tallies[0], tallies[1], tallies[2], tallies[3]
    for _ in range(_MOST_SWEEPS):
        moved = False
        for node in range(len(labels)):
            own, mass, degree = np.intp(labels[node]), masses[node], 0.0
            for edge in range(starts[node], starts[node + 1]):
                towards[labels[ends[edge]]] += links[edge]
                degree += links[edge]
            best, least, left_behind, taken_on = own, -_LEAST_GAIN, cuts[own] - degree + 2 * towards[own], 0.0
            leaving = left_behind / (sizes[own] - mass) - cuts[own] / sizes[own]
            can_leave = counts[own] > 1 and sizes[own] > mass
            for edge in range(starts[node], starts[node + 1]):
                other = np.intp(labels[ends[edge]])
                if can_leave and other != own and towards[other] > 0:
                    cut = cuts[other] + degree - 2 * towards[other]
                    change = leaving + cut / (sizes[other] + mass) - cuts[other] / sizes[other]
                    if change < least:
                        best, least, taken_on = other, change, cut
                towards[other] = 0
            if best != own:
                cuts[own], sizes[own], counts[own] = left_behind, sizes[own] - mass, counts[own] - 1
                cuts[best], sizes[best], counts[best] = taken_on, sizes[best] + mass, counts[best] + 1
                labels[node], moved = best, True
        if not moved:
            break
