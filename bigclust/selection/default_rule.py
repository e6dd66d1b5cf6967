"""The default choice of k among scored candidates.

Real data seldom has one k at which its clusters are compact and far apart, and most criteria then fall back on 2. So a
criterion decides only if it has a clear peak. Otherwise k is the number of communities in the rows' neighbour graph.
"""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.scores.silhouette import DISTINCT_SILHOUETTE
from bigclust.selection.criteria import DOMINANT_SHARE, Table, accepts, column, pick

# These are round numbers, chosen on some thirty labelled sets, which include those of benchmarks/choosing.py.
_TIED = 0.95  # A score with this share of the best is as good.
_LOWER = 0.9  # A score under this share of the best is clearly lower.
_FAR_LOWER_SILHOUETTE = 0.75  # A silhouette under this share of the best is far below it.
_COARSE = 1 / 3  # A k under this share of the communities counts only if its clusters are distinct, or stable.
_STABLE = 0.9
_RISE, _STEEP_RISE = 1.2, 1.4  # Factors by which a score grows as k doubles towards the number of planted clusters.
_FAINT = 0.05  # A peak below this score is no reason to go beyond the communities.
_ELBOW = 2  # At an elbow, the last cluster saves this multiple of the inertia that the next one saves.
_MANY = 10  # From this k on, a peak of Calinski-Harabasz needs no support from the criteria that use a small sample.


class Decision(NamedTuple):
    """A value of k, and the criterion that chose it."""

    k: int
    criterion: str


def decide(table: Table, n_communities: int) -> Decision:
    """Choose among the candidates of a table that has the column `silhouette_modularity`."""
    ks, scores = np.array(table["k"]), _eligible_scores(table, n_communities)
    classic = "calinski_harabasz" if "calinski_harabasz" in table else "silhouette"  # Not every metric has means.
    if (k := pick(table, classic)) is not None and _is_confirmed(table, classic, k, scores):
        return Decision(k, classic)
    # A peak beyond the number of communities must stand out. One below it need only be clearly the higher.
    peak, communities = int(scores.argmax()), int(np.searchsorted(ks, nearest_k(table, n_communities)))
    if peak > communities and scores[peak] > _FAINT and _stands_out(ks, column(table, "silhouette_modularity"), peak):
        return Decision(_at_elbow(table, scores, peak), "silhouette_modularity")
    peak = int(scores[: communities + 1].argmax())
    is_near = ks[communities] < 1.5 * ks[peak]
    if scores[communities] < _LOWER * scores[peak] or (is_near and _falls_after(ks, scores, peak)):
        return Decision(_at_elbow(table, scores, peak), "silhouette_modularity")
    return Decision(int(ks[communities]), "communities")


def nearest_k(table: Table, k: int) -> int:
    """Return the candidate that is nearest to `k`, by their ratio."""
    return int(min(table["k"], key=lambda candidate: abs(np.log(candidate / k))))


def is_unsettled(table: Table, n_communities: int) -> bool:
    """Return whether the largest k tried scores nearly as well as the best, so that a larger one might be better."""
    scores = _eligible_scores(table, n_communities)
    return bool(scores[-1] >= max(_LOWER * scores.max(), _FAINT))


def _eligible_scores(table: Table, n_communities: int) -> Array:
    """Return the product of silhouette and modularity, or 0 for a candidate that is not to be chosen.

    The silhouette is often highest where a few far rows are split off, or where a long cloud is cut in two. Apart from
    those candidates, it breaks a near tie: a k whose silhouette is far below the best then drops out.
    """
    ks = column(table, "k")
    silhouettes, scores = (np.nan_to_num(column(table, name)) for name in ("silhouette", "silhouette_modularity"))
    is_convincing = (silhouettes >= DISTINCT_SILHOUETTE) | (column(table, "stability") >= _STABLE)
    scores = np.where(is_convincing | (ks >= _COARSE * n_communities), scores, 0)
    best = silhouettes[(scores > 0) & ~(column(table, "largest_share") > DOMINANT_SHARE)].max(initial=0)
    compact = np.where(silhouettes >= _FAR_LOWER_SILHOUETTE * best, scores, 0)
    return compact if compact.max() >= _LOWER * scores[ks <= n_communities].max(initial=0) else scores


def _is_confirmed(table: Table, criterion: str, k: int, scores: Array) -> bool:
    """Return whether a classic criterion's pick is supported by other scores. If so, it is the most precise."""
    ks, index = np.array(table["k"]), column(table, criterion)
    place = int(np.searchsorted(ks, k))
    if np.isinf(index[place]) or scores[place] >= _TIED * scores.max() > 0:
        return True
    if k >= _MANY and ks[-1] >= 1.5 * k and _stands_out(ks, index, place):
        return True
    others = [name for name in ("gap", "stability") if name in table and pick(table, name)]
    return "gap" in others and all(accepts(table, name, k) for name in others)


def _at_elbow(table: Table, scores: Array, peak: int) -> int:
    """Return the peak's k, or a tied one at a sharp elbow of the inertia, which is measured on many more rows."""
    ks = column(table, "k")
    savings = -np.diff(column(table, "inertia")) / np.diff(ks)
    is_tied = (scores >= _TIED * scores[peak]) & (abs(ks - ks[peak]) <= (1 - _LOWER) * ks[peak])
    bends = np.zeros(len(ks))
    # A fit that falls short of its optimum makes one saving look small, so the next two are compared.
    bends[1:-2] = ratio(savings[:-2], np.maximum(savings[1:-1], savings[2:])) * is_tied[1:-2]
    return int(ks[bends.argmax() if bends.max() > _ELBOW else peak])


def _falls_after(ks: Array, scores: Array, peak: int) -> bool:
    """Return whether the scores are clearly lower from about one and a half times the peak's k."""
    after = scores[(ks >= min(1.5 * ks[peak], ks[-1])) & (ks > ks[peak])][: max(ks[peak] // 2, 1)]
    return bool(after.size and after.max() < _LOWER * scores[peak])


def _stands_out(ks: Array, scores: Array, peak: int) -> bool:
    """Return whether the scores rise to the peak and fall after it, or are still rising steeply as the range ends."""
    halfway = np.interp(ks[peak] / 2, ks, scores)
    if ks[peak] >= _LOWER * ks[-1] and scores[peak] > _STEEP_RISE * halfway:
        return True
    return bool(scores[peak] > _RISE * halfway) and _falls_after(ks, scores, peak)
