"""Zeroth-order probes: how the loss moves when weights are nudged along a random direction."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from vlmprune.core.digest import digest, seed_of
from vlmprune.core.errors import UserError
from vlmprune.core.progress import track
from vlmprune.data.calibration import Calibration
from vlmprune.models.base import Block, Layer, Tower
from vlmprune.pruning.context import Context
from vlmprune.pruning.walk import Stream


def loss_slopes(
    context: Context, batches: Sequence[Calibration], epsilon: float, whole_blocks: bool
) -> dict[Block, float]:
    """For each block, Σ |L(W + εz) − L(W − εz)| / 2ε over the batches and over its matrices, probed one by one.

    With `whole_blocks`, a block's matrices move together. A probe starts at its own block, and reuses what precedes it.
    """
    slopes = {block: 0.0 for tower in context.towers for block in tower.blocks}
    streams: dict[tuple[Tower, int], list[Stream]] = {}

    def probe(tower: Tower, number: int, index: int) -> NDArray[np.float64]:
        batch, layers = batches[number], tower.blocks[index].layers
        if (tower, number) not in streams:
            streams.clear()
            streams[tower, number] = [Stream(tower, t) for t in context.model.losses(tower.name, context.batch(batch))]
        terms = streams[tower, number]
        for stream in terms:
            while stream.position < index:
                stream.advance()
        groups = [layers] if whole_blocks else [[layer] for layer in layers]
        return np.array([slope(terms, group, epsilon, seed=(batch.seed, number)) for group in groups])

    work = [
        (tower, number, index)
        for tower in context.towers
        for number in range(len(batches))
        for index, block in enumerate(tower.blocks)
        if block.layers
    ]
    with context.full_precision():  # a nudge of 1e-3 drowns in 16-bit rounding
        for tower, number, index in track(work, "Probing the loss"):
            names = [layer.name for layer in tower.blocks[index].layers]
            key = digest(context.state, batches[number].fingerprint, epsilon, whole_blocks, names, number)
            found = context.cache.remember("statistics", key, lambda: probe(tower, number, index))  # noqa: B023
            slopes[tower.blocks[index]] += float(found.sum())
    if not np.isfinite(list(slopes.values())).all():
        raise UserError("The model's loss on the calibration pairs is not finite. Check the checkpoint.")
    return slopes


def slope(terms: Sequence[Stream], layers: Sequence[Layer], epsilon: float, seed: object) -> float:
    originals = [layer.weight.clone() for layer in layers]
    directions = [direction(layer, seed) for layer in layers]
    losses = []
    try:
        for step in (epsilon, -epsilon):
            for layer, original, z in zip(layers, originals, directions, strict=True):
                torch.add(original, z, alpha=step, out=layer.weight)
            losses.append(sum(float(stream.finish()) for stream in terms))
    finally:
        for layer, original in zip(layers, originals, strict=True):
            layer.weight.copy_(original)
    return abs(losses[0] - losses[1]) / (2 * epsilon)


def direction(layer: Layer, seed: object) -> torch.Tensor:
    """z ~ N(0, I), drawn on the CPU so that every device probes the same way."""
    generator = torch.Generator().manual_seed(seed_of(seed, layer.name))
    return torch.randn(layer.weight.shape, generator=generator).to(layer.weight.device)
