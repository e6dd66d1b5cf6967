from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import clone

from bigclust.api.base import Clusterer
from bigclust.core.errors import InputError
from bigclust.selection.search import check_sweep
from bigclust.selection.sweep import Sweep, size_setting


@dataclass(frozen=True, repr=False)
class KSelection:
    best_k: int
    best_estimator: Any
    """Fitted on all the rows."""
    criterion: str
    table: pd.DataFrame
    """A row for each k that was tried, and a column for each score."""
    picks: dict[str, int]
    """The k that each criterion prefers."""
    has_clusters: bool | None
    """False if the data looks like one cloud; None if no criterion of this method can tell."""
    notes: list[str]
    """Reasons to doubt the choice."""

    def __repr__(self) -> str:
        return "\n".join([f"Best k: {self.best_k}, by {self.criterion}", *self.notes, str(self.table)])


def select_k(
    estimator: Any, X: Any, ks: Any = "auto", *, criterion: str | None = None, sample_weight: Any = None
) -> KSelection:
    """Choose the number of clusters for a copy of `estimator`, reading `X` once.

    Parameters
    ----------
    ks : iterable of int, "auto", or a range such as "2:40" that includes its end
        "auto" is 2 to min(100, sqrt(n)), widened while the best is at the edge.
    criterion : str, optional
        "calinski_harabasz", "gap", "silhouette" or "stability"; also "eigengap" for spectral clustering, and "bic" or
        "icl" for mixtures. The default is the eigengap or BIC where there is one, and otherwise Calinski-Harabasz.
    """
    if not isinstance(estimator, Clusterer):
        raise InputError(f"select_k takes an estimator of bigclust, such as bigclust.KMeans(), not {estimator!r}.")
    sweep, best = Sweep.of(ks, criterion), clone(estimator)
    check_sweep(best, sweep)
    best._sweep = sweep
    best.set_params(**{size_setting(best): 2}).fit(X, sample_weight=sample_weight)
    del best._sweep
    choice = best._fitted.choice
    best.set_params(**{size_setting(best): choice.best_k})
    table = pd.DataFrame(choice.table)
    table.index = table["k"].rename(None)
    return KSelection(
        choice.best_k, best, choice.criterion, table, dict(choice.picks), choice.has_clusters, choice.notes
    )
