"""Puts the evidence about a clustering into words that need no statistics."""

from dataclasses import dataclass
from typing import Any

from bigclust.report.verdict.judgement import VerdictEvidence
from bigclust.scores.silhouette import DISTINCT_SILHOUETTE

# Hennig (2007) calls a cluster dissolved at a mean Jaccard overlap of 0.5, and stable from 0.75.
_UNSTABLE, _STABLE = 0.6, 0.75
_NO_BETTER = 1.06  # A ratio that noise reaches by chance, on the cases of benchmarks/verdict.py.

_ADVICE = "Try other columns or another scaling, or use the groups as arbitrary segments."
_NO_CLUSTERS = "The data shows no clusters"
_HEADLINES = {
    "clear": "The data has clear structure.",
    "weak": "The data has weak structure.",
    "none": f"{_NO_CLUSTERS}.",
    "unknown": "Whether the data has clusters is not known.",
}


def no_clusters_warning(k: int) -> str:
    return f"{_NO_CLUSTERS}: noise splits as well as it does, so the {k:,} groups only cut up one cloud. {_ADVICE}"


@dataclass(frozen=True)
class Verdict:
    """How far a clustering can be trusted, as sentences and as a grade for each cluster."""

    evidence: VerdictEvidence
    k: int
    """The number of clusters that have rows."""
    has_centres: bool
    k_is_default: bool = False

    @property
    def headline(self) -> str:
        return _HEADLINES[self.evidence.level]

    @property
    def explanation(self) -> str:
        return " ".join(filter(None, [self._against_noise(), self._of_the_clusters(), self._of_k()]))

    def says(self, warning: str) -> bool:
        """Return whether a warning only repeats the headline."""
        return warning.startswith(self.headline.removesuffix("."))

    def reconciled_choice(self, choice: dict[str, Any]) -> dict[str, Any]:
        """Return the record of a choice of k. Data that shows no clusters supports no other k either."""
        return choice | {"granularities": []} if self.evidence.level == "none" else choice

    def reconciled_warnings(self, warnings: list[str]) -> list[str]:
        """Return a fit's warnings in agreement with the verdict, whose test is finer than that of the choice of k."""
        level, others = self.evidence.level, [each for each in warnings if not each.startswith(_NO_CLUSTERS)]
        if others == warnings:
            return [no_clusters_warning(self.k), *warnings] if level == "none" and self.k > 1 else warnings
        if level == "weak":
            return [f"k={self.k:,} is a doubtful choice: the criteria for k see no clusters.", *others]
        return others if level == "clear" else warnings

    def grade(self, cluster: int) -> str:
        """Return one word for how far a cluster can be trusted, or nothing if it was not measured."""
        if (quality := self.evidence.qualities.get(cluster)) is None:
            return ""
        if self.evidence.level == "none":
            return "arbitrary"
        if quality.stability < _STABLE and self.evidence.is_sample_small:
            return "unconfirmed"
        if quality.stability < _STABLE:
            return "unstable" if quality.stability < _UNSTABLE else "uncertain"
        return "distinct" if quality.silhouette > DISTINCT_SILHOUETTE else "stable"

    def record(self) -> dict[str, Any]:
        """Return the verdict as JSON values, for run.json."""
        level, ratios, has_gaps, qualities, stability_by, *_ = self.evidence
        return {
            "summary": f"{self.headline} {self.explanation}",
            "structure": level,
            "ratios_to_noise": {str(k): ratio for k, ratio in ratios.items()},
            "has_gaps": has_gaps,
            "k_is_default": self.k_is_default,
            "stability_by": stability_by,
            "clusters": {
                str(cluster): {name: round(value, 3) for name, value in quality._asdict().items()}
                | {"grade": self.grade(cluster)}
                for cluster, quality in qualities.items()
            },
        }

    def _against_noise(self) -> str:
        level, ratios, has_gaps, *_ = self.evidence
        if level == "unknown" and ratios:
            return f"A sample shows no large clusters, and cannot show as many as {self.k:,} small ones."
        if level == "unknown":
            return "The test needs 60 rows that are points in space, and not strings or the nodes of a graph."
        if level == "none":
            consequence = f" These {self.k:,} groups only cut up one cloud. {_ADVICE}" if self.k > 1 else ""
            return f"Random noise with the same spread and correlations splits about as well.{consequence}"
        if column := self.evidence.bimodal_column:
            return f"Column {column!r} falls into two groups, but the other columns hide that. Try fewer columns."
        if self.evidence.is_faint:
            return "The clusters differ only slightly in any one column, but all the columns together set them apart."
        best = max(ratios.values())
        comparison = f"{best:.{1 if best < 10 else 0}f} times as sharply as noise with the same spread and correlations"
        if level == "weak":
            return f"It splits only {comparison}, so expect clusters that shade into each other."
        if has_gaps and best < 1.5:
            return "There are gaps between clusters, which noise would not have."
        return f"It splits {comparison}."

    def _of_the_clusters(self) -> str:
        grades = [self.grade(cluster) for cluster in self.evidence.qualities]
        if self.evidence.level == "none" or not (grades or self.evidence.ratios):
            return ""
        if self.k < 2:
            return f"These rows are in {'one cluster' if self.k else 'no cluster'}, which shows none of that."
        if not grades:
            are_too_many = self.k > 2 and self.evidence.level != "unknown"
            return "There are too many clusters to test each on a sample." if are_too_many else ""
        n_stable, n_unstable = grades.count("distinct") + grades.count("stable"), grades.count("unstable")
        total = f"the {len(grades):,} clusters{' that were tested' if len(grades) < self.k else ''}"
        if n_stable == self.k:
            every = "Both" if n_stable == 2 else f"All {n_stable:,}"
            return f"{every} clusters are stable: resampling finds them again."
        if self.evidence.is_sample_small:
            return f"Resampling confirms {n_stable:,} of {total}. The sample has too few rows to judge the others."
        stable = f"{n_stable:,} {'is' if n_stable == 1 else 'are'}" if n_stable else "none is"
        unstable = f", and {n_unstable:,} {'dissolves' if n_unstable == 1 else 'dissolve'}" if n_unstable else ""
        return f"Of {total}, {stable} found again when the rows are resampled{unstable}."

    def _of_k(self) -> str:
        ratios, level = self.evidence.ratios, self.evidence.level
        if self.k_is_default:
            advice = "" if level == "none" else ": -k auto chooses it from the data"
            return f"k={self.k:,} was only the default{advice}."
        is_missed = self.has_centres and not self.evidence.has_gaps and ratios.get(self.k, _NO_BETTER) < _NO_BETTER
        if level == "clear" and is_missed:
            return f"At k={self.k:,} it splits no better than noise, so try another k or method."
        return ""
