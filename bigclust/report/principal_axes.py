"""Principal component analysis of a sample in memory, by subspace iteration (Halko, Martinsson and Tropp 2011)."""

import numpy as np

from bigclust.core.block import Array, Matrix, dense, is_sparse

_OVERSAMPLING = 10  # As that paper advises.


def principal_axes(x: Matrix, count: int, n_steps: int = 2) -> Array:
    """Return up to `count` orthonormal columns, the direction of most variance first. Sparse rows stay sparse."""
    mean = np.asarray(x.mean(axis=0)).ravel()

    def scores(basis: Array) -> Array:
        return x @ basis - mean @ basis

    if x.shape[1] <= count + _OVERSAMPLING:
        basis = np.eye(x.shape[1])
    else:
        basis = np.random.default_rng(0).normal(size=(x.shape[1], count + _OVERSAMPLING))
        for _ in range(n_steps):
            basis = np.linalg.qr(x.T @ scores(basis)).Q  # The scores sum to 0, so `x` need not be centred.
    projected = scores(basis)
    return basis @ np.linalg.eigh(projected.T @ projected).eigenvectors[:, ::-1][:, :count]


def reduced(x: Matrix, width: int) -> Array:
    """Return dense rows with at most `width` columns: `x` itself, or else its first principal components."""
    if is_sparse(x):
        x = x[:, np.unique(x.indices)]
    return dense(x) if x.shape[1] <= width else x @ principal_axes(x, width)
