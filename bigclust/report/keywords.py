"""Finds the keywords of each cluster's texts by class-based TF-IDF (Grootendorst 2022)."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

# All of these are heuristics.
N_KEYWORDS = 8
_MAX_WORD_LENGTH = 30
_MIN_LIFT = 1.5

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, whose pairs of characters stand in for words.
_PUNCTUATION = r"\x00-/:-@\[-`{-\xbf\u2000-\u2bff\u3000-\u303f\uff00-\uff20"
_WORD = re.compile(rf"[^\s{_PUNCTUATION}{_UNSPACED}]+(?:\+\+|#)?")
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
# The parts of an address or a contraction, such as "https" and "didn", are not words.
_NOT_WORDS = re.compile(r"\b(?:https?://|www\.)[!-~]+|\b[a-z]+n['\u2019]t\b|\b['\u2019](?:d|ll|m|re|s|ve)\b")
_STOP_WORDS = frozenset(
    """a about after all also an and any are as at be been but by can could did do does for from had has have he her his
    how i if in into is it its just ll me more my no not of on or other our s she so some such t than that the their
    them then there these they this to too up us ve very via was we were what when which who will with would you
    your""".split()  # noqa: SIM905
)


def n_words(text: str) -> float:
    """Return roughly how many words a text has. A path or a code is one, whatever its punctuation."""
    return len(text.split()) + len(_PAIR.findall(text)) / 2


def _words(text: str) -> list[str]:
    text = _NOT_WORDS.sub(" ", text.lower())
    return _WORD.findall(text) if text.isascii() else _WORD.findall(text) + _PAIR.findall(text)


def keywords_of(texts: Sequence[Sequence[str]], shares: Sequence[float]) -> list[list[str]]:
    """Return the keywords of each cluster, the best first, from a sample of its `texts` and its share of all rows.

    A word's frequency is the share of the texts that have it, so one long text cannot decide. A word must also be
    more frequent in the cluster than chance would make it, so clusters that their texts do not tell apart have none.
    """
    counts = [Counter(chain.from_iterable(set(_words(text)) for text in own)) for own in texts]
    overall: dict[str, float] = {}
    for own, words, share in zip(texts, counts, shares, strict=True):
        for word, count in words.items():
            overall[word] = overall.get(word, 0) + share * count / len(own)
    # The evidence for a word is a log-likelihood ratio. With this much, hardly one word in all is there by chance.
    n_texts, least_evidence, keywords = sum(map(len, texts)), math.log(1 + len(overall)) + 1, []
    for own, words, share in zip(texts, counts, shares, strict=True):
        n_others, scores = max(n_texts - len(own), 1), {}
        for word, count in words.items():
            if count > 1 and word not in _STOP_WORDS and not word.isdigit() and len(word) <= _MAX_WORD_LENGTH:
                frequency = count / len(own)
                elsewhere = max(overall[word] - share * frequency, 0) / max(1 - share, 1e-9)
                is_lifted = frequency > _MIN_LIFT * elsewhere
                if is_lifted and _evidence(frequency, len(own), elsewhere, n_others) > least_evidence:
                    scores[word] = frequency * math.log(1 + 1 / max(overall[word], 1e-9))
        keywords.append(_best(scores))
    return keywords


def _evidence(frequency: float, n_texts: int, other_frequency: float, n_others: int) -> float:
    """Return the log-likelihood ratio of two Poisson rates against one (Dunning 1993)."""
    pooled = (frequency * n_texts + other_frequency * n_others) / (n_texts + n_others)
    samples = (frequency, n_texts), (other_frequency, n_others)
    return sum(rate * size * math.log(rate / pooled) for rate, size in samples if rate > 0)


def _best(scores: dict[str, float]) -> list[str]:
    by_stem: dict[str, str] = {}
    for word in sorted(scores, key=lambda word: (-scores[word], word))[: 2 * N_KEYWORDS]:
        by_stem.setdefault(re.sub("(?<=...)(ies|y|s)$", "", word), word)  # A plural says nothing new.
    return list(by_stem.values())[:N_KEYWORDS]
