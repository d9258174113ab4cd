"""Scores with 95% intervals over the test items."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlmprune.core.outcomes import Z, pack_credits, pack_hits

Array = NDArray[Any]
RESAMPLES = 1000


@dataclass(frozen=True)
class Metric:
    value: float
    low: float
    high: float
    n: int
    outcomes: str = ""  # for paired tests: see `vlmprune.core.outcomes`
    credits: str = ""


def percent(hits: Array, weights: Array | None = None, clusters: Array | None = None) -> Metric:
    """The share of hits, with Wilson's interval. A hit may be partial.

    Unequal `weights`, and `clusters` of items that fail together (an image's captions), shrink the effective count.
    """
    w = np.ones(len(hits)) if weights is None else weights
    w = w / w.sum()
    p = min(float(w @ hits), 1.0)
    n = 1 / float(w @ w)
    if clusters is not None:
        variance = float(np.square(np.bincount(clusters, w * (hits - p))).sum())
        n = min(n, p * (1 - p) / variance) if variance > 1e-20 else len(np.unique(clusters))
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    radius = Z * float(np.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))) / (1 + Z**2 / n)
    itemised = (pack_hits(hits), "") if hits.dtype == bool else ("", pack_credits(100 * hits))
    return Metric(100 * p, 100 * max(centre - radius, 0), 100 * min(centre + radius, 1), len(hits), *itemised)


def mean(*groups: Array, lowest: float, highest: float) -> Metric:
    """The mean of the groups' means, with a normal interval."""
    value = min(float(np.mean([group.mean() for group in groups])), float(highest))
    variance = sum(group.var(ddof=1) / len(group) if len(group) > 1 else np.inf for group in groups)
    radius = Z * float(np.sqrt(variance)) / len(groups)
    return Metric(value, max(value - radius, lowest), min(value + radius, highest), sum(map(len, groups)))


def bootstrap(score: Callable[[Array], Any], counts: Array, n: int, highest: float = 100) -> Metric:
    """A score that follows from counts summed over images, with an interval from drawing the images again."""
    random = np.random.RandomState(0)  # unlike NumPy's newer generators, it never changes
    draws = [score(counts[random.randint(len(counts), size=len(counts))].sum(0)) for _ in range(RESAMPLES)]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(counts) > 1 else (0, highest)
    return Metric(float(score(counts.sum(0))), float(low), float(high), n)


def mean_cosine(*groups: Array) -> Metric:
    return mean(*groups, lowest=-1, highest=1)


def fidelity(outputs: dict[str, Array], dense: dict[str, Array]) -> dict[str, Metric]:
    """The cosine between each embedding and the dense model's, for images, for texts, and for both alike."""
    cosines = {kind: np.einsum("ij,ij->i", outputs[kind], dense[kind], dtype=float) for kind in ("image", "text")}
    apart = {f"fidelity_{kind}": mean_cosine(values) for kind, values in cosines.items()}
    return {"fidelity": mean_cosine(*cosines.values())} | apart


def found_within(queries: Array, gallery: Array, wanted: Array, owners: Array, depths: tuple[int, ...]) -> list[Array]:
    """For each depth k, whether one of a query's k nearest entries has the owner that it wants.

    Among equal scores the earlier entry ranks first, so a model whose embeddings have collapsed scores chance.
    """
    ranks = np.empty(len(queries), dtype=np.int64)
    for start in range(0, len(queries), 512):
        part = slice(start, start + 512)
        scores = queries[part] @ gallery.T
        best = np.where(wanted[part, None] == owners, scores, -np.inf).argmax(1)[:, None]
        threshold = np.take_along_axis(scores, best, 1)
        ranks[part] = ((scores > threshold) | ((scores == threshold) & (np.arange(len(gallery)) < best))).sum(1)
    return [ranks < depth for depth in depths]


def nearest(queries: Array, gallery: Array, count: int) -> tuple[Array, Array]:
    """Each query's `count` nearest entries, and their scores. Among equal scores the earlier entry comes first."""
    entries, scores = [], []
    for start in range(0, len(queries), 512):
        products = queries[start : start + 512] @ gallery.T
        entries.append(np.argsort(-products, axis=1, kind="stable")[:, :count].copy())
        scores.append(np.take_along_axis(products, entries[-1], 1))
    return np.concatenate(entries), np.concatenate(scores)
