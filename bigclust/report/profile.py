"""The profile of the clusters, which the page, run.json and `Clusterer.profile` all show."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.prepare.choice import WIDE_VECTOR
from bigclust.report.curves import MeanCurves, mean_curves
from bigclust.report.described import LIKELY_EMBEDDING_WIDTH, SURE_EMBEDDING_WIDTH
from bigclust.report.descriptions import Describer
from bigclust.report.extras import Extras
from bigclust.report.formatting import brief, join_with_and
from bigclust.report.samples import ClusterSamples
from bigclust.report.verdict.judgement import evidence_from
from bigclust.report.verdict.wording import Verdict

# These are heuristics.
_N_PHRASES, _N_EXTRA_PHRASES, _N_KEYWORDS, _N_RANKED = 3, 2, 5, 5


@dataclass(frozen=True)
class ClusterProfile:
    """What sets each cluster apart from the other rows, in the input's own units."""

    samples: ClusterSamples
    extras: Extras = field(default_factory=Extras)
    k_is_default: bool = False

    @cached_property
    def verdict(self) -> Verdict:
        model, sizes = self.samples.fitted.model, self.samples.statistics.sizes
        has_centres = model.defining_centres() is not None
        return Verdict(evidence_from(self.samples), int(np.count_nonzero(sizes)), has_centres, self.k_is_default)

    @cached_property
    def describers(self) -> list[Describer]:
        """A describer of the clustered columns, followed by one of any columns that are only profiled."""
        # A plain array or numbered columns may be measurements, so they are taken for an embedding less readily.
        if any(feature.vector and feature.vector.is_declared for feature in self.samples.numeric_features):
            width = 2 if self.extras.texts else WIDE_VECTOR
        else:
            has_text_ids = all(isinstance(name, str) for names in self.samples.typical for name in names)
            width = LIKELY_EMBEDDING_WIDTH if self.extras.texts or has_text_ids else SURE_EMBEDDING_WIDTH
        return [Describer(samples, width) for samples in (self.samples, self.extras.samples) if samples]

    @cached_property
    def shown_describers(self) -> list[Describer]:
        """Those of `describers` that have a feature to name. An embedding has none."""
        return [describer for describer in self.describers if describer.is_shown.any()]

    @cached_property
    def curves(self) -> list[MeanCurves]:
        return mean_curves(self.samples)

    @cached_property
    def descriptions(self) -> list[str]:
        return [self._description(position) for position in range(len(self.samples.clusters))]

    def record(self) -> dict[str, Any]:
        """Return the keys of run.json that describe the clusters."""
        clusters, texts = [str(cluster) for cluster in self.samples.clusters], self.extras.texts
        by_cluster: dict[str, Any] = {"descriptions": self.descriptions}
        by_cluster |= {"keywords": texts.keywords, "examples": texts.examples} if texts else {}
        record = {key: dict(zip(clusters, values, strict=True)) for key, values in by_cluster.items()}
        return record | {"verdict": self.verdict.record()}

    def frame(self) -> Any:
        """Return a DataFrame with a row for each cluster. Its `attrs["whole"]` holds the values of all rows."""
        import pandas as pd

        samples, texts = self.samples, self.extras.texts
        table: dict[str, Any] = {
            "n_rows": samples.statistics.counts[samples.clusters],
            "share": samples.shares,
            "description": self.descriptions,
            "typical_rows": samples.typical,
            **({"keywords": texts.keywords, "examples": texts.examples} if texts else {}),
        }
        reserved, whole = {"cluster", *table}, {}
        for features, values, overall, *_ in (describer.contrasts for describer in self.describers):
            for feature, column, value in zip(features, values.T, overall.tolist(), strict=True):
                name = feature.column + {"level": f"={feature.level}", "missing": " missing"}.get(feature.kind, "")
                name = f"input_{name}" if name in reserved else name
                table[name], whole[name] = feature.for_pandas(column), feature.for_pandas(value)
        frame = pd.DataFrame(table, pd.Index(samples.clusters, name="cluster"))
        frame.attrs["whole"] = whole
        return frame

    def _description(self, position: int) -> str:
        own, *others = self.describers
        keywords = self.extras.texts.keywords[position][:_N_KEYWORDS] if self.extras.texts else []
        about = f"About {', '.join(map(brief, keywords))}." if keywords else ""
        clustered = self._place(position)
        if not clustered and own.is_shown.any():
            clustered = _sentence(own.phrases(position, _N_PHRASES) or own.spread_phrases(position))
        if shape := self._shape(position):
            sentences = [shape, about]
        elif own.is_shown.all():
            sentences = [clustered or "Close to the whole in every column.", about]
        else:
            sentences = [about or self._neighbourhood(position), clustered]
        if extra := [phrase for other in others for phrase in other.phrases(position, _N_EXTRA_PHRASES)]:
            sentences.append(f"Also {join_with_and(extra)}.")
        return " ".join(filter(None, [*self._orders(position), *sentences]))

    def _orders(self, position: int) -> Iterator[str]:
        """For each column of rankings, list a cluster's first items by their mean ranks."""
        selection = self.samples.fitted.preparation.selection
        for name, span in selection.spans:
            items = selection.ranked_items.get(name)
            if items and not np.isnan(means := self.samples.means[0][position, span]).any():
                first = [brief(items[item]) for item in np.argsort(means, kind="stable")[:_N_RANKED]]
                rest = " > the rest" if len(items) > len(first) else ""
                yield f"{brief(name)}: {' > '.join(first)}{rest}."

    def _shape(self, position: int) -> str:
        """Describe a cluster's mean curves, unless they are so short that their single points describe it better."""
        shapes = [one for one in self.curves if one.is_shape]
        described = shapes or [one for one in self.curves if one.axis.size >= WIDE_VECTOR]
        return " ".join(one.describe(position) for one in described[:_N_PHRASES]).strip()

    def _place(self, position: int) -> str:
        """Say where a cluster of places is."""
        if not (coordinates := self.samples.fitted.model.coordinates()) or self.samples.clusters[position] < 0:
            return ""
        features, medians, *_ = self.describers[0].contrasts
        low, high = self.samples.ranges[position]
        # The cluster's own extent sets how many digits are shown.
        angles = {
            n: features[n]._replace(spread=high[n] - low[n] or 1e-3)
            for n in (coordinates.latitude, coordinates.longitude)
        }
        place = ", ".join(f"{angle.name} {angle.format(medians[position, n])}" for n, angle in angles.items())
        return f"Around {place}."

    def _neighbourhood(self, position: int) -> str:
        """Name the typical rows, which is all that can be said of a cluster of vectors without keywords."""
        examples = self.extras.texts.examples[position] if self.extras.texts else []
        names = [f'"{brief(text, 60)}"' if " " in text else brief(text, 60) for text in examples]
        names = (names or [*map(self.samples.name_of, self.samples.typical[position])])[:_N_PHRASES]
        if not names:
            return "It has no typical row."
        listed = "; ".join(names) if any("," in name for name in names) else join_with_and(names)
        are_row_numbers = not examples and all(name.isdigit() for name in names)
        return f"Near rows {listed}." if are_row_numbers else f"Near {listed}."


def _sentence(phrases: list[str]) -> str:
    """Join phrases. The first letter is a capital, unless it belongs to the name of a column."""
    text = join_with_and(phrases)
    is_own_word = text.startswith(("low ", "high ", "early ", "late ", "wide spread ", "narrow spread "))
    return text and f"{text[0].upper() if is_own_word else text[0]}{text[1:]}."
