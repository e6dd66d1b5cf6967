"""Which numbers of clusters to try, and the result of trying them."""

import copy
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from bigclust.core.errors import InputError, check_count
from bigclust.core.method import Method
from bigclust.selection.criteria import Table

MAX_CANDIDATES = 1000  # A round limit, which catches a mistyped range.
_RANGE = re.compile(r"(\d{1,18}):(\d{1,18})(?::([1-9]\d{0,17}))?")
Sized = TypeVar("Sized", bound=Method)


@dataclass(frozen=True)
class Sweep:
    """A request to choose k."""

    ks: tuple[int, ...] | None = None
    """The values to try, in ascending order. With None, the number of rows and then the scores set the range."""
    criterion: str | None = None
    """The criterion that decides. None means the method's default."""

    @staticmethod
    def of(ks: Any, criterion: str | None = None) -> "Sweep":
        """Parse `ks`: "auto", a range such as "2:40" or "10:200:10" that includes its end, or the numbers."""
        if isinstance(ks, str) and ks == "auto":
            return Sweep(None, criterion)
        given = ks
        if isinstance(ks, str) and (match := _RANGE.fullmatch(ks.replace(" ", ""))):
            ks = range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
        if isinstance(ks, str | Mapping) or not isinstance(ks, Iterable):
            raise InputError(f"To choose k, give 'auto', a range such as 2:40, or a list of numbers, not {given!r}.")
        ks = list(islice(ks, MAX_CANDIDATES + 1))
        for k in ks:
            check_count("Each k", k)
        if not 0 < len(ks) <= MAX_CANDIDATES or max(ks) < 2:
            raise InputError(
                f"Give from 1 to {MAX_CANDIDATES:,} values of k, and one of at least 2, not {given!r}. "
                "A range may have a step, as in 100:5000:100."
            )
        return Sweep(tuple(sorted(set(map(int, ks)))), criterion)

    @staticmethod
    def take(settings: dict[str, Any], size: str) -> "Sweep | None":
        """Remove any request to choose k from a pipeline's `model` section, leaving a number under the key `size`."""
        criterion = settings.pop("criterion", None)
        if not isinstance(settings.get(size), str | list):
            if criterion is not None:
                raise InputError("model.criterion chooses among values of k. Give -k auto, or a range such as -k 2:40.")
            return None
        sweep = Sweep.of(settings[size], criterion)
        settings[size] = sweep.largest_known_k
        return sweep

    @property
    def largest_known_k(self) -> int:
        """The largest k that is sure to be tried. The settings are checked, and memory is reserved, for this k."""
        return 2 if self.ks is None else self.ks[-1]

    def record(self, method: Method) -> dict[str, Any]:
        """Return the request as keys of a pipeline's `model` section."""
        return {size_setting(method): self.ks or "auto", "criterion": self.criterion}


class Granularity(NamedTuple):
    """A number of clusters that the data supports."""

    k: int
    reason: str


@dataclass(frozen=True)
class Choice:
    """The chosen k, with the scores behind it and any reasons for doubt."""

    best_k: int
    criterion: str
    table: Table
    picks: Mapping[str, int]
    """The k that each criterion prefers."""
    has_clusters: bool | None
    """False if the data looks like a single cloud, and None if no criterion tested that."""
    notes: list[str]
    granularities: Sequence[Granularity] = ()
    """If the data supports more than one k: the chosen one, and then up to two others."""

    def record(self) -> dict[str, Any]:
        """Return the choice as JSON values, with None in place of NaN and infinity."""
        table = {name: [v if math.isfinite(v) else None for v in column] for name, column in self.table.items()}
        return {**vars(self), "table": table, "granularities": [one._asdict() for one in self.granularities]}


def size_setting(method: Method) -> str:
    """Return the name of the parameter that holds a method's number of clusters."""
    return "n_clusters" if hasattr(method, "n_clusters") else "n_components"


def with_n_clusters(method: Sized, k: int, **changes: Any) -> Sized:
    """Return a copy of `method` with `k` clusters and any other `changes`."""
    other = copy.copy(method)
    vars(other).update({size_setting(method): k, **changes})
    return other


def geometrically_spaced(ks: Iterable[int], ratio: float) -> list[int]:
    """Drop each of the ascending `ks` that is within `ratio` of the last one kept. The largest is always kept."""
    ks = list(map(int, ks))
    kept = ks[:1]
    for k in ks[1:]:
        if k >= ratio * kept[-1] or k == ks[-1]:
            kept.append(k)
    return kept
