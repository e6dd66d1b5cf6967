"""The other numbers of clusters that the data supports, beside the chosen one."""

import numpy as np

from bigclust.core.block import Array
from bigclust.selection.criteria import DOMINANT_SHARE, Table, column, title
from bigclust.selection.default_rule import nearest_k
from bigclust.selection.sweep import Granularity

# These are heuristics. With them, one level of planted clusters has no alternative, and two levels have each other.
_MOST = 3
_DISTINCT = 1.5  # Two values of k within this ratio are the same granularity.
_COMPARABLE = 0.8  # An alternative has at least this share of the chosen k's score.
_AS_COMPACT = 0.9  # A coarser one may instead have this share of its silhouette.
_WIDE_EIGENGAP = 0.7


def granularities(table: Table, best: int, criterion: str, n_communities: int | None) -> list[Granularity]:
    """Return the chosen k and up to two others, best first, or nothing if there is no other."""
    found = [Granularity(best, f"chosen by {title(criterion)}")]
    others = _of_silhouettes(table, best, n_communities) if n_communities else _of_eigengaps(table)
    for other in others:
        if all(max(other.k / k, k / other.k) >= _DISTINCT for k, _ in found):
            found.append(other._replace(reason=f"{'coarser' if other.k < best else 'finer'}, where {other.reason}"))
    return found[:_MOST] if len(found) > 1 else []


def _of_silhouettes(table: Table, best: int, n_communities: int) -> list[Granularity]:
    ks, silhouettes, scores = np.array(table["k"]), column(table, "silhouette"), column(table, "silhouette_modularity")
    own, gaps = ks == best, column(table, "gap")
    is_coarser = (ks < best) & ((silhouettes >= _AS_COMPACT * silhouettes[own]) | (scores >= _COMPARABLE * scores[own]))
    # Any cloud can be cut into compact pieces, so a finer k must also have as high a gap, if that was measured.
    is_finer = (ks > best) & (scores >= _COMPARABLE * scores[own]) & ~(gaps < gaps[own])
    is_eligible = (is_coarser | is_finer) & ~(column(table, "largest_share") > DOMINANT_SHARE)
    reasons = dict.fromkeys(ks[is_eligible & _is_peak(ks, silhouettes)].tolist(), "the silhouette peaks")
    if (communities := nearest_k(table, n_communities)) in ks[is_eligible]:
        reasons[communities] = "the neighbour graph has about that many communities"
    return [Granularity(k, reasons[k]) for k in ks[np.argsort(-scores, kind="stable")].tolist() if k in reasons]


def _of_eigengaps(table: Table) -> list[Granularity]:
    gaps = column(table, "eigengap")
    wide = [place for place in np.argsort(-gaps, kind="stable") if gaps[place] >= _WIDE_EIGENGAP]
    return [Granularity(int(table["k"][place]), "the eigengap is wide too") for place in wide]


def _is_peak(ks: Array, scores: Array) -> Array:
    """Mark the scores that are the highest of their granularity. One at the end of the range does not count."""
    is_near = (ks <= _DISTINCT * ks[:, None]) & (_DISTINCT * ks >= ks[:, None])
    return (scores >= np.where(is_near, np.nan_to_num(scores), -np.inf).max(axis=1)) & (1.1 * ks < ks[-1])
