"""Writes the sentence that says what sets a cluster apart."""

import numpy as np

from bigclust.core.block import ratio
from bigclust.report.contrasts import Contrasts
from bigclust.report.formatting import brief, join_with_and
from bigclust.report.samples import ClusterSamples

# All of these were simply chosen.
_MIN_EFFECT = 0.3
_MIN_SPREAD_CONTRAST = 0.15
_MAX_PHRASES, _MAX_CANDIDATES = 3, 24
_MIN_EMBEDDING_WIDTH = 50


def describe(samples: ClusterSamples, contrasts: Contrasts, position: int) -> str:
    """Return a sentence about the cluster at `position` in `samples.clusters`."""
    features, values, overall, *_ = contrasts
    chosen = _distinguishing_features(samples, contrasts, position)
    phrases = [features[number].phrase(values[position, number], overall[number]) for number in chosen]
    sentence = join_with_and(phrases or _spread_phrases(samples, position)) or "close to the whole in every column"
    starts_with_name = chosen and (features[chosen[0]].is_rate or features[chosen[0]].period)
    sentence = (sentence if starts_with_name else sentence[0].upper() + sentence[1:]) + "."
    # The columns of an embedding mean nothing to people, but the words that it embeds do.
    words = samples.typical[position][:_MAX_PHRASES] if len(samples.numbers) >= _MIN_EMBEDDING_WIDTH else []
    if words and all(isinstance(word, str) for word in words):
        return f"Near {join_with_and([brief(word, 24) for word in words])}. {sentence}"
    return sentence


def _distinguishing_features(samples: ClusterSamples, contrasts: Contrasts, position: int) -> list[int]:
    """Choose features greedily, each to rule out the clusters that the earlier ones would also describe."""
    features, _, _, effects, importances = contrasts
    (low, _, high), (overall_low, median, overall_high) = samples.quartiles[position], samples.overall_quartiles
    # The median of rows that lie all around the others falls to one side only by chance.
    scattered = np.flatnonzero((low < median) & (median < high) & (high - low > overall_high - overall_low))
    candidates = np.setdiff1d(np.flatnonzero(np.abs(effects[position]) >= _MIN_EFFECT), scattered)
    candidates = candidates[np.argsort(-importances[position, candidates], kind="stable")][:_MAX_CANDIDATES]
    own, scores = effects[position, candidates], importances[position, candidates]
    similarity = np.clip(1 - (own - effects[:, candidates]) / own, 0.02, 1)
    rivals, chosen = np.sqrt(samples.shares) * (np.arange(len(samples.shares)) != position), list[int]()
    while len(chosen) < _MAX_PHRASES and scores.any():
        best = (scores * (1.1 - ratio(rivals, rivals.sum()) @ similarity)).argmax()
        chosen.append(int(candidates[best]))
        scores = scores * [features[number].column != features[chosen[-1]].column for number in candidates]
        rivals = rivals * similarity[:, best]
    return chosen


def _spread_phrases(samples: ClusterSamples, position: int) -> list[str]:
    """Name the columns in which a cluster is narrow or wide. That describes a ring, which is centred like all rows."""
    (low, _, high), (overall_low, _, overall_high) = samples.quartiles[position], samples.overall_quartiles
    own, overall = np.nan_to_num(high - low), np.nan_to_num(overall_high - overall_low)
    excess = ratio(own - overall, own + overall)
    return [
        f"{'wide' if excess[column] > 0 else 'narrow'} spread of {feature.name} "
        f"(half lie from {feature.format(low[column])} to {feature.format(high[column])})"
        for column in np.argsort(-np.abs(excess), kind="stable")[:2]
        if abs(excess[column]) > _MIN_SPREAD_CONTRAST and (feature := samples.numeric_features[column])
    ]
