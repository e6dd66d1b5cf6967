"""Opens a saved model as its estimator."""

import os
from collections.abc import Mapping
from typing import Any

from bigclust import registry
from bigclust.api.grouped import Grouped
from bigclust.fit.fitted import Fitted
from bigclust.io.locations import Location


def load(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Any:
    """Open a saved model, or the model in a result folder.

    Parameters
    ----------
    path : str or path
        A local folder or a URL.
    storage_options : dict, optional
        Options for the URL's file system, as in fsspec.

    Returns
    -------
    estimator
        A fitted estimator. It reads, scales and encodes its input as the training input was.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0]]).save("model")
    >>> bc.load("model").predict([[9.0]]).tolist()
    [1]
    """
    fitted = Fitted.load(Location.of(path, storage_options))
    if fitted.preparation.selection.by:
        estimator = Grouped._holding(fitted)
    else:
        estimator = registry.estimator_class(fitted.method)(**fitted.parameters)
    estimator._adopt(fitted)
    estimator._is_loaded = True
    return estimator
