"""The search over k: score the candidates, widen the range while the best is at its edge, and note any doubts."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice
from bigclust.core.method import Method, Model, check_enough_rows
from bigclust.core.random import Seed
from bigclust.selection.criteria import CRITERIA, Table, accepts, pick
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sampled_criteria import SampledCriteria
from bigclust.selection.sweep import Choice, Sweep, size_setting, thinned, with_n_clusters

# These are heuristics, except where a source is given.
_LOOK_AHEAD_SPACING, _LOOK_AHEAD_FACTOR = 1.25, 3
_ROWS_PER_CLUSTER = 8
_MIN_GAP = 0.05
_STRONG_SILHOUETTE = 0.7  # Kaufman and Rousseeuw (1990). Evenly spaced points on a line stay below it.
_DOMINANT_SHARE = 0.9
_K_TOLERANCE = 0.05


def check_sweep(method: Method, sweep: Sweep) -> None:
    """Check the method's settings and the criterion, before any data is read."""
    family = _family_of(method)
    family.check(method)
    with_n_clusters(method, sweep.largest_known_k).check()
    if sweep.criterion is not None:
        usual, on_request = family.criteria(method)
        check_choice(f"The criterion for {method.name}", sweep.criterion, usual + on_request)


def choose_k(engine: Engine, blocks: Blocks, method: Method, sweep: Sweep, seed: Seed) -> tuple[Model, Choice]:
    """Return the best model of cached `blocks`, and the record of how its k was chosen."""
    kind, n_rows = _family_of(method), blocks.profile.n_usable
    check_enough_rows(blocks, sweep.largest_known_k)
    family = kind(engine, blocks, method, sweep.criterion or kind.criteria(method)[0][0], seed)
    search = _KSearch(family, sweep)
    if sweep.ks:
        search.add(list(sweep.ks))
    else:
        min_k = max(2, family.possible_ks.start)
        max_k = min(family.possible_ks.stop - 1, max(n_rows // _ROWS_PER_CLUSTER, math.isqrt(n_rows)))
        top = max(min_k, min(family.first_max_k, math.isqrt(n_rows), max_k))
        search.add(thinned(range(min_k, top + 1), family.spacing))
        search.look_ahead(max_k)
        while ks := search.next_ks(max_k):
            search.add(ks)
    choice = search.choice()
    model, scores = family.finish(choice.best_k, search.models[choice.best_k])
    search.rows[choice.best_k].update({name: value for name, [value] in scores.items()})
    engine.progress.tell(f"Chose k={choice.best_k:,} by {CRITERIA[choice.criterion].title}.")
    return model, replace(choice, table=search.table())


def _family_of(method: Method) -> type[ModelFamily]:
    if not hasattr(method, size_setting(method)):
        raise InputError(f"The {method.name} method finds the number of clusters itself, so there is no k to choose.")
    return method.model_family() or ModelFamily


class _KSearch:
    """The candidates that have been tried so far, and their scores."""

    def __init__(self, family: ModelFamily, sweep: Sweep) -> None:
        usual, _ = family.criteria(family.method)
        self._family, self._wanted, self._criterion_is_given = family, sweep.ks, sweep.criterion is not None
        self._criteria = dict.fromkeys([family.criterion, *usual])
        if family.blocks.sparse:
            if family.criterion == "gap":
                raise InputError("The gap statistic would make sparse rows dense. Choose another criterion.")
            self._criteria.pop("gap", None)
        self._sampled = SampledCriteria(family)
        self.rows: dict[int, dict[str, Any]] = {}
        self.models: dict[int, Model] = {}

    def add(self, ks: list[int]) -> None:
        self._family.engine.progress.tell(f"Trying {len(ks):,} values of k from {ks[0]:,} to {ks[-1]:,}.")
        # k=1 is the baseline of the test for whether there are any clusters.
        if not self.rows and ks[0] > 1 and self._criteria.keys() & {"gap", "bic"} and 1 in self._family.possible_ks:
            ks = [1, *ks]
        models = self._family.candidates(ks)
        columns: Columns = {"k": ks, **self._family.measure(ks, models)}
        if "gap" in self._criteria:
            columns |= self._sampled.gap(ks)
        if "silhouette" in self._criteria:
            columns |= self._sampled.silhouette(models)
        if "stability" in self._criteria:
            columns |= self._sampled.stability(ks)
        self.models.update(zip(ks, models, strict=True))
        self.rows.update({k: {name: column[row] for name, column in columns.items()} for row, k in enumerate(ks)})

    def table(self) -> Table:
        """Return the scores of the requested candidates, leaving out any that have an empty cluster."""
        ks = [k for k in sorted(self.rows) if (k in self._wanted if self._wanted else k > 1)]
        rows = [self.rows[k] for k in ks if self.rows[k].get("n_occupied", k) == k]
        if not rows:
            n_groups = max(row["n_occupied"] for row in self.rows.values())
            raise InputError(f"There is no k to choose: the rows fall into only {n_groups} distinct groups.")
        return {name: [row[name] for row in rows] for name in rows[0] if name != "n_occupied"}

    def look_ahead(self, max_k: int) -> None:
        """Try a few much larger values of k if in doubt. Many even clusters look like none until k is near theirs."""
        table, top = self.table(), max(self.rows)
        at_edge = [name for name in self._criteria if (k := pick(table, name)) and self._is_at_edge(k)]
        is_doubtful = self._has_clusters() is False or (at_edge and self._criterion not in at_edge)
        if is_doubtful and "gap" in self._criteria and top < max_k:
            far = thinned(range(top, min(_LOOK_AHEAD_FACTOR * top, max_k) + 1), _LOOK_AHEAD_SPACING)[1:]
            self.add(far)
            if self._best() <= top or self._has_clusters() is False:
                for k in far:
                    del self.rows[k], self.models[k]

    def next_ks(self, max_k: int) -> list[int]:
        """Return values beyond the range if the best k is at its edge, and otherwise its untried neighbours."""
        best, tried = self._best(), sorted(self.rows)
        if self._is_at_edge(best) and tried[-1] < max_k and self._has_clusters() is not False:
            wider = range(tried[-1] + 1, min(2 * tried[-1], max_k) + 1)
            return thinned(wider, self._family.wider_spacing)
        place = tried.index(best)
        around = range(tried[max(place - 1, 0)], tried[min(place + 1, len(tried) - 1)])
        return [k for k in around if k not in self.rows]

    def choice(self) -> Choice:
        table, best, has_clusters = self.table(), self._best(), self._has_clusters()
        picks = {name: k for name in self._criteria if (k := pick(table, name)) is not None}
        notes = []
        if has_clusters is False:
            reason = "uniform noise splits as well as it does" if "bic" not in picks else "one component fits it best"
            notes.append(f"The data shows no clusters: {reason}. The {best:,} groups only cut up one cloud.")
        elif self._is_at_edge(best) and len(table["k"]) > 1:
            advice = "A greater one may be better." if self._wanted else "The data may have no natural k."
            notes.append(f"The best k, {best:,}, is at the edge of the range that was tried. {advice}")
        others = [f"{CRITERIA[name].title} {k:,}" for name, k in picks.items() if not accepts(table, name, best)]
        if others and has_clusters is not False:
            notes.append(
                f"The criteria disagree on k: {CRITERIA[self._criterion].title} {best:,}, {', '.join(others)}. "
                "The criterion setting says which decides."
            )
        if "silhouette" in picks and (row := self.rows[picks["silhouette"]]).get("largest_share", 0) > _DOMINANT_SHARE:
            notes.append(
                f"The best silhouette, {row['silhouette']:.2f} at k={row['k']:,}, means little: "
                f"one cluster there holds {row['largest_share']:.1%} of the rows."
            )
        return Choice(best, self._criterion, table, picks, has_clusters, notes)

    @property
    def _criterion(self) -> str:
        """The deciding criterion. By default the others can outvote Calinski-Harabasz, which may choose too few."""
        first, *others = self._criteria
        if self._criterion_is_given or first != "calinski_harabasz" or len(others) < 2:
            return first
        table = self.table()
        picks = {name: pick(table, name) or 0 for name in self._criteria}
        k = picks["silhouette"]
        if not 0 < picks[first] < k or not all(picks.values()) or self._is_at_edge(k):
            return first
        agree = all(accepts(table, name, k) or abs(picks[name] - k) <= _K_TOLERANCE * k for name in others)
        return "silhouette" if agree and not accepts(table, "silhouette", picks[first]) else first

    def _best(self) -> int:
        table = self.table()
        if (best := pick(table, self._criterion)) is None and len(table["k"]) > 1:
            raise InputError(f"There are too few rows to choose k by {self._criterion}.")
        return best or int(table["k"][0])

    def _is_at_edge(self, k: int) -> bool:
        return k >= self._family.edge_fraction * max(self.rows) and self.rows[k].get("inertia") != 0

    def _has_clusters(self) -> bool | None:
        one, table = self.rows.get(1, {}), self.table()
        if "bic" in one:
            return bool(min(row["bic"] for row in self.rows.values()) < one["bic"])
        if np.isnan(one.get("gap", np.nan)) or "silhouette" not in table or pick(table, "gap") is None:
            return None
        gains = np.array(table["gap"]) - one["gap"] - 3 * np.hypot(table["gap_error"], one["gap_error"])
        # A few far rows can stretch the noise's box until the gap shows nothing, so a strong silhouette also counts.
        return bool(np.nanmax(gains) > _MIN_GAP or np.nanmax([0, *table["silhouette"]]) > _STRONG_SILHOUETTE)
