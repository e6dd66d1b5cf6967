"""What a fitted estimator shows in a notebook. It reads no data."""

import numpy as np

from bigclust.fit.fitted import Fitted
from bigclust.report.templating import render, spelled_facts

_MOST_SHOWN = 12


def summary_html(fitted: Fitted) -> str:
    model, selection = fitted.model, fitted.preparation.selection
    weights = np.asarray(getattr(model, "weights", ()), np.float64)
    largest = np.argsort(-weights, kind="stable")[: _MOST_SHOWN if weights.shape == (model.n_clusters,) else 0]
    return render(
        "summary.html",
        n_clusters=model.n_in_use,
        n_columns=selection.width + len(selection.text),
        facts=spelled_facts(model),
        cautions=model.cautions(),
        largest=[(cluster, weights[cluster] / weights.sum()) for cluster in largest if weights[cluster] > 0],
    )
