"""ATV-Pruning (CVPR 2026): Wanda, calibrated on all text tokens and on the image tokens that a block turns most."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from vlmprune.models.base import Feed
from vlmprune.pruning.walk import Stream


def sample(streams: Sequence[Stream], *, alpha: NonNegativeFloat = 1) -> list[Feed]:
    """A sample with n text tokens keeps round(min(1, α · s̄) · n) image tokens.

    s = 1 − cos(a token's input to the block, its output), and s̄ is its mean over all image tokens.
    A tower that does not read both kinds counts every token.
    """
    masks = [stream.feed.visual for stream in streams if stream.feed.visual is not None]
    if not any(mask.any() for mask in masks):
        return [stream.feed for stream in streams]
    drifts = [1 - functional.cosine_similarity(s.hidden.float(), s.peek().float(), dim=-1) for s in streams]
    mean = float(torch.cat([drift[mask] for drift, mask in zip(drifts, masks, strict=True)]).mean())
    return [_thinned(s.feed, drift, min(1, alpha * mean)) for s, drift in zip(streams, drifts, strict=True)]


def _thinned(feed: Feed, drift: Tensor, share: float) -> Feed:
    assert feed.visual is not None
    text = ~feed.visual if feed.real is None else feed.real & ~feed.visual
    ranks = drift.masked_fill(~feed.visual, -torch.inf).argsort(descending=True, stable=True).argsort()
    return replace(feed, real=text | (feed.visual & (ranks < (share * text.sum(1, keepdim=True)).round())))
