"""VisionZip (Yang et al., CVPR 2025), without tuning the projector."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from vlmprune.models.tokens import Tile, TokenPolicy


class VisionZip(TokenPolicy):
    """Keep the tokens that draw most attention in the vision tower, and merge the others into a few."""

    contextual: float = Field(10 / 64, ge=0, lt=1)  # the share of the kept tokens that are merged ones

    looks = True

    def reduce(self, tile: Tile) -> tuple[Tensor, Tensor]:
        count = self.count(tile.size, tile.start)
        if count >= tile.size:
            return super().reduce(tile)
        contextual = min(round(count * self.contextual), count - 1)
        return zipped(tile, count - contextual, contextual)


def zipped(tile: Tile, dominant: int, contextual: int) -> tuple[Tensor, Tensor]:
    """The dominant tokens in their order, then the contextual ones: each a target plus the mean of its members."""
    assert tile.attention is not None and tile.keys is not None
    h, scores = tile.states, tile.attention.clone()
    if tile.has_class_token:
        scores[0] = torch.inf
    ranked = scores.argsort(descending=True, stable=True)
    kept, rest = ranked[:dominant].sort().values, ranked[dominant:].sort().values
    if not contextual:
        return h[kept], kept
    targets = rest[:: max(len(rest) // contextual, 1)][:contextual]
    others, keys = rest[~torch.isin(rest, targets)], functional.normalize(tile.keys, dim=-1)
    with torch.autocast(h.device.type, enabled=False):
        members = functional.one_hot((keys[others] @ keys[targets].T).argmax(1), contextual).T.float()
        means = members @ h[others].float() / members.sum(1, keepdim=True).clamp(min=1)
    return torch.cat([h[kept], h[targets] + means]), torch.cat([kept, targets])
