"""External validity scores, which measure how well two labellings of the same rows agree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array

AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda left, right: (left + right) / 2,
    "geometric": lambda left, right: np.sqrt(left * right),
    "min": min,
    "max": max,
}


class Contingency(NamedTuple):
    """A sparse contingency table: the pairs of labels that occur, in sorted order, each with its weight."""

    left: Array
    right: Array
    weights: Array
    n_rows: int
    """The number of rows with a positive weight."""

    @staticmethod
    def of(left: Array, right: Array, weights: Array | None = None) -> "Contingency":
        (lefts, rows), (rights, columns) = unique_inverse(left), unique_inverse(right)
        cells, which = unique_inverse(rows * np.int64(len(rights)) + columns)
        n_rows = len(left) if weights is None else int(np.count_nonzero(weights))
        totals = np.bincount(which, weights, len(cells))
        return Contingency(lefts[cells // len(rights)], rights[cells % len(rights)], totals, n_rows)

    def merge(self, other: "Contingency") -> "Contingency":
        left, right, weights = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        merged = Contingency.of(left, right, weights)
        return merged._replace(weights=merged.weights.astype(weights.dtype), n_rows=self.n_rows + other.n_rows)

    def places(self) -> tuple[Array, Array]:
        """Return each pair's row and column in the table."""
        return unique_inverse(self.left)[1], unique_inverse(self.right)[1]

    def adjusted_rand(self) -> float:
        """Return the adjusted Rand index (Hubert and Arabie 1985)."""
        # Weights that average under 1 cannot be counts of rows, so they are scaled up to average 1.
        weights = self.weights * max(1.0, self.n_rows / self.weights.sum())
        totals = weights, *(np.bincount(place, weights) for place in self.places()), weights.sum(keepdims=True)
        both, left, right, every = (float(total @ (total - 1)) for total in totals)
        if self._is_one_to_one():
            return 1.0
        expected = left * right / every
        return (both - expected) / ((left + right) / 2 - expected)

    def normalized_mutual_information(self, average: str) -> float:
        """Return the mutual information over one of the `AVERAGES` of the two entropies."""
        if self._is_one_to_one():
            return 1.0
        probabilities = self.weights / self.weights.sum()
        left, right = (_entropy(np.bincount(place, probabilities)) for place in self.places())
        mutual = left + right - _entropy(probabilities)
        return float(mutual / AVERAGES[average](left, right)) if min(mutual, left, right) > 1e-14 else 0.0

    def _is_one_to_one(self) -> bool:
        used = self.weights > 0
        return all(len(np.unique(side[used])) == np.count_nonzero(used) for side in (self.left, self.right))


def unique_inverse(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels in sorted order, and each label's position among them."""
    if labels.dtype.kind == "i" and (high := int(labels.max())) - (low := int(labels.min())) < 4 * len(labels):
        offsets = labels.astype(np.int64) - low  # Counting is several times faster than sorting.
        present = np.bincount(offsets, minlength=high - low + 1) > 0
        return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[offsets]
    return np.unique(labels, return_inverse=True)


def _entropy(probabilities: Array) -> float:
    probabilities = probabilities[probabilities > 0]
    return float(-probabilities @ np.log(probabilities))
