"""The short table of clusters that is printed at the end of a run."""

import textwrap
from collections.abc import Mapping
from typing import Any

from bigclust.report.formatting import percent

_MAX_CLUSTERS, _WIDTH = 12, 120


def cluster_table(record: Mapping[str, Any]) -> str:
    """Return a table of the largest clusters, and of any rows in none, from the contents of run.json."""
    sizes, descriptions = [*record["cluster_sizes"], record["n_unlabelled"]], record["descriptions"]
    clusters = [cluster for cluster in map(int, descriptions) if cluster >= 0]
    shown = sorted(sorted(clusters, key=lambda cluster: -sizes[cluster])[:_MAX_CLUSTERS]) + [-1] * (sizes[-1] > 0)
    digits = max(len(f"{max(sizes):,}"), len("rows"))
    lines = [f"cluster  {'rows':>{digits}}   share  what sets it apart (its median or rate vs that of all rows)"]
    if sum(sizes) != record["n_rows"]:
        lines.insert(0, f"Of the {sum(sizes):,} rows that were labelled last:")
    for cluster in shown:
        start = f"{cluster:>7}  {sizes[cluster]:>{digits},}  {percent(sizes[cluster] / sum(sizes)):>6}  "
        margin = " " * len(start)
        lines += textwrap.wrap(descriptions[str(cluster)], _WIDTH, initial_indent=start, subsequent_indent=margin)
    if rest := sum(size > 0 for size in sizes) - len(shown):
        lines.append(f"and {rest:,} smaller {'cluster' if rest == 1 else 'clusters'}")
    if "verdict" in record:
        lines += textwrap.wrap(record["verdict"]["summary"], _WIDTH)
    return "\n".join(lines)
