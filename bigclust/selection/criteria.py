"""The criteria for choosing k, and how each one picks a k from its scores."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bigclust.core.block import Array

Table = Mapping[str, Sequence[float]]
"""Columns with an entry for each k, in ascending order of k. NaN marks a score that does not exist."""

DOMINANT_SHARE = 0.9
"""A candidate with more of the rows than this in one cluster has only split off outliers. It is a heuristic."""
_GAP_SLOPE_SHARE = 1 / 3  # A heuristic. See `_scores`.


class Criterion(NamedTuple):
    """How the scores of one criterion are compared, and how the report describes it."""

    title: str
    meaning: str
    sign: int = 1
    """-1 if lower scores are better."""
    among_ties: Literal["best", "least", "greatest"] = "best"
    """Which k it picks among those whose scores are too close to tell apart."""
    margin: float = 0
    relative_margin: float = 0
    """Scores count as tied within these absolute and relative margins, plus their standard error if they have one."""


CRITERIA = {
    "calinski_harabasz": Criterion(
        "Calinski-Harabasz", "Spread between clusters over spread within them.", relative_margin=0.01
    ),
    "gap": Criterion("Gap", "How much tighter the clusters are than those of uniform noise.", among_ties="least"),
    "silhouette": Criterion("Silhouette", "How much nearer rows are to their own cluster than to the next."),
    # A coarse grouping of the real clusters is stable too, so the largest stable k is the most informative.
    "stability": Criterion(
        "Stability", "Agreement (ARI) between fits to resamples.", among_ties="greatest", margin=0.01
    ),
    "silhouette_modularity": Criterion(
        "Silhouette times modularity",
        "High where the clusters are compact, and follow the communities of the rows' neighbour graph.",
        relative_margin=0.025,
    ),
    "eigengap": Criterion("Eigengap", "The log ratio of the Laplacian's next eigenvalue to its kth."),
    "bic": Criterion("BIC", "Misfit, with a charge for each parameter.", sign=-1, margin=6),
    "icl": Criterion("ICL", "BIC, with a charge for clusters that overlap.", sign=-1, margin=6),
}
_UNSCORED = {
    "communities": "the communities of the neighbour graph",
    "kmeans": "the criteria of k-means",
    "jittered": "the criteria of k-means on jittered rows",
}
"""The ways to choose k that have no column of scores."""


def title(name: str) -> str:
    """Return what to call a criterion in a sentence."""
    return CRITERIA[name].title if name in CRITERIA else _UNSCORED[name]


def column(table: Table, name: str) -> Array:
    """Return a column of the table, or NaNs if it was not measured."""
    return np.array(table[name], np.float64) if name in table else np.full(len(table["k"]), np.nan)


def pick(table: Table, name: str) -> int | None:
    """Return the k that a criterion prefers, or None if it has no scores."""
    scores, rule = _scores(table, name), CRITERIA[name].among_ties
    if np.isnan(scores).all():
        return None
    ties = np.flatnonzero(_near_best(table, name, n_margins=1))
    return int(table["k"][{"best": np.nanargmax(scores), "least": ties[0], "greatest": ties[-1]}[rule]])


def accepts(table: Table, name: str, k: int) -> bool:
    """Return whether `k` scores about as well as the criterion's best k."""
    return bool(_near_best(table, name, n_margins=2)[list(table["k"]).index(k)])


def _scores(table: Table, name: str) -> Array:
    """Return the criterion's scores, with higher meaning better."""
    scores, log_ks = CRITERIA[name].sign * column(table, name), np.log(table["k"])
    if name == "gap" and np.count_nonzero(known := ~np.isnan(scores)) > 1:
        # The gap keeps rising unless the clusters are round. The paper stops at the first flat step, but a grid of
        # clusters has many such steps. So a share of the curve's mean slope is subtracted instead.
        scores -= _GAP_SLOPE_SHARE * np.ptp(scores[known]) / np.ptp(log_ks[known]) * log_ks
    return scores


def _near_best(table: Table, name: str, n_margins: int) -> Array:
    """Mark the scores that are within this many margins of the best."""
    scores, criterion = _scores(table, name), CRITERIA[name]
    best = int(np.nanargmax(scores))
    error = table[f"{name}_error"][best] if f"{name}_error" in table else 0
    margin = error + criterion.margin + criterion.relative_margin * abs(np.nan_to_num(scores[best], posinf=0))
    return scores >= scores[best] - n_margins * margin
