"""What each criterion makes of its column of the table."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bigclust.core.block import Array

Table = Mapping[str, Sequence[float]]
"""Columns with an entry for each k, ascending. NaN is a score that does not exist."""

_CREEP = 1 / 3


class Criterion(NamedTuple):
    title: str
    meaning: str
    sign: int = 1
    """-1 where less is better."""
    among_ties: Literal["best", "least", "greatest"] = "best"
    """Which k it picks among those whose scores are too close to tell apart."""
    margin: float = 0
    relative_margin: float = 0
    """Scores are too close to tell apart within these, and within their error where they have one."""


CRITERIA = {
    "calinski_harabasz": Criterion(
        "Calinski-Harabasz", "Spread between clusters over spread within them.", relative_margin=0.01
    ),
    "gap": Criterion("Gap", "How much tighter the clusters are than those of uniform noise.", among_ties="least"),
    "silhouette": Criterion("Silhouette", "How much nearer rows are to their own cluster than to the next."),
    # A coarse split of real clusters is stable too, so the finest stable one tells most.
    "stability": Criterion(
        "Stability", "Agreement (ARI) between fits to resamples.", among_ties="greatest", margin=0.01
    ),
    "eigengap": Criterion("Eigengap", "The log ratio of the Laplacian's next eigenvalue to its kth."),
    "bic": Criterion("BIC", "Misfit, with a charge for each parameter.", sign=-1, margin=6),
    "icl": Criterion("ICL", "BIC, with a charge for clusters that overlap.", sign=-1, margin=6),
}


def pick(table: Table, name: str) -> int | None:
    """The k that a criterion prefers; None if it scored none."""
    merits, rule = _merits(table, name), CRITERIA[name].among_ties
    if np.isnan(merits).all():
        return None
    ties = np.flatnonzero(_ties(table, name, errors=1))
    return int(table["k"][{"best": np.nanargmax(merits), "least": ties[0], "greatest": ties[-1]}[rule]])


def accepts(table: Table, name: str, k: int) -> bool:
    """Whether `k` scores about as well as the criterion's best."""
    return bool(_ties(table, name, errors=2)[list(table["k"]).index(k)])


def _merits(table: Table, name: str) -> Array:
    merits, reach = CRITERIA[name].sign * np.array(table[name], np.float64), np.log(table["k"])
    if name == "gap" and np.count_nonzero(known := ~np.isnan(merits)) > 1:
        # The gap creeps up for ever unless clusters are round. The paper stops at the first flat step, but a grid of
        # clusters has many. So a greater k must gain a share of the curve's mean slope.
        merits -= _CREEP * np.ptp(merits[known]) / np.ptp(reach[known]) * reach
    return merits


def _ties(table: Table, name: str, errors: int) -> Array:
    merits, criterion = _merits(table, name), CRITERIA[name]
    top = int(np.nanargmax(merits))
    error = table[f"{name}_error"][top] if f"{name}_error" in table else 0
    margin = errors * (error + criterion.margin + criterion.relative_margin * abs(np.nan_to_num(merits[top], posinf=0)))
    return merits >= merits[top] - margin
