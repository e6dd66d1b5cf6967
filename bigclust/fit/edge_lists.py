"""An edge list, as the input whose rows are its nodes."""

from dataclasses import replace

from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.source import Selection
from bigclust.fit.dataset import Dataset, explaining_emptiness, read
from bigclust.prepare.roles import Roles, check_readable

_ENDS = "source", "target"


def as_graph(engine: Engine, dataset: Dataset, method: Method) -> Dataset:
    """The square matrix, if the method takes one and `dataset` is an edge list. Its weights are the edges'."""
    if not (method.takes_graph() and set(_ENDS) <= set(dataset.source.names)):
        return dataset
    known = {column.name: column for column in dataset.source.columns}
    if replace(dataset.roles, weight=()) != Roles():
        raise InputError(
            "The labels of an edge list are those of its nodes, so weight is the only role a column can have."
        )
    names = (*_ENDS, "distance") if "distance" in known else _ENDS
    check_readable(known[name] for name in names)
    if wrong := [name for name in names if known[name].kind not in ("integer", "float")]:
        raise InputError(f"Column {wrong[0]!r} of an edge list must hold numbers, not {known[wrong[0]].type}.")
    selection = Selection(names, (1,) * len(names), "float64", weight=next(iter(dataset.roles.weight), None))
    with explaining_emptiness(dataset):
        graph = method.graph_of(engine, dataset.source.blocks(selection))
    return read(graph)
