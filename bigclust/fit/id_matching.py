"""Numbers a fit's clusters by their overlap with an earlier model's, and counts how rows moved between the two."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.source import Selection, spelled_as_in
from bigclust.engine.lazy import alongside, to_array
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.fit.row_counts import counted
from bigclust.prepare.roles import Roles
from bigclust.scores.agreement import Contingency

_OWNER = "the earlier model"


class EarlierModel:
    """An earlier model, as it labels the input of a new fit. A column that the input no longer has is missing."""

    def __init__(self, fitted: Fitted, dataset: Dataset) -> None:
        """Raise, before any row is read, if the model cannot label this input."""
        fitted.check_ungrouped("Matching ids")
        self.fitted = fitted = fitted.for_input(dataset)
        preparation, source = fitted.preparation, dataset.source.read_as(fitted.preparation.schema)
        selection, by_name = preparation.selection, preparation.matches_by_name(source)
        names = selection.numbers + selection.text
        spelled = zip(names, spelled_as_in(source.names, names), strict=True)
        self.absent = [name for name, own in spelled if by_name and own not in source.names]
        if len(self.absent) == len(names):
            raise InputError(f"{source.name} has none of the columns of {_OWNER}, so ids cannot be matched.")
        present = replace(fitted, preparation=replace(preparation, selection=_without(selection, self.absent)))
        raw = present.blocks(Dataset(source, Roles() if by_name else replace(dataset.roles, weight=())), _OWNER)
        self._raw = raw.map(partial(_with_missing_columns, selection, self.absent)) if self.absent else raw

    def labels(self, engine: Engine) -> Any:
        """Return each row's cluster, as a lazy array."""
        return to_array(counted(engine, self._raw), self.fitted.clusters, np.int32)

    def notes(self) -> list[str]:
        lacking = f"The input lacks {listing(self.absent)}, so {_OWNER} labelled it by its other columns."
        return [lacking] if self.absent else []


class RowMoves(NamedTuple):
    """For each pair of an old cluster and a new one that have rows in common, how many. -1 is no cluster."""

    old: Array
    new: Array
    n_rows: Array

    def columns(self) -> dict[str, Array]:
        """Return the table, with each old cluster's largest destination first."""
        shares = self.n_rows / np.bincount(self.old + 1, self.n_rows)[self.old + 1]
        table = {"old_cluster": self.old, "new_cluster": self.new, "n_rows": self.n_rows, "share_of_old": shares}
        order = np.lexsort((-self.n_rows, self.old))
        return {name: values[order] for name, values in table.items()}


def match_ids(engine: Engine, fitted: Fitted, raw: Blocks, earlier: EarlierModel) -> tuple[ClusterIds, RowMoves]:
    """Return the ids for the clusters of `fitted` under which the most weight of `raw` keeps its id, and the moves."""
    pairs = alongside(counted(engine, raw), earlier.labels(engine), partial(_both_labels, fitted))
    counts, weights = engine.fold(pairs, _tabulate, _merge, None, "Matching ids")
    ids = _matched(weights, earlier.fitted.model.n_clusters, fitted.model.n_clusters)
    return ids, RowMoves(counts.left, ids.of(counts.right), counts.weights)


def _matched(overlaps: Contingency, n_old: int, n_new: int) -> ClusterIds:
    """Solve the assignment problem. A cluster that is matched with no old one gets an id that was never used."""
    from scipy.sparse import coo_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    shared = (overlaps.left >= 0) & (overlaps.right >= 0) & (overlaps.weights > 0)
    gains = overlaps.weights[shared] / overlaps.weights.sum()
    # Each new cluster may also take a spare column of its own, for no gain. The 1 is added since 0 means no edge.
    edges = coo_array((1 + gains, (overlaps.right[shared], overlaps.left[shared])), shape=(n_new, n_old))
    ids = min_weight_full_bipartite_matching(hstack([edges, eye_array(n_new)], "csr"), maximize=True)[1]
    is_new = ids >= n_old
    ids[is_new] = n_old + np.arange(n_added := np.count_nonzero(is_new))
    return ClusterIds(ids.astype(np.int32), n_old + int(n_added))


def _both_labels(fitted: Fitted, raw: Block, old: Array) -> Block:
    return Block(np.column_stack([old, fitted.clusters(raw)]), raw.weights)


def _tabulate(_: None, labels: Block) -> list[Contingency]:
    old, new = labels.x.T
    return [Contingency.of(old, new), Contingency.of(old, new, labels.mass())]


def _merge(left: list[Contingency], right: list[Contingency]) -> list[Contingency]:
    return list(map(Contingency.merge, left, right))


def _without(selection: Selection, absent: list[str]) -> Selection:
    widths = {name: span.stop - span.start for name, span in selection.spans if name not in absent}
    text, ranges = (tuple(name for name in names if name not in absent) for names in (selection.text, selection.ranges))
    selection = replace(selection, rankings=tuple(one for one in selection.rankings if one[0] not in absent))
    return replace(selection, numbers=tuple(widths), widths=tuple(widths.values()), text=text, ranges=ranges)


def _with_missing_columns(selection: Selection, absent: list[str], block: Block) -> Block:
    """Widen a block that lacks the `absent` columns to all those of `selection`."""
    x, present = np.full((block.n_rows, selection.width), np.nan, block.x.dtype), iter(block.text)
    x[:, np.repeat([name not in absent for name in selection.numbers], selection.widths).astype(bool)] = block.x
    blank = CategoryCodes(np.full(block.n_rows, -1, np.int32), [])
    text = tuple(blank if name in absent else next(present) for name in selection.text)
    return block.with_x(x, has_missing=True)._replace(text=text)
