"""The things in which a cluster can differ from the whole, and how each is put into words."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bigclust.core.source import Column, Selection
from bigclust.report.formatting import brief, figure, percent

_LATEST_SECONDS = 1e15


class Feature(NamedTuple):
    kind: Literal["number", "date", "angle", "clock", "level", "missing"]
    """The last two are measured by a share of the rows, and the others by a median."""
    column: str
    level: str = ""
    spread: float = 0
    """About how far its values range, which sets the digits that are worth showing."""
    period: float = math.inf
    """At which an angle or a time of day comes round again."""

    @property
    def is_share(self) -> bool:
        return self.kind in ("level", "missing")

    @property
    def name(self) -> str:
        column = brief(self.column)
        return {"level": f"{column} = {brief(self.level)}", "missing": f"{column} missing"}.get(self.kind, column)

    def spell(self, value: float) -> str:
        if math.isnan(value):
            return "none"
        if self.is_share:
            return percent(value)
        if self.kind == "date" and abs(value) < _LATEST_SECONDS:
            unit = "D" if self.spread > 30 * 86_400 else "m" if self.spread > 3600 else "s"
            return str(np.datetime64(round(value), "s").astype(f"M8[{unit}]")).replace("T", " ")
        if self.period < math.inf:
            value %= self.period
        if self.kind == "clock":
            return "{:02}:{:02}".format(*divmod(round(value / self.period * 1440) % 1440, 60))
        needed = math.floor(math.log10(abs(value)) - math.log10(self.spread)) + 3 if value and self.spread else 0
        return figure(value, min(max(3, needed), 12))

    def phrase(self, value: float, whole: float) -> str:
        """How a cluster with `value` differs."""
        column, higher = brief(self.column), bool(value > whole)
        figures = f"({self.spell(value)} vs {self.spell(whole)})"
        if self.period < math.inf:  # A circle has no high or low, and all rows together may have no middle.
            return f"{column} around {self.spell(value)}"
        if not self.is_share:
            words = ("early", "late") if self.kind == "date" else ("low", "high")
            return f"{words[higher]} {column} {figures}"
        if higher:
            often = "always" if value == 1 else "mostly" if value > 0.5 else "often"
        else:
            often = "never" if value == 0 else "seldom" if value < 0.25 else "less often"
        return f"{column} {often} {'missing' if self.kind == 'missing' else brief(self.level)} {figures}"


def number_features(selection: Selection, columns: Sequence[Column]) -> list[Feature]:
    """One for each column of `Block.x`."""
    dates = {c.name for c in columns if c.kind == "time" and ("timestamp" in c.type or "date" in c.type)}
    names = selection.names if selection.names is not None else [f"x{n}" for n in range(selection.width)]
    return [Feature("date" if name in dates else "number", name) for name in names]
