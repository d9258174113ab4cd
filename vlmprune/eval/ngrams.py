"""CIDEr-D (Vedantam et al. 2015) and BLEU-4 (Papineni et al. 2002) as COCO's evaluation defines them, times 100."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlmprune.core.outcomes import pack_credits
from vlmprune.eval.metrics import Array, Metric, bootstrap, mean

Words = tuple[str, ...]
ORDERS = (1, 2, 3, 4)
SIGMA = 6  # of CIDEr-D's penalty on a difference in length

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|m|d|re|ve|ll))\b|(?<=\bcan)(not)\b")
_TOKEN = re.compile(
    r"""
    n't | '(?:s|m|d|re|ve|ll|n'?|\d0s)(?!\w)
    | (?:[a-z]\.){2,}(?!\w) | (?:mrs?|ms|dr|st|jr|mt|ave|blvd|rd|inc|co|etc|vs|ft)\.(?!\w)
    | \d*(?:[.,:]\d+)+(?:-\w+)*
    | (?:[odl]'(?=\w\w))?\w+(?:[-/]\w+|[.!?][a-z]\w*)*
    | [?!]{2,} | [^\w\s.,:;?!'"`\-–—…“”]
    """,
    re.VERBOSE,
)


def tokenise(text: str) -> Words:
    """Lower-case words without punctuation. It stands in for Stanford's Penn Treebank tokeniser, which needs Java."""
    text = _CLITIC.sub(lambda found: f" {found[0]}", re.sub("[\u2018\u2019]", "'", text.lower()))
    return tuple(_BRACKETS.get(token, token) for token in _TOKEN.findall(text))


def cider(written: Sequence[Words], references: Sequence[Sequence[Words]]) -> Metric:
    """An n-gram weighs by its rarity among these images' references, so scores compare only on the same images."""
    scores = np.zeros(len(written))
    for order in ORDERS:
        counts = [[_grams(reference, order) for reference in own] for own in references]
        images = Counter(gram for own in counts for gram in set().union(*own))
        for index, (words, own) in enumerate(zip(written, references, strict=True)):
            ours = _weighted(_grams(words, order), images, len(written))
            for reference, grams in zip(own, counts[index], strict=True):
                theirs = _weighted(grams, images, len(written))
                overlap = sum(min(ours[gram], theirs[gram]) * theirs[gram] for gram in ours if gram in theirs)
                cosine = overlap and overlap / math.hypot(*ours.values()) / math.hypot(*theirs.values())
                scores[index] += cosine * math.exp(-((len(words) - len(reference)) ** 2) / (2 * SIGMA**2)) / len(own)
    scores = 1000 * scores / len(ORDERS)
    return replace(mean(scores, lowest=0, highest=1000), credits=pack_credits(scores))


def bleu(written: Sequence[Words], references: Sequence[Sequence[Words]]) -> Metric:
    """Over the whole set, with a bootstrap interval over images."""
    counts = np.array([_bleu_counts(*pair) for pair in zip(written, references, strict=True)])
    return bootstrap(_bleu, counts, len(counts))


def _grams(words: Words, order: int) -> Counter[Words]:
    return Counter(words[start : start + order] for start in range(len(words) - order + 1))


def _weighted(grams: Counter[Words], images: Counter[Words], total: int) -> dict[Words, float]:
    return {gram: count * math.log(total / images.get(gram, 1)) for gram, count in grams.items()}


def _bleu_counts(words: Words, references: Sequence[Words]) -> list[int]:
    """For each order the n-grams that a reference has too, then all n-grams; last, the nearest reference's length."""
    found, written = [], []
    for order in ORDERS:
        ours, allowed = _grams(words, order), Counter[Words]()
        for reference in references:
            allowed |= _grams(reference, order)
        found.append((ours & allowed).total())
        written.append(ours.total())
    return [*found, *written, min(map(len, references), key=lambda length: (abs(length - len(words)), length))]


def _bleu(counts: Array) -> float:
    found, written, expected = counts[: len(ORDERS)], counts[len(ORDERS) : -1], counts[-1]
    if not found.all():
        return 0.0
    return 100 * math.exp(np.log(found / written).mean() + min(0, 1 - expected / written[0]))
