"""Choosing the number of clusters for an estimator."""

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
    """The result of `select_k`.

    Attributes
    ----------
    best_k : int
        The chosen number of clusters.
    best_estimator : estimator
        A copy of the estimator with that number of clusters, fitted on all the rows.
    criterion : str
        The criterion that decided.
    table : DataFrame
        A row for each k that was tried, and a column for each score.
    picks : dict
        The k that each criterion prefers.
    has_clusters : bool or None
        False if the data looks like a single cloud, and None if no criterion of this method can tell.
    notes : list of str
        Reasons to doubt the choice.
    granularities : dict of int to str
        If the data supports more than one k, the chosen one and then up to two others, each with its reason.

    Examples
    --------
    >>> import numpy as np
    >>> import bigclust as bc
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 100, axis=0)
    >>> found = bc.select_k(bc.KMeans(random_state=0), X, "2:6")
    >>> found.picks["silhouette"], found.has_clusters
    (3, True)
    """

    best_k: int
    best_estimator: Any
    criterion: str
    table: pd.DataFrame
    picks: dict[str, int]
    has_clusters: bool | None
    notes: list[str]
    granularities: dict[int, str]

    def __repr__(self) -> str:
        others = [f"The data also supports k={k}, {why}." for k, why in self.granularities.items() if k != self.best_k]
        return "\n".join([f"Best k: {self.best_k}, by {self.criterion}", *others, *self.notes, str(self.table)])


def select_k(
    estimator: Any, X: Any, ks: Any = "auto", *, criterion: str | None = None, sample_weight: Any = None
) -> KSelection:
    """Choose the number of clusters for an estimator, reading `X` once.

    Parameters
    ----------
    estimator : estimator of bigclust
        It is copied, and its own number of clusters is ignored.
    X : array, DataFrame, path or any other input that `bigclust.read` takes
        The rows.
    ks : iterable of int, "auto", or a range such as "2:40" that includes its end, default="auto"
        The values to try. "auto" starts with 2 to min(100, sqrt(n)), and widens while the best k is at the edge.
    criterion : str, optional
        "calinski_harabasz", "gap", "silhouette", "stability", "silhouette_modularity" or "communities"; also "eigengap"
        for spectral clustering, and "bic" or "icl" for mixtures. By default a criterion decides only if it has a clear
        peak, and otherwise k is the number of communities in the neighbour graph of a sample.
    sample_weight : array of shape (n_samples,), optional
        The weight of each row.

    Returns
    -------
    KSelection
        The chosen k, the fitted estimator, and the scores of every k that was tried.

    Examples
    --------
    >>> import numpy as np
    >>> import bigclust as bc
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 100, axis=0)
    >>> found = bc.select_k(bc.KMeans(random_state=0), X, "2:6")
    >>> found.best_k
    3
    """
    if not isinstance(estimator, Clusterer):
        raise InputError(f"select_k takes an estimator of bigclust, such as bigclust.KMeans(), not {estimator!r}.")
    sweep, best = Sweep.of(ks, criterion), clone(estimator)
    check_sweep(best._method(), sweep)
    choice = best._fit(X, sample_weight, sweep=sweep)._fitted.choice
    best.set_params(**{size_setting(best._method()): choice.best_k})
    table = pd.DataFrame(choice.table)
    table.index = table["k"].rename(None)
    findings = dict(choice.picks), choice.has_clusters, choice.notes, dict(choice.granularities)
    return KSelection(choice.best_k, best, choice.criterion, table, *findings)
