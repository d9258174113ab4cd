"""What a step may use: the model, the calibration pairs, and work that a sweep shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from vlmprune.core.cache import Arrays, Cache
from vlmprune.core.digest import digest
from vlmprune.core.progress import track
from vlmprune.data.calibration import Calibration
from vlmprune.models.base import Adapter, Batch, Block, Layer, Tower
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.statistics import Statistics
from vlmprune.pruning.training.data import Training
from vlmprune.pruning.walk import BlockStatistics, Choose, Feeds, walk


@dataclass
class Context:
    model: Adapter
    towers: list[Tower]  # those to prune
    calibration: Calibration | None
    batch_size: int
    cache: Cache
    state: str  # a digest of the weights as this step finds them, of the layers to prune, and of the calibration pairs
    notes: list[str] = field(default_factory=list)  # what a reader of the results should know
    result: str = ""  # a digest of what this step is to make
    training: Training | None = None
    log: list[dict[str, Any]] = field(default_factory=list)  # an entry for each training step
    measure: Meter | None = None
    _feeds: dict[bool, list[Feeds]] = field(default_factory=dict)
    _moments: dict[str, list[BlockStatistics]] = field(default_factory=dict)

    @property
    def blocks(self) -> list[Block]:
        return [block for tower in self.towers for block in tower.blocks]

    @property
    def layers(self) -> list[Layer]:
        return [layer for block in self.blocks for layer in block.layers]

    @property
    def pairs(self) -> Calibration:
        assert self.calibration is not None, "this part reads data, so it must not be marked @needs('weights')"
        return self.calibration

    @property
    def seed(self) -> int:
        return self.pairs.seed

    @property
    def lessons(self) -> Training:
        assert self.training is not None, "this step trains, so it must need 'training'"
        return self.training

    @property
    def meter(self) -> Meter:
        assert self.measure is not None, "this step counts MACs, so it must need 'prompts'"
        return self.measure

    def batch(self, pairs: Calibration, padded: bool = False) -> Batch:
        return Batch(list(pairs.images(self.model.image_size)), pairs.texts, padded, pairs.apart)

    def fed(self, feeds: list[Feeds], origin: str) -> "Context":
        """With other batches in the place of the pairs'. `origin` is a digest of how they were made from those."""
        return replace(self, state=digest(self.state, origin), _feeds=dict.fromkeys((False, True), feeds))

    def walk(
        self,
        *,
        sequential: bool,
        gram: bool = False,
        padded: bool = False,
        start: int = 0,
        choose: Choose | None = None,
    ) -> Iterator[BlockStatistics]:
        """The statistics of each block in turn; see `vlmprune.pruning.walk`."""
        if padded not in self._feeds:
            batches = self.pairs.batches(self.model.batch_size(self.batch_size, padded))
            self._feeds[padded] = [self.model.feeds(self.batch(pairs, padded)) for pairs in batches]
        blocks = walk(self.towers, self._feeds[padded], sequential=sequential, gram=gram, start=start, choose=choose)
        for _ in self.blocks[start:]:
            with self.model.precision():  # around the passes only: scores and solvers stay in float32
                statistics = next(blocks)
            yield statistics

    def dense(self, *, gram: bool = False, padded: bool = False) -> Iterator[BlockStatistics]:
        """Each block's statistics before pruning. They are computed once for all methods and sparsities."""
        key = digest(self.state, gram, padded)
        if key in self._moments:
            yield from self._moments[key]
            return
        keys = [digest(key, index) for index in range(len(self.blocks))]
        stored = all(self.cache.has("statistics", each) for each in keys)
        fresh = self.walk(sequential=False, gram=gram, padded=padded)
        moments = []
        for block, block_key in zip(self.blocks, keys, strict=True):
            if stored:
                statistics = _unpack(self.cache.held("statistics", block_key), list(block.layers))
            else:
                statistics = next(fresh)
                self.cache.put("statistics", block_key, _pack(statistics))
            if not gram:
                moments.append(statistics)
                if len(moments) == len(keys):
                    self._moments[key] = moments
            yield statistics

    def dense_moments(self) -> BlockStatistics:
        """Means and variances of every layer's dense input."""
        blocks = track(self.dense(), "Calibrating", len(self.blocks))
        return {layer: statistics for block in blocks for layer, statistics in block.items()}

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        dtype, self.model.dtype = self.model.dtype, torch.float32
        try:
            yield
        finally:
            self.model.dtype = dtype


def _pack(block: BlockStatistics) -> Arrays:
    """Statistics that layers share are stored once, under the first one's name."""
    arrays: Arrays = {}
    for layer in {layer.reader: layer for layer in reversed(block)}.values():
        s = block[layer]
        parts = (torch.tensor([s.samples, s.tokens]), s.mean, s.spread, s.upper_gram)
        arrays |= {f"{layer.name}/{i}": part.cpu().numpy() for i, part in enumerate(parts) if part is not None}
    return arrays


def _unpack(arrays: Arrays, layers: list[Layer]) -> BlockStatistics:
    shared = {}
    for layer in layers:
        if layer.reader not in shared:
            samples, tokens = arrays[f"{layer.name}/0"].tolist()
            names = (f"{layer.name}/{i}" for i in (1, 2, 3))
            mean, spread, *gram = (torch.from_numpy(arrays[n]).to(layer.weight.device) for n in names if n in arrays)
            shared[layer.reader] = Statistics(samples, tokens, mean, spread, gram[0] if gram else None)
    return {layer: shared[layer.reader] for layer in layers}
