"""The summary that a fitted estimator shows in a notebook. It reads no data."""

import numpy as np

from bigclust.core.cautions import cautions_of
from bigclust.fit.fitted import Fitted
from bigclust.report.templating import formatted_facts, render

_MAX_SHOWN = 12


def summary_html(fitted: Fitted) -> str:
    model, selection = fitted.model, fitted.preparation.selection
    weights = np.zeros(0) if (kept := model.cluster_weights()) is None else kept
    largest = np.argsort(-weights, kind="stable")[:_MAX_SHOWN]
    return render(
        "summary.html",
        n_clusters=model.n_in_use,
        n_columns=selection.width + len(selection.text),
        facts=formatted_facts(model),
        cautions=cautions_of(model),
        largest=[(cluster, weights[cluster] / weights.sum()) for cluster in largest if weights[cluster] > 0],
    )
