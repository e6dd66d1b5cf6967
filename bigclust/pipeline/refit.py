"""The settings of a warm start: those of the earlier model, with whichever changes it can obey."""

from collections.abc import Mapping
from typing import Any

from bigclust import registry
from bigclust.core.errors import InputError, SettingError
from bigclust.core.method import Method
from bigclust.fit.fitted import Fitted
from bigclust.io.locations import Location
from bigclust.io.settings import plain
from bigclust.store.records import result_with_model

_SIZES = "n_clusters", "n_components"


def inherited_model(model: Mapping[str, Any], earlier: Fitted) -> dict[str, Any]:
    """Return the earlier model's parameters with the given ones. Raises for any that would have no effect."""
    cls = registry.method_class(earlier.method)
    if cls.train_from is Method.train_from:
        raise InputError(f"A {earlier.method} model has no centres to start from, so it cannot be warm-started.")
    if model.get("method", earlier.method) != earlier.method:
        raise InputError(f"A {model['method']} fit cannot be warm-started from a {earlier.method} model.")
    # The method itself says whether its size may change, and a seed is stored as the number that it was.
    for key in model.keys() & earlier.parameters.keys() - {*cls.warm_start_parameters, *_SIZES, "random_state"}:
        if plain(model[key]) != plain(earlier.parameters[key]):
            raise SettingError(key, f"A warm start continues the earlier model, so it cannot change {key}. Fit afresh.")
    kept = {key: value for key, value in earlier.parameters.items() if key not in ("random_state", "init")}
    return {"method": earlier.method, **kept, **model}


def inherited_filters(earlier: Fitted, location: Location) -> Any:
    """Return the filters of the earlier fit. Version 1 kept them only in the result's run.json."""
    if earlier.preparation.schema.is_migrated and not earlier.filters and (result := result_with_model(location)):
        return result[1]["settings"]["input"].get("filters")
    return earlier.filters
