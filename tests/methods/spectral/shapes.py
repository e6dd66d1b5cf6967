import numpy as np


def rings(n_rows, noise=0.08, seed=0):
    """Of radii 1, 2 and 3, with their labels."""
    generator = np.random.default_rng(seed)
    labels, angles = generator.integers(3, size=n_rows), generator.uniform(0, 2 * np.pi, n_rows)
    x = (labels + 1)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return x + generator.normal(0, noise, x.shape), labels
