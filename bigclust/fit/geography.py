"""What a fit must ensure for any method whose metric is a distance on the sphere."""

from dataclasses import replace
from typing import Any

from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.sphere import is_longitude_first
from bigclust.distances.metrics import definition_of
from bigclust.prepare.preparation import Preparation


def is_geographic(method: Method) -> bool:
    """Return whether the method's metric is a distance on the sphere."""
    definition = definition_of(getattr(method, "metric", None))
    return definition is not None and definition.coordinates is not None


def with_column_order(method: Any, preparation: Preparation) -> Method:
    """Put the order of latitude and longitude among the settings, so that it holds for samples that have no names."""
    if not is_geographic(method):
        return method
    selection = preparation.selection
    if selection.width != 2 or selection.text:
        count = selection.width + len(selection.text)
        raise InputError(
            f"Haversine distance takes 2 columns of numbers, a latitude and a longitude, but the input has {count}. "
            "Name them with --coordinates, or in bigclust.read."
        )
    if not preparation.changes_nothing:
        raise InputError(
            "Haversine distance takes angles as they are. Do not scale, weight, project or normalize them."
        )
    if not (is_longitude_first(selection.names) and hasattr(method, "metric_params")):
        return method
    return replace(method, metric_params={**(method.metric_params or {}), "longitude_first": True})
