"""The checks that every fit gets, for results that are valid but say little about the data."""

import numpy as np

from bigclust.core.method import Model

_NEARLY_ALL = 0.95  # The share of the clustered weight from which one cluster is reported. It is a heuristic.


def cautions_of(model: Model) -> list[str]:
    """Return everything that the user should be told about a newly fitted model."""
    cautions = model.cautions() + size_cautions(model)
    if model.facts().get("converged") is False:
        cautions.append("The fit stopped at max_iter before it had converged. Raise max_iter, or tol.")
    return cautions


def size_cautions(model: Model) -> list[str]:
    """Say if most rows are noise, or if one of several clusters holds nearly all the others."""
    weights = model.cluster_weights()
    if weights is None or not weights.any():
        return []
    if (noise := model.noise_share()) > 0.5:
        return [f"Most rows, {_percent(noise)}, are noise. {model.remedies().noise}"]
    if np.count_nonzero(weights) > 1 and (share := weights.max() / weights.sum()) >= _NEARLY_ALL:
        rows = "rows that are not noise" if noise else "rows"
        return [
            f"Cluster {weights.argmax()} is a giant, with {_percent(share)} of the {rows}. {model.remedies().giant}"
        ]
    return []


def _percent(share: float) -> str:
    return f"{share:.0%}" if share < 0.99 else "over 99%"
