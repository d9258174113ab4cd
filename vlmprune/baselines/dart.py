"""DART (Wen et al., EMNLP 2025): keep the image tokens that least duplicate a few pivots."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn import functional

from vlmprune.models.prompt import Prompt
from vlmprune.models.tokens import TokenPolicy


class Dart(TokenPolicy):
    """`keep` includes the image pivots, which the authors keep on top of their budget."""

    layer: PositiveInt = 2
    image_pivots: PositiveInt = 4
    text_pivots: NonNegativeInt = 4

    def drops(self, layers: int) -> list[int]:
        return [self.layer]

    def select(self, prompt: Prompt) -> Tensor:
        count = self.count(prompt.image_size)
        pivots = self.pivots(prompt.keys[:, : prompt.asking[0] + 1], prompt.image, count)  # no reply is a pivot
        return least_alike(prompt.decoder.norm(prompt.hidden), prompt.image, pivots, count)

    def pivots(self, keys: Tensor, image: Tensor, count: int) -> Tensor:
        """The tokens with the largest keys, in the image and after it. The authors visit them in a set's order."""
        norms = keys.float().abs().sum((0, 2))
        text = torch.arange(int(image[-1]) + 1, len(norms), device=image.device)
        groups = (image, min(self.image_pivots, count)), (text, min(self.text_pivots, len(text)))
        return torch.cat([group[norms[group].topk(size).indices] for group, size in groups]).sort().values


def least_alike(states: Tensor, image: Tensor, pivots: Tensor, count: int) -> Tensor:
    """The image pivots, and then for each pivot in turn an equal number of the tokens with the lowest cosine to it."""
    with torch.autocast(states.device.type, enabled=False):
        unit = functional.normalize(states.float(), dim=-1)
        cosines = (unit[pivots] @ unit.T)[:, image]
    kept = torch.isin(image, pivots)
    each, extra = divmod(count - int(kept.sum()), len(pivots))
    for turn, row in enumerate(cosines):
        kept[row.masked_fill(kept, torch.inf).topk(each + (turn < extra), largest=False).indices] = True
    return image[kept]
