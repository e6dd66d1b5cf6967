"""The search over k: score the candidates, widen the range while the best is at its edge, and note any doubts."""

import math
from dataclasses import replace
from functools import cached_property

from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.discrete import is_discrete, jittered, n_repeated
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice
from bigclust.core.method import Method, Model, check_enough_rows
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.core.summary import sample
from bigclust.distances.metrics import definition_of
from bigclust.selection.candidates import GRAPH_CRITERIA, ScoredCandidates
from bigclust.selection.criteria import DOMINANT_SHARE, Table, accepts, pick, title
from bigclust.selection.default_rule import Decision, decide, is_unsettled, nearest_k
from bigclust.selection.family import ModelFamily
from bigclust.selection.granularities import granularities
from bigclust.selection.kmeans_family import KMeansProxyFamily
from bigclust.selection.sweep import Choice, Sweep, geometrically_spaced, size_setting, with_n_clusters

# These are heuristics.
_LOOK_AHEAD_SPACING, _LOOK_AHEAD_FACTOR = 1.25, 3
_ROWS_PER_CLUSTER = 8
_BEYOND_FALLBACK = 1.5  # By default, a method's own criterion is followed to this multiple of its fallback's k.
_FALLBACK_ROWS = 2**14
_DISAGREEMENT = "The criteria disagree on k"


def check_sweep(method: Method, sweep: Sweep) -> None:
    """Check the method's settings and the criterion, before any data is read."""
    family = _family_of(method)
    family.check(method)
    with_n_clusters(method, sweep.largest_known_k).check()
    if sweep.criterion is not None:
        usual, on_request = family.criteria(method)
        names = usual + on_request
        names += GRAPH_CRITERIA if "silhouette" in names else ()
        check_choice(f"The criterion for {method.name}", sweep.criterion, names)


def choose_k(engine: Engine, blocks: Blocks, method: Method, sweep: Sweep, seed: Seed) -> tuple[Model, Choice]:
    """Return the best model of cached `blocks`, and the record of how its k was chosen."""
    family_class = _family_of(method)
    check_enough_rows(blocks, sweep.largest_known_k)
    family = family_class(engine, blocks, method, sweep, seed)
    search = _KSearch(family, family.possible_ks)
    choice, tried = search.run(), search.tried
    model, scores = family.finish(choice.best_k, tried.models[choice.best_k])
    tried.rows[choice.best_k].update({name: value for name, [value] in scores.items()})
    engine.progress.tell(f"Chose k={choice.best_k:,} by {title(choice.criterion)}.")
    return model, replace(choice, table=tried.table())


def fallback_sample(family: ModelFamily) -> Block:
    """Return enough of a family's rows for `choose_by_kmeans`."""
    size = min(_FALLBACK_ROWS, max(BLOCK_BYTES // max(family.input_blocks.row_bytes, 1), 256))
    return sample(family.engine, family.input_blocks, size, family.seed.child("fallback"))


def choose_by_kmeans(family: ModelFamily, rows: Block, possible_ks: range) -> Choice | None:
    """Make the default choice of k-means for some numeric rows, or return None if they allow none."""
    if is_jittered := is_discrete(rows.x):
        rows = rows.with_x(jittered(rows.x, family.seed.child("jitter").generator()))
    proxy = KMeansProxyFamily(family.engine, as_blocks(rows), None, family.sweep, family.seed)
    try:
        check_enough_rows(proxy.blocks, family.sweep.largest_known_k)
        choice = _KSearch(proxy, possible_ks, is_fallback=True).run()
    except InputError:  # Too few rows are distinct.
        return None
    # The criteria of k-means are not the method's own, so their disagreement is not reported.
    notes = [note for note in choice.notes if not note.startswith(_DISAGREEMENT)]
    return replace(choice, criterion="jittered" if is_jittered else "kmeans", notes=notes)


def _family_of(method: Method) -> type[ModelFamily]:
    if not hasattr(method, size_setting(method)):
        raise InputError(f"The {method.name} method finds the number of clusters itself, so there is no k to choose.")
    return method.model_family() or ModelFamily


class _KSearch:
    """Decides which values of k to try, and which of them is best."""

    def __init__(self, family: ModelFamily, possible_ks: range, *, is_fallback: bool = False) -> None:
        self._is_fallback = is_fallback
        n_rows = family.input_blocks.profile.n_usable
        self._family, self._sweep, self.tried = family, family.sweep, ScoredCandidates(family)
        self._min_k = max(2, possible_ks.start)
        self._max_k = min(possible_ks.stop - 1, max(n_rows // _ROWS_PER_CLUSTER, math.isqrt(n_rows)))
        self._first_max_k = max(self._min_k, min(family.first_max_k, math.isqrt(n_rows), self._max_k))

    def run(self) -> Choice:
        if self._sweep.ks:
            self.tried.add(list(self._sweep.ks))
        else:
            self.tried.add(geometrically_spaced(range(self._min_k, self._first_max_k + 1), self._family.spacing))
            if not self._choice_for_discrete_rows:
                self._look_ahead()
            while ks := self._wider_ks() or self._neighbouring_ks():
                self.tried.add(ks)
        choice = self._choice()
        return choice if (fallback := self._fallback()) is None else self._overruled(choice, fallback)

    def _look_ahead(self) -> None:
        """Try a few much larger values of k if in doubt. Many equal clusters look like noise at a smaller k."""
        tried, table, top, best = self.tried, self.tried.table(), max(self.tried.rows), self._decision().k
        # On real data the gap statistic nearly always ends at the edge, so by default it raises no doubt.
        watched = [name for name in tried.criteria if name != "gap" or self._sweep.criterion]
        at_edge = any((k := pick(table, name)) and tried.is_at_edge(k) for name in watched)
        is_flat = tried.n_communities is not None and is_unsettled(table, tried.n_communities)
        is_unsure = (at_edge or is_flat) and not tried.is_at_edge(best)
        if (is_unsure or tried.has_clusters() is False) and "gap" in tried.criteria and top < self._max_k:
            farthest = min(_LOOK_AHEAD_FACTOR * top, self._max_k)
            far = geometrically_spaced(range(top, farthest + 1), _LOOK_AHEAD_SPACING)[1:]
            tried.add(far)
            if self._decision().k <= max(best, self._family.edge_fraction * top) or tried.has_clusters() is False:
                tried.discard(far)

    def _wider_ks(self) -> list[int]:
        """Return values beyond the range if the best k is at its edge."""
        if not self.tried.is_at_edge(self._decision().k) or self.tried.has_clusters() is False:
            return []
        top, max_k = max(self.tried.rows), self._max_k
        if fallback := self._fallback():
            max_k = min(max_k, round(_BEYOND_FALLBACK * max(fallback.best_k, fallback.picks["communities"])))
        return geometrically_spaced(range(top + 1, min(2 * top, max_k) + 1), self._family.wider_spacing)

    def _neighbouring_ks(self) -> list[int]:
        """Return the untried values around the best k, unless the fallback is going to decide."""
        tried = sorted(self.tried.rows)
        place = tried.index(self._decision().k)
        around = range(tried[max(place - 1, 0)], tried[min(place + 1, len(tried) - 1)])
        return [] if self._fallback() else [k for k in around if k not in tried]

    def _decision(self) -> Decision:
        table, criterion, n_communities = self.tried.table(), self._family.criterion, self.tried.n_communities
        if n_communities and self._sweep.criterion is None:
            return decide(table, n_communities)
        best = nearest_k(table, n_communities or 1) if criterion == "communities" else pick(table, criterion)
        if best is None and len(table["k"]) > 1:
            raise InputError(f"There are too few rows to choose k by {criterion}.")
        return Decision(best or int(table["k"][0]), criterion)

    def _fallback(self) -> Choice | None:
        """Return the family's fallback, if that is to decide in place of the method's own criterion."""
        family, best = self._family, self.tried.models[self._decision().k]
        if self._sweep.criterion:
            return None
        return self._choice_for_discrete_rows if family.is_conclusive(self.tried.table(), best) else family.fallback

    @cached_property
    def _choice_for_discrete_rows(self) -> Choice | None:
        """Among ratings or flags, every criterion is at its best with a cluster for each distinct row."""
        family, rows = self._family, None if self._is_fallback or self._sweep.criterion else self.tried.graph_rows
        metric = definition_of(getattr(family.method, "metric", None))
        if rows is None or rows.text or not n_repeated(rows.x) or (metric and metric.coordinates):
            return None
        rows = fallback_sample(family)  # The steps are those of the input, whatever the metric or kernel.
        return choose_by_kmeans(family, rows, family.possible_ks) if is_discrete(rows.x) else None

    def _overruled(self, choice: Choice, fallback: Choice) -> Choice:
        """Return the fallback in place of the method's own choice, unless the method cannot fit its k."""
        self._family.engine.progress.tell(f"{title(choice.criterion)} has no clear best k.")
        if fallback.best_k not in self.tried.rows:
            self.tried.add([fallback.best_k])
        if fallback.best_k not in self.tried.table()["k"]:  # The method left one of so many clusters empty.
            return choice
        return replace(fallback, picks={**choice.picks, fallback.criterion: fallback.best_k})

    def _choice(self) -> Choice:
        table, has_clusters, n_communities = self.tried.table(), self.tried.has_clusters(), self.tried.n_communities
        best, criterion = self._decision()
        picks = {name: k for name in self.tried.criteria if (k := pick(table, name)) is not None}
        if has_clusters is False and picks.get("gap", best) < best and self._sweep.criterion is None:
            best, criterion = picks["gap"], "gap"  # The neighbour graph of one cloud has many communities too.
        notes = self._notes(table, Decision(best, criterion), picks)
        if n_communities:
            picks["communities"] = nearest_k(table, n_communities)
        is_open = has_clusters is not False and self._sweep.criterion is None
        others = granularities(table, best, criterion, n_communities) if is_open else []
        return Choice(best, criterion, table, picks, has_clusters, notes, others)

    def _notes(self, table: Table, decision: Decision, picks: dict[str, int]) -> list[str]:
        (best, criterion), notes = decision, []
        if (has_clusters := self.tried.has_clusters()) is False:
            reason = "uniform noise splits as well as it does" if "bic" not in picks else "one component fits it best"
            notes.append(f"The data shows no clusters: {reason}. The {best:,} groups only cut up one cloud.")
        elif self.tried.is_at_edge(best) and len(table["k"]) > 1:
            advice = "A greater one may be better." if self._sweep.ks else "The data may have no natural k."
            notes.append(f"The best k, {best:,}, is at the edge of the range that was tried. {advice}")
        others = [f"{title(name)} {k:,}" for name, k in picks.items() if not accepts(table, name, best)]
        # The default rule turns to the graph because the criteria disagree, and lists the granularities instead.
        if others and has_clusters is not False and (self._sweep.criterion or criterion not in GRAPH_CRITERIA):
            notes.append(
                f"{_DISAGREEMENT}: {', '.join(others)}, against {best:,} by {title(criterion)}. "
                "The criterion setting says which decides."
            )
        row = self.tried.rows[picks["silhouette"]] if "silhouette" in picks else {}
        if row.get("largest_share", 0) > DOMINANT_SHARE:
            notes.append(
                f"The best silhouette, {row['silhouette']:.2f} at k={row['k']:,}, means little: "
                f"one cluster there holds {row['largest_share']:.1%} of the rows."
            )
        return notes
