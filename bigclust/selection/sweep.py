"""Which numbers of clusters to try, and what came of trying them."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from bigclust.core.errors import InputError, check_count
from bigclust.core.method import Method
from bigclust.selection.criteria import Table

MOST_CANDIDATES = 1000
Sized = TypeVar("Sized", bound=Method)


@dataclass(frozen=True)
class Sweep:
    ks: tuple[int, ...] | None = None
    """Ascending. None lets the number of rows, and then the scores, set the range."""
    criterion: str | None = None
    """None is the method's own."""

    @staticmethod
    def of(ks: Any, criterion: str | None = None) -> "Sweep":
        """`ks` is "auto", a range such as "2:40" or "10:200:10" that includes its end, or the numbers themselves."""
        if isinstance(ks, str) and ks == "auto":
            return Sweep(None, criterion)
        given = ks
        if isinstance(ks, str) and (match := re.fullmatch(r"(\d+):(\d+)(?::([1-9]\d*))?", ks.replace(" ", ""))):
            ks = range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
        if isinstance(ks, str | Mapping) or not isinstance(ks, Iterable):
            raise InputError(f"To choose k, give 'auto', a range such as 2:40, or a list of numbers, not {given!r}.")
        ks = list(islice(ks, MOST_CANDIDATES + 1))
        for k in ks:
            check_count("Each k", k)
        if not 0 < len(ks) <= MOST_CANDIDATES or max(ks) < 2:
            raise InputError(
                f"Give from 1 to {MOST_CANDIDATES:,} values of k, and one of at least 2, not {given!r}. "
                "A range may have a step, as in 100:5000:100."
            )
        return Sweep(tuple(sorted(set(map(int, ks)))), criterion)

    @staticmethod
    def take(settings: dict[str, Any], size: str) -> "Sweep | None":
        """What a pipeline's `model` section asks for under `size` and `criterion`. It leaves a plain number there."""
        criterion = settings.pop("criterion", None)
        if not isinstance(settings.get(size), str | list):
            if criterion is not None:
                raise InputError("model.criterion chooses among values of k. Give -k auto, or a range such as -k 2:40.")
            return None
        ks, settings[size] = settings[size], 2
        return Sweep.of(ks, criterion)

    def record(self, method: Method) -> dict[str, Any]:
        """As the keys of a pipeline's `model` section."""
        return {size_setting(method): self.ks or "auto", "criterion": self.criterion}


@dataclass(frozen=True)
class Choice:
    best_k: int
    criterion: str
    table: Table
    picks: Mapping[str, int]
    """The k that each criterion prefers."""
    has_clusters: bool | None
    """False if the data looks like one cloud; None if nothing tested that."""
    notes: list[str]

    def record(self) -> dict[str, Any]:
        """As JSON, which has neither NaN nor infinity."""
        table = {name: [v if math.isfinite(v) else None for v in column] for name, column in self.table.items()}
        return {**vars(self), "table": table}


def size_setting(method: Method) -> str:
    """The name under which a method takes its number of clusters."""
    return "n_clusters" if hasattr(method, "n_clusters") else "n_components"


def with_n_clusters(method: Sized, k: int, **changes: Any) -> Sized:
    other = copy.copy(method)
    vars(other).update({size_setting(method): k, **changes})
    return other


def thinned(ks: Iterable[int], ratio: float) -> list[int]:
    """Ascending `ks`, less any that is within `ratio` of the last one kept. The greatest stays."""
    ks = np.asarray(list(ks)).tolist()
    kept = ks[:1]
    for k in ks[1:]:
        if k >= ratio * kept[-1] or k == ks[-1]:
            kept.append(k)
    return kept
