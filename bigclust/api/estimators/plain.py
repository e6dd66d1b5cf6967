"""The estimator of a method that is registered without a class of its own."""

from dataclasses import field, fields, make_dataclass
from functools import cache
from typing import Any

from bigclust import registry
from bigclust.api.base import Clusterer


class PlainClusterer(Clusterer):
    def _publish(self, model: Any) -> None:
        self.__dict__.update({f"{part.name}_": getattr(model, part.name) for part in fields(model)})


@cache
def __getattr__(name: str) -> type:
    """Make the class on demand, under a name that pickle can find."""
    for key, (_, estimator) in registry.METHODS.items():
        if estimator == f"plain:{name}":
            method: Any = registry.method_class(key)
            parameters = [(p.name, p.type, field(default=p.default, kw_only=bool(p.kw_only))) for p in fields(method)]
            members = {"__doc__": method.__doc__, "_method_class": method}
            cls = make_dataclass(name, parameters, bases=(PlainClusterer,), namespace=members, eq=False, repr=False)
            cls.__module__ = __name__
            return cls
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
