"""Tests whether a sample has more structure than matched noise.

As in the gap statistic, k-means splits both at several values of k. The score of a split is its variance between the
clusters over that within them. The data must score above two kinds of noise, since each mimics other shapes of cloud.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.points import squared_norms, unit_rows
from bigclust.core.random import Seed
from bigclust.report.principal_axes import principal_axes, reduced
from bigclust.report.verdict import kmeans
from bigclust.report.verdict.noise import matched_noise, smoothed
from bigclust.report.verdict.rows import SampledRows

# These were tuned on the cases of benchmarks/verdict.py. The limits on a ratio of scores are natural logarithms.
MAX_K, MIN_ROWS, POOL_ROWS = 128, 60, 4000
_KS = 2, 4, 8, 32
_ROWS, _ROWS_PER_CLUSTER = 1000, 8
MAX_WIDTH = 32
_MAX_ROUNDS, _N_STEPS = 4, 7
_FEW, _STARTS_FOR_FEW = 4, 2  # With few clusters, one poor start changes the score most.
_WEAK, _CLEAR = 0.08, 0.25
_CHANCE = 2.1  # Noise seldom exceeds this, divided by the square root of the sample's size.
_PLAIN_NOISE, _PLAIN_STRUCTURE = 0.08, 0.2
_RESOLUTION = 0.005  # The share of the variance that is too little to tell two splits apart.

Level = Literal["clear", "weak", "none", "unknown"]


class Structure(NamedTuple):
    level: Level
    ratios: dict[int, float]
    """For each k, the data's score over that of the noise that mimics it best."""


def compare_with_noise(pool: SampledRows, k: int, seed: Seed) -> Structure:
    """Judge a random sample that a model has put in `k` clusters."""
    if (pool := _usable(pool)).n_rows < MIN_ROWS:
        return Structure("unknown", {})
    test, chance, found = _NoiseTest(pool, seed), _CHANCE / np.sqrt(_effective_size(pool)), []
    ks = _ks(pool, k)
    for noise in _NOISES:
        found.append(test.mean_excesses(noise, ks, _WEAK, 2 * (_CLEAR + chance)))
        if found[-1].max() <= _WEAK:
            break
    best = (excesses := min(found, key=np.max)).max()
    level: Level = "clear" if best > _CLEAR + chance else "weak" if best > max(_WEAK, chance) else "none"
    return Structure(level, dict(zip(ks, np.exp(excesses).round(2).tolist(), strict=True)))


def is_like_noise(pool: SampledRows, k: int, seed: Seed) -> bool:
    """Run a quicker form of `compare_with_noise`, which returns False whenever it is in doubt."""
    if (pool := _usable(pool)).n_rows < MIN_ROWS:
        return False
    test, ks = _NoiseTest(pool, seed), _ks(pool, k)
    # Most real data shows its structure at the greatest k, so that is tried first and alone.
    stages = (ks[-1:], _PLAIN_NOISE, _PLAIN_STRUCTURE), (ks[:-1], _PLAIN_NOISE, _PLAIN_STRUCTURE)
    return any(all(test.mean_excesses(noise, *stage).max() < _PLAIN_NOISE for stage in stages) for noise in _NOISES)


def _ks(pool: SampledRows, own: int) -> list[int]:
    return [k for k in sorted({*_KS, min(own, MAX_K)}) if 2 <= k <= pool.n_rows // _ROWS_PER_CLUSTER]


class _NoiseTrial:
    """Some rows of the pool, and the noise that is matched to them."""

    def __init__(self, pool: SampledRows, seed: Seed) -> None:
        self._seed, self._generator = seed, seed.generator()
        self._rows = pool.pick(_draw(pool.weights, self._generator))
        self._numbers = self._narrowed(self._rows.numbers)
        self._own_score = cache(partial(_score, self._joined(self._numbers, self._rows.categories), seed))

    def excesses(self, noise: "_Noise", ks: Sequence[int]) -> list[float]:
        """Return the logarithm of the data's score over the noise's, for each k."""
        categories = self._rows.categories
        x = self._joined(noise(self), [*categories[:1], *map(self._generator.permutation, categories[1:])])
        return [self._own_score(k) - _score(x, self._seed, k) for k in ks]

    def noise_by_column(self) -> Array:
        if self._rows.numbers.shape[1] > MAX_WIDTH:
            return self._narrowed(_shuffled(self._rows.numbers, self._generator))
        return self._like_the_data(matched_noise(self._numbers, self._generator))

    def noise_by_principal_axis(self) -> Array:
        axes = principal_axes(self._numbers, MAX_WIDTH)
        return self._like_the_data(matched_noise(self._numbers @ axes, self._generator) @ axes.T)

    def _joined(self, numbers: Array, categories: list[Array]) -> Array:
        return kmeans.centred(np.hstack([numbers, *categories]), self._rows.dtype)

    def _narrowed(self, numbers: Matrix) -> Array:
        return smoothed(reduced(numbers, MAX_WIDTH), self._generator)

    def _like_the_data(self, noise: Array) -> Array:
        """Put noise on a sphere if the data lies on one, as directions and places on the Earth do."""
        if not 1 < self._rows.numbers.shape[1] <= MAX_WIDTH:
            return noise
        squares = squared_norms(self._rows.numbers)
        return unit_rows(noise) * np.sqrt(squares.max()) if np.ptp(squares) < 1e-5 * squares.max() else noise


_Noise = Callable[[_NoiseTrial], Array]
_NOISES: tuple[_Noise, ...] = _NoiseTrial.noise_by_column, _NoiseTrial.noise_by_principal_axis


class _NoiseTest:
    def __init__(self, pool: SampledRows, seed: Seed) -> None:
        self._round = cache(lambda number: _NoiseTrial(pool, seed.child(number)))

    def mean_excesses(self, noise: _Noise, ks: Sequence[int], low: float, high: float) -> Array:
        """Average the excess at each k over rounds. They end once the greatest is under `low` or surely high."""
        rounds = [self._round(0).excesses(noise, ks)]
        while low < (mean := np.mean(rounds, axis=0)).max() < high / np.sqrt(len(rounds)) and len(rounds) < _MAX_ROUNDS:
            rounds.append(self._round(len(rounds)).excesses(noise, ks))
        return mean


def _score(x: Array, seed: Seed, k: int) -> float:
    """Return the logarithm of the variance between k-means' clusters over that within them."""
    if not (total := np.square(x, dtype=np.float64).sum()):
        return 0.0
    starts = range(_STARTS_FOR_FEW if k <= _FEW else 1)
    within = min(kmeans.from_scratch(Block(x), k, seed.child(k, start), _N_STEPS).cost for start in starts) / total
    return float(np.log(max(1 - within, _RESOLUTION) / (within + _RESOLUTION)))


def _usable(pool: SampledRows) -> SampledRows:
    """Keep to the complete rows if there are enough, since filled-in values form lines and planes of their own."""
    is_enough = np.count_nonzero(pool.is_complete) >= min(pool.n_rows / 2, _ROWS / 4)
    return pool.pick(np.flatnonzero((pool.weights > 0) & (pool.is_complete | (not is_enough))))


def _draw(weights: Array, generator: np.random.Generator) -> Array:
    """Draw rows in proportion to their weights by systematic sampling, which repeats as few as it can."""
    order, count = generator.permutation(len(weights)), min(len(weights), _ROWS)
    cumulative = weights[order].cumsum()
    return order[np.searchsorted(cumulative, (np.arange(count) + 0.5) * (cumulative[-1] / count))]


def _effective_size(pool: SampledRows) -> float:
    """Return Kish's effective sample size, in which a far row counts for more, as it does in k-means."""
    x = pool.x
    squares = squared_norms(x if is_sparse(x) else x - x.mean(axis=0))
    influence = pool.weights / pool.weights.max() * (squares + squares.mean() + 1e-300)
    return 1 / np.square(influence / influence.sum()).sum()


def _shuffled(x: Matrix, generator: np.random.Generator) -> Matrix:
    """Shuffle each column on its own."""
    if not is_sparse(x):
        return generator.permuted(x, axis=0)
    cells = x.tocoo()
    # A row keeps its number of values, since long and short documents are not two clusters.
    return type(x)((cells.data, (generator.permutation(cells.row), cells.col)), shape=x.shape)
