"""What a block does in a step of the growing search: it finds which of its rows move, and sums only those."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.growth import assignment_kernel as kernel
from bigclust.centroids.growth.cluster_kernels import add_moves
from bigclust.centroids.growth.clusters import Planes
from bigclust.centroids.growth.neighbours import NearCentres
from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.core.profile import kernel_weights
from bigclust.core.rows import part
from bigclust.core.sums import SparseSums, Sums
from bigclust.simd.jit import frozen
from bigclust.simd.tile import aligned, padded
from bigclust.simd.vector import LANES

# The searches among all centres come to about this many comparisons for each row of the block. They lower the inertia
# of the benchmarks' vectors by 0.7%, and twice as many gain little more.
_FAR_COMPARISONS = 100


class Moves(NamedTuple):
    """The changes that one step makes. Merge them with `add_fields`."""

    inertia: float
    """The inertia before the rows moved."""
    missed: float
    """An estimate of the inertia that the candidates leave unsaved, from the rows that met all the centres."""
    rows: list[Array]
    halves: list[Array]
    """The half that each of those rows moves to."""
    sums: SparseSums


@dataclass(frozen=True)
class StepInput:
    """What the blocks need for one step, beside the centres."""

    centres: Array
    masses: Array
    planes: Planes
    near: NearCentres
    halves: Array
    turn: int
    """The number of the step. Candidates and far rows take turns."""
    searches_widely: bool
    """Whether all the far rows meet all the centres, without taking turns."""

    def __reduce__(self) -> Any:
        # The padded copy is not pickled, as its layout depends on the processor.
        return StepInput, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def candidates(self) -> kernel.Candidates:
        count, width = self.centres.shape
        centres = aligned(count, padded(width, LANES), dtype=self.centres.dtype)
        centres[:, :width], centres[:, width:] = self.centres, 0
        arrays = centres, self.masses, self.planes.normals, self.planes.thresholds, *self.near.groups(self.turn)
        return kernel.Candidates(*map(frozen, arrays))


def narrowed(halves: Array, n_clusters: int) -> Array:
    """Return the numbers of some halves in the smallest type that holds them, for sending."""
    return halves.astype(np.min_scalar_type(2 * n_clusters))


def first_moves(centres: Points, block: Block) -> Moves:
    """Put every row in the first half of its nearest cluster."""
    labels = centres.search(block.x, block.valued()).labels
    return _moves(block, centres.values, np.full_like(labels, -1), 2 * labels, np.nan, 0)


def next_moves(state: LloydState, block: Block) -> Moves:
    """Move each row to the best of its cluster's candidates, and some far rows to the nearest of all centres."""
    step: StepInput = state.extra
    old = step.halves[block.start : block.start + block.n_rows].astype(np.int32)
    new, squares = np.empty_like(old), np.empty(block.n_rows)
    batch = aligned(kernel.BATCH, step.candidates.centres.shape[1], dtype=block.x.dtype)
    kernel.reassign(frozen(block.x), kernel_weights(block), frozen(old), step.candidates, batch, new, squares)
    stride = 1 if step.searches_widely else _far_stride(len(step.centres))
    far = _far_rows(squares, step.turn % stride, stride)
    missed = stride * _search_all_centres(block, state.centres, far, old, new)
    return _moves(block, step.centres, old, new, float(block.weighted(squares).sum()), missed)


def _far_stride(n_clusters: int) -> int:
    """Return how many steps it takes for every far row to have its turn."""
    return -(-n_clusters // (2 * _FAR_COMPARISONS))


def _far_rows(squares: Array, first: int, stride: int) -> Array:
    """Return the farther half of every `stride`-th row. The candidates most often miss such a row's best centre."""
    rows = np.arange(first, len(squares), stride, dtype=np.int32)
    own = squares[rows]
    return rows[own > np.median(own[:: 1 + len(own) // 1024])] if len(rows) else rows


def _search_all_centres(block: Block, centres: Points, rows: Array, old: Array, new: Array) -> float:
    """Correct `new` for those of `rows` whose nearest centre was not considered, and return what that saves."""
    nearest = centres.search_from(block, rows, new // 2).labels
    was_missed = (nearest != old[rows] // 2) & (nearest != new[rows] // 2)
    rows, nearest = rows[was_missed], nearest[was_missed]
    missed = part(block, rows)
    savings = centres.squares_to(missed.x, new[rows] // 2) - centres.squares_to(missed.x, nearest)
    new[rows] = 2 * nearest
    return float(missed.weighted(savings).sum())


def _moves(block: Block, centres: Array, old: Array, new: Array, inertia: float, missed: float) -> Moves:
    rows = np.flatnonzero(old != new)
    halves = np.stack([old[rows], new[rows]])
    touched, slots = SparseSums.index(halves.ravel(), 2 * len(centres))
    sums = Sums.zeros(len(touched), centres.shape[1], centres.dtype)
    add_moves(frozen(block.x), kernel_weights(block), rows, halves, slots, frozen(centres), sums)
    positions = (block.start + rows).astype(np.min_scalar_type(block.start + block.n_rows))
    return Moves(
        inertia,
        missed,
        [positions],
        [narrowed(halves[1], len(centres))],
        SparseSums(2 * len(centres), [(touched, sums)]),
    )
