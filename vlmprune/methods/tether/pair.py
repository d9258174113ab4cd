"""Every batch twice on its way through a tower: as the dense model has it, and as the pruned one does."""

from collections.abc import Sequence
from itertools import pairwise

import torch

from vlmprune.extend import Adapter, Feeds, Stream, Tower, replaying, start_streams, track
from vlmprune.methods.tether.observing import Trace
from vlmprune.methods.tether.sensitivity import Sensitivity


class Pair:
    def __init__(self, model: Adapter, tower: Tower, batches: Sequence[Feeds], upstream: Sequence["Pair"]) -> None:
        """`upstream` are the finished pairs of the towers that this one reads. This one must still be dense."""
        self.model, self.tower = model, tower
        self.dense: list[Stream] = []
        self.pruned: list[Stream] = []
        self._firsts: list[int] = []  # of each batch's streams
        self._read: list[list[Stream]] = []  # for each dense stream, those of other towers that it reads
        with model.precision():
            for number, feeds in enumerate(batches):
                dense = [each.dense[each._firsts[number]] for each in upstream]
                pruned = [each.pruned[each._firsts[number]] for each in upstream]
                self._firsts.append(len(self.dense))
                self._read += [dense] * len(feeds[tower.name])
                self.dense += start_streams(tower, feeds[tower.name], dense)
                self.pruned += start_streams(tower, feeds[tower.name], pruned)

    def sensitivity(self, seed: int, stride: int = 1) -> Sensitivity:
        """From one batch in every `stride`."""
        found, generator = Sensitivity(), torch.Generator().manual_seed(seed)
        spans = list(pairwise([*self._firsts, len(self.dense)]))[::stride]
        for number in track([n for span in spans for n in range(*span)], f"Weighing {self.tower.name}"):
            with self.model.precision(), replaying(self._read[number]):
                found.add(number, self.dense[number], generator)
        return found

    def advance_dense(self) -> list[Trace]:
        """Layers that are not pruned write to the residual stream too, so the whole block is watched."""
        blocks = self.model.towers[self.tower.name].blocks
        with self.model.precision():
            return [Trace.advancing(blocks[stream.position], stream) for stream in self.dense]

    def advance_pruned(self) -> None:
        with self.model.precision():
            for stream in self.pruned:
                stream.advance()
