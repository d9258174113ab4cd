"""Two ways to read fewer tokens that choose nothing. A token pruner should beat them."""

import torch
from torch import Tensor

from vlmprune.core.digest import seed_of
from vlmprune.models.tokens import Tile, TokenPolicy


class Random(TokenPolicy):
    """Keep tokens at random, in their order. The same image always keeps the same ones."""

    seed: int = 0

    for_encoders = True

    def reduce(self, tile: Tile) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(seed_of(self.seed, tile.seed))
        kept = torch.randperm(tile.size, generator=generator)[: self.count(tile.size)].sort().values
        sources = kept.to(tile.states.device) + tile.has_class_token
        return tile.states[sources], sources


class Downscale(TokenPolicy):
    """Show a smaller image."""

    for_encoders = True

    @property
    def area(self) -> float:
        return self.keep
