"""The estimator of a method that is registered without a class of its own."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from bigclust import registry
from bigclust.api.base import Clusterer


class PlainClusterer(Clusterer):
    def _publish(self, model: Any) -> None:
        for field in fields(model):
            setattr(self, f"{field.name}_", getattr(model, field.name))


@cache
def __getattr__(name: str) -> type:
    """Made on demand under a name that pickle can find."""
    for key, (_, estimator) in registry.METHODS.items():
        if estimator == f"plain:{name}":
            method = registry.method_class(key)
            cls = type(name, (method, PlainClusterer), {"__module__": __name__, "__doc__": method.__doc__})
            return dataclass(eq=False, repr=False)(cls)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
