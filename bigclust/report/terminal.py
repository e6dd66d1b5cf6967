"""The short table of clusters that is printed at the end of a run."""

import textwrap
from collections.abc import Mapping
from typing import Any

from bigclust.report.formatting import percent
from bigclust.report.groups import rule_counts

_MAX_CLUSTERS, _WIDTH, _GRADE_WIDTH = 12, 120, 11


def group_table(record: Mapping[str, Any]) -> str:
    """Return how many groups and rows each rule applied to, from the run.json of a model for each group."""
    return "\n".join(f"{title}: {count:,}." for title, count in rule_counts(record["groups"]).items())


def cluster_table(record: Mapping[str, Any]) -> str:
    """Return a table of the largest clusters, and of any rows in none, and then the verdict, from run.json."""
    sizes, descriptions = [*record["cluster_sizes"], record["n_unlabelled"]], record["descriptions"]
    clusters = [cluster for cluster in map(int, descriptions) if cluster >= 0]
    shown = sorted(sorted(clusters, key=lambda cluster: -sizes[cluster])[:_MAX_CLUSTERS])
    if record["n_unlabelled"]:
        shown.append(-1)
    digits = max(len(f"{max(sizes):,}"), len("rows"))
    verdict = record.get("verdict", {})  # A result of version 1 has none.
    grades = {int(cluster): found["grade"] for cluster, found in verdict.get("clusters", {}).items()}
    grade_title, grade_width = ("trust", _GRADE_WIDTH) if grades else ("", 0)
    about = "what sets it apart (its median or rate vs that of all rows)"
    lines = [f"cluster  {'rows':>{digits}}   share  {grade_title.ljust(grade_width)}{about}"]
    if sum(sizes) != record["n_rows"]:
        lines.insert(0, f"Of the {sum(sizes):,} rows that were labelled last:")
    for cluster in shown:
        start = f"{cluster:>7}  {sizes[cluster]:>{digits},}  {percent(sizes[cluster] / sum(sizes)):>6}  "
        start += grades.get(cluster, "").ljust(grade_width)
        margin = " " * len(start)
        lines += textwrap.wrap(descriptions[str(cluster)], _WIDTH, initial_indent=start, subsequent_indent=margin)
    if rest := sum(size > 0 for size in sizes) - len(shown):
        lines.append(f"and {rest:,} smaller {'cluster' if rest == 1 else 'clusters'}")
    lines += textwrap.wrap(verdict.get("summary", ""), _WIDTH)
    if granularities := record.get("choice", {}).get("granularities"):
        lines.append("The data supports more than one number of clusters:")
        lines += [f"  k={one['k']:,}, {one['reason']}\n    {one['command']}" for one in granularities]
    return "\n".join(lines)
