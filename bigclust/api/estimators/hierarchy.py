"""The methods that the hierarchical estimators share."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigclust.api.base import Clusterer, RowAttributes
from bigclust.api.outputs import as_columns, look_up
from bigclust.centroids.hierarchy.drawing import draw_dendrogram
from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Adjust
from bigclust.selection.sweep import Sweep


class TreeClusterer(Clusterer):
    """The base of the estimators that fit a dendrogram."""

    leaves_: Any

    def cut(self, n_clusters: Any = None, *, height: Any = None, X: Any = None) -> Any:
        """Label rows by cutting the dendrogram at a number of clusters or at a height.

        Parameters
        ----------
        n_clusters : int or list of int, optional
            The number of clusters. A list gives a column of labels for each entry.
        height : float or list of float, optional
            In place of `n_clusters`: no merge at or above this height is made. A height that is too fine for a
            summary's leaves is refused, unless it was the fit's `distance_threshold` or one of its `heights`.
        X : any input that `bigclust.read` takes, optional
            The rows to label. The default is the training rows, which a loaded model does not have.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_cuts)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.AgglomerativeClustering(2, linkage="complete").fit(X)
        >>> model.cut(height=1.5).tolist()
        [0, 0, 1, 2, 3]
        """
        if (n_clusters is None) == (height is None):
            raise InputError("Give n_clusters or height, but not both.")
        model, given = self._model, height if n_clusters is None else n_clusters
        cuts = list(given) if np.ndim(given) else [given]
        if X is None and not hasattr(self, "leaves_"):
            raise InputError("A saved model does not keep its training rows. Give the rows to label as X.")
        if n_clusters is None:
            model.check_heights(cuts)
        leaves = self.leaves_ if X is None else self._map(X, TreeModel.leaves, np.int32)

        def column(cut: Any) -> Any:
            if n_clusters is None and cut in model.exact_heights():
                exact = partial(type(model).clusters_at, height=cut)
                return getattr(self, _exact_labels(cut)) if X is None else self._map(X, exact, np.int32)
            return look_up(model.table(model.tree.count_at(cut) if n_clusters is None else cut), leaves)

        return as_columns(list(map(column, cuts))) if np.ndim(given) else column(given)

    def recut(self, n_clusters: int | None = None, **cuts: Any) -> Self:
        """Return a fitted copy that is cut elsewhere. No data is read.

        Parameters
        ----------
        n_clusters : int, optional
            The new number of clusters.
        **cuts
            A new `distance_threshold`, `levels` or `heights`.

        Returns
        -------
        estimator
            The copy.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.AgglomerativeClustering(2, linkage="complete").fit(X)
        >>> model.recut(distance_threshold=1.5).n_clusters_
        4
        """
        check_is_fitted(self)
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)  # Copying goes through `__getstate__`, which drops lazy labels.
        other._adopt(self._fitted.with_settings(n_clusters=n_clusters, **cuts))
        other.set_params(**{name: value for name, value in other._fitted.parameters.items() if name != "random_state"})
        if hasattr(self, "leaves_") and not self._fitted.model.matched_ids:  # Otherwise the clusters are the same.
            other.labels_ = other._training_labels()
        return other

    def cophenetic_distances(self) -> Array:
        """Compute the height at which each pair of leaves is merged.

        Returns
        -------
        array of shape (n_leaves_ * (n_leaves_ - 1) // 2,)
            The pairs are in the order of SciPy's `pdist`.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.AgglomerativeClustering(2, linkage="complete").fit(X)
        >>> model.cophenetic_distances()[:4].tolist()
        [1.0, 2.0, 12.0, 12.0]
        """
        return self._model.tree.cophenetic()

    def to_newick(self, names: Sequence[object] | None = None) -> str:
        """Write the dendrogram in Newick format, with each node's weight in an NHX comment.

        Parameters
        ----------
        names : sequence, optional
            A name for each leaf. By default the leaves are numbered.

        Returns
        -------
        str

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.AgglomerativeClustering().fit([[0.0], [3.0]]).to_newick(["a", "b"])
        '(a:3.0[&&NHX:weight=1],b:3.0[&&NHX:weight=1])[&&NHX:weight=2];'
        """
        return self._model.tree.newick(names)

    def plot_dendrogram(self, ax: Any = None, n_branches: int = 40) -> Any:
        """Draw the top of the dendrogram, with the weight of the rows under each branch.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. The default is pyplot's current axes.
        n_branches : int, default=40
            The most branches to show.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.AgglomerativeClustering(2, linkage="complete").fit(X)
        >>> model.plot_dendrogram(Figure().subplots()).get_ylabel()
        'Height'
        """
        model = self._model
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.gca()
        draw_dendrogram(model.tree, ax, model.n_clusters, n_branches)
        return ax

    def _fit(self, X: Any, sample_weight: Any, adjust: Adjust | None = None, sweep: Sweep | None = None) -> Self:
        super()._fit(X, sample_weight, adjust, sweep)
        self.labels_ = self._training_labels()
        return self

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        model: Any = fitted.model
        functions: dict[str, Any] = {"leaves_": TreeModel.leaves}
        for height in model.exact_heights():
            functions[_exact_labels(height)] = partial(type(model).clusters_at, height=height)
        apply = fitted.for_training_rows().apply
        return {name: (partial(apply, function), np.int32) for name, function in functions.items()}

    def _training_labels(self) -> Any:
        threshold = self._model.threshold
        return self.cut(self.n_clusters_) if threshold is None else self.cut(height=threshold)

    def _publish(self, model: Any) -> None:
        tree = model.tree
        self.linkage_matrix_, self.node_weights_ = tree.matrix.copy(), tree.weights.copy()
        self.children_, self.distances_ = tree.children, self.linkage_matrix_[:, 2]
        self.n_clusters_, self.n_leaves_ = model.n_clusters, tree.n_leaves


def _exact_labels(height: float) -> str:
    """Return the name of the attribute that holds the training rows' clusters in an exact cut."""
    return f"_labels_at_{float(height)!r}"
