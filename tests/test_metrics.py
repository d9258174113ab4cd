"""Scores and intervals against SciPy and against plain sorting."""

import base64

import numpy as np
import pytest
from scipy import stats

from vlmprune.eval.metrics import found_within, mean_cosine, percent
from vlmprune.eval.ngrams import bleu, cider, tokenise


@pytest.mark.parametrize(("hits", "n"), [(0, 20), (17, 20), (20, 20), (190, 250)])
def test_the_interval_is_wilsons(hits, n):
    outcomes = np.arange(n) < hits
    metric, interval = percent(outcomes), stats.binomtest(hits, n).proportion_ci(method="wilson")
    assert (metric.value, metric.low, metric.high) == pytest.approx(100 * np.array([hits / n, *interval]), abs=1e-4)
    stored = np.unpackbits(np.frombuffer(base64.b64decode(metric.outcomes), np.uint8), count=n)
    assert (stored == outcomes).all()


def test_captions_that_fail_together_count_once():
    images = np.arange(40) < 30
    clustered = percent(images.repeat(5), clusters=np.arange(40).repeat(5))
    assert (clustered.low, clustered.high) == pytest.approx((percent(images).low, percent(images).high))


def test_the_cosine_interval_is_normal():
    values = np.random.default_rng(0).uniform(0.5, 0.9, 100)
    metric = mean_cosine(values)
    assert (metric.low, metric.high) == pytest.approx(stats.norm.interval(0.95, values.mean(), stats.sem(values)))


@pytest.mark.parametrize("seed", range(5))
def test_recall_equals_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    queries, gallery = rng.integers(-2, 3, (700, 4)).astype(float), rng.integers(-2, 3, (60, 4)).astype(float)
    owners, wanted = np.arange(60) % 20, rng.integers(20, size=700)
    ranked = owners[np.argsort(-(queries @ gallery.T), axis=1, kind="stable")]
    for depth, hits in zip((1, 5), found_within(queries, gallery, wanted, owners, (1, 5)), strict=True):
        assert (hits == (ranked[:, :depth] == wanted[:, None]).any(1)).all()


def test_collapsed_embeddings_score_chance():
    (hits,) = found_within(np.ones((50, 3)), np.ones((50, 3)), np.arange(50), np.arange(50), (5,))
    assert percent(hits).value == pytest.approx(10)


SENTENCES = [  # the first is a model's caption, and the others its references
    ["A man's dog can't swim.", "A man's dog can't fly (yet).", 'The "dog" cannot swim in a 3.5 ft. pool!'],
    ["Two cats sit on a red/white t-shirt", "Two cats sit on a shirt, at 5 o'clock...", "cats on a red/white T-shirt"],
    ["a bus a bus a bus", "A bus & a car on Main St. in the U.S.", "A $1,000 bus -- parked; it's 50% full?"],
    ["", "An empty room.", "The kids' room: nobody is here"],
]


def test_caption_scores_are_pycocoevalcaps():
    """The expected values come from pycocoevalcap with Stanford's tokeniser."""
    written, *references = zip(*([tokenise(text) for text in texts] for texts in SENTENCES), strict=True)
    assert [" ".join(words) for words in references[1]] == [
        "the dog can not swim in a 3.5 ft. pool",
        "cats on a red/white t-shirt",
        "a $ 1,000 bus parked it 's 50 % full",
        "the kids room nobody is here",
    ]
    scores = [score(written, list(zip(*references, strict=True))).value for score in (cider, bleu)]
    assert scores == pytest.approx([213.83849, 45.39816])
